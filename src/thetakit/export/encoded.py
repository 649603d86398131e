"""Models of a table's encoded columns. Levels pick rows of the weights, so no one-hot matrix is formed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetakit.export.graph import DOUBLE, FLOAT, INT64, Graph, log_sigmoid
from thetakit.linear import NgramClassifier, NgramRegressor
from thetakit.linear.encoding import LINEAR_REACH, Encoder


@dataclass
class EncodedColumns:
    """The encoded table: N × numbers, or None, then factors as (N codes, levels), where the last code is unseen."""

    graph: Graph
    numbers: str | None
    width: int
    factors: list[tuple[str, int]]

    def times(self, weights: np.ndarray, unseen: list[np.ndarray] | None = None, *, squared: bool = False) -> str:
        """The product with encoded columns × outputs `weights`. An unseen level has its row of `unseen`, or zeros."""
        graph, weights, terms, start = self.graph, weights.astype(float), [], self.width
        if self.numbers is not None:
            terms.append(
                graph("MatMul", graph("Mul", *[self.numbers] * 2) if squared else self.numbers, weights[:start])
            )
        for at, (codes, size) in enumerate(self.factors):
            rows = weights[start : (start := start + size)]
            terms.append(graph("Gather", np.vstack([rows, unseen[at] @ rows if unseen else 0 * rows[0]]), codes))
        return graph("Sum", *terms)


def encoded_columns(graph: Graph, encoder: Encoder, given: dict[str, str], *, standardised: bool) -> EncodedColumns:
    numbers = None
    if encoder.numeric:
        raw = graph("Concat", *(graph("Unsqueeze", given[name], [1]) for name in encoder.numeric), axis=1)
        missing = graph("Not", graph("Equal", raw, raw))
        numbers = graph("Where", missing, encoder.means, raw)
        if standardised:
            deviations = np.where(encoder.deviations > 0, encoder.deviations, np.inf)
            numbers = graph("Div", graph("Sub", numbers, encoder.means), deviations)
            # As the estimators round them, which decides the band of a value on an edge.
            numbers = graph("Cast", graph("Cast", numbers, to=FLOAT), to=DOUBLE)
        if marked := [encoder.numeric.index(name) for name in encoder.with_missing]:
            numbers = graph(
                "Concat", numbers, graph("Gather", graph("Cast", missing, to=DOUBLE), marked, axis=1), axis=1
            )
    factors = [(given[name], len(levels)) for name, levels in zip(encoder.categorical, encoder.levels, strict=True)]
    return EncodedColumns(graph, numbers, encoder.number_count, factors)


def ramp_and_level_scores(
    columns: EncodedColumns, estimator: NgramClassifier | NgramRegressor, encoder: Encoder
) -> str:
    graph, corners = columns.graph, estimator.corners_
    if columns.numbers is not None:
        # An indicator of missing values is a ramp from 0 to 1.
        corners = [*corners, *[np.array([0.0, 1.0])] * len(encoder.with_missing)]
        sources = np.repeat(np.arange(len(corners)), [len(own) - 1 for own in corners])
        starts, lengths = np.concatenate([own[:-1] for own in corners]), np.concatenate(list(map(np.diff, corners)))
        risen = graph("Div", graph("Sub", graph("Gather", columns.numbers, sources, axis=1), starts), lengths)
        columns = replace(columns, numbers=graph("Clip", risen, 0.0, 1.0), width=len(sources))
    return columns.times(estimator.column_weights_.T, encoder.shares)


def network_scores(columns: EncodedColumns, layers: list[tuple[np.ndarray, np.ndarray]], encoder: Encoder) -> str:
    graph, (first, *others) = columns.graph, layers
    if columns.numbers is not None:
        columns = replace(columns, numbers=_compressed_tails(graph, columns.numbers))
    values = graph("Add", columns.times(first[0].T, encoder.shares), first[1].astype(float))
    for weights, bias in others:
        values = graph.affine(graph("Max", values, 0.0), weights.astype(float), bias.astype(float))
    return values


def _compressed_tails(graph: Graph, numbers: str) -> str:
    size, reach = graph("Abs", numbers), float(LINEAR_REACH)
    tail = graph("Log", graph("Max", graph("Sub", size, reach - 1), 1.0))
    return graph("Mul", graph("Sign", numbers), graph("Add", graph("Min", size, reach), tail))


def perceptron_values(columns: EncodedColumns, estimator: Any, classifies: bool) -> str:
    graph, features = columns.graph, estimator.features_
    if (numbers := columns.numbers) is not None:
        if features.encoder is None:
            numbers = graph("Div", graph("Sub", numbers, features.centres), features.scales)
        columns.numbers = _compressed_tails(graph, numbers)
    first, *others = (
        [array.detach().double().numpy() for array in (layer.weight, layer.bias)]
        for layer in estimator.network_
        if hasattr(layer, "weight")
    )
    values = graph("Add", columns.times(first[0].T), first[1])
    for weights, bias in others:
        activated = graph(estimator.layout_["activation"].capitalize(), graph("Cast", values, to=FLOAT))
        values = graph.affine(graph("Cast", activated, to=DOUBLE), weights, bias)
    if classifies:
        return graph("Div", values, float(estimator.temperature_))
    return graph("Add", graph("Mul", values, float(estimator.target_scale_)), float(estimator.target_mean_))


def machine_values(columns: EncodedColumns, estimator: Any, classifies: bool) -> str:
    graph = columns.graph
    for at, edges in enumerate(estimator.encoding_["edges"] if estimator.encoding_ else ()):
        if len(edges) and columns.numbers is not None:
            above = graph("Cast", graph("Greater", graph("Gather", columns.numbers, [at], axis=1), edges), to=INT64)
            columns.factors.append((graph("ReduceSum", above, [1], keepdims=0), len(edges) + 1))
    factors = estimator.factors_.reshape(-1, *estimator.factors_.shape[-2:]).astype(float)
    sums = [columns.times(machine) for machine in factors]
    squares = graph("Concat", *(graph("ReduceSumSquare", each, [1]) for each in sums), axis=1)
    pairs = graph("Mul", graph("Sub", squares, columns.times(np.square(factors).sum(axis=2).T, squared=True)), 0.5)
    scores = graph(
        "Add", graph("Add", columns.times(np.atleast_2d(estimator.coef_).T), pairs), np.ravel(estimator.intercept_)
    )
    if not classifies:
        return scores
    if len(estimator.classes_) > 2:
        return log_sigmoid(graph, scores)
    return graph("Mul", scores, (estimator.classes_ == estimator.scored_classes_[0]).astype(float))

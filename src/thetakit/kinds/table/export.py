"""A table's model as ONNX, with one input a column."""

import unicodedata
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.errors import ignoring
from thetakit.data.schema import Column, Schema
from thetakit.evaluation.models import Model
from thetakit.export.additive import additive_scores
from thetakit.export.encoded import (
    EncodedColumns,
    encoded_columns,
    machine_values,
    network_scores,
    perceptron_values,
    ramp_and_level_scores,
)
from thetakit.export.graph import Graph
from thetakit.export.linear import as_logits, class_logits, inverse_link
from thetakit.export.text import TEXT_FORM, codes_in_any_case, sample_texts, text_scores
from thetakit.kinds.table.record import OpenTableRun
from thetakit.linear import NgramClassifier, NgramRegressor
from thetakit.linear.encoding import MISSING, Encoder
from thetakit.linear.ngrams import Vocabulary
from thetakit.pipeline.exporting import Exported, predictor_file

_SAMPLES, _SAMPLE_CELLS = 200, 2**24
_NEW_LEVEL = "a level that training did not see"
_FORMS = {
    "number": "float64, NaN if missing",
    "boolean": "float64 0 or 1, NaN if missing",
    "date": "float64 days since 1970-01-01 UTC, NaN if missing",
    "category": "text, empty if missing",
}


def to_onnx(run: OpenTableRun, portable: bool = False) -> tuple[bytes, dict[str, Any]]:
    graph, schema, model = Graph(portable=portable), run.details.schema, run.model
    inputs = (
        _Inputs.of_matrix(graph, schema.sparse_width) if schema.sparse_width else _Inputs.of_table(graph, schema, model)
    )
    values = _values(inputs, schema, model.spec.name, model.estimator, model.classifies)
    exported = Exported(values, inputs.feed, inputs.samples, inputs.extras, {"inputs": inputs.forms})
    return predictor_file(graph, exported, run.record, model)


@dataclass
class _Inputs:
    """The graph's inputs, with samples to check it on."""

    graph: Graph
    encoder: Encoder | None
    # By column: its numbers, or its codes, of which the last is for an unseen level.
    given: dict[str, str]
    # The samples as the estimator takes them, and as the graph does.
    samples: pd.DataFrame | sparse.csr_array
    feed: dict[str, np.ndarray]
    # What a caller must give for each input, in words.
    forms: dict[str, str]
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of_matrix(cls, graph: Graph, width: int) -> "_Inputs":
        shape = (int(np.clip(_SAMPLE_CELLS // width, 2, _SAMPLES)), width)
        samples = sparse.random_array(shape, density=min(0.5, 30 / width), rng=np.random.default_rng(0)).tocsr()
        given, forms = {"features": graph.input("features", float, width)}, {"features": "float64, a row of the matrix"}
        return cls(graph, None, given, samples, {"features": samples.toarray()}, forms)

    @classmethod
    def of_table(cls, graph: Graph, schema: Schema, model: Model) -> "_Inputs":
        """Without its columns of text, which only one model reads."""
        if (encoder := _encoder(model.spec.name, model.estimator)) is None:
            return cls(graph, None, {}, pd.DataFrame(index=range(_SAMPLES)), {}, {})
        samples = _samples(encoder)
        feed = {name: column.to_numpy() for name, column in samples[encoder.numeric].items()}
        feed |= {name: column.fillna("").to_numpy(object) for name, column in samples[encoder.categorical].items()}
        forms = {column.name: _FORMS[column.kind] for column in schema.features if column.name in feed}
        return cls(graph, encoder, _numbers_and_codes(graph, encoder, schema), samples, feed, forms)

    def columns(self, *, standardised: bool) -> EncodedColumns:
        if self.encoder is None:
            return EncodedColumns(self.graph, self.given["features"], self.samples.shape[1], [])
        return encoded_columns(self.graph, self.encoder, self.given, standardised=standardised)

    def text(self, name: str, vocabulary: Vocabulary) -> str:
        self.samples[name] = self.feed[name] = np.array(sample_texts(vocabulary, _SAMPLES), object)
        self.forms[name] = TEXT_FORM
        return self.graph.input(name, str)

    def offset(self, name: str, role: str) -> str:
        """N × 1, from the column of an exposure or an offset."""
        if name not in self.feed:
            self.graph.input(name, float)
            self.forms[name] = f"float64, the {role}"
        self.samples[name] = self.feed[name] = values = np.linspace(0.5, 2, _SAMPLES)
        self.extras["offset"] = self.extras.get("offset", 0) + (np.log(values) if role == "exposure" else values)
        return self.graph("Unsqueeze", self.graph("Log", name) if role == "exposure" else name, [1])


def _values(inputs: _Inputs, schema: Schema, model: str, estimator: Any, classifies: bool) -> str:
    """Predicted numbers, or the logits of the classes."""
    graph = inputs.graph
    match model:
        case "mlp":
            return perceptron_values(inputs.columns(standardised=True), estimator, classifies)
        case "fm":
            return machine_values(inputs.columns(standardised=True), estimator, classifies)
        case "gam":
            scores = additive_scores(graph, inputs.given, estimator.intercepts_, estimator.effects_)
        case "network":
            scores = network_scores(inputs.columns(standardised=True), estimator.layers_, estimator.encoder_)
        case "ngrams":
            scores = _ngrams(inputs, estimator)
        case _:
            weights, unseen = estimator.weights_, inputs.encoder.shares if inputs.encoder else None
            scores = graph("Add", inputs.columns(standardised=False).times(weights[:, 1:].T, unseen), weights[:, 0])
    for role in ("exposure", "offset"):
        if role in schema.roles:
            scores = graph("Add", scores, inputs.offset(schema.roles[role], role))
    if not classifies:
        return inverse_link(graph, scores, estimator.family_.link_name)
    if model in ("hinge", "perceptron"):
        return class_logits(graph, scores, estimator)
    return as_logits(graph, scores, len(estimator.classes_))


def _encoder(model: str, estimator: Any) -> Encoder | None:
    if model == "fm":
        return estimator.encoding_ and Encoder.from_state(estimator.encoding_["columns"])
    return estimator.features_.encoder if model == "mlp" else estimator.encoder_


def _numbers_and_codes(graph: Graph, encoder: Encoder, schema: Schema) -> dict[str, str]:
    levels = dict(zip(encoder.categorical, encoder.levels, strict=True))
    features = {column.name: column for column in schema.features}
    given = {name: graph.input(name, str if name in levels else float) for name in encoder.columns}
    for name, own in levels.items():
        spellings = _codes_of_spellings(features[name], own)
        given[name] = graph.codes(name, spellings, len(own))
        # Where `predict` tells levels apart by their letter case, so does the file.
        caseless = {
            level: code for code, level in enumerate(own) if level != MISSING and _is_caseless(level, spellings)
        }
        if others := codes_in_any_case(graph, name, caseless, len(own)):
            given[name] = graph("Where", graph("Equal", given[name], len(own)), others, given[name])
    return given


def _is_caseless(level: str, spellings: dict[str, int]) -> bool:
    return spellings.get(level.lower()) == spellings.get(level.upper()) == spellings[level]


def _codes_of_spellings(column: Column, levels: list[str]) -> dict[str, int]:
    """The usual spellings, with what `predict` makes of them. Looking these up is quick, for any number of levels."""
    code_of = {level: code for code, level in enumerate(levels)}
    spellings = {"": code_of[MISSING], "?": code_of[MISSING]} if MISSING in code_of else {}
    names = [level for level in levels if level != MISSING]
    for respell in (
        str.lower,
        str.upper,
        str.title,
        str.capitalize,
        lambda name: unicodedata.normalize("NFD", name),
        str,
    ):
        texts = [respell(name) for name in names]
        with ignoring("merged-labels", "letter-case"):
            read = pd.Series(column.read(pd.Series(texts, dtype="str", name=column.name)))
        for text, level in zip(texts, read, strict=True):
            if level in code_of:
                spellings |= dict.fromkeys((text, f" {text}", f"{text} ", f" {text} "), code_of[level])
    return spellings | {name: code_of[name] for name in names}


def _ngrams(inputs: _Inputs, estimator: NgramClassifier | NgramRegressor) -> str:
    graph = inputs.graph
    parts = [
        text_scores(graph, inputs.text(name, vocabulary), vocabulary, estimator.text_weights_[name])
        for name, vocabulary in estimator.vocabularies_.items()
    ]
    if inputs.encoder is not None:
        parts.append(ramp_and_level_scores(inputs.columns(standardised=False), estimator, inputs.encoder))
    return graph("Add", graph("Sum", *parts), estimator.intercepts_)


def _samples(encoder: Encoder) -> pd.DataFrame:
    """Rows like the training rows, with missing values and new levels among them."""
    rng, columns = np.random.default_rng(0), {}
    for name, mean, deviation in zip(encoder.numeric, encoder.means, encoder.deviations, strict=True):
        columns[name] = np.where(rng.random(_SAMPLES) < 0.05, np.nan, mean + deviation * rng.standard_t(4, _SAMPLES))
    for name, levels in zip(encoder.categorical, encoder.levels, strict=True):
        choices = np.array([None, _NEW_LEVEL, *(level for level in levels if level != MISSING)], object)
        columns[name] = pd.Series(rng.choice(choices, _SAMPLES), dtype=object)
    return pd.DataFrame(columns)

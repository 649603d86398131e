"""Fitting to more rows than memory holds, or than one rank reads.

Each batch is encoded once and kept on disk. Every sum over rows is a sum over batches, and then over ranks.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from thetakit.core import ranks
from thetakit.core.errors import InputError, ignoring
from thetakit.core.progress import say
from thetakit.linear._coded_design import worth_compiling
from thetakit.linear._design import Design
from thetakit.linear._distributions import Softmax
from thetakit.linear._features import design_of, encoded
from thetakit.linear._likelihood_model import LikelihoodModel
from thetakit.linear._logistic import LogisticRegression
from thetakit.linear._objective import Likelihood, Point
from thetakit.linear._problem import MAX_HESSIAN, Problem
from thetakit.linear._tuning import Choice, choose_alpha
from thetakit.linear.encoding import MISSING, Encoder, level_shares
from thetakit.linear.inputs import weigh_classes

_OPERATIONS = {"sum": np.add, "max": np.maximum}


class Batch(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class StreamedLikelihood(Likelihood):
    """`design` gives only the columns' layout, and `y` and `offset` are empty: the rows are in `parts`."""

    # This rank's rows.
    parts: Callable[[], Iterator[Likelihood]]
    # An even sample of all ranks' rows, the same on each.
    pilot: Likelihood
    all_rows: int

    @property
    def rows(self) -> int:
        return self.all_rows

    def total(self, term: Callable[[Likelihood], Any], operation: str = "sum") -> np.ndarray:
        terms = (np.asarray(term(part), float) for part in self.parts())
        if (first := next(terms, None)) is None:
            first = np.full(np.shape(term(self.pilot)), 0.0 if operation == "sum" else -np.inf)
        with np.errstate(all="ignore"):
            return ranks.all_reduce(reduce(_OPERATIONS[operation], terms, first), operation)

    def sample(self, count: int) -> Likelihood:
        return self.pilot.sample(count)

    def at(self, theta: np.ndarray, hessian: type | None = None) -> Point:
        shape = (self.size, self.coupled) if hessian else (0, 0)

        def flat(part: Likelihood) -> np.ndarray:
            point = part.at(theta, hessian)
            curvature = np.zeros(shape) if point.hessian is None else point.hessian
            return np.concatenate([[point.value], point.gradient, curvature.ravel()])

        (value,), gradient, curvature = np.split(self.total(flat), [1, 1 + self.size])
        return Point(theta, value, gradient, None, curvature.reshape(shape) if hessian and value < np.inf else None)


class EncoderStats:
    """What an Encoder learns from a table, as sums that add up over batches and ranks."""

    def __init__(self, guess: Encoder) -> None:
        """`guess` was fitted to a sample. Measuring from its means keeps the digits of columns far from zero."""
        self.guess, self.rows = guess, 0
        # For each number: the weight of its known cells, their weighted sum and sum of squares, and its missing cells.
        self.moments = np.zeros((len(guess.numeric), 4))
        self.levels: dict[str, Counter[str]] = {name: Counter() for name in guess.categorical}

    def add(self, frame: pd.DataFrame, weights: np.ndarray | None) -> None:
        self.rows += len(frame)
        counted = np.ones(len(frame)) if weights is None else weights
        if not (total := counted.sum()):
            return
        for name, origin, moments in zip(self.guess.numeric, self.guess.means, self.moments, strict=True):
            values, known = frame[name].to_numpy() - origin, counted
            if (missing := np.isnan(values)).any():
                values, known = values[~missing], counted[~missing]
            moments += known.sum(), known @ values, (known * values) @ values, np.count_nonzero(counted[missing])
        for name, totals in self.levels.items():
            totals.update({level: share * total for level, share in level_shares(frame[name], weights).items()})

    def __add__(self, other: "EncoderStats") -> "EncoderStats":
        both = EncoderStats(self.guess)
        both.rows, both.moments = self.rows + other.rows, self.moments + other.moments
        both.levels = {name: totals + other.levels[name] for name, totals in self.levels.items()}
        return both

    def missing_counts(self) -> dict[str, int]:
        return {name: int(count) for name, count in zip(self.guess.numeric, self.moments[:, 3], strict=True) if count}

    def encoder(self, as_levels: Callable[[str, pd.Series], Any]) -> Encoder:
        """`as_levels(column, labels)` gives the categorical that the labels of that column will be read as."""
        weight, first, second, _ = self.moments.T
        shift = first / np.where(weight > 0, weight, 1)
        variances = np.maximum(second / np.where(weight > 0, weight, 1) - shift**2, 0)
        factors = {}
        for name in (name for name in self.guess.columns if name in self.levels):
            labels = pd.Series([None if label == MISSING else label for label in self.levels[name]], dtype=object)
            totals = np.array(list(self.levels[name].values()))
            factors[name] = level_shares(pd.Series(as_levels(name, labels)), totals)
        names = sorted(factors, key=lambda name: len(factors[name]))
        return replace(
            self.guess,
            with_missing=list(self.missing_counts()),
            means=self.guess.means + shift,
            deviations=np.sqrt(variances),
            categorical=names,
            levels=[list(factors[name]) for name in names],
            shares=[np.array([*factors[name].values()]) for name in names],
        )


def can_stream(settings: dict[str, Any]) -> bool:
    """Whether a fit with these settings needs nothing but sums over the rows."""
    usual = settings.get("solver", "auto") in ("auto", "newton", "cd")
    # The negative binomial's theta is estimated from every row's mean.
    return (
        usual
        and not str(settings.get("family")).lower().startswith("neg")
        and not settings.get("firth")
        and settings.get("scale") != "minmax"
    )


def fit_streamed(
    model: Any,
    sample: Batch,
    batches: Iterable[Batch],
    encoder: Encoder,
    class_totals: pd.Series,
    spool: IO[bytes],
    sample_groups: np.ndarray | None = None,
) -> LikelihoodModel:
    """Fit a GLM or a logistic regression to the `batches` of all ranks, which `spool` holds meanwhile.

    `encoder` and `class_totals`, each class's weight, are those of all rows; `sample` is drawn evenly from them.
    With `sample_groups`, the penalty is tuned on whole groups.
    """
    if sample_groups is not None and model.covariance == "auto":
        say("Standard errors that allow for groups need every row at once, so a streamed fit gives none.")
        model.set_params(covariance=None)
    with ignoring("missing-values"):
        small = model._pose(*sample)
    model.encoder_, loss, factors = encoder, small.likelihood.loss, None
    if classifies := isinstance(model, LogisticRegression):
        model.classes_, totals = class_totals.index.to_numpy(object), class_totals.to_numpy()
        loss = model._loss()
        if model.class_weight is not None:
            factors = weigh_classes(model.class_weight, model.classes_, np.arange(len(totals)), totals) / totals

    def arrays(batch: Batch) -> list[Any]:
        X, y, weights, offset = batch
        if classifies:
            y = pd.Index(model.classes_).get_indexer(y)
            weights = weights if factors is None else factors[y] * (1 if weights is None else weights)
            y = y if isinstance(loss, Softmax) else y.astype(float)
        if weights is not None and not (counted := weights > 0).all():
            X, y, weights, offset = (
                X[counted],
                y[counted],
                weights[counted],
                None if offset is None else offset[counted],
            )
        return [*encoded(X, encoder, centre=model.fit_intercept, quiet=True), y, weights, offset]

    def likelihood_of(numbers: Any, codes: Any, *targets: Any, compiled: bool | None = None) -> Likelihood:
        return Likelihood(design_of(numbers, codes, encoder, compiled), loss, *targets)

    pilot = likelihood_of(*(template := arrays(sample)))
    if pilot.size * pilot.coupled > MAX_HESSIAN**2 or (model.l1_ratio and pilot.size > MAX_HESSIAN):
        raise InputError(
            f"The model has {pilot.size:,} parameters, and a streamed fit stops at {MAX_HESSIAN:,} beside the levels "
            "of one large category. Leave out columns with --drop, or merge rare levels."
        )
    lengths = []
    with ranks.failing_together():
        for batch in batches:
            if len(batch.y) and (length := len((columns := arrays(batch))[2])):
                lengths.append(length)
                for column in (column for column in columns if column is not None):
                    np.save(spool, column)
    rows = int(ranks.all_reduce(sum(lengths)))
    compiled = worth_compiling(len(encoder.categorical), rows)

    def parts() -> Iterator[Likelihood]:
        spool.seek(0)
        for _ in lengths:
            yield likelihood_of(*(None if like is None else np.load(spool) for like in template), compiled=compiled)

    nothing = np.empty(0)
    whole = StreamedLikelihood(
        pilot.design,
        loss,
        nothing,
        offset=None if sample.offset is None else nothing,
        parts=parts,
        pilot=pilot,
        all_rows=rows,
    )
    problem = _posed_for(whole, small, model)
    if sample_groups is not None:
        sample_groups = pd.factorize(sample_groups if sample.weights is None else sample_groups[sample.weights > 0])[0]
    choice = _choice_from_sample(problem, whole, sample_groups) if model.alpha == "auto" else None
    return model._solve(problem, reweighted=factors is not None, choice=choice)


def _posed_for(whole: StreamedLikelihood, small: Problem, model: Any) -> Problem:
    encoder, numbers = model.encoder_, slice(1, 1 + len(model.encoder_.numeric))
    centres, scales = np.zeros(whole.design.width), np.ones(whole.design.width)
    centres[numbers] = encoder.means * model.fit_intercept
    if model.scale == "standard" or (model.scale == "auto" and model.alpha == "auto"):
        squares = whole.total(lambda part: _squared_deviations(part.design, part.row_weights, encoder, centres))
        scales[numbers] = np.where(encoder.deviations > 0, np.sqrt(squares / whole.total_weight), 1)
    solver = "cd" if model.l1_ratio else "newton"
    return replace(small, likelihood=whole, encoder=encoder, centres=centres, scales=scales, solver=solver)


def _squared_deviations(design: Design, weights: np.ndarray, encoder: Encoder, centres: Any) -> Any:
    count = len(encoder.numeric)
    return weights @ np.square(design.numbers[:, :count] - (encoder.means - centres[1 : 1 + count]))


def _choice_from_sample(problem: Problem, whole: StreamedLikelihood, groups: np.ndarray | None) -> Choice:
    """The penalty that suits the sample, kept at the same strength against the summed loss of all rows."""
    choice = ranks.broadcast(choose_alpha(replace(problem, likelihood=whole.pilot, groups=groups)))
    return replace(choice, alpha=choice.alpha * whole.pilot.total_weight / whole.total_weight, theta=None, held=None)

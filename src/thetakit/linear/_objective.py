"""What the solvers minimise: the weighted sum of the rows' losses, plus a penalty.

Parameters are flat here: outputs × design columns, row by row.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from thetakit.linear._cholesky import symmetric
from thetakit.linear._design import Design
from thetakit.linear._distributions import Softmax
from thetakit.linear.families import Bernoulli, Family, Gaussian, Poisson


@dataclass
class Point:
    """The loss and its derivatives at `theta`, without the penalty."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    # None where the rows are streamed.
    scores: np.ndarray | None
    hessian: np.ndarray | None = None


@dataclass(frozen=True)
class Penalty:
    """Σ l2·θ²/2 + l1·|θ|. Parameters that are not `free` stay at zero."""

    l2: np.ndarray
    l1: np.ndarray
    free: np.ndarray

    def __call__(self, theta: np.ndarray) -> float:
        return float(self.l2 @ theta**2 / 2 + self.l1 @ np.abs(theta))

    def __bool__(self) -> bool:
        return bool(self.l2.any() or self.l1.any())

    def times(self, factor: float) -> "Penalty":
        return Penalty(self.l2 * factor, self.l1 * factor, self.free)

    def smooth_gradient(self, point: Point) -> np.ndarray:
        return (point.gradient + self.l2 * point.theta) * self.free


@dataclass
class Solution:
    """Where a solver stopped. `point` is the last one evaluated, within the tolerance of `theta`."""

    theta: np.ndarray
    point: Point
    converged: bool
    # The objective, as a mean over the rows, after each iteration.
    history: list[float] = field(default_factory=list)
    # A direction along which the loss falls for ever.
    runaway: np.ndarray | None = None
    # The latest Hessian, which may date from an earlier point.
    hessian: np.ndarray | None = None


@dataclass(frozen=True)
class Likelihood:
    """The data's part of the objective."""

    design: Design
    loss: Family | Softmax
    y: np.ndarray
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return len(self.y)

    def total(self, term: Callable[["Likelihood"], Any], operation: str = "sum") -> np.ndarray:
        """The "sum" or "max" of `term` over the parts that the rows come in. Here they are one part."""
        return np.asarray(term(self))

    def scores_at(self, point: Point) -> np.ndarray:
        return self.scores(point.theta) if point.scores is None else point.scores

    def gram(self) -> np.ndarray:
        return self.total(lambda part: part.design.gram(part.row_weights))

    @property
    def outputs(self) -> int:
        return self.loss.classes if isinstance(self.loss, Softmax) else 1

    @property
    def size(self) -> int:
        return self.outputs * self.design.width

    @property
    def coupled(self) -> int:
        """The number of columns in a Hessian, which sets the cost of solving with it."""
        return self.design.coupled if self.outputs == 1 else self.size

    @cached_property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @cached_property
    def total_weight(self) -> float:
        return float(self.total(lambda part: part.rows if part.weights is None else part.weights.sum()))

    @cached_property
    def score_unit(self) -> float:
        """A change in the scores that counts as large."""
        if isinstance(self.loss, Softmax) or self.loss.link_name in ("log", "logit", "probit", "cloglog"):
            return 1.0
        mean = float(self.total(lambda part: part.y.sum())) / self.rows
        if not isinstance(self.loss, Gaussian):
            return abs(float(self.loss.link(mean or 1)))
        return float(np.sqrt(self.total(lambda part: np.square(part.y - mean).sum()) / self.rows) or abs(mean) or 1)

    def take(self, rows: Any) -> "Likelihood":
        weights, offset = (None if column is None else column[rows] for column in (self.weights, self.offset))
        return replace(self, design=self.design.take(rows), y=self.y[rows], weights=weights, offset=offset)

    def sample(self, count: int) -> "Likelihood":
        """About `count` rows, spread evenly but irregularly."""
        gap = max(1, len(self.y) // count)
        firsts = np.arange(0, len(self.y) - gap + 1, gap)
        return self.take(firsts + np.random.default_rng(0).integers(gap, size=len(firsts)))

    def scores(self, theta: np.ndarray) -> np.ndarray:
        scores = self.design.scores(theta.reshape(self.outputs, -1))
        return scores if self.offset is None else scores + self.offset

    def at(self, theta: np.ndarray, hessian: type | None = None) -> Point:
        """Evaluate in one pass over the rows, with the Hessian if its float type is given."""
        parameters, scores = theta.reshape(self.outputs, -1), np.empty((self.outputs, len(self.y)))
        pairs = list(combinations_with_replacement(range(self.outputs), 2)) if hessian else []
        shape = (len(pairs), self.design.width, self.design.coupled)

        @np.errstate(all="ignore")  # A trial step may overflow; the line search then shortens it.
        def task(blocks: Iterator[tuple[slice, Design]]) -> tuple[float, np.ndarray, np.ndarray]:
            value, gradient, grams = 0.0, np.zeros(parameters.shape), np.zeros(shape)
            for rows, block in blocks:
                np.add(block.times(parameters), 0 if self.offset is None else self.offset[rows], out=scores[:, rows])
                losses, slopes, curvatures = self.loss.derivatives(self.y[rows], scores[:, rows])
                weights = None if self.weights is None else self.weights[rows]
                value += float(_weighted(losses, weights).sum())
                block.add_transposed(_weighted(slopes, weights), gradient)
                for (a, b), gram in zip(pairs, grams, strict=True):
                    curvature = curvatures[a]
                    if self.outputs > 1:
                        curvature = curvature * (1 - curvature if a == b else curvatures[b])
                    block.add_gram(_weighted(curvature, weights), gram, hessian or float)
            return value, gradient, grams

        parts = self.design.map_blocks(task, theta.size + int(np.prod(shape)))
        with np.errstate(all="ignore"):
            value, gradient, grams = (sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True))
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        whole = self._assemble(pairs, grams) if hessian and finite else None
        return Point(theta, value if finite else np.inf, gradient.ravel(), scores, whole)

    def _assemble(self, pairs: list[tuple[int, int]], grams: np.ndarray) -> np.ndarray:
        if self.outputs == 1:
            return grams[0]
        whole = np.zeros((self.outputs, self.design.width) * 2)
        for (a, b), gram in zip(pairs, grams, strict=True):
            whole[b, :, a] = symmetric(gram) if a == b else -symmetric(gram)
        return whole.reshape(self.size, self.size)

    def curvatures(self, scores: np.ndarray) -> np.ndarray:
        """The weighted second derivative of each row's loss by each of its scores."""
        curvatures = self.loss.derivatives(self.y, scores)[2]
        return _weighted(curvatures * (1 - curvatures) if self.outputs > 1 else curvatures, self.weights)

    def runs_away(self, step: np.ndarray) -> bool:
        """Whether `step` fits some rows better and none worse however far it is followed, so no optimum exists."""

        def extremes(part: Likelihood) -> tuple[float, float]:
            change = part.design.scores(step.reshape(self.outputs, -1))
            return np.abs(change).max(), self.loss._harm(part.y, change)[..., part.row_weights > 0].max()

        reach, harm = self.total(extremes, "max")
        return bool(reach > 0.1 and harm < 1e-6 * reach)

    def mean_of(self, values: Callable[["Likelihood"], Any]) -> Any:
        """The weighted mean over the rows, which are the last axis of `values`."""
        return self.total(lambda part: np.asarray(values(part)) @ part.row_weights) / self.total_weight

    @cached_property
    def null_intercepts(self) -> np.ndarray:
        """The best intercepts for a model with nothing else."""
        if isinstance(self.loss, Softmax):
            totals = self.total(lambda part: np.bincount(part.y, part.weights, self.outputs))
            logs = np.log(np.maximum(totals, 1e-9 * self.total_weight))
            return logs - logs[0]
        mean, has_offset = self.mean_of(lambda part: part.y), self.offset is not None
        if isinstance(self.loss, Gaussian):
            return np.array([mean - (self.mean_of(lambda part: part.offset) if has_offset else 0)])
        # Targets that are all 0 or all 1 have no finite intercept.
        intercept = float(
            self.loss.link(min(mean or 1e-9, 1 - 1e-9) if isinstance(self.loss.base, Bernoulli) else mean or 1e-9)
        )
        if has_offset:
            if self.loss.link_name in ("log", "logit", "cloglog"):
                largest = self.total(lambda part: np.max(_offset(part)), "max")
                intercept -= largest + np.log(self.mean_of(lambda part: np.exp(_offset(part) - largest)))
            for _ in range(0 if isinstance(self.loss, Poisson) else 50):
                slope, curvature = self.mean_of(partial(_slopes_and_curvatures, intercept))
                intercept -= (step := np.clip(slope / curvature, -self.score_unit, self.score_unit))
                if abs(step) < 1e-8 * self.score_unit:
                    break
        return np.array([intercept])

    def null_theta(self, free: np.ndarray) -> np.ndarray:
        theta = np.zeros(self.size)
        theta[:: self.design.width] = self.null_intercepts
        return theta * free


def _weighted(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return values if weights is None else values * weights


def _offset(part: Likelihood) -> np.ndarray:
    assert part.offset is not None
    return part.offset


def _slopes_and_curvatures(intercept: float, part: Likelihood) -> tuple[np.ndarray, ...]:
    return part.loss.derivatives(part.y, _offset(part) + intercept)[1:]

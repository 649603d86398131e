"""What the solvers minimise: the weighted sum of the rows' losses, plus a penalty.

Parameters are flat here: outputs × design columns, row by row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from thetakit.linear._cholesky import symmetric
from thetakit.linear._design import Design
from thetakit.linear._families import Bernoulli, Family, Gaussian, Poisson
from thetakit.linear._softmax import Softmax


@dataclass
class Point:
    """The loss and its derivatives at `theta`, without the penalty."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    scores: np.ndarray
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
        return float(len(self.y) if self.weights is None else self.weights.sum())

    @cached_property
    def score_unit(self) -> float:
        """A change in the scores that counts as large."""
        return float(self.y.std() or np.abs(self.y).max() or 1) if isinstance(self.loss, Gaussian) else 1.0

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
        change = self.design.scores(step.reshape(self.outputs, -1))
        reach, counted = np.abs(change).max(), self.row_weights > 0
        return bool(reach > 0.1 and self.loss.harm(self.y, change)[..., counted].max() < 1e-6 * reach)

    @cached_property
    def null_intercepts(self) -> np.ndarray:
        """The best intercepts for a model with nothing else."""
        if isinstance(self.loss, Softmax):
            logs = np.log(np.maximum(np.bincount(self.y, self.weights, self.outputs), 1e-9 * self.total_weight))
            return logs - logs[0]
        mean, offset = np.average(self.y, weights=self.weights), self.offset
        if isinstance(self.loss, Gaussian):
            return np.array([mean - (0 if offset is None else np.average(offset, weights=self.weights))])
        # Targets that are all 0 or all 1 have no finite intercept.
        intercept = float(self.loss.link(1 - 1e-9 if mean == 1 and isinstance(self.loss, Bernoulli) else mean or 1e-9))
        if offset is not None:
            intercept -= offset.max() + np.log(np.average(np.exp(offset - offset.max()), weights=self.weights))
            for _ in range(0 if isinstance(self.loss, Poisson) else 50):
                _, slopes, curvatures = self.loss.derivatives(self.y, offset + intercept)
                step = np.clip(self.row_weights @ slopes / (self.row_weights @ curvatures), -1, 1)
                intercept -= step
                if abs(step) < 1e-8:
                    break
        return np.array([intercept])

    def null_theta(self, free: np.ndarray) -> np.ndarray:
        theta = np.zeros(self.size)
        theta[:: self.design.width] = self.null_intercepts
        return theta * free


def _weighted(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return values if weights is None else values * weights

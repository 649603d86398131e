"""AdaGrad for a factorisation machine, in O(rank · nonzeros) an epoch."""

import numpy as np

from thetakit.core.jit import kernel
from thetakit.factor._simd import LANES, load, splat, sqrt, store, total

# What is kept beside each feature's factors. A penalty here is the share that one occurrence pays.
WEIGHT, SQUARES, WEIGHT_PENALTY, FACTOR_PENALTY = range(4)


@kernel(fastmath=True)
def descend(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    order: np.ndarray,
    logistic: bool,
    rates: np.ndarray,
    intercept: np.ndarray,
    scalars: np.ndarray,
    factors: np.ndarray,
    factor_squares: np.ndarray,
) -> float:
    """One step for each row in `order`; returns the sum of the losses met on the way.

    With s = Σ x_i v_i and e the loss's slope in the score: ∇w_i = e x_i and ∇v_i = e x_i (s − x_i v_i).
    """
    sums = np.empty((1, factors.shape[1]), np.float32)
    weight_rate, factor_rate = rates[0], splat(rates[1])
    loss = 0.0
    for row in order:
        first, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
        score = intercept[WEIGHT] + _score(columns, values, first, stop, scalars, factors, sums)
        if logistic:
            odds = np.exp(-abs(score))
            error = np.float32((1 if score > 0 else odds) / (1 + odds) - targets[row])
            loss += np.log1p(odds) + max(score, 0) - targets[row] * score
        else:
            error = score - targets[row]
            loss += error * error
        intercept[SQUARES] += error * error
        intercept[WEIGHT] -= weight_rate * error / np.sqrt(intercept[SQUARES])
        for entry in range(first, stop):
            column, x = np.uint32(columns[entry]), values[entry]
            slope = error * x + scalars[column, WEIGHT_PENALTY] * scalars[column, WEIGHT]
            scalars[column, SQUARES] += slope * slope
            scalars[column, WEIGHT] -= weight_rate * slope / np.sqrt(scalars[column, SQUARES])
            pull, own = splat(error * x), splat(scalars[column, FACTOR_PENALTY] - error * x * x)
            for at in range(0, factors.shape[1], LANES):
                v = load(factors, column, at)
                slopes = pull * load(sums, 0, at) + own * v
                squares = load(factor_squares, column, at) + slopes * slopes
                store(factor_squares, column, at, squares)
                store(factors, column, at, v - factor_rate * slopes / sqrt(squares))
    return loss


@kernel(fastmath=True)
def scores(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    scalars: np.ndarray,
    factors: np.ndarray,
) -> np.ndarray:
    """The scores of `rows`, without the intercept."""
    sums = np.empty((1, factors.shape[1]), np.float32)
    found = np.empty(len(rows))
    for at, row in enumerate(rows):
        found[at] = _score(columns, values, np.uint64(starts[row]), np.uint64(starts[row + 1]), scalars, factors, sums)
    return found


@kernel(fastmath=True, inline=True)
def _score(
    columns: np.ndarray,
    values: np.ndarray,
    first: int,
    stop: int,
    scalars: np.ndarray,
    factors: np.ndarray,
    sums: np.ndarray,
) -> np.float32:
    """Σ w_i x_i + Σ_{i<j} ⟨v_i, v_j⟩ x_i x_j, pairing each feature with the sum before it. Leaves s in `sums`."""
    linear = np.float32(0)
    for entry in range(first, stop):
        linear += scalars[np.uint32(columns[entry]), WEIGHT] * values[entry]
    pairs = splat(0)
    for at in range(0, factors.shape[1], LANES):
        so_far = splat(0)
        for entry in range(first, stop):
            term = load(factors, np.uint32(columns[entry]), at) * splat(values[entry])
            pairs = pairs + so_far * term
            so_far = so_far + term
        store(sums, 0, at, so_far)
    return linear + total(pairs)

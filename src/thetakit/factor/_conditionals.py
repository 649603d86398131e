"""The Gaussian posterior of each user's vector given the items' vectors, or the other way round.

Alternating least squares takes its mean; Gibbs sampling draws from it.
"""

import numpy as np

from thetakit.core.jit import kernel
from thetakit.core.seeds import generator
from thetakit.core.threads import parallel_map
from thetakit.factor._rows import Rows
from thetakit.factor._simd import LANES, load, maximum, padded, splat, sqrt, store, total

# The split depends on the data alone, so that the draws are the same on any number of threads.
_WORK_A_PART = 80_000
_ROW_COST = 16
_MOST_PARTS = 64


class Conditionals:
    """One side's vectors: `rank` factors, then the bias if there is one, then padding."""

    def __init__(self, rows: Rows, rank: int, biases: bool, seed: int, name: str) -> None:
        self.rows, self.rank = rows, rank
        self.size = rank + 1 if biases else rank
        count = len(rows.starts) - 1
        self.draws, self.means = padded(count, rank + 1), padded(count, rank + 1)
        self.draws[:, :rank] = 0.1 * generator(seed, name).standard_normal((count, rank), np.float32)
        work = (len(rows.values) + _ROW_COST * count) / _WORK_A_PART
        parts = rows.even_spans(min(2 ** max(0, int(np.ceil(np.log2(work)))), _MOST_PARTS), _ROW_COST)
        self._parts = [(*span, generator(seed, name, number)) for number, span in enumerate(parts)]

    def update(self, other: "Conditionals", centres: np.ndarray, penalties: np.ndarray, noise: float) -> float:
        """Renew `means` and `draws`, and return the draws' sum of squared errors.

        `centres` holds each row's prior mean and `penalties` is σ² over each coordinate's prior variance.
        `noise` is σ; at 0 the draws are the means.
        """
        design = other.draws.copy()
        design[:, self.rank] = self.size - self.rank
        offsets = other.draws[:, self.rank].copy()
        penalties = penalties[: self.size].astype(np.float32)

        def run(part: tuple[int, int, np.random.Generator]) -> float:
            first, stop, random = part
            shape = (-(-(stop - first) // LANES), self.size, LANES)
            shocks = random.standard_normal(shape, np.float32) if noise else np.zeros(shape, np.float32)
            given = (design, offsets, centres, penalties, shocks, noise)
            return _update_rows(*self.rows, first, stop, *given, self.means, self.draws)

        return sum(parallel_map(run, self._parts))


@kernel(fastmath=True)
def _update_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    first: int,
    stop: int,
    design: np.ndarray,
    offsets: np.ndarray,
    centres: np.ndarray,
    penalties: np.ndarray,
    shocks: np.ndarray,
    noise: float,
    means: np.ndarray,
    draws: np.ndarray,
) -> float:
    """With Λ = diag(penalties) and A = DᵀD + Λ = LLᵀ: mean = A⁻¹(Dᵀr + Λ centre) and draw = mean + σL⁻ᵀz.

    A small Cholesky factorisation does not vectorise, so each lane solves the system of another row.
    """
    size = len(penalties)
    gram = np.empty((size + 1, design.shape[1]), np.float32)
    systems = np.zeros(((size + 1) * size, LANES), np.float32)
    mean, draw = np.empty((size, LANES), np.float32), np.empty((size, LANES), np.float32)
    squares = 0.0
    for group, base in enumerate(range(first, stop, LANES)):
        rows = range(base, min(base + LANES, stop))
        for lane, row in enumerate(rows):
            _accumulate(columns, values, starts[row], starts[row + 1], design, offsets, gram)
            for j in range(size):
                gram[size, j] += penalties[j] * centres[row, j]
            for i in range(size + 1):
                for j in range(min(i + 1, size)):
                    systems[np.uint64(i * size + j), np.uint64(lane)] = gram[np.uint64(i), np.uint64(j)]
        _solve(systems, penalties, shocks[group], noise, mean, draw)
        for lane, row in enumerate(rows):
            for i in range(size):
                means[row, i], draws[row, i] = mean[i, lane], draw[i, lane]
        for row in rows:
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                column = np.uint32(columns[entry])
                products = splat(0)
                for at in range(0, design.shape[1], LANES):
                    products = products + load(draws, row, at) * load(design, column, at)
                squares += (total(products) + offsets[column] - values[entry]) ** 2
    return squares


@kernel(fastmath=True, inline=True)
def _accumulate(
    columns: np.ndarray,
    values: np.ndarray,
    first: int,
    stop: int,
    design: np.ndarray,
    offsets: np.ndarray,
    gram: np.ndarray,
) -> None:
    """The lower triangle of DᵀD, with Dᵀr as a last row, four ratings at a time."""
    size = len(gram) - 1
    gram[:] = 0
    for entry in range(first, stop, 4):
        a, _, target_a = _rating(columns, values, offsets, entry, stop)
        b, has_b, target_b = _rating(columns, values, offsets, entry + 1, stop)
        c, has_c, target_c = _rating(columns, values, offsets, entry + 2, stop)
        d, has_d, target_d = _rating(columns, values, offsets, entry + 3, stop)
        for at in range(0, size, LANES):
            row_a, row_b = load(design, a, at), load(design, b, at) * has_b
            row_c, row_d = load(design, c, at) * has_c, load(design, d, at) * has_d
            for i in range(np.uint64(at), np.uint64(size)):
                sums = load(gram, i, at) + splat(design[a, i]) * row_a + splat(design[b, i]) * row_b
                store(gram, i, at, sums + splat(design[c, i]) * row_c + splat(design[d, i]) * row_d)
            sums = load(gram, size, at) + target_a * row_a + target_b * row_b
            store(gram, size, at, sums + target_c * row_c + target_d * row_d)


@kernel(fastmath=True, inline=True)
def _rating(columns: np.ndarray, values: np.ndarray, offsets: np.ndarray, entry: int, stop: int) -> tuple:
    """A rating's column, its weight (0 past the row's end) and what is left of it to explain."""
    inside = np.uint64(min(entry, stop - 1))
    column = np.uint32(columns[inside])
    return column, splat(np.float32(entry < stop)), splat(values[inside] - offsets[column])


@kernel(fastmath=True)
def _solve(
    systems: np.ndarray, penalties: np.ndarray, shocks: np.ndarray, noise: float, mean: np.ndarray, draw: np.ndarray
) -> None:
    """Turn `systems` into L, with inverted diagonal and L⁻¹Dᵀr as its last row, then substitute backwards."""
    size = len(penalties)
    for j in range(size):
        for i in range(j, size + 1):
            rest = load(systems, i * size + j, 0)
            for k in range(j):
                rest = rest - load(systems, i * size + k, 0) * load(systems, j * size + k, 0)
            if i == j:
                # No true pivot lies under its penalty; only rounding could take it there.
                rest = splat(1) / sqrt(maximum(rest, splat(0)) + splat(penalties[j]))
            else:
                rest = rest * load(systems, j * size + j, 0)
            store(systems, i * size + j, 0, rest)
    for j in range(size - 1, -1, -1):
        centre = load(systems, size * size + j, 0)
        drawn = centre + splat(noise) * load(shocks, j, 0)
        for i in range(j + 1, size):
            centre = centre - load(systems, i * size + j, 0) * load(mean, i, 0)
            drawn = drawn - load(systems, i * size + j, 0) * load(draw, i, 0)
        store(mean, j, 0, centre * load(systems, j * size + j, 0))
        store(draw, j, 0, drawn * load(systems, j * size + j, 0))

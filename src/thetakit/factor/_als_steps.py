"""Half a sweep of alternating least squares for implicit feedback, by conjugate gradients.

With Y the other side's vectors, a row's vector x solves (YᵀY + λI + Σ e_i y_i y_iᵀ) x = Σ (1 + e_i) y_i, summed
over the row's entries, where e is an entry's confidence beyond 1.

In the eigenvectors of YᵀY that matrix is diagonal. A step then costs O(rank · entries) and not O(rank²) more, and the
diagonal is a preconditioner that is exact for the average row.
"""

import numpy as np

from thetakit.core.jit import kernel
from thetakit.core.threads import parallel_map, serial_blas, spans
from thetakit.factor._rows import Rows
from thetakit.factor._simd import LANES, load, splat, store, total

# The split depends on the data alone, so that the result is the same on any number of threads.
_ROWS_A_PRODUCT = 4096
_WORK_A_PART = 100_000
_ROW_COST = 8
# Rows of the kernel's scratch matrix.
_RESIDUAL, _DIRECTION, _PRODUCT, _INVERSE = range(4)


def diagonalise(fixed: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Rotate both sides in place so that fixedᵀ fixed is diagonal, and return its diagonal. No score changes."""

    def blocks(vectors: np.ndarray) -> list[np.ndarray]:
        return [vectors[first:stop] for first, stop in spans(len(vectors), len(vectors) // _ROWS_A_PRODUCT)]

    with serial_blas():
        gram = np.sum(parallel_map(lambda block: block.T @ block, blocks(fixed)), axis=0, dtype=float)
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        rotation = eigenvectors.astype(np.float32)
        parallel_map(lambda block: np.copyto(block, block @ rotation), blocks(fixed) + blocks(other))
    return eigenvalues.clip(0).astype(np.float32)


def solve_rows(
    rows: Rows, fixed: np.ndarray, eigenvalues: np.ndarray, penalty: float, steps: int, vectors: np.ndarray
) -> None:
    """Improve `vectors` in place by `steps` steps each. `rows.values` are e, and `fixed` has been diagonalised."""
    parts = (len(rows.values) + _ROW_COST * len(vectors)) // _WORK_A_PART + 1
    eigenvalues = np.pad(eigenvalues, (0, fixed.shape[1] - len(eigenvalues)))
    diagonal = np.stack([eigenvalues + np.float32(penalty), eigenvalues / np.float32(len(fixed))])
    parallel_map(lambda span: _solve(*rows, *span, fixed, diagonal, steps, vectors), rows.even_spans(parts, _ROW_COST))


@kernel(fastmath=True)
def _solve(
    starts: np.ndarray,
    columns: np.ndarray,
    extra: np.ndarray,
    first_row: int,
    stop_row: int,
    fixed: np.ndarray,
    diagonal: np.ndarray,
    steps: int,
    vectors: np.ndarray,
) -> None:
    """`diagonal` holds YᵀY + λ, and then the mean of y² over the other side."""
    width = fixed.shape[1]
    work = np.empty((4, width), np.float32)
    for row in range(first_row, stop_row):
        first, stop = starts[row], starts[row + 1]
        confidence = splat(extra[first:stop].sum())
        for at in range(0, width, LANES):
            store(work, _RESIDUAL, at, splat(0) - load(diagonal, 0, at) * load(vectors, row, at))
            store(work, _INVERSE, at, splat(1) / (load(diagonal, 0, at) + confidence * load(diagonal, 1, at)))
            store(work, _DIRECTION, at, splat(0))
        _add_entries(columns, extra, first, stop, fixed, vectors, row, np.float32(1), work, _RESIDUAL)
        previous = np.float32(1)
        for _ in range(steps):
            lengths = splat(0)
            for at in range(0, width, LANES):
                lengths = lengths + load(work, _RESIDUAL, at) * load(work, _RESIDUAL, at) * load(work, _INVERSE, at)
            length = total(lengths)
            if length < 1e-25:
                break
            carried, previous = splat(length / previous), length
            for at in range(0, width, LANES):
                direction = load(work, _RESIDUAL, at) * load(work, _INVERSE, at) + carried * load(work, _DIRECTION, at)
                store(work, _DIRECTION, at, direction)
                store(work, _PRODUCT, at, splat(0) - load(diagonal, 0, at) * direction)
            # This leaves −A d, as the residual above is b − A x.
            _add_entries(columns, extra, first, stop, fixed, work, _DIRECTION, np.float32(0), work, _PRODUCT)
            curvatures = splat(0)
            for at in range(0, width, LANES):
                curvatures = curvatures - load(work, _DIRECTION, at) * load(work, _PRODUCT, at)
            step = splat(length / total(curvatures))
            for at in range(0, width, LANES):
                store(vectors, row, at, load(vectors, row, at) + step * load(work, _DIRECTION, at))
                store(work, _RESIDUAL, at, load(work, _RESIDUAL, at) + step * load(work, _PRODUCT, at))


@kernel(fastmath=True)
def _add_entries(
    columns: np.ndarray,
    extra: np.ndarray,
    first: int,
    stop: int,
    fixed: np.ndarray,
    source: np.ndarray,
    source_row: int,
    target: np.float32,
    work: np.ndarray,
    work_row: int,
) -> None:
    """work[work_row] += Σ ((1 + e) target − e y·x) y with x = source[source_row], four entries at a time."""
    width = fixed.shape[1]
    for entry in range(first, stop, 4):
        second, third, fourth = min(entry + 1, stop - 1), min(entry + 2, stop - 1), min(entry + 3, stop - 1)
        a, b = np.uint32(columns[np.uint64(entry)]), np.uint32(columns[np.uint64(second)])
        c, d = np.uint32(columns[np.uint64(third)]), np.uint32(columns[np.uint64(fourth)])
        dot_a = dot_b = dot_c = dot_d = splat(0)
        for at in range(0, width, LANES):
            x = load(source, source_row, at)
            dot_a, dot_b = dot_a + x * load(fixed, a, at), dot_b + x * load(fixed, b, at)
            dot_c, dot_d = dot_c + x * load(fixed, c, at), dot_d + x * load(fixed, d, at)
        # An entry past the row's end repeats the last one, with no weight.
        weight_a = splat(target + extra[np.uint64(entry)] * (target - total(dot_a)))
        weight_b = splat((target + extra[np.uint64(second)] * (target - total(dot_b))) * np.float32(entry + 1 < stop))
        weight_c = splat((target + extra[np.uint64(third)] * (target - total(dot_c))) * np.float32(entry + 2 < stop))
        weight_d = splat((target + extra[np.uint64(fourth)] * (target - total(dot_d))) * np.float32(entry + 3 < stop))
        for at in range(0, width, LANES):
            sums = load(work, work_row, at) + weight_a * load(fixed, a, at) + weight_b * load(fixed, b, at)
            store(work, work_row, at, sums + weight_c * load(fixed, c, at) + weight_d * load(fixed, d, at))

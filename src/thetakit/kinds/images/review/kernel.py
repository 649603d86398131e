"""What the other pictures say of each picture: kernel ridge regression, whose leave-one-out fits cost nothing more."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

# The solve is cubic, so more pictures than this are divided into regions that are solved apart.
_MOST_IN_A_REGION = 3000
_ROWS_FOR_MOMENTS, _ROWS_A_CHUNK = 4000, 2048


@dataclass(frozen=True)
class Directions:
    """Maps vectors to the unit sphere, about the centre of a set and with each feature on that set's scale."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, rows: np.ndarray | None = None) -> "Directions":
        rows = np.arange(len(vectors)) if rows is None else rows
        sample = vectors[_thinned(rows)].astype(np.float32)
        spread = sample.std(axis=0)
        # A feature that barely varies among a few pictures must not outweigh the rest.
        return cls(sample.mean(axis=0), np.maximum(spread, 0.25 * spread.mean() or 1))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return unit_rows((vectors - self.centre) / self.scale)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def similarity(first: np.ndarray, second: np.ndarray, decay: float) -> np.ndarray:
    """The kernel exp(decay × (cosine - 1)) between two sets of unit vectors."""
    kernel = first @ second.T
    kernel -= 1
    kernel *= decay
    return np.exp(kernel, out=kernel)


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), _ROWS_A_CHUNK):
        yield rows[start : start + _ROWS_A_CHUNK]


def regions(
    vectors: np.ndarray, directions: Directions, teachers: np.ndarray, others: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Both sets of rows, halved along the first principal axis of `teachers` until few enough of those are left."""
    if len(teachers) <= _MOST_IN_A_REGION:
        yield teachers, others
        return
    sample = directions(vectors[_thinned(teachers)])
    sample -= sample.mean(axis=0)
    axis = sample[0]
    for _ in range(10):
        axis = unit_rows(((sample @ axis) @ sample)[None])[0]
    rows = np.concatenate([teachers, others])
    places = np.concatenate([directions(vectors[chunk]) @ axis for chunk in chunks(rows)])
    order, half = np.argsort(places[: len(teachers)], kind="stable"), len(teachers) // 2
    below = places[len(teachers) :] < places[order[half]]
    yield from regions(vectors, directions, teachers[order[:half]], others[below])
    yield from regions(vectors, directions, teachers[order[half:]], others[~below])


@dataclass(frozen=True)
class RidgeFit:
    mean: np.ndarray
    coefficients: np.ndarray
    # For each row, the estimate of a fit that left out the row's whole group.
    left_out: np.ndarray

    def estimates(self, kernel: np.ndarray) -> np.ndarray:
        """For new pictures, from their similarity to those of the fit."""
        return kernel @ self.coefficients + self.mean


def fit_ridge(kernel: np.ndarray, targets: np.ndarray, penalties: np.ndarray, groups: np.ndarray) -> RidgeFit:
    """With A = (K + diag(penalties))⁻¹ and c = A y, the fit without the rows g misses them by (A_gg)⁻¹ c_g."""
    system = kernel.copy()
    system[np.diag_indices_from(system)] += penalties
    # The transpose is the same matrix in the order that LAPACK can overwrite.
    factor = linalg.cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)
    root, _ = linalg.lapack.strtri(factor, lower=True, overwrite_c=True)
    mean = targets.mean(axis=0)
    coefficients = root.T @ (root @ (targets - mean))
    residuals = coefficients / np.einsum("ij,ij->j", root, root)[:, None]
    order = np.argsort(groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        if len(members) > 1:
            columns = root[:, members]
            residuals[members] = np.linalg.solve(columns.T @ columns, coefficients[members])
    return RidgeFit(mean, coefficients, targets - residuals)


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _ROWS_FOR_MOMENTS + 1]

"""Bases that give a term's cells their values, each scaled so that a plain ridge is the right smoothness penalty."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class DenseBasis:
    """Coefficients are outputs × width, and values outputs × cells."""

    matrix: np.ndarray

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def expand(self, coefficients: np.ndarray, *, squared: bool = False) -> np.ndarray:
        return coefficients @ (np.square(self.matrix) if squared else self.matrix).T

    def reduce(self, by_cell: np.ndarray, *, squared: bool = False) -> np.ndarray:
        return by_cell @ (np.square(self.matrix) if squared else self.matrix)

    def orthogonal(self, weights: np.ndarray) -> "DenseBasis":
        """Rotated so that its columns are orthogonal under the cells' `weights`. A ridge is the same in both."""
        if self.width == 1:
            return self
        used = weights > 0
        scaled = self.matrix[used] * np.sqrt(weights[used])[:, None]
        return DenseBasis(self.matrix @ np.linalg.eigh(scaled.T @ scaled)[1])

    def take(self, columns: np.ndarray) -> "DenseBasis":
        return DenseBasis(self.matrix[:, columns])

    def toarray(self) -> np.ndarray:
        return self.matrix


@dataclass(frozen=True, eq=False)
class CellBasis:
    """One coefficient for each of some `cells`, out of `size`."""

    cells: np.ndarray
    size: int

    @property
    def width(self) -> int:
        return len(self.cells)

    def expand(self, coefficients: np.ndarray, *, squared: bool = False) -> np.ndarray:
        values = np.zeros((len(coefficients), self.size))
        values[:, self.cells] = coefficients
        return values

    def reduce(self, by_cell: np.ndarray, *, squared: bool = False) -> np.ndarray:
        return by_cell[:, self.cells]

    def orthogonal(self, weights: np.ndarray) -> "CellBasis":
        return self

    def take(self, columns: np.ndarray) -> "CellBasis":
        return CellBasis(self.cells[columns], self.size)

    def toarray(self) -> np.ndarray:
        return self.expand(np.eye(self.width)).T


Basis = DenseBasis | CellBasis


def positions(centres: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Where cells lie from 0 to 1: half by value and half by rank, so that no long tail or crowd takes all."""
    capped = np.minimum(counts, max(counts.sum() / 20, 1))
    ranks = np.cumsum(capped) - capped / 2
    return (_from_0_to_1(ranks) + _from_0_to_1(centres)) / 2


def cosines(places: np.ndarray, count: int, decay: float) -> np.ndarray:
    """A slope and then waves. Under a ridge, a `decay` of 2 penalises the second derivative, and 1 the first."""
    frequencies = np.arange(2, count + 1)
    return np.column_stack([1 - 2 * places, np.cos(np.pi * places[:, None] * frequencies) / frequencies**decay])


def harmonics(phases: np.ndarray, count: int, decay: float) -> np.ndarray:
    """As `cosines`, for a curve whose ends meet. `phases` are shares of the period."""
    frequencies = np.arange(1, count // 2 + 2)
    angles = 2 * np.pi * phases[:, None] * frequencies
    return np.hstack([np.cos(angles), np.sin(angles)]) / np.tile(frequencies**decay, 2)


def ramps(places: np.ndarray, count: int) -> np.ndarray:
    """Each rises from 0 to 1 over one stretch, so a sum with coefficients of one sign is monotone."""
    corners = places[np.unique(np.linspace(0, len(places) - 1, count + 1).round().astype(int))]
    return np.clip((places[:, None] - corners[:-1]) / np.diff(corners), 0, 1)


def centred(matrix: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return matrix - counts @ matrix / counts.sum()


def with_missing_cell(matrix: np.ndarray) -> np.ndarray:
    return np.vstack([matrix, np.zeros(matrix.shape[1])])


def _from_0_to_1(values: np.ndarray) -> np.ndarray:
    return (values - values[0]) / (values[-1] - values[0])

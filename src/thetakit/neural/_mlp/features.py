"""From X to the network's inputs, by rules learnt from the training rows."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor, nn

from thetakit.core.state import Tree
from thetakit.linear.encoding import Encoder, compressed_tails

_SPARSE_BELOW_DENSITY = 0.02
_VALUES_A_CHUNK = 100_000

Matrix: TypeAlias = np.ndarray | sparse.csr_array
Inputs: TypeAlias = Matrix | pd.DataFrame


@dataclass
class Features:
    """A DataFrame has an `encoder`; an array or sparse matrix has `centres` and `scales`."""

    encoder: Encoder | None = None
    centres: np.ndarray | None = None
    scales: np.ndarray | None = None

    @classmethod
    def fit(cls, X: Inputs, weights: np.ndarray | None) -> "Features":
        if isinstance(X, pd.DataFrame):
            return cls(_levels_in_row_order(Encoder.fit(X, weights), X))
        if sparse.issparse(X):
            largest = abs(X).max(axis=0).toarray().ravel().astype(float)
            return cls(None, np.zeros(X.shape[1]), np.where(largest > 0, largest, np.inf))
        shares = np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()
        # Measured from a row of the data, a constant column has no spread at all, and a timestamp keeps its digits.
        origin, (mean, square) = X[0].astype(float), np.zeros((2, X.shape[1]))
        for rows in _chunks(X):
            shifted = X[rows] - origin
            mean += shares[rows] @ shifted
            square += shares[rows] @ np.square(shifted, out=shifted)
        variance = square - mean**2
        return cls(None, origin + mean, np.sqrt(np.where(variance > 0, variance, np.inf)))

    @classmethod
    def restore(cls, state: Tree) -> "Features":
        return cls(state["encoder"] and Encoder.from_state(state["encoder"]), state["centres"], state["scales"])

    def state(self) -> Tree:
        return {"encoder": self.encoder and self.encoder.state(), "centres": self.centres, "scales": self.scales}

    def matrix(self, X: Inputs, *, quiet: bool = False) -> Matrix:
        """float32, and sparse only where that saves much."""
        if self.encoder is not None:
            matrix = self.encoder.matrix(X, quiet=quiet)
        else:
            assert self.centres is not None and self.scales is not None
            if not sparse.issparse(X) or self.centres.any():
                return _standardised(X, self.centres, self.scales)
            matrix = sparse.csr_array(X, copy=True)
            matrix.sum_duplicates()
            matrix.data = matrix.data / self.scales[matrix.indices]
        matrix.data = compressed_tails(matrix.data)
        return matrix if matrix.nnz < _SPARSE_BELOW_DENSITY * matrix.shape[0] * matrix.shape[1] else matrix.toarray()

    @torch.no_grad()
    def centre_levels(self, first: nn.Linear) -> None:
        """Move each column's average level into the bias: known levels score as before, a new one as the average."""
        if self.encoder is None:
            return
        for start, shares in zip(self.encoder.starts, self.encoder.shares, strict=False):
            levels = first.weight[:, start : start + len(shares)]
            average = levels @ levels.new_tensor(shares)
            levels -= average[:, None]
            first.bias.add_(average)


def as_tensor(matrix: Matrix) -> Tensor:
    if isinstance(matrix, np.ndarray):
        return torch.from_numpy(matrix)
    cells = matrix.tocoo()
    return torch.sparse_coo_tensor(
        torch.tensor(np.array(cells.coords)), cells.data, cells.shape, check_invariants=False
    )


def _standardised(X: Inputs, centres: np.ndarray, scales: np.ndarray) -> np.ndarray:
    matrix, factors = np.empty(X.shape, np.float32), 1 / scales
    for rows in _chunks(X):
        centred = (sparse.csr_array(X[rows]).toarray() if sparse.issparse(X) else X[rows]) - centres
        matrix[rows] = compressed_tails(np.multiply(centred, factors, out=centred))
    return matrix


def _chunks(X: Inputs) -> list[slice]:
    rows = max(1, _VALUES_A_CHUNK // X.shape[1])
    return [slice(start, start + rows) for start in range(0, X.shape[0], rows)]


def _levels_in_row_order(encoder: Encoder, frame: pd.DataFrame) -> Encoder:
    """Levels in the order of their first rows, so that their names do not decide their initial weights."""
    for at, codes in enumerate(encoder.encode(frame, quiet=True)[1]):
        order = pd.unique(codes)
        encoder.levels[at], encoder.shares[at] = [encoder.levels[at][code] for code in order], encoder.shares[at][order]
    return encoder

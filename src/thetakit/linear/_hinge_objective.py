"""The hinge objective in centred and scaled units, with the geometry that its fast solver needs."""

from typing import Any

import numpy as np
from scipy import sparse

from thetakit.core.errors import InputError
from thetakit.core.threads import parallel_map, spans
from thetakit.linear._hinge_loss import hinge_terms

_SAMPLE_ROWS = 1000
# Up to this width every direction is whitened; past it, the strongest few are flattened to the level of the next.
_WHITENED_WIDTH, _FLATTENED = 128, 16
_SINGLE_PRECISION_FROM_CELLS = 1_000_000
_CHUNK_CELLS, _FEWEST_CHUNK_ROWS, _MOST_TASKS = 300_000, 120, 8
# The default alpha is this times the total variance, over the number of samples.
_DEFAULT_PENALTY = 4.0


class HingeObjective:
    """Weighted mean hinge loss + ½ Σ penalty_j θ_j², for θ shaped classes × (1 + columns) with the bias first.

    Scores are θ₀ + θ (x − centre) / scale. Bytes and sparse rows are never shifted or scaled: that is done to θ.
    """

    def __init__(self, X: Any, y: np.ndarray, weights: np.ndarray, margin: float, per_pair: bool) -> None:
        self.X, self.y, self.margin, self.per_pair = X, y, margin, per_pair
        self.rows, self.width = X.shape
        self.dtype = np.float32 if self.rows * self.width >= _SINGLE_PRECISION_FROM_CELLS else np.float64
        # Whole-number weights count as copies of their rows.
        self.count = max(float(weights.sum()), float(np.count_nonzero(weights)))
        self.weigh(weights)
        self.folded = sparse.issparse(X) or X.dtype.itemsize == 1
        self.chunk = self.rows if sparse.issparse(X) else max(_CHUNK_CELLS // self.width, _FEWEST_CHUNK_ROWS)
        self.centre, self.variance, self.reach = self._moments()
        self.scale = self.penalty = np.ones(self.width, self.dtype)
        self.loss_sum = self.weight_sum = 0.0

    def weigh(self, weights: np.ndarray) -> None:
        self.weights = (weights / weights.mean()).astype(self.dtype)

    def shares_a_unit(self) -> bool:
        """Whether most columns have about the same range, as pixels do."""
        return sparse.issparse(self.X) or bool(np.median(self.reach) >= self.reach.max() / 2)

    def penalise(self, alpha: float | None, units: np.ndarray, plain: bool) -> float:
        """Put (alpha/2)‖w · units‖² on the coefficients w of X, and return alpha. `plain` keeps one scale for all."""
        total = float((self.variance / units**2).sum()) or 1.0
        if alpha is None:
            alpha = _DEFAULT_PENALTY * total / (self.count * self.margin)
        if plain or self.shares_a_unit():
            scale = units * np.sqrt(total / self.width)
        else:
            scale = np.sqrt(np.maximum(self.variance + alpha * self.margin * units**2, 0))
            scale = np.where(scale > 0, scale, units)
        self.scale, self.penalty = scale.astype(self.dtype), (alpha * (units / scale) ** 2).astype(self.dtype)
        return alpha

    def gradient(self, theta: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Over `rows`. Their loss is added to `loss_sum`."""
        coefficients = theta[:, 1:] / self.scale
        bias = theta[:, 0] - coefficients @ self.centre if self.folded else theta[:, 0]

        def sums(span: tuple[int, int]) -> tuple[np.ndarray, float]:
            total, loss = np.zeros_like(theta), 0.0
            for part in np.array_split(rows[slice(*span)], max(1, (span[1] - span[0]) // self.chunk)):
                batch, weights = self._batch(part), self.weights[part]
                losses, slopes = hinge_terms(batch @ coefficients.T + bias, self.y[part], self.margin, self.per_pair)
                slopes *= weights[:, None] / len(rows)
                total[:, 0] += slopes.sum(axis=0)
                total[:, 1:] += slopes.T @ batch
                loss += float(losses @ weights)
            return total, loss

        # The tasks depend on the data alone, so any number of threads gives the same sums.
        (gradient, loss), *others = parallel_map(sums, spans(len(rows), min(len(rows) // self.chunk, _MOST_TASKS)))
        for other, more in others:
            gradient += other
            loss += more
        self.loss_sum += loss
        self.weight_sum += float(self.weights[rows].sum())
        if self.folded:
            gradient[:, 1:] -= gradient[:, :1] * self.centre
        gradient[:, 1:] /= self.scale
        gradient[:, 1:] += self.penalty * theta[:, 1:]
        return gradient

    def recent_loss(self) -> float:
        """The mean loss of the rows met since the last call."""
        loss, self.loss_sum, self.weight_sum = self.loss_sum / (self.weight_sum or np.nan), 0.0, 0.0
        return loss

    def in_own_units(self, theta: np.ndarray) -> np.ndarray:
        """Classes × (1 + columns) weights that apply to X as it is."""
        coefficients = theta[:, 1:].astype(float) / self.scale
        return np.c_[theta[:, 0] - coefficients @ self.centre, coefficients]

    def spectrum(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The strongest variances of the scaled columns, largest first, and their directions as columns."""
        rows, shares = self._sample()
        batch, root = self._batch(rows), np.sqrt(shares).astype(self.dtype)[:, None]
        shift = self.centre if self.folded else np.zeros(self.width, self.dtype)

        def times(matrix: np.ndarray) -> np.ndarray:
            matrix = matrix / self.scale[:, None]
            return root * (batch @ matrix - shift @ matrix)

        basis = np.eye(self.width, dtype=self.dtype) if self.width <= _WHITENED_WIDTH else None
        kept = self.width if basis is not None else min(_FLATTENED, max(len(rows) - 1, 1))
        if basis is None:
            image = rng.standard_normal((len(rows), min(kept + 8, len(rows))), self.dtype)
            for _ in range(2):
                image = root * np.linalg.qr(image)[0]
                basis = (batch.T @ image - shift[:, None] * image.sum(axis=0)) / self.scale[:, None]
                image = times(basis)
            assert basis is not None
            basis = np.linalg.qr(basis)[0]
        image = times(basis)
        variances, directions = np.linalg.eigh(image.T @ image)
        return np.maximum(variances[::-1][:kept], 0), basis @ directions[:, ::-1][:, :kept]

    def _batch(self, rows: np.ndarray) -> Any:
        batch = self.X[rows]
        return (batch if self.folded else batch - self.centre).astype(self.dtype, copy=False)

    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(self.weights)
        rows = rows[:: -(-len(rows) // _SAMPLE_ROWS)]
        return rows, self.weights[rows] / self.weights[rows].sum()

    @np.errstate(invalid="ignore")
    def _moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each column's mean, variance and range; of a sample for bytes, which cannot hide an outlier."""
        X, shares = self.X, self.weights / self.weights.sum(dtype=float)
        if sparse.issparse(X):
            centre = X.T @ shares
            variance, reach = np.maximum(X.power(2).T @ shares - centre**2, 0), np.ones(self.width)
        elif self.folded:
            rows, shares = self._sample()
            sample = X[rows].astype(self.dtype)
            centre, reach = shares @ sample, np.ptp(sample, axis=0)
            sample -= centre
            variance = shares @ np.square(sample, out=sample)
        else:
            chunks = [slice(*span) for span in spans(self.rows, 1 + X.size // _CHUNK_CELLS)]
            centre = sum(shares[chunk] @ X[chunk] for chunk in chunks)
            variance = sum(shares[chunk] @ (X[chunk] - centre) ** 2 for chunk in chunks)
            reach = np.ptp(X[self._sample()[0]].astype(float), axis=0)
            # What rounding leaves of a constant column is no variance.
            variance = np.where(variance <= (1e-13 * centre) ** 2, 0, variance)
        if not (finite := np.isfinite(variance)).all():
            raise InputError(
                f"Column {finite.argmin()} of X contains NaN or infinity. Only a DataFrame may lack values."
            )
        exact = not self.folded and X.dtype != np.float32
        return centre.astype(float if exact else self.dtype), variance.astype(float), reach

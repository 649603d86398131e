"""The linear autoregression that all series share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from thetakit.core.state import Tree

# Ridge penalties, as multiples of the inputs' variance.
_PENALTIES = (1e-7, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 10.0)
_IMPUTATION_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Examples:
    """Windows and what followed them, in each series' own units."""

    past: np.ndarray
    # Where each origin falls in the calendar's cycles, as sines and cosines.
    phases: np.ndarray
    future: np.ndarray
    # (examples,): about how large each one's errors will be, and how much an error of 1 counts.
    sizes: np.ndarray
    costs: np.ndarray


@dataclass(frozen=True, eq=False)
class Autoregression:
    """Each step ahead as its own linear function of the last values and of the calendar."""

    # (lags, horizon), (phases, horizon) and (horizon,).
    weights: np.ndarray
    phase_weights: np.ndarray
    intercept: np.ndarray
    # Whether the series is drawn back to a fixed level. If not, raising the window raises the forecast as much.
    reverts: bool
    penalty: float
    # Whether examples with large errors were weighted down, which comes near to least absolute errors.
    robust: bool = False

    @property
    def lags(self) -> int:
        return len(self.weights)

    def predict(self, past: np.ndarray, phases: np.ndarray) -> np.ndarray:
        return past[:, -self.lags :] @ self.weights + phases @ self.phase_weights + self.intercept

    def errors(self, examples: Examples) -> np.ndarray:
        return examples.future - self.predict(examples.past, examples.phases)

    def refitted(self, examples: Examples) -> "Autoregression":
        """With the same choices, on other examples."""
        (plain,) = ridge_path(examples, self.lags, self.reverts, [self.penalty])
        return plain.reweighted(examples, [self.penalty])[0] if self.robust else plain

    def reweighted(self, examples: Examples, penalties: Sequence[float]) -> list["Autoregression"]:
        errors = np.nanmean(np.abs(self.errors(examples)), axis=1)
        weights = examples.costs / np.maximum(errors, 0.5 * np.median(errors) + 1e-12)
        return ridge_path(examples, self.lags, self.reverts, penalties, weights)

    def as_tree(self) -> Tree:
        choices = {"reverts": self.reverts, "penalty": self.penalty, "robust": self.robust}
        return {"weights": self.weights, "phase_weights": self.phase_weights, "intercept": self.intercept, **choices}


def fit_autoregression(
    examples: Examples, lags: Sequence[int], robust: bool, loss: Callable[[Autoregression], float]
) -> Autoregression:
    """The ridge fit with the least `loss`, which is taken on later data."""
    paths = [ridge_path(examples, count, reverts, _PENALTIES) for count in lags for reverts in (False, True)]
    best = min((model for path in paths for model in path), key=loss)
    return min([best, *best.reweighted(examples, _PENALTIES)], key=loss) if robust else best


def ridge_path(
    examples: Examples, lags: int, reverts: bool, penalties: Sequence[float], weights: np.ndarray | None = None
) -> list[Autoregression]:
    """A strong penalty leaves the mean if the model `reverts`, and else the naive forecast."""
    robust, past = weights is not None, examples.past[:, -lags:]
    weights = examples.costs / examples.sizes if weights is None else weights
    weights = weights / weights.sum()
    root = np.sqrt(weights)[:, None]
    anchor = 0.0 if reverts else past[:, -1:]
    inputs, changes = np.hstack([past, examples.phases]), examples.future - anchor
    inputs[:, :lags] -= anchor
    centre = weights @ inputs
    inputs -= centre
    inputs *= root
    variances, axes = np.linalg.eigh(inputs.T @ inputs)
    missing = np.isnan(changes)
    changes[missing] = 0
    gapped = np.flatnonzero(missing.any(axis=1))
    sums, products = weights @ changes, inputs.T @ (changes * root)
    inputs, root, missing = inputs[gapped], root[gapped], missing[gapped]
    imputed = np.zeros(missing.shape)
    models = []
    for penalty in penalties:
        shrunk = axes / (variances + penalty * (variances.mean() or 1))
        # A missing value takes its own forecast, round by round, until it no longer pulls on the fit.
        for _ in range(_IMPUTATION_ROUNDS if len(gapped) else 1):
            drift = sums + weights[gapped] @ imputed
            slopes = shrunk @ (axes.T @ (products + inputs.T @ (imputed * root)))
            imputed = (inputs @ slopes / root + drift) * missing
        intercept = drift - centre @ slopes
        if not reverts:
            slopes[lags - 1] += 1 - slopes[:lags].sum(axis=0)
        models.append(Autoregression(slopes[:lags], slopes[lags:], intercept, reverts, penalty, robust))
    return models

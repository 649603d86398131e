"""The linear autoregression that all series share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product

import numpy as np

from thetakit.core.state import Tree
from thetakit.forecasting.weights import steadily_positive

# Ridge penalties, as multiples of the inputs' variance.
_PENALTIES = (1e-7, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 10.0)
_IMPUTATION_ROUNDS = 8
_LEAST_GAIN_OF_COVARIATES = 0.02
# A regression whose validation errors are a tenth larger than another's gets about 60% of its share.
_SHARPNESS = 5


@dataclass(frozen=True, eq=False)
class Examples:
    """Windows and what followed them, in each series' own units."""

    past: np.ndarray
    # Where each origin falls in the calendar's cycles, as sines and cosines.
    phases: np.ndarray
    # The latest values of the covariates.
    covariates: np.ndarray
    future: np.ndarray
    # (examples,): about how large each one's errors will be, and how much an error of 1 counts.
    sizes: np.ndarray
    costs: np.ndarray

    def without_covariates(self) -> "Examples":
        return replace(self, covariates=self.covariates[:, :0])


@dataclass(frozen=True)
class Ridge:
    """The settings of one ridge regression."""

    lags: int
    # Whether the series is drawn back to a fixed level. If not, raising the window raises the forecast as much.
    reverts: bool
    penalty: float
    # Whether examples with large errors are weighted down, which comes near to least absolute errors.
    robust: bool = False


@dataclass(frozen=True, eq=False)
class Autoregression:
    """Each step ahead as its own linear function of the last values, the calendar and the covariates."""

    # Each has a column for each step ahead. Where covariates gave no gain, theirs has no rows.
    weights: np.ndarray
    phase_weights: np.ndarray
    covariate_weights: np.ndarray
    intercept: np.ndarray
    # The ridge regressions that this is the weighted mean of.
    ridges: list[Ridge]
    shares: list[float]

    @classmethod
    def mean_of(cls, models: Sequence["Autoregression"], shares: Sequence[float]) -> "Autoregression":
        """A mean of linear functions is one itself. Each of `models` is a single ridge regression."""
        lags = max(model.lags for model in models)
        padded = [np.pad(model.weights, ((lags - model.lags, 0), (0, 0))) for model in models]
        return cls(
            np.tensordot(shares, padded, 1),
            np.tensordot(shares, [model.phase_weights for model in models], 1),
            np.tensordot(shares, [model.covariate_weights for model in models], 1),
            np.tensordot(shares, [model.intercept for model in models], 1),
            [model.ridges[0] for model in models],
            list(shares),
        )

    @property
    def lags(self) -> int:
        return len(self.weights)

    @property
    def uses_covariates(self) -> bool:
        return len(self.covariate_weights) > 0

    def predict(self, past: np.ndarray, phases: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        forecasts = past[:, -self.lags :] @ self.weights + phases @ self.phase_weights + self.intercept
        return forecasts + covariates @ self.covariate_weights if self.uses_covariates else forecasts

    def errors(self, examples: Examples) -> np.ndarray:
        return examples.future - self.predict(examples.past, examples.phases, examples.covariates)

    def refitted(self, examples: Examples) -> "Autoregression":
        """With the same choices, on other examples."""
        examples = examples if self.uses_covariates else examples.without_covariates()
        models = []
        for ridge in self.ridges:
            (plain,) = ridge_path(examples, ridge.lags, ridge.reverts, [ridge.penalty])
            models.append(_reweighted_path(examples, plain, [ridge.penalty])[0] if ridge.robust else plain)
        return self.mean_of(models, self.shares)

    def as_tree(self) -> Tree:
        return asdict(self)

    @classmethod
    def of_tree(cls, tree: Tree) -> "Autoregression":
        return replace(cls(**tree), ridges=[Ridge(**ridge) for ridge in tree["ridges"]])


def fit_autoregression(
    examples: Examples, validation: Examples, lags: Sequence[int], *, power: int, may_revert: bool, robust: bool
) -> Autoregression:
    """A mean of ridge regressions, one for each of `lags` with and without a fixed level.

    |error|^power on `validation` gives each its penalty and its share. To take the best alone would be to follow the
    luck of that period. They may weight large errors down if `robust`.
    """

    def losses(model: Autoregression) -> np.ndarray:
        errors = np.abs(model.errors(validation) * validation.costs[:, None])
        return np.nansum(errors**power, axis=1)

    def best(models: list[Autoregression]) -> Autoregression:
        return min(models, key=lambda model: losses(model).sum())

    def fitted(examples: Examples) -> list[Autoregression]:
        forms = product(lags, (False, True) if may_revert else (False,))
        return [best(ridge_path(examples, count, reverts, _PENALTIES)) for count, reverts in forms]

    used = examples.without_covariates()
    models = fitted(used)
    if examples.covariates.size:
        informed = fitted(examples)
        if steadily_positive(losses(best(models)) * (1 - _LEAST_GAIN_OF_COVARIATES) - losses(best(informed))):
            models, used = informed, examples
    if robust:
        models = [best([model, *_reweighted_path(used, model, _PENALTIES)]) for model in models]
    sizes = np.array([losses(model).sum() for model in models]) ** (1 / power) + 1e-300
    shares = (sizes.min() / sizes) ** _SHARPNESS
    return Autoregression.mean_of(models, (shares / shares.sum()).tolist())


def ridge_path(
    examples: Examples, lags: int, reverts: bool, penalties: Sequence[float], weights: np.ndarray | None = None
) -> list[Autoregression]:
    """A strong penalty leaves the mean if the model `reverts`, and else the naive forecast."""
    robust, past = weights is not None, examples.past[:, -lags:]
    weights = examples.costs / examples.sizes if weights is None else weights
    weights = weights / weights.sum()
    root = np.sqrt(weights)[:, None]
    anchor = 0.0 if reverts else past[:, -1:]
    inputs, changes = np.hstack([past, examples.phases, examples.covariates]), examples.future - anchor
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
        parts = np.split(slopes, [lags, lags + examples.phases.shape[1]])
        models.append(
            Autoregression(parts[0], parts[1], parts[2], intercept, [Ridge(lags, reverts, penalty, robust)], [1.0])
        )
    return models


def _reweighted_path(examples: Examples, plain: Autoregression, penalties: Sequence[float]) -> list[Autoregression]:
    """The single regression `plain` again, with the examples on which it errs most weighted down."""
    errors = np.nanmean(np.abs(plain.errors(examples)), axis=1)
    weights = examples.costs / np.maximum(errors, 0.5 * np.median(errors) + 1e-12)
    return ridge_path(examples, plain.lags, plain.ridges[0].reverts, penalties, weights)

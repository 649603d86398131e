"""Factorisation machines for arrays, sparse matrices and DataFrames."""

from typing import ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, assert_all_finite, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from thetakit.core.errors import InputError, listing
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import FitSummary, Stateful, Tree
from thetakit.core.threads import parallel_map
from thetakit.factor._fm_fitting import Machine, MachineSettings, Samples
from thetakit.factor._fm_frames import encoded, fit_encoding, is_table
from thetakit.factor._hold_out import Folds, last_fold
from thetakit.factor._objectives import pair_terms

MAX_CLASSES = 100
Inputs: TypeAlias = pd.DataFrame | sparse.sparray | sparse.spmatrix | ArrayLike


class _Scaling:
    """Brings columns to size 1 for the descent, and the fitted machine back to the columns as given.

    A shift leaves the family of models as it is. Only columns of numbers that are mostly there are centred, so that
    a sparse matrix stays sparse.
    """

    def __init__(self, X: sparse.csr_array) -> None:
        rows, width = X.shape
        self.centres, self.scales = np.zeros(width), np.ones(width)
        self.needed = not (X.data == 1).all()
        if self.needed:
            counts = np.bincount(X.indices, minlength=width)
            centred = (counts > rows / 2) & (np.bincount(X.indices, X.data != 1, width) > 0)
            self.centres[centred] = np.bincount(X.indices, X.data, width)[centred] / rows
            squares = np.bincount(X.indices, (X.data - self.centres[X.indices]) ** 2, width)
            sizes = np.sqrt((squares + (rows - counts) * self.centres**2) / np.where(centred, rows, counts.clip(1)))
            self.scales = np.where(sizes > 1e-12 * np.abs(self.centres), sizes, np.inf)

    def apply(self, X: sparse.csr_array) -> sparse.csr_array:
        if self.centres.any():
            X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(self.centres[None])
        values = X.data / self.scales[X.indices] if self.needed else X.data
        return sparse.csr_array((values.astype(np.float32, copy=False), X.indices, X.indptr), shape=X.shape)

    def undo(self, machine: Machine) -> tuple[float, np.ndarray, np.ndarray]:
        weights, factors = machine.weights / self.scales, machine.factors / self.scales[:, None]
        intercept = machine.intercept - weights @ self.centres + pair_terms(self.centres[None], factors)[0]
        others = self.centres @ factors - self.centres[:, None] * factors
        return float(intercept), weights - (others * factors).sum(axis=1), factors


class _FactorizationMachine(MachineSettings, Stateful, BaseEstimator):
    saved_attributes: ClassVar[tuple[str, ...]] = (
        *("encoding_", "feature_names_in_", "n_features_in_", "classes_", "scored_classes_"),
        *("intercept_", "coef_", "factors_", "factor_penalty_", "best_epoch_", "history_", "refit_settings_"),
    )

    # A regressor has one number of each, and a classifier one for each machine.
    intercept_: float | np.ndarray
    factor_penalty_: float | np.ndarray
    best_epoch_: int | np.ndarray
    history_: dict[str, list[float]]
    coef_: np.ndarray
    factors_: np.ndarray
    encoding_: Tree | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit_summary(self) -> FitSummary:
        return FitSummary(self.history_, int(np.ravel(self.best_epoch_)[0]), refit_settings=self.refit_settings_)

    def _matrix(self, X: Inputs, *, reset: bool = False, quiet: bool = False) -> sparse.csr_array:
        if reset:
            self._check_settings()
            self.encoding_ = None
            if is_table(X):
                self.encoding_, matrix = fit_encoding(X)
                validate_data(self, X, skip_check_array=True)
                return matrix
        else:
            check_is_fitted(self)
        if self.encoding_:
            return encoded(X, self.encoding_, quiet=quiet)
        matrix = sparse.csr_array(validate_data(self, X, reset=reset, accept_sparse="csr", dtype=[float, np.float32]))
        # A column listed twice in a row would pair with itself.
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix

    def _targets(self, y: ArrayLike | None, matrix: sparse.csr_array) -> np.ndarray:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        targets = column_or_1d(y, warn=True)
        assert_all_finite(targets, input_name="y")
        check_consistent_length(matrix, targets)
        return targets

    def _fit_outputs(
        self, matrices: list[sparse.csr_array], outputs: list[list[np.ndarray]], folds: Folds | None, logistic: bool
    ) -> list[Machine]:
        """One machine an output. `matrices` and each output hold the training part, then any validation part."""
        scaling, seed = _Scaling(matrices[0]), resolve_seed(self.random_state)
        scaled = [scaling.apply(matrix) for matrix in matrices]
        hold_out = last_fold(folds, matrices[0].shape[0])

        def fit(targets: list[np.ndarray]) -> Machine:
            train, *validation = map(Samples.of, scaled, targets)
            return self._fit_machine(train, validation[0] if validation else None, hold_out, logistic, seed)

        machines = parallel_map(fit, outputs)
        self.intercept_, self.coef_, self.factors_ = map(np.array, zip(*map(scaling.undo, machines), strict=True))
        # Where there is a machine a class, the one that trained for a middling time speaks for all.
        typical = sorted(machines, key=lambda machine: machine.outcome.best_epoch)[len(machines) // 2]
        self.refit_settings_ = typical.refit_settings
        return machines

    def _parts(
        self, X: Inputs, y: ArrayLike, X_val: Inputs | None, y_val: ArrayLike | None
    ) -> tuple[list[sparse.csr_array], list[np.ndarray]]:
        matrices = [self._matrix(X, reset=True)]
        if X_val is not None:
            matrices.append(self._matrix(X_val, quiet=True))
        return matrices, list(map(self._targets, (y, y_val), matrices))


class FMRegressor(RegressorMixin, _FactorizationMachine):
    """w₀ + Σ w_i x_i + Σ_{i<j} ⟨v_i, v_j⟩ x_i x_j, fitted by AdaGrad in O(rank · nonzeros) an epoch.

    Minimises the summed loss + (weight_penalty/2)‖w‖² + ½ Σ (factor_penalty + occurrence_penalty · n_i) ‖v_i‖², where
    n_i rows have feature i, on columns and a target scaled to size 1. With `factor_penalty=None`, a few choices of the
    penalties and the learning rate are tried side by side. `X_val` picks one and, with `early_stopping`, the epoch.
    Without it the last of `folds` does, or else a random `validation_fraction` of the rows, and the model is then
    fitted to all of them. `refit_settings_` holds what was picked.

    `intercept_`, `coef_` (features,) and `factors_` (features, rank) apply to X as given; for a DataFrame, to its
    standardised numbers, its one-hot levels, and then one-hot bands of the numbers.
    """

    def fit(
        self,
        X: Inputs,
        y: ArrayLike,
        X_val: Inputs | None = None,
        y_val: ArrayLike | None = None,
        *,
        folds: Folds | None = None,
    ) -> Self:
        matrices, targets = self._parts(X, y, X_val, y_val)
        targets = [part.astype(float) for part in targets]
        mean, scale = targets[0].mean(), targets[0].std() or 1.0
        (machine,) = self._fit_outputs(matrices, [[(part - mean) / scale for part in targets]], folds, logistic=False)
        self.intercept_, self.coef_ = float(mean + scale * np.ravel(self.intercept_)[0]), scale * self.coef_[0]
        self.factors_ = scale**0.5 * self.factors_[0]
        self.factor_penalty_, self.best_epoch_ = machine.tuning.factor_penalty, machine.outcome.best_epoch
        self.history_ = machine.outcome.history("rmse", lambda loss: float(scale * loss**0.5))
        return self

    def predict(self, X: Inputs) -> np.ndarray:
        matrix = self._matrix(X).astype(float)
        return self.intercept_ + matrix @ self.coef_ + pair_terms(matrix, self.factors_)


class FMClassifier(ClassifierMixin, _FactorizationMachine):
    """A factorisation machine with the logistic loss; see `FMRegressor` for the settings.

    Each of `scored_classes_` has a machine against the rest: the rarer of two classes, or all of three or more.
    `intercept_`, `coef_`, `factors_`, `factor_penalty_` and `best_epoch_` have a leading axis of machines;
    `history_` is that of the first.
    """

    def fit(
        self,
        X: Inputs,
        y: ArrayLike,
        X_val: Inputs | None = None,
        y_val: ArrayLike | None = None,
        *,
        folds: Folds | None = None,
    ) -> Self:
        matrices, labels = self._parts(X, y, X_val, y_val)
        check_classification_targets(labels[0])
        self.classes_, counts = np.unique(labels[0], return_counts=True)
        if not 2 <= len(self.classes_) <= MAX_CLASSES:
            found = f"{len(self.classes_):,} class(es): {listing(self.classes_, 4)}"
            raise InputError(f"FMClassifier takes 2 to {MAX_CLASSES} classes, but y has {found}.")
        if len(labels) > 1 and not np.isin(labels[1], self.classes_).any():
            raise InputError(f"y_val has none of the classes of y, {listing(self.classes_, 4)}. Label both alike.")
        self.scored_classes_ = self.classes_
        if len(self.classes_) == 2:
            # The pair term is not symmetric in its sign, so the choice must not hang on what the classes are called.
            self.scored_classes_ = self.classes_[[np.lexsort((self.classes_ == labels[0][0], counts))[0]]]
        outputs = [[part == scored for part in labels] for scored in self.scored_classes_]
        machines = self._fit_outputs(matrices, outputs, folds, logistic=True)
        self.factor_penalty_ = np.array([machine.tuning.factor_penalty for machine in machines])
        self.best_epoch_ = np.array([machine.outcome.best_epoch for machine in machines])
        self.history_ = machines[0].outcome.history("loss")
        return self

    def decision_function(self, X: Inputs) -> np.ndarray:
        """Log-odds: of `classes_[1]` where there are two classes, and else of each class."""
        matrix = self._matrix(X).astype(float)
        pairs = np.column_stack([pair_terms(matrix, factors) for factors in self.factors_])
        scores = self.intercept_ + matrix @ self.coef_.T + pairs
        if len(self.classes_) > 2:
            return scores
        return scores[:, 0] if self.scored_classes_[0] == self.classes_[1] else -scores[:, 0]

    def predict_proba(self, X: Inputs) -> np.ndarray:
        scores = self.decision_function(X)
        return expit(np.column_stack([-scores, scores])) if scores.ndim == 1 else softmax(log_expit(scores), axis=1)

    def predict(self, X: Inputs) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

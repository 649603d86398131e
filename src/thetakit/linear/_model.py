"""What every fitted linear model shares: reading X, holding its parameters, scoring and stating itself."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from thetakit.core.errors import InputError, unknown_name
from thetakit.core.pixels import as_pixels
from thetakit.core.state import Stateful, Tree
from thetakit.linear._encoding import Encoder
from thetakit.linear._features import display_order, linear_scores, term_names


class LinearModel(Stateful, BaseEstimator):
    """X is an array, a sparse matrix, images, or a DataFrame whose text and categorical columns become levels."""

    encoder_: Encoder | None
    # Height, width and channels, if X was images. They are flattened, and coefficients are for pixels of 0 to 255.
    image_shape_: tuple[int, ...] | None
    # Outputs × (1 + encoded columns), in X's own units; the intercept comes first.
    weights_: np.ndarray
    # The design columns that `coef_` lists, and those that could not be estimated.
    listed_: np.ndarray
    aliased_: np.ndarray

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def coef_(self) -> np.ndarray:
        """One coefficient for each of `terms_`, in X's own units; NaN for a column that others fully explain."""
        check_is_fitted(self)
        return self._shaped(np.where(np.isin(self.listed_, self.aliased_), np.nan, self.weights_[:, self.listed_]))

    @property
    def intercept_(self) -> Any:
        check_is_fitted(self)
        return self._shaped(self.weights_[:, 0])

    @property
    def terms_(self) -> list[str]:
        """The name of each coefficient."""
        check_is_fitted(self)
        return term_names(self.encoder_, self.listed_)

    def _shaped(self, by_output: np.ndarray) -> Any:
        return by_output

    def _learn_columns(self, X: Any, weights: np.ndarray | None = None) -> Any:
        """Check X and learn its encoding. An array's values are left for `check_finite`."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.image_shape_ = None
        if _is_images(X):
            pixels = as_pixels(X)
            self.image_shape_, X = pixels.shape[1:], pixels.reshape(len(pixels), -1)
        if isinstance(X, pd.DataFrame):
            self.encoder_ = Encoder.fit(X, weights)
            validate_data(self, X.set_axis(self.encoder_.columns, axis=1), skip_check_array=True)
            return X
        self.encoder_ = None
        return validate_data(self, X, accept_sparse="csr", ensure_all_finite=False)

    def _keep(self, weights: np.ndarray, left_out: Any = (), aliased: Any = ()) -> None:
        order = display_order(self.encoder_, weights.shape[1])[1:]
        self.weights_, self.aliased_ = weights, np.asarray(aliased, int)
        self.listed_ = order[~np.isin(order, left_out)]

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if self.image_shape_ and _is_images(X):
            pixels = as_pixels(X)
            if pixels.shape[1:] != self.image_shape_:
                raise InputError(f"The images are {pixels.shape[1:]}, but the model takes {self.image_shape_}. Resize.")
            X = pixels.reshape(len(pixels), -1)
        if self.encoder_ is None:
            X = validate_data(self, X, accept_sparse="csr", reset=False)
        return linear_scores(X, self.encoder_, self.weights_)

    def average_of(self, folds: list[Self]) -> Self:
        """The model whose parameters are the mean of the folds'."""
        spaces = [
            (
                fold.encoder_ and list(fold.encoder_.terms()),
                list(getattr(fold, "classes_", ())),
                getattr(fold, "family_", 0),
            )
            for fold in folds
        ]
        if any(space != spaces[0] for space in spaces):
            raise InputError(
                "The folds differ in their levels, gaps or classes, so they share no feature space and their "
                "parameters cannot be averaged. Use --final refit."
            )
        model = deepcopy(max(folds, key=lambda fold: len(fold.listed_)))
        model.weights_ = np.mean([fold.weights_ for fold in folds], axis=0)
        model.aliased_ = model.aliased_[~model.weights_[:, model.aliased_].any(axis=0)]
        if model.encoder_:
            model.encoder_.means = np.mean([fold.encoder_.means for fold in folds if fold.encoder_], axis=0)
        return model

    def saved_state(self) -> Tree:
        return super().saved_state() | {"encoder_": self.encoder_ and self.encoder_.state()}

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state | {"encoder_": state["encoder_"] and Encoder(**state["encoder_"])})


def _is_images(X: Any) -> bool:
    return np.ndim(X[0]) > 1 if isinstance(X, list) and X else getattr(X, "ndim", 0) > 2


def read_targets(X: Any, y: Any, dtype: type | None) -> np.ndarray:
    """y as a vector of numbers, or of labels if `dtype` is None."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    y = column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)
    if len(y) != (rows := X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))):
        raise InputError(f"X has {rows:,} rows but y has {len(y):,}.")
    if dtype is None:
        # On the distinct labels, which spares a sort; twice each, or scikit-learn would suspect a regression target.
        check_classification_targets(np.tile(pd.unique(y), 2) if y.dtype == object else y)
    return y


def read_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes and each row's number among them."""
    codes, classes = pd.factorize(y, sort=True)
    if len(classes) < 2:
        raise InputError(f"The targets hold only one class, {str(classes[0])!r}; a classifier needs two or more.")
    return np.asarray(classes, y.dtype), codes


def read_per_row(values: Any, rows: int, name: str) -> np.ndarray | None:
    """A finite number for each row, such as an offset."""
    if values is None:
        return None
    values = np.full(rows, values, float) if np.isscalar(values) else np.asarray(values, float)
    if values.shape != (rows,):
        raise InputError(f"{name} has the shape {values.shape} but X has {rows:,} rows.")
    if not (finite := np.isfinite(values)).all():
        raise InputError(f"{name} is {values[finite.argmin()]} at position {finite.argmin()}; it must be finite.")
    return values


def read_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    weights = read_per_row(sample_weight, rows, "sample_weight")
    if weights is not None and (weights.min() < 0 or not weights.any()):
        raise InputError("A sample_weight must not be negative, and the weights must not all be zero.")
    return weights


def weigh_classes(class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None) -> Any:
    """`weights` times each row's class weight: "balanced", or a dict by class."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, dict):
        by_name = dict.fromkeys(map(str, classes), 1.0)
        for label, weight in class_weight.items():
            matches = [str(known) for known in classes if known == label or str(known) == str(label)]
            if not matches:
                raise unknown_name("class", label, classes)
            by_name[matches[0]] = weight
        factors = np.array(list(by_name.values()), float)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise InputError("A class weight must be zero or more.")
    elif class_weight == "balanced":
        totals = np.bincount(codes, weights)
        factors = totals.mean() / totals
    else:
        raise InputError(f"class_weight must be 'balanced' or a weight for each class, not {class_weight!r}.")
    return factors[codes] * (1 if weights is None else weights)

"""What every fitted linear model shares: reading X, holding its parameters, scoring and stating itself."""

import os
from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from thetakit.core.errors import InputError
from thetakit.core.state import FitSummary, Stateful, Tree
from thetakit.linear._features import display_order, linear_scores, term_names
from thetakit.linear.encoding import Encoder
from thetakit.linear.inputs import is_images


class LinearModel(Stateful, BaseEstimator):
    """X is an array, a sparse matrix, images, or a DataFrame whose text and categorical columns become levels."""

    saved_attributes: ClassVar[tuple[str, ...]] = (
        "n_features_in_",
        "feature_names_in_",
        "image_shape_",
        "pixel_range_",
        "weights_",
        "listed_",
        "aliased_",
        "history_",
    )

    encoder_: Encoder | None
    # Height, width and channels, if X was images. They are flattened, and coefficients are for pixels of 0 to 255.
    image_shape_: tuple[int, ...] | None
    # The values that were black and white in training images of other than 8 bits.
    pixel_range_: list[float] | None
    # Outputs × (1 + encoded columns), in X's own units; the intercept comes first.
    weights_: np.ndarray
    # The design columns that `coef_` lists, and those that could not be estimated.
    listed_: np.ndarray
    aliased_: np.ndarray
    history_: dict[str, list[float]]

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

    @property
    def references_(self) -> list[str]:
        """The levels that the others are compared with, such as "country[DE]". A penalised fit has none."""
        check_is_fitted(self)
        return term_names(self.encoder_, np.setdiff1d(np.arange(1, self.weights_.shape[1]), self.listed_))

    def fit_summary(self) -> FitSummary:
        return FitSummary(self.history_)

    def _shaped(self, by_output: np.ndarray) -> Any:
        return by_output

    def _learn_columns(self, X: Any, weights: np.ndarray | None = None) -> Any:
        """Check X and learn its encoding. An array's values are left for `check_finite`."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.image_shape_ = self.pixel_range_ = None
        self._refuse_files(X)
        if is_images(X):
            # Pillow takes a while to load, and a table does without it.
            from thetakit.core.pixels import as_batch, as_pixels, pixel_range_of

            X = as_batch(X)
            if found := pixel_range_of(X):
                self.pixel_range_ = list(found)
            pixels = as_pixels(X, self.pixel_range_)
            self.image_shape_, X = pixels.shape[1:], pixels.reshape(len(pixels), -1)
        if isinstance(X, pd.DataFrame):
            self.encoder_ = Encoder.fit(X, weights)
            validate_data(self, X.set_axis(self.encoder_.columns, axis=1), skip_check_array=True)
            return X
        self.encoder_ = None
        return validate_data(self, X, accept_sparse="csr", ensure_all_finite=False)

    def _refuse_files(self, X: object) -> None:
        first = next(iter(X), None) if isinstance(X, list | tuple | pd.Series | np.ndarray) and np.iterable(X) else X
        if isinstance(first, str | os.PathLike):
            raise InputError(
                f"{type(self).__name__} takes a DataFrame, or an array of numbers or of pixels, but no file names or "
                'texts. For picture files, use thetakit.train_images((paths, labels), model="hinge") or another model.'
            )

    def _keep(self, weights: np.ndarray, left_out: Any = (), aliased: Any = ()) -> None:
        order = display_order(self.encoder_, weights.shape[1])[1:]
        self.weights_, self.aliased_ = weights, np.asarray(aliased, int)
        self.listed_ = order[~np.isin(order, left_out)]

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        self._refuse_files(X)
        if self.image_shape_ and is_images(X):
            from thetakit.core.pixels import fitted_pixels

            pixels = fitted_pixels(X, self.pixel_range_, self.image_shape_)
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
                "The folds differ in their levels, missing values or classes, so they share no feature space and their "
                "parameters cannot be averaged. Use --final refit."
            )
        model = deepcopy(max(folds, key=lambda fold: len(fold.listed_)))
        model.weights_ = np.mean([fold.weights_ for fold in folds], axis=0)
        model.aliased_ = model.aliased_[~model.weights_[:, model.aliased_].any(axis=0)]
        if model.encoder_:
            model.encoder_.means = np.mean([fold.encoder_.means for fold in folds if fold.encoder_], axis=0)
        return model

    def saved_state(self) -> Tree:
        return super().saved_state() | {"encoder_": self.encoder_.state() if self.encoder_ else None}

    def restore_state(self, state: Tree) -> None:
        self.pixel_range_ = None
        super().restore_state(state)
        self.encoder_ = Encoder.from_state(state["encoder_"]) if state["encoder_"] else None

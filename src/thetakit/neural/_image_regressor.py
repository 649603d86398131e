"""A number for each picture."""

import time
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.errors import InputError
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import FitSummary, Stateful, Tree
from thetakit.io.images.lazy import lazy_pictures
from thetakit.linear.inputs import Folds, read_folds, read_targets, read_weights
from thetakit.vision.fitting import chosen_embeddings, fit_pretrained
from thetakit.vision.model import NumberPredictor, PretrainedModel
from thetakit.vision.problem import Problem, tuning_folds
from thetakit.vision.settings import ImageSize, Settings


class ImageRegressor(Stateful, RegressorMixin, BaseEstimator):
    """The pretrained model for a number a picture. Predictions stay within the range of the training numbers.

    It takes what `ImageEmbedder` takes, and its settings are those of `ImageClassifier("pretrained")`.
    """

    saved_attributes = ("range_", "alpha_", "attention_share_", "pictures_used_", "repeat_")
    pretrained_: PretrainedModel
    # Each training picture's prediction by a head that did not see it, or NaN.
    out_of_fold_: np.ndarray | None
    repeat_: Tree

    def __init__(
        self,
        backbone: str | None = None,
        time_budget: float | None = None,
        *,
        quality: str | None = None,
        image_size: ImageSize | None = None,
        resize: str | None = None,
        views: str | None = None,
        max_pictures: int | None = None,
        alpha: float | None = None,
        validation_fraction: float = 0.1,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.backbone = backbone
        self.time_budget = time_budget
        self.quality = quality
        self.image_size = image_size
        self.resize = resize
        self.views = views
        self.max_pictures = max_pictures
        self.alpha = alpha
        self.validation_fraction = validation_fraction
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        folds: Folds | None = None,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> Self:
        """`folds` of (train rows, held rows) make the choices. The heads then learn from every picture."""
        started, settings = time.perf_counter(), Settings.of(self)
        pictures, seed = lazy_pictures(X), resolve_seed(self.random_state)
        targets, weights = read_targets(pictures, y, float), read_weights(sample_weight, len(pictures))
        weights = np.ones(len(pictures)) if weights is None else weights
        folds = tuning_folds(read_folds(folds, len(pictures)), weights, None, seed, draw=self.validation_fraction > 0)
        problem = Problem("number", targets, 1, weights, np.arange(len(pictures)), folds, seed)
        fit = fit_pretrained(chosen_embeddings(settings, pictures, 1), pictures, problem, settings, started)
        self.pretrained_, self.range_ = fit.model, [float(targets.min()), float(targets.max())]
        self.alpha_, self.attention_share_ = fit.alpha, fit.attention_share
        self.pictures_used_, self.repeat_ = fit.pictures_used, fit.repeat(settings, len(pictures))
        self.out_of_fold_ = fit.held_out[:, 0].clip(self.range_[0], self.range_[1]) if folds else None
        return self

    def predict(self, X: object) -> np.ndarray:
        check_is_fitted(self, "pretrained_")
        return NumberPredictor(self.pretrained_, self.range_).predict(X)

    def average_of(self, folds: list[Self]) -> Self:
        """The mean of the heads, which share the frozen backbone's features."""
        if (averaged := self.pretrained_.averaged_with([fold.pretrained_ for fold in folds])) is None:
            raise InputError("The folds differ in their views and cannot be averaged. Use --final refit.")
        model = copy(self)
        model.pretrained_, model.out_of_fold_ = averaged, None
        model.range_ = [min(fold.range_[0] for fold in folds), max(fold.range_[1] for fold in folds)]
        return model

    def fit_summary(self) -> FitSummary:
        return FitSummary(repeat=self.repeat_)

    def saved_state(self) -> Tree:
        return super().saved_state() | {"pretrained_": self.pretrained_.saved_state()}

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        self.pretrained_, self.out_of_fold_ = PretrainedModel.from_state(state["pretrained_"]), None

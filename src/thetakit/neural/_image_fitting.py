"""The two ways in which `ImageClassifier.fit` sets its fitted attributes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thetakit.core import memory
from thetakit.core.checkpoints import Checkpoints
from thetakit.core.errors import InputError
from thetakit.core.pixels import as_batch, fitted_pixels, pixel_range_of
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import Stateful
from thetakit.core.targets import is_label_matrix, read_label_matrix
from thetakit.io.images.lazy import lazy_pictures
from thetakit.linear.inputs import Folds, read_classes, read_targets, read_weights, weigh_classes
from thetakit.neural._image_classifier import ImageClassifier
from thetakit.vision.fitting import PretrainedInputs, fit_pretrained
from thetakit.vision.head import HeadProblem, Task, temperature, tuning_folds
from thetakit.vision.predictors import probabilities

if TYPE_CHECKING:
    from thetakit.neural._recipes.recipe import Recipe

_MOST_HELD_OUT = 1000


@dataclass(frozen=True, eq=False)
class Given:
    """The arguments of `fit`."""

    X: Any
    y: ArrayLike
    sample_weight: ArrayLike | None
    X_val: object
    y_val: ArrayLike | None
    folds: Folds | None
    checkpoints: Checkpoints
    # On the clock of time.perf_counter.
    started: float


def fit_head(model: ImageClassifier, given: Given) -> None:
    pictures, seed = lazy_pictures(given.X), resolve_seed(model.random_state)
    targets, weights = _training_targets(model, pictures, given)
    rows, weights = np.arange(len(pictures)), np.ones(len(pictures)) if weights is None else weights
    if given.X_val is None:
        folds = tuning_folds(given.folds, weights, targets, seed, draw=model.validation_fraction > 0)
    else:
        held = lazy_pictures(given.X_val, pictures[0].decoding)
        held_targets = _validation_targets(model, held, given.y_val)
        known = slice(None) if model.multilabel_ else held_targets >= 0
        pictures, targets = np.concatenate([pictures, held[known]]), np.concatenate([targets, held_targets[known]])
        folds = [(rows, np.arange(len(rows), len(pictures)))]
        weights = np.r_[weights, np.ones(len(pictures) - len(rows))]
    task: Task = "labels" if model.multilabel_ else "classes"
    problem = HeadProblem(task, targets, len(model.classes_), weights, rows, folds, model.loss == "hinge", model.alpha)
    settings = model.get_params(deep=False)
    fit = fit_pretrained(PretrainedInputs(settings, pictures, problem, seed, given.started, given.checkpoints))
    Stateful.restore_state(model, fit.attributes)
    model.pretrained_, scores = fit.model, fit.head.held_out_scores
    if (scored := np.isfinite(scores[:, 0])).any():
        if model.calibrate:
            model.temperature_ = temperature(scores[scored], targets[scored])
        model.out_of_fold_ = probabilities(scores[rows] / model.temperature_, model.multilabel_)


def fit_network(model: ImageClassifier, recipe: "Recipe", given: Given) -> None:
    from thetakit.neural._device import training_device
    from thetakit.neural._recipes.recipe import FitInputs, Images, in_batches
    from thetakit.neural._training.session import torch_session
    from thetakit.neural._training.validation import held_out

    if given.folds is not None:
        raise InputError("Only the pretrained model cross-validates. Give X_val and y_val in place of folds.")
    batch, seed = as_batch(given.X), resolve_seed(model.random_state)
    pixel_range = pixel_range_of(batch)
    model.pixel_range_, model.image_shape_ = None if pixel_range is None else list(pixel_range), list(batch.shape[1:])
    pixels, held = fitted_pixels(batch, model.pixel_range_, model.image_shape_), None
    targets, weights = _training_targets(model, pixels, given)
    classes = None if model.multilabel_ else targets
    if given.X_val is not None:
        held_pixels = fitted_pixels(given.X_val, model.pixel_range_, model.image_shape_)
        held = Images(held_pixels, _validation_targets(model, held_pixels, given.y_val))
    elif (drawn := held_out(len(pixels), model.validation_fraction, _MOST_HELD_OUT, seed, classes)).any():
        held, kept = Images(pixels[drawn], targets[drawn]), np.flatnonzero(~drawn)
        pixels, targets = memory.take(pixels, kept), targets[kept]
        weights = None if weights is None else weights[kept]
    inputs = FitInputs(
        model.get_params(deep=False),
        Images(pixels, targets),
        held,
        None if weights is None else weights / weights.mean(),
        len(model.classes_),
        seed,
        None if model.time_budget is None else given.started + model.time_budget,
        training_device(model.device),
        given.checkpoints,
    )
    with torch_session(seed):
        fitted = recipe.fit(inputs)
        if held is not None and model.calibrate:
            model.temperature_ = temperature(in_batches(fitted.network, held.pixels), held.targets)
    model.network_, model.layout_ = fitted.network, fitted.layout
    Stateful.restore_state(model, fitted.attributes)


def _training_targets(model: ImageClassifier, images: np.ndarray, given: Given) -> tuple[np.ndarray, np.ndarray | None]:
    """Class numbers or a label matrix, and the images' weights. It sets `classes_` and `multilabel_`."""
    weights, model.multilabel_ = read_weights(given.sample_weight, len(images)), is_label_matrix(given.y)
    if not model.multilabel_:
        model.classes_, targets = read_classes(read_targets(images, given.y, None))
        return targets, weigh_classes(model.class_weight, model.classes_, targets, weights)
    if model.class_weight is not None:
        raise InputError("class_weight needs one label an image. Leave it out.")
    targets = read_label_matrix(images, given.y)
    model.classes_ = np.arange(targets.shape[1])
    return targets, weights


def _validation_targets(model: ImageClassifier, images: np.ndarray, y: ArrayLike | None) -> np.ndarray:
    if model.multilabel_:
        return read_label_matrix(images, y)
    targets = pd.Index(model.classes_).get_indexer(read_targets(images, y, None))
    if (targets < 0).all():
        raise InputError("No validation image has a class that occurs in training. Use the same labels in both.")
    return targets

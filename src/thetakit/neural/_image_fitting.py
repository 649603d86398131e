"""The two ways in which `ImageClassifier.fit` sets its fitted attributes."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thetakit.core import memory
from thetakit.core.checkpoints import Checkpoints
from thetakit.core.errors import InputError, listing
from thetakit.core.pixels import as_batch, fitted_pixels, pixel_range_of
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import Stateful
from thetakit.core.targets import is_label_matrix, read_label_matrix
from thetakit.io.images.lazy import lazy_pictures
from thetakit.linear.inputs import Folds, read_classes, read_folds, read_targets, read_weights, weigh_classes
from thetakit.metrics.statistics import fit_temperature
from thetakit.vision.fitting import chosen_embeddings, fit_pretrained
from thetakit.vision.model import probabilities
from thetakit.vision.problem import Problem, Task, tuning_folds
from thetakit.vision.settings import Settings, tuning_share

if TYPE_CHECKING:
    from thetakit.augment import Compose
    from thetakit.neural._image_classifier import ImageClassifier
    from thetakit.neural._recipes.recipe import Recipe
    from thetakit.vision.iterative_head import Loss

_MOST_HELD_OUT = 1000


@dataclass(frozen=True, eq=False)
class Given:
    """The arguments of `fit`."""

    X: object
    y: ArrayLike
    sample_weight: ArrayLike | None
    X_val: object
    y_val: ArrayLike | None
    folds: Folds | None
    checkpoints: Checkpoints
    # On the clock of time.perf_counter.
    started: float


def fit_head(model: "ImageClassifier", given: Given) -> None:
    pictures, problem = _pictures_and_problem(model, given)
    settings, share = Settings.of(model), tuning_share(model.fine_tune)
    if share and not problem.folds:
        raise InputError("Fine-tuning needs validation data to pick its epoch, and there is no validation data.")
    embeddings = chosen_embeddings(settings, pictures[problem.rows], problem.outputs)
    augment = None if share else _augmentation(model, problem.seed)
    if share:
        from thetakit.neural._recipes.fine_tuning import fine_tuned

        embeddings[0], attributes = fine_tuned(embeddings[0], pictures, problem, model, given)
        Stateful.restore_state(model, attributes)
        # The backbone has learnt from the other folds, so their scores would mislead.
        problem, settings = replace(problem, folds=problem.folds[-1:]), replace(settings, time_budget=None)
    loss = cast("Loss | None", model.loss)
    fit = fit_pretrained(embeddings, pictures, problem, settings, given.started, loss=loss, augment=augment)
    model.pretrained_, model.pictures_used_ = fit.model, fit.pictures_used
    model.alpha_, model.attention_share_ = fit.alpha, fit.attention_share
    model.repeat_ = fit.repeat(settings, len(problem.rows)) | ({"steps": model.steps_} if share else {})
    if (scored := np.isfinite(fit.held_out[:, 0])).any():
        if model.calibrate:
            model.temperature_ = temperature(fit.held_out[scored], problem.targets[scored])
        model.out_of_fold_ = probabilities(fit.held_out[problem.rows] / model.temperature_, model.multilabel_)


def fit_network(model: "ImageClassifier", recipe: "Recipe", given: Given) -> None:
    from thetakit.neural._device import training_device
    from thetakit.neural._recipes.recipe import FitInputs, Images, in_batches
    from thetakit.neural._training.session import torch_session
    from thetakit.neural._training.validation import held_out

    if given.folds is not None:
        raise InputError("Only the pretrained model cross-validates. Give X_val and y_val in place of folds.")
    batch, seed = as_batch(cast(ArrayLike, given.X)), resolve_seed(model.random_state)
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


def temperature(scores: np.ndarray, targets: np.ndarray) -> float:
    """For class numbers, of which -1 is left out, or for a matrix of labels."""
    if targets.ndim == 2:
        return fit_temperature(np.c_[np.zeros(scores.size), scores.ravel()], targets.ravel().astype(int))
    return fit_temperature(scores[targets >= 0], targets[targets >= 0])


def _pictures_and_problem(model: "ImageClassifier", given: Given) -> tuple[np.ndarray, Problem]:
    """The lazy pictures, of which those for validation come last."""
    pictures, seed = lazy_pictures(given.X), resolve_seed(model.random_state)
    targets, weights = _training_targets(model, pictures, given)
    rows, weights = np.arange(len(pictures)), np.ones(len(pictures)) if weights is None else weights
    if given.X_val is None:
        strata = None if model.multilabel_ else targets
        folds = tuning_folds(
            read_folds(given.folds, len(rows)), weights, strata, seed, draw=model.validation_fraction > 0
        )
    else:
        held = lazy_pictures(given.X_val, pictures[0].decoding)
        held_targets = _validation_targets(model, held, given.y_val)
        known = slice(None) if model.multilabel_ else held_targets >= 0
        pictures, targets = np.concatenate([pictures, held[known]]), np.concatenate([targets, held_targets[known]])
        folds = [(rows, np.arange(len(rows), len(pictures)))]
        weights = np.r_[weights, np.ones(len(pictures) - len(rows))]
    task: Task = "labels" if model.multilabel_ else "classes"
    return pictures, Problem(task, targets, len(model.classes_), weights, rows, folds, seed, _grades(model))


def _grades(model: "ImageClassifier") -> np.ndarray | None:
    if model.class_order is None:
        return None
    if model.multilabel_:
        raise InputError("class_order needs one label an image. Leave it out.")
    grades = pd.Index(model.class_order).unique().get_indexer(model.classes_)
    if (grades < 0).any():
        raise InputError(f"class_order lacks {listing(model.classes_[grades < 0])}. Name every class in it.")
    return grades


def _augmentation(model: "ImageClassifier", seed: int) -> "Compose | None":
    if model.augment is None:
        return None
    from thetakit.augment import Compose

    compose = Compose(model.augment, seed)
    model.augmentation_ = str(compose)
    return None if model.augmentation_ == "none" else compose


def _training_targets(
    model: "ImageClassifier", images: np.ndarray, given: Given
) -> tuple[np.ndarray, np.ndarray | None]:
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


def _validation_targets(model: "ImageClassifier", images: np.ndarray, y: ArrayLike | None) -> np.ndarray:
    if model.multilabel_:
        return read_label_matrix(images, y)
    targets = pd.Index(model.classes_).get_indexer(read_targets(images, y, None))
    if (targets < 0).all():
        raise InputError("No validation image has a class that occurs in training. Use the same labels in both.")
    return targets

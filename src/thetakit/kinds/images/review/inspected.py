"""A fitted image model, as far as a review needs to look into it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from scipy import special

from thetakit.core.errors import InputError
from thetakit.data.dataset import Dataset
from thetakit.evaluation.decision import logits
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import Predictions
from thetakit.io.images.lazy import lazy_pictures, pixels_of
from thetakit.io.images.picture import Shape
from thetakit.io.images.source import Decoded, ImageSource, warn_of_unreadable
from thetakit.vision.neighbours import chunks
from thetakit.vision.out_of_distribution import backbone_parts, pixel_parts
from thetakit.vision.saliency import occlusion_map, smoothed

if TYPE_CHECKING:
    from torch import nn


class Backbone(Protocol):
    """A pretrained backbone with its head."""

    def is_embedded(self, pictures: np.ndarray, /) -> np.ndarray: ...

    def vectors(self, pictures: np.ndarray, /) -> np.ndarray: ...

    def scores_of_pixels(self, pixels: np.ndarray, /) -> np.ndarray: ...

    def evidence_maps(self, pixels: np.ndarray, /) -> np.ndarray | None: ...


@dataclass(frozen=True, eq=False)
class Inspected:
    model: Model
    # Of the pixels that the model sees.
    shape: Shape
    # The columns of a label matrix, where a picture has several labels.
    label_names: np.ndarray | None = None
    backbone: Backbone | None = None
    # A network that was trained from scratch.
    network: "nn.Module | None" = None

    def predict(self, inputs: np.ndarray, ids: np.ndarray | None = None) -> Predictions:
        ids = np.full(len(inputs), "a changed picture") if ids is None else ids
        return self.model.predict(Dataset(inputs, ids, label_names=self.label_names))

    def inputs(self, source: ImageSource) -> np.ndarray:
        """The readable pictures of `source`, as the estimator takes them."""
        if self.backbone is None:
            return source.read(self.shape).dataset.inputs
        return lazy_pictures(source.found.inputs, source.decoding, self.shape)

    def predict_changed(self, pixels: np.ndarray) -> Predictions:
        """For pixels that are no picture of the person's, and so do not belong in the cache of vectors."""
        if self.backbone is None:
            return self.predict(pixels)
        scores = self.backbone.scores_of_pixels(pixels)
        if self.model.task == "regression":
            return self.model.decide(scores.ravel())
        chances = special.expit(scores) if self.model.task == "multilabel" else special.softmax(scores, axis=1)
        return self.model.decide(chances, self.label_names)

    def vectors(self, pictures: np.ndarray) -> np.ndarray:
        """In half precision."""
        assert self.backbone is not None
        parts = chunks(np.arange(len(pictures)))
        return np.concatenate([self.backbone.vectors(pictures[rows]).astype(np.float16) for rows in parts])

    def pixels(self, inputs: np.ndarray) -> np.ndarray:
        return inputs if self.backbone is None else pixels_of(inputs, self.shape)

    def parts(self, inputs: np.ndarray) -> list[np.ndarray]:
        """What describes each picture to `OutOfDistribution`."""
        if self.backbone is None:
            return pixel_parts(inputs)
        return backbone_parts(self.backbone.vectors(inputs), ())

    def patch_evidence(self, pixels: np.ndarray, prediction: Predictions) -> np.ndarray | None:
        """A grid of what each patch of one picture says for its `prediction`, from one pass. None without patches."""
        maps = None if self.backbone is None else self.backbone.evidence_maps(pixels[None])
        if maps is None:
            return None
        return smoothed(np.tensordot(_contrast(prediction)[: len(maps[0])], maps[0], 1))

    def evidence(self, pixels: np.ndarray, prediction: Predictions) -> np.ndarray:
        """`patch_evidence`, or for any other model what is lost by hiding each part."""
        grid = self.patch_evidence(pixels, prediction)
        if grid is not None:
            return grid
        contrast = _contrast(prediction)

        def support(batch: np.ndarray) -> np.ndarray:
            changed = self.predict_changed(batch)
            if changed.probabilities is None:
                return changed.predicted
            return logits(changed.probabilities, self.model.task == "multilabel") @ contrast

        return occlusion_map(support, pixels)


def readable_batches(source: ImageSource, shape: Shape) -> Iterator[Decoded]:
    """Unreadable pictures are named in a warning at the end. It is an error if no picture can be read."""
    causes: dict[str, str] = {}
    first_failure, any_read = "", False
    for batch in source.batches(shape):
        decoded = batch.read(shape)
        for row, failure in decoded.failures.items():
            causes[batch.found.ids[row]] = failure.cause
            first_failure = first_failure or failure.message
        if len(decoded.dataset):
            any_read = True
            yield decoded
    if not any_read:
        raise InputError(f"{source.name} holds no readable picture. {first_failure}")
    warn_of_unreadable(causes)


def _contrast(prediction: Predictions) -> np.ndarray:
    """Weights on the model's outputs, whose sum is the support for the one prediction.

    A class is set against its rivals, each by its chance. Otherwise what all classes share would pass for evidence.
    """
    if prediction.probabilities is None:
        return np.ones(1)
    chances, said = prediction.probabilities[0], prediction.predicted[0]
    if prediction.predicted.ndim == 2:
        return said / said.sum() if said.any() else -special.softmax(logits(chances, True))
    is_said = prediction.classes == said
    return is_said - special.softmax(np.where(is_said, -np.inf, logits(chances, False)))

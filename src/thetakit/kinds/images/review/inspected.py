"""A fitted image model, as far as a review needs to look into it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
from scipy import special

from thetakit.core.errors import InputError
from thetakit.core.threads import parallel_map
from thetakit.data.dataset import Dataset
from thetakit.evaluation.decision import logits
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import Predictions
from thetakit.io.images.lazy import lazy_pictures, pixels_of
from thetakit.io.images.picture import Shape
from thetakit.io.images.source import Decoded, ImageSource, warn_of_unreadable
from thetakit.vision.embedding import Embedding
from thetakit.vision.layout import POOLINGS
from thetakit.vision.model import ClassPredictor, NumberPredictor, PretrainedModel
from thetakit.vision.out_of_distribution import backbone_parts, pixel_parts
from thetakit.vision.saliency import heat_over, occlusion_map, patch_map

if TYPE_CHECKING:
    from torch import nn

Result = TypeVar("Result")

# More pictures are judged by their plain vectors, which take two fifths of the memory.
_MOST_WITH_ALL_POOLINGS = 20_000
# A predicted number that moves by this share of the labels' range counts as much as one unit of log odds.
_RANGE_A_UNIT = 0.1


@dataclass(frozen=True, eq=False)
class Inspected:
    model: Model
    # Of the pixels that the model sees.
    shape: Shape
    # The columns of a label matrix, where a picture has several labels.
    label_names: np.ndarray | None = None
    backbone: PretrainedModel | None = None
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
        embedding = self.backbone.embeddings[0]
        return embedding.embed(pictures, columns=embedding.plain_columns).pooled.astype(np.float16, copy=False)

    def pixels(self, inputs: np.ndarray) -> np.ndarray:
        return inputs if self.backbone is None else pixels_of(inputs, self.shape)

    def parts(self, inputs: np.ndarray, *, exact: bool = False) -> list[np.ndarray]:
        """What describes each picture to `OutOfDistribution`. `exact` keeps a backbone in float32."""
        if self.backbone is None:
            return pixel_parts(inputs)
        embedding = replace(self.backbone.embeddings[0], exact=exact)
        pictures = lazy_pictures(inputs, self.backbone.decoding, self.shape)
        return backbone_parts(embedding.embed(pictures).pooled, embedding.encoder.layout.groups)

    @property
    def has_patches(self) -> bool:
        """Whether one pass gives a map of the evidence. Any other model needs `PASSES_A_MAP`."""
        return self.backbone is not None and self.backbone.embeddings[self.backbone.attended].encoder.is_quantised

    def heat(self, inputs: np.ndarray, prediction: Predictions, height: int, width: int) -> np.ndarray:
        """The evidence for the `prediction` of the one picture in `inputs`, as `heat_over` lays it over all of it."""
        unit = 1.0
        if not self.model.classifies:
            unit = _RANGE_A_UNIT * float(np.ptp(cast(NumberPredictor, self.model.estimator).range_))
        maps = None if self.backbone is None else self.backbone.evidence_maps(inputs)
        if self.backbone is None or maps is None:
            return heat_over(self._occlusion(self.pixels(inputs)[0], prediction) / unit, self.shape, height, width)
        if self.model.classifies:
            unit = cast(ClassPredictor, self.model.estimator).temperature_ * self.model.decision.temperature
        grid = patch_map(np.tensordot(_contrast(prediction)[: len(maps[0])], maps[0], 1)) / unit
        return heat_over(grid, self.backbone.embeddings[self.backbone.attended].view.shape, height, width)

    def side_by_side(self, function: Callable[[int], Result], rows: range) -> list[Result]:
        """On threads, but for a network: it shares out its own work, and its settings of torch are not thread-safe."""
        return [function(row) for row in rows] if self.backbone is None else parallel_map(function, rows)

    def _occlusion(self, pixels: np.ndarray, prediction: Predictions) -> np.ndarray:
        contrast = _contrast(prediction)

        def support(batch: np.ndarray) -> np.ndarray:
            changed = self.predict_changed(batch)
            if changed.probabilities is None:
                return changed.predicted
            return logits(changed.probabilities, self.model.task == "multilabel") @ contrast

        return occlusion_map(support, pixels)


def label_features(embedding: Embedding, pictures: np.ndarray) -> np.ndarray:
    """By which labels are judged: every pooling of the last block. The plain vectors are their first columns."""
    layout, columns = embedding.encoder.layout, embedding.plain_columns
    if layout.blocks and len(pictures) <= _MOST_WITH_ALL_POOLINGS:
        columns = np.s_[: len(POOLINGS) * layout.width]
    return embedding.embed(pictures, columns=columns).pooled.astype(np.float16, copy=False)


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

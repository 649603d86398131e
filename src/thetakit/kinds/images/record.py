"""What a person asks of a job on pictures, and what its run keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetakit.io.images.picture import Shape
from thetakit.kinds.images.reading import Reading
from thetakit.kinds.images.review.record import Review
from thetakit.pipeline.kind import OpenRun
from thetakit.runs.record import SavedRun


@dataclass(frozen=True)
class ImageRequest:
    image_size: int | tuple[int, int] | str | None = None
    resize: str | None = None
    # Whatever `thetakit.augment.Compose` takes.
    augment: Any = None
    positive: str | None = None
    target: str | None = None
    group: str | None = None
    time: str | None = None
    regression: bool | None = None
    quality: str | None = None
    # Whether the classes are grades, or their order from lowest to highest.
    ordered: bool | Sequence[str] | None = None


@dataclass(frozen=True)
class ImageDetails:
    # What the model sees; of several views, the first.
    shape: Shape
    # The pixels by which a picture is known again. For a model without a backbone, that is `shape`.
    thumbnail: Shape
    reading: Reading
    # The columns of the label matrix, where a picture has several labels.
    labels: Sequence[str] | None = None
    backbone: str | None = None
    # "standard" or "best", where there is a backbone.
    quality: str | None = None
    # The attention head's part in the scores, from 0 to 1.
    attention_share: float | None = None
    # Those beside the first, in words.
    further_views: Sequence[str] = ()
    augmentation: str | None = None
    # How many training pictures the head learnt from, where that was not all.
    pictures_used: int | None = None

    @property
    def label_names(self) -> np.ndarray | None:
        return None if self.labels is None else np.array(self.labels, object)


@dataclass(frozen=True, eq=False)
class ImageArtefacts:
    # What `evaluate` needs to know a re-encoded or resized training picture again.
    sketches: np.ndarray | None = None
    review: Review = field(default_factory=Review)


SavedImageRun = SavedRun[ImageDetails, ImageArtefacts]
OpenImageRun = OpenRun[ImageDetails, ImageArtefacts]

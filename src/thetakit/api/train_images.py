"""Training on pictures."""

from typing import Any

from thetakit.api.run import Run
from thetakit.api.training import train
from thetakit.kinds.images.record import ImageRequest


def train_images(
    data: Any,
    *,
    image_size: int | None = None,
    resize: str | None = None,
    augment: Any = None,
    positive: str | None = None,
    target: str | None = None,
    group: str | None = None,
    time: str | None = None,
    regression: bool | None = None,
    **options: Any,
) -> Run:
    """Train an image model, score it on held-out images, and save the run with its report.

    `data` is what `thetakit train images` takes, a DataFrame of paths and labels, or a pair (images, labels).
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    `augment` is whatever `thetakit.augment.Compose` takes.
    """
    request = ImageRequest(image_size, resize, augment, positive, target, group, time, regression)
    return train("images", data, request, options)

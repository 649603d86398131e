"""Style transfer for pictures in memory."""

from collections.abc import Mapping, Sequence
from os import PathLike

from PIL import Image

from thetakit.style._pictures import PictureLike
from thetakit.style.transfer import Settings, StyleTransfer


def stylize(
    content: PictureLike,
    style: PictureLike | Sequence[PictureLike],
    *,
    backbone: str | PathLike[str] = Settings.backbone,
    size: int = Settings.size,
    steps: int = Settings.steps,
    style_weight: float = Settings.style_weight,
    content_layer: str | None = None,
    style_layers: Mapping[str, float] | Sequence[str] | None = None,
    blend: Sequence[float] | None = None,
    style_scale: float = Settings.style_scale,
    smoothness: float = Settings.smoothness,
    keep_colors: bool = False,
    start: PictureLike = Settings.start,
    seed: int = Settings.seed,
    device: str = Settings.device,
) -> Image.Image:
    """Repaint `content` in the manner of `style`. Ctrl-C warns and returns the best picture so far.

    content, style: paths, bytes, PIL images, arrays or tensors. `style` may be a list of them.
    backbone: a timm VGG or ResNet by name, a folder holding one, or a weights file.
    size: the longer side of the result, which keeps the photo's aspect.
    steps: steps of the optimiser, over all sizes together.
    style_weight: λ in content + λ · style.
    content_layer, style_layers: layer names; the second may map each name to a relative weight.
    blend: the relative weight of each style picture.
    style_scale: above 1 for larger strokes.
    smoothness: the weight of squared differences between neighbouring pixels.
    keep_colors: take only the strokes from the style.
    start: "photo", "style", "noise", or a picture.
    """
    settings = Settings(
        backbone=backbone,
        size=size,
        steps=steps,
        style_weight=style_weight,
        content_layer=content_layer,
        style_layers=style_layers,
        blend=blend,
        style_scale=style_scale,
        smoothness=smoothness,
        keep_colors=keep_colors,
        start=start,
        seed=seed,
        device=device,
    )
    return StyleTransfer(content, style, settings).paint().picture

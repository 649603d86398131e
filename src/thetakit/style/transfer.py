"""One style transfer, from checked settings through the coarse-to-fine stages to the best picture."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, warn
from thetakit.core.progress import progress, say
from thetakit.core.seeds import generator, resolve_seed
from thetakit.neural.runtime import pick_device, torch_session
from thetakit.style import _pictures as pictures
from thetakit.style._descent import Step, descend
from thetakit.style._network import FeatureNetwork, shares
from thetakit.style._objective import Losses, Moments, Objective
from thetakit.style._pictures import PictureLike
from thetakit.style._weights import load_pretrained

STARTS = ("photo", "style", "noise")
MAX_SIZE, MAX_STEPS, MAX_STYLES = 2048, 100_000, 32
# Five halvings of a network must leave something to look at.
SHORTEST_SIDE = 32
_COARSEST_SIZE, _FULL_SIZE_SHARE = 96, 0.6
_GRAIN, _NOISE = 0.01, 0.1


@dataclass(frozen=True)
class Settings:
    """The options of `stylize`; docs/style.md describes them."""

    backbone: str | PathLike[str] = "resnet18.a1_in1k"
    size: int = 512
    steps: int = 300
    style_weight: float = 3.0
    content_layer: str | None = None
    style_layers: Mapping[str, float] | Sequence[str] | None = None
    blend: Sequence[float] | None = None
    style_scale: float = 1.0
    smoothness: float = 5.0
    keep_colors: bool = False
    # One of STARTS, or a picture.
    start: PictureLike = "photo"
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        check_number("--size", self.size, at_least=SHORTEST_SIDE, at_most=MAX_SIZE, whole=True)
        check_number("--steps", self.steps, at_least=1, at_most=MAX_STEPS, whole=True)
        check_number("--style-weight", self.style_weight, at_least=0)
        check_number("--style-scale", self.style_scale, at_least=0.1, at_most=4)
        check_number("--smoothness", self.smoothness, at_least=0, at_most=10**12)


class Result(NamedTuple):
    picture: Image.Image
    losses: Losses
    steps: int
    interrupted: bool


class StyleTransfer:
    """Construction checks everything and loads the backbone; `paint` does the work."""

    def __init__(self, content: PictureLike, styles: PictureLike | Sequence[PictureLike], settings: Settings) -> None:
        self.settings = settings
        self.device = pick_device(settings.device)
        self.seed = resolve_seed(settings.seed)
        self.photo = pictures.decoded(content, 2 * settings.size)
        self.size = pictures.scaled(self.photo.size, settings.size / max(self.photo.size))
        self.styles, self.style_shares = _weighted_styles(styles, settings)
        # Equal areas make a stroke as large in the result as it looks in the painting.
        area = math.prod(self.size) * settings.style_scale**2
        self.style_sizes = [pictures.scaled(one.size, math.sqrt(area / math.prod(one.size))) for one in self.styles]
        self._check_sizes(area)
        self.start = _checked_start(settings.start, settings.size)
        model, preprocessing = load_pretrained(str(settings.backbone))
        network = FeatureNetwork(model, preprocessing, settings.content_layer, settings.style_layers)
        self.network = network.to(self.device)

    def _check_sizes(self, style_area: float) -> None:
        named = [("photo", self.size, "--size"), *(("style", size, "--style-scale") for size in self.style_sizes)]
        for what, (width, height), flag in named:
            if min(width, height) < SHORTEST_SIDE // 2:
                raise InputError(
                    f"The {what} would be {width}×{height} pixels, and each side needs {SHORTEST_SIDE // 2}. "
                    f"Raise {flag}, or crop it to a less narrow shape."
                )
        if style_area > MAX_SIZE**2:
            raise InputError(f"The style would pass the limit of {MAX_SIZE}² pixels. Lower --style-scale or --size.")

    def stages(self) -> list[tuple[float, int]]:
        """The share of the full size and the number of steps for each stage, coarsest first."""
        shortest = min(min(size) for size in (self.size, *self.style_sizes))
        halvings = int(math.log2(max(1, min(self.settings.size / _COARSEST_SIZE, shortest / SHORTEST_SIDE))))
        steps = self.settings.steps
        # Shrinking a picture that was given as the start would lose its detail.
        each = int(steps * (1 - _FULL_SIZE_SHARE) / halvings) if halvings and isinstance(self.start, str) else 0
        coarse = [(0.5**halved, each) for halved in range(halvings, 0, -1) if each]
        return [*coarse, (1.0, steps - each * len(coarse))]

    def prepare(self, factor: float) -> tuple[Objective, Tensor, Moments]:
        """The objective, the starting picture and the wanted colours at a share of the full size."""
        size = pictures.scaled(self.size, factor)
        photo = pictures.to_tensor(self.photo, size, self.device)
        styles = [
            pictures.to_tensor(style, pictures.scaled(style_size, factor), self.device)
            for style, style_size in zip(self.styles, self.style_sizes, strict=True)
        ]
        # With one palette for both, the content loss does not pull against the style's colours.
        if self.settings.keep_colors:
            colours = pictures.palette([photo])
            styles = [pictures.recoloured(style, colours) for style in styles]
        else:
            colours = pictures.palette(styles, self.style_shares)
            photo = pictures.recoloured(photo, colours)
        weights = self.settings.style_weight, self.settings.smoothness
        objective = Objective(self.network, photo, styles, self.style_shares, *weights)
        return objective, self._first_picture(photo, styles[int(np.argmax(self.style_shares))], colours), colours

    def _first_picture(self, photo: Tensor, style: Tensor, colours: Moments) -> Tensor:
        height, width = photo.shape[2:]
        noise = torch.from_numpy(generator(self.seed, "start").standard_normal((1, 3, height, width))).to(photo)
        if not isinstance(self.start, str):
            return pictures.to_tensor(self.start, (width, height), self.device)
        if self.start == "noise":
            return (colours.mean.to(photo).view(3, 1, 1) + _NOISE * noise).clamp(0, 1)
        # A little grain gives strokes somewhere to begin in a flat sky.
        base = photo if self.start == "photo" else pictures.enlarged(style, (width, height))
        return (base + _GRAIN * noise).clamp(0, 1)

    def best_so_far(self) -> Iterator[tuple[int, Step]]:
        """The steps done and the best picture of the current stage; losses at different sizes cannot be compared."""
        done, best = 0, None
        for factor, steps in self.stages():
            objective, start, colours = self.prepare(factor)
            if best is not None:
                start = pictures.enlarged(best.picture, pictures.scaled(self.size, factor))
            for index, step in enumerate(descend(objective, start, colours, steps)):
                if best is None or index == 0 or step.total < best.total:
                    best = step
                if index or not done:
                    yield done + index, best
            done += steps

    def paint(self, on_step: Callable[[int, Callable[[], Image.Image]], None] | None = None) -> Result:
        """Run every stage. `on_step` gets the step's number and a function that gives the best picture so far."""
        width, height = self.size
        say(f"Painting at {width}×{height} pixels with {self.settings.backbone}. Ctrl-C keeps the best picture so far.")
        costs = [0.0, *(factor**2 for factor, steps in self.stages() for _ in range(steps))]
        done, best, interrupted = 0, None, False
        try:
            with torch_session(), progress("Painting", sum(costs)) as advance:
                for done, best in self.best_so_far():
                    advance(costs[done], f"content {best.losses.content:.3g}, style {best.losses.style:.3g}")
                    if on_step and done:
                        on_step(done, partial(self._finished, best))
        except KeyboardInterrupt:
            if best is None:
                raise
            interrupted = True
            warn("interrupted", f"Stopped after {done} of {self.settings.steps} steps, with the best picture so far.")
        assert best is not None
        return Result(self._finished(best), best.losses, done, interrupted)

    def _finished(self, step: Step) -> Image.Image:
        picture = pictures.to_picture(pictures.enlarged(step.picture, self.size))
        if self.settings.keep_colors:
            return pictures.with_colours_of(self.photo.resize(self.size, Image.Resampling.LANCZOS), picture)
        return picture


def as_list(styles: PictureLike | Sequence[PictureLike]) -> list[PictureLike]:
    return list(styles) if isinstance(styles, list | tuple) else [cast(PictureLike, styles)]


def _checked_start(start: PictureLike, size: int) -> str | Image.Image:
    if isinstance(start, str):
        if start in STARTS:
            return start
        if not Path(start).exists():
            raise InputError(f"--start takes {', '.join(STARTS)} or a picture, and there is no file {start}.")
    return pictures.decoded(start, 2 * size)


def _weighted_styles(
    styles: PictureLike | Sequence[PictureLike], settings: Settings
) -> tuple[list[Image.Image], list[float]]:
    styles, blend = as_list(styles), settings.blend
    if not 1 <= len(styles) <= MAX_STYLES:
        raise InputError(f"Give from 1 to {MAX_STYLES} style pictures, not {len(styles)}.")
    weights = [1.0] * len(styles) if blend is None else np.atleast_1d(blend).tolist()
    if len(weights) != len(styles):
        raise InputError(f"--blend needs one weight for each style picture: {len(styles)}, not {len(weights)}.")
    side = round(2 * settings.size * settings.style_scale)
    return [pictures.decoded(style, side) for style in styles], shares("style picture", weights)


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

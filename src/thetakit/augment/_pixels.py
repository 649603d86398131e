"""Operations that change pixels where they are: colour, noise, blur, erasing and normalisation."""

from dataclasses import dataclass

import numpy as np

from thetakit.augment import _kernel
from thetakit.augment._draws import Draws
from thetakit.augment._operation import Colour, Operation, Range, Size
from thetakit.augment._plan import Box, Plan
from thetakit.core.errors import InputError

_MAX_KERNEL = 255
_SEEDS = 2**52


def _has_colour(operation: Operation, plan: Plan) -> bool:
    if plan.channels not in (1, 3):
        raise InputError(
            f"{type(operation).__name__}: hue, saturation and grey are defined for RGB images, "
            f"and these have {plan.channels} channels. Leave them out."
        )
    return plan.channels == 3


def centred_box(plan: Plan, draws: Draws, height: np.ndarray, width: np.ndarray) -> Box:
    """(top, bottom, left, right) of a box around a random pixel, cut where it crosses an edge."""
    top, left = draws.below(plan.height) - height // 2, draws.below(plan.width) - width // 2
    return top.clip(0), (top + height).clip(0, plan.height), left.clip(0), (left + width).clip(0, plan.width)


@dataclass(frozen=True)
class ColorJitter(Operation):
    """Change brightness, contrast, saturation and hue, in that order, with chance `p`.

    A number s draws a factor from 1 ± s, and for the hue a shift of ± s turns; a pair is (least, most).
    """

    brightness: Range = 0
    contrast: Range = 0
    saturation: Range = 0
    hue: Range = 0
    p: float = 1.0

    def _plan(self, plan: Plan, draws: Draws) -> None:
        self._need_pixels(plan)
        chosen = draws.chance(self._probability())
        bases = {"brightness": _kernel.TO_BLACK, "contrast": _kernel.TO_MEAN, "saturation": _kernel.TO_GREY}
        for name, base in bases.items():
            span = self._range(name, 0, 100, around=1)
            factor = np.where(chosen, draws.uniform(*span), 1)
            if span != (1, 1) and (base != _kernel.TO_GREY or _has_colour(self, plan)):
                plan.add(_kernel.BLEND, factor, base)
        span = self._range("hue", -0.5, 0.5, around=0)
        if span != (0, 0) and _has_colour(self, plan):
            plan.add(_kernel.HUE, draws.uniform(*span) * chosen)


@dataclass(frozen=True)
class Grayscale(Operation):
    """With chance `p`, set every channel to the luma 0.299 R + 0.587 G + 0.114 B."""

    p: float = 1.0

    def _plan(self, plan: Plan, draws: Draws) -> None:
        self._need_pixels(plan)
        chosen = draws.chance(self._probability())
        if _has_colour(self, plan):
            plan.add(_kernel.BLEND, ~chosen, _kernel.TO_GREY)


@dataclass(frozen=True)
class GaussianNoise(Operation):
    """Add independent noise to every value. `mean` and `sigma` are fractions of the range from black to white."""

    mean: float = 0.0
    sigma: Range = 0.1
    p: float = 1.0

    def _plan(self, plan: Plan, draws: Draws) -> None:
        self._need_pixels(plan)
        box = (0, plan.height * draws.chance(self._probability()), 0, plan.width)
        sigma, shift = draws.uniform(*self._range("sigma", 0, 1)), self._numbers("mean", (1,), -1, 1)[0]
        # The kernel clips only where there is noise.
        plan.patch(box, shift=255 * shift, sigma=np.maximum(255 * sigma, 1e-9), seed=draws.below(_SEEDS))


class _Blur(Operation):
    def _offsets(self, counts: tuple[int, ...]) -> list[np.ndarray]:
        """For each side in `kernel_size`, the distances of its taps from the middle."""
        sides = self._numbers("kernel_size", counts, 1, _MAX_KERNEL, whole=True)
        if not all(side % 2 for side in sides):
            raise self._refuse("kernel_size", "odd")
        return [np.arange(side) - side // 2 for side in sides]


@dataclass(frozen=True)
class GaussianBlur(_Blur):
    """Blur with a Gaussian of `sigma` pixels, cut to `kernel_size`: an odd side or (width, height)."""

    kernel_size: Size = 5
    sigma: Range = (0.1, 2.0)
    p: float = 1.0

    def _plan(self, plan: Plan, draws: Draws) -> None:
        offsets = self._offsets((1, 2))
        sigma = np.where(draws.chance(self._probability()), draws.uniform(*self._range("sigma", 0, _MAX_KERNEL)), 0)
        for distances, down, across in ((offsets[0], 0, 1), (offsets[-1], 1, 0)):
            weights = np.exp(-0.5 * (distances[:, None] / np.maximum(sigma, 1e-3)) ** 2)
            taps = zip(distances * down, distances * across, weights / weights.sum(axis=0), strict=True)
            plan.add(_kernel.BLUR, *(value for tap in taps for value in tap))


@dataclass(frozen=True)
class MotionBlur(_Blur):
    """Average along a line `kernel_size` pixels long, at ± `degrees` counter-clockwise from the horizontal."""

    kernel_size: int = 5
    degrees: Range = 90
    p: float = 1.0

    def _plan(self, plan: Plan, draws: Draws) -> None:
        (distances,) = self._offsets((1,))
        along = distances[:, None] * draws.chance(self._probability())
        angle = np.radians(draws.uniform(*self._range("degrees", -360, 360, around=0)))
        taps = zip(np.rint(-along * np.sin(angle)), np.rint(along * np.cos(angle)), strict=True)
        plan.add(_kernel.BLUR, *(value for tap in taps for value in (*tap, 1 / len(distances))))


@dataclass(frozen=True)
class RandomErasing(Operation):
    """With chance `p`, fill a box that lies inside the image.

    `scale` is its share of the area and `ratio` its height over its width. `value` is a colour from 0 to 255 (after
    Normalize, in normalised units) or "random".
    """

    p: float = 0.5
    scale: Range = (0.02, 0.33)
    ratio: Range = (0.3, 3.3)
    value: Colour | str = 0

    def _plan(self, plan: Plan, draws: Draws) -> None:
        chosen = draws.chance(self._probability())
        area = draws.uniform(*self._range("scale", 0, 1)) * plan.height * plan.width
        ratio = np.exp(draws.uniform(*np.log(self._range("ratio", 0.001, 1000))))
        # A shape that would not fit gives way, so that the area and the chance hold.
        tall = np.clip(np.sqrt(area * ratio), area / plan.width, plan.height)
        height, width = np.rint(tall) * chosen, np.rint(area / np.maximum(tall, 1e-9))
        top, left = draws.below(plan.height - height + 1), draws.below(plan.width - width + 1)
        box = (top, top + height, left, left + width)
        if isinstance(self.value, str):
            self._choice("value", ("random",))
            mean, sigma = (0, 1) if plan.normalised else (127.5, 64)
            plan.patch(box, gain=0, shift=mean, sigma=sigma, seed=draws.below(_SEEDS))
        else:
            plan.patch(box, gain=0, shift=self._colour("value", plan))


@dataclass(frozen=True)
class Cutout(Operation):
    """With chance `p`, fill a box of `size` pixels (by default half the shorter side) that may cross an edge."""

    size: Size | None = None
    value: Colour = 0
    p: float = 1.0

    def _plan(self, plan: Plan, draws: Draws) -> None:
        height, width = (min(plan.height, plan.width) // 2,) * 2 if self.size is None else self._size("size")
        chosen = draws.chance(self._probability())
        plan.patch(centred_box(plan, draws, height * chosen, width * chosen), gain=0, shift=self._colour("value", plan))


@dataclass(frozen=True)
class Normalize(Operation):
    """(pixel / 255 − mean) / std for each channel. The batch comes out as float32."""

    mean: Colour = 0.5
    std: Colour = 0.25

    def _plan(self, plan: Plan, draws: Draws) -> None:
        if plan.normalised:
            raise InputError("Normalize is listed twice. Keep one.")
        mean = np.array(plan.per_channel("Normalize's mean", self._numbers("mean", None, 0, 1)))
        std = np.array(plan.per_channel("Normalize's std", self._numbers("std", None, 1e-6, 1)))
        plan.normalised = True
        plan.patch(None, gain=1 / (255 * std), shift=-mean / std)

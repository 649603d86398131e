"""Operations that move pixels."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from thetakit.augment._draws import Draws
from thetakit.augment._operation import BORDERS, MAX_SIDE, Colour, Operation, Range, Size
from thetakit.augment._plan import Plan
from thetakit.core.errors import InputError

_NO_CHANGE = (0.0, 0.0)


def _check_fits(name: str, size: tuple[int, int], height: int, width: int, fix: str) -> None:
    if size[0] > height or size[1] > width:
        raise InputError(f"{name}: a crop of {size[0]}×{size[1]} is larger than the image, {height}×{width}. {fix}")


@dataclass(frozen=True)
class RandomCrop(Operation):
    """A window at a random place in the padded image.

    `size` is a side or (height, width), by default the image's own. `padding` is one number, (left and right, top and
    bottom) or (left, top, right, bottom); by default none if `size` is given, otherwise an eighth of the shorter side.
    """

    size: Size | None = None
    padding: int | tuple[int, ...] | None = None
    pad_if_needed: bool = False
    fill: Colour = 0
    padding_mode: str = "constant"

    def _plan(self, plan: Plan, draws: Draws) -> None:
        size = (plan.height, plan.width) if self.size is None else self._size("size")
        if self.padding is None:
            padding = [max(1, min(size) // 8) if self.size is None else 0]
        else:
            padding = self._numbers("padding", (1, 2, 4), 0, MAX_SIDE, whole=True)
        left, top, right, bottom = padding * (4 // len(padding))
        height, width = plan.height + top + bottom, plan.width + left + right
        if self.pad_if_needed:
            short, narrow = max(0, size[0] - height), max(0, size[1] - width)
            top, left, height, width = top + short, left + narrow, height + 2 * short, width + 2 * narrow
        _check_fits("RandomCrop", size, height, width, "Use a smaller size, more padding or pad_if_needed=True.")
        border, fill = BORDERS[self._choice("padding_mode", BORDERS)], self._colour("fill", plan)
        corner = draws.below(height - size[0] + 1) - top, draws.below(width - size[1] + 1) - left
        plan.crop(*corner, size, None if (height, width) == (plan.height, plan.width) else border, fill)


@dataclass(frozen=True)
class CenterCrop(Operation):
    """The middle `size` pixels, a side or (height, width); by default seven eighths of each side."""

    size: Size | None = None

    def _plan(self, plan: Plan, draws: Draws) -> None:
        default = (plan.height - plan.height // 8, plan.width - plan.width // 8)
        size = default if self.size is None else self._size("size")
        _check_fits("CenterCrop", size, plan.height, plan.width, "Use a smaller size.")
        plan.crop(round((plan.height - size[0]) / 2), round((plan.width - size[1]) / 2), size, None, [])


@dataclass(frozen=True)
class Flip(Operation):
    """Mirror with chance `p`. `axis` is "horizontal" (left and right swap) or "vertical"."""

    p: float = 0.5
    axis: str = "horizontal"

    def _plan(self, plan: Plan, draws: Draws) -> None:
        flipped = draws.chance(self._probability()).astype(float)
        vertical = self._choice("axis", ("horizontal", "vertical")) == "vertical"
        plan.flip(*((flipped, 0) if vertical else (0, flipped)))


@dataclass(frozen=True)
class _Warp(Operation):
    """A linear map about the image's centre and a shift, applied with chance `p`."""

    _: KW_ONLY
    interpolation: str = "bilinear"
    fill: Colour = 0
    padding_mode: str = "constant"
    p: float = 1.0

    def _plan(self, plan: Plan, draws: Draws) -> None:
        chosen = draws.chance(self._probability())
        angle, shear_x, shear_y = (np.radians(draws.uniform(*span)) * chosen for span in self._angles())
        scale = np.where(chosen, draws.uniform(*self._range("scale", 0.01, 100)), 1) if self._has("scale") else 1
        shifts = zip(self._shifts(), (plan.width, plan.height), strict=True)
        shift_x, shift_y = (np.rint(draws.uniform(*span) * side) * chosen for span, side in shifts)
        # The inverse of: shear along x, shear along y, turn counter-clockwise, scale, shift.
        cos, sin, tan_x, tan_y = np.cos(angle) / scale, np.sin(angle) / scale, np.tan(shear_x), np.tan(shear_y)
        yx, yy = sin + tan_y * cos, cos - tan_y * sin
        xx, xy = cos + tan_x * yx, tan_x * yy - sin
        centre_x, centre_y = (plan.width - 1) / 2, (plan.height - 1) / 2
        x, y = centre_x + shift_x, centre_y + shift_y
        plan.warp(
            [xx, xy, centre_x - xx * x - xy * y, yx, yy, centre_y - yx * x - yy * y],
            self._choice("interpolation", ("bilinear", "nearest")) == "nearest",
            BORDERS[self._choice("padding_mode", BORDERS)],
            self._colour("fill", plan),
        )

    def _has(self, name: str) -> bool:
        return getattr(self, name, None) is not None

    def _angles(self) -> list[tuple[float, float]]:
        """The ranges of the turn and of the two shears."""
        turn = self._range("degrees", -360, 360, around=0) if self._has("degrees") else _NO_CHANGE
        if not self._has("shear"):
            return [turn, _NO_CHANGE, _NO_CHANGE]
        shear = self._numbers("shear", (1, 2, 4), -89, 89)
        if len(shear) < 4:
            return [turn, self._range("shear", -89, 89, around=0), _NO_CHANGE]
        return [turn, (shear[0], shear[1]), (shear[2], shear[3])]

    def _shifts(self) -> list[tuple[float, float]]:
        if not self._has("translate"):
            return [_NO_CHANGE, _NO_CHANGE]
        most = self._numbers("translate", (1, 2, 4), -1, 1)
        if len(most) == 4:
            return [(most[0], most[1]), (most[2], most[3])]
        return [(-most[0], most[0]), (-most[-1], most[-1])]


@dataclass(frozen=True)
class Rotation(_Warp):
    """Turn counter-clockwise by ± `degrees`, or by an angle in (least, most)."""

    degrees: Range = 15


@dataclass(frozen=True)
class Zoom(_Warp):
    """Magnify by a factor in `scale`; below 1 the picture shrinks. The image keeps its size."""

    scale: Range = (0.85, 1.15)


@dataclass(frozen=True)
class Translation(_Warp):
    """Shift by whole pixels, up to the fractions (of width, of height) either way.

    Two ranges, ((least, most) to the right, (least, most) downwards), give the direction too.
    """

    translate: Range | tuple[Range, Range] = (0.1, 0.1)


@dataclass(frozen=True)
class Affine(_Warp):
    """Rotation, Translation, Zoom and shear at once.

    `shear` is in degrees: ± a number or (least, most) along x, or four numbers for a range along x and one along y.
    """

    degrees: Range = 0
    translate: Range | tuple[Range, Range] | None = None
    scale: Range | None = None
    shear: float | tuple[float, ...] | None = None

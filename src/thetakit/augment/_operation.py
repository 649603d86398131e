"""What all operations share: their base class and the checks of their arguments."""

import math
from collections.abc import Collection
from enum import Enum
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from thetakit.augment import _kernel
from thetakit.augment._draws import Draws, sample_keys
from thetakit.augment._plan import Plan
from thetakit.core.errors import InputError, unknown_name
from thetakit.core.pixels import as_pixels, as_rgb
from thetakit.core.seeds import resolve_seed

MAX_SIDE = 16_384
BORDERS = {
    "constant": _kernel.CONSTANT,
    "edge": _kernel.EDGE,
    "reflect": _kernel.REFLECT,
    "symmetric": _kernel.SYMMETRIC,
    "wrap": _kernel.WRAP,
}

Range = float | tuple[float, float]
Size = int | tuple[int, int]
Colour = float | tuple[float, ...]


class Operation:
    """An immutable description of a change. Its arguments are checked when it meets a batch."""

    def __call__(self, image: ArrayLike | Image.Image, seed: int | None = None) -> np.ndarray | Image.Image:
        """One changed picture: an H×W or H×W×C array, or a PIL image. Without a `seed`, each call draws afresh."""
        pixels = np.asarray(as_rgb(image) if isinstance(image, Image.Image) else image)
        if pixels.ndim not in (2, 3):
            name = type(self).__name__
            raise InputError(f"{name} takes one picture, H×W or H×W×C. For a batch, use Compose([{name}(...)]).")
        batch = as_pixels(pixels[None])
        plan = Plan(batch.shape)
        self._plan(plan, Draws(sample_keys(resolve_seed(seed), 0, np.arange(1)), 0))
        changed = plan.run(batch)[0]
        if isinstance(image, Image.Image) and changed.dtype == np.uint8:
            return Image.fromarray(changed)
        return changed[..., 0] if pixels.ndim == 2 else changed

    def _plan(self, plan: Plan, draws: Draws) -> None:
        """Draw each image's parameters and add the steps."""
        raise NotImplementedError

    def _refuse(self, name: str, wanted: str) -> InputError:
        return InputError(f"{type(self).__name__}: {name} must be {wanted}, not {getattr(self, name)!r}.")

    def _numbers(
        self, name: str, counts: tuple[int, ...] | None, low: float, high: float, *, whole: bool = False
    ) -> list[Any]:
        """The argument `name` as a flat list, whose length is one of `counts`."""
        numbers = np.ravel(np.array(getattr(self, name), dtype=object)).tolist()
        kind = Integral if whole else Real
        in_range = all(isinstance(n, kind) and math.isfinite(n) and low <= float(n) <= high for n in numbers)
        if not (numbers and in_range and (counts is None or len(numbers) in counts)):
            how_many = "one or more" if counts is None else " or ".join(map(str, counts))
            noun = "number" if counts == (1,) else "numbers"
            wanted = f"{how_many} whole {noun}" if whole else f"{how_many} {noun}"
            raise self._refuse(name, f"{wanted} from {low:g} to {high:g}" if high < math.inf else wanted)
        return numbers

    def _range(self, name: str, low: float, high: float, around: float | None = None) -> tuple[float, float]:
        """A (least, most) pair. A single number means ± that much `around` a centre, or else just that value."""
        numbers = self._numbers(name, (1, 2), low, high)
        if len(numbers) == 1 and around is not None:
            (spread,) = self._numbers(name, (1,), 0, high)
            return max(low, around - spread), around + spread
        if numbers[0] > numbers[-1]:
            raise self._refuse(name, "in the order (least, most)")
        return numbers[0], numbers[-1]

    def _size(self, name: str) -> tuple[int, int]:
        sides = self._numbers(name, (1, 2), 1, MAX_SIDE, whole=True)
        return sides[0], sides[-1]

    def _probability(self) -> float:
        return self._numbers("p", (1,), 0, 1)[0]

    def _choice(self, name: str, choices: Collection[str]) -> str:
        value = getattr(self, name)
        if isinstance(value, Enum):  # torchvision's InterpolationMode
            value = value.value
        if not isinstance(value, str) or value not in choices:
            raise unknown_name(f"{type(self).__name__} {name}", value, choices)
        return value

    def _need_pixels(self, plan: Plan) -> None:
        if plan.normalised:
            raise InputError(f"{type(self).__name__} works on pixels from 0 to 255. Put it before Normalize.")

    def _colour(self, name: str, plan: Plan) -> list[float]:
        """One value a channel, in the units that the image has at this point."""
        limits = (-math.inf, math.inf) if plan.normalised else (0, 255)
        return plan.per_channel(f"{type(self).__name__}'s {name}", self._numbers(name, None, *limits))

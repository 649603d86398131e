"""Collects what the operations ask for as steps of the fused kernel, merging geometry where it can."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from thetakit._runtime.errors import InputError
from thetakit._runtime.threads import parallel_map, spans, thread_count
from thetakit.augment import _kernel

# Below this many values, waking another thread costs more than it saves.
_VALUES_PER_THREAD = 50_000

# A number, or an array with one for each image.
Value = Any
Box = tuple[Value, Value, Value, Value]


@dataclass
class _Step:
    kind: int
    values: list[Value]
    size: tuple[int, int]
    # After a crop, a later change of geometry must not bring back what was cut away.
    cropped: bool = False


class Plan:
    """The work for one batch. `height` and `width` are the size after the steps so far."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count, self.height, self.width, self.channels = shape
        self.normalised = False
        self._steps: list[_Step] = []
        self.add(_kernel.WINDOW, 0, 0, 1, 1, _kernel.CONSTANT, *self.per_channel("fill", 0))

    def per_channel(self, name: str, value: Any) -> list[float]:
        numbers = np.ravel(value).tolist()
        if len(numbers) not in (1, self.channels):
            raise InputError(
                f"{name} has {len(numbers)} values but the images have {self.channels} channel(s). "
                "Give one value, or one for each channel."
            )
        return numbers * (self.channels // len(numbers))

    def add(self, kind: int, *values: Value) -> None:
        self._steps.append(_Step(kind, list(values), (self.height, self.width)))

    def crop(self, top: Value, left: Value, size: tuple[int, int], border: int | None = None, fill: Any = 0) -> None:
        """Take a window; `border` is None if it stays inside the image."""
        if border is None:
            self._select(top, left, 1, 1, size)
        elif len(self._steps) == 1 and not self._steps[0].cropped:
            self._select(top, left, 1, 1, size)
            self._steps[0].values[4:] = [border, *self.per_channel("fill", fill)]
        else:
            self.height, self.width = size
            self.add(_kernel.WARP, 1, 0, left, 0, 1, top, True, border, *self.per_channel("fill", fill))
        self._steps[-1].cropped = True

    def flip(self, rows: Value, columns: Value) -> None:
        size = (self.height, self.width)
        self._select(rows * (self.height - 1), columns * (self.width - 1), 1 - 2 * rows, 1 - 2 * columns, size)

    def warp(self, matrix: list[Value], nearest: bool, border: int, fill: Any) -> None:
        """Resample through the 2×3 `matrix`, from an output pixel to its source. Warps in a row resample once."""
        last, manner = self._steps[-1], [nearest, border, *self.per_channel("fill", fill)]
        if last.kind == _kernel.WARP and last.values[6:] == manner and not last.cropped:
            last.values[:6] = _product(last.values[:6], matrix)
        else:
            self.add(_kernel.WARP, *matrix, *manner)

    def patch(self, box: Box | None, gain: Any = 1, shift: Any = 0, sigma: Value = 0, seed: Value = 0) -> None:
        """x ← gain x + shift + sigma z inside (top, bottom, left, right), by default everywhere."""
        limits = (-np.inf, np.inf) if self.normalised else (0, 255)
        gains, shifts = self.per_channel("gain", gain), self.per_channel("value", shift)
        self.add(_kernel.PATCH, *(box or (0, self.height, 0, self.width)), *limits, sigma, seed, *gains, *shifts)

    def run(self, images: np.ndarray) -> np.ndarray:
        """A new batch: float32 if normalised, otherwise uint8."""
        ends = np.cumsum([len(step.values) for step in self._steps])
        steps = np.array(
            [(s.kind, end - len(s.values), end, *s.size) for s, end in zip(self._steps, ends, strict=True)]
        )
        values = np.empty((self.count, ends[-1]))
        for column, value in enumerate(value for step in self._steps for value in step.values):
            values[:, column] = value
        pixels = self.height * self.width
        as_bytes = np.empty((self.count, 0 if self.normalised else pixels, self.channels), np.uint8)
        as_floats = np.empty((self.count, pixels if self.normalised else 0, self.channels), np.float32)
        largest, widest = (steps[:, 3] * steps[:, 4]).max(), steps[:, 4].max()
        # Numba would compile once more for a read-only array, so every batch is made to look like one.
        source = np.ascontiguousarray(images).reshape(*images.shape[:2], images.shape[2] * self.channels)
        source.flags.writeable = False

        def render(span: tuple[int, int]) -> None:
            own = slice(*span)
            work = np.zeros((2, self.channels, largest + 1), np.float32)
            scratch = work, np.empty((4, widest), np.int32), np.empty((2, widest), np.float32)
            _kernel.render(source[own], steps, values[own], _normal(), *scratch, as_bytes[own], as_floats[own])

        parallel_map(render, spans(self.count, min(thread_count(), source.size // _VALUES_PER_THREAD)))
        return (as_floats if self.normalised else as_bytes).reshape(self.count, self.height, self.width, self.channels)

    def _select(self, top: Value, left: Value, down: Value, across: Value, size: tuple[int, int]) -> None:
        """Output pixel (y, x) is pixel (top + down y, left + across x). Folding that into the last step is exact."""
        last, matrix = self._steps[-1], [across, 0, left, 0, down, top]
        self.height, self.width = size
        if last.kind == _kernel.WINDOW:
            y, x, dy, dx = last.values[:4]
            last.values[:4], last.size = [y + dy * top, x + dx * left, dy * down, dx * across], size
        elif last.kind == _kernel.WARP:
            last.values[:6], last.size = _product(last.values[:6], matrix), size
        else:
            self.warp(matrix, True, _kernel.EDGE, 0)


def _product(outer: list[Value], inner: list[Value]) -> list[Value]:
    a, b, c, d, e, f = inner
    return [part for p, q, r in (outer[:3], outer[3:]) for part in (p * a + q * d, p * b + q * e, p * c + q * f + r)]


@cache
def _normal() -> np.ndarray:
    """Evenly spaced quantiles of the normal distribution: noise is a look-up, not a logarithm."""
    from statistics import NormalDist

    count = 2**_kernel.NORMAL_BITS
    return np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)], np.float32)

"""Collects what the operations ask for as steps of the fused kernel, merging geometry where it can."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from thetakit.augment import _kernel
from thetakit.core.errors import InputError
from thetakit.core.threads import parallel_map, spans, thread_count

# Below this many values, waking another thread costs more than it saves.
_VALUES_PER_THREAD = 50_000

# A number, or an array with one for each image.
Value = float | np.ndarray
Box = tuple[Value, Value, Value, Value]


@dataclass
class _Step:
    kind: int
    values: list[Value]
    size: tuple[int, int]
    # After a crop, a later change of geometry must not bring back what was cut away.
    cropped: bool = False


class Plan:
    """The work for one batch. `height` and `width` are the size after the steps so far.

    A pass of the kernel is a window, at most one warp, and changes of pixels. Geometry that cannot join the last
    pass starts another.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count, self.height, self.width, self.channels = shape
        self.normalised = False
        self._passes: list[list[_Step]] = []
        self._start_pass()

    def per_channel(self, name: str, value: ArrayLike) -> list[float]:
        numbers = np.ravel(value).tolist()
        if len(numbers) not in (1, self.channels):
            raise InputError(
                f"{name} has {len(numbers)} values but the images have {self.channels} channel(s). "
                "Give one value, or one for each channel."
            )
        return numbers * (self.channels // len(numbers))

    def add(self, kind: int, *values: Value) -> None:
        self._passes[-1].append(_Step(kind, list(values), (self.height, self.width)))

    def crop(self, top: Value, left: Value, size: tuple[int, int], border: int | None, fill: list[float]) -> None:
        """Take a window; `border` is None if it stays inside the image."""
        if border is not None:
            if self._last.kind != _kernel.WINDOW or self._last.cropped:
                self._start_pass()
            self._last.values[4:] = [border, *fill]
        self._select(top, left, 1, 1, size)
        self._last.cropped = True

    def flip(self, rows: Value, columns: Value) -> None:
        size = (self.height, self.width)
        self._select(rows * (self.height - 1), columns * (self.width - 1), 1 - 2 * rows, 1 - 2 * columns, size)

    def warp(self, matrix: list[Value], nearest: bool, border: int, fill: list[float]) -> None:
        """Resample through the 2×3 `matrix`, from an output pixel to its source. Warps in a row resample once."""
        last, manner = self._last, [nearest, border, *fill]
        if last.kind == _kernel.WARP and last.values[6:] == manner and not last.cropped:
            last.values[:6] = _product(last.values[:6], matrix)
            return
        if last.kind != _kernel.WINDOW:
            self._start_pass()
        self.add(_kernel.WARP, *matrix, *manner)

    def patch(
        self, box: Box | None, gain: ArrayLike = 1, shift: ArrayLike = 0, sigma: Value = 0, seed: Value = 0
    ) -> None:
        """x ← gain x + shift + sigma z inside (top, bottom, left, right), by default everywhere."""
        limits = (-np.inf, np.inf) if self.normalised else (0, 255)
        gains, shifts = self.per_channel("gain", gain), self.per_channel("value", shift)
        self.add(_kernel.PATCH, *(box or (0, self.height, 0, self.width)), *limits, sigma, seed, *gains, *shifts)

    def run(self, images: np.ndarray) -> np.ndarray:
        """A new batch: float32 if normalised, otherwise uint8."""
        for steps in self._passes:
            images = _render(images, steps, floats=self.normalised and steps is self._passes[-1])
        return images

    @property
    def _last(self) -> _Step:
        return self._passes[-1][-1]

    def _start_pass(self) -> None:
        if self.normalised:
            raise InputError("Crops, flips and warps work on pixels from 0 to 255. Put them before Normalize.")
        self._passes.append([])
        self.add(_kernel.WINDOW, 0, 0, 1, 1, _kernel.CONSTANT, *[0] * self.channels)

    def _select(self, top: Value, left: Value, down: Value, across: Value, size: tuple[int, int]) -> None:
        """Output pixel (y, x) is pixel (top + down y, left + across x). Folding that into the last step is exact."""
        if self._last.kind not in (_kernel.WINDOW, _kernel.WARP):
            self._start_pass()
        last = self._last
        self.height, self.width = last.size = size
        if last.kind == _kernel.WARP:
            last.values[:6] = _product(last.values[:6], [across, 0, left, 0, down, top])
        else:
            y, x, dy, dx = last.values[:4]
            last.values[:4] = y + dy * top, x + dx * left, dy * down, dx * across


def _render(images: np.ndarray, steps: list[_Step], floats: bool) -> np.ndarray:
    count, channels, (height, width) = len(images), images.shape[3], steps[-1].size
    starts = np.cumsum([0, *(len(step.values) for step in steps)])
    table = np.array([(*step.size, step.kind, *starts[k : k + 2]) for k, step in enumerate(steps)])
    values = np.empty((count, starts[-1]))
    for column, value in enumerate(value for step in steps for value in step.values):
        values[:, column] = value
    out = np.empty((count, height * width * channels), np.float32 if floats else np.uint8)
    as_bytes, as_floats = (np.empty((count, 0), np.uint8), out) if floats else (out, np.empty((count, 0), np.float32))
    # Numba would compile once more for a read-only array, so every batch is made to look like one.
    source = np.ascontiguousarray(images).reshape(count, images.shape[1], -1)
    source.flags.writeable = False
    rows, columns = steps[0].size

    def render(span: tuple[int, int]) -> None:
        own = slice(*span)
        packed, work = np.empty(rows * columns, np.int32), np.zeros((2, channels, height * width), np.float32)
        scratch = packed, work, np.empty((4, columns), np.int32), np.empty((2, columns), np.float32)
        _kernel.render(source[own], table, values[own], _normal(), scratch, as_bytes[own], as_floats[own])

    parallel_map(render, spans(count, min(thread_count(), source.size // _VALUES_PER_THREAD)))
    return out.reshape(count, height, width, channels)


def _product(outer: list[Value], inner: list[Value]) -> list[Value]:
    a, b, c, d, e, f = inner
    return [part for p, q, r in (outer[:3], outer[3:]) for part in (p * a + q * d, p * b + q * e, p * c + q * f + r)]


@cache
def _normal() -> np.ndarray:
    """Evenly spaced quantiles of the normal distribution: noise is a look-up, not a logarithm."""
    from statistics import NormalDist

    count = 2**_kernel.NORMAL_BITS
    return np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)], np.float32)

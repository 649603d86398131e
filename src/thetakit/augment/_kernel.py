"""The fused pass: each image is read once as uint8, taken through every step while it is in cache, and written once.

Geometry works on bytes packed three to a word; the steps after it on float32, one flat plane a channel. Indices are
cast to unsigned in the hot loops, which spares Numba's test for negative ones.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint64 as u64

from thetakit.core.jit import kernel

WINDOW, WARP, BLUR, BLEND, HUE, PATCH = range(6)
CONSTANT, EDGE, REFLECT, SYMMETRIC, WRAP = range(5)
TO_BLACK, TO_MEAN, TO_GREY = range(3)
NORMAL_BITS = 12
_RED, _GREEN, _BLUE = f32(0.299), f32(0.587), f32(0.114)
_ZERO, _ONE, _WHITE = f32(0), f32(1), f32(255)

Array = np.ndarray
i64: Any = np.int64


@register_jitable
def _inside(index: int, size: int, border: int) -> int:
    """Where the border mode reads position `index` from; −1 stands for the fill."""
    if 0 <= index < size:
        return index
    if border == CONSTANT:
        return -1
    if border == EDGE or size == 1:
        return 0 if index < 0 else size - 1
    if border == WRAP:
        return index % size
    repeated = 1 if border == SYMMETRIC else 0
    period = 2 * (size - 1 + repeated)
    index %= period
    return index if index < size else period - repeated - index


@register_jitable
def _packed(colour: Array, first: int) -> int:
    word = 0
    for c in range(first, min(first + 3, len(colour))):
        word |= int(colour[c] + 0.5) << 8 * (c - first)
    return word


@register_jitable
def _read(image: Array, channels: int, first: int, out: Array, size: Array, values: Array, columns: Array) -> None:
    """Crop, pad and flip H rows of W·C bytes, packing three channels from `first` on into one word a pixel.

    Values: top, left, row step, column step, border, fill.
    """
    height, width, border = size[0], size[1], int(values[4])
    fill, last = _packed(values[5:], first), channels - 1
    for x in range(width):
        columns[x] = channels * _inside(int(values[1] + values[3] * x), image.shape[1] // channels, border)
    second, third = min(first + 1, last), min(first + 2, last)
    # From `start` to `stop`, a row of RGB lies inside the image, and is read with vector instructions.
    left, forward, inner = int(values[1]), values[3] > 0, image.shape[1] // channels
    start = min(max(-left if forward else left + 1 - inner, 0), width)
    stop = max(min(inner - left if forward else left + 1, width), start) if channels == 3 else start
    lowest = 3 * (left + start if forward else left + 1 - stop)
    for y in range(height):
        row = _inside(int(values[0] + values[2] * y), len(image), border)
        count = stop - start if row >= 0 else 0
        source, target = image[row, lowest : lowest + 3 * count], out[y * width + start : y * width + start + count]
        for x in range(count if forward else 0):
            target[x] = source[3 * x] | source[3 * x + 1] << 8 | source[3 * x + 2] << 16
        for x in range(0 if forward else count):
            target[u64(count - 1 - x)] = source[3 * x] | source[3 * x + 1] << 8 | source[3 * x + 2] << 16
        for rest in range(width - count):
            x = rest if rest < start else rest + count
            at, word = columns[x], fill
            if (row | at) >= 0:
                word = image[u64(row), u64(at + first)] | image[u64(row), u64(at + second)] << 8
                word |= image[u64(row), u64(at + third)] << 16
            out[u64(y * width + x)] = word


@register_jitable
def _warp(
    packed: Array, size: Array, out: Array, first: int, step: Array, values: Array, at: Array, part: Array
) -> None:
    """Values: the 2×3 matrix from an output pixel (x, y) to its source, nearest or not, border, fill.

    A row at a time: find where each pixel comes from, fetch its four neighbours into `at`, and blend them by the
    `part` of the way that it lies between them. Only the fetch is not vectorised.
    """
    rows, columns, height, width = size[0], size[1], step[0], step[1]
    nearest, border, fill = values[6], int(values[7]), _packed(values[8:], first)
    step_x, step_y, smooth = f32(values[0]), f32(values[3]), f32(1 - nearest)
    for y in range(height):
        start_x, start_y = f32(values[1] * y + values[2] + nearest / 2), f32(values[4] * y + values[5] + nearest / 2)
        for x in range(width):
            across, down = start_x + step_x * f32(i32(x)), start_y + step_y * f32(i32(x))
            left, top = np.floor(across), np.floor(down)
            inside = (left >= _ZERO) & (left < f32(columns - 1)) & (top >= _ZERO) & (top < f32(rows - 1))
            at[0, x], at[1, x], at[2, x] = left, top, i32(top) * columns + i32(left) if inside else -1
            part[0, x], part[1, x] = (across - left) * smooth, (down - top) * smooth
        for x in range(width):
            if at[2, x] >= 0:
                above, below = u64(at[2, x]), u64(at[2, x] + columns)
                corners = packed[above], packed[above + u64(1)], packed[below], packed[below + u64(1)]
                at[0, x], at[1, x], at[2, x], at[3, x] = corners
                continue
            west, north = i64(at[0, x]), i64(at[1, x])
            west, east = _inside(west, columns, border), _inside(west + 1, columns, border)
            north, south = _inside(north, rows, border), _inside(north + 1, rows, border)
            at[0, x] = fill if (north | west) < 0 else packed[u64(north * columns + west)]
            at[1, x] = fill if (north | east) < 0 else packed[u64(north * columns + east)]
            at[2, x] = fill if (south | west) < 0 else packed[u64(south * columns + west)]
            at[3, x] = fill if (south | east) < 0 else packed[u64(south * columns + east)]
        for c in range(first, min(first + 3, len(out))):
            mask, unit = 255 << 8 * (c - first), f32(1 / (1 << 8 * (c - first)))
            for x in range(width):
                nw, ne = f32(i32(at[0, x] & mask)), f32(i32(at[1, x] & mask))
                sw, se = f32(i32(at[2, x] & mask)), f32(i32(at[3, x] & mask))
                upper, lower = nw + part[0, x] * (ne - nw), sw + part[0, x] * (se - sw)
                out[c, u64(y * width + x)] = unit * (upper + part[1, x] * (lower - upper))


@register_jitable
def _blur(image: Array, out: Array, height: int, width: int, values: Array, columns: Array) -> None:
    """A weighted sum of shifted copies, reflected at the edges. Values: (down, across, weight) for each copy."""
    border = i64(REFLECT)  # A literal would compile _inside again.
    for tap in range(len(values) // 3):
        weight = f32(values[3 * tap + 2])
        for x in range(width):
            columns[x] = _inside(x + int(values[3 * tap + 1]), width, border)
        for y in range(height):
            row = _inside(y + int(values[3 * tap]), height, border) * width
            for c in range(len(image)):
                for x in range(width):
                    target = u64(y * width + x)
                    out[c, target] = (out[c, target] if tap else _ZERO) + weight * image[c, u64(row + columns[x])]


@register_jitable
def _blend(image: Array, pixels: int, values: Array) -> None:
    """Brightness, contrast or saturation: x ← factor x + (1 − factor) base. Values: factor, which base."""
    factor, rest, towards, channels = f32(values[0]), f32(1 - values[0]), int(values[1]), len(image)
    if towards == TO_GREY:
        for i in range(pixels):
            r, g, b = image[0, i], image[1, i], image[2, i]
            base = rest * (_RED * r + _GREEN * g + _BLUE * b)
            image[0, i] = min(max(factor * r + base, _ZERO), _WHITE)
            image[1, i] = min(max(factor * g + base, _ZERO), _WHITE)
            image[2, i] = min(max(factor * b + base, _ZERO), _WHITE)
        return
    base = _ZERO
    for c in range(channels if towards == TO_MEAN else 0):
        total = 0.0
        for i in range(pixels):
            total += image[c, i]
        weight = 1 / channels if channels != 3 else _RED if c == 0 else _GREEN if c == 1 else _BLUE
        base += f32(rest * weight * total / pixels)
    for c in range(channels):
        for i in range(pixels):
            image[c, i] = min(max(factor * image[c, i] + base, _ZERO), _WHITE)


@register_jitable
def _turn_hue(red: Array, green: Array, blue: Array, pixels: int, turns: float) -> None:
    """Add to the hue of HSV, which is counted here in sixths of a turn."""
    shift, two, three, four, six = f32(6 * turns), f32(2), f32(3), f32(4), f32(6)
    for i in range(pixels):
        r, g, b = red[i], green[i], blue[i]
        high, low = max(r, g, b), min(r, g, b)
        chroma = high - low
        scaled = g - b if high == r else b - r + two * chroma if high == g else r - g + four * chroma
        hue = scaled / max(chroma, f32(1e-6)) + shift
        hue -= six * np.floor(hue / six)
        red[i] = low + chroma * min(max(abs(hue - three) - _ONE, _ZERO), _ONE)
        green[i] = low + chroma * min(max(two - abs(hue - two), _ZERO), _ONE)
        blue[i] = low + chroma * min(max(two - abs(hue - four), _ZERO), _ONE)


@register_jitable
def _patch(image: Array, width: int, values: Array, normal: Array) -> None:
    """Erase, add noise or normalise: x ← clip(gain x + shift + sigma z) inside a box.

    Values: top, bottom, left, right, lowest, highest, sigma, seed of the noise, gains, shifts.
    """
    lowest, highest, sigma, state = f32(values[4]), f32(values[5]), f32(values[6]), u64(values[7])
    for c in range(len(image)):
        gain, shift = f32(values[8 + c]), f32(values[8 + len(image) + c])
        for y in range(int(values[0]), int(values[1])):
            start, stop = u64(y * width + int(values[2])), u64(y * width + int(values[3]))
            if sigma == 0:
                for i in range(start, stop):
                    image[c, i] = gain * image[c, i] + shift
                continue
            for i in range(start, stop):
                state = state * u64(6364136223846793005) + u64(1442695040888963407)
                noise = sigma * normal[state >> u64(64 - NORMAL_BITS)]
                image[c, i] = min(max(gain * image[c, i] + shift + noise, lowest), highest)


@register_jitable
def _write(image: Array, as_bytes: Array, as_floats: Array) -> None:
    channels = len(image)
    if channels == 3:  # A constant stride lets the compiler interleave with vector instructions.
        for i in range(len(as_floats) // 3):
            as_floats[3 * i], as_floats[3 * i + 1], as_floats[3 * i + 2] = image[0, i], image[1, i], image[2, i]
    for c in range(channels):
        for i in range(0 if channels == 3 else len(as_floats) // channels):
            as_floats[u64(channels * i + c)] = image[c, i]
        for i in range(len(as_bytes) // channels):
            as_bytes[u64(channels * i + c)] = i32(image[c, i] + f32(0.5))


@kernel(fastmath=True)
def render(
    images: Array, steps: Array, values: Array, normal: Array, scratch: tuple, as_bytes: Array, as_floats: Array
) -> None:
    """Run `steps` (rows of output height, output width, kind, first value, end of values) on each image.

    The first step is the WINDOW, and only the second may be a WARP. Of the two outputs, one row an image, one is
    empty, so that one compilation serves both.
    """
    packed, work, at, part = scratch
    channels, warped = work.shape[1], len(steps) > 1 and steps[1, 2] == WARP
    height, width = steps[-1, 0], steps[-1, 1]
    for n in range(len(images)):
        image, other = work[0], work[1]
        for first in range(0, channels, 3):
            _read(images[n], channels, first, packed, steps[0], values[n, : steps[0, 4]], at[0])
            if warped:
                _warp(packed, steps[0], image, first, steps[1], values[n, steps[1, 3] : steps[1, 4]], at, part)
                continue
            for c in range(first, min(first + 3, channels)):
                for i in range(height * width):
                    image[c, i] = i32(packed[i] >> 8 * (c - first) & 255)
        for s in range(1, len(steps)):
            kind, own = steps[s, 2], values[n, steps[s, 3] : steps[s, 4]]
            if kind == BLUR:
                _blur(image, other, height, width, own, at[0])
                image, other = other, image
            elif kind == BLEND:
                _blend(image, height * width, own)
            elif kind == HUE:
                _turn_hue(image[0], image[1], image[2], height * width, own[0])
            elif kind == PATCH:
                _patch(image, width, own, normal)
        _write(image, as_bytes[n], as_floats[n])

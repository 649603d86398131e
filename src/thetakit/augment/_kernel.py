"""The fused pass: each image is read once as uint8, taken through every step while it is in cache, and written once.

A working image is float32, one flat plane a channel. Indices are cast to unsigned in the hot loops, which spares
Numba's test for negative ones.
"""

import numpy as np
from numba.extending import register_jitable
from numpy import float32 as f32
from numpy import uint32 as u32
from numpy import uint64 as u64

from thetakit._runtime.jit import kernel

WINDOW, WARP, BLUR, BLEND, HUE, PATCH = range(6)
CONSTANT, EDGE, REFLECT, SYMMETRIC, WRAP = range(5)
TO_BLACK, TO_MEAN, TO_GREY = range(3)
NORMAL_BITS = 12
_RED, _GREEN, _BLUE = f32(0.299), f32(0.587), f32(0.114)
_ZERO, _ONE, _WHITE = f32(0), f32(1), f32(255)
_AS_FLOAT = np.arange(256, dtype=f32)

Array = np.ndarray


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
def _read(image: Array, out: Array, height: int, width: int, values: Array, columns: Array) -> None:
    """Crop, pad and flip while reading H rows of W·C bytes. Values: top, left, row step, column step, border, fill."""
    border, channels = int(values[4]), len(out)
    for x in range(width):
        columns[x] = channels * _inside(int(values[1] + values[3] * x), image.shape[1] // channels, border)
    for y in range(height):
        row = _inside(int(values[0] + values[2] * y), len(image), border)
        for c in range(channels):
            fill = f32(values[5 + c])
            for x in range(width):
                column = columns[x]
                out[c, u64(y * width + x)] = fill if (row | column) < 0 else _AS_FLOAT[image[u64(row), u64(column + c)]]


@register_jitable
def _warp(
    image: Array, rows: int, columns: int, out: Array, height: int, width: int, values: Array, at: Array, part: Array
) -> None:
    """Values: the 2×3 matrix from an output pixel (x, y) to its source, nearest or not, border, fill.

    A row at a time: find each pixel's four neighbours `at` and how far it lies `part` way between them, then blend.
    """
    nearest, border, spare = values[6] > 0, int(values[7]), image.shape[1] - 1
    for c in range(len(image)):
        image[c, spare] = values[8 + c]  # The fill is read like any pixel.
    step_x, step_y = values[0], values[3]
    for y in range(height):
        start_x, start_y = values[1] * y + values[2], values[4] * y + values[5]
        for x in range(width):
            across, down = start_x + step_x * np.int32(x), start_y + step_y * np.int32(x)
            left, top = np.floor(across + 0.5 * nearest), np.floor(down + 0.5 * nearest)
            at[0, x], at[1, x] = left, top
            part[0, x], part[1, x] = (across - left) * (1 - nearest), (down - top) * (1 - nearest)
        for x in range(width):
            west, north = np.int64(at[0, x]), np.int64(at[1, x])
            if u64(west) < u64(columns - 1) and u64(north) < u64(rows - 1):
                corner = north * columns + west
                at[0, x], at[1, x], at[2, x], at[3, x] = corner, corner + 1, corner + columns, corner + columns + 1
                continue
            west, east = _inside(west, columns, border), _inside(west + 1, columns, border)
            north, south = _inside(north, rows, border), _inside(north + 1, rows, border)
            at[0, x] = spare if (north | west) < 0 else north * columns + west
            at[1, x] = spare if (north | east) < 0 else north * columns + east
            at[2, x] = spare if (south | west) < 0 else south * columns + west
            at[3, x] = spare if (south | east) < 0 else south * columns + east
        for c in range(len(image)):
            for x in range(width):
                nw, ne = image[c, u32(at[0, x])], image[c, u32(at[1, x])]
                sw, se = image[c, u32(at[2, x])], image[c, u32(at[3, x])]
                upper, lower = nw + part[0, x] * (ne - nw), sw + part[0, x] * (se - sw)
                out[c, u64(y * width + x)] = upper + part[1, x] * (lower - upper)


@register_jitable
def _blur(image: Array, out: Array, height: int, width: int, values: Array, columns: Array) -> None:
    """A weighted sum of shifted copies, reflected at the edges. Values: (down, across, weight) for each copy."""
    border = np.int64(REFLECT)  # A literal would compile _inside again.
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
def _blend(image: Array, pixels: int, values: Array, grey: Array) -> None:
    """Brightness, contrast or saturation: x ← base + factor (x − base). Values: factor, which base."""
    factor, towards, channels = f32(values[0]), int(values[1]), len(image)
    mean, own_grey = _ZERO, _ONE if towards == TO_GREY else _ZERO
    if towards != TO_BLACK:
        for c in range(channels):
            weight = f32(1 / channels) if channels != 3 else _RED if c == 0 else _GREEN if c == 1 else _BLUE
            for i in range(pixels):
                grey[i] = (grey[i] if c else _ZERO) + weight * image[c, i]
    if towards == TO_MEAN:
        total = 0.0
        for i in range(pixels):
            total += grey[i]
        mean = f32(total / pixels)
    for c in range(channels):
        for i in range(pixels):
            base = mean + own_grey * grey[i]
            image[c, i] = min(max(base + factor * (image[c, i] - base), _ZERO), _WHITE)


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


@kernel(fastmath=True)
def render(
    images: Array,
    steps: Array,
    values: Array,
    normal: Array,
    work: Array,
    at: Array,
    part: Array,
    as_bytes: Array,
    as_floats: Array,
) -> None:
    """Run `steps` (rows of kind, first value, end of values, output height, output width) on each image.

    The first step is the WINDOW. Of the two N×pixels×C outputs one is empty, so that one compilation serves both.
    """
    columns = at[0]
    for n in range(len(images)):
        current = height = width = np.int64(0)
        for s in range(len(steps)):
            kind, own, image = steps[s, 0], values[n, steps[s, 1] : steps[s, 2]], work[current]
            if kind == WINDOW:
                _read(images[n], image, steps[s, 3], steps[s, 4], own, columns)
            elif kind == WARP:
                current = 1 - current
                _warp(image, height, width, work[current], steps[s, 3], steps[s, 4], own, at, part)
            elif kind == BLUR:
                current = 1 - current
                _blur(image, work[current], height, width, own, columns)
            elif kind == BLEND:
                _blend(image, height * width, own, work[1 - current, 0])
            elif kind == HUE:
                _turn_hue(image[0], image[1], image[2], height * width, own[0])
            else:
                _patch(image, width, own, normal)
            height, width = steps[s, 3], steps[s, 4]
        image = work[current]
        for c in range(len(image)):
            for i in range(as_floats.shape[1]):
                as_floats[n, i, c] = image[c, i]
            for i in range(as_bytes.shape[1]):
                as_bytes[n, i, c] = np.int32(image[c, i] + f32(0.5))

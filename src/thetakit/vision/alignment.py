"""Whether two pictures show the same thing, though one was flipped, turned, cropped, skewed or exposed otherwise.

A coarse search tries the middle of each picture, at every angle, in many places and sizes of the other. Gauss-Newton
steps refine the best fits to a quadratic map, which can follow a change of perspective. Look-alikes then agree in
their outlines; related pictures, everywhere.

Positions run from -1 to 1 across a picture. A map is a 2×3 matrix on (x, y, 1), or a 2×6 one on (x, y, 1, xy, x², y²).
"""

from functools import cache

import numpy as np
from scipy import ndimage

SIDE = 64
_ANGLES, _DISC_RADIUS = 24, 0.72
_SIZES = ((0.55, 0.55), (0.66, 0.66), (0.78, 0.78), (0.9, 0.9), (1.02, 1.02), (0.72, 1.0), (1.0, 0.72))
_SHIFT_STEP = 0.11
# The side that a picture is reduced to, the points along a side of the grid that is fitted, and the steps.
_LEVELS = ((16, 12, 5), (32, 20, 4), (64, 28, 3))
_AFFINE, _QUADRATIC = 3, 6
_PATCH = 8
# Detail below this, in squared grey levels, is what rounding and compression leave.
_NOISE = 0.5
_LEAST_OVERLAP = 0.5
# Any two triangles can be aligned, so pictures must agree in more corners than a plain shape has. Lines drawn on
# paper of one even colour, which fills half the picture, have the most.
_FEWEST_CORNERS, _FEWEST_CORNERS_ON_PAPER = 3.0, 10.0
# Two parts of one make nearly agree in their few corners. So the fewer there are, the better they must correlate.
_CORNERS, _LEAST_CORRELATION = (10, 25), (0.9, 0.6)


def agreement(first: np.ndarray, second: np.ndarray, *, skewed: bool = True) -> np.ndarray:
    """For P pairs of grey P×SIDE×SIDE pictures: how well their detail correlates once they are aligned, up to 1.

    Unless they may be `skewed`, the map between them is affine.
    """
    count = len(first)
    grey = np.concatenate([first, second], dtype=np.float32)
    pyramid = {side: _smoothed(_reduced(grey, side), 0.7) for side, _, _ in _LEVELS}
    # Either picture may be a part of the other, so each takes its turn as the one that is looked for.
    sought = np.arange(2 * count)
    maps = _coarse_maps(_smoothed(_reduced(grey, 32), 1.4), np.roll(sought, count))
    if skewed:
        # The coarse search knows no skew and may go astray, so the pictures are also tried as they lie.
        sought, maps = np.r_[sought, :count], np.concatenate([maps, _identities(count)])
    other = (sought + count) % (2 * count)
    maps, fit = _refined(pyramid[16], sought, other, maps, *_LEVELS[0][1:])
    if skewed:
        maps = np.pad(maps, ((0, 0), (0, 0), (0, _QUADRATIC - _AFFINE)))
        maps, fit = _refined(pyramid[16], sought, other, maps, *_LEVELS[0][1:])
    best = fit.reshape(-1, count).argmax(axis=0) * count + np.arange(count)
    sought, other, maps = sought[best], other[best], maps[best]
    for side, points, steps in _LEVELS[1:]:
        maps, _ = _refined(pyramid[side], sought, other, maps, points, steps)
    area = np.abs(np.linalg.det(maps[:, :, :2]))
    plausible = (area > 0.15) & (area < 4) & (np.linalg.cond(maps[:, :, :2]) < 2.2)
    maps[~plausible] = np.eye(*maps.shape[1:])
    return np.where(plausible, _shared_detail(grey[sought], grey[other], maps), 0)


def agreement_in_place(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`agreement` without the search: one picture is only nudged onto the other."""
    grey = np.concatenate([first, second], dtype=np.float32)
    sought, other = np.arange(len(grey)).reshape(2, -1)
    maps = _identities(len(first))
    for side, points, steps in _LEVELS[1:]:
        maps, _ = _refined(_smoothed(_reduced(grey, side), 0.7), sought, other, maps, points, steps)
    return _shared_detail(grey[sought], grey[other], maps)


def is_plain_drawing(grey: np.ndarray) -> np.ndarray:
    """Which of the P×SIDE×SIDE pictures have too little on their paper to be told from another of their sort."""
    return _is_on_paper(grey) & (_cornerness(grey.astype(np.float32)).sum(axis=1) < _FEWEST_CORNERS_ON_PAPER)


def _identities(count: int) -> np.ndarray:
    return np.tile(np.eye(2, _AFFINE, dtype=np.float32), (count, 1, 1))


def _reduced(grey: np.ndarray, side: int) -> np.ndarray:
    while grey.shape[1] > side:
        grey = (grey[:, ::2, ::2] + grey[:, 1::2, ::2] + grey[:, ::2, 1::2] + grey[:, 1::2, 1::2]) / 4
    return grey


@cache
def _blur_matrix(side: int, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(np.eye(side, dtype=np.float32), sigma, axis=0, mode="nearest")


def _smoothed(planes: np.ndarray, sigma: float) -> np.ndarray:
    blur = _blur_matrix(planes.shape[-1], sigma)
    return blur @ planes @ blur.T


def _grid(points: int, reach: float, terms: int = _AFFINE) -> np.ndarray:
    """`terms` × points²: what a map acts on."""
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-reach, reach, points, dtype=np.float32)] * 2))
    return np.array([x, y, np.ones_like(x), x * y, x * x, y * y][:terms])


@cache
def _search_tables() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The turns and the placings that are tried, and for each the pixels of a 32×32 picture that a disc falls on."""
    grid = _grid(9, _DISC_RADIUS)
    disc = grid[:, np.hypot(grid[0], grid[1]) <= _DISC_RADIUS * 1.05]
    angles = 2 * np.pi * np.arange(_ANGLES) / _ANGLES
    turns = np.array(
        [[[flip * np.cos(a), -flip * np.sin(a)], [np.sin(a), np.cos(a)]] for flip in (1, -1) for a in angles]
    )

    def shifts(size: float) -> np.ndarray:
        steps = int((1.08 - size * _DISC_RADIUS) / (_SHIFT_STEP * max(size, 0.8)))
        return np.arange(-steps, steps + 1) * _SHIFT_STEP * max(size, 0.8)

    placings = np.array([[[w, 0, x], [0, h, y]] for w, h in _SIZES for x in shifts(w) for y in shifts(h)])

    def pixels(positions: np.ndarray) -> np.ndarray:
        x, y = np.floor((positions + 1) * 16).astype(int).clip(0, 31).transpose(1, 0, 2)
        return y * 32 + x

    return turns, placings, pixels(turns @ disc[:2]), pixels(placings @ disc)


def _coarse_maps(small: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each picture, the 2×3 map from its positions to those of `other` under which they correlate best."""
    turns, placings, turned, placed = _search_tables()
    flat = small.reshape(len(small), -1)
    correlations = _standardised(flat.take(turned, axis=1)) @ _standardised(flat[other].take(placed, axis=1)).mT
    turn, placing = np.divmod(correlations.reshape(len(flat), -1).argmax(axis=1), len(placings))
    maps = placings[placing].astype(np.float32)
    maps[:, :, :2] = maps[:, :, :2] @ turns[turn].mT
    return maps


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values @ np.full((values.shape[-1], 1), 1 / values.shape[-1], np.float32)
    centred /= np.sqrt(np.einsum("...i,...i->...", centred, centred) + 1)[..., None]
    return centred


def _sampled(planes: np.ndarray, rows: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, ...]:
    """Bilinear values of `planes[rows]` at P×2×N positions, their slopes along x and y, and which lie inside."""
    side = planes.shape[-1]
    inside = (np.abs(positions) <= 1).all(axis=1)
    at = ((positions + 1) * (side / 2) - 0.5).clip(0, side - 1.001)
    corner = np.floor(at)
    across, down = (at - corner).transpose(1, 0, 2)
    index = (corner[:, 1] * side + corner[:, 0]).astype(np.intp) + rows[:, None] * side**2
    a, b, c, d = (planes.ravel()[step:].take(index) for step in (0, 1, side, side + 1))
    top, bottom = a + across * (b - a), c + across * (d - c)
    along_x = (b - a) + down * (d - c - b + a)
    return top + down * (bottom - top), along_x * (side / 2), (bottom - top) * (side / 2), inside


def _refined(
    planes: np.ndarray, sought: np.ndarray, other: np.ndarray, maps: np.ndarray, points: int, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The maps after Gauss-Newton steps that allow for another gain and offset, and the correlation before the last."""
    grid = _grid(points, 0.85, maps.shape[2])
    # The unknowns are the map, the gain and the offset. Their columns of the design are followed by the values.
    gain, offset, last = maps[0].size + np.arange(3)
    wanted = _sampled(planes, sought, np.broadcast_to(grid[:2], (len(sought), 2, points**2)))[0]
    wanted -= wanted.mean(axis=1, keepdims=True)
    for _ in range(steps):
        values, along_x, along_y, inside = _sampled(planes, other, maps @ grid)
        values -= values.mean(axis=1, keepdims=True)
        columns = [along_x[:, None] * grid, along_y[:, None] * grid, wanted[:, None], inside[:, None], values[:, None]]
        design = np.concatenate(columns, axis=1, dtype=np.float32) * inside[:, None]
        products = (design @ design.mT).astype(float)
        normal = products[:, :last, :last] * (1 + 1e-3 * np.eye(last)) + np.eye(last)
        step = np.linalg.solve(normal, products[:, :last, last:])[:, :gain].reshape(maps.shape)
        maps = maps - step.clip(-0.2, 0.2).astype(np.float32)
    counted, sums = products[:, offset, offset] + 1e-6, products[:, gain::2, offset]
    moments = products[:, gain::2, gain::2] - sums[:, :, None] * sums[:, None] / counted[:, None, None]
    correlation = moments[:, 0, 1] / np.sqrt(np.abs(moments[:, 0, 0] * moments[:, 1, 1]) + 1)
    return maps, np.where(counted >= _LEAST_OVERLAP * points**2, correlation, -1)


def _shared_detail(first: np.ndarray, other: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """The mean correlation of small patches, which all count alike unless they are blank in both pictures."""
    count = len(first)
    rows, grid = np.arange(count), _grid(SIDE, 1 - 1 / SIDE, maps.shape[2])
    second, _, _, inside = _sampled(other, rows, maps @ grid)
    planes = np.array([first, second.reshape(first.shape)])
    a, b = _details(planes)
    overlap = _per_patch(inside.reshape(first.shape).astype(np.float32)) == 1
    own, others, shared = _per_patch(a * a), _per_patch(b * b), _per_patch(a * b)
    weight = overlap * (own + others) / (own + others + 2 * _NOISE)
    agreeing = weight * shared / (np.sqrt(own * others) + 1e-6)
    # A few patches may agree by chance.
    score = agreeing.sum(axis=1) / np.maximum(weight.sum(axis=1), 16)
    # A corner that one picture alone has, as where a turn was filled in, says nothing either way.
    cornerness = np.minimum(*map(_cornerness, planes))
    corners = (agreeing * cornerness).sum(axis=1)
    telling = corners >= np.where(_is_on_paper(first), _FEWEST_CORNERS_ON_PAPER, _FEWEST_CORNERS)
    telling &= corners >= np.interp(corners, _CORNERS, _LEAST_CORRELATION) * (weight * cornerness).sum(axis=1)
    return np.where((overlap.mean(axis=1) >= 0.35) & telling, score, 0)


def _per_patch(values: np.ndarray) -> np.ndarray:
    return _reduced(values, SIDE // _PATCH).reshape(len(values), -1)


def _cornerness(planes: np.ndarray) -> np.ndarray:
    """For each patch, by its structure tensor: 0 if it is flat or holds one edge, and 1 if it varies every way."""
    down, across = np.gradient(_smoothed(planes, 0.7), axis=(1, 2))
    xx, yy, xy = _per_patch(across * across), _per_patch(down * down), _per_patch(across * down)
    return 4 * (xx * yy - xy * xy) / (xx + yy + _NOISE) ** 2


def _is_on_paper(planes: np.ndarray) -> np.ndarray:
    levels = planes.reshape(len(planes), -1)
    return (np.abs(levels - np.median(levels, axis=1, keepdims=True)) <= 1).mean(axis=1) > 0.5


def _details(planes: np.ndarray) -> np.ndarray:
    """What varies both across and down. Straight lines, which look-alikes of one make share, are not in it."""
    band = _blur_matrix(SIDE, 0.8) - _blur_matrix(SIDE, 2.5)
    return 3 * band @ planes @ band.T

"""Blank and blurred pictures, found from their pixels."""

from dataclasses import dataclass

import numpy as np

from thetakit.core.threads import parallel_map

# Blocks along the shorter side. Averaging within them removes a dark frame's sensor noise.
_BLOCKS = 32
# In grey levels. A picture within the first is blank anywhere; within the second, among pictures of far more contrast.
_NO_CONTRAST, _LITTLE_CONTRAST = 2, 12
_COARSE_STEP = 4
# `_sharpness` is 1 for noise, 1/2 for crisp edges and 1/16 for a picture without fine detail.
_SOFT = 0.18
_SHARE_OF_USUAL_SHARPNESS = 0.45
# The curvature that comes from rounding to whole grey levels alone.
_ROUNDING = 1.0


@dataclass(frozen=True)
class Quality:
    """Each field has one number a picture."""

    # The mean grey level, from 0 to 255.
    brightness: np.ndarray
    # The range of the levels, in the channel where it is widest.
    contrast: np.ndarray
    # NaN where a picture is too small or too plain to tell.
    sharpness: np.ndarray

    @property
    def blank(self) -> np.ndarray:
        return is_blank(self.contrast)

    @property
    def blurred(self) -> np.ndarray:
        """Soft, and much softer than the rest: a set of enlarged thumbnails or of clouds is soft by nature."""
        judged = ~self.blank & np.isfinite(self.sharpness)
        if not judged.any():
            return judged
        limit = min(_SOFT, _SHARE_OF_USUAL_SHARPNESS * np.median(self.sharpness[judged]))
        return judged & (self.sharpness < limit)


def is_blank(contrast: np.ndarray) -> np.ndarray:
    """For the contrasts of a whole set."""
    return contrast <= np.clip(np.median(contrast) / 4, _NO_CONTRAST, _LITTLE_CONTRAST)


def measure_quality(pictures: np.ndarray) -> Quality:
    """Of uint8 N×H×W×C pixels."""
    measured = parallel_map(lambda row: _measure(pictures[row]), range(len(pictures)))
    return Quality(*np.array(measured, float).reshape(-1, 3).T)


def _measure(pixels: np.ndarray) -> tuple[float, float, float]:
    planes = np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")
    grey = planes.mean(axis=0)
    return float(grey.mean()), max(_contrast(plane) for plane in planes), _sharpness(grey)


def _contrast(plane: np.ndarray) -> float:
    side = max(1, min(plane.shape) // _BLOCKS)
    rows, columns = (length // side for length in plane.shape)
    strips = plane[: rows * side, : columns * side].reshape(rows, side, -1).mean(axis=1)
    return float(np.ptp(strips.reshape(rows, columns, side).mean(axis=2)))


def _sharpness(grey: np.ndarray) -> float:
    """Fine detail over coarse detail, in the direction where that is least, since a shaken camera blurs only one."""
    if min(grey.shape) < 8 * _COARSE_STEP:
        return np.nan
    ratios = []
    for lines in (grey, grey.T):
        coarse = _curvature(lines, _COARSE_STEP)
        if coarse > _ROUNDING:
            fine = np.sqrt(max(_curvature(lines, 1) ** 2 - _ROUNDING**2, 0))
            ratios.append(fine / coarse)
    return min(ratios, default=np.nan)


def _curvature(lines: np.ndarray, step: int) -> float:
    """The size of the second differences. Fourth powers let a sharp subject count against a soft background."""
    squares = np.square(lines[2 * step :] - 2 * lines[step:-step] + lines[: -2 * step])
    return float(np.square(squares).mean() ** 0.25)

"""Where in a picture the evidence for a prediction lies.

A map is a grid of log odds: what a sixteenth of the picture adds, if it is all like that cell. So maps of any
picture, grid and model can be drawn on one scale.
"""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from thetakit.io.images.picture import Shape

# Windows a quarter of the picture wide, which overlap by half.
_CELLS, _WINDOW = 8, 2
PASSES_A_MAP = (_CELLS - _WINDOW + 1) ** 2 + 1
# As a share of the picture's side, so that a finer grid is no noisier.
_SMOOTHING = 0.04
_FINE = 256
# The log odds at which the glow is full, for a model whose own maps have not been measured.
USUAL_SCALE = 2.0
_GLOW = np.array([255, 80, 0])


def occlusion_map(support: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """A grid of how much `support` falls when each part of the H×W×C `pixels` is hidden (Zeiler and Fergus).

    `support` gives one number for each of a batch of pictures. Nothing else need be known of the model.
    """
    rows, columns = (_windows(length) for length in pixels.shape[:2])
    hidden = [(row, column) for row in rows for column in columns]
    batch = np.repeat(pixels[None], 1 + len(hidden), axis=0)
    # The picture's own usual colour adds less of an edge than black or grey would.
    fill = np.median(pixels, axis=(0, 1)).astype(np.uint8)
    for picture, window in zip(batch[1:], hidden, strict=True):
        picture[window] = fill
    supports = support(batch)
    total, count = np.zeros(pixels.shape[:2]), np.zeros(pixels.shape[:2])
    for window, fall in zip(hidden, supports[0] - supports[1:], strict=True):
        total[window] += fall
        count[window] += 1
    cells = min(_CELLS, pixels.shape[1]), min(_CELLS, pixels.shape[0])
    return np.asarray(Image.fromarray((total / count).astype(np.float32)).resize(cells, Image.Resampling.BOX))


def patch_map(added: np.ndarray) -> np.ndarray:
    """From what each patch adds to the log odds. It is smoothed, since evidence seldom ends at a patch's edge."""
    from scipy import ndimage

    return ndimage.gaussian_filter(added, _SMOOTHING * np.sqrt(added.size)) * added.size * (_WINDOW / _CELLS) ** 2


def heat_over(grid: np.ndarray, shape: Shape, height: int, width: int) -> np.ndarray:
    """A grid over what the model saw in `shape`, laid over the whole picture at `height` × `width`.

    Heat is 0 for the quarter of the picture that counts least, and NaN where a crop hid the picture.
    """
    across = down = 1.0
    if shape.resize != "stretch":
        scales = shape.width / width, shape.height / height
        scale = max(scales) if shape.resize == "crop" else min(scales)
        across, down = scale / scales[0], scale / scales[1]
    # The picture's edges, where the model's view runs from 0 to 1.
    left, top = (1 - across) / 2, (1 - down) / 2
    excess = (grid - np.quantile(grid, 0.25)).astype(np.float32)
    fine = Image.fromarray(excess).resize((_FINE, _FINE), Image.Resampling.BICUBIC)
    extent = tuple(_FINE * edge for edge in (left, top, 1 - left, 1 - top))
    laid = fine.transform((width, height), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR, fillcolor=np.nan)
    return np.asarray(laid).clip(0)


def common_scale(heats: Sequence[np.ndarray]) -> float:
    """For all maps of one model, from a few of each class. The classes whose evidence is strongest decide it."""
    return 0.8 * float(np.quantile([np.nan_to_num(heat).max() for heat in heats], 0.7)) or USUAL_SCALE


def focus_of(heat: np.ndarray) -> tuple[float, float]:
    """The middle of the hottest region, as shares of the width and the height. A flat map has none.

    The single hottest point tends to lie on the edge of what was found, and often just outside it.
    """
    from scipy import ndimage

    known = np.nan_to_num(heat)
    if not known.any():
        return np.nan, np.nan
    regions = ndimage.label(known >= known.max() / 2)[0]
    row, column = ndimage.center_of_mass(known, regions, regions.flat[known.argmax()])
    return round(float(column + 0.5) / heat.shape[1], 3), round(float(row + 0.5) / heat.shape[0], 3)


def glowing(pixels: np.ndarray, heat: np.ndarray, scale: float) -> np.ndarray:
    """The picture in dimmed grey, lest its colours pass for the map, under orange that is full at the heat `scale`."""
    share = 0.65 * np.minimum(np.nan_to_num(heat) / scale, 1)[..., None]
    grey = pixels.mean(axis=2, keepdims=True) * np.where(np.isnan(heat), 0.3, 0.85)[..., None]
    return np.rint((1 - share) * grey + share * _GLOW).astype(np.uint8)


def _windows(length: int) -> list[slice]:
    edges = np.linspace(0, length, min(_CELLS, length) + 1).round().astype(int)
    width = _WINDOW if length >= _CELLS else 1
    return [slice(start, stop) for start, stop in zip(edges, edges[width:], strict=False)]

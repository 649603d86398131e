"""Where in a picture the evidence for a prediction lies."""

from collections.abc import Callable

import numpy as np
from PIL import Image

# Windows a quarter of the picture wide, which overlap by half: 49 predictions a picture.
_CELLS, _WINDOW = 8, 2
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
    return resized_map(
        total / count, (min(_CELLS, pixels.shape[0]), min(_CELLS, pixels.shape[1])), Image.Resampling.BOX
    )


def resized_map(
    grid: np.ndarray, size: tuple[int, int], resampling: Image.Resampling = Image.Resampling.BICUBIC
) -> np.ndarray:
    """`size` is the height and the width."""
    return np.asarray(Image.fromarray(grid.astype(np.float32)).resize(size[::-1], resampling))


def as_heat(grid: np.ndarray) -> np.ndarray:
    """From 0, for a part that counts no more than a typical one, to 1 for the part that counts most."""
    above = np.clip(grid - np.median(grid), 0, None)
    return above / above.max() if above.max() > 0 else above


def glowing(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The picture in dimmed grey, so that its own colours cannot pass for the map, under the heat in orange."""
    share = 0.7 * resized_map(heat, pixels.shape[:2]).clip(0, 1)[..., None]
    grey = 0.85 * pixels[..., :3].mean(axis=2, keepdims=True)
    return np.rint((1 - share) * grey + share * _GLOW).astype(np.uint8)


def _windows(length: int) -> list[slice]:
    edges = np.linspace(0, length, min(_CELLS, length) + 1).round().astype(int)
    width = _WINDOW if length >= _CELLS else 1
    return [slice(start, stop) for start, stop in zip(edges, edges[width:], strict=False)]

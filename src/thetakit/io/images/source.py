"""Images that have been found but not yet brought to one size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from thetakit.core import memory
from thetakit.core.errors import InputError, warn
from thetakit.core.progress import progress
from thetakit.core.threads import parallel_map
from thetakit.data.dataset import TEST, TRAIN, VALIDATION, Dataset
from thetakit.io.images.cache import decoded
from thetakit.io.images.picture import Shape, UnreadablePicture, objects, read_header, read_picture, read_pixels

# Of arrays, which are read whole, and of picture files, which are decoded to disk.
MAX_PIXEL_BYTES, MAX_DECODED_BYTES = 8 * 10**9, 10**12
PART_OF_NAME = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "t10k"), TEST),
}
_HEADERS_SAMPLED = 200
_PICTURES_A_TASK = 16
_BYTES_A_BATCH, _MOST_A_BATCH = 2**25, 4096
_MOST_FILES_NAMED = 20
# A 16:9 photo cropped square keeps 56%.
_LEAST_KEPT_BY_CROP = 0.55


@dataclass(frozen=True)
class ImageSource:
    """`found.inputs` holds paths, or uint8 N×H×W×C pixels. A target is a class name, or a tuple of them."""

    name: str
    found: Dataset

    def __len__(self) -> int:
        return len(self.found)

    def only(self, part: int) -> "ImageSource":
        """That part of the data if it has one, else all of it."""
        parts = self.found.parts
        if parts is None or not (parts == part).any():
            return self
        return replace(self, found=self.found.take(np.flatnonzero(parts == part)))

    def natural_shape(self) -> Shape:
        """The median size of the images outside the test set."""
        pictures, parts = self.found.inputs, self.found.parts
        if pictures.ndim == 4:
            return Shape(*pictures.shape[1:])
        paths = pictures if parts is None or (parts == TEST).all() else pictures[parts != TEST]
        sizes = [
            (h.height, h.width) for path in paths[:: len(paths) // _HEADERS_SAMPLED + 1] if (h := read_header(path))
        ]
        if not sizes:
            read_picture(paths[0])
        height, width = np.median(sizes or [(1, 1)], axis=0).astype(int).tolist()
        return Shape(height, width)

    def load(self, shape: Shape, *, cache: bool = False, may_be_empty: bool = False) -> Dataset:
        """Decode on threads. Files that cannot be read are named and left out."""
        pictures = self.found.inputs
        dimensions = (shape.height, shape.width, shape.channels)
        if pictures.shape[1:] == dimensions:
            return self.found
        if pictures.ndim != 4 and shape.channels not in (1, 3):
            raise InputError(f"{self.name} holds picture files, where {shape.channels} channels are needed.")
        check_pixel_bytes(self.name, len(self) * math.prod(dimensions), MAX_DECODED_BYTES)
        decode = partial(self._decode, shape)
        if found := cache and pictures.ndim != 4 and decoded(self.name, pictures, shape, decode):
            pixels, aspects = found
        else:
            pixels, aspects = memory.empty((len(self), *dimensions)), np.empty(len(self))
            decode(range(len(self)), pixels, aspects)
        if shape.resize == "crop" and (readable := ~np.isnan(aspects)).any():
            _warn_of_cropping(aspects[readable] / (shape.width / shape.height))
        failures = {row: _failure(pictures[row]) for row in np.flatnonzero(np.isnan(aspects)).tolist()}
        if len(failures) == len(self) and not may_be_empty:
            raise InputError(f"{self.name} holds no readable picture. {failures[0]}")
        return self._without(failures, replace(self.found, inputs=pixels))

    def batches(self, shape: Shape) -> Iterator[Dataset]:
        """`load`, a bounded number of pixels at a time."""
        size = int(np.clip(_BYTES_A_BATCH // (shape.height * shape.width * shape.channels), 16, _MOST_A_BATCH))
        any_read = False
        for start in range(0, len(self), size):
            part = replace(self, found=self.found.take(np.arange(start, min(start + size, len(self)))))
            dataset = part.load(shape, may_be_empty=any_read or start + size < len(self))
            if len(dataset):
                any_read = True
                yield dataset

    def _decode(self, shape: Shape, rows: Sequence[int], pixels: np.ndarray, aspects: np.ndarray) -> None:
        pictures = self.found.inputs

        def decode(start: int) -> None:
            for row in (some := rows[start : start + _PICTURES_A_TASK]):
                try:
                    pixels[row], aspects[row] = read_pixels(pictures[row], shape)
                except UnreadablePicture:
                    aspects[row] = np.nan
            advance(len(some))

        with progress("Reading images", len(rows)) as advance:
            parallel_map(decode, range(0, len(rows), _PICTURES_A_TASK))

    def _without(self, failures: dict[int, UnreadablePicture], dataset: Dataset) -> Dataset:
        if not failures:
            return dataset
        rows = sorted(failures)
        named = ", ".join(f"{dataset.ids[row]} ({failures[row].cause})" for row in rows[:_MOST_FILES_NAMED])
        more = f" and {len(rows) - _MOST_FILES_NAMED:,} more" if len(rows) > _MOST_FILES_NAMED else ""
        count = "1 file that is not a readable picture" if len(rows) == 1 else f"{len(rows):,} unreadable files"
        warn("unreadable", f"Skipped {count}: {named}{more}.", ids=dataset.ids[rows].tolist())
        return dataset.take(np.delete(np.arange(len(dataset)), rows))


def from_files(name: object, paths: Sequence[Path], ids: Sequence[str], **columns: Any) -> ImageSource:
    return ImageSource(str(name), Dataset(objects(paths), objects(ids), **columns))


def from_arrays(name: object, blocks: Sequence[tuple[int, np.ndarray, np.ndarray | None]]) -> ImageSource:
    """Join (part, pixels, class names or None) blocks; an image's id is its row in the whole."""
    blocks = sorted(blocks, key=lambda block: block[0])
    parts, images, labels = zip(*blocks, strict=True)
    for pixels, names in zip(images, labels, strict=True):
        if names is not None and len(names) != len(pixels):
            raise InputError(f"{name} has {len(pixels):,} images beside {len(names):,} labels. They must pair up.")
        if pixels.shape[1:] != images[0].shape[1:]:
            raise InputError(f"{name} mixes images of {images[0].shape[1:]} and {pixels.shape[1:]}. Use one size.")
    pixels = images[0] if len(images) == 1 else np.concatenate(images)
    targets = None if any(names is None for names in labels) else np.concatenate(labels)
    part_of_row = np.repeat(parts, [len(block) for block in images])
    return ImageSource(str(name), Dataset(np.ascontiguousarray(pixels), np.arange(len(pixels)), targets, part_of_row))


def check_pixel_bytes(name: object, size: int, limit: int | None = None) -> None:
    if size > (limit := limit or MAX_PIXEL_BYTES):
        raise InputError(
            f"{name} would take {size / 1e9:,.1f} GB as pixels, past the limit of {limit / 1e9:,g} GB. "
            "Use fewer images or a smaller --image-size."
        )


def _failure(path: Path) -> UnreadablePicture:
    try:
        read_picture(path)
    except UnreadablePicture as failure:
        return failure
    return UnreadablePicture(path, "it could not be read at first; save it again")


def _warn_of_cropping(relative_aspects: np.ndarray) -> None:
    kept = np.minimum(relative_aspects, 1 / relative_aspects)
    severe = kept < _LEAST_KEPT_BY_CROP
    if severe.mean() >= 0.05:
        warn(
            "crop",
            f"The centre crop discards about {1 - kept[severe].mean():.0%} of {severe.sum():,} of the {len(kept):,} "
            "pictures. If the subject is not central, train with --resize pad or --resize stretch.",
        )

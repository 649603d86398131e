"""Pictures that have been found but not yet decoded."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core import memory
from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import progress
from thetakit.core.threads import parallel_map
from thetakit.data.dataset import TEST, Dataset, LabelType, with_test_set
from thetakit.io.images.cache import decoded
from thetakit.io.images.picture import (
    DEFAULT_DECODING,
    Decoding,
    Picture,
    Shape,
    UnreadablePicture,
    content_keys,
    objects,
    read_header,
    read_pixels,
    sample_of,
)

# Of arrays, which are read whole, and of picture files, which are decoded to disk.
MAX_PIXEL_BYTES, MAX_DECODED_BYTES = 8 * 10**9, 10**12
_PICTURES_A_TASK = 16
_BYTES_A_BATCH, _MOST_A_BATCH = 2**25, 4096
_MOST_FILES_NAMED = 20
# A 16:9 photo cropped square keeps 56%.
_LEAST_KEPT_BY_CROP = 0.55


@dataclass(frozen=True)
class ImageSource:
    """`found.inputs` is what `as_pictures` gives. A target is a class name, a tuple of them, or a float."""

    name: str
    found: Dataset
    decoding: Decoding = DEFAULT_DECODING
    # A label table's other columns, with a row a picture.
    columns: pd.DataFrame | None = None
    # What gave `found.groups`: "subfolders", or a column.
    grouped_by: str | None = None
    # Phrases for what lay in the data and was not read, such as "2 files of other kinds ('README.md', ...)".
    left_out: tuple[str, ...] = ()
    # The pictures that lie among these, and that the layout gave no label.
    unlisted: tuple[Path, ...] = ()
    # The flags that had a meaning for this data, by their names in Python.
    honoured: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.found)

    @property
    def unused(self) -> list[str]:
        """Phrases for all that was not read."""
        names = [str(path).removeprefix(f"{self.name}{os.sep}") for path in self.unlisted]
        return [*self.left_out, *counted(names, "that nothing lists or labels", "picture")]

    def take(self, rows: np.ndarray) -> "ImageSource":
        columns = None if self.columns is None else self.columns.iloc[rows].reset_index(drop=True)
        return replace(self, found=self.found.take(rows), columns=columns)

    def with_fields(self, **fields: np.ndarray | None) -> "ImageSource":
        """With these fields of `found` replaced."""
        return replace(self, found=replace(self.found, **fields))  # type: ignore[arg-type]

    def only(self, part: int) -> "ImageSource":
        """That part of the data if it has one, else all of it."""
        parts = self.found.parts
        if parts is None or not (parts == part).any():
            return self
        return self.take(np.flatnonzero(parts == part))

    def with_keys(self) -> "ImageSource":
        """With the first 8 bytes of each picture's `content_key` as `found.keys`."""
        keys = np.frombuffer(b"".join(key[:8] for key in content_keys(self.found.inputs)), "<u8")
        return self.with_fields(keys=keys)

    def outside_test(self) -> np.ndarray:
        """The pictures that choices may be based on."""
        pictures, parts = self.found.inputs, self.found.parts
        if parts is None or (parts == TEST).all() or not (parts == TEST).any():
            return pictures
        rows = np.flatnonzero(parts != TEST)
        return pictures[: len(rows)] if rows[-1] == len(rows) - 1 else pictures[rows]

    def natural_shape(self) -> Shape:
        """The median size of the pictures outside the test set."""
        pictures = self.outside_test()
        if pictures.ndim == 4:
            return Shape(*pictures.shape[1:])
        sample = sample_of(pictures)
        headers = [header for header in map(read_header, sample) if header]
        if not headers:
            raise InputError(f"{self.name} holds no readable picture. {self._failure(sample[0], Shape(1, 1)).message}")
        height, width = np.median([(header.height, header.width) for header in headers], axis=0).astype(int).tolist()
        if all(isinstance(picture, np.ndarray) for picture in sample):
            return Shape(height, width, max(picture.shape[2] for picture in sample))
        pages = int(np.median([header.pages for header in headers]))
        return Shape(height, width, pages if self.decoding.pages == "channels" and pages > 1 else 3)

    def read(self, shape: Shape, *, cache: bool = False) -> "Decoded":
        """Decode on threads, without a word about the pictures that cannot be read."""
        pictures = self.found.inputs
        dimensions = (shape.height, shape.width, shape.channels)
        if pictures.shape[1:] == dimensions and pictures.dtype == np.uint8:
            pixels, aspects = np.ascontiguousarray(pictures), np.full(len(self), shape.width / shape.height)
            return Decoded(self, replace(self.found, inputs=pixels), np.arange(len(self)), aspects, {})
        are_files = all(isinstance(picture, Path) for picture in pictures)
        check_pixel_bytes(self.name, len(self) * math.prod(dimensions), MAX_DECODED_BYTES if are_files else None)
        decode = partial(self._decode, shape)
        cached = None
        if cache and are_files:
            cached = decoded(f"{self.name} {self.decoding!r}", pictures, shape, decode)
        if cached:
            pixels, aspects = cached
        else:
            pixels, aspects = memory.empty((len(self), *dimensions)), np.empty(len(self))
            decode(range(len(self)), pixels, aspects)
        dataset, rows = replace(self.found, inputs=pixels), np.flatnonzero(~np.isnan(aspects))
        if len(rows) == len(self):
            return Decoded(self, dataset, rows, aspects, {})
        failures = {row: self._failure(pictures[row], shape) for row in np.flatnonzero(np.isnan(aspects)).tolist()}
        return Decoded(self.take(rows), dataset.take(rows), rows, aspects[rows], failures)

    def read_readable(self, shape: Shape, *, cache: bool = False) -> "Decoded":
        """`read`, with warnings of pictures that are left out or cropped hard. It is an error if none is left."""
        result = self.read(shape, cache=cache)
        if not len(result.dataset):
            raise InputError(f"{self.name} holds no readable picture. {result.failures[0].message}")
        warn_of_unreadable({self.found.ids[row]: failure.cause for row, failure in result.failures.items()})
        if shape.resize == "crop":
            warn_of_cropping(result.aspects / (shape.width / shape.height))
        return result

    def load(self, shape: Shape, *, cache: bool = False) -> Dataset:
        """The pictures of `read_readable`."""
        return self.read_readable(shape, cache=cache).dataset

    def batches(self, shape: Shape) -> Iterator["ImageSource"]:
        """Consecutive parts, each of which `read` turns into a bounded number of pixels."""
        size = int(np.clip(_BYTES_A_BATCH // (shape.height * shape.width * shape.channels), 16, _MOST_A_BATCH))
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))

    def _decode(self, shape: Shape, rows: Sequence[int], pixels: np.ndarray, aspects: np.ndarray) -> None:
        pictures = self.found.inputs

        def decode(start: int) -> None:
            for row in (some := rows[start : start + _PICTURES_A_TASK]):
                try:
                    pixels[row], aspects[row] = read_pixels(pictures[row], shape, self.decoding)
                except UnreadablePicture:
                    aspects[row] = np.nan
            advance(len(some))

        with progress("Reading images", len(rows)) as advance:
            parallel_map(decode, range(0, len(rows), _PICTURES_A_TASK))

    def _failure(self, picture: Picture, shape: Shape) -> UnreadablePicture:
        try:
            read_pixels(picture, shape, self.decoding)
        except UnreadablePicture as failure:
            return failure
        return UnreadablePicture(picture, "it could not be read at first")


@dataclass(frozen=True)
class Decoded:
    """The pictures of a source that could be read. The first four fields have an entry for each, in one order."""

    # Undecoded, to be read again at another size.
    source: ImageSource
    # With uint8 N×H×W×C pixels as its inputs.
    dataset: Dataset
    # Where they lie in the source that was read.
    rows: np.ndarray
    # Each picture's own width over its height.
    aspects: np.ndarray
    # The others, by where they lie in the source that was read.
    failures: dict[int, UnreadablePicture]


def warn_of_unreadable(causes: dict[str, str]) -> None:
    """`causes` says for each id why its picture cannot be read."""
    if not causes:
        return
    ids = [name.item() if isinstance(name, np.generic) else name for name in causes]
    named = ", ".join(f"{name} ({causes[name]})" for name in ids[:_MOST_FILES_NAMED])
    more = f" and {len(ids) - _MOST_FILES_NAMED:,} more" if len(ids) > _MOST_FILES_NAMED else ""
    count = "1 file that is not a readable picture" if len(ids) == 1 else f"{len(ids):,} unreadable files"
    warn("unreadable", f"Skipped {count}: {named}{more}.", ids=ids)


def warn_of_cropping(relative_aspects: np.ndarray) -> None:
    """`relative_aspects` are the pictures' aspects over that of the shape which they are cropped to."""
    kept = np.minimum(relative_aspects, 1 / relative_aspects)
    severe = kept < _LEAST_KEPT_BY_CROP
    if severe.mean() >= 0.05:
        warn(
            "crop",
            f"The centre crop discards about {1 - kept[severe].mean():.0%} of {severe.sum():,} of the {len(kept):,} "
            "pictures. If the subject is not central, train with --resize pad or --resize stretch.",
        )


def shown(name: object) -> str:
    """A file's name as text that can be saved, with each byte that is not UTF-8 spelt out, as in `caf\\xe9`."""
    text = str(name)
    return text if text.isascii() else os.fsencode(text).decode(errors="backslashreplace")


def counted(names: Sequence[str], description: str, noun: str = "file") -> list[str]:
    """A phrase for `ImageSource.left_out`, or none if there are no names."""
    if not names:
        return []
    plural, more = "" if len(names) == 1 else "s", ", ..." if len(names) > 3 else ""
    return [f"{len(names):,} {noun}{plural} {description} ({listing(map(shown, names[:3]))}{more})"]


def from_arrays(
    name: object, blocks: Sequence[tuple[int, np.ndarray, np.ndarray | None]], label_type: LabelType = "text"
) -> ImageSource:
    """Join (part, pictures, targets or None) blocks; a picture's id is its row in the whole."""
    blocks = sorted(blocks, key=lambda block: block[0])
    parts, images, labels = zip(*blocks, strict=True)
    for pixels, names in zip(images, labels, strict=True):
        if names is not None and len(names) != len(pixels):
            raise InputError(f"{name} has {len(pixels):,} images beside {len(names):,} labels. They must pair up.")
        if pixels.shape[1:] != images[0].shape[1:] or pixels.dtype != images[0].dtype:
            forms = f"{images[0].dtype} {images[0].shape[1:]} and {pixels.dtype} {pixels.shape[1:]}"
            raise InputError(f"{name} mixes images of {forms}. Use one size and type.")
    # Left to itself, NumPy would keep the blocks' order in memory, and `read` would have to copy colour planes again.
    pixels = images[0] if len(images) == 1 else memory.joined(images)
    targets = None if any(names is None for names in labels) else np.concatenate(labels)
    part_of_row = np.repeat(parts, [len(block) for block in images])
    return ImageSource(
        shown(name), Dataset(pixels, np.arange(len(pixels)), targets, part_of_row, label_type=label_type)
    )


def with_test_pictures(source: ImageSource, test: ImageSource) -> ImageSource:
    """`source` followed by `test`, as its test part. A test picture may lack a group and a time."""
    found, held = source.found, test.found
    if (found.inputs.shape[1:], found.inputs.dtype) != (held.inputs.shape[1:], held.inputs.dtype):
        found, held = (replace(each, inputs=objects(list(each.inputs))) for each in (found, held))
    if found.groups is not None and held.groups is None:
        held = replace(held, groups=objects([f"{test.name}: {name}" for name in held.ids]))
    if found.times is not None and held.times is None:
        held = replace(held, times=np.full(len(held), found.times.max()))
    frames = [pd.DataFrame(index=range(len(each))) if each.columns is None else each.columns for each in (source, test)]
    columns = pd.concat(frames, ignore_index=True)
    # Each of two lists leaves out the other's pictures.
    used = {picture for each in (found, held) for picture in each.inputs if isinstance(picture, Path)}
    return replace(
        source,
        found=with_test_set(found, held),
        columns=columns if len(columns.columns) else None,
        left_out=tuple(dict.fromkeys((*source.left_out, *test.left_out))),
        unlisted=tuple(path for path in dict.fromkeys((*source.unlisted, *test.unlisted)) if path not in used),
        honoured=source.honoured | test.honoured,
    )


def check_pixel_bytes(name: object, size: int, limit: int | None = None) -> None:
    if size > (limit := limit or MAX_PIXEL_BYTES):
        raise InputError(
            f"{name} would take {size / 1e9:,.1f} GB as pixels, past the limit of {limit / 1e9:,g} GB. "
            "Use fewer images or a smaller --image-size."
        )

"""Both errors of the search for related pictures, and its time.

Each folder is searched as it is, and again with changed copies of 150 of its pictures planted in it.
"""

import io
import os
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import data_path
from thetakit.core.errors import ignoring
from thetakit.data.duplicates import image_copies
from thetakit.io.images.layouts import open_images
from thetakit.io.images.lazy import lazy_pictures
from thetakit.io.images.picture import Shape, read_picture
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.embedding import grouping_pass
from thetakit.kinds.images.related import find_related

CHANGES = ("flipped or turned", "tilted", "cropped", "skewed", "exposed", "all at once")


def changed(image: Image.Image, change: str, rng: np.random.Generator) -> bytes:
    everything = change == "all at once"
    if change == "flipped or turned":
        image = image.transpose(Image.Transpose(rng.integers(7)))
    if change == "tilted" or everything:
        image = image.rotate(rng.uniform(-15, 15), Image.Resampling.BICUBIC)
    if change == "cropped" or everything:
        share = rng.uniform(0.7, 0.9)
        left, top = rng.uniform(0, 1 - share, 2) * image.size
        image = image.crop((left, top, left + share * image.width, top + share * image.height))
    if change == "skewed":
        corners = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
        moved = np.abs(corners - rng.uniform(0, 0.2, (4, 2))) * image.size
        image = image.transform(image.size, Image.Transform.QUAD, moved.ravel().tolist(), Image.Resampling.BICUBIC)
    if everything and rng.random() < 0.5:
        image = ImageOps.mirror(image)
    if change == "exposed" or everything:
        noise = rng.normal(0, 3, (image.height, image.width, 1))
        image = Image.fromarray((np.asarray(image) * rng.uniform(0.7, 1.2) + noise).clip(0, 255).astype(np.uint8))
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def search(
    source: ImageSource, thumbnails: np.ndarray, vectors: np.ndarray | None, count: int
) -> tuple[np.ndarray, float]:
    """The groups of the first `count` pictures, and the processor time of the search alone."""
    source, thumbnails = source.take(np.arange(count)), thumbnails[:count]
    copies = image_copies(thumbnails)
    start = time.process_time()
    with ignoring("related"):
        groups = find_related(source, copies, None if vectors is None else vectors[:count], thumbnails)
    return groups, time.process_time() - start


def measure(folder: Path) -> None:
    paths = list(open_images(folder, Request(labelled=False)).found.inputs)
    rng = np.random.default_rng(1)
    originals = rng.choice(len(paths), 150, replace=False)
    changes = np.resize(CHANGES, len(originals))
    planted = [changed(read_picture(paths[row]), change, rng) for row, change in zip(originals, changes, strict=True)]
    everything = open_images([*paths, *planted], Request(labelled=False))
    thumbnails = everything.read(Shape(64, 64, resize="stretch")).dataset.inputs
    ways = {"without a backbone": None, "with it": grouping_pass(lazy_pictures(everything.found.inputs)).vectors}
    for way, vectors in ways.items():
        groups, seconds = search(everything, thumbnails, vectors, len(paths))
        sizes = np.bincount(groups)
        print(
            f"{folder.name}, {way}: {sizes[sizes > 1].sum():,} of {len(paths):,} pictures in {(sizes > 1).sum():,} "
            f"groups, the largest of {sizes.max()}; {seconds:.1f} s"
        )
        groups, _ = search(everything, thumbnails, vectors, len(everything))
        found = groups[originals] == groups[len(paths) :]
        print("  planted copies found: " + ", ".join(f"{name} {found[changes == name].mean():.0%}" for name in CHANGES))


def scale() -> None:
    rng = np.random.default_rng(0)
    for count in (12_500, 25_000, 100_000):
        pictures = rng.integers(0, 256, (count, 8, 8, 3), dtype=np.uint8).repeat(4, axis=1).repeat(4, axis=2)
        pictures[-500:] = pictures[:500, :, ::-1]
        source, start = open_images(pictures, Request(labelled=False)), time.process_time()
        with ignoring("related"):
            groups = find_related(source, np.arange(count), thumbnails=pictures)
        found = (groups[:500] == groups[-500:]).mean()
        print(f"{count:,} pictures: {time.process_time() - start:.1f} s, {found:.0%} of 500 mirrored copies found")


def photos() -> None:
    """With the vectors of the default backbone, and without."""
    elpv = Path(os.environ["THETAKIT_ELPV"], "images")
    for folder in (data_path("photos/flowers"), Path(os.environ["THETAKIT_TRASHNET"]), elpv):
        measure(folder)


BENCHMARKS = [photos, scale]

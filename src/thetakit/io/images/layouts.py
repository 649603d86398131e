"""Telling which form a set of images comes in."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from thetakit.core.errors import InputError
from thetakit.core.pixels import as_pixels
from thetakit.data.dataset import TRAIN
from thetakit.io.images.arrays import class_names, read_npz
from thetakit.io.images.cifar import BATCH_NAME, read_cifar
from thetakit.io.images.downloads import PUBLIC_SETS, download
from thetakit.io.images.folders import read_any_pictures, read_class_folders
from thetakit.io.images.idx import IMAGES_NAME, read_idx
from thetakit.io.images.source import ImageSource, from_arrays, from_files
from thetakit.io.images.table import TableOptions, read_image_table

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".xls", ".ods", ".parquet")
_ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar")
_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_FORMS = "class folders, a table of paths and labels, CIFAR or IDX files, an .npz, cifar10 or fashion-mnist"


def open_images(
    data: Any, *, labelled: bool = True, table: TableOptions | None = None, usual_target: str | None = None
) -> ImageSource:
    """Find the images in a path, a data set's name, a DataFrame, a list of paths, an array or (images, labels).

    `usual_target` is the label column to take should the data be a table.
    """
    table = table or TableOptions()
    is_path = isinstance(data, str | os.PathLike)
    if isinstance(data, pd.DataFrame) or (is_path and _is_table(Path(data))):
        return read_image_table(data, replace(table, target=table.target or usual_target), labelled)
    table.refuse_without_table()
    source = _open_path(Path(data), labelled) if is_path else _open_memory(data, labelled)
    if labelled and source.found.targets is None:
        raise InputError(f"{source.name} has no labels. Give {_FORMS}.")
    return source


def _is_table(path: Path) -> bool:
    return str(path) == "-" or (path.name.lower().endswith(_TABLE_SUFFIXES) and not path.is_dir())


def _open_path(path: Path, labelled: bool) -> ImageSource:
    name = path.name.lower()
    if not path.exists():
        public = str(path).lower().replace("_", "-").replace("cifar-10", "cifar10")
        if public not in PUBLIC_SETS:
            raise InputError(f"{path} does not exist. Give {_FORMS}.")
        folder = download(public)
        if public == "cifar10":
            return read_cifar(folder / next(iter(PUBLIC_SETS[public].md5_of_file)))
        return read_idx(folder, _FASHION_CLASSES)
    files = [entry.name for entry in path.iterdir() if entry.is_file()] if path.is_dir() else [path.name]
    if any(map(BATCH_NAME.fullmatch, files)) or (path.is_file() and name.endswith(_ARCHIVE_SUFFIXES)):
        return read_cifar(path)
    if any(IMAGES_NAME.fullmatch(file) and not file.startswith(".") for file in files):
        return read_idx(path)
    if path.is_dir():
        return read_class_folders(path) if labelled else read_any_pictures(path)
    return read_npz(path) if name.endswith(".npz") else from_files(path, [path], [path.name])


def _open_memory(data: Any, labelled: bool) -> ImageSource:
    images, labels = data if labelled and isinstance(data, tuple) and len(data) == 2 else (data, None)
    targets = None if labels is None else class_names(labels)
    if isinstance(images, Image.Image):
        images = np.asarray(images.convert("RGB"))[None]
    images = list(images) if not hasattr(images, "shape") or isinstance(images, pd.Series) else images
    if len(images) and isinstance(images[0], str | os.PathLike):
        if targets is not None and len(targets) != len(images):
            raise InputError(f"There are {len(images):,} paths beside {len(targets):,} labels. They must pair up.")
        return from_files("The list of paths", [Path(path) for path in images], list(map(str, images)), targets=targets)
    return from_arrays("The array", [(TRAIN, as_pixels(images), targets)])

"""Images and labels in NumPy arrays or an .npz file."""

import re
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing
from thetakit.core.pixels import as_pixels
from thetakit.data.dataset import TRAIN
from thetakit.io.images.source import PART_OF_NAME, ImageSource, check_pixel_bytes, from_arrays, objects

_CLASS_LISTS = ("classes", "class_names", "label_names", "target_names")
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def read_npz(path: Path) -> ImageSource:
    """Arrays named like x and y, images and labels, or x_train, y_train, x_test and y_test."""
    arrays = _load(path)
    classes = next((arrays.pop(name) for name in _CLASS_LISTS if name in arrays), None)
    names_by_part = defaultdict(list)
    for name in arrays:
        names_by_part[next((PART_OF_NAME[word] for word in _words(name) if word in PART_OF_NAME), None)].append(name)
    blocks = []
    for part, names in names_by_part.items():
        images = [name for name in names if arrays[name].ndim >= 3]
        others = [name for name in names if arrays[name].ndim in (1, 2)]
        labels = [name for name in others if _LABEL_WORDS & set(_words(name))] or others
        if not images and part is None and len(names_by_part) > 1:
            continue
        if len(images) != 1 or len(labels) > 1:
            found = ", ".join(f"{name} {arrays[name].shape}" for name in names)
            raise InputError(f"{path} holds {found}. Save one array x, shaped N×H×W or N×H×W×C, and labels y.")
        try:
            targets = class_names(arrays[labels[0]], classes) if labels else None
            blocks.append((TRAIN if part is None else part, as_pixels(arrays[images[0]]), targets))
        except InputError as error:
            raise InputError(f"{path}, {listing(images + labels)}: {error.message}") from None
    if not blocks:
        raise InputError(f"{path} holds no arrays. Save the images as x and the labels as y.")
    return from_arrays(path, blocks)


def class_names(labels: Any, classes: np.ndarray | None = None) -> np.ndarray:
    """Text for each label. Rows of 0 and 1 give the marked column, or a tuple of them if a row has several."""
    labels = np.asarray(labels)
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all():
        names = class_names(np.arange(labels.shape[1]), classes)
        one_each = (labels.sum(axis=1) == 1).all()
        return names[labels.argmax(axis=1)] if one_each else objects([tuple(names[row == 1]) for row in labels])
    if labels.ndim not in (1, 2) or labels.size != len(labels):
        raise InputError(f"Labels shaped {labels.shape} are neither one a row nor rows of 0 and 1.")
    labels = labels.ravel()
    if (missing := pd.isna(labels)).any():
        raise InputError(f"The label in row {missing.argmax()} is missing. Fill it in, or remove that image.")
    if labels.dtype.kind == "f":
        if (labels != labels.round()).any():
            raise InputError("The labels are fractions, not classes. Use whole numbers or text.")
        labels = labels.astype(int)
    if classes is not None and labels.dtype.kind in "iu":
        if labels.min() < 0 or labels.max() >= len(classes):
            raise InputError(f"Labels run from {labels.min()} to {labels.max()}, but {len(classes)} classes are named.")
        labels = classes[labels]
    return labels.astype(str).astype(object)


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_pixel_bytes(path, size)
        with np.load(path, allow_pickle=False) as file:
            return {name.casefold(): np.asarray(file[name]) for name in file.files}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read ({error}). Save plain numbers or text with numpy.savez.") from None


def _words(name: str) -> list[str]:
    return re.findall(rf"{'|'.join(sorted(PART_OF_NAME, key=len, reverse=True))}|labels?|targets?|[a-z]", name)

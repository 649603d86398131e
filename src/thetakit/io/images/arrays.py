"""Pictures and labels that are passed in Python, or saved in an .npz file."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing
from thetakit.core.pixels import as_batch
from thetakit.data.dataset import TRAIN, LabelType
from thetakit.io.images.picture import as_pictures, objects
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource, check_pixel_bytes, counted, from_arrays, shown
from thetakit.io.images.table_labels import column_labels
from thetakit.io.naming import PART_OF_NAME

_CLASS_LISTS = ("classes", "class_names", "label_names", "target_names")
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def read_npz(path: Path, request: Request) -> ImageSource:
    """Arrays named like x and y, images and labels, or x_train, y_train, x_test and y_test."""
    arrays = _load(path)
    classes = next((arrays.pop(name) for name in _CLASS_LISTS if name in arrays), None)
    names_by_part = defaultdict(list)
    for name in arrays:
        names_by_part[next((PART_OF_NAME[word] for word in _words(name) if word in PART_OF_NAME), None)].append(name)
    blocks, unused = [], []
    label_type: LabelType = "text"
    # The training part settles what the labels are.
    for part, names in sorted(names_by_part.items(), key=lambda item: item[0] or TRAIN):
        images = [name for name in names if arrays[name].ndim >= 3]
        others = [name for name in names if arrays[name].ndim in (1, 2)]
        labels = [name for name in others if _LABEL_WORDS & set(_words(name))] or others
        if not images and part is None and len(names_by_part) > 1:
            unused += names
            continue
        if len(images) != 1 or len(labels) > 1:
            found = ", ".join(f"{name} {arrays[name].shape}" for name in names)
            raise InputError(f"{path} holds {found}. Save one array x, shaped N×H×W or N×H×W×C, and labels y.")
        try:
            targets = None
            if labels and request.labelled:
                targets, label_type = array_labels(arrays[labels[0]], request, classes)
                request = replace(request, regression=targets.dtype.kind == "f")
            blocks.append((TRAIN if part is None else part, as_batch(arrays[images[0]]), targets))
        except InputError as error:
            raise InputError(f"{path}, {listing(images + labels)}: {error.message}") from None
        unused += [name for name in names if name not in (*images, *labels)]
    if not blocks:
        raise InputError(f"{path} holds no arrays. Save the images as x and the labels as y.")
    return replace(from_arrays(path, blocks, label_type), left_out=tuple(counted(unused, "of the file", "array")))


def read_memory(data: object, request: Request) -> ImageSource:
    """Pictures as `as_pictures` takes them, or a pair of those and their labels."""
    images, labels = data if request.labelled and isinstance(data, tuple) and len(data) == 2 else (data, None)
    pictures = as_pictures(images, request.shape)
    label_type: LabelType = "text"
    targets = None
    if labels is not None:
        targets, label_type = array_labels(labels, request)
        # With a label for each, three axes are several grey pictures.
        if len(pictures) == 1 and len(targets) > 1 and np.ndim(images) == 3:  # type: ignore[arg-type]
            pictures = as_batch(images)  # type: ignore[arg-type]
    source = from_arrays("The array" if pictures.ndim == 4 else "The list", [(TRAIN, pictures, targets)], label_type)
    if pictures.ndim == 1 and all(isinstance(picture, Path) for picture in pictures):
        return source.with_fields(ids=objects([shown(path) for path in pictures]))
    return source


def array_labels(
    labels: object, request: Request, classes: Sequence[str] | np.ndarray | None = None
) -> tuple[np.ndarray, LabelType]:
    """The targets, and the type that they came in. Rows of 0 and 1 mark one label or several."""
    if isinstance(labels, list | tuple) and not all(map(np.isscalar, labels)):
        labels = _matrix_or_lists(labels)
    values = np.asarray(labels)
    if values.ndim == 2 and values.shape[1] > 1 and np.isin(values, (0, 1)).all():
        names = labels.columns if isinstance(labels, pd.DataFrame) else np.arange(values.shape[1])
        names, label_type = array_labels(names, Request(regression=False), classes)
        if not request.multilabel and (values.sum(axis=1) == 1).all():
            return names[values.argmax(axis=1)], label_type
        return objects([tuple(names[row == 1]) for row in values]), "text"
    if values.ndim not in (1, 2) or values.size != len(values) or not values.size:
        raise InputError(f"Labels shaped {values.shape} are neither one a row nor rows of 0 and 1.")
    values = values.ravel()
    if (missing := pd.isna(values)).any():
        raise InputError(f"The label in row {missing.argmax()} is missing. Fill it in, or remove that image.")
    if classes is not None and values.dtype.kind in "iuf":
        if values.min() < 0 or values.max() >= len(classes) or (values % 1).any():
            raise InputError(f"Labels run from {values.min()} to {values.max()}, but {len(classes)} classes are named.")
        values = np.asarray(classes)[values.astype(int)]
    column = pd.Series(values.astype(str) if values.dtype.kind == "S" else values, name="y")
    column.attrs["letter_case"] = request.options.letter_case
    # A label in an array is as its owner means it, commas and all.
    options = replace(request.options, label_separator="none")
    targets, label_type = column_labels(column, replace(request, options=options))
    if (missing := pd.isna(targets)).any():
        raise InputError(f"The label in row {missing.argmax()} is empty. Fill it in, or remove that image.")
    return targets, label_type


def _matrix_or_lists(labels: Sequence[object]) -> np.ndarray:
    """Rows of numbers of one length are a matrix. Any others are a list of labels for each picture."""
    rows = [np.asarray(row) for row in labels]
    if len({row.shape for row in rows}) == 1 and all(row.dtype.kind in "biuf" for row in rows):
        return np.array(rows)
    return objects(labels)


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

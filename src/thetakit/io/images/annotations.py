"""The exports of labelling tools, as plain tables of paths and labels. Boxes and outlines are refused."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.columns import source_of
from thetakit.io.images.file_names import offered_patterns
from thetakit.io.images.listing import Listing, class_folders
from thetakit.io.images.picture import is_picture_name
from thetakit.io.images.request import Request
from thetakit.io.images.source import shown
from thetakit.io.images.table_labels import LABEL_COLUMNS, columns_named
from thetakit.io.naming import part_in

# Under these keys tools keep the labels of a whole picture, and under the others a region of it.
_LABEL_KEYS = ("result", "value", "choices", "taxonomy", "rating", "number", "label", "labels", "name")
_REGION_KEYS = {"bbox", "coordinates", "points", "rectanglelabels", "polygonlabels", "brushlabels", "keypointlabels"}
_JSON_IN_A_CELL = re.compile(r"""\[?\{\s*(["'][^"']*["']\s*:|\}\]?$)|\["|\[\]$""")
# The start of a picture's own file of regions: YOLO and KITTI, Pascal VOC, LabelMe.
_REGIONS = re.compile(rb"\A\s*\w+(?:\s+-?[\d.]+(?:e-\d+)?){4}|<bndbox|\"shapes\"\s*:\s*\[\s*\{")
_BOX_COLUMNS = {"xmin", "xmax", "bbox", "bboxx", "xcenter"}
# In a line of a list, each box is its corners and its class.
_BOXES = re.compile(r"(?:(?:\d+,){4}\d+ ?)+")
_FILES_TRIED = 500
# A set for classification may bring boxes for its training half.
_LEAST_SHARE_MARKED = 0.6


class DetectionExport(InputError):
    """Labels for parts of pictures. Beside class folders, that is no error."""

    def __init__(self, name: object, patterns: Sequence[str] = ()) -> None:
        by_name = f" If the pictures' names hold their labels, add {', or '.join(patterns)}." if patterns else ""
        super().__init__(
            f"{shown(name)} is an export for object detection or segmentation: it marks boxes or outlines in the "
            "pictures, and thetakit gives labels to whole pictures. Give a folder of pictures for each class, or a "
            f"table with the columns path and label. To classify the objects, cut them out first.{by_name}"
        )


def refuse_regions(found: Listing, request: Request) -> None:
    """Refuse pictures that nearly all have a file of boxes, as YOLO and Pascal VOC keep them, and no other labels."""
    if request.keep_unlabelled or request.options.label_pattern is not None or not found.others:
        return
    stems = {Path(file).stem for file in found.others}
    pictures = {file: stem for file in found.pictures if (stem := Path(file).stem) in stems}
    is_unsorted = class_folders([found.inside(file) for file in pictures]) is None
    if is_unsorted and len(pictures) > _LEAST_SHARE_MARKED * len(found.pictures):
        paired = set(pictures.values())
        files = [found.root / file for file in found.others if Path(file).stem in paired]
        # A picture without an object has an empty file.
        if any(_REGIONS.search(_start_of(file)) for file in files[:: len(files) // _FILES_TRIED + 1]):
            raise DetectionExport(found.path, offered_patterns(found))


def lists_boxes(columns: pd.DataFrame, ids: pd.Series) -> bool:
    """Whether a table has a row for each box, or a picture's boxes in one cell."""
    if not ids.is_unique and columns_named(columns, _BOX_COLUMNS):
        return True
    cells = columns.iloc[:, 0].dropna().head(50).astype(str)
    # Unlike five classes of a picture, boxes hardly ever repeat.
    return bool(len(cells) and cells.str.fullmatch(_BOXES).all() and cells.is_unique)


def json_table(content: object, path: Path, request: Request) -> pd.DataFrame:
    match content:
        case [{"data": dict()}, *_]:
            return pd.DataFrame(_label_studio_rows(content, keep_all=request.keep_unlabelled or not request.labelled))
        case {"images": list(images), "annotations": list(annotations), "categories": list(categories)}:
            if any(annotation.get("bbox") or annotation.get("segmentation") for annotation in annotations):
                raise DetectionExport(path)
            files = {image["id"]: image["file_name"] for image in images}
            names = {category["id"]: category["name"] for category in categories}
            rows = [(files[each["image_id"]], names[each["category_id"]]) for each in annotations]
            return pd.DataFrame(rows, columns=["path", "label"])
        case dict() if _is_by_column(content):
            return pd.DataFrame(content)
        case {"labels": dict(inner) | list(inner)} | {"annotations": list(inner)} | {"images": list(inner)}:
            return json_table(inner, path, request)
        case dict() if all(isinstance(value, list) and not is_picture_name(key) for key, value in content.items()):
            # The files of each class, or of each part.
            key = "label" if None in map(part_in, content) else "split"
            return pd.DataFrame([{"path": file, key: name} for name, files in content.items() for file in files])
        case dict():
            return pd.DataFrame({"path": list(content), "label": list(content.values())})
        case list() if len({len(row) if isinstance(row, list) else type(row) for row in content}) <= 1:
            return pd.DataFrame(content).rename(columns=lambda name: name if isinstance(name, str) else f"column{name}")
    raise ValueError("it is no list of rows of one form")


def cvat_table(text: str, path: Path) -> pd.DataFrame:
    """CVAT for images, where a tag labels a whole picture."""
    root = ElementTree.fromstring(text)
    rows = [
        {"path": image.get("name"), "label": tag.get("label"), "split": image.get("subset")}
        for image in root.iterfind("image")
        for tag in image.iterfind("tag")
    ]
    if not rows and any(root.find(shape) is not None for shape in ("image/*", "track", "object")):
        raise DetectionExport(path)
    frame = pd.DataFrame(rows, columns=["path", "label", "split"])
    return frame if all(part_in(row["split"] or "") is not None for row in rows) else frame.drop(columns="split")


def plain_labels(column: pd.Series) -> pd.Series:
    """The column with a tuple of labels for each cell such as {"choices": ["cat", "outdoor"]}."""

    def plain(cell: object) -> object:
        if isinstance(cell, str) and _JSON_IN_A_CELL.match(cell):
            for parse in (json.loads, ast.literal_eval):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                    cell = parse(cell)
                    break
        items = cell if isinstance(cell, list | np.ndarray) else ()
        if not isinstance(cell, dict) and not any(isinstance(item, dict | list) for item in items):
            return cell
        labels = tuple(_labels_in(cell, source_of(column)))
        return labels[0] if len(labels) == 1 else labels or None

    return column.map(plain, na_action="ignore") if column.dtype.kind == "O" else column


def _is_by_column(content: dict[str, object]) -> bool:
    """As pandas saves a table by default, or as a program saves its two lists."""
    lengths = {len(cells) if isinstance(cells, list | dict) else 0 for cells in content.values()}
    return len(content) > 1 and len(lengths) == 1 and 0 not in lengths and bool(columns_named(content, LABEL_COLUMNS))


def _label_studio_rows(tasks: Sequence[Any], *, keep_all: bool) -> Iterator[dict[str, object]]:
    """A row for each person's answer, with the task's own fields. What a model predicted is no label."""
    for task in tasks:
        annotations = task.get("annotations") or task.get("completions") or []
        answers = [each["result"] for each in annotations if each.get("result") and not each.get("was_cancelled")]
        for answer in answers or [[]] * keep_all:
            # Each question of the form is a column, as in its CSV export.
            yield task["data"] | {item["from_name"]: item["value"] for item in answer if "value" in item}


def _labels_in(value: object, source: str) -> Iterator[object]:
    if isinstance(value, list | np.ndarray):
        for item in value:
            yield from _labels_in(item, source)
    elif not isinstance(value, dict):
        yield value
    elif not _REGION_KEYS.isdisjoint(value):
        raise DetectionExport(source)
    elif isinstance(paths := value.get("taxonomy"), list):
        yield from ("/".join(map(str, path)) for path in paths)
    else:
        keys = [key for key in _LABEL_KEYS if key in value][:1] or list(value)
        yield from _labels_in([value[key] for key in keys], source)


def _start_of(file: Path) -> bytes:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return stream.read(4096)
    return b""

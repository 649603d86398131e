"""Pictures that a table holds itself: as bytes or objects, with all pixels in one cell, or with a column a pixel."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from thetakit.core.errors import InputError
from thetakit.core.exhaustion import raise_if_out_of_memory
from thetakit.core.progress import say
from thetakit.data.columns import cell_error, holds_numbers, to_numbers
from thetakit.io.images.picture import as_picture
from thetakit.io.images.source import check_pixel_bytes

_FEWEST_PIXELS, _WIDEST_ASPECT = 64, 3
_TO_SPACES = str.maketrans(",;[]", "    ")
_NUMBERS = re.compile(r"[-\d\s.,;\[\]eE+]+")


def holds_pictures(column: pd.Series) -> bool:
    if column.dtype != object or not column.notna().any():
        return False
    cell = column.iloc[int(column.notna().argmax())]
    cell = cell.get("bytes") if isinstance(cell, dict) else cell
    # No picture file is as short as a binary id.
    if isinstance(cell, bytes):
        return len(cell) > 40
    return isinstance(cell, Image.Image) or (isinstance(cell, np.ndarray) and cell.ndim > 1)


def embedded_pictures(column: pd.Series) -> tuple[list[object], list[object]]:
    """The ids and the pictures of a column that `holds_pictures`."""
    contents = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in column]
    names = [cell.get("path") if isinstance(cell, dict) else None for cell in column]
    distinct = None not in names and len(set(names)) == len(names)
    return names if distinct else list(column.index), [as_picture(b"" if each is None else each) for each in contents]


def pixel_columns(frame: pd.DataFrame) -> list[str]:
    """The one that lists all pixels, or the many whose names differ only in their numbers, as pixel0 and pixel1 do."""
    if in_one_cell := [str(name) for name, cell in frame.iloc[0].items() if _lists_pixels(cell)]:
        return in_one_cell[:1]
    families = {name: re.sub(r"\d+(\.\d+)?", "0", name) for name in frame}
    sizes = Counter(families.values())
    if (most := max(sizes.values())) < _FEWEST_PIXELS:
        return []
    # Red, green and blue may each have a family of their own.
    columns = [name for name in frame if sizes[families[name]] == most]
    # A program may have sorted pixel10 before pixel2. Names such as 0.1 are repeated values, and have no order.
    if len(columns) == most and not any("." in name for name in columns):
        columns.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    if len(columns) == frame.shape[1] and not _is_square(len(columns)) and _is_square(len(columns) - 1):
        # Without names, the label is at one end. A corner's pixel is nearly always the same, or takes many values.
        ends = [frame[columns[0]], frame[columns[-1]]]
        label = min(ends, key=lambda end: (holds_numbers(end), end.value_counts(True).max() > 0.9, end.nunique()))
        columns.remove(str(label.name))
    return columns


def pixel_pictures(frame: pd.DataFrame) -> np.ndarray:
    """N×H×W×C pictures from the `pixel_columns`."""
    if frame.shape[1] == 1:
        values = _listed_values(frame.iloc[:, 0])
    else:
        values = np.empty(frame.shape, np.float32)
        for place, (_, cells) in enumerate(frame.items()):
            values[:, place] = to_numbers(cells, allow_missing=False)
    if (pictures := _arranged(values)) is None:
        raise InputError(
            f"{frame.attrs['source']} has {values.shape[1]:,} numbers a row, which fill no picture. "
            "Keep only the pixels and the label."
        )
    _, height, width, channels = pictures.shape
    kind = "grey" if channels == 1 else "colour"
    say(f"Each row's {values.shape[1]:,} numbers are read as a {kind} picture of {width}×{height}.")
    is_eight_bits = 1 < pictures.max() <= 255 and pictures.min() >= 0 and not (pictures % 1).any()
    return pictures.astype(np.uint8) if is_eight_bits else pictures


def parquet_with_pictures(path: Path) -> pd.DataFrame | None:
    """A file as the Hugging Face hub serves them, with the names of the classes in its metadata."""
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream:
            file = pq.ParquetFile(stream)
            if not any("binary" in str(field.type) for field in file.schema_arrow):
                return None
            check_pixel_bytes(
                path, sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
            )
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise_if_out_of_memory(error)
        return None  # The reader of plain tables says what is wrong with it.
    frame = table.to_pandas(ignore_metadata=True).set_axis(pd.RangeIndex(1, table.num_rows + 1))
    if not any(holds_pictures(frame[column]) for column in frame):
        return None
    for column, names in _class_names((table.schema.metadata or {}).get(b"huggingface", b"{}")).items():
        if column in frame:
            frame[column] = [_named_codes(cell, names) for cell in frame[column]]
    return frame


def _class_names(metadata: bytes) -> dict[str, dict[int, str]]:
    try:
        features = json.loads(metadata)["info"]["features"]
        inner = {
            column: feature.get("feature", feature) for column, feature in features.items() if isinstance(feature, dict)
        }
        return {column: dict(enumerate(feature["names"])) for column, feature in inner.items() if "names" in feature}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}


def _named_codes(cell: object, names: dict[int, str]) -> object:
    """The code -1 stands for a label that is withheld."""
    if isinstance(cell, np.ndarray):
        return [names[code] for code in cell.tolist() if code in names]
    return names.get(cell)  # type: ignore[call-overload]


def _lists_pixels(cell: object) -> bool:
    if isinstance(cell, str):
        return _NUMBERS.fullmatch(cell) is not None and len(re.findall(r"[\d.]+", cell)) >= _FEWEST_PIXELS
    return isinstance(cell, list | np.ndarray) and len(cell) >= _FEWEST_PIXELS and not isinstance(cell[0], str)


def _listed_values(column: pd.Series) -> np.ndarray:
    """A row of numbers for each cell."""
    rows: list[np.ndarray] = []
    for position, cell in enumerate(column):
        try:
            if isinstance(cell, str):
                words = pc.ascii_split_whitespace(pa.scalar(cell.translate(_TO_SPACES).strip()))
                cell = words.values.cast(pa.float32())
            rows.append(np.asarray(cell, np.float32).ravel())
        except (ValueError, TypeError):
            raise cell_error(column, position, "holds more than numbers. Correct it or remove the row.") from None
        if len(rows[-1]) != len(rows[0]):
            problem = f"has {len(rows[-1]):,} pixels, and the first row {len(rows[0]):,}. Correct it or remove the row."
            raise cell_error(column, position, problem)
    return np.stack(rows)


def _is_square(count: int) -> bool:
    return any(math.isqrt(count // channels) ** 2 * channels == count for channels in (1, 3))


def _arranged(values: np.ndarray) -> np.ndarray | None:
    """Square pictures if the count allows it. Of the arrangements that remain, the one with the smoothest pictures."""
    count, size = values.shape
    views = []
    for channels in (1, 3):
        for width in range(2, size // channels):
            height, rest = divmod(size, width * channels)
            if not rest and (
                width == height or (not _is_square(size) and max(width / height, height / width) <= _WIDEST_ASPECT)
            ):
                views.append(values.reshape(count, height, width, channels))
                views.append(values.reshape(count, channels, height, width).transpose(0, 2, 3, 1))
    return min(views, key=_roughness, default=None)


def _roughness(pictures: np.ndarray) -> float:
    return sum(float(np.abs(np.diff(pictures[:200], axis=axis)).mean()) for axis in (1, 2))

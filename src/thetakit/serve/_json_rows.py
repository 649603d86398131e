"""A body of the form {"rows": [{"column": value, ...}, ...]} as a DataFrame."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.json
from pydantic_core import from_json
from starlette.exceptions import HTTPException

from thetakit.core.errors import listing

_EXAMPLE = '{"rows": [{"column": value, ...}, ...]}'
_ARROW_TYPES = {float: pa.float64(), int: pa.int64(), str: pa.string(), bool: pa.bool_()}
# Floats hold every whole number up to here.
_LARGEST_EXACT = 2**53


def parse_rows(body: bytes) -> pd.DataFrame:
    regular = _regular_rows(body)
    return _any_rows(body) if regular is None else regular


def _regular_rows(body: bytes) -> pd.DataFrame | None:
    """Rows that all have the columns and types of the first, and no missing value; otherwise None.

    Python objects for each cell cost more than the prediction does. Arrow makes none, and lets other threads run.
    """
    try:
        first = from_json(body[: body.find(b"}") + 1], allow_partial=True)["rows"][0]
        row = pa.struct({name: _ARROW_TYPES[type(cell)] for name, cell in first.items()})
        parsing = pyarrow.json.ParseOptions(pa.schema({"rows": pa.list_(row)}), True, unexpected_field_behavior="error")
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(body))
        (rows,) = pyarrow.json.read_json(pa.BufferReader(body), reading, parsing)["rows"]
        table = pa.Table.from_struct_array(rows.values)
        table.validate(full=True)
    # Whatever is wrong, `_any_rows` finds it again and words it.
    except (ValueError, LookupError, TypeError, AttributeError, pa.ArrowException):
        return None
    if not first or any(column.null_count for column in table.columns):
        return None
    numbers = (column.to_numpy() for column in table.columns if column.type in (pa.float64(), pa.int64()))
    if not all(values.min() > -_LARGEST_EXACT and values.max() < _LARGEST_EXACT for values in numbers):
        return None
    return table.to_pandas(use_threads=False)


def _any_rows(body: bytes) -> pd.DataFrame:
    try:
        # PowerShell may send UTF-16. pydantic parses twice as fast as the module json.
        content = from_json(body.decode(json.detect_encoding(body)))
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid JSON: {str(error)[:200]}.") from None
    rows = content["rows"] if isinstance(content, dict) and content.keys() == {"rows"} else None
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) and row for row in rows)):
        raise HTTPException(422, f"Send {_EXAMPLE}, with at least one row.")
    for number, row in enumerate(rows):
        # A misspelt name would otherwise pass as a missing value.
        if row.keys() != rows[0].keys():
            differing = listing(name[:60] for name in sorted(row.keys() ^ rows[0].keys()))
            problem = f"Rows 0 and {number} differ in the columns {differing}."
            raise HTTPException(422, f"{problem} Give every row the same columns, with null for a missing value.")
    return pd.DataFrame({name: _column(name, [row[name] for row in rows]) for name in rows[0]})


def _column(name: str, cells: list[object]) -> list[object]:
    types = set(map(type, cells))
    if types & {list, dict}:
        number = next(number for number, cell in enumerate(cells) if isinstance(cell, list | dict))
        raise HTTPException(422, f"Row {number}, column {name[:60]!r}: give one number or text, or null.")
    if int not in types:
        return cells
    # A float cannot hold a long code exactly, and a missing value makes the column floats. So it goes as text.
    return [str(cell) if isinstance(cell, int) and abs(cell) > _LARGEST_EXACT else cell for cell in cells]

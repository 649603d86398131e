"""A request's body as uploaded files or as rows. Nothing in it is ever taken for a path."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from thetakit.core.errors import listing

MOST_FILES = 100
MULTIPART, JSON = "multipart/form-data", "application/json"
_ROWS_EXAMPLE = '{"rows": [{"column": value, ...}, ...]}'


@dataclass(frozen=True)
class Upload:
    # As the client called it. It is only ever shown.
    name: str
    content: bytes


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read_pictures(request: Request) -> list[Upload]:
    given = media_type(request)
    if given == MULTIPART:
        return await _read_form(request)
    if given.startswith("image/") or given == "application/octet-stream":
        return [Upload("picture", await request.body())]
    ways = "Send one as the body, with a type such as image/jpeg, or upload them in the multipart field 'file'."
    raise HTTPException(415, f"This model takes pictures. {ways}")


async def read_table_file(request: Request) -> Upload:
    given = media_type(request)
    if given == "text/csv":
        return Upload("The table", await request.body())
    if given != MULTIPART:
        raise HTTPException(
            415, f"Send rows as {JSON} or text/csv, or upload a CSV file in the multipart field 'file'."
        )
    uploads = await _read_form(request)
    if len(uploads) > 1:
        raise HTTPException(422, "Upload one table at a time.")
    return uploads[0]


async def _read_form(request: Request) -> list[Upload]:
    async with request.form(max_files=MOST_FILES) as form:
        files = [value for value in form.getlist("file") if isinstance(value, UploadFile)]
        if not files or len(files) < len(form.multi_items()):
            raise HTTPException(422, "Upload each file in a field called 'file', and send no other field.")
        return [Upload(file.filename or f"file {number}", await file.read()) for number, file in enumerate(files, 1)]


def parse_rows(body: bytes) -> pd.DataFrame:
    try:
        # pydantic parses twice as fast as the module json. PowerShell may send UTF-16.
        content = from_json(body.decode(json.detect_encoding(body)))
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid JSON: {str(error)[:200]}.") from None
    rows = content["rows"] if isinstance(content, dict) and content.keys() == {"rows"} else None
    if not (isinstance(rows, list) and set(map(type, rows)) == {dict} and rows[0]):
        raise HTTPException(422, f"Send {_ROWS_EXAMPLE}, with at least one row.")
    # A misspelt name would otherwise pass as a missing value.
    if len(set(map(len, rows))) > 1:
        raise _differing_columns(rows)
    try:
        columns = {name: _column(name, list(map(itemgetter(name), rows))) for name in rows[0]}
    except KeyError:
        raise _differing_columns(rows) from None
    return pd.DataFrame(columns, copy=False)


def _differing_columns(rows: Sequence[dict[str, object]]) -> HTTPException:
    number = next(number for number, row in enumerate(rows) if row.keys() != rows[0].keys())
    differing = listing(name[:60] for name in sorted(rows[number].keys() ^ rows[0].keys()))
    problem = f"Rows 0 and {number} differ in the columns {differing}."
    return HTTPException(422, f"{problem} Give every row the same columns, with null for a missing value.")


def _column(name: str, cells: list[object]) -> np.ndarray | pd.api.extensions.ExtensionArray | list[object]:
    types = set(map(type, cells))
    # pandas would find these two types itself, but slowly.
    if types == {float}:
        return np.array(cells, float)
    if types == {str}:
        return pd.array(pa.array(cells, pa.large_string()), "str")
    if types & {list, dict}:
        number = next(number for number, cell in enumerate(cells) if isinstance(cell, list | dict))
        raise HTTPException(422, f"Row {number}, column {name[:60]!r}: give one number or text, or null.")
    if int not in types:
        return cells
    # A float cannot hold a long code exactly, and a missing value makes the column floats. So it goes as text.
    return [str(cell) if isinstance(cell, int) and abs(cell) > 2**53 else cell for cell in cells]

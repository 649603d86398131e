"""A request's body as uploaded files or as rows. Nothing in it is ever taken for a path."""

import json
import re
from dataclasses import dataclass

import pandas as pd
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from thetakit.core.errors import listing

MOST_FILES = 100
# JSON can spell half of a surrogate pair, which is no text. In UTF-16 and -32, which have zero bytes, it is hidden.
_SURROGATE = re.compile(rb"\\u[dD]|\xed|\x00")
_ROWS_EXAMPLE = '{"rows": [{"column": value, ...}, ...]}'


@dataclass(frozen=True)
class Upload:
    # As the client called it. It is only ever shown.
    name: str
    content: bytes


async def read_uploads(request: Request) -> list[Upload]:
    async with request.form(max_files=MOST_FILES) as form:
        files = [value for value in form.getlist("file") if isinstance(value, UploadFile)]
        if not files or len(files) < len(form.multi_items()):
            raise HTTPException(422, "Upload each file in a field called 'file', and send no other field.")
        return [Upload(file.filename or f"file {number}", await file.read()) for number, file in enumerate(files, 1)]


def parse_rows(body: bytes) -> pd.DataFrame:
    try:
        content = json.loads(body)
        if _SURROGATE.search(body):
            json.dumps(content, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not valid JSON: {str(error)[:200]}.") from None
    rows = content["rows"] if isinstance(content, dict) and content.keys() == {"rows"} else None
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) and row for row in rows)):
        raise HTTPException(422, f"Send {_ROWS_EXAMPLE}, with at least one row.")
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
    return [str(cell) if isinstance(cell, int) and abs(cell) > 2**53 else cell for cell in cells]

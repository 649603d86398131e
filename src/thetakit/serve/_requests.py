"""A request's body as uploaded files or as rows. Nothing in it is ever taken for a path."""

import json
from dataclasses import dataclass

import pandas as pd
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from thetakit.core.errors import listing

MOST_FILES = 100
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
        # JSON can spell half of a surrogate pair, which is no text.
        json.dumps(content, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not valid JSON: {str(error)[:200]}.") from None
    rows = content["rows"] if isinstance(content, dict) and content.keys() == {"rows"} else None
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) and row for row in rows)):
        raise HTTPException(422, f"Send {_ROWS_EXAMPLE}, with at least one row.")
    for number, row in enumerate(rows):
        # A misspelt name would otherwise pass as a missing value.
        if differing := sorted(row.keys() ^ rows[0].keys()):
            problem = f"Rows 0 and {number} differ in the columns {listing(name[:60] for name in differing)}."
            raise HTTPException(422, f"{problem} Give every row the same columns, with null for a missing value.")
        for name, value in row.items():
            if isinstance(value, list | dict):
                raise HTTPException(422, f"Row {number}, column {name[:60]!r}: give one number or text, or null.")
            if isinstance(value, int) and abs(value) >= 2**63:
                row[name] = str(value)  # Too long for a column of integers, so it is read as a file's cell is.
    return pd.DataFrame(rows)

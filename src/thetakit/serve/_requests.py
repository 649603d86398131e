"""A request's body as uploaded files. Nothing in it is ever taken for a path."""

from dataclasses import dataclass

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

MOST_FILES = 100
MULTIPART, JSON = "multipart/form-data", "application/json"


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

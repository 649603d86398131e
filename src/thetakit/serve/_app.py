"""The routes."""

import os
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse, Response
from jinja2 import Template
from starlette.requests import ClientDisconnect

from thetakit import __version__
from thetakit.api.run import Run
from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.serve._guards import BodyLimit
from thetakit.serve._openapi import Health, predict_operation
from thetakit.serve._predictor import Predictor
from thetakit.serve._requests import parse_rows, read_uploads

MAX_UPLOAD_MB = 25.0
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src blob: data:"
)


def create_app(
    run: Run | str | os.PathLike[str],
    *,
    max_upload: float = MAX_UPLOAD_MB,
    min_confidence: float | None = None,
    threshold: str | float | None = None,
    threads: int | None = None,
) -> FastAPI:
    """The application for a run on images or on a table, to mount in a server of your own.

    `max_upload` is the largest request, in megabytes. The other keywords are those of `Run.predict`.
    """
    check_number("--max-upload", max_upload, above=0, at_most=10_000)
    check_number("--min-confidence", min_confidence, at_least=0, at_most=1, optional=True)
    check_number("--threads", threads, at_least=1, whole=True, optional=True)
    options: dict[str, Any] = {"min_confidence": min_confidence, "threshold": threshold, "threads": threads}
    run = run if isinstance(run, Run) else Run(run)
    predictor = Predictor(run, {name: value for name, value in options.items() if value is not None})
    predictor.warm_up()

    app = FastAPI(title="thetakit", summary=f"{run.model} on {run.kind}", version=__version__, redoc_url=None)
    app.add_middleware(BodyLimit, megabytes=max_upload)
    status = Health(status="ok", kind=run.kind, model=run.model, max_upload_mb=max_upload)
    template = Template(_resource("page.html"), autoescape=True)
    page = template.render(name=run.path.resolve().name, status=status, pictures=predictor.takes_pictures)
    script = _resource("page.js")

    @app.post("/predict", openapi_extra=predict_operation(predictor.takes_pictures, max_upload))
    async def predict(request: Request) -> JSONResponse:
        """One object for each row that `thetakit predict` would write."""
        try:
            return await _predict(predictor, request)
        except InputError as error:
            raise HTTPException(422, error.message) from None
        except ClientDisconnect:
            raise HTTPException(400, "The request was cut off.") from None

    @app.get("/health")
    async def health() -> Health:
        """Answers at once, even while a prediction runs."""
        return status

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return HTMLResponse(page.encode(errors="replace"), headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/page.js", include_in_schema=False)
    async def show_script() -> Response:
        return Response(script, media_type="text/javascript")

    return app


async def _predict(predictor: Predictor, request: Request) -> JSONResponse:
    """Whatever takes time runs in a thread, which leaves the server free to take other requests."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "multipart/form-data":
        uploads = await read_uploads(request)
        return await run_in_threadpool(lambda: JSONResponse(predictor.files(uploads)))
    if predictor.takes_pictures:
        raise HTTPException(415, "This model takes pictures. Upload them as multipart/form-data, in the field 'file'.")
    if media_type != "application/json":
        raise HTTPException(415, "Send rows as application/json, or upload a CSV file in the multipart field 'file'.")
    body = await request.body()
    return await run_in_threadpool(lambda: JSONResponse(predictor.rows(parse_rows(body))))


def _resource(name: str) -> str:
    return (files("thetakit.serve") / name).read_text(encoding="utf-8")

"""The routes."""

import os
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from jinja2 import Template
from starlette.requests import ClientDisconnect

from thetakit import __version__
from thetakit.api.run import Run
from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, warn
from thetakit.core.progress import say
from thetakit.serve._openapi import Health, predict_operation
from thetakit.serve._predictor import Predictor
from thetakit.serve._requests import parse_rows, read_uploads
from thetakit.serve.guards import UploadLimits, host_name, is_loopback
from thetakit.serve.hosting import add_page, listen, run_server, url_of

MAX_UPLOAD_MB = 25.0


def serve(
    run: Run | str | os.PathLike[str],
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    allow_host: str | Sequence[str] = (),
    **options: Any,
) -> None:
    """Answer requests until Ctrl-C. Port 0 takes any free one. `options` are those of `create_app`.

    `allow_host` gives the names under which clients reach the server, such as that of a reverse proxy.
    """
    names = {_allowed_name(name) for name in ([allow_host] if isinstance(allow_host, str) else allow_host)}
    with listen(host, port) as listener:
        app = create_app(run, **options)
        is_private = is_loopback(listener.getsockname()[0])
        if not is_private:
            warn("open-server", f"Anyone who can reach {host} can use the model: the server has no passwords.")
        say(f"Serving at {url_of(listener)} until Ctrl-C.")
        hosts = names | {host.lower()} if is_private or names else None
        run_server(app, listener, hosts, "To allow that name, start it with --allow-host NAME.")


def _allowed_name(given: str) -> str:
    """People also paste a whole address."""
    name = host_name(given.strip().rpartition("://")[2])
    if not re.fullmatch(r"[\w:-]+(\.[\w-]+)*", name):
        raise InputError(f"--allow-host takes one whole name each time, such as models.example.org, not {given!r}.")
    # Browsers send a name in another script as Punycode.
    return name if name.isascii() else name.encode("idna").decode()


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
    app.add_middleware(UploadLimits, megabytes=max_upload)
    status = Health(status="ok", kind=run.kind, model=run.model, max_upload_mb=max_upload)
    template = Template(_resource("page.html"), autoescape=True)
    page = template.render(name=run.path.resolve().name, status=status, pictures=predictor.takes_pictures)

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

    add_page(app, page, "thetakit.serve")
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

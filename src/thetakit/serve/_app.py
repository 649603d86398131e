"""The routes for a run, and the function that serves them."""

import os
import re
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from typing import Literal, TypedDict, Unpack

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from jinja2 import Template
from starlette.requests import ClientDisconnect

from thetakit import __version__
from thetakit.api.run import Run, contents, predicting_model, with_threshold
from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, warn
from thetakit.core.progress import say
from thetakit.io.images.decoder import MAX_PICTURE_PIXELS
from thetakit.serve import _openapi
from thetakit.serve._openapi import Health
from thetakit.serve._predictors import PicturePredictor, RowPredictor, TablePredictor
from thetakit.serve._requests import JSON, media_type, read_pictures, read_table_file
from thetakit.serve.guards import UploadLimits, host_name, is_loopback
from thetakit.serve.hosting import add_page, listen, run_server, url_of

Format = Literal["json", "csv"]


class AppOptions(TypedDict, total=False):
    max_upload: float
    max_megapixels: float
    min_confidence: float | None
    threshold: str | float | None
    positive: str | None
    threads: int | None


def serve(
    run: Run | str | os.PathLike[str],
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    allow_host: str | Sequence[str] = (),
    **options: Unpack[AppOptions],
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


def create_app(
    run: Run | str | os.PathLike[str],
    *,
    max_upload: float = 25.0,
    max_megapixels: float = 64.0,
    min_confidence: float | None = None,
    threshold: str | float | None = None,
    positive: str | None = None,
    threads: int | None = None,
) -> FastAPI:
    """The application for a run on images, on a table or on series to forecast, to mount in a server of your own.

    `max_upload` is the largest request, in megabytes, and `max_megapixels` the largest picture. The other keywords
    are those of `Run.predict`.
    """
    check_number("--max-upload", max_upload, above=0, at_most=10_000)
    check_number("--max-megapixels", max_megapixels, above=0, at_most=MAX_PICTURE_PIXELS // 10**6)
    check_number("--min-confidence", min_confidence, at_least=0, at_most=1, optional=True)
    check_number("--threads", threads, at_least=1, whole=True, optional=True)
    run = run if isinstance(run, Run) else Run(run)
    if run.kind not in ("images", "table", "forecast"):
        raise InputError(
            f"Only forecasters and runs on images and tables can be served, and {run.path} is a run on {run.kind}."
        )
    if threshold is not None:
        run = with_threshold(run, threshold, positive)
    elif positive is not None:
        raise InputError("--positive names the class that --threshold decides for. Add --threshold, or leave it out.")
    status = _status(run, max_upload, min_confidence)

    app = FastAPI(title="thetakit", summary=f"{run.model} on {run.kind}", version=__version__, redoc_url=None)
    app.add_middleware(UploadLimits, megabytes=max_upload)
    if run.kind == "images":
        status.max_megapixels = max_megapixels
        _add_picture_routes(app, PicturePredictor(run, min_confidence, threads, max_megapixels), max_upload)
    elif run.kind == "forecast":
        _add_table_route(app, RowPredictor(run, min_confidence, threads), max_upload)
    else:
        predictor = TablePredictor(run, min_confidence, threads)
        status.columns = predictor.columns
        _add_table_route(app, predictor, max_upload)

    @app.get("/health", response_model_exclude_none=True)
    async def health() -> Health:
        """Answers at once, even while a prediction runs."""
        return status

    @app.exception_handler(InputError)
    async def refuse(request: Request, error: InputError) -> Response:
        return JSONResponse({"detail": error.message}, 422)

    @app.exception_handler(ClientDisconnect)
    async def give_up(request: Request, error: ClientDisconnect) -> Response:
        return JSONResponse({"detail": "The request was cut off."}, 400)

    template = Template((files("thetakit.serve") / "page.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(name=run.path.resolve().name, status=status, json=status.model_dump_json())
    add_page(app, page, "thetakit.serve")
    return app


def _add_picture_routes(app: FastAPI, predictor: PicturePredictor, max_upload: float) -> None:
    @app.post("/predict", openapi_extra=_openapi.predict_pictures(max_upload))
    async def predict(request: Request, format: Format = "json") -> Response:
        """One object for each row that `thetakit predict` would write."""
        uploads = await read_pictures(request)
        answer = await predictor.in_turn(lambda: predictor.files(uploads))
        return answer.as_csv() if format == "csv" else answer.as_json()

    @app.post("/explain", response_class=Response, openapi_extra=_openapi.explain_picture(max_upload))
    async def explain(request: Request) -> Response:
        """The picture under a map of the evidence for its prediction, as `thetakit explain` draws it."""
        upload, *others = await read_pictures(request)
        if others:
            raise InputError("Send one picture at a time to /explain.")
        return Response(await predictor.in_turn(lambda: predictor.evidence(upload)), media_type="image/png")


def _add_table_route(app: FastAPI, predictor: RowPredictor, max_upload: float) -> None:
    @app.post("/predict", openapi_extra=_openapi.predict_table(max_upload))
    async def predict(request: Request, inputs: bool = False, format: Format = "json") -> Response:
        """One object for each row that `thetakit predict` would write. `inputs` adds the table's own columns."""
        if media_type(request) == JSON:
            work = predictor.queued(await request.body(), inputs)
        else:
            work = partial(predictor.file, await read_table_file(request), inputs)

        def respond() -> Response:
            answer = work()
            return answer.as_csv() if format == "csv" else answer.as_json(with_columns=inputs)

        return await predictor.in_turn(respond)


def _status(run: Run, max_upload: float, min_confidence: float | None) -> Health:
    record, model = contents(run).record, predicting_model(run)
    if min_confidence is not None and not model.classifies:
        raise InputError("--min-confidence needs confidences, which this model does not give. Leave it out.")
    classes = None
    if model.classifies:
        names = record.details.labels if record.task == "multilabel" else model.classes
        classes = [str(name) for name in names]
    return Health(
        kind=run.kind,
        model=run.model,
        task=record.task,
        classes=classes,
        positive=record.decision.positive,
        threshold=record.decision.threshold,
        min_confidence=min_confidence,
        max_upload_mb=max_upload,
    )


def _allowed_name(given: str) -> str:
    """People also paste a whole address."""
    name = host_name(given.strip().rpartition("://")[2])
    if not re.fullmatch(r"[\w:-]{1,63}(\.[\w-]{1,63})*", name):
        raise InputError(f"--allow-host takes one whole name each time, such as models.example.org, not {given!r}.")
    # Browsers send a name in another script as Punycode.
    return name if name.isascii() else name.encode("idna").decode()

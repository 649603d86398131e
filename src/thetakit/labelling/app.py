"""The routes of the labelling page."""

import io
from collections import Counter
from importlib.resources import files
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from pydantic import BaseModel

from thetakit.core.errors import InputError
from thetakit.io.images.picture import read_picture
from thetakit.io.images.source import shown
from thetakit.labelling import screens
from thetakit.labelling.background import problem_of
from thetakit.labelling.embedding import BackgroundEmbedding
from thetakit.labelling.score import FEWEST_CHECKS, score_of
from thetakit.labelling.screens import Card, Screen
from thetakit.labelling.session import Saved, Session
from thetakit.labelling.training import UNLABELLED_PREDICTIONS, Result, Training
from thetakit.serve.guards import UploadLimits
from thetakit.serve.hosting import add_page

MAX_SCREENFUL = 1000
_MAX_REQUEST_MB = 25
_JPEG_QUALITY = 90

Count = Annotated[int, Query(ge=1, le=MAX_SCREENFUL)]


class NewLabels(BaseModel, coerce_numbers_to_str=True):
    labels: dict[str, str | None]
    shown: dict[str, tuple[str, str]] | None = None
    reviewed: bool = False


class NewStatus(BaseModel):
    status: Literal["skipped", "excluded", "kept"]
    shown: dict[str, tuple[str, str]]


class ClassChange(BaseModel):
    name: str
    new_name: str = ""


class Ids(BaseModel):
    ids: list[str]


class Ticket(BaseModel):
    ticket: str


def create_app(session: Session, embedding: BackgroundEmbedding, training: Training, notices: list[str]) -> FastAPI:
    async def refuse_another_pile(x_pile: Annotated[str, Header()] = "") -> None:
        """A tab may outlive its command, and the next one at this address may have other photos of the same names."""
        if x_pile and x_pile != session.pile.identity:
            raise HTTPException(409, "This address now serves other pictures. Reload the page.")

    app = FastAPI(openapi_url=None, dependencies=[Depends(refuse_another_pile)])
    app.add_middleware(UploadLimits, megabytes=_MAX_REQUEST_MB)
    add_page(app, (files("thetakit.labelling") / "page.html").read_text(encoding="utf-8"), "thetakit.labelling")
    app.include_router(_state_routes(session, embedding, training, notices), prefix="/api")
    app.include_router(_picture_routes(session, embedding), prefix="/api")
    app.include_router(_change_routes(session), prefix="/api")
    app.include_router(_training_routes(training))

    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    def tell_the_cause(request: Request, error: InputError | OSError) -> Response:
        return JSONResponse({"detail": problem_of(error)}, 422 if isinstance(error, InputError) else 507)

    return app


def _state_routes(
    session: Session, embedding: BackgroundEmbedding, training: Training, notices: list[str]
) -> APIRouter:
    routes, pile = APIRouter(), session.pile
    shape = pile.source.natural_shape()

    @routes.get("/state", response_model=None)
    def state() -> dict[str, object]:
        now = session.snapshot()
        counts, checks = Counter(now.codes.tolist()), Counter(now.codes[now.in_check_set].tolist())
        return {
            "name": shown(pile.data.resolve().name),
            "pile": pile.identity,
            "file": shown(pile.labels_file),
            "aspect": shape.width / shape.height,
            "revision": now.revision,
            "total": int((now.labelled | ~now.features.unreadable).sum()),
            "labelled": int(now.labelled.sum()),
            "skipped": int((now.statuses == "skipped").sum()),
            "excluded": int((now.statuses == "excluded").sum()),
            "classes": [
                {"name": name, "count": counts[code], "checks": checks[code]} for code, name in enumerate(now.classes)
            ],
            "notices": [*notices, *embedding.notices],
            "embedding": embedding.progress,
            "training": training.state,
            "train_command": training.command,
        }

    @routes.get("/score", response_model=None)
    def score() -> dict[str, object]:
        now = session.snapshot()
        return {"score": score_of(now), "checks": len(now.check_rows), "checks_needed": FEWEST_CHECKS}

    return routes


def _picture_routes(session: Session, embedding: BackgroundEmbedding) -> APIRouter:
    routes, source = APIRouter(), session.pile.source

    @routes.get("/screen")
    def screen(n: Count = 20, order: screens.Order = "useful") -> Screen:
        embedding.wait_for_a_start()
        return screens.next_screen(session.snapshot(), n, order)

    @routes.get("/next")
    def next_pictures(n: Count = 20) -> dict[str, list[dict[str, str | None]]]:
        return {"pictures": [{"id": card.id, "suggested": card.suggested} for card in screen(n).cards]}

    @routes.get("/review")
    def review(n: Count = 20) -> Screen:
        return screens.review_screen(session.snapshot(), n)

    @routes.get("/browse")
    def browse(
        n: Count = 20,
        start: Annotated[int, Query(ge=0)] = 0,
        show: screens.Shown = "all",
        label: str = "",
        search: str = "",
    ) -> Screen:
        return screens.browse_screen(session.snapshot(), n, start, show, label, search)

    @routes.get("/alike")
    def alike(id: str, n: Count = 20) -> Screen:
        return screens.look_alikes_screen(session.snapshot(), n, session.rows_of([id])[0])

    @routes.post("/cards")
    def cards(asked: Ids) -> dict[str, list[Card]]:
        return {"cards": session.cards(asked.ids)}

    @routes.get("/picture")
    def picture(id: str, side: Annotated[int, Query(ge=16, le=4096)] = 512) -> Response:
        """Decoded and encoded anew, so that a browser shows any format, and never gets a file as it is."""
        if id not in session.pile.row_of:
            raise HTTPException(404, "There is no picture with that id.")
        image = read_picture(source.found.inputs[session.pile.row_of[id]], side, source.decoding)
        image.thumbnail((side, side))
        content = io.BytesIO()
        image.save(content, "JPEG", quality=_JPEG_QUALITY)
        # On another day, this address may mean another photo.
        return Response(content.getvalue(), media_type="image/jpeg", headers={"Cache-Control": "no-store"})

    return routes


def _change_routes(session: Session) -> APIRouter:
    """Each answers only once its change is on disk."""
    routes = APIRouter()

    @routes.post("/labels")
    def set_labels(asked: NewLabels) -> Saved:
        return session.set_labels(asked.labels, asked.shown, asked.reviewed)

    @routes.post("/status")
    def set_status(asked: NewStatus) -> Saved:
        return session.set_status(asked.status, asked.shown)

    @routes.post("/classes")
    def add_class(asked: ClassChange) -> Ticket:
        with session.store() as store:
            return Ticket(ticket=store.add_class(asked.name))

    @routes.post("/classes/rename")
    def rename_class(asked: ClassChange) -> Ticket:
        with session.store() as store:
            return Ticket(ticket=store.rename_class(asked.name, asked.new_name))

    @routes.post("/classes/remove")
    def remove_class(asked: ClassChange) -> Ticket:
        with session.store() as store:
            return Ticket(ticket=store.remove_class(asked.name))

    @routes.post("/undo")
    def undo(asked: Ticket) -> dict[str, bool]:
        with session.store() as store:
            return {"undone": store.undo(asked.ticket)}

    return routes


def _training_routes(training: Training) -> APIRouter:
    routes = APIRouter()

    def result() -> Result:
        if training.state.result is None:
            raise HTTPException(404, "No model has been trained here yet.")
        return training.state.result

    @routes.post("/api/train")
    def train() -> dict[str, str]:
        training.start()
        return {"stage": training.state.stage}

    @routes.get("/run/report")
    def report() -> Response:
        return Response(result().report.read_bytes(), media_type="text/html")

    @routes.get("/run/predictions")
    def predictions() -> Response:
        if not result().predicted:
            raise HTTPException(404, "Every picture has a label, so none was predicted.")
        return FileResponse(result().folder / UNLABELLED_PREDICTIONS, filename=UNLABELLED_PREDICTIONS)

    return routes

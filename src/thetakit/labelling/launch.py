"""The command `label`, from the person's arguments to a page that is served."""

import os
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from thetakit.core.errors import InputError
from thetakit.core.progress import say, showing_progress
from thetakit.core.scratch import is_locked
from thetakit.core.threads import thread_budget
from thetakit.io.images.archives import ARCHIVE_SUFFIXES
from thetakit.io.images.request import Request
from thetakit.io.images.source import shown
from thetakit.io.options import TABLE_OPTIONS, ReadOptions
from thetakit.labelling.app import create_app
from thetakit.labelling.embedding import BackgroundEmbedding
from thetakit.labelling.pile import load_labels, open_pile
from thetakit.labelling.session import Session
from thetakit.labelling.store import LabelStore
from thetakit.labelling.training import Training
from thetakit.runs.destination import check_not_read_only, held
from thetakit.serve.hosting import listen, run_server, url_of

_READING_OPTIONS = (*TABLE_OPTIONS, "label_separator", "label_pattern", "pictures", "ignore", "subfolders")


@dataclass(frozen=True)
class Labelling:
    app: FastAPI
    session: Session
    embedding: BackgroundEmbedding
    training: Training


def label(
    data: str | os.PathLike[str],
    *,
    labels: str | os.PathLike[str] | None = None,
    classes: str | Sequence[str] = (),
    port: int = 8765,
    browser: bool = False,
    target: str | None = None,
    group: str | None = None,
    backbone: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    **reading: Any,
) -> Path:
    """Serve a page for labelling pictures, on this machine only, until Ctrl-C. Returns the file of labels.

    `data` is a folder of pictures, class folders, or a table that is partly labelled. `labels` defaults to labels.csv
    in that folder, or beside that table. Port 0 takes any free one, and `browser` opens the page.
    """
    options = ReadOptions.of(reading)
    options.refuse_all_but(_READING_OPTIONS, "labelling")
    names = classes.split(",") if isinstance(classes, str) else list(map(str, classes))
    with (
        showing_progress(),
        thread_budget(threads),
        opened(Path(data), labels, names, Request(options, target, group), backbone) as labelling,
        listen("127.0.0.1", port) as listener,
        labelling.embedding.running(),
    ):
        file = labelling.session.pile.labels_file
        say(f"Label at {url_of(listener)} until Ctrl-C. Every change is saved in {shown(file)}.")
        if browser:
            webbrowser.open(url_of(listener))
        run_server(labelling.app, listener)
        if file.exists():
            say(f"To train on the labels, run: {labelling.training.command}")
    return file


@contextmanager
def opened(
    data: Path,
    labels: str | os.PathLike[str] | None,
    classes: Sequence[str],
    request: Request,
    backbone: str | os.PathLike[str] | None,
) -> Iterator[Labelling]:
    """The application, with its file held against other commands. Nothing is embedded or served yet."""
    file = _labels_file(data, labels)
    data = file if data.is_file() and file.is_file() and data.samefile(file) else data
    backbone = None if backbone is None else str(backbone)
    with ExitStack() as stack:
        _hold(file, stack)
        store = LabelStore(file, request.options.encoding)
        pile = open_pile(data, file, request, has_classes=bool(classes or store.classes))
        notices = load_labels(pile, store, classes)
        session = Session(pile, store)
        # The default file would change how its folder is read, so it is not made for a mere look.
        if labels is not None or notices:
            session.settle(write=True)
        now = session.snapshot()
        say(f"Found {len(pile):,} pictures, of which {now.labelled.sum():,} have a label.")
        for notice in notices:
            say(notice)
        embedding = BackgroundEmbedding(session, backbone)
        training = Training(session, embedding.ended, request.group, backbone)
        yield Labelling(create_app(session, embedding, training, notices), session, embedding, training)


def _labels_file(data: Path, labels: str | os.PathLike[str] | None) -> Path:
    if not data.exists():
        raise InputError(f"{shown(data)} does not exist. Give a folder of pictures, or a table of their paths.")
    if data.is_file() and data.name.casefold().endswith(ARCHIVE_SUFFIXES):
        raise InputError(f"{shown(data)} is an archive, and the labels name files. Unpack it, and give its folder.")
    if labels is None:
        return (data if data.is_dir() else data.parent) / "labels.csv"
    file = Path(labels)
    if file.suffix.casefold() != ".csv" or (file.exists() and not file.is_file()):
        raise InputError(f"--labels names {shown(file)}, and needs a file whose name ends in .csv.")
    return file


def _hold(file: Path, stack: ExitStack) -> None:
    if is_locked(file):
        raise InputError(
            f"Another command is using {shown(file)}. Go on in the page that it serves, or stop it, or name another "
            "file with --labels FILE.csv."
        )
    try:
        stack.enter_context(held(file))
        check_not_read_only(file)
    except InputError as error:
        raise InputError(f"{error.message} --labels FILE.csv says where the labels go.") from None

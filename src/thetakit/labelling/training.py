"""The page's button that trains a run on the labels, and predicts the pictures that have none."""

import shlex
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from thetakit.core.errors import InputError, recorded_warnings
from thetakit.core.wording import metric_value
from thetakit.io.images.source import shown
from thetakit.labelling.background import in_background
from thetakit.labelling.session import Session
from thetakit.pipeline.options import TrainOptions
from thetakit.runs.tables import write_table

# Beside the run's own predictions.csv, which holds the check set.
UNLABELLED_PREDICTIONS = "unlabelled-predictions.csv"


@dataclass(frozen=True)
class Result:
    folder: Path
    report: Path
    verdict: str
    warnings: list[str]
    # How many unlabelled pictures have a prediction.
    predicted: int


@dataclass(frozen=True)
class TrainingState:
    stage: Literal["idle", "running", "done", "failed"] = "idle"
    result: Result | None = None
    problem: str | None = None


class Training:
    """`embedded` is set once the embedding has ended, so that no picture is embedded twice."""

    def __init__(self, session: Session, embedded: threading.Event, group: str | None, backbone: str | None) -> None:
        self._session, self._embedded, self._group = session, embedded, group
        self._settings = {} if backbone is None else {"backbone": backbone}
        self._lock = threading.Lock()
        self.state = TrainingState()

    @property
    def command(self) -> str:
        """What trains the same run from a terminal."""
        words = ["thetakit", "train", "images", shown(self._session.pile.labels_file)]
        words += ["--group", self._group] if self._group else []
        return shlex.join([*words, *(f"--set={name}={value}" for name, value in self._settings.items())])

    def start(self) -> None:
        with self._lock:
            if self.state.stage != "running":
                self.state = TrainingState("running")
                in_background(self._train, self._fail)

    def _fail(self, problem: str) -> None:
        self.state = TrainingState("failed", problem=problem)

    def _train(self) -> None:
        from thetakit.api.training import train_images

        self._embedded.wait()
        self._session.settle(write=True)
        now, pile = self._session.snapshot(), self._session.pile
        if len(np.unique(now.codes[now.labelled & ~now.in_check_set])) < 2:
            raise InputError("Training needs pictures of two classes outside the check set. Label some more.")
        with recorded_warnings() as warnings:
            folder = TrainOptions().destination(pile.data)
            run = train_images(pile.labels_file, out=folder, group=self._group, settings=self._settings)
        rows = np.flatnonzero(~now.labelled & (now.statuses != "excluded") & ~now.features.unreadable)
        if len(rows):
            table = run.predict(pile.source.found.inputs[rows])
            id_of = {str(pile.source.found.inputs[row]): pile.ids[row] for row in rows}
            write_table(table.assign(id=table["id"].map(id_of)), run.path / UNLABELLED_PREDICTIONS)
        accuracy = run.metrics["accuracy"]
        value, low, high = (metric_value("accuracy", accuracy[name]) for name in ("value", "low", "high"))
        verdict = f"Its accuracy on the test pictures is {value}, with a 95% interval from {low} to {high}."
        messages = [warning["message"] for warning in warnings]
        self.state = TrainingState("done", Result(run.path, run.report_path, verdict, messages, len(rows)))

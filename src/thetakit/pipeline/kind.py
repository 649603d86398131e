"""How one sort of data is read, scored, shown and exported."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd

from thetakit.core.errors import InputError, listing, unknown_name
from thetakit.evaluation.models import Model, ModelSpec, Task
from thetakit.io.options import ReadOptions
from thetakit.runs.record import Artefacts, Details, RunRecord, SavedRun

if TYPE_CHECKING:
    from thetakit.evaluation.evaluator import Evaluator
    from thetakit.pipeline.job import Job
    from thetakit.pipeline.options import TrainOptions
    from thetakit.report.blocks import Section, Table

# A dataclass of the flags that only this kind's training takes.
Request = TypeVar("Request")


@dataclass(frozen=True, eq=False)
class OpenRun(Generic[Details, Artefacts]):
    """A saved run with its model ready to predict."""

    path: Path
    saved: SavedRun[Details, Artefacts]
    model: Model

    @property
    def record(self) -> RunRecord[Details]:
        return self.saved.record

    @property
    def details(self) -> Details:
        return self.saved.record.details

    @property
    def artefacts(self) -> Artefacts:
        return self.saved.artefacts


class Kind(ABC, Generic[Request, Details, Artefacts]):
    """`predict` loads a kind's module, so its methods import what only training, reports or export need."""

    name: str
    models: Mapping[str, ModelSpec]
    details_type: type[Details]
    artefacts_type: type[Artefacts]
    # The fields of ReadOptions that apply to this kind's files.
    reading_options: Collection[str] = ()
    # The commands that a run of this kind takes, each with the options that it has beside the reading options.
    commands: Mapping[str, Collection[str]]
    export_suffix = ".onnx"

    def model(self, name: str, task: Task | None = None) -> ModelSpec:
        """A run names its model only through here, so it cannot ask for any other import."""
        if name not in self.models:
            raise unknown_name(f"model for {self.name} called", name, ["auto", *self.models])
        if task is not None and task not in self.models[name].constructors:
            able = [other.name for other in self.models.values() if task in other.constructors]
            raise InputError(f"The model {name} cannot do {task}, which this data needs. Choose from {listing(able)}.")
        return self.models[name]

    @abstractmethod
    def read(self, data: Any, request: Request, options: "TrainOptions") -> "Job[Details, Artefacts]":
        """Read the training data, and any --test data."""

    @abstractmethod
    def evaluator(self, record: RunRecord[Details]) -> "Evaluator":
        """One that measures the run's held-out predictions as training did."""

    @abstractmethod
    def predict(
        self, run: OpenRun[Details, Artefacts], data: Any, reading: ReadOptions, **options: Any
    ) -> Iterable[pd.DataFrame]:
        """The predictions, in batches. Where a DataFrame has a row for each sample, they keep its index."""

    @abstractmethod
    def evaluate(
        self, run: OpenRun[Details, Artefacts], data: Any, reading: ReadOptions, *, report: bool, **options: Any
    ) -> SavedRun[Details, Artefacts]:
        """The run as it would be with `data` as its test set. `report` says whether a report will be drawn of it."""

    @abstractmethod
    def sections(self, run: SavedRun[Details, Artefacts]) -> list["Section"]:
        """The report, below its verdict."""

    def public_estimator(self, model: Model) -> Any:
        """What `Run.estimator` gives."""
        return model.estimator

    def facts(self, run: SavedRun[Details, Artefacts]) -> list[str]:
        """Short phrases for the line below the report's title."""
        return []

    def advice(self, run: SavedRun[Details, Artefacts]) -> str | None:
        """One sentence on what to do next, where the kind knows better than the run's warnings would tell."""
        return None

    def summary(self, run: SavedRun[Details, Artefacts]) -> dict[str, Any]:
        """What `--json` prints beside the keys that every run has."""
        return {}

    def printed_tables(self, run: SavedRun[Details, Artefacts], options: Mapping[str, Any]) -> list["Table"]:
        """What the command `evaluate` prints below the scores, given the `options` that it was called with."""
        return []

    def tables(self, run: SavedRun[Details, Artefacts]) -> dict[str, pd.DataFrame]:
        """More files for the run folder, by name."""
        return {}

    def export(self, run: OpenRun[Details, Artefacts], portable: bool) -> tuple[bytes, dict[str, Any]]:
        """The file's content, and facts about it as JSON. A `portable` ONNX file takes and gives only numbers."""
        raise self.refusal("export")

    def recommend(
        self, run: OpenRun[Details, Artefacts], data: Any, reading: ReadOptions, **options: Any
    ) -> pd.DataFrame:
        raise self.refusal("recommend")

    def explain(
        self, run: OpenRun[Details, Artefacts], data: Any, reading: ReadOptions, **options: Any
    ) -> pd.DataFrame:
        raise self.refusal("explain")

    def suggest(
        self, run: OpenRun[Details, Artefacts], data: Any, reading: ReadOptions, **options: Any
    ) -> pd.DataFrame:
        raise self.refusal("suggest")

    def refusal(self, command: str) -> InputError:
        return InputError(f"This run was trained on {self.name}, so `{command}` does not apply to it.")

"""Sequences as a kind of data."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd

from thetakit.evaluation.models import Abilities, ModelSpec, lazily
from thetakit.evaluation.predictions import prediction_table
from thetakit.io.options import TABLE_OPTIONS, ReadOptions
from thetakit.io.sequences.layouts import SequenceData, read_new_sequences
from thetakit.kinds.sequences.record import (
    OpenSequenceRun,
    SavedSequenceRun,
    SequenceArtefacts,
    SequenceDetails,
    SequenceRequest,
)
from thetakit.pipeline.kind import Kind
from thetakit.runs.record import RunRecord

if TYPE_CHECKING:
    from thetakit.evaluation.evaluator import Evaluator
    from thetakit.kinds.sequences.training import SequenceJob
    from thetakit.pipeline.options import TrainOptions
    from thetakit.report.blocks import Section


def _recurrent(name: str, summary: str) -> ModelSpec:
    abilities = Abilities(validation=True, budget=True, device=True, ranks="shared", checkpoints=True)
    constructor = lazily("thetakit.neural:SequenceClassifier")
    return ModelSpec(name, summary, {"classification": constructor}, abilities, {"model": name}, needs_torch=True)


MODELS = {
    "rocket": ModelSpec(
        "rocket",
        "Random convolutions and a linear head, the default for recordings.",
        {"classification": lazily("thetakit.linear:RocketClassifier")},
        Abilities(folds=5, out_of_fold=True, budget=True),
    ),
    "ngrams": ModelSpec(
        "ngrams",
        "Logistic regression on words, pairs of words and parts of words, the default for texts.",
        {"classification": lazily("thetakit.linear:NgramClassifier")},
        Abilities(folds=5, out_of_fold=True, calibrated=True),
        settings=("alpha", "letter_case", "class_weight", "random_state"),
    ),
    "gru": _recurrent("gru", "Gated recurrent network."),
    "lstm": _recurrent("lstm", "Long short-term memory network."),
    "rnn": _recurrent("rnn", "The plain recurrent network. It forgets quickly."),
}


class SequenceKind(Kind[SequenceRequest, SequenceDetails, SequenceArtefacts]):
    name = "sequences"
    models = MODELS
    details_type = SequenceDetails
    artefacts_type = SequenceArtefacts
    reading_options = TABLE_OPTIONS
    commands = {"predict": ("min_confidence",), "evaluate": ()}  # noqa: RUF012

    def read(self, data: SequenceData, request: SequenceRequest, options: "TrainOptions") -> "SequenceJob":
        from thetakit.kinds.sequences.training import read_job

        return read_job(data, request, options, self.model)

    def evaluator(self, record: RunRecord[SequenceDetails]) -> "Evaluator":
        from thetakit.pipeline.scoring import class_evaluator

        return class_evaluator(record)

    def predict(
        self, run: OpenSequenceRun, data: SequenceData, reading: ReadOptions, **options: Any
    ) -> Iterable[pd.DataFrame]:
        schema = run.details.schema
        dataset = read_new_sequences(data, schema, reading)
        table = prediction_table(dataset.ids, run.model.predict(dataset), run.record.label_type, **options)
        if isinstance(data, pd.DataFrame) and schema.roles.text is not None:
            table.index = data.index
        return [table]

    def evaluate(
        self, run: OpenSequenceRun, data: SequenceData, reading: ReadOptions, *, report: bool, **options: Any
    ) -> SavedSequenceRun:
        from thetakit.kinds.sequences.training import evaluate

        return evaluate(run, data, reading)

    def sections(self, run: SavedSequenceRun) -> list["Section"]:
        from thetakit.kinds.sequences.report import sections

        return sections(run)

    def export(self, run: OpenSequenceRun, portable: bool) -> tuple[bytes, dict[str, Any]]:
        from thetakit.kinds.sequences.export import to_onnx

        return to_onnx(run, portable)

"""Dated series as a kind of data."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd

from thetakit.evaluation.models import Abilities, ModelSpec, lazily
from thetakit.io.options import SERIES_OPTIONS, TABLE_OPTIONS, ReadOptions
from thetakit.kinds.forecast.record import (
    ForecastArtefacts,
    ForecastDetails,
    ForecastRequest,
    OpenForecastRun,
    SavedForecastRun,
)
from thetakit.pipeline.kind import Kind
from thetakit.runs.record import RunRecord

if TYPE_CHECKING:
    from thetakit.evaluation.evaluator import Evaluator
    from thetakit.kinds.forecast.training import ForecastJob
    from thetakit.pipeline.options import TrainOptions
    from thetakit.report.blocks import Section


def _with_network(name: str, network: str) -> ModelSpec:
    abilities = Abilities(validation=True, refit=True, budget=True, device=True, ranks="shared", checkpoints=True)
    summary = f"The ensemble with {network} as a fourth member."
    constructor = lazily("thetakit.neural:Forecaster")
    return ModelSpec(name, summary, {"regression": constructor}, abilities, {"model": name}, needs_torch=True)


MODELS = {
    "ensemble": ModelSpec(
        "ensemble",
        "Exponential smoothing, Theta and a linear autoregression, combined.",
        {"regression": lazily("thetakit.forecasting:EnsembleForecaster")},
        Abilities(validation=True, refit=True),
    ),
    "gru": _with_network("gru", "a gated recurrent network"),
    "lstm": _with_network("lstm", "an LSTM"),
    "rnn": _with_network("rnn", "a plain recurrent network"),
}


class ForecastKind(Kind[ForecastRequest, ForecastDetails, ForecastArtefacts]):
    name = "forecast"
    models = MODELS
    details_type = ForecastDetails
    artefacts_type = ForecastArtefacts
    reading_options = (*TABLE_OPTIONS, *SERIES_OPTIONS)
    commands = {"predict": (), "evaluate": ()}  # noqa: RUF012

    def read(self, data: Any, request: ForecastRequest, options: "TrainOptions") -> "ForecastJob":
        from thetakit.kinds.forecast.training import auto_model, read_job

        name = auto_model(options) if options.model == "auto" else options.model
        return read_job(data, request, options, self.model(name))

    def evaluator(self, record: RunRecord[ForecastDetails]) -> "Evaluator":
        from thetakit.kinds.forecast.scoring import evaluator_of

        return evaluator_of(record.details, record.settings["coverage"])

    def predict(self, run: OpenForecastRun, data: Any, reading: ReadOptions, **options: Any) -> Iterable[pd.DataFrame]:
        """Continue the series in `data`; with None, those that the run was given."""
        from thetakit.kinds.forecast.predicting import predict

        return [predict(run, data, reading)]

    def evaluate(
        self, run: OpenForecastRun, data: Any, reading: ReadOptions, *, report: bool, **options: Any
    ) -> SavedForecastRun:
        from thetakit.kinds.forecast.scoring import evaluate

        return evaluate(run, data, reading, report=report)

    def sections(self, run: SavedForecastRun) -> list["Section"]:
        from thetakit.kinds.forecast.report import sections

        return sections(run)

    def advice(self, run: SavedForecastRun) -> str | None:
        if any(warning.code == "narrow-bands" for warning in run.record.warnings):
            return (
                "Its prediction intervals were too narrow in the test period, so plan for larger errors than they show."
            )
        return "Give thetakit predict the latest data to get the next forecast."

    def summary(self, run: SavedForecastRun) -> dict[str, Any]:
        from thetakit.kinds.forecast.scoring import by_series

        details, test = run.record.details, run.samples.test
        summary = {"series": details.series_count, "season": details.season, "weights": details.weights}
        if test is not None and "series" in test.extras:
            return summary | {"worst_series": by_series(test).head(10).to_dict("records")}
        return summary

    def tables(self, run: SavedForecastRun) -> dict[str, pd.DataFrame]:
        from thetakit.kinds.forecast.scoring import tables

        return tables(run)

    def export(self, run: OpenForecastRun, portable: bool) -> tuple[bytes, dict[str, Any]]:
        from thetakit.kinds.forecast.export import to_onnx

        return to_onnx(run, portable)

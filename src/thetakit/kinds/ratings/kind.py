"""Logs of users and items as a kind of data."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from thetakit.io.options import TABLE_OPTIONS, ReadOptions
from thetakit.io.tabular.ratings_files import Source
from thetakit.kinds.ratings.models import MODELS
from thetakit.kinds.ratings.record import (
    OpenRatingsRun,
    RatingsArtefacts,
    RatingsDetails,
    RatingsRequest,
    SavedRatingsRun,
)
from thetakit.pipeline.kind import Kind
from thetakit.runs.record import RunRecord

if TYPE_CHECKING:
    from thetakit.data.id_codes import Ids
    from thetakit.evaluation.evaluator import Evaluator
    from thetakit.kinds.ratings.training import LogJob
    from thetakit.pipeline.options import TrainOptions
    from thetakit.report.blocks import Section

_COMMANDS: Mapping[str, tuple[str, ...]] = {
    "predict": ("interval",),
    "evaluate": (),
    "recommend": ("ratings", "basket", "similar", "items", "caution"),
}


class RatingsKind(Kind[RatingsRequest, RatingsDetails, RatingsArtefacts]):
    name = "ratings"
    models = MODELS
    details_type = RatingsDetails
    artefacts_type = RatingsArtefacts
    reading_options = TABLE_OPTIONS
    commands = _COMMANDS
    export_suffix = ".parquet"

    def read(self, data: Source, request: RatingsRequest, options: "TrainOptions") -> "LogJob":
        from thetakit.kinds.ratings.reading import read_job

        return read_job(data, request, options, None if options.model == "auto" else self.model(options.model))

    def evaluator(self, record: RunRecord[RatingsDetails]) -> "Evaluator":
        from thetakit.kinds.ratings.evaluators import ListEvaluator, RatingEvaluator

        return ListEvaluator() if record.task == "ranking" else RatingEvaluator()

    def predict(
        self, run: OpenRatingsRun, data: Source, reading: ReadOptions, **options: Any
    ) -> Iterable[pd.DataFrame]:
        from thetakit.kinds.ratings.predicting import predict

        return [predict(run, data, reading)]

    def evaluate(
        self, run: OpenRatingsRun, data: Source, reading: ReadOptions, *, report: bool, **options: Any
    ) -> SavedRatingsRun:
        from thetakit.kinds.ratings.scoring import evaluate

        return evaluate(run, data, reading)

    def recommend(self, run: OpenRatingsRun, data: "Ids | None", reading: ReadOptions, **options: Any) -> pd.DataFrame:
        from thetakit.kinds.ratings.recommend import recommend

        return recommend(run, data, reading, **options)

    def sections(self, run: SavedRatingsRun) -> list["Section"]:
        from thetakit.kinds.ratings.report import sections

        return sections(run)

    def advice(self, run: SavedRatingsRun) -> str:
        return "List items for your users with thetakit recommend."

    def summary(self, run: SavedRatingsRun) -> dict[str, Any]:
        record = run.record
        chosen = record.fit.refit_settings if record.task == "ranking" else None
        return {"implicit": record.details.log.implicit, "split": record.details.split, "chosen_settings": chosen}

    def export(self, run: OpenRatingsRun, portable: bool) -> tuple[bytes, dict[str, Any]]:
        from thetakit.kinds.ratings.export import to_parquet

        return to_parquet(run.model.estimator)

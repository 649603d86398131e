"""Tables as a kind of data."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pandas as pd

from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import prediction_table
from thetakit.io.options import TABLE_OPTIONS, ReadOptions
from thetakit.io.tabular.own_ids import with_own_ids
from thetakit.io.tabular.table import batches_like, to_dataset, unseen_levels
from thetakit.kinds.table.models import MODELS
from thetakit.kinds.table.record import OpenTableRun, SavedTableRun, TableArtefacts, TableDetails, TableRequest
from thetakit.pipeline.kind import Kind
from thetakit.runs.record import RunRecord

if TYPE_CHECKING:
    from thetakit.evaluation.evaluator import Evaluator
    from thetakit.kinds.table.training import TableJob
    from thetakit.pipeline.options import TrainOptions
    from thetakit.report.blocks import Section


class TableKind(Kind[TableRequest, TableDetails, TableArtefacts]):
    name = "table"
    models = MODELS
    details_type = TableDetails
    artefacts_type = TableArtefacts
    reading_options = TABLE_OPTIONS
    commands = {"predict": ("min_confidence", "interval"), "evaluate": (), "explain": ()}  # noqa: RUF012

    def read(self, data: Any, request: TableRequest, options: "TrainOptions") -> "TableJob":
        from thetakit.kinds.table.training import read_job

        if options.model != "auto":
            self.model(options.model)
        return read_job(data, request, options, self)

    def evaluator(self, record: RunRecord[TableDetails]) -> "Evaluator":
        from thetakit.kinds.table.scoring import evaluator_of

        return evaluator_of(record)

    def predict(self, run: OpenTableRun, data: Any, reading: ReadOptions, **options: Any) -> Iterator[pd.DataFrame]:
        """With the column `unseen`, which names the columns in which a row has a level that training did not see."""
        schema = run.details.schema
        for source in batches_like(data, schema, reading):
            dataset = to_dataset(source, schema, labelled=False)
            table = prediction_table(dataset.ids, run.model.predict(dataset), run.record.label_type, **options)
            if schema.names_of("category"):
                table["unseen"] = unseen_levels(dataset, schema, run.artefacts.training_levels)
            if isinstance(source, pd.DataFrame):
                table = with_own_ids(table, source, schema.id_columns)
            if isinstance(data, pd.DataFrame):
                table.index = data.index
            yield table

    def evaluate(
        self, run: OpenTableRun, data: Any, reading: ReadOptions, *, report: bool, **options: Any
    ) -> SavedTableRun:
        from thetakit.kinds.table.scoring import evaluate

        return evaluate(run, data, reading, report=report)

    def sections(self, run: SavedTableRun) -> list["Section"]:
        from thetakit.kinds.table.report import sections

        return sections(run)

    def public_estimator(self, model: Model) -> Any:
        if model.spec is self.models.get(model.spec.name):
            return model.estimator
        from thetakit.kinds.table.own_estimator import OwnEstimator

        assert isinstance(model.estimator, OwnEstimator)
        return model.estimator.fitted_

    def summary(self, run: SavedTableRun) -> dict[str, Any]:
        details = run.record.details
        return {
            "coefficients": details.coefficients,
            "statistics": details.statistics,
            "correlated": [asdict(group) for group in details.correlated],
        }

    def tables(self, run: SavedTableRun) -> dict[str, pd.DataFrame]:
        from thetakit.kinds.table.effects import as_frame

        if run.record.model == "ngrams":
            return {"phrases.csv": pd.DataFrame(run.state["phrases_"])}
        return {} if run.artefacts.effects is None else {"effects.csv": as_frame(run.artefacts.effects)}

    def explain(self, run: OpenTableRun, data: Any, reading: ReadOptions, **options: Any) -> pd.DataFrame:
        from thetakit.kinds.table.explain import explain

        return explain(run, data, reading, **options)

    def export(self, run: OpenTableRun, portable: bool) -> tuple[bytes, dict[str, Any]]:
        if not run.record.holds_model:
            raise self.refusal("export")
        from thetakit.kinds.table.export import to_onnx

        return to_onnx(run, portable)

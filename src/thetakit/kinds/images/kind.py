"""Pictures as a kind of data."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pandas as pd

from thetakit.io.options import PICTURE_OPTIONS, TABLE_OPTIONS, ReadOptions
from thetakit.kinds.images.models import MODELS
from thetakit.kinds.images.record import ImageArtefacts, ImageDetails, ImageRequest, OpenImageRun, SavedImageRun
from thetakit.pipeline.kind import Kind
from thetakit.runs.folder import PREDICTIONS
from thetakit.runs.record import RunRecord

if TYPE_CHECKING:
    from thetakit.evaluation.evaluator import Evaluator
    from thetakit.kinds.images.training import ImageJob
    from thetakit.pipeline.options import TrainOptions
    from thetakit.report.blocks import Section, Table


class ImageKind(Kind[ImageRequest, ImageDetails, ImageArtefacts]):
    name = "images"
    models = MODELS
    details_type = ImageDetails
    artefacts_type = ImageArtefacts
    reading_options = (*TABLE_OPTIONS, *PICTURE_OPTIONS)
    commands = {  # noqa: RUF012
        "predict": ("min_confidence", "interval", "sort_into"),
        "evaluate": ("robustness", "by"),
        "explain": (),
        "suggest": (),
    }

    def read(self, data: Any, request: ImageRequest, options: "TrainOptions") -> "ImageJob":
        from thetakit.kinds.images.training import read_job

        return read_job(data, request, options, self.model)

    def evaluator(self, record: RunRecord[ImageDetails]) -> "Evaluator":
        from thetakit.evaluation.numbers import NumberEvaluator
        from thetakit.pipeline.scoring import class_evaluator

        return NumberEvaluator() if record.task == "regression" else class_evaluator(record)

    def predict(self, run: OpenImageRun, data: Any, reading: ReadOptions, **options: Any) -> Iterable[pd.DataFrame]:
        from thetakit.kinds.images.predicting import predict

        return predict(run, data, reading, **options)

    def evaluate(
        self, run: OpenImageRun, data: Any, reading: ReadOptions, *, report: bool, **options: Any
    ) -> SavedImageRun:
        from thetakit.kinds.images.evaluating import evaluate

        return evaluate(run, self.evaluator(run.record), data, reading, report=report, **options)

    def explain(self, run: OpenImageRun, data: Any, reading: ReadOptions, **options: Any) -> pd.DataFrame:
        from thetakit.kinds.images.explaining import explain

        return explain(run, data, reading, **options)

    def suggest(self, run: OpenImageRun, data: Any, reading: ReadOptions, **options: Any) -> pd.DataFrame:
        from thetakit.kinds.images.suggesting import suggest

        return suggest(run, data, reading, **options)

    def sections(self, run: SavedImageRun) -> list["Section"]:
        from thetakit.kinds.images.report.sections import sections

        return sections(run, _facts(run.record.details))

    def facts(self, run: SavedImageRun) -> list[str]:
        details = run.record.details
        size = f"{details.shape.width}×{details.shape.height} pixels"
        return [size if details.backbone is None else f"{details.backbone} at {size}"]

    def advice(self, run: SavedImageRun) -> str | None:
        from thetakit.kinds.images.report.sections import advice

        return advice(run)

    def summary(self, run: SavedImageRun) -> dict[str, Any]:
        from thetakit.kinds.images.review import outputs

        details = run.record.details
        return {
            "preprocessing": {
                "shape": asdict(details.shape),
                "labels": details.labels,
                "target": details.reading.target,
            },
            "backbone": details.backbone,
            "augmentation": details.augmentation,
            **outputs.summary(run.artefacts.review),
        }

    def printed_tables(self, run: SavedImageRun, options: Mapping[str, Any]) -> list["Table"]:
        review = run.artefacts.review
        if not review.slices and review.robustness is None:
            return []
        from thetakit.kinds.images.report.sections import printed_tables

        return printed_tables(review)

    def tables(self, run: SavedImageRun) -> dict[str, pd.DataFrame]:
        from thetakit.kinds.images.review import outputs

        review = run.artefacts.review
        tables = outputs.tables(review)
        if run.samples.test is not None and review.test_unfamiliar is not None:
            predictions = self.evaluator(run.record).table(run.samples.test, run.record.label_type)
            # The table is sorted by id, and its index gives each row's place among the test pictures.
            tables[PREDICTIONS] = predictions.assign(unfamiliar=pd.Series(review.test_unfamiliar))
        return tables

    def export(self, run: OpenImageRun, portable: bool) -> tuple[bytes, dict[str, Any]]:
        from thetakit.kinds.images.export import to_onnx

        return to_onnx(run, portable)


def _facts(details: ImageDetails) -> dict[str, str]:
    shape, share = details.shape, details.attention_share
    facts = {
        "Backbone": details.backbone,
        "Picture size": f"{shape.width}×{shape.height} pixels, by --resize {shape.resize}",
        "Attention head's part in the scores": None if share is None else f"{share:.0%}",
        "Further views": ", ".join(details.further_views),
        "Training pictures used": details.pictures_used and f"{details.pictures_used:,}",
        "Augmentation": details.augmentation,
    }
    return {name: text for name, text in facts.items() if text}

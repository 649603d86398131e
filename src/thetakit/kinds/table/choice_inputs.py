"""All that the choice of a model may look at."""

from dataclasses import dataclass
from typing import Any

from thetakit.data.dataset import Dataset
from thetakit.data.schema import Schema
from thetakit.evaluation.models import Task
from thetakit.kinds.table.record import TableRequest
from thetakit.pipeline.kind import Kind
from thetakit.pipeline.options import TrainOptions


@dataclass(frozen=True, eq=False)
class ChoiceInputs:
    kind: Kind[Any, Any, Any]
    schema: Schema
    # Every row but the test set's; of a streamed table, a sample.
    development: Dataset
    request: TableRequest
    options: TrainOptions
    streamed: bool = False

    @property
    def task(self) -> Task:
        return task_of(self.schema)


def task_of(schema: Schema) -> Task:
    return "classification" if schema.target.kind == "category" else "regression"

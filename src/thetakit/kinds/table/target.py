"""Whether the target holds classes or numbers, and whether a family can give it."""

from typing import Any

import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.columns import cell_error, fold
from thetakit.data.dataset import Dataset
from thetakit.data.schema import Column, Schema, read_classes
from thetakit.data.schema_inference import infer_column
from thetakit.evaluation.models import Task
from thetakit.io.tabular.table import Source
from thetakit.kinds.table.record import TableRequest
from thetakit.linear.families import Family
from thetakit.pipeline.kind import Kind
from thetakit.pipeline.options import TrainOptions

_CLASS_NAMES = ("class", "label", "category", "digit", "species")
FAMILIES_OF_CLASSES = ("auto", "binomial", "bernoulli")


def read_target(
    cells: pd.Series, kind: Kind[Any, Any, Any], request: TableRequest, options: TrainOptions, *, as_classes: bool
) -> Column:
    """Classes or a number: as the flags and the model demand, and otherwise as the cells suggest."""
    name, model = str(cells.name), options.model
    tasks, has_exposure = _tasks(kind, request, model), "exposure" in request.columns.roles
    family = str(options.settings.get("family", "auto")).lower()
    column = Column(name, "category") if as_classes else infer_column(cells)
    if column.kind == "date":
        raise cell_error(cells, 0, "is a date, which cannot be the target. Use a number of days instead.")
    if column.kind == "number":
        values = column.read(cells)
        counts = pd.Series(values).value_counts().sort_index()
        if "regression" not in tasks and (counts.index % 1).any() and len(counts) > 20:
            raise InputError(f"{model} predicts classes, but {name!r} holds measurements. Use --model auto.")
        may_be_binary = model not in ("linear", "poisson") and (request.estimator is None or "classification" in tasks)
        # A classifier has no choice of link, so with one the target stays 0 and 1 for a binomial GLM.
        binary = len(counts) == 2 and may_be_binary and family in FAMILIES_OF_CLASSES and "link" not in options.settings
        numbered = "classification" in tasks and family == "auto" and _are_class_numbers(name, counts)
        if "regression" in tasks and (has_exposure or not (binary or numbered)):
            return column
    elif model in ("linear", "poisson") and not as_classes:
        if column.kind == "boolean":
            return column
        Column(name, "number").read(cells)  # Names the first cell that is no number.
    return Column(name, "category", list(read_classes(cells).categories))


def task_of(schema: Schema) -> Task:
    return "classification" if schema.target.kind == "category" else "regression"


def _are_class_numbers(name: str, counts: pd.Series) -> bool:
    if not len(counts) or (counts.index % 1).any() or len(counts) > 100:
        return False
    # Counts and grades thin out toward their ends; numbered classes are about equally common.
    even = len(counts) <= 30 and counts.min() >= max(5, counts.max() / 2) and counts.index[0] in (-1, 0, 1)
    return even or fold(name) in _CLASS_NAMES


def _tasks(kind: Kind[Any, Any, Any], request: TableRequest, model: str) -> set[Task]:
    if request.estimator is not None:
        from thetakit.kinds.table.own_estimator import task_of_estimator

        return {task_of_estimator(request.estimator)}
    return {"classification", "regression"} if model == "auto" else set(kind.model(model).constructors)


def check_support(family: Family, dataset: Dataset, source: Source) -> None:
    """Name the first row whose target the family cannot give."""
    if not (possible := family.supports(dataset.y)).all():
        at, name = (
            possible.argmin(),
            (source if isinstance(source, pd.DataFrame) else source.targets).attrs.get("source", "The table"),
        )
        raise InputError(
            f"{name}, row {dataset.ids[at]}: the target is {dataset.y[at]:g}, but for the {family.name} family it must "
            f"be {family.support}. Correct the cell, remove the row, or use --model linear."
        )

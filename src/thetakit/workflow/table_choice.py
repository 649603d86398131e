"""What the target is, and which model and penalty suit it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from thetakit import catalog
from thetakit.core.errors import InputError
from thetakit.data.columns import cell_error, fold
from thetakit.data.dataset import Dataset
from thetakit.data.schema import Column, Schema, read_classes
from thetakit.data.schema_inference import infer_column
from thetakit.io.tabular.table import Source
from thetakit.linear._families import Bernoulli, Family, Gaussian, as_family, choose_family
from thetakit.workflow.options import TrainOptions

GLMS = ("linear", "poisson", "glm")
_MODEL_OF_FAMILY = {"gaussian": "linear", "poisson": "poisson"}
_CLASS_NAMES = ("class", "label", "category", "digit", "species")
_MOST_UNPENALISED = 2000


def read_target(cells: pd.Series, options: TrainOptions, *, as_classes: bool, has_exposure: bool) -> Column:
    """Classes or a number: as the flags and the model demand, and otherwise as the cells suggest."""
    name, model = str(cells.name), options.model
    tasks = set(catalog.find("table", model).estimators) if model != "auto" else {"classification", "regression"}
    family = str(options.settings.get("family", "auto")).lower()
    column = Column(name, "category") if as_classes else infer_column(cells)
    if column.kind == "date":
        raise cell_error(cells, 0, "is a date, which cannot be the target. Use a number of days instead.")
    if column.kind == "number":
        values = column.read(cells)
        counts = pd.Series(values).value_counts().sort_index()
        if "regression" not in tasks and (counts.index % 1).any() and len(counts) > 20:
            raise InputError(f"{model} predicts classes, but {name!r} holds measurements. Use --model auto.")
        binary = len(counts) == 2 and model not in ("linear", "poisson") and family in ("auto", "binomial", "bernoulli")
        numbered = "classification" in tasks and family == "auto" and _are_class_numbers(name, counts)
        if "regression" in tasks and (has_exposure or not (binary or numbered)):
            return column
    elif model in ("linear", "poisson") and not as_classes:
        if column.kind == "boolean":
            return column
        Column(name, "number").read(cells)  # Names the first cell that is no number.
    return Column(name, "category", list(read_classes(cells).categories))


def _are_class_numbers(name: str, counts: pd.Series) -> bool:
    if not len(counts) or (counts.index % 1).any() or len(counts) > 100:
        return False
    # Counts and grades thin out toward their ends; numbered classes are about equally common.
    even = len(counts) <= 30 and counts.min() >= max(5, counts.max() / 2) and counts.index[0] in (-1, 0, 1)
    return even or fold(name) in _CLASS_NAMES


def choose_model(
    schema: Schema, development: Dataset, options: TrainOptions
) -> tuple[str, dict[str, Any], Family | None, str | None]:
    """The model's name, its settings, its family if it is a GLM, and the reason if the choice was ours."""
    model, settings, name = options.model, dict(options.settings), schema.target.name
    family, reason = None, None
    if schema.target.kind == "category":
        if "exposure" in schema.roles:
            raise InputError(f"--exposure is for counts and amounts, but {name!r} holds classes. Leave it out.")
        if model in ("auto", "glm") and str(settings.pop("family", "auto")).lower() not in (
            "auto",
            "binomial",
            "bernoulli",
        ):
            raise InputError(f"{name!r} holds classes, which only the binomial family fits. Leave out family.")
        if model in ("auto", "glm"):
            model, reason = "logistic", f"{name!r} holds {len(schema.target.levels):,} classes."
    elif model in ("auto", *GLMS):
        wanted = (
            settings.get("family", "auto") if model in ("auto", "glm") else catalog.find("table", model).fixed["family"]
        )
        if "family" in options.search:
            model = "glm"
        elif wanted == "auto" and "power" not in (*settings, *options.search):
            family, because = choose_family(development.y, "exposure" in schema.roles)
            reason = f"{name!r} {because}, so the family is {family.name}."
            if "exposure" not in schema.roles and len(np.unique(development.y)) <= 20:
                reason += f" If they are classes, add --categorical {name}."
        else:
            family = as_family("tweedie" if wanted == "auto" else wanted)
        if family and model in ("auto", "glm"):
            settings.pop("family", None)
            model = _MODEL_OF_FAMILY.get(family.name, "glm") if model == "auto" else model
            settings |= {"family": family.name} if model == "glm" else {}
        if "exposure" in schema.roles and isinstance(family, Gaussian | Bernoulli):
            raise InputError(f"--exposure needs a log link, which the {family.name} family lacks. Use --model poisson.")
    if model in ("logistic", *GLMS) and "alpha" not in (*settings, *options.search):
        settings["alpha"] = "auto" if _needs_penalty(schema, development, options, settings) else 0.0
    return model, settings, family, reason


def _needs_penalty(schema: Schema, development: Dataset, options: TrainOptions, settings: Mapping[str, Any]) -> bool:
    """A model asked for by name gets R's unpenalised fit, unless the table could hardly support one."""
    if settings.get("firth"):
        return False
    if options.model == "auto" or settings.get("l1_ratio") or "l1_ratio" in options.search or schema.sparse_width:
        return True
    width = sum(max(1, len(column.levels) - 1) for column in schema.features)
    crowded = width > 50 and width > len(development) / 5
    return crowded or width > _MOST_UNPENALISED or len(schema.target.levels) > 2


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

"""Reading later files as the training file was read, and predicting for their pairs."""

from dataclasses import replace
from typing import Literal, cast

import numpy as np
import pandas as pd

from thetakit.core.errors import ignoring, warn
from thetakit.data.columns import fold
from thetakit.data.id_codes import look_up
from thetakit.evaluation.predictions import prediction_table
from thetakit.factor import ProbabilisticMF
from thetakit.factor.id_model import IdModel
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.own_ids import with_own_ids
from thetakit.io.tabular.ratings import KnownIds, LogFormat, read_pairs
from thetakit.io.tabular.ratings_columns import Columns, find_saved_columns, usual_columns
from thetakit.io.tabular.ratings_files import Source, open_table
from thetakit.kinds.ratings.record import OpenRatingsRun

_POSTERIOR_LEVEL = 0.9


def later_format(cells: pd.DataFrame, log: LogFormat, wanted: Columns, reading: ReadOptions) -> LogFormat:
    """The training file's format, with the `wanted` columns as `cells` names them and with this call's flags."""
    return replace(
        log,
        columns=find_saved_columns(cells, wanted),
        missing=(*log.missing, *reading.missing),
        ignore_case=log.ignore_case if reading.letter_case is None else reading.letter_case == "ignore",
    )


def has_column(cells: pd.DataFrame, log: LogFormat, role: Literal["user", "rating"]) -> bool:
    """Whether a later file has a column that it may do without: a basket needs no user, and purchases need no count."""
    if (saved := log.columns.named().get(role)) is None:
        return False
    if not cells.attrs["header"]:
        return cells.shape[1] > (1 if role == "user" and log.implicit else 2)
    usual = {"user": ("user", "visit"), "rating": ("rating", "count")}[role]
    return fold(saved) in map(fold, cells.columns) or any(usual_columns(cells, kind) for kind in usual)


def known_ids(model: IdModel) -> KnownIds:
    return {"user": model.users_, "item": model.items_}


def pair_codes(model: IdModel, pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Positions among the model's users and items, or -1."""
    return look_up(pairs["user"], model.users_, "user"), look_up(pairs["item"], model.items_, "item")


def predict(run: OpenRatingsRun, data: Source, reading: ReadOptions) -> pd.DataFrame:
    """id, the prediction with its interval, user, item, and which of the two is unknown."""
    cells, model, saved = open_table(data, reading), cast(IdModel, run.model.estimator), run.details.log
    log = later_format(cells, saved, Columns(saved.columns.user, saved.columns.item), reading)
    dataset = read_pairs(cells, log, known_ids(model))
    table = prediction_table(dataset.ids, run.model.predict(dataset))
    for role, name in log.columns.named().items():
        # Text is read as ids; a column that has a type of its own comes back as it is.
        table[role] = (dataset.inputs[role] if cells.attrs.get("untyped") else cells[name]).array
    users, items = pair_codes(model, dataset.inputs)
    table["unknown"] = np.select([(users < 0) & (items < 0), users < 0, items < 0], ["both", "user", "item"], "")
    if count := np.count_nonzero((users < 0) | (items < 0)):
        message = f"{count:,} of {len(table):,} rows have a user or item that the model has not learnt."
        warn("some-unknown-ids", f"{message} The column 'unknown' marks them.", count=int(count))
    if "low" not in table and isinstance(model, ProbabilisticMF) and model.method == "gibbs":
        # The run has no held-out errors, but sampling gives an interval of its own.
        with ignoring("unknown-ids"):
            table["low"], table["high"] = model.predict_interval(dataset.inputs, _POSTERIOR_LEVEL)
    table = with_own_ids(table, cells.drop(columns=list(log.columns.named().values())))
    return table.set_axis(data.index) if isinstance(data, pd.DataFrame) else table

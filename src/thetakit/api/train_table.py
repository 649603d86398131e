"""Training on a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from thetakit.api.run import Run
from thetakit.api.training import as_names, train
from thetakit.io.tabular.table import ColumnOptions
from thetakit.kinds.table.record import TableRequest


def train_table(
    data: Any,
    target: str | None = None,
    *,
    exposure: str | None = None,
    offset: str | None = None,
    weight: str | None = None,
    frequency_weights: bool = False,
    drop: Sequence[str] | str = (),
    keep: Sequence[str] | str = (),
    categorical: Sequence[str] | str = (),
    text: Sequence[str] | str = (),
    reference: Mapping[str, str] | None = None,
    positive: str | None = None,
    group: str | None = None,
    time: str | None = None,
    terms: Sequence[str] | str = (),
    **options: Any,
) -> Run:
    """Fit a model to a table, score it on held-out rows, and save the run with its report.

    `data` is a file, a folder of Parquet files or a DataFrame. `model` is a name, or any scikit-learn estimator.
    Every keyword is the flag of the same name; `terms=[...]` is `--term`, `settings={...}` is `--set`,
    `search={...}` is `--search`, and `reference={"tension": "L"}` is `--reference`.
    """
    roles = {"exposure": exposure, "offset": offset, "weight": weight, "group": group, "time": time}
    given = {role: name for role, name in roles.items() if name}
    columns = ColumnOptions(
        target, given, as_names(drop), as_names(keep), as_names(categorical), reference or {}, as_names(text)
    )
    estimator = None if isinstance(options.get("model", "auto"), str) else options.pop("model")
    return train("table", data, TableRequest(columns, positive, frequency_weights, estimator, as_names(terms)), options)

"""Training a forecaster."""

from collections.abc import Sequence
from typing import Any

from thetakit.api.run import Run
from thetakit.api.training import as_names, train
from thetakit.io.tabular.series import Roles, TableSource
from thetakit.kinds.forecast.record import ForecastRequest


def train_forecast(
    data: TableSource,
    target: str | None = None,
    *,
    horizon: int,
    time: str | None = None,
    series: str | Sequence[str] | None = None,
    known: str | Sequence[str] = (),
    covariate: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    order: str | None = None,
    **options: Any,
) -> Run:
    """Train a forecaster of one series or many, score it from a rolling origin on their ends, and save the run.

    `data` is a table file, a DataFrame or a Series. The saved model has learnt from the test period too.
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    """
    roles = Roles(target, time, as_names(series or ()), as_names(covariate), as_names(known), as_names(drop), order)
    return train("forecast", data, ForecastRequest(roles, horizon), options)

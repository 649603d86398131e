"""Reading series for a saved run, and continuing them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing
from thetakit.core.progress import say
from thetakit.data.absent_steps import refuse_gaps_that_may_be_zeros, warn_of_missing_values, with_zeros
from thetakit.data.columns import source_of
from thetakit.data.series import Panel
from thetakit.data.times import stored_times
from thetakit.forecasting.forecaster import EnsembleForecaster
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.series import TableSource, later_cells, read_series
from thetakit.kinds.forecast.record import OpenForecastRun, Outlook


def predict(run: OpenForecastRun, data: TableSource | None, reading: ReadOptions) -> pd.DataFrame:
    forecaster = forecaster_of(run)
    if data is None:
        return forecaster.forecast(Panel.of_tree(run.artefacts.series)).rename(columns={"step": "id"})
    panel, source = read_for(run, data, reading)
    members = forecaster.ensemble_.members
    with about(source):
        forecast = forecaster.forecast(panel)
        recent = panel.observed().tail(members.setup.window)
        warn_of_missing_values(recent, members.setup.calendar.real)
    if panel.names is not None and (new := members.local.find(panel.labels) < 0).any():
        say(f"{new.sum():,} series are new, and were fitted to the values given: {listing(panel.names[new], most=3)}.")
    return forecast.rename(columns={"step": "id"})


def forecaster_of(run: OpenForecastRun) -> EnsembleForecaster:
    return cast(EnsembleForecaster, run.model.estimator)


def read_for(run: OpenForecastRun, data: TableSource, reading: ReadOptions) -> tuple[Panel, str]:
    """The series in `data`, and the file's name."""
    columns, calendar = run.details.columns.under(reading), forecaster_of(run).ensemble_.members.setup.calendar.real
    cells = later_cells(data, columns, reading)
    panel = read_series(cells, columns)
    with about(source_of(cells)):
        if columns.gaps is None:
            refuse_gaps_that_may_be_zeros(panel, calendar)
        elif columns.gaps == "zero":
            panel = with_zeros(panel, calendar, columns.indicators)
    return panel, source_of(cells)


def outlook_of(forecaster: EnsembleForecaster, panel: Panel) -> Outlook | None:
    """None if the future values of the known inputs are missing."""
    try:
        forecast = forecaster.forecast(panel)
    except InputError:
        if not forecaster.known:
            raise
        return None
    moments = stored_times(pd.Index(forecast["time"]))
    parts: list[np.ndarray] = [moments, *(forecast[name].to_numpy() for name in ("prediction", "low", "high"))]
    names = panel.observed().names
    series = np.zeros(1, int) if names is None else pd.Index(names).get_indexer(forecast["series"].unique())
    return Outlook(series, *(part.reshape(-1, forecaster.horizon) for part in parts))


@contextmanager
def about(source: str) -> Iterator[None]:
    """Name the file in errors from code that knows nothing of files."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error.message}") from None

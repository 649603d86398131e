"""What a person asks of a forecasting job, and what its run keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from thetakit.core.state import Tree
from thetakit.io.tabular.series import Roles, SeriesColumns
from thetakit.pipeline.kind import OpenRun
from thetakit.runs.record import SavedRun


@dataclass(frozen=True)
class ForecastRequest:
    roles: Roles
    horizon: int


@dataclass(frozen=True)
class ForecastDetails:
    columns: SeriesColumns
    horizon: int
    series_count: int = 1
    # The time zone in which times are written.
    zone: str | None = None
    season: int | None = None
    # Each member's share of the forecast.
    weights: Mapping[str, float] = field(default_factory=dict)
    # Whether any member that has a share reads the covariates.
    uses_covariates: bool = False


@dataclass(frozen=True, eq=False)
class Outlook:
    """The saved model's forecast of what follows the data. Arrays are (series, horizon); zoned times are in UTC."""

    # Each one's position among the series that have a value.
    series: np.ndarray
    times: np.ndarray
    predicted: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class Curve:
    """What a known input adds to the forecast of one series, against its median value."""

    name: str
    series: int
    inputs: np.ndarray
    effects: np.ndarray


@dataclass(frozen=True, eq=False)
class ForecastArtefacts:
    # All that the run was given, as `Panel.as_tree` has it.
    series: Tree = field(default_factory=dict)
    # How many observations at the end of each series the saved model has not learnt.
    unlearnt_rows: int = 0
    # None if the data did not hold the future values of the known inputs.
    outlook: Outlook | None = None
    gradients: Mapping[str, np.ndarray] = field(default_factory=dict)
    curves: Sequence[Curve] = ()


SavedForecastRun = SavedRun[ForecastDetails, ForecastArtefacts]
OpenForecastRun = OpenRun[ForecastDetails, ForecastArtefacts]

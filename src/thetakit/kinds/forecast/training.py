"""From a dated table to a job: which rows train, validate and test, and what the run keeps."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, listing, warn
from thetakit.core.extras import require_torch
from thetakit.core.progress import say
from thetakit.core.state import Estimator
from thetakit.core.wording import counted
from thetakit.data.absent_steps import refuse_gaps_that_may_be_zeros, warn_of_missing_values, with_zeros
from thetakit.data.calendar import Calendar
from thetakit.data.columns import source_of
from thetakit.data.dataset import TEST, TRAIN, Dataset
from thetakit.data.fingerprint import sample_digests
from thetakit.data.series import Panel, ends_held_out, followed_by, lateness
from thetakit.data.split import DEFAULT_TEST_FRACTION, Split
from thetakit.data.times import stored_times, zone_of
from thetakit.evaluation.backtest import scored_steps
from thetakit.evaluation.models import ModelSpec
from thetakit.evaluation.predictions import HeldOut
from thetakit.forecasting.fitting import validation_rows
from thetakit.forecasting.forecaster import MAX_HORIZON, EnsembleForecaster, as_names
from thetakit.io.tabular.series import (
    SeriesColumns,
    TableSource,
    find_series_columns,
    later_cells,
    read_series,
    training_cells,
)
from thetakit.kinds.forecast.predicting import about, outlook_of
from thetakit.kinds.forecast.record import Curve, ForecastArtefacts, ForecastDetails, ForecastRequest
from thetakit.kinds.forecast.scoring import evaluator_of
from thetakit.pipeline.job import Candidate, Job, Plan, Trained
from thetakit.pipeline.options import TrainOptions

if TYPE_CHECKING:
    from thetakit.neural import Forecaster

_SHORTEST_WINDOW, _CURVE_POINTS = 2, 100
# Named here because the class that has them cannot be imported without torch.
_NETWORK_SETTINGS = (
    *("hidden_size", "num_layers", "bidirectional", "reset_after", "dropout", "clip", "learning_rate", "weight_decay"),
    *("batch_size", "epochs", "max_steps", "time_budget", "device", "random_state"),
)


@dataclass(eq=False, kw_only=True)
class ForecastJob(Job[ForecastDetails, ForecastArtefacts]):
    """The dataset's inputs are the observations as a Panel."""

    candidate: Candidate
    details: ForecastDetails
    # With the rows that have no target.
    given: Panel
    source: str

    def plan(self, split: Split) -> Plan[ForecastDetails, ForecastArtefacts]:
        forecaster = cast(EnsembleForecaster, self.candidate.estimator)
        tested = np.bincount(self._panel.owner[split.test], minlength=self._panel.count)
        with about(self.source):
            _check_lengths(self._panel, tested, forecaster)
        development = self._panel.take(split.development)
        validated = ends_held_out(development, validation_rows(development, forecaster.horizon, forecaster.window))
        return Plan(
            [self.candidate],
            replace(evaluator_of(self.details, forecaster.coverage), forecasts_of=self._forecasts_of),
            self.details,
            ForecastArtefacts(self.given.as_tree(), int(tested.max())),
            validation_fraction=float(validated.mean()),
        )

    def finish(self, trained: Trained[ForecastDetails, ForecastArtefacts]) -> tuple[ForecastDetails, ForecastArtefacts]:
        scored = cast(EnsembleForecaster, trained.model.estimator)
        has_network = "network" in scored.ensemble_.names
        if has_network and "network" not in scored.weights_:
            warn(
                "linear-only",
                f"The {trained.model.spec.name} earned no weight on the validation data, so it is switched off. "
                f"The forecasts come from {listing(scored.weights_)}.",
            )
        details = replace(
            self.details, season=scored.season_, weights=scored.weights_, uses_covariates=_uses_covariates(scored)
        )
        saved = cast(EnsembleForecaster, trained.saved_model.estimator)
        gradients = cast("Forecaster", scored).gradients_ if has_network else {}
        return details, ForecastArtefacts(
            self.given.as_tree(), 0, outlook_of(saved, self.given), gradients, _curves(saved, self._panel)
        )

    @property
    def _panel(self) -> Panel:
        return cast(Panel, self.dataset.inputs)

    def _forecasts_of(self, estimator: Estimator, samples: Dataset) -> HeldOut:
        """From a rolling origin, with all that precedes the samples in their series as its past."""
        forecaster, whole, held = cast(EnsembleForecaster, estimator), self._panel, cast(Panel, samples.inputs)
        match = whole.series_in(held)[whole.owner]
        rows = (match >= 0) & (whole.times <= held.times[held.lasts][match])
        scored = whole.times[rows] >= held.times[held.firsts][match[rows]]
        panel = whole.take(rows)
        steps = scored_steps(forecaster.backtest(panel, scored, validation=forecaster.has_learnt(held)))
        return replace(steps, extras={**steps.extras, "owner": panel.series_in(whole)[steps.extras["owner"]]})


def _uses_covariates(forecaster: EnsembleForecaster) -> bool:
    weights = forecaster.weights_
    return "network" in weights or ("linear" in weights and forecaster.ensemble_.members.linear.uses_covariates)


def _curves(forecaster: EnsembleForecaster, panel: Panel) -> list[Curve]:
    """The effect of each known input that takes more than two values, on the largest series."""
    members, series = forecaster.ensemble_.members, int(np.bincount(panel.owner, np.abs(panel.target)).argmax())
    effects, curves = members.local.effects.take(members.local.find(panel.labels[[series]])), []
    for column, name in enumerate(members.setup.known):
        values = pd.Series(panel.values[panel.owner == series, list(panel.columns).index(name)]).dropna()
        if values.nunique() > 2:
            inputs = np.linspace(values.min(), values.max(), _CURVE_POINTS)
            effect = effects.of_input(column, inputs, np.zeros(_CURVE_POINTS, int))
            curves.append(Curve(name, series, inputs, effect - np.interp(values.median(), inputs, effect)))
    return curves


def read_job(data: TableSource, request: ForecastRequest, options: TrainOptions, spec: ModelSpec) -> ForecastJob:
    _check_options(options, request.horizon)
    forecaster = cast(EnsembleForecaster, spec.build("regression", {**options.settings, "horizon": request.horizon}))
    forecaster.check_settings()
    cells, roles = training_cells(data, request.roles, options.reading)
    columns = find_series_columns(cells, roles, options.reading, is_file=isinstance(data, str | PathLike))
    given, source, is_test = read_series(cells, columns), source_of(cells), None
    # Arrow would keep the memory of the cells, which is several times that of the numbers.
    del cells
    pa.default_memory_pool().release_unused()
    with about(source):
        given = _filled(given, columns)
    if options.test is not None:
        test = later_cells(cast(TableSource, options.test), columns, options.reading)
        given, is_test = _with_test_series(given, test, columns)
    with about(source):
        if columns.gaps is None:
            refuse_gaps_that_may_be_zeros(given)
        panel = given.observed()
        calendar = Calendar.of(panel.times, panel.owner)
        has_gaps = (calendar.positions(panel.times, panel.owner)[panel.lasts] >= panel.lengths).any()
        _describe(given, columns, calendar)
        if columns.gaps is None and has_gaps:
            # These gaps passed as missing values, so those of later files do too.
            columns = replace(columns, gaps="repeat")
    forecaster.set_params(known=columns.known_inputs, series=columns.series[0] if len(columns.series) == 1 else None)
    return ForecastJob(
        task="regression",
        dataset=_dataset(replace(panel, calendar=calendar), is_test),
        digests=sample_digests(pd.DataFrame(np.column_stack([panel.values, panel.owner]))),
        test_fraction=_test_fraction(panel, request.horizon),
        refits_on_all=options.test is not None or options.test_fraction != 0,
        candidate=Candidate(spec, forecaster),
        details=ForecastDetails(columns, request.horizon, panel.count, zone_of(panel.times)),
        given=given,
        source=source,
    )


def auto_model(options: TrainOptions) -> str:
    """The ensemble, unless something is asked for that only a network has."""
    given = {name: [value] for name, value in options.settings.items()} | dict(options.search)
    asked = [f"The setting {name}" for name in given if name in _NETWORK_SETTINGS]
    if any("network" in as_names(members) for members in given.get("members", ())):
        asked.append("The member network")
    if options.time_budget is not None:
        asked.append("--time-budget")
    if options.device not in ("auto", "cpu"):
        asked.append("--device")
    if not asked:
        return "ensemble"
    require_torch(f"{asked[0]} applies to the gru, which")
    return "gru"


def _check_options(options: TrainOptions, horizon: int) -> None:
    check_number("--horizon", horizon, at_least=1, at_most=MAX_HORIZON, whole=True)
    for name in {"horizon", "series", "known"} & {*options.settings, *options.search}:
        twice = "The horizon is given twice." if name == "horizon" else f"{name} is no setting here."
        raise InputError(f"{twice} Use only --{name}.")
    if options.validation_fraction == 0:
        raise InputError("The prediction intervals come from validation data. Give a --validation-fraction above 0.")


def _filled(panel: Panel, columns: SeriesColumns) -> Panel:
    if columns.gaps != "zero":
        return panel
    return with_zeros(panel, Calendar.of(panel.times, panel.owner, sparse=True), columns.indicators)


def _with_test_series(panel: Panel, cells: pd.DataFrame, columns: SeriesColumns) -> tuple[Panel, np.ndarray]:
    """Both as one, and which of its observations are for testing."""
    trained = panel.observed()
    both = _filled(followed_by(trained, read_series(cells, columns), source_of(cells))[0], columns)
    observed = both.observed()
    match = observed.series_in(trained)
    before = np.where(match >= 0, trained.lengths[match], 0)
    return both, np.arange(len(observed)) >= (observed.firsts + before)[observed.owner]


def _test_fraction(panel: Panel, horizon: int) -> float:
    """The usual share of a usual series, or a whole horizon if that is more."""
    rows = max(round(DEFAULT_TEST_FRACTION * np.median(panel.lengths)), horizon)
    return float(ends_held_out(panel, rows).mean())


def _check_lengths(panel: Panel, tested: np.ndarray, forecaster: EnsembleForecaster) -> None:
    """`tested` counts each series' test rows."""
    horizon, window = forecaster.horizon, forecaster.window or _SHORTEST_WINDOW
    if (panel.lengths - tested).max() <= window + horizon:
        raise InputError(
            f"The {'series' if panel.count == 1 else 'longest series'} has {counted(panel.lengths.max(), 'row')}, "
            f"from {panel.span()}. That is too short for a window of {window:,} steps plus a horizon of {horizon:,}, "
            f"with {tested.max():,} more to test on. Give a longer series, or lower --horizon or the window."
        )
    if 0 < tested.max() < horizon:
        raise InputError(
            f"The test period of {counted(tested.max(), 'row')} is shorter than the horizon of {horizon:,}. "
            "Test on more."
        )


def _dataset(panel: Panel, is_test: np.ndarray | None) -> Dataset:
    """`is_test` marks the rows of --test."""
    is_test = np.zeros(len(panel), bool) if is_test is None else is_test
    # Validation takes the latest rows of what is left for training, wherever the rows of --test begin.
    late = np.zeros(len(panel))
    late[~is_test] = lateness(panel.take(~is_test))
    keys = np.arange(len(panel), dtype=np.uint64)
    return Dataset(
        panel, stored_times(panel.times), panel.target, np.where(is_test, TEST, TRAIN), times=late, keys=keys
    )


def _describe(given: Panel, columns: SeriesColumns, calendar: Calendar) -> None:
    panel = given.observed()
    line = f"Read {len(panel):,} values of {columns.target!r}"
    if columns.aggregate in ("sum", "mean"):
        line += f", each the {columns.aggregate} of its rows,"
    if panel.names is not None:
        line += f" in {panel.count:,} series"
    if np.ptp(panel.lengths):
        line += f" (of {panel.lengths.min():,} to {panel.lengths.max():,} values)"
    line += f" from {panel.span()} in steps of {calendar}"
    for role, names in (("covariates", columns.covariates), ("known ahead", columns.known)):
        if names:
            line += f"; {role} {listing(names)}"
    say(f"{line}.")
    if len(open_ends := given.lasts[np.isnan(given.target[given.lasts])]):
        line = f"The last rows have no {columns.target!r}, so the series ends before them."
        filled = ~np.isnan(given.values[open_ends, 1:]).any(axis=0)
        if ahead := [name for name, has_values in zip(columns.covariates, filled, strict=False) if has_values]:
            line += f" They hold values of {listing(ahead)}: if those are known ahead, name them with --known."
        say(line)
    warn_of_missing_values(panel, calendar)

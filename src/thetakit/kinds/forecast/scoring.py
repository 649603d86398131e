"""Scoring a saved forecaster on other data, and the scores of single series."""

from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.progress import say
from thetakit.data.absent_steps import warn_of_missing_values
from thetakit.data.calendar import Calendar
from thetakit.data.series import Panel, followed_by
from thetakit.data.times import in_zone, time_text, zone_of
from thetakit.evaluation.backtest import NAIVE_RULES, BacktestEvaluator, scored_steps
from thetakit.evaluation.predictions import HeldOut
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.series import TableSource
from thetakit.kinds.forecast.record import ForecastDetails, OpenForecastRun, SavedForecastRun
from thetakit.pipeline.scoring import rescore_predictions
from thetakit.runs.record import SIDE_NAMES


def evaluator_of(details: ForecastDetails, coverage: float) -> BacktestEvaluator:
    return BacktestEvaluator("mae" if details.series_count == 1 else "mase", coverage, details.zone)


def evaluate(run: OpenForecastRun, data: TableSource, reading: ReadOptions, *, report: bool) -> SavedForecastRun:
    """Score forecasts of whatever part of `data` the model has not learnt from."""
    from thetakit.kinds.forecast.predicting import about, forecaster_of, outlook_of, read_for

    given, source = read_for(run, data, reading)
    forecaster, saved = forecaster_of(run), Panel.of_tree(run.artefacts.series).observed()
    calendar, panel = forecaster.ensemble_.members.setup.calendar.real, given.observed()
    with about(source):
        warn_of_missing_values(panel, calendar)
        scored = ~_learnt(panel, saved, run.artefacts.unlearnt_rows)
        if all_learnt := not scored.any():
            scored = ~scored
        elif not scored.all():
            say(f"The model learnt from the first {(~scored).sum():,} rows, so only what follows them is scored.")
        count = int(scored.sum())
        if (leading := _leading_up_to(panel, saved, calendar)).any():
            say("The data continues what the run was given, whose end serves as the past of the first forecasts.")
            given, is_given = followed_by(replace(saved.take(leading), counted=False), given, source)
            is_given = is_given[~np.isnan(given.target)]
            is_given[is_given] = scored
            panel, scored = given.observed(), is_given
        held = scored_steps(forecaster.backtest(panel, scored))
        outlook = outlook_of(forecaster, given) if report else None
    evaluator = evaluator_of(run.details, forecaster.coverage)
    if all_learnt:
        # The warning lists the times.
        codes, times = pd.factorize(in_zone(held.ids, zone_of(panel.times)))
        held, count = replace(held, ids=np.array([time_text(time) for time in times], object)[codes]), 0
    result = rescore_predictions(run, evaluator, held, np.full(len(held), all_learnt))
    count = min(count, len(pd.DataFrame({"series": held.extras["owner"], "time": held.ids}).drop_duplicates()))
    details = replace(run.details, zone=zone_of(panel.times))
    record = replace(result.record, rows=replace(result.record.rows, test=count), details=details)
    return replace(
        result, record=record, artefacts=replace(run.artefacts, series=given.as_tree(), outlook=outlook, curves=())
    )


def _repeats(panel: Panel, saved: Panel) -> np.ndarray:
    """For each series, whether it has the saved one's values where their times meet. Another at those times has not."""
    if not panel.has_times_like(saved):
        return np.zeros(panel.count, bool)
    ours = pd.DataFrame({"series": panel.series_in(saved)[panel.owner], "time": _instants(panel), "ours": panel.target})
    theirs = pd.DataFrame({"series": saved.owner, "time": _instants(saved), "theirs": saved.target})
    met = ours.assign(owner=panel.owner).merge(theirs, on=["series", "time"])
    if panel.names is not None:
        # An id says which series it is, even if its values were corrected since.
        return np.bincount(met["owner"], minlength=panel.count) > 0
    # Sparse counts agree on their commonest value by chance, so that value is no evidence.
    telling = met[met["theirs"] != theirs["theirs"].mode()[0]]
    telling = telling if len(telling) else met
    return np.array([len(telling) and np.isclose(telling["ours"], telling["theirs"], rtol=1e-4).mean() >= 0.8], bool)


def _instants(panel: Panel) -> np.ndarray:
    return panel.times.asi8 if isinstance(panel.times, pd.DatetimeIndex) else panel.times.to_numpy(float)


def _learnt(panel: Panel, saved: Panel, unlearnt_rows: int) -> np.ndarray:
    """A mask of the rows that the model learnt from."""
    ends = _instants(saved)[np.maximum(saved.lasts - unlearnt_rows, saved.firsts)]
    return _repeats(panel, saved)[panel.owner] & (_instants(panel) <= ends[panel.series_in(saved)][panel.owner])


def _leading_up_to(panel: Panel, saved: Panel, calendar: Calendar) -> np.ndarray:
    """A mask of the saved rows before each series of `panel` that repeats the saved one, or starts where that ends."""
    match = saved.series_in(panel)
    if not panel.has_times_like(saved):
        return np.zeros(len(saved), bool)
    ticks, starts = calendar.ticks(saved.times), calendar.ticks(panel.times[panel.firsts])[match]
    follows = np.rint(starts - ticks[saved.lasts]) == 1
    continued = (match >= 0) & (follows | _repeats(panel, saved)[match])
    return continued[saved.owner] & (ticks < starts[saved.owner])


def by_series(held: HeldOut) -> pd.DataFrame:
    """Each series' errors beside those of the naive forecasts, the worst MASE first."""
    guesses = {"mae": held.predictions}
    guesses |= {f"{rule}_mae": held.baselines[rule] for rule in NAIVE_RULES if rule in held.baselines}
    steps = pd.DataFrame({name: np.abs(held.truth - guess.predicted) for name, guess in guesses.items()})
    steps["in_band"] = (held.extras["low"] <= held.truth) & (held.truth <= held.extras["high"])
    steps = steps.assign(scale=held.extras["scale"], truth=held.truth, predicted=held.predictions.predicted)
    table = steps.groupby(held.extras["owner"]).mean()
    table["series"] = held.extras["series"][np.unique(held.extras["owner"], return_index=True)[1]]
    table["mase"] = table["mae"] / table["scale"]
    table["bias"] = table["predicted"] / table["truth"].where(table["truth"] > 0) - 1
    return table[["series", "mase", *guesses, "bias", "in_band"]].sort_values("mase", ascending=False, kind="stable")


def tables(run: SavedForecastRun) -> dict[str, pd.DataFrame]:
    samples, files = run.samples, {}
    if samples.test is not None and "series" in samples.test.extras:
        files["series.csv"] = by_series(samples.test)
    if samples.sides is not None:
        panel = Panel.of_tree(run.artefacts.series).observed()
        ids = {} if panel.names is None else {"series": pd.Categorical.from_codes(panel.owner, panel.names)}
        sides = pd.Categorical.from_codes(samples.sides.astype(int), list(SIDE_NAMES))
        files["split.csv"] = pd.DataFrame({**ids, "id": panel.times, "side": sides})
    return files

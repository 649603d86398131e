"""The sections of a forecaster's report."""

from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from thetakit.core.wording import forecast_table
from thetakit.report import gradients, training
from thetakit.report.blocks import BLUE, GREEN, GREY, ORANGE, PURPLE, Chart, Section, Table, Text, chart, new_axes
from thetakit.runs.folder import SavedRun

_INK = "#111827"
_COLOURS = {"naive": GREY, "seasonal_naive": ORANGE, "linear": GREEN}
_WIDE = (10.0, 3.0)
_MOST_POINTS = 1500
_STEPS_IN_CLOSE_UP = 120


def sections(run: SavedRun) -> list[Section]:
    scored = [_baselines(run), _against_truth(run), _by_horizon(run)] if "backtest" in run.evidence else []
    return [
        *scored,
        training.learning_curves(run),
        gradients.through_time(run),
        training.model_choice(run),
        training.details(run),
    ]


def _baselines(run: SavedRun) -> Section:
    origins, horizon = run.evidence["backtest"]["truth"].shape
    window, season = run.state["windows_"]["size"], run.state["season_"]
    method = (
        f"{origins:,} forecasts of {horizon:,} step(s) were made from a rolling origin, each from the series up to "
        f"that origin. The model is a linear autoregression on the last {window:,} steps, plus a correction by the "
        f"{run.record['model']}{'' if run.state['best_epoch_'] else ', which is switched off here'}."
    )
    seasonal = f"Seasonal naive repeats the last {season:,} steps" if season > 1 else "No season was found"
    caption = (
        f"Naive repeats the last value. {seasonal}. Linear is the autoregression alone. The intervals compare long "
        "stretches of the test period, because neighbouring errors are alike."
    )
    return Section("Against the baselines", [Text(method), Table(*forecast_table(run.record), caption)])


def _against_truth(run: SavedRun) -> Section:
    bands = run.record["bands"]
    note = f"The {bands['coverage']:.0%} bands held {bands['held']['value']:.1%} of the test values."
    return Section("Forecast against truth", [_overview(run), _close_up(run), Text(note)])


def _time_axes(run: SavedRun) -> tuple[Any, np.ndarray, np.ndarray]:
    series = run.evidence["series"]
    axes = new_axes("UTC" * series["utc"], series["columns"][0], _WIDE)
    if series["times"].dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=4))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return axes, series["times"], series["values"][:, 0]


def _overview(run: SavedRun) -> Chart:
    axes, times, values = _time_axes(run)
    backtest = run.evidence["backtest"]
    drawn = _extremes(values)
    axes.plot(times[drawn], values[drawn], color=GREY, linewidth=0.6, label="truth")
    known = backtest["rows"][:, -1] >= 0
    rows, furthest = backtest["rows"][known, -1], backtest["predicted"][known, -1]
    drawn, ahead = _extremes(furthest), backtest["rows"].shape[1]
    axes.plot(times[rows[drawn]], furthest[drawn], color=BLUE, linewidth=0.9, label=f"forecast {ahead:,} step(s) ahead")
    axes.axvspan(times[backtest["origins"][0]], times[-1], color=PURPLE, alpha=0.06, linewidth=0, label="test period")
    axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    return chart(axes, "The whole series.")


def _extremes(values: np.ndarray) -> np.ndarray:
    """Few enough positions to draw, keeping every peak and trough."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values))
    parts = np.array_split(np.arange(len(values)), _MOST_POINTS // 2)
    return np.unique([part[pick(values[part])] for part in parts for pick in (np.argmin, np.argmax)])


def _close_up(run: SavedRun) -> Chart:
    axes, times, values = _time_axes(run)
    backtest = run.evidence["backtest"]
    origins, rows = backtest["origins"], backtest["rows"]
    horizon, shown = rows.shape[1], [len(origins) - 1]
    while len(shown) < max(_STEPS_IN_CLOSE_UP // horizon, 3) and len(
        earlier := np.flatnonzero(rows.max(axis=1) <= origins[shown[0]])
    ):
        shown.insert(0, earlier[-1])
    span = slice(max(origins[shown[0]] - horizon, 0), rows[-1].max() + 1)
    axes.plot(times[span], values[span], color=_INK, linewidth=1, label="truth")
    # One-step forecasts join up; longer ones each start afresh.
    for group in [shown] if horizon == 1 else [[one] for one in shown]:
        known = rows[group] >= 0
        at, middle, band = times[rows[group][known]], *(backtest[name][group][known] for name in ("predicted", "band"))
        first = group[0] == shown[0]
        axes.plot(at, middle, color=BLUE, linewidth=1.6, label="forecast" if first else None)
        label = f"{run.record['bands']['coverage']:.0%} band" if first else None
        axes.fill_between(at, middle - band, middle + band, color=BLUE, alpha=0.14, linewidth=0, label=label)
    axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    return chart(axes, f"The last {len(shown):,} forecast(s) that do not overlap.")


def _by_horizon(run: SavedRun) -> Section:
    backtest = run.evidence["backtest"]
    horizon = backtest["truth"].shape[1]
    if horizon == 1:
        return Section("Error by horizon", [])
    axes = new_axes("Steps ahead", "MAE", (7.5, 3.2))
    for name, guess in {run.record["model"]: backtest["predicted"], **backtest["baselines"]}.items():
        errors = np.ma.masked_invalid(np.abs(guess - backtest["truth"])).mean(axis=0)
        style = {"color": _COLOURS[name], "linestyle": "--"} if name in _COLOURS else {"color": BLUE, "linewidth": 2.4}
        axes.plot(np.arange(1, horizon + 1), errors, label=name.replace("_", " "), **style)
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    axes.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    return Section("Error by horizon", [chart(axes)])

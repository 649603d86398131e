"""The sections of a forecaster's report."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from thetakit.core.errors import listing
from thetakit.core.wording import counted, metric_title, metric_value
from thetakit.data.series import Panel
from thetakit.data.times import in_zone, time_text
from thetakit.evaluation.predictions import HeldOut
from thetakit.evaluation.scores import defined
from thetakit.kinds.forecast.record import SavedForecastRun
from thetakit.kinds.forecast.scoring import by_series
from thetakit.report import gradients, training
from thetakit.report.blocks import Block, Chart, Section, Table, Text
from thetakit.report.charts import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, WIDE, chart, new_axes, whole_ticks
from thetakit.report.wording import distinct

_INK = "#111827"
_COLOURS = {"naive": GREY, "seasonal_naive": ORANGE, "linear": GREEN, "ets": PURPLE, "theta": RED}
_TITLES = {"ets": "exponential smoothing (ETS)", "theta": "Theta", "linear": "linear autoregression"}
_NAME_LENGTH = 48
_HALF = (4.8, 2.6)
_MOST_POINTS, _STEPS_IN_CLOSE_UP = 1500, 120
_SERIES_DRAWN, _SERIES_LISTED, _STEPS_LISTED, _CURVES_DRAWN = 4, 10, 14, 8


@dataclass(frozen=True, eq=False)
class _Page:
    run: SavedForecastRun
    panel: Panel

    @property
    def coverage(self) -> float:
        return float(self.run.record.settings["coverage"])

    def clock(self, times: np.ndarray) -> np.ndarray:
        """Times as the local clock shows them."""
        zone = self.run.record.details.zone
        return times if zone is None else in_zone(times, zone).tz_localize(None).to_numpy()

    def values(self, series: int) -> tuple[np.ndarray, np.ndarray]:
        rows = slice(self.panel.firsts[series], self.panel.lasts[series] + 1)
        times = self.panel.times[rows]
        return (times.tz_localize(None) if self.run.record.details.zone else times).to_numpy(), self.panel.target[rows]

    def axes(self, series: int, size: tuple[float, float]) -> Axes:
        axes = new_axes(self.run.record.details.zone or "", self.panel.columns[0], size)
        if isinstance(self.panel.times, pd.DatetimeIndex):
            axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=round(1.4 * size[0])))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        if self.panel.names is not None:
            axes.set_title(str(self.panel.names[series]))
        return axes

    def chart_name(self, name: str, series: int) -> str:
        return name if self.panel.names is None else f"{name}:{self.panel.names[series]}"

    def draw_forecast(self, axes: Axes, times: np.ndarray, values: list[np.ndarray], *, labelled: bool) -> None:
        (middle, low, high), at = values, self.clock(times)
        labels = ("forecast", f"{self.coverage:.0%} interval") if labelled else ("", "")
        axes.plot(at, middle, color=BLUE, linewidth=1.6, marker="o" if len(at) == 1 else None, label=labels[0])
        if len(at) == 1:
            axes.vlines(at, low, high, color=BLUE, alpha=0.3, linewidth=4, label=labels[1])
        else:
            axes.fill_between(at, low, high, color=BLUE, alpha=0.14, linewidth=0, label=labels[1])


def sections(run: SavedForecastRun) -> list[Section]:
    page, test = _Page(run, Panel.of_tree(run.artefacts.series).observed()), run.samples.test
    found = [_outlook(page)]
    if test is not None:
        tested = _worst_series(page, test) if "series" in test.extras else _against_truth(page, test)
        found += [tested, _baselines(page, test), _by_horizon(page, test)]
    found += [_known_inputs(page), _members(run), training.learning_curves(run.record)]
    if run.artefacts.gradients:
        found.append(gradients.through_time(run.artefacts.gradients, run.record.model))
    return [*found, training.model_choice(run.record), training.details(run.record)]


def _outlook(page: _Page) -> Section:
    title, outlook, details, panel = "The forecast", page.run.artefacts.outlook, page.run.record.details, page.panel
    if outlook is None:
        needs = (
            f"A forecast needs the next {details.horizon:,} values of {listing(details.columns.known)}. Add a row for "
            f"each, with {details.columns.target!r} left empty, and give the file to thetakit predict."
        )
        return Section(title, [Text(needs)] if details.columns.known else [])
    shown = np.argsort(-np.abs(outlook.predicted).sum(axis=1), kind="stable")[:_SERIES_DRAWN]
    charts: list[Block] = []
    for row, series in zip(shown, outlook.series[shown], strict=True):
        axes, (times, values) = page.axes(series, WIDE if panel.count == 1 else _HALF), page.values(series)
        recent = slice(-max(4 * details.horizon, 3 * min(details.season or 1, 60), 40), None)
        axes.plot(times[recent], values[recent], color=_INK, linewidth=1, label="so far")
        parts = [part[row] for part in (outlook.predicted, outlook.low, outlook.high)]
        page.draw_forecast(axes, outlook.times[row], parts, labelled=True)
        charts.append(chart(axes, page.chart_name("forecast", series)))
    text = f"The next {counted(details.horizon, 'step')}, with the {page.coverage:.0%} prediction interval."
    if panel.count > 1:
        largest = f"These are the {len(shown)} largest of {panel.count:,} series. " if len(shown) < panel.count else ""
        return Section(title, [Text(f"{text} {largest}thetakit predict writes the numbers."), *charts])
    times = in_zone(outlook.times[0], details.zone)
    values = np.column_stack([outlook.predicted[0], outlook.low[0], outlook.high[0]])[:_STEPS_LISTED]
    # Four digits of the largest, and every other to the same place.
    decimals = max(3 - int(np.floor(np.log10(np.abs(values).max() or 1))), 0)
    rows = [[time_text(times[step]), *(f"{value:z,.{decimals}f}" for value in row)] for step, row in enumerate(values)]
    caption = f"The first {len(rows)} steps. thetakit predict writes them all." if len(rows) < details.horizon else ""
    return Section(title, [Text(text), *charts, Table(["Time", "Forecast", "Low", "High"], rows, caption)])


def _against_truth(page: _Page, test: HeldOut) -> Section:
    close_up = _close_up(page, test, 0, WIDE)
    return Section("Forecast against truth", [_overview(page, test), close_up, Text(_totals_and_intervals(page))])


def _totals_and_intervals(page: _Page) -> str:
    scores = page.run.record.scores
    assert scores is not None and scores.bands is not None
    text = f"The {page.coverage:.0%} prediction intervals held {scores.bands.held.value:.1%} of the test values."
    if "bias" in scores.metrics and (bias := scores.metrics["bias"].value) is not None:
        text += f" The forecasts add up to {1 + bias:.1%} of the true total."
    return text


def _worst_series(page: _Page, test: HeldOut) -> Section:
    table = by_series(test)
    worst = table.head(_SERIES_LISTED)
    # The forecast that MASE is scaled by.
    rule = "seasonal_naive" if "seasonal_naive" in test.baselines else "naive"
    rows = [
        [
            name,
            *(metric_value(metric, defined(row[metric])) for metric in ("mase", "mae", f"{rule}_mae", "bias")),
            f"{row['in_band']:.0%}",
        ]
        for name, row in zip(distinct(worst["series"], _NAME_LENGTH), worst.to_dict("records"), strict=True)
    ]
    text = (
        f"The model has a smaller error than the {_title(rule)} forecast on "
        f"{(table['mae'] < table[f'{rule}_mae']).sum():,} of {len(table):,} series. {_totals_and_intervals(page)} "
        f"MASE is a series' error as a multiple of the {_title(rule)} forecast's error before the test period."
    )
    headings = ["Series", "MASE", "MAE", f"{_title(rule).capitalize()} MAE", "Bias", "In the interval"]
    listed = Table(headings, rows, "The run's series.csv lists every series.")
    charts = [_close_up(page, test, series, _HALF) for series in table.index[:_SERIES_DRAWN]]
    return Section("The worst series", [Text(text), listed, *charts])


def _overview(page: _Page, test: HeldOut) -> Chart:
    axes, (times, values) = page.axes(0, WIDE), page.values(0)
    drawn = _extremes(values)
    axes.plot(times[drawn], values[drawn], color=GREY, linewidth=0.6, label="truth")
    ahead = test.extras["step"].max()
    furthest = np.flatnonzero(test.extras["step"] == ahead)
    drawn = furthest[_extremes(test.predictions.predicted[furthest])]
    label = f"forecast {counted(ahead, 'step')} ahead"
    axes.plot(page.clock(test.ids[drawn]), test.predictions.predicted[drawn], color=BLUE, linewidth=0.9, label=label)
    start = page.clock(test.extras["origin"][:1])[0]
    axes.axvspan(start, times[-1], color=PURPLE, alpha=0.06, linewidth=0, label="test period")
    return chart(axes, "series", "The whole series.")


def _extremes(values: np.ndarray) -> np.ndarray:
    """Few enough positions to draw, keeping every peak and trough."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values))
    parts = np.array_split(np.arange(len(values)), _MOST_POINTS // 2)
    return np.unique([part[pick(values[part])] for part in parts for pick in (np.argmin, np.argmax)])


def _close_up(page: _Page, test: HeldOut, series: int, size: tuple[float, float]) -> Chart:
    """The series' last test forecasts that do not overlap."""
    own, horizon = test.take(np.flatnonzero(test.extras["owner"] == series)), page.run.record.details.horizon
    origins, starts = np.unique(own.extras["origin"], return_index=True)
    entries = np.split(np.arange(len(own)), starts[1:])
    reaches = np.array([own.ids[rows[-1]] for rows in entries])
    shown = [len(origins) - 1]
    while len(shown) < max(_STEPS_IN_CLOSE_UP // horizon, 3) and (earlier := reaches <= origins[shown[0]]).any():
        shown.insert(0, np.flatnonzero(earlier)[-1])
    axes, (times, values) = page.axes(series, size), page.values(series)
    first = int(np.argmax(times >= page.clock(origins[shown[:1]])[0]))
    span = slice(max(first - (1 if page.panel.names is None else 3) * max(horizon, 8), 0), None)
    axes.plot(times[span], values[span], color=_INK, linewidth=1, label="truth")
    groups = [entries[one] for one in shown]
    # One-step forecasts join up; longer ones each start afresh.
    for number, rows in enumerate([np.concatenate(groups)] if horizon == 1 else groups):
        parts = [own.predictions.predicted[rows], own.extras["low"][rows], own.extras["high"][rows]]
        page.draw_forecast(axes, own.ids[rows], parts, labelled=not number)
    if page.panel.names is not None:
        return chart(axes, page.chart_name("backtest", series))
    return chart(
        axes, "backtest", f"The last {counted(len(shown), 'forecast')} of the test period that do not overlap."
    )


def _baselines(page: _Page, test: HeldOut) -> Section:
    record, scores = page.run.record, page.run.record.scores
    assert scores is not None
    forecasts = len(pd.DataFrame({name: test.extras[name] for name in ("owner", "origin")}).drop_duplicates())
    method = (
        f"The scores are of {counted(forecasts, 'forecast')} of {counted(record.details.horizon, 'step')} from a "
        "rolling origin. Each saw its series only up to that origin, and the model had not learnt from the test period."
    )
    rivals = {"this model": scores.metrics} | {_title(rule): own for rule, own in scores.baselines.items()}
    headline, others = scores.headline, [metric for metric in scores.metrics if metric != scores.headline]
    headings = ["Forecast", metric_title(headline), "95% interval", *map(metric_title, others)]
    rows = [
        [
            name,
            metric_value(headline, own[headline].value),
            own[headline].interval_text(headline),
            *(metric_value(metric, own[metric].value) for metric in others),
        ]
        for name, own in rivals.items()
    ]
    season = record.details.season or 1
    seasonal = f"Seasonal naive repeats the last {season:,} steps" if season > 1 else "No season was found"
    caption = (
        f"Naive repeats the last value. {seasonal}. Any others are members of the model, each alone. The intervals "
        f"compare whole {scores.groups_are}, because neighbouring errors are alike."
    )
    return Section("Against the baselines", [Text(method), Table(headings, rows, caption)])


def _by_horizon(page: _Page, test: HeldOut) -> Section:
    steps, scaled = test.extras["step"], page.run.record.details.series_count > 1
    if steps.max() == 1:
        return Section("Error by horizon", [])
    axes = new_axes("Steps ahead", "MASE" if scaled else "MAE")
    for name, guess in {"this model": test.predictions, **test.baselines}.items():
        errors = pd.Series(np.abs(guess.predicted - test.truth) / (test.extras["scale"] if scaled else 1))
        means = errors.groupby(steps).mean()
        if name in _COLOURS:
            axes.plot(means.index, means, label=_title(name), color=_COLOURS[name], linestyle="--", linewidth=1.1)
        else:
            axes.plot(means.index, means, label=name, color=BLUE, linewidth=2.4, zorder=3)
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    whole_ticks(axes.xaxis)
    return Section("Error by horizon", [chart(axes, "error_by_horizon")])


def _known_inputs(page: _Page) -> Section:
    curves, charts = page.run.artefacts.curves[:_CURVES_DRAWN], []
    for curve in curves:
        axes = new_axes(curve.name, f"Effect on {page.panel.columns[0]}", _HALF)
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.plot(curve.inputs, curve.effects, color=BLUE, linewidth=1.8)
        charts.append(chart(axes, f"effect:{curve.name}"))
    text = "What the model adds to a forecast at each value of an input, against the input's median value."
    if curves and page.panel.names is not None:
        text += f" Each series has its own curves. These are of the largest, {page.panel.names[curves[0].series]}."
    return Section("Known inputs", [Text(text), *charts] if charts else [])


def _members(run: SavedForecastRun) -> Section:
    titles = _TITLES | {"network": f"linear autoregression, corrected by the {run.record.model}"}
    rows = [[titles[name], f"{weight:.0%}"] for name, weight in run.record.details.weights.items()]
    caption = "The forecast is a weighted mean of these members. Validation data chose the weights."
    if (covariates := run.record.details.columns.covariates) and not run.record.details.uses_covariates:
        caption += f" None of them uses the past values of {listing(covariates)}."
    return Section("What the model is made of", [Table(["Member", "Weight"], rows, caption)])


def _title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))

"""A forecaster as an ONNX graph.

Once their parameters are fixed, smoothing and Theta are linear in the values or in their logarithms, so each becomes a
few matrices for each series.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.series import Panel
from thetakit.data.times import microseconds
from thetakit.export.graph import DOUBLE, FLOAT, Graph
from thetakit.export.recurrent import as_array, unrolled
from thetakit.forecasting.forecaster import EnsembleForecaster
from thetakit.forecasting.grid import Grid
from thetakit.forecasting.intervals import FEWEST_TELLING_STEPS
from thetakit.forecasting.members import Members
from thetakit.forecasting.per_series import USUAL_SHARE
from thetakit.forecasting.smoothing import (
    FORMS,
    MOST_GROWTH,
    error_growth,
    lognormal_shift,
    smoothing_matrix,
    theta_matrices,
)
from thetakit.kinds.forecast.predicting import forecaster_of
from thetakit.kinds.forecast.record import OpenForecastRun
from thetakit.pipeline.exporting import OnnxFile

if TYPE_CHECKING:
    from thetakit.neural import Forecaster

MAX_MATRIX_VALUES = 100_000_000
_MOST_SERIES_CHECKED = 20


def to_onnx(run: OpenForecastRun, portable: bool) -> tuple[bytes, dict[str, Any]]:
    forecaster, given = forecaster_of(run), Panel.of_tree(run.artefacts.series).observed()
    members, graph = forecaster.ensemble_.members, Graph(portable=portable)
    setup, identities = members.setup, members.local.identities
    steps = max(min(setup.history, int(np.median(identities.steps))), setup.window, members.linear.lags)
    outputs = _Writer.start(graph, forecaster, steps, named=given.names is not None).forecasts()
    for name, value in outputs.items():
        graph.output(name, graph("Slice", value, [0], [setup.steps_asked], [1]), float, setup.steps_asked)
    feed, samples = _samples(members, given, steps)
    clock = ", on the local clock" if setup.calendar.local else ""
    form = {
        "past": f"the last {steps:,} steps of {list(given.columns)}; a missing value repeats the one before it",
        "series": "the series' id; one that training did not have gives NaN",
        "times": f"microseconds since 1970-01-01 of the steps in past{clock}",
        "known": f"the next {setup.steps_asked:,} steps of {setup.known}",
    }
    forecast = forecaster.forecast(samples)
    expected = {name: forecast[name].to_numpy().reshape(-1, setup.steps_asked) for name in outputs}
    file = OnnxFile(graph, run.record, {"inputs": {name: form[name] for name in feed}})
    return file.content, file.check(feed, expected)


def _samples(members: Members, given: Panel, steps: int) -> tuple[dict[str, np.ndarray], Panel]:
    """The ends of some series, as the graph takes them and as the forecaster does. Known inputs repeat their past."""
    setup = members.setup
    if setup.calendar.local:
        # The graph knows no zones. It takes the steps of the local clock.
        given = given.once_a_step(setup.calendar)
        given = replace(given, times=pd.DatetimeIndex(setup.calendar.clock(given.times).view("M8[us]")))
    grid = Grid.of(given.tail(steps), setup.calendar)
    series = np.sort(np.argsort(-grid.lengths, kind="stable")[:_MOST_SERIES_CHECKED])
    series = series[grid.lengths[series] >= steps]
    past = np.nan_to_num(grid.filled[grid.ends[series, None] + np.arange(1 - steps, 1)])
    future = past[:, np.arange(setup.steps_asked) % steps]
    future[..., 0] = np.nan
    offsets = np.arange(1 - steps, setup.steps_asked + 1)
    rows = np.repeat(grid.panel.lasts[series], len(offsets))
    times = setup.calendar.later(grid.panel.times, rows, np.tile(offsets, len(series)), grid.panel.owner)
    values = np.concatenate([past, future], axis=1).reshape(len(rows), -1)
    feed, ids = {"past": past}, None
    if given.names is not None:
        feed["series"], ids = given.labels[series], np.repeat(given.names[series], len(offsets))
    if setup.periods:
        feed["times"] = microseconds(times).reshape(len(series), -1)[:, :steps].astype(float)
    if setup.known:
        feed["known"] = future[..., -len(setup.known) :].copy()
    return feed, Panel.of(times, values, given.columns, ids)


@dataclass(frozen=True, eq=False)
class _Writer:
    """Values in the graph have the sample first, and then the steps."""

    graph: Graph
    forecaster: EnsembleForecaster
    members: Members
    steps: int
    past: str
    # Each sample's position among those of training; None for a lone series.
    codes: str | None
    known: str | None
    # float32, for each step of the window.
    phases: str | None

    @classmethod
    def start(cls, graph: Graph, forecaster: EnsembleForecaster, steps: int, *, named: bool) -> "_Writer":
        members = forecaster.ensemble_.members
        setup, labels = members.setup, members.local.identities.labels
        past, codes = graph.input("past", float, steps, members.local.scales.mean.shape[1]), None
        if named:
            codes = graph.codes(graph.input("series", str), {label: at for at, label in enumerate(labels)}, -1)
        known = phases = None
        if setup.known:
            known = graph.input("known", float, setup.steps_asked, len(setup.known))
            known = graph("Gather", known, np.minimum(np.arange(setup.horizon), setup.steps_asked - 1), axis=1)
        if setup.periods:
            times = graph("Slice", graph.input("times", float, steps), [-setup.window], [steps], [1])
            lengths = np.array([period / harmonic for period in setup.periods for harmonic in (1, 2)])
            turns = graph("Mod", graph("Div", graph("Unsqueeze", times, [2]), lengths), 1.0, fmod=1)
            # Times before 1970 give negative turns, which have the same sines and cosines.
            angles = graph("Cast", graph("Mul", turns, 2 * np.pi), to=FLOAT)
            phases = graph("Concat", graph("Sin", angles), graph("Cos", angles), axis=2)
        return cls(graph, forecaster, members, steps, past, codes, known, phases)

    def own(self, table: np.ndarray) -> str:
        """Each sample's row of a table with one row a series."""
        if self.codes is None:
            return self.graph("Identity", table.astype(float))
        return self.graph("Gather", table.astype(float), self.codes)

    def last(self, values: str, count: int, axis: int = 1) -> str:
        return self.graph("Slice", values, [-count], [2**62], [axis])

    def times_own(self, values: str, matrices: np.ndarray) -> str:
        """(N, steps) times each sample's own of `matrices`, which is (series, steps, outputs)."""
        graph = self.graph
        return graph("Squeeze", graph("MatMul", graph("Unsqueeze", values, [1]), self.own(matrices)), [1])

    def forecasts(self) -> dict[str, str]:
        graph, members, ensemble = self.graph, self.members, self.forecaster.ensemble_
        local, intervals, weights = members.local, ensemble.intervals, ensemble.weights
        target = rest = graph("Gather", self.past, 0, axis=2)
        if self.known is not None:
            rest = graph("Sub", target, self._effect(self.last(self.past, len(members.setup.known), axis=2)))
        mean, unit = self.own(local.scales.mean[:, :1]), self.own(local.scales.unit[:, None])
        scaled = graph("Div", graph("Sub", rest, mean), unit)
        linear = graph.affine(
            self.last(scaled, members.linear.lags), members.linear.weights.T, members.linear.intercept
        )
        if self.phases is not None:
            now = graph("Cast", graph("Gather", self.phases, -1, axis=1), to=DOUBLE)
            linear = graph("Add", linear, graph("MatMul", now, members.linear.phase_weights))
        if members.linear.uses_covariates:
            linear = graph("Add", linear, graph("MatMul", self._covariates(), members.linear.covariate_weights))
        size = self._centred_and_size(self.last(scaled, members.setup.window))[1]
        found, spread = {"linear": graph("Add", mean, graph("Mul", unit, linear))}, graph("Mul", unit, size)
        shift = graph("Mul", spread, ensemble.shift)
        if "network" in weights:
            correction = graph("Mul", graph("Mul", self._network(rest), spread), float(members.error_scale))
            found["network"] = graph("Add", found["linear"], correction)
        if "ets" in weights or intervals.blend:
            found["ets"], expected = self._smoothing(rest)
            spread = graph(
                "Mul", graph("Pow", spread, 1 - float(intervals.blend)), graph("Pow", expected, float(intervals.blend))
            )
        if "theta" in weights:
            found["theta"] = self._theta(rest)
        least = graph("Min", graph("ReduceMin", target, [1]), self.own(local.identities.least[:, None]))
        floor = graph("Mul", least, float(members.setup.floor_share))
        floor = graph("Where", graph("GreaterOrEqual", least, 0.0), floor, -np.inf)
        effect = 0.0 if self.known is None else self._effect(self.known)
        parts = [
            graph("Mul", graph("Max", graph("Add", found[name], effect), floor), weights[name]) for name in weights
        ]
        forecast = graph("Max", graph("Sum", *parts, shift), floor)
        just_begun = self.steps < min(FEWEST_TELLING_STEPS, members.setup.history)
        narrowest = graph("Mul", graph("Abs", forecast), intervals.relative * just_begun)
        below, above = (
            graph("Max", graph("Mul", spread, reach), narrowest) for reach in (intervals.below, intervals.above)
        )
        low, high = graph("Max", graph("Sub", forecast, below), floor), graph("Add", forecast, above)
        outputs = {"prediction": forecast, "low": low, "high": high}
        if self.codes is None:
            return outputs
        is_new = graph("Unsqueeze", graph("Less", self.codes, 0), [1])
        return {name: graph("Where", is_new, np.nan, value) for name, value in outputs.items()}

    def _effect(self, inputs: str) -> str:
        graph, effects = self.graph, self.members.local.effects
        centred = graph("Sub", inputs, self.own(effects.centres[:, None]))
        effect = graph("Mul", centred, self.own(effects.coefficients[:, None]))
        if effects.bends.any():
            beyond = graph("Max", graph("Sub", graph("Unsqueeze", centred, [3]), self.own(effects.knots[:, None])), 0.0)
            curves = graph("ReduceSum", graph("Mul", beyond, self.own(effects.bends[:, None])), [3], keepdims=0)
            effect = graph("Add", effect, curves)
        return graph("ReduceSum", effect, [2], keepdims=0)

    def _covariates(self) -> str:
        graph, setup = self.graph, self.members.setup
        stop = 1 + len(setup.covariates)
        values = graph("Slice", self.last(self.past, setup.covariate_lags), [1], [stop], [2])
        return graph("Flatten", self._levels(values, slice(1, stop))[1])

    def _centred_and_size(self, windows: str) -> tuple[str, str]:
        graph = self.graph
        centred = graph("Sub", windows, graph("ReduceMean", windows, [1]))
        variance = graph("ReduceMean", graph("Mul", centred, centred), [1])
        return centred, graph("Sqrt", graph("Add", graph("Mul", variance, 1 - USUAL_SHARE), USUAL_SHARE))

    def _levels(self, values: str, columns: slice) -> tuple[str, str]:
        """Standardised, and that within the range of training."""
        graph, scales = self.graph, self.members.local.scales
        mean, scale, lowest, highest = (
            self.own(part[:, None, columns]) for part in (scales.mean, scales.scale, scales.lowest, scales.highest)
        )
        standardised = graph("Div", graph("Sub", values, mean), scale)
        return standardised, graph("Min", graph("Max", standardised, lowest), highest)

    def _network(self, rest: str) -> str:
        graph, setup, network = self.graph, self.members.setup, cast("Forecaster", self.forecaster).network_
        assert network is not None
        columns = graph("Concat", graph("Unsqueeze", rest, [2]), graph("Slice", self.past, [1], [2**62], [2]), axis=2)
        values, levels = self._levels(self.last(columns, setup.window), slice(None))
        shapes = self._centred_and_size(graph("Div", values, self.own(self.members.local.scales.swing[:, None])))
        parts = [graph("Cast", part, to=FLOAT) for part in (graph("Div", *shapes), levels)]
        if self.phases is not None:
            parts.append(self.phases)
        windows = graph("Transpose", graph("Concat", *parts, axis=2), perm=[1, 0, 2])
        state = unrolled(graph, self.forecaster, windows, None)[1]
        outputs = graph.affine(state, as_array(network.head.weight), as_array(network.head.bias))
        if (ahead := network.ahead) is not None and self.known is not None:
            known = graph("Cast", self._levels(self.known, slice(-len(setup.known), None))[1], to=FLOAT)
            hidden = graph.affine(
                known, as_array(ahead.from_known.weight), as_array(ahead.from_known.bias + ahead.from_step)
            )
            from_state = graph("Unsqueeze", graph("MatMul", state, as_array(ahead.from_state.weight).T), [1])
            hidden = graph("Relu", graph("Add", hidden, from_state))
            bent = graph.affine(hidden, as_array(ahead.out.weight), as_array(ahead.out.bias))
            outputs = graph("Add", outputs, graph("Squeeze", bent, [2]))
        return graph("Cast", outputs, to=DOUBLE)

    def _positive_and_logarithms(self, rest: str) -> tuple[str, str]:
        graph, (count, horizon) = self.graph, (len(self.members.local.identities.labels), self.members.setup.horizon)
        if count * self.steps * horizon * (len(FORMS) + 1) > MAX_MATRIX_VALUES:
            raise InputError(
                f"Smoothing and Theta take matrices for each of the {count:,} series, which are too large to export. "
                "Train with --set members=linear, which all series share."
            )
        positive = graph("Greater", graph("ReduceMin", rest, [1]), 0.0)
        return positive, graph("Log", graph("Where", positive, rest, 1.0))

    def _smoothing(self, rest: str) -> tuple[str, str]:
        """The forecast, and the deviation of its error."""
        graph, setup, smoothing = self.graph, self.members.setup, self.members.local.smoothing
        positive, logarithms = self._positive_and_logarithms(rest)
        series = np.arange(len(smoothing.criteria))
        if_positive, otherwise = (
            smoothing.shares(series, np.full(len(series), sign), np.full(len(series), self.steps), setup.season)
            for sign in (True, False)
        )
        ceiling = graph("Add", graph("ReduceMax", logarithms, [1]), float(np.log(MOST_GROWTH)))
        forecasts, spreads = [], []
        for number in np.flatnonzero((if_positive + otherwise).any(axis=0)):
            form, parameters = FORMS[number], smoothing.parameters[:, number]
            period = setup.season if form.seasonal else 1
            matrices = np.array([smoothing_matrix(own, self.steps, period, setup.horizon) for own in parameters])
            ahead = self.times_own(logarithms if form.logarithmic else rest, matrices)
            deviations = smoothing.deviations[:, number, None] * error_growth(parameters, period, setup.horizon)
            spread = self.own(deviations)
            if form.logarithmic:
                if setup.point == "mean":
                    ahead = graph("Add", ahead, self.own(lognormal_shift(deviations)))
                ahead = graph("Exp", graph("Min", ahead, ceiling))
                spread = graph("Mul", spread, ahead)
            share = graph("Where", positive, self.own(if_positive[:, [number]]), self.own(otherwise[:, [number]]))
            forecasts.append(graph("Mul", share, ahead))
            spreads.append(graph("Mul", share, spread))
        return graph("Sum", *forecasts), graph("Sum", *spreads)

    def _theta(self, rest: str) -> str:
        graph, setup, smoothing = self.graph, self.members.setup, self.members.local.smoothing
        positive, logarithms = self._positive_and_logarithms(rest)
        season = setup.season if smoothing.theta_seasonal.any() else 1
        pattern, matrices = theta_matrices(smoothing.theta_alpha, self.steps, season, setup.horizon)
        own = graph("MatMul", graph("Where", positive, logarithms, rest), pattern)
        own = graph("Mul", own, self.own(smoothing.theta_seasonal[:, None]))
        places = np.arange(self.steps + setup.horizon) % season
        before, after = (graph("Gather", own, part, axis=1) for part in np.split(places, [self.steps]))
        adjusted = graph("Where", positive, graph("Div", rest, graph("Exp", before)), graph("Sub", rest, before))
        ahead = self.times_own(adjusted, matrices)
        return graph("Where", positive, graph("Mul", ahead, graph("Exp", after)), graph("Add", ahead, after))

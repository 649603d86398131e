"""Scores of forecasts from a rolling origin.

Neighbouring forecasts share their targets and their weather, so their errors are far from independent. Intervals and
tests therefore compare a few long blocks of time; or whole series, where the test period is too short for that.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from thetakit.core.errors import ignoring, warn
from thetakit.core.state import Estimator
from thetakit.core.wording import counted, metric_title, metric_value
from thetakit.data.dataset import Dataset, LabelType
from thetakit.data.series import Backtest, side_by_side
from thetakit.data.times import in_zone, microseconds, stored_times
from thetakit.evaluation.comparison import paired_test
from thetakit.evaluation.evaluator import Evaluator, estimate, sampling_of
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.evaluation.scores import Bands, Scores
from thetakit.metrics.statistics import Mean, Sampling, Share, Statistic, mean_error

NAIVE_RULES = ("naive", "seasonal_naive")
_MOST_BLOCKS, _HORIZONS_A_BLOCK = 12, 2
_FEWEST_GROUPS_TO_TRUST, _FEWEST_FORECASTS_TO_TRUST = 5, 30
# Some member often wins a test period by a little. That is the price of not knowing in advance which.
_TOLERATED_LOSS = 0.1


def scored_steps(backtest: Backtest) -> HeldOut:
    """One entry for each step of each forecast that has a true value. Its id is the time that it is for."""
    panel = backtest.panel
    forecast, ahead = entries = np.nonzero(backtest.rows >= 0)
    times = stored_times(panel.times)
    moments = microseconds(panel.times) if times.dtype.kind == "M" else times.astype(float)
    origins = backtest.origins[forecast]
    owner = panel.owner[origins]
    identity = {"series": pd.util.hash_array(panel.labels)[owner], "origin": moments[origins], "ahead": ahead}
    extras = {"origin": times[origins], "step": ahead + 1, "low": backtest.low[entries], "high": backtest.high[entries]}
    # The series by their place in the panel, and the scale of MASE.
    extras |= {"owner": owner, "scale": backtest.naive_errors[owner]}
    if panel.names is not None:
        extras["series"] = panel.names[owner]
    return HeldOut(
        times[backtest.rows[entries]],
        backtest.truth[entries],
        Predictions(backtest.predicted[entries]),
        pd.util.hash_pandas_object(pd.DataFrame(identity), index=False).to_numpy(),
        groups=_independent_groups(backtest, moments)[forecast],
        baselines={name: Predictions(guess[entries]) for name, guess in backtest.baselines.items()},
        extras=extras,
    )


def _independent_groups(backtest: Backtest, moments: np.ndarray) -> np.ndarray:
    """For each forecast, its block of time or its series. Series side by side share shocks, so time comes first."""
    panel = backtest.panel
    owner, horizon = panel.owner[backtest.origins], backtest.rows.shape[1]
    rows = pd.Series(backtest.origins).groupby(owner)
    blocks = min(int((rows.max() - rows.min()).max() + 1) // (_HORIZONS_A_BLOCK * horizon), _MOST_BLOCKS)
    if rows.ngroups > 1 and (blocks < min(rows.ngroups, _FEWEST_GROUPS_TO_TRUST) or not side_by_side(panel)):
        return owner
    distinct, rank = np.unique(moments[backtest.origins], return_inverse=True)
    return rank * max(blocks, 1) // len(distinct)


@dataclass
class BacktestEvaluator(Evaluator):
    # MAE for one series. Among many, MASE keeps the large ones from drowning the others.
    headline: str
    coverage: float
    # That of the times, which a HeldOut has in UTC.
    zone: str | None = None
    # In training: what forecasts the samples, given the fitted estimator.
    forecasts_of: Callable[[Estimator, Dataset], HeldOut] | None = None

    def __post_init__(self) -> None:
        self.selection_metric = self.headline

    def hold_out(self, model: Model, samples: Dataset, learnt: Dataset | None) -> HeldOut:
        assert self.forecasts_of is not None
        return self.forecasts_of(model.estimator, samples)

    def metric_names(self, held: HeldOut) -> list[str]:
        # Where the true values largely cancel out, a share of their sum means nothing.
        adds_up = abs(held.truth.sum()) > np.abs(held.truth).sum() / 2
        return ["mae", "rmse", "mase", "bias"] if adds_up else ["mae", "rmse", "mase"]

    def statistic(self, metric: str, held: HeldOut) -> Statistic:
        if metric == "bias":
            return _bias(held.truth, held.predictions.predicted)
        if metric != "mase":
            return mean_error(metric, held.truth, held.predictions.predicted)
        scale, owner = held.extras["scale"], held.extras["owner"]
        # Every series counts alike, however many of its forecasts were scored.
        weights = np.isfinite(scale) / np.bincount(owner)[owner]
        scaled = Mean(metric, np.nan_to_num(np.abs(held.truth - held.predictions.predicted) / scale), weights)
        if not weights.any():
            scaled.reason = "undefined because the seasonal naive forecast made no error before the test period"
        return scaled

    def baselines(self, held: HeldOut, learnt: Dataset | None) -> dict[str, HeldOut]:
        return {name: replace(held, predictions=guess) for name, guess in held.baselines.items()}

    def score(self, held: HeldOut, learnt: Dataset | None, seed: int) -> Scores:
        # A combination is seldom clearly better than the best of its own members, and need not be.
        with ignoring("no-better-than-baseline"):
            scores = super().score(held, learnt, seed)
        rival, is_beaten = self._rival(held, sampling_of(held, seed))
        name, own = self.headline, {metric: it.value for metric, it in scores.baselines.get(rival, {}).items()}
        scores = replace(scores, baseline_name=rival.replace("_", " "), baseline=own or scores.baseline)
        ours, theirs = scores.metrics[name].value, scores.baseline[name]
        if not is_beaten and ours is not None and theirs is not None:
            advice = "" if rival in NAIVE_RULES else f" To use that alone, give --set members={rival}."
            warn(
                "no-better-than-baseline",
                f"The model does not {'clearly ' if ours < theirs else ''}beat the baseline ({scores.baseline_name}): "
                f"{metric_title(name)} is {metric_value(name, ours)} against {metric_value(name, theirs)}.{advice}",
            )
        return scores

    def completed(self, scores: Scores, held: HeldOut, sampling: Sampling) -> Scores:
        inside = (held.extras["low"] <= held.truth) & (held.truth <= held.extras["high"])
        share = estimate(Share("coverage", inside.astype(float), None), sampling)
        if inside.mean() < self.coverage - 0.1 or (share.high or 1) < self.coverage - 0.02:
            warn(
                "narrow-bands",
                f"The {self.coverage:.0%} prediction intervals held only {inside.mean():.0%} of the test values, so "
                "plan for larger errors than they show.",
            )
        metrics = {
            name: replace(it, reason=it.reason or "too short a test period") if it.low is None else it
            for name, it in scores.metrics.items()
        }
        groups = scores.groups if sampling.degrees_of_freedom else None
        whole_series = "series" in held.extras and np.array_equal(_codes(held.groups), _codes(held.extras["owner"]))
        scores = replace(scores, groups_are="series" if whole_series else "blocks of time")
        return replace(scores, metrics=metrics, groups=groups, bands=Bands(self.coverage, share))

    def warn_if_small(self, scores: Scores, held: HeldOut) -> None:
        forecasts = len(pd.DataFrame({name: held.extras[name] for name in ("owner", "origin")}).drop_duplicates())
        if len(np.unique(np.asarray(held.groups))) < _FEWEST_GROUPS_TO_TRUST or forecasts < _FEWEST_FORECASTS_TO_TRUST:
            warn(
                "small-test-set",
                f"{counted(forecasts, 'overlapping forecast')} of {counted(held.extras['step'].max(), 'step')} "
                "cannot tell much. Give a longer series, or lower the horizon.",
            )

    def comparable(self, tests: list[HeldOut]) -> list[HeldOut]:
        """Runs that trained on different lengths have different scales of MASE."""
        scale = tests[0].extras["scale"]
        return [replace(held, extras={**held.extras, "scale": scale}) for held in tests]

    def table(self, held: HeldOut, label_type: LabelType) -> pd.DataFrame:
        extras = held.extras
        columns = {"series": extras["series"]} if "series" in extras else {}
        columns |= {"id": in_zone(held.ids, self.zone), "origin": in_zone(extras["origin"], self.zone)}
        columns |= {"step": extras["step"], "truth": held.truth, "prediction": held.predictions.predicted}
        columns |= {"low": extras["low"], "high": extras["high"]}
        return pd.DataFrame(columns | {name: guess.predicted for name, guess in held.baselines.items()})

    def _rival(self, held: HeldOut, sampling: Sampling) -> tuple[str, bool]:
        """The baseline, and whether the model clearly beats it: the better naive rule, or a member far ahead."""
        name, model = self.headline, self.statistic(self.headline, held)
        if math.isnan(model.value):
            return NAIVE_RULES[0], False
        rivals = {rule: self.statistic(name, its) for rule, its in self.baselines(held, None).items()}
        naive = min(rivals.keys() & set(NAIVE_RULES), key=lambda rule: (rivals[rule].value, rule))
        strongest = min(rivals, key=lambda rule: rivals[rule].value)
        tests = {rule: paired_test(model, rivals[rule], sampling) for rule in (naive, strongest)}
        # A single block of time allows no test, and small-test-set says so.
        if tests[naive].difference >= 0 or (tests[naive].p_value >= 0.05 and sampling.degrees_of_freedom):
            return naive, False
        is_behind = tests[strongest].difference > _TOLERATED_LOSS * model.value and tests[strongest].p_value < 0.05
        return (strongest, False) if is_behind else (naive, True)


def _bias(truth: np.ndarray, predicted: np.ndarray) -> Statistic:
    """The sum of the forecasts over that of the truth, less 1. Written so that true values may be negative."""
    sizes = np.abs(truth)
    factor = sizes.sum() / truth.sum()
    return Mean("bias", predicted - truth + sizes, None, lambda ratio: (ratio - 1) * factor, over=sizes)


def _codes(groups: np.ndarray | None) -> np.ndarray:
    return pd.factorize(np.asarray(groups))[0]

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from thetakit.data.series import Backtest, Panel
from thetakit.evaluation.backtest import BacktestEvaluator, scored_steps
from thetakit.evaluation.evaluator import sampling_of
from thetakit.metrics.statistics import ends


def one_step_errors(errors):
    """`errors` is (series, steps)."""
    count, steps = errors.shape
    times, ids = pd.Index(np.tile(np.arange(steps + 1), count)), np.repeat(np.arange(count), steps + 1)
    panel = Panel.of(times, np.zeros((len(times), 1)), ["y"], ids if count > 1 else None)
    origins, truth = np.flatnonzero(times < steps), errors.reshape(-1, 1)
    zeros = np.zeros_like(truth)
    return scored_steps(Backtest(panel, origins, origins[:, None] + 1, truth, zeros, zeros, zeros, {}, np.ones(count)))


def weather(rng, steps):
    return signal.lfilter([1], [1, -0.9], rng.normal(size=steps + 50))[50:]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: 20 + weather(rng, 1200)[None],
        lambda rng: 20 + weather(rng, 600) + rng.normal(size=(5, 600)),
        lambda rng: 20 + rng.normal(0, 3, (30, 1)) + rng.normal(size=(30, 6)),
    ],
    ids=["one series", "series with common shocks", "thirty series and a short test period"],
)
def test_intervals_keep_their_level_where_errors_go_together(draw):
    rng, evaluator, covered, by_rows = np.random.default_rng(0), BacktestEvaluator("mae", 0.95), [], []
    for _ in range(200):
        held = one_step_errors(errors := draw(rng))
        low, high = ends(evaluator.statistic("mae", held), sampling_of(held))
        covered.append(low < 20 < high)
        by_rows.append(stats.ttest_1samp(errors.ravel(), 20).pvalue > 0.05)
    assert 0.92 <= np.mean(covered) <= 0.98
    assert np.mean(by_rows) < 0.7

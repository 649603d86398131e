"""Prediction intervals hold the share of new values that they state, for low and high predictions alike."""

import numpy as np
import pytest

from thetakit.evaluation.prediction_intervals import PredictionIntervals

# From the true mean to a value.
NOISES = {
    "normal": lambda rng, mean: mean - 50 + rng.normal(size=len(mean)),
    "heavy tails": lambda rng, mean: mean - 50 + rng.standard_t(2, len(mean)),
    "proportional": lambda rng, mean: mean * rng.gamma(4, 1 / 4, len(mean)),
    "counts": lambda rng, mean: rng.poisson(mean).astype(float),
    "amounts and zeros": lambda rng, mean: mean * rng.exponential(2, len(mean)) * (rng.random(len(mean)) < 0.5),
}


def sample(noise, rng, size):
    mean = np.exp(rng.normal(2, 1, size))
    return NOISES[noise](rng, mean), mean - 50 * (noise in ("normal", "heavy tails"))


def covered(intervals, truth, predicted):
    low, high = intervals.around(predicted)
    assert ((low <= predicted) & (predicted <= high)).all()
    return (low <= truth) & (truth <= high)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_each_third_of_the_predictions_has_the_stated_coverage(noise, level):
    rng = np.random.default_rng(0)
    intervals = PredictionIntervals.fit(*sample(noise, rng, 6000), level)
    truth, predicted = sample(noise, rng, 30_000)
    inside = covered(intervals, truth, predicted)[np.argsort(predicted)]
    assert inside.mean() == pytest.approx(level, abs=0.015)
    assert [third.mean() for third in np.array_split(inside, 3)] == pytest.approx([level] * 3, abs=0.025)


@pytest.mark.parametrize("size", [5, 25, 60, 300])
def test_few_errors_give_the_stated_coverage_on_average(size):
    rng = np.random.default_rng(size)
    new = sample("normal", rng, 1000)
    shares = [covered(PredictionIntervals.fit(*sample("normal", rng, size)), *new).mean() for _ in range(150)]
    assert 0.935 < np.mean(shares) < 0.97


def test_intervals_keep_growing_past_the_predictions_that_were_seen():
    rng = np.random.default_rng(0)
    intervals = PredictionIntervals.fit(*sample("proportional", rng, 3000))
    mean = np.full(5000, 1e4)
    assert covered(intervals, NOISES["proportional"](rng, mean), mean).mean() > 0.9


def test_intervals_reach_a_common_limit_and_do_not_pass_it():
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.02, 0.3, 4000)
    assert not PredictionIntervals.fit(rng.poisson(rates), rates).around(np.linspace(0.02, 0.29, 50))[0].any()
    liking = rng.uniform(2, 4.8, 4000)
    low, high = PredictionIntervals.fit(np.clip(np.rint(rng.normal(liking)), 1, 5), liking).around(liking)
    assert (low.min(), high.max()) == (1, 5)


def test_exact_or_constant_predictions_get_finite_intervals():
    line = np.linspace(-3, 3, 500)
    np.testing.assert_allclose(PredictionIntervals.fit(line, line).around(line), [line, line])
    low, high = PredictionIntervals.fit(line, np.zeros(500)).around(np.zeros(1))
    assert (low[0], high[0]) == pytest.approx((-2.85, 2.85), abs=0.02)

"""Millions of scores are sorted by a radix sort. Here it is made to take fewer."""

import numpy as np
import pytest
from sklearn import metrics as reference

from thetakit import metrics
from thetakit.core.threads import thread_budget

SCORES = {
    "normal": lambda rng, count: rng.normal(size=count),
    "ties": lambda rng, count: rng.normal(size=count).round(1),
    "equal": lambda rng, count: np.full(count, 0.5),
    "a few bits apart": lambda rng, count: 1 + rng.integers(300, size=count) * 2.0**-52,
    "clusters within clusters": lambda rng, count: 1 + rng.random(count) ** 40 / 100,
    "every magnitude": lambda rng, count: rng.choice([-1, 1], count) * 10 ** rng.uniform(-320, 300, count),
    "single precision": lambda rng, count: rng.normal(size=count).astype(np.float32),
}


@pytest.fixture(autouse=True)
def always_by_radix(monkeypatch):
    monkeypatch.setattr("thetakit.metrics._ranking._WORTH_A_RADIX_SORT", 1)
    monkeypatch.setattr("thetakit.metrics._radix._SCORES_A_THREAD", 10)


@pytest.mark.parametrize("count", [30, 70_000])
@pytest.mark.parametrize("kind", SCORES)
def test_the_areas_and_thresholds_are_scikit_learns(kind, count):
    rng = np.random.default_rng(0)
    scores = SCORES[kind](rng, count)
    truth = rng.random(count) < (0.3 if count < 100 else 0.97)
    with thread_budget(3):
        assert metrics.roc_auc(truth, scores) == pytest.approx(reference.roc_auc_score(truth, scores), abs=1e-12)
        found = metrics.average_precision(truth, scores)
        assert found == pytest.approx(reference.average_precision_score(truth, scores), abs=1e-12)
        assert np.array_equal(metrics.roc_curve(truth, scores)[2][1:], np.unique(scores)[::-1])


def test_infinities_rank_at_the_ends_and_the_two_zeros_tie():
    assert metrics.roc_auc([1, 0, 1, 0], [np.inf, -np.inf, -0.0, 0.0]) == 3.5 / 4

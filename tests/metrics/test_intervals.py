"""Intervals of independent samples. Run as a script, this prints the coverage of every metric."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from thetakit import metrics
from thetakit.metrics.statistics import Mean, Sampling, area

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")


def two_classes(rng, rows):
    chances = special.expit(1.8 * rng.normal(size=rows) - 1)
    return rng.random(rows) < chances, chances


def five_classes(rng, rows):
    logits = 2 * rng.normal(size=(rows, 5)) + np.linspace(0, 1, 5)
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), special.softmax(logits, axis=1)


def decided(draw):
    def labels(rng, rows):
        y, chances = draw(rng, rows)
        return y, chances > 0.5 if chances.ndim == 1 else chances.argmax(axis=1)

    return labels


def counts(rng, rows):
    means = rng.gamma(4, size=rows)
    return rng.poisson(means), means


def grades(rng, rows):
    y = rng.integers(5, size=rows)
    return y, np.clip(np.round(y + 0.7 * rng.normal(size=rows)), 0, 4).astype(int)


SIMULATIONS = [
    *((name, grades, {}) for name in ("kappa", "within_one")),
    *((name, decided(two_classes), {}) for name in ("accuracy", "precision", "recall", "false_positive_rate", "f1")),
    ("f_beta", decided(two_classes), {"beta": 2}),
    *((name, two_classes, {}) for name in ("roc_auc", "average_precision", "break_even_point", "log_loss")),
    *((name, decided(five_classes), {}) for name in ("precision", "recall", "f1")),
    *((name, five_classes, {}) for name in ("roc_auc", "average_precision", "log_loss")),
    ("top_k_accuracy", five_classes, {"k": 2}),
    *((name, counts, {}) for name in ("rmse", "mae", "r2", "poisson_deviance")),
]


# One for each way of drawing an interval.
TESTED = [
    *((name, decided(two_classes)) for name in ("accuracy", "f1")),
    *((name, two_classes) for name in ("roc_auc", "average_precision", "break_even_point")),
    ("f1", decided(five_classes)),
    ("kappa", grades),
    *((name, counts) for name in ("rmse", "r2")),
]


def coverage(name, draw, **options):
    rng, trials = np.random.default_rng(0), 1000
    population = getattr(metrics, name)(*draw(rng, 500_000), **options)
    ends = [metrics.interval(name, *draw(rng, 200), random_state=seed, **options) for seed in range(trials)]
    return np.mean([low <= population <= high for low, high in ends])


@pytest.mark.parametrize(("name", "draw"), TESTED)
def test_95_percent_intervals_cover_93_to_97_percent_at_200_samples(name, draw):
    assert 0.93 <= coverage(name, draw) <= 0.97


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_one_slip_in_a_perfect_ranking_does_not_give_certainty(name):
    y, scores = np.arange(60) >= 30, np.r_[np.arange(29), 30.5, np.arange(30, 60)]
    assert metrics.interval(name, y, scores)[0] < 0.975


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_intervals_hold_with_one_sample_of_each_of_thirty_classes(name):
    rng = np.random.default_rng(0)

    def draw(each):
        y = np.repeat(np.arange(30), each)
        return y, special.softmax(rng.normal(size=(len(y), 30)) + 2 * np.eye(30)[y], axis=1)

    population = getattr(metrics, name)(*draw(1000))
    ends = [metrics.interval(name, *draw(1)) for _ in range(200)]
    assert 0.92 <= np.mean([low <= population <= high for low, high in ends]) <= 0.98


@given(st.integers(0, 30), st.integers(1, 30), st.sampled_from([0.8, 0.95, 0.99]))
def test_shares_get_wilsons_interval(right, wrong, level):
    expected = stats.binomtest(right, right + wrong).proportion_ci(level, "wilson")
    y, prediction = np.ones(right + wrong, int), np.repeat([1, 0], [right, wrong])
    for metric in (metrics.accuracy, metrics.recall):
        assert metrics.interval(metric, y, prediction, level=level) == pytest.approx(tuple(expected), abs=1e-6)


def test_auc_variance_is_delongs():
    y, scores = two_classes(np.random.default_rng(1), 80)
    scores = scores.round(1)
    wins = (np.sign(scores[y, None] - scores[~y]) + 1) / 2
    expected = wins.mean(axis=1).var(ddof=1) / y.sum() + wins.mean(axis=0).var(ddof=1) / (~y).sum()
    assert np.square(area("roc_auc", y, scores).deviations(Sampling())).sum() == pytest.approx(expected)


@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
def test_average_precision_components_are_its_derivatives(average):
    rng = np.random.default_rng(2)
    y, scores = five_classes(rng, 40)
    scores, weights, step = scores.round(1), rng.random(40) + 0.5, 1e-6
    measure = partial(area, "average_precision", y, scores, average)
    moved = np.array([measure(sample_weight=weights * (1 + step * row)).value for row in np.eye(40)])
    statistic = measure(sample_weight=weights)
    assert statistic.deviations(Sampling()) == pytest.approx((moved - statistic.value) / step, abs=1e-6)


@pytest.mark.parametrize(
    ("metric", "draw"),
    [
        (metrics.roc_auc, two_classes),
        (metrics.average_precision, five_classes),
        (metrics.f1, decided(five_classes)),
        (metrics.rmse, counts),
    ],
)
def test_the_fast_bootstrap_matches_resampling_rows(metric, draw):
    rng = np.random.default_rng(3)
    y, prediction = draw(rng, 2500)
    options = {"method": "bootstrap", "sample_weight": rng.random(2500), "level": 0.8}
    plain = metrics.interval(lambda *arrays, **more: metric(*arrays, **more), y, prediction, replicates=400, **options)
    assert metrics.interval(metric, y, prediction, **options) == pytest.approx(plain, abs=0.12 * np.ptp(plain))


def test_a_foreign_metric_is_bootstrapped_reproducibly():
    y, scores = two_classes(np.random.default_rng(4), 100)
    low, high = metrics.interval(roc_auc_score, y, scores, replicates=50)
    assert low < roc_auc_score(y, scores) < high
    assert metrics.interval(roc_auc_score, y, scores, replicates=50) == (low, high)


@pytest.mark.parametrize("name", ["accuracy", "f1", "recall", "roc_auc", "average_precision", "break_even_point"])
def test_a_perfect_score_on_few_samples_is_not_certain(name):
    y = np.arange(30) % 3
    low, high = metrics.interval(name, y, y if name in ("accuracy", "f1", "recall") else np.eye(3)[y])
    assert 0.7 < low < 0.9
    assert high == 1


def test_one_interval_a_class():
    y, scores = five_classes(np.random.default_rng(5), 200)
    for metric, prediction in [(metrics.f1, scores.argmax(axis=1)), (metrics.roc_auc, scores)]:
        low, high = metrics.interval(metric, y, prediction, average=None)
        assert (low[3], high[3]) == pytest.approx(metrics.interval(metric, y, prediction, positive=3))


def test_an_option_that_the_metric_lacks_is_refused():
    with pytest.raises(TypeError, match="beta"):
        metrics.interval(metrics.f1, [0, 1], [0, 1], beta=2)


def test_replicates_of_a_mean_vary_as_much_as_means_do():
    terms = np.random.default_rng(6).gamma(2, size=5000)
    replicates = Mean("mean", terms, None).resampled(Sampling(replicates=2000))
    assert replicates.std() == pytest.approx(stats.sem(terms), rel=0.06)


if __name__ == "__main__":
    for name, draw, options in SIMULATIONS:
        print(name, coverage(name, draw, **options))

"""Intervals when samples come in groups. Run as a script, this prints the coverage over many more trials."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats
from sklearn.metrics import f1_score, mean_absolute_error

from thetakit import metrics
from thetakit.core.errors import InputError, ThetakitWarning
from thetakit.metrics.statistics import CountRatio, Outcomes, Sampling, area, mean_error, time_blocks

NAMES = ["accuracy", "f1", "roc_auc", "rmse", "mae"]
SIZES = {
    "equal": lambda rng, count: np.full(count, 20),
    # The largest of 30 groups is about 60 times the smallest.
    "unequal": lambda rng, count: np.ceil(rng.lognormal(2.5, 1, count)).astype(int),
}


def clinics(rng, sizes, effect=1.0):
    """Each clinic has its own prevalence, its own difficulty and its own bias. Returns groups, and data by metric."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    prevalence, difficulty, bias = effect * rng.normal(size=(3, len(sizes)))[:, groups]
    sick = prevalence * 0.5 + rng.normal(size=len(groups)) > 0.3
    scores = (sick - 0.5) * (1.6 + 0.8 * difficulty) + 0.4 * bias + rng.normal(size=len(groups))
    numbers = np.zeros(len(groups)), bias + rng.normal(size=len(groups))
    classes = sick, scores > 0
    return groups, {"roc_auc": (sick, scores), "rmse": numbers, "mae": numbers, "accuracy": classes, "f1": classes}


def coverage(name, sizes, trials, count=30, effect=1.0, **options):
    rng = np.random.default_rng(0)
    population = getattr(metrics, name)(*clinics(rng, SIZES[sizes](rng, 20_000), effect)[1][name])
    covered = 0
    for seed in range(trials):
        groups, data = clinics(rng, SIZES[sizes](rng, count), effect)
        low, high = metrics.interval(name, *data[name], random_state=seed, **{"groups": groups} | options)
        covered += low <= population <= high
    return covered / trials


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("name", NAMES)
def test_95_percent_intervals_cover_92_to_98_percent_with_30_groups(name, sizes):
    assert 0.92 <= coverage(name, sizes, trials=300, replicates=300) <= 0.98


def test_the_simulation_is_one_where_rows_mislead():
    assert coverage("accuracy", "unequal", trials=100, groups=None) < 0.7


def test_deviations_are_the_jackknifes_and_line_up_between_models():
    rng = np.random.default_rng(1)
    groups, data = clinics(rng, SIZES["unequal"](rng, 12))
    sampling = Sampling(groups=groups)
    cases = [
        (mean_error("mae", *data["mae"]), mean_absolute_error, data["mae"]),
        (CountRatio("f1", Outcomes.of(*data["f1"], None, None)), f1_score, data["f1"]),
    ]
    for statistic, reference, (y, prediction) in cases:
        without = np.array([reference(y[groups != group], prediction[groups != group]) for group in range(12)])
        expected = (reference(y, prediction) - without) * math.sqrt(11 / 12)
        assert statistic.deviations(sampling) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["roc_auc", "break_even_point"])
def test_copies_of_a_row_add_no_certainty(name):
    rng = np.random.default_rng(2)
    y, scores = clinics(rng, np.ones(300, int))[1]["roc_auc"]
    once, copied = area(name, y, scores), area(name, np.repeat(y, 9), np.repeat(scores, 9))
    sampling = Sampling(groups=np.repeat(np.arange(300), 9))
    assert copied.resampled(sampling).std() == pytest.approx(once.resampled(Sampling()).std(), rel=0.1)
    assert copied.bounds(sampling) == pytest.approx(once.bounds(Sampling()), abs=0.01)


def test_a_paired_t_test_of_equal_groups_is_the_test_of_their_means():
    rng = np.random.default_rng(3)
    groups = np.repeat(np.arange(10), 5)
    errors = np.abs(rng.normal(size=(2, 50)))
    first, second = (mean_error("mae", np.zeros(50), row) for row in errors)
    sampling = Sampling(groups=groups)
    t = (first.value - second.value) / np.linalg.norm(first.deviations(sampling) - second.deviations(sampling))
    expected = stats.ttest_rel(*errors.reshape(2, 10, 5).mean(axis=2))
    assert (t, sampling.degrees_of_freedom) == pytest.approx((expected.statistic, expected.df), rel=1e-5)
    assert Sampling().degrees_of_freedom == math.inf


@pytest.mark.parametrize("name", NAMES)
def test_groups_of_one_are_rows_and_labels_may_be_text(name):
    rng = np.random.default_rng(4)
    groups, data = clinics(rng, np.full(8, 10))
    assert metrics.interval(name, *data[name], groups=np.arange(80)) == metrics.interval(name, *data[name])
    by_text = metrics.interval(name, *data[name], groups=[f"clinic {group}" for group in groups])
    assert by_text == metrics.interval(name, *data[name], groups=groups)


def test_each_class_and_any_function_can_be_resampled_by_group():
    rng = np.random.default_rng(5)
    groups, data = clinics(rng, np.full(40, 30))
    low, high = metrics.interval("f1", *data["f1"], groups=groups, average=None)
    own = metrics.interval("f1", *data["f1"], groups=groups)
    assert (low[1], high[1]) == pytest.approx(own)
    foreign = metrics.interval(lambda *arrays: metrics.f1(*arrays), *data["f1"], groups=groups, replicates=400)
    assert foreign == pytest.approx(own, abs=0.15 * np.ptp(own))


@pytest.mark.parametrize("method", ["auto", "bootstrap"])
@pytest.mark.parametrize("name", NAMES)
def test_one_group_gives_no_interval(name, method):
    groups, data = clinics(np.random.default_rng(6), [50])
    with pytest.warns(ThetakitWarning, match="one group"):
        assert np.isnan(metrics.interval(name, *data[name], groups=groups, method=method)).all()


def test_groups_of_another_length_are_refused():
    with pytest.raises(InputError, match="3 labels for 2 samples"):
        metrics.interval("accuracy", [0, 1], [0, 1], groups=[1, 2, 3])


@given(st.lists(st.integers(0, 2000), min_size=1))
def test_blocks_follow_time_and_never_part_one_time(times):
    blocks, order = time_blocks(times), np.argsort(times)
    assert (np.diff(blocks[order]) >= 0).all()
    assert len(set(zip(times, blocks, strict=True))) == len(set(times))


def test_blocks_of_time_cover_errors_that_linger():
    rng = np.random.default_rng(7)
    errors = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(200, 1000)))
    blocks = time_blocks(np.arange(1000))
    ends = [metrics.interval("rmse", np.zeros(1000), row, groups=blocks, replicates=300) for row in errors]
    assert 0.92 <= np.mean([low <= 1 <= high for low, high in ends]) <= 0.99


if __name__ == "__main__":
    for count, sizes, effect in [(30, "equal", 1), (30, "unequal", 1), (30, "unequal", 0), (8, "unequal", 1)]:
        shares = {name: coverage(name, sizes, 1000, count, effect, replicates=500) for name in NAMES}
        print(f"{count} {sizes} groups, effect {effect}: {shares}")

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from thetakit.data.split import Splitter


def keys(count):
    return np.arange(count, dtype=np.uint64)


@given(st.lists(st.integers(3, 60), min_size=2, max_size=5), st.integers(0, 99))
def test_every_class_is_held_out_in_proportion(sizes, seed):
    targets = np.repeat(np.arange(len(sizes)), sizes)
    kept, held = Splitter(keys(len(targets)), seed, targets).hold_out(np.arange(len(targets)), 0.2, "test")
    assert sorted([*kept, *held]) == list(range(len(targets)))
    assert np.abs(np.bincount(targets[held]) - 0.2 * np.array(sizes)).max() <= 0.5
    assert set(targets[kept]) == set(targets)


@given(st.integers(0, 99))
def test_neither_the_order_of_rows_nor_the_names_of_classes_matter(seed):
    rng = np.random.default_rng(seed)
    targets, order, rows = rng.integers(3, size=90), rng.permutation(90), np.arange(90)
    plain, other = Splitter(keys(90), seed, targets), Splitter(keys(90)[order], seed, 2 - targets[order])
    assert set(plain.hold_out(rows, 0.2, "test")[1]) == set(order[other.hold_out(rows, 0.2, "test")[1]])
    assert set(plain.tuning_folds(rows, 5)[-1][1]) == set(order[other.tuning_folds(rows, 5)[-1][1]])


@given(st.integers(0, 99))
def test_groups_and_copies_stay_on_one_side(seed):
    groups, copies = np.random.default_rng(seed).integers(100, size=200), np.minimum(np.arange(200), 190)
    splitter, rows = Splitter(keys(200), seed, np.arange(200) % 2, groups, copies), np.arange(200)
    for kept, held in (splitter.hold_out(rows, 0.2, "test"), *splitter.tuning_folds(rows, 3)):
        assert len(held) and not set(groups[kept]) & set(groups[held]) and not set(copies[kept]) & set(copies[held])


@given(st.lists(st.integers(5, 30), min_size=2, max_size=4), st.integers(2, 5), st.integers(1, 3))
def test_each_round_scores_every_sample_once_in_whole_groups_and_fair_shares(counts, k, size):
    y = np.repeat(np.arange(len(counts)), np.multiply(counts, size))
    groups, rows = np.arange(len(y)) // size, np.arange(len(y))
    folds = Splitter(keys(len(y)), 0, y, groups).cross_validation(rows, k, 2)
    for one_round in (folds[:k], folds[k:]):
        assert sorted(np.concatenate([held for _, held in one_round])) == list(rows)
    for train, held in folds:
        assert len(train) + len(held) == len(y) and not np.isin(groups[held], groups[train]).any()
        assert np.abs(np.bincount(y[held]) - np.bincount(y) / k).max() <= size


def test_rounds_are_reshuffled_and_repeatable():
    first, again = (Splitter(keys(60), 4, np.arange(60) % 3).cross_validation(np.arange(60), 3, 2) for _ in range(2))
    assert np.array_equal(first[3][1], again[3][1]) and len({tuple(held) for _, held in first}) == 6


def test_with_times_only_the_future_is_held_out_and_its_copies_are_not_learnt():
    times, rows = np.random.default_rng(0).integers(40, size=200), np.arange(200)
    splitter = Splitter(keys(200), 0, times % 2, copies=rows % 180, times=times)
    for train, held in (splitter.hold_out(rows, 0.2, "test"), *splitter.cross_validation(rows, 3, 1)):
        assert times[train].max() < times[held].min() and not set(train % 180) & set(held % 180)

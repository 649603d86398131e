import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from thetakit.data.dataset import Dataset
from thetakit.data.split import inseparable, split_dataset


def split(targets, units, seed=0, **columns):
    dataset = Dataset(np.zeros((len(targets), 1)), np.arange(len(targets)), targets, **columns)
    return split_dataset(dataset, units, stratify=True, test_fraction=None, validation_fraction=None, seed=seed)


@given(st.lists(st.integers(3, 60), min_size=2, max_size=5), st.integers(0, 99))
def test_every_class_is_split_in_proportion(sizes, seed):
    targets = np.repeat(np.arange(len(sizes)), sizes)
    parts = split(targets, np.arange(len(targets)), seed)
    assert sorted([*parts.train, *parts.validation, *parts.test]) == list(range(len(targets)))
    assert np.abs(np.bincount(targets[parts.test]) - 0.2 * np.array(sizes)).max() <= 0.5
    assert set(targets[parts.train]) == set(targets)


@given(st.integers(0, 99))
def test_groups_and_copies_stay_on_one_side(seed):
    rng = np.random.default_rng(seed)
    groups, copies = rng.integers(100, size=200), np.minimum(np.arange(200), 190)
    parts = split(np.arange(200) % 2, inseparable(200, groups, copies), seed)
    for ties in (groups, copies):
        sides = [set(ties[rows]) for rows in vars(parts).values()]
        assert sum(map(len, sides)) == len(set(ties))


def test_with_times_the_future_is_held_out():
    times = np.random.default_rng(0).integers(40, size=200)
    parts = split(np.arange(200) % 2, np.arange(200), times=times)
    assert times[parts.train].max() < times[parts.validation].min()
    assert times[parts.validation].max() < times[parts.test].min()

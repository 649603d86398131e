import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from thetakit import InputError
from thetakit.core.errors import recorded_warnings, warn, warnings_to
from thetakit.data.dataset import Dataset
from thetakit.evaluation.folds import make_folds
from thetakit.evaluation.selection import Plan, select


def samples(targets, **columns):
    return Dataset(np.zeros((len(targets), 1)), np.arange(len(targets)), np.asarray(targets), **columns)


@given(st.lists(st.integers(5, 30), min_size=2, max_size=4), st.integers(2, 5), st.integers(1, 3))
def test_each_round_scores_every_sample_once_in_whole_groups_and_fair_shares(groups, k, size):
    y = np.repeat(np.arange(len(groups)), np.multiply(groups, size))
    units = np.arange(len(y)) // size
    folds = make_folds(samples(y), units, stratify=True, k=k, repeats=2, seed=0)
    for one_round in (folds[:k], folds[k:]):
        assert sorted(np.concatenate([held for _, held in one_round])) == list(range(len(y)))
    for train, held in folds:
        assert len(train) + len(held) == len(y) and not np.isin(units[held], units[train]).any()
        assert np.abs(np.bincount(y[held]) - np.bincount(y) / k).max() <= size


def test_rounds_are_reshuffled_and_repeatable():
    data = samples(np.arange(60) % 3)
    first, again = (make_folds(data, data.ids, stratify=True, k=3, repeats=2, seed=4) for _ in range(2))
    assert np.array_equal(first[3][1], again[3][1]) and len({tuple(held) for _, held in first}) == 6


def test_folds_by_time_score_only_the_future():
    times = np.random.default_rng(0).integers(12, size=80)
    folds = make_folds(samples(times % 2, times=times), np.arange(80), stratify=True, k=3, repeats=1, seed=0)
    assert len(folds) == 3 and all(times[train].max() < times[held].min() for train, held in folds)


def regression(search, final="refit"):
    rng = np.random.default_rng(0)
    inputs = rng.lognormal(size=(40, 12))
    data = Dataset(inputs, np.arange(40), inputs[:, 0] + rng.normal(size=40))
    folds = make_folds(data, data.ids, stratify=False, k=4, repeats=1, seed=0)
    return data, Plan("regression", "rmse", data.ids, folds, True, search, final)


def test_a_search_matches_scikit_learns_with_the_scaler_refitted_in_each_fold():
    model, grid = make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [0.01, 10, 1e4]}
    data, plan = regression(grid)
    found = select(model, data, plan)
    expected = GridSearchCV(model, grid, cv=plan.folds, scoring="neg_root_mean_squared_error").fit(data.inputs, data.y)
    assert [one["mean"] for one in found.table["candidates"]] == pytest.approx(-expected.cv_results_["mean_test_score"])
    assert found.estimator.predict(data.inputs) == pytest.approx(expected.predict(data.inputs))


class Fussy(Ridge):
    def fit(self, X, y):
        if self.alpha == 0:
            raise InputError("No.")
        warn("fuss", f"alpha is {self.alpha}")
        return super().fit(X, y)

    def average_of(self, folds):
        return self


def test_only_the_winners_warnings_stay_and_an_error_names_its_fold():
    with warnings_to(lambda warning: None), recorded_warnings() as warnings:
        best = select(Fussy(), *regression({"alpha": [1, 1e6]}, "average")).table["best"]
    assert [warning["message"] for warning in warnings] == [f"alpha is {best['alpha']}"]
    with pytest.raises(InputError, match=r"With alpha=0, fold 1 of 4: No\."):
        select(Fussy(), *regression({"alpha": [1, 0]}))

import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from thetakit import metrics
from thetakit.core.errors import InputError, ThetakitWarning


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((10, 0, 1, 1), (11 / 12, 10 / 11, 1, 20 / 21)),
        ((1, 1, 0, 10), (11 / 12, 1, 0.5, 2 / 3)),
        ((1, 9, 0, 10), (0.55, 1, 0.1, 2 / 11)),
        ((10, 0, 10, 0), (0.5, 0.5, 1, 2 / 3)),
    ],
)
@pytest.mark.parametrize("names", [(1, 0), (True, False), ("Yes", "No"), (1.0, -1.0)])
def test_worked_examples(counts, expected, names):
    y, prediction = (np.repeat(np.array(names)[codes], counts) for codes in ([0, 0, 1, 1], [0, 1, 0, 1]))
    functions = (metrics.accuracy, metrics.precision, metrics.recall, metrics.f1)
    assert [function(y, prediction) for function in functions] == pytest.approx(expected)
    assert metrics.confusion_matrix(y, prediction, labels=names).ravel().tolist() == list(counts)


def test_worked_ranking():
    y, scores = [1, 1, 0, 1, 0, 0, 1, 0], [0.9, 0.8, 0.8, 0.6, 0.5, 0.4, 0.3, 0.1]
    assert metrics.roc_auc(y, scores) == 0.71875
    assert metrics.average_precision(y, scores) == pytest.approx(0.747024, abs=1e-6)
    assert metrics.break_even_point(y, scores) == 0.75


@pytest.mark.parametrize("row", [0, 5000, 9999])
def test_a_constant_scorer_earns_nothing_from_row_order(row):
    y = np.arange(10_000) == row
    assert metrics.roc_auc(y, np.ones(10_000)) == 0.5
    assert metrics.average_precision(y, np.ones(10_000)) == pytest.approx(1e-4)
    assert metrics.break_even_point(y, np.ones(10_000)) == pytest.approx(1e-4)


def test_labels_match_across_types():
    assert metrics.accuracy([196, 7, 7], pd.Series(["196", "7", "007"], dtype="category")) == pytest.approx(2 / 3)
    assert metrics.recall([2.0, 3.0, 2.0], [2, 3, 3], positive="2") == 0.5


def test_every_prediction_wrong_gives_zero_f1():
    assert metrics.f1([1, 1, 0], [0, 0, 1]) == metrics.f1([1, 1], [0, 0]) == 0


@pytest.mark.parametrize(
    ("metric", "y", "prediction", "reason"),
    [
        (metrics.precision, [1, 0], [0, 0], "no sample was predicted"),
        (metrics.recall, [0, 0], [0, 0], "no sample truly is"),
        (metrics.f1, [0, 0], [0, 0], "neither true"),
        (metrics.false_positive_rate, [1, 1], [1, 0], "anything else"),
        (metrics.roc_auc, [1, 1], [0.2, 0.3], "no sample is negative"),
        (metrics.average_precision, [0, 0], [0.2, 0.3], "no sample is positive"),
        (metrics.r2, [0.1, 0.1, 0.1], [1, 2, 3], "the same"),
        (metrics.poisson_deviance, [1, 2], [0, 2], "not above zero"),
    ],
)
def test_undefined_is_nan_with_a_reason(metric, y, prediction, reason):
    with pytest.warns(ThetakitWarning, match=reason) as caught:
        assert math.isnan(metric(y, prediction))
        assert np.isnan(metrics.interval(metric, y, prediction)).all()
    assert {warning.message.code for warning in caught} == {"undefined-metric"}


def test_a_class_that_is_never_predicted_has_no_precision_to_its_credit():
    assert metrics.precision(list("aaaabc"), list("aaaaaa")) == pytest.approx(4 / 6 / 3)


def test_grades_are_numbers_by_value_or_else_listed():
    assert metrics.within_one(["2", "10", "9"], ["9", "2", "10"]) == pytest.approx(2 / 3)
    with pytest.raises(InputError, match="List them in labels="):
        metrics.kappa(["low", "high"], ["low", "low"])


def test_an_average_names_the_class_it_leaves_out():
    with pytest.warns(ThetakitWarning, match="'c'.*over the other classes"):
        assert metrics.recall(list("aabb"), list("acbb")) == 0.75


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.accuracy([1, 0, 1], [1, 0]), "unequal lengths, 3 and 2"),
        (lambda: metrics.rmse([], []), "empty"),
        (lambda: metrics.roc_auc([1, 0, 1], [0.1, np.nan, 0.3]), "NaN in 1 row.*index 1"),
        (lambda: metrics.mae([1, 2], [1, np.inf]), "infinity"),
        (lambda: metrics.f1(["cat", "dog"], ["cat", "dog"], positive="Cat"), "'Cat'. Did you mean 'cat'"),
        (lambda: metrics.roc_auc([0, 1], [0.1, 0.2], positive=2), "no positive label '2'"),
        (lambda: metrics.precision(["cat", "dog"], ["cat", "dog"]), "Which of 'cat', 'dog'"),
        (lambda: metrics.accuracy([0, 1], [0.2, 0.9]), "a score and not a label"),
        (lambda: metrics.accuracy(["a", np.nan], ["a", "a"]), "no label.*index 1"),
        (lambda: metrics.roc_auc([0, np.nan, 1], [1, 2, 3]), "no label.*index 1"),
        (lambda: metrics.recall([0, 1], [0, 1], sample_weight=[1, -1]), "negative"),
        (lambda: metrics.recall([0, 1], [0, 1], average="macro", positive=1), "one of them"),
        (lambda: metrics.log_loss([0, 1], [[0.5, 0.9], [0.5, 0.5]]), "sum to 1"),
        (lambda: metrics.log_loss([0, 1], [-2.0, 3.0]), "from 0 to 1"),
        (lambda: metrics.roc_auc(["a", "b"], np.eye(3)[:2]), "3 columns for 2 classes"),
        (lambda: metrics.entropy([2, 1]), "from 0 to 1"),
        (lambda: metrics.kl_divergence([0.5, 0.5], [0.5, 0.25, 0.25]), "unequal lengths"),
        (lambda: metrics.interval("acuracy", [1], [1]), "Did you mean 'accuracy'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_information_in_bits():
    p, q = [0.5, 0.25, 0.25], [0.25, 0.25, 0.5]
    measures = (metrics.entropy(p, 2), metrics.kl_divergence(p, q, 2), metrics.cross_entropy(p, q, 2))
    assert measures == pytest.approx((1.5, 0.25, 1.75))
    assert metrics.information(0.125, base=2) == pytest.approx(3)
    assert metrics.entropy([[0.25] * 4, [1, 0, 0, 0]]) == pytest.approx([math.log(4), 0])
    assert metrics.kl_divergence([0.5, 0.5], [1, 0]) == math.inf


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), min_size=1), st.sampled_from([2, math.e, 10]))
def test_information_agrees_with_scipy(pairs, base):
    p, q = (counts / counts.sum() for counts in np.array([(1, 1), *pairs]).T)
    assert metrics.entropy(p, base) == pytest.approx(stats.entropy(p, base=base), abs=1e-12)
    assert metrics.kl_divergence(p, q, base) == pytest.approx(stats.entropy(p, q, base=base), abs=1e-12)


def test_total_cross_entropy_is_the_negative_log_likelihood():
    y, p = np.array([1, 0, 0, 1]), np.array([0.9, 0.2, 0.6, 0.5])
    total = metrics.cross_entropy(np.c_[y, 1 - y], np.c_[p, 1 - p]).sum()
    assert total == pytest.approx(-stats.bernoulli.logpmf(y, p).sum()) == 4 * metrics.log_loss(y, p)


def test_importing_metrics_loads_nothing_heavy():
    code = "import sys, thetakit.metrics; print({'sklearn', 'pandas', 'numba', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

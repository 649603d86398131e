"""Generated cases, full of ties, must agree with scikit-learn to 1e-12."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from thetakit import metrics

pytestmark = pytest.mark.filterwarnings("ignore")
AVERAGES = ["macro", "micro", "weighted", None]


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-12)


@st.composite
def cases(draw, fewest=2, most=5):
    """(rng, classes, labels that include every class, weights or None)"""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    count = draw(st.integers(fewest, most))
    y = rng.permutation(np.r_[np.arange(count), rng.integers(count, size=draw(st.integers(0, 60)))])
    return rng, count, y, rng.lognormal(0, 2, len(y)) if draw(st.booleans()) else None


def tied_probabilities(rng, rows, classes):
    scores = rng.integers(1, 4, (rows, classes))
    return scores / scores.sum(axis=1, keepdims=True)


@given(cases(), st.sampled_from(AVERAGES), st.booleans(), st.sampled_from([0.5, 1, 2]))
def test_counts(case, average, multilabel, beta):
    rng, classes, y, weights = case
    prediction = rng.integers(classes, size=len(y))
    if multilabel:
        y, prediction = (
            np.eye(classes, dtype=bool)[y] | (rng.random((len(y), classes)) < 0.2),
            np.eye(classes)[prediction],
        )
    else:
        y, prediction = (np.array(list("edcba"))[codes] for codes in (y, prediction))
    options = {"average": average, "sample_weight": weights}
    theirs = reference.precision_recall_fscore_support(y, prediction, beta=beta, zero_division=np.nan, **options)
    precision = theirs[0]
    if average in ("macro", "weighted"):
        # A class that occurs and is never predicted counts as 0, and one that is neither counts for nothing.
        each, _, _, support = reference.precision_recall_fscore_support(
            y, prediction, sample_weight=weights, zero_division=np.nan
        )
        counts = support if average == "weighted" else (support > 0) | ~np.isnan(each)
        precision = np.average(np.nan_to_num(each), weights=counts)
    close(metrics.precision(y, prediction, **options), precision)
    close(metrics.recall(y, prediction, **options), theirs[1])
    close(metrics.f_beta(y, prediction, beta, **options), theirs[2])
    close(metrics.f1(y, prediction, **options), reference.f1_score(y, prediction, **options))
    del options["average"]
    close(metrics.accuracy(y, prediction, **options), reference.accuracy_score(y, prediction, **options))
    confusion = reference.multilabel_confusion_matrix if multilabel else reference.confusion_matrix
    close(metrics.confusion_matrix(y, prediction, **options), confusion(y, prediction, **options))


@given(cases())
def test_grades(case):
    rng, classes, y, weights = case
    prediction, names = np.clip(y + rng.integers(-2, 3, len(y)), 0, classes - 1), np.array(list("edcba"))
    theirs = reference.cohen_kappa_score(y, prediction, labels=range(5), weights="quadratic", sample_weight=weights)
    options = {"labels": names, "sample_weight": weights}
    close(metrics.kappa(names[y], names[prediction], **options), theirs)
    near = np.average(np.abs(y - prediction) <= 1, weights=weights)
    close(metrics.within_one(names[y], names[prediction], **options), near)


@given(cases(most=2), st.sampled_from(["a", "b"]))
def test_one_class_against_the_rest(case, positive):
    rng, _, codes, weights = case
    y, prediction = np.array(["a", "b"])[codes], rng.choice(["a", "b"], len(codes))
    ours, theirs = {"positive": positive, "sample_weight": weights}, {"pos_label": positive, "sample_weight": weights}
    close(metrics.f1(y, prediction, **ours), reference.f1_score(y, prediction, **theirs))
    other = "a" if positive == "b" else "b"
    specificity = reference.recall_score(y, prediction, pos_label=other, sample_weight=weights)
    close(metrics.false_positive_rate(y, prediction, **ours), 1 - specificity)

    scores = rng.integers(-3, 4, len(y)) / 3
    close(metrics.roc_auc(y, scores, **ours), reference.roc_auc_score(y == positive, scores, sample_weight=weights))
    close(metrics.average_precision(y, scores, **ours), reference.average_precision_score(y, scores, **theirs))
    curves = (*metrics.roc_curve(y, scores, **ours), *metrics.pr_curve(y, scores, **ours))
    expected = (
        *reference.roc_curve(y, scores, drop_intermediate=False, **theirs),
        *reference.precision_recall_curve(y, scores, **theirs),
    )
    for pair in zip(curves, expected, strict=True):
        close(*pair)
    chances = np.abs(scores)
    close(metrics.log_loss(y, chances, **ours), reference.log_loss(y == positive, chances, sample_weight=weights))


@given(cases(fewest=3), st.sampled_from(AVERAGES), st.integers(1, 3))
def test_a_score_for_every_class(case, average, k):
    rng, classes, y, weights = case
    scores, matrix = tied_probabilities(rng, len(y), classes), np.eye(classes)[y]
    options = {"average": average, "sample_weight": weights}
    for truth in (y, matrix, y.astype(str)):
        close(metrics.roc_auc(truth, scores, **options), reference.roc_auc_score(matrix, scores, **options))
        theirs = reference.average_precision_score(matrix, scores, **options)
        close(metrics.average_precision(truth, scores, **options), theirs)
    del options["average"]
    close(metrics.log_loss(y, scores, **options), reference.log_loss(y, scores, **options))
    close(metrics.top_k_accuracy(y, scores, k, **options), reference.top_k_accuracy_score(y, scores, k=k, **options))


@given(cases())
def test_regression(case):
    rng, _, y, weights = case
    prediction = rng.gamma(2, size=len(y))
    for ours, theirs in [
        (metrics.rmse, reference.root_mean_squared_error),
        (metrics.mae, reference.mean_absolute_error),
        (metrics.r2, reference.r2_score),
        (metrics.poisson_deviance, reference.mean_poisson_deviance),
    ]:
        close(ours(y, prediction, sample_weight=weights), theirs(y, prediction, sample_weight=weights))


@given(cases(most=2))
def test_break_even_is_where_the_interpolated_counts_cross(case):
    rng, _, y, weights = case
    scores = rng.integers(5, size=len(y))
    mass = np.ones(len(y)) if weights is None else weights
    taken, found = (np.r_[0, np.bincount(4 - scores, amounts).cumsum()] for amounts in (mass, mass * y))
    expected = np.interp(found[-1], taken, found) / found[-1]
    assert metrics.break_even_point(y, scores, sample_weight=weights) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("dtype", "decimals"), [(np.float32, 2), (np.float64, 5), (np.float64, 16)])
def test_ties_that_cross_chunks(dtype, decimals):
    rng = np.random.default_rng(0)
    y = rng.random(300_000) < 0.7
    scores = (rng.normal(size=len(y)) + y).round(decimals).astype(dtype)
    close(metrics.roc_auc(y, scores), reference.roc_auc_score(y, scores))
    close(metrics.average_precision(y, scores), reference.average_precision_score(y, scores))

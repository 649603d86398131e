import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, make_blobs
from sklearn.svm import LinearSVC

from thetakit import InputError
from thetakit.linear import HingeClassifier, Perceptron, gradient_check, hinge_gradient, hinge_loss


def test_check_values():
    assert hinge_loss([0.6, -2.3, 1.9], 0) == pytest.approx(2.3)
    assert hinge_loss(np.zeros(7), 3) == 6
    assert hinge_loss([0.6, -2.3, 1.9, 0.2], [1, 0, 1, 0]) == pytest.approx(0.6)
    assert hinge_loss([0.6, -2.3, 1.9, 0.2], [1, 0, 1, 0], per_pair=True) == pytest.approx(0.15)
    assert hinge_loss([3, 1, 0], 0) == hinge_loss([6, 2, 0], 0) == 0
    assert hinge_gradient(np.zeros(4), 1).tolist() == [1, -3, 1, 1]


@given(st.integers(0, 10**6), st.integers(2, 5), st.booleans(), st.booleans())
def test_loss_is_the_sum_over_pairs_and_its_gradient_is_right(seed, classes, multilabel, per_pair):
    rng = np.random.default_rng(seed)
    # Halves put many samples exactly on a kink.
    scores = rng.integers(-4, 5, (6, classes)) / 2
    y = rng.random((6, classes)) < 0.4 if multilabel else rng.integers(classes, size=6)
    expected = []
    for row, true in zip(scores, y if multilabel else np.eye(classes, dtype=bool)[y], strict=True):
        terms = [max(0, false - right + 1.5) for right in row[true] for false in row[~true]]
        expected.append(sum(terms) / (max(len(terms), 1) if per_pair else 1))
    assert hinge_loss(scores, y, 1.5, per_pair=per_pair) == pytest.approx(expected)
    slopes = hinge_gradient(scores, y, 1.5, per_pair=per_pair)
    assert gradient_check(lambda at: hinge_loss(at, y, 1.5, per_pair=per_pair).sum(), slopes, scores)


def test_gradient_check_forward_value():
    check = gradient_check(lambda w: w**2, lambda w: 2 * w, 1.0, method="forward", h=1e-4)
    assert check.numerical == pytest.approx(2.0001, abs=1e-9)
    assert check.analytic == 2
    assert check.passed


def test_gradient_check_tells_kinks_from_mistakes():
    def total(w):
        return np.abs(w).sum() + np.exp(3 * w[-1])

    point, right = np.array([0, 3e-6, -1, 0.5]), np.array([0.3, 1, -1, 1 + 3 * np.exp(1.5)])
    check = gradient_check(total, right, point)
    assert check.passed
    assert check.kinks.tolist() == [True, True, False, False]
    for place, slope in enumerate([1.5, -1, -1.01, right[3] * 1.001]):
        assert not gradient_check(total, np.where(np.arange(4) == place, slope, right), point)


def objective(coef, intercept, X, y, alpha):
    return hinge_loss(X @ coef.T + intercept, y).mean() + alpha / 2 * (coef**2).sum()


@pytest.mark.parametrize("solver", ["auto", "gd", "sgd", "minibatch"])
def test_solvers_reach_the_optimum_of_liblinear(solver):
    X, y = make_blobs(400, 6, centers=2, cluster_std=7, random_state=0)
    alpha = 0.5
    # With two classes w₁ = −w₀ = w/2, so the penalty is alpha/4 ‖w‖².
    svm = LinearSVC(loss="hinge", C=2 / (alpha * len(X)), intercept_scaling=30, max_iter=10**6, random_state=0)
    svm.fit(X, y)
    best = objective(np.vstack([-svm.coef_, svm.coef_]) / 2, np.r_[0, svm.intercept_], X, y, alpha)
    model = HingeClassifier(alpha, solver=solver).fit(X, y)
    assert objective(model.coef_, model.intercept_, X, y, alpha) == pytest.approx(best, rel=0.01)


def test_one_full_batch_step_is_the_analytic_gradient():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 4)), np.arange(50) % 3
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    model = HingeClassifier(solver="gd", learning_rate=0.1, epochs=1).fit(X, y)
    assert model.coef_ == pytest.approx(-0.1 * hinge_gradient(np.zeros((50, 3)), y).T @ X / 50)


def test_the_scale_and_type_of_pixels_do_not_matter():
    X, y = load_digits(return_X_y=True)
    forms = [X / 16, (X * 15).astype(np.uint8), (X * 15).astype(np.uint8).reshape(-1, 8, 8), sparse.csr_array(X)]
    models = [HingeClassifier().fit(form[:1200], y[:1200]) for form in forms]
    predictions = [model.predict(form[1200:]) for model, form in zip(models, forms, strict=True)]
    assert all(np.mean(other == predictions[0]) > 0.98 for other in predictions)
    assert np.mean(predictions[0] == y[1200:]) > 0.9


def test_columns_of_any_size_just_work():
    X, y = load_breast_cancer(return_X_y=True)
    X = np.c_[X, 1.7e9 + np.arange(len(X)) % 7, np.full(len(X), 0.1)]
    frame = pd.DataFrame(X).assign(colour=np.resize(["a", "b", "c"], len(X)))
    for form in (X, frame):
        assert HingeClassifier().fit(form[::2], y[::2]).score(form[1::2], y[1::2]) > 0.93


@pytest.mark.parametrize("own_validation", [True, False])
def test_confidences_are_calibrated(own_validation):
    X, y = make_blobs(9000, 5, centers=4, cluster_std=6, random_state=1)
    validation = {"X_val": X[4000:5000], "y_val": y[4000:5000]} if own_validation else {}
    chances = HingeClassifier().fit(X[:4000], y[:4000], **validation).predict_proba(X[5000:])
    assert chances.sum(axis=1) == pytest.approx(1)
    assert chances.max(axis=1).mean() == pytest.approx(np.mean(chances.argmax(axis=1) == y[5000:]), abs=0.04)


def test_validation_picks_the_epoch():
    X, y = make_blobs(200, 80, centers=3, cluster_std=40, random_state=0)
    model = HingeClassifier(alpha=0, epochs=30).fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:])
    accuracies = model.history_["validation_accuracy"]
    assert model.best_epoch_ < 30
    assert model.score(X[100:], y[100:]) == max(accuracies) == accuracies[model.best_epoch_ - 1]


def test_many_classes():
    X, y = make_blobs(6000, 200, centers=150, cluster_std=12, random_state=0)
    assert HingeClassifier(epochs=6).fit(X[:5000], y[:5000]).score(X[5000:], y[5000:]) > 0.95


def test_several_labels_a_sample():
    rng = np.random.default_rng(0)
    labels = rng.random((900, 6)) < 0.35
    labels = labels[labels.any(axis=1)]
    X = labels @ rng.normal(size=(6, 20)) + rng.normal(0, 0.3, (len(labels), 20))
    model = HingeClassifier().fit(X[:600], labels[:600])
    assert np.mean(model.predict(X[600:]) == labels[600:]) > 0.95
    assert np.array_equal(model.predict(X), model.predict_proba(X) >= 0.5)


def test_a_step_far_too_large_does_not_pass_silently():
    X, y = make_blobs(300, 5, centers=3, cluster_std=8, random_state=0)
    with pytest.raises(InputError, match="diverged"):
        HingeClassifier(alpha=100, solver="gd", learning_rate=1e4).fit(X, y)
    with pytest.raises(InputError, match="learning_rate"):
        HingeClassifier(alpha=0, solver="gd", learning_rate=1e4).fit(X, y)


@pytest.mark.parametrize("estimator", [HingeClassifier, Perceptron])
def test_calibration_can_be_left_to_the_caller(estimator):
    X, y = make_blobs(300, 5, centers=3, cluster_std=8, random_state=0)
    model = estimator(calibrate=False).fit(X, y)
    assert model.temperature_ == 1 != estimator().fit(X, y).temperature_
    if estimator is HingeClassifier:
        assert np.array_equal(model.coef_, HingeClassifier(validation_fraction=0).fit(X, y).coef_)

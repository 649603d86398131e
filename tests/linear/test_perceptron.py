import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_digits

from thetakit.linear import LogisticRegression, Perceptron
from thetakit.linear._solvers.mistakes import correct_mistakes

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@pytest.mark.parametrize("scale", ["auto", "minmax", None])
def test_it_learns_and_but_not_xor(scale):
    both = Perceptron(scale=scale).fit(CORNERS, [0, 0, 0, 1])
    assert both.converged_ and both.predict(CORNERS).tolist() == [0, 0, 0, 1]
    either = Perceptron(scale=scale).fit(CORNERS, [0, 1, 1, 0])
    assert not either.converged_ and either.score(CORNERS, [0, 1, 1, 0]) < 1


@given(st.integers(0, 999))
def test_the_kernel_follows_the_textbook_rule(seed):
    rng = np.random.default_rng(seed)
    rows, codes = rng.normal(size=(30, 4)), rng.integers(2, size=30)
    weights, visited = np.zeros(4), []
    for row, sign in zip(rows, 2 * codes - 1, strict=True):
        weights = weights + sign * row * (sign * weights @ row <= 0)
        visited.append(weights)
    theta, lagged = np.zeros((2, 2, 4))
    correct_mistakes(rows, codes, theta, lagged, 0)
    assert_allclose(theta[1], weights, atol=1e-12)
    assert_allclose((theta - lagged / 30)[1], np.mean(visited, axis=0), atol=1e-12)


@given(st.integers(0, 999), st.sampled_from([np.asarray, sparse.csr_array, pd.DataFrame]))
def test_it_separates_classes_that_have_a_margin(seed, form):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 3))
    kept = np.diff(np.sort(X, axis=1))[:, -1] > 0.7
    X, y = form(X[kept]), X[kept].argmax(axis=1)
    assert Perceptron().fit(X, y).score(X, y) == 1


def test_raw_units_and_class_names_change_nothing():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=200), "kind": rng.choice(list("abc"), 200)})
    y = np.digitize(X["size"] + (X["kind"] == "b") + rng.normal(size=200), [0, 1])
    raw = X.assign(size=1.7e9 + 1000 * X["size"])
    expected = Perceptron(epochs=5).fit(X, y).predict_proba(X)
    assert_allclose(Perceptron(epochs=5).fit(X, 2 - y).predict_proba(X)[:, ::-1], expected, atol=1e-9)
    assert (Perceptron().fit(raw, y).predict(raw) == Perceptron().fit(X, y).predict(X)).mean() > 0.9


@pytest.mark.parametrize("model", [Perceptron(epochs=5), LogisticRegression()], ids=str)
def test_images_are_flattened(model):
    digits = load_digits()
    images, y = (digits.images * 15).astype(np.uint8), digits.target
    model.fit(images[:800:2], y[:800:2])
    assert model.coef_.shape == (10, 64)
    assert model.score(images[1:800:2], y[1:800:2]) > 0.92
    assert np.array_equal(model.predict(images / 255), model.predict(images.reshape(-1, 64)))
    with pytest.raises(ValueError, match="Resize"):
        model.predict(images[:, :4])


def test_many_pixels_in_float32_reach_the_exact_fit():
    digits = load_digits()
    images, y = (digits.images * 15).astype(np.uint8).repeat(4, 1).repeat(5, 2), digits.target % 3
    flat = images.reshape(len(y), -1).astype(float)
    exact = LogisticRegression(200).fit(flat, y).predict_proba(flat)
    assert_allclose(LogisticRegression(200).fit(images, y).predict_proba(images), exact, atol=0.01)

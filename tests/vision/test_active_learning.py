"""The projection, the quick classifier and the choice of what to label, beside scikit-learn and plain loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity

from thetakit.vision.active_learning import Projection, QuickClassifier, most_instructive, uncertainty_of


def clusters(count, classes=4, spread=1.0, seed=0):
    centres = np.random.default_rng(99).normal(size=(classes, 24))
    codes = np.arange(count) % classes
    points = centres[codes] + spread * np.random.default_rng(seed).normal(size=(count, 24))
    return ((points - centres.mean(axis=0)) / np.sqrt(24 * (1 + spread**2))).astype(np.float32), codes


def test_the_projection_keeps_the_leading_components(monkeypatch):
    monkeypatch.setattr("thetakit.vision.active_learning._COMPONENTS", 5)
    pooled = clusters(60, classes=6, spread=0.3)[0].astype(np.float16)
    projection = Projection.fit(pooled[:40], [(12, "class"), (12, "mean"), (9, "class")])
    reference = TruncatedSVD(5, algorithm="arpack").fit(projection.normaliser(pooled[:40]))
    ours, theirs = projection(pooled[40:]), reference.transform(projection.normaliser(pooled[40:]))
    assert ours @ ours.T == pytest.approx(theirs @ theirs.T, abs=1e-4)


@pytest.mark.parametrize("count", [1, 3])
def test_pictures_that_are_all_the_same_can_be_projected_and_chosen(count):
    pooled = np.ones((count, 8), np.float16)
    points = Projection.fit(pooled, [])(pooled)
    assert not points.any()
    assert sorted(most_instructive(points, np.ones(count), points, 50)[0]) == list(range(count))


@given(count=st.integers(2, 60), classes=st.integers(2, 5), seed=st.integers(0, 99))
def test_the_classifier_is_ridge_regression(count, classes, seed):
    points, codes = clusters(count, classes, seed=seed)
    model = QuickClassifier.fit(points, 10 * codes)
    reference = Ridge(0.15).fit(points, codes[:, None] == np.unique(codes))
    new = clusters(20, classes, seed=100)[0]
    assert model.scores(new) == pytest.approx(reference.predict(new), abs=1e-4)
    assert (model.predict(new) == 10 * model.probabilities(new).argmax(axis=1)).all()


@pytest.mark.parametrize("spread", [1.5, 4.0])
def test_the_confidence_is_about_the_accuracy(spread):
    model = QuickClassifier.fit(*clusters(200, spread=spread))
    points, codes = clusters(2000, spread=spread, seed=1)
    accuracy = (model.predict(points) == codes).mean()
    assert model.probabilities(points).max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)


def test_suggestions_spread_over_what_has_no_labels():
    points, codes = clusters(240, classes=6, spread=0.2)
    rows, gains = most_instructive(points, np.ones(240), points[codes < 2][:10], 4)
    assert sorted(codes[rows]) == [2, 3, 4, 5] and (np.diff(gains) <= 0).all()
    assert codes[most_instructive(points, 1.0 * (codes == 4), points[:1], 1)[0]] == [4]
    assert uncertainty_of(np.array([[0.5, 0.5, 0], [0, 0.1, 0.9]])) == pytest.approx([1, 0.2])


@given(count=st.integers(1, 30), known=st.integers(0, 5), seed=st.integers(0, 99))
def test_each_choice_adds_the_most_cover(count, known, seed):
    points, _ = clusters(30 + known, seed=seed)
    uncertainty = np.random.default_rng(seed).random(30)
    rows, gains = most_instructive(points[:30], uncertainty, points[30:], count)
    kernel = np.exp(3 * (cosine_similarity(points) - 1))[:, :30]
    cover = kernel[30:].max(axis=0, initial=0)
    assert len(set(rows)) == count
    for row, gain in zip(rows, gains, strict=True):
        possible = np.maximum(kernel[:30] - cover, 0) @ (uncertainty + 0.05)
        assert gain == pytest.approx(possible.max(), abs=1e-4) and gain == pytest.approx(possible[row], abs=1e-4)
        cover = np.maximum(cover, kernel[row])

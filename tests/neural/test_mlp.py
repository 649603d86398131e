import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import neural_network
from sklearn.datasets import load_digits, make_friedman1, make_moons
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from thetakit import InputError, ThetakitWarning
from thetakit.neural import MLPClassifier, MLPRegressor

XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
MOONS = make_moons(200, noise=0.15, random_state=0)


@parametrize_with_checks(
    [kind((16,), steps=25, learning_rate=0.05) for kind in (MLPClassifier, MLPRegressor)],
    expected_failed_checks=lambda estimator: {
        f"check_sample_weight_equivalence_on_{form}_data": "Dropout and float32 depend on the rows' order."
        for form in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_weight_of_three_is_three_copies():
    (X, y), weights = MOONS, 1 + 2 * (np.arange(200) % 2)
    model = MLPClassifier((8,), dropout=0, batch_size=400, steps=20, validation_fraction=0)
    weighted = model.fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(model.fit(X.repeat(weights, 0), y.repeat(weights)).predict_proba(X), weighted, atol=1e-4)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_every_activation_learns_xor(activation):
    assert MLPClassifier((16,), activation=activation).fit(*XOR).score(*XOR) == 1


@pytest.mark.parametrize("optimiser", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("loss", ["cross_entropy", "hinge"])
def test_every_optimiser_and_loss_learns_digits(optimiser, loss):
    X, y = load_digits(return_X_y=True)
    model = MLPClassifier((48,), optimiser=optimiser, loss=loss, epochs=8).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9
    expected = 9 if loss == "hinge" else math.log(10)
    assert model.first_loss_ == pytest.approx({"value": expected, "expected": expected}, rel=0.02)


@pytest.mark.parametrize(("activation", "theirs"), [("sigmoid", "logistic"), ("tanh", "tanh"), ("relu", "relu")])
def test_the_same_weights_give_scikit_learns_probabilities(activation, theirs):
    X, y = MOONS[0], np.arange(200) % 3
    model = MLPClassifier((5, 4), activation=activation, dropout=0.5, steps=20, validation_fraction=0).fit(X, y)
    reference = neural_network.MLPClassifier((5, 4), activation=theirs).partial_fit(X, y, classes=[0, 1, 2])
    weights = [parameter.detach().double().numpy() for parameter in model.network_.parameters()]
    reference.coefs_, reference.intercepts_ = [matrix.T for matrix in weights[::2]], weights[1::2]
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba((X - X.mean(0)) / X.std(0)), atol=1e-6)


def test_the_regressor_learns_curves_and_interactions():
    X, y = make_friedman1(1200, n_features=5, noise=0.3, random_state=0)
    assert MLPRegressor().fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.97


def test_early_stopping_restores_the_best_epoch():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 20))
    y = X[:, 0] + rng.normal(size=400) > 0
    model = MLPClassifier((64,), dropout=0, weight_decay=0, epochs=200, patience=4)
    model.fit(X[:320], y[:320], X_val=X[320:], y_val=y[320:])
    losses = pd.Series(model.history_["validation_loss"], model.history_["epoch"]).dropna()
    assert model.best_epoch_ == losses.idxmin() == losses.index[-5] < 100
    raw = 1 / (1 + np.exp(-model.decision_function(X[320:])))
    assert log_loss(y[320:], raw) == pytest.approx(losses.min(), rel=1e-5)


def test_dropout_changes_training_and_not_prediction():
    plain, dropped = (MLPClassifier((16,), dropout=share, steps=20).fit(*MOONS) for share in (0, 0.5))
    assert not np.allclose(plain.predict_proba(MOONS[0]), dropped.predict_proba(MOONS[0]))
    assert np.array_equal(dropped.predict_proba(MOONS[0]), dropped.predict_proba(MOONS[0]))


def test_class_weights_move_the_odds_as_the_mathematics_says():
    X, y = np.zeros((90, 1)), np.arange(90) < 9
    for class_weight, chance in ((None, 0.1), ("balanced", 0.5), ({True: 3, False: 1}, 0.25)):
        model = MLPClassifier((), class_weight=class_weight, batch_size=90, steps=200).fit(X, y)
        assert model.predict_proba(X)[0, 1] == pytest.approx(chance, abs=0.01)


@settings(max_examples=8)
@given(scale=st.sampled_from([1e-6, 1e3, 1e9]), shift=st.sampled_from([0, 3, 1e5]))
def test_the_units_of_inputs_and_target_change_nothing(scale, shift):
    X, y = MOONS[0], MOONS[0].prod(axis=1)
    plain = MLPRegressor((8,), steps=10).fit(X, y).predict(X)
    X, y = scale * (X + shift), scale * (y + shift)
    np.testing.assert_allclose(MLPRegressor((8,), steps=10).fit(X, y).predict(X) / scale - shift, plain, atol=1e-3)


def test_a_frame_may_hold_text_gaps_and_new_levels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=300), "shop": rng.choice(["north", "south"], 300)})
    y = (frame["size"] > 0) == (frame["shop"] == "north")
    frame.loc[:5, "size"] = np.nan
    model = MLPClassifier((16,), steps=150).fit(frame, y)
    assert model.score(frame, y) > 0.93
    with pytest.warns(ThetakitWarning, match="west"):
        assert np.isfinite(model.predict_proba(pd.DataFrame({"shop": ["west"], "size": [np.nan]}))).all()


def test_a_wide_sparse_matrix_is_never_made_dense():
    words = np.random.default_rng(0).integers(0, 20, 400)
    X = sparse.csr_array((np.ones(400), (np.arange(400), words * 1000)), shape=(400, 20_000))
    model = MLPClassifier((8,), steps=60).fit(X, words % 2)
    assert sparse.issparse(model.features_.matrix(X))
    assert model.score(X, words % 2) == 1


def test_images_are_taken_as_they_are():
    digits = load_digits()
    pixels = (15 * digits.images).astype(np.uint8)
    model = MLPClassifier((32,), epochs=5).fit(pixels, digits.target)
    assert model.score(pixels / 255, digits.target) > 0.9
    with pytest.raises(InputError, match="takes 8×8×1, and these are 7×8×1"):
        model.predict(pixels[:, 1:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hidden": (8, 0)}, "Each size in hidden"),
        ({"hidden": (10**6, 10**6)}, "needs about .* GB"),
        ({"hidden": (2,) * 101}, "past the limit of 100"),
        ({"hidden": (), "dropout": 0.1}, "there are none"),
        ({"activation": "rellu"}, "Did you mean 'relu'"),
        ({"dropout": 1}, "dropout must be"),
        ({"epochs": 1, "steps": 1}, "only one"),
        ({"patience": 3, "validation_fraction": 0}, "patience needs validation data"),
        ({"weight_decay": 1e6}, "wipe out"),
    ],
)
def test_bad_settings_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        MLPClassifier(**arguments).fit(*MOONS)

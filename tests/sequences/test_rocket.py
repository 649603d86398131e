import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import correlate1d
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import thetakit
from thetakit import InputError
from thetakit.linear import RocketClassifier
from thetakit.linear.convolutions import RAMP, Convolutions
from thetakit.linear.ridge import fit_ridge

pytestmark = pytest.mark.usefixtures("no_reports")


def waves(count, seed=0, length=None):
    """Slow and quick waves of any phase and length, beside a channel of noise."""
    rng, labels = np.random.default_rng(seed), np.array(["slow", "quick"] * (count // 2))
    recordings = []
    for label in labels:
        steps = np.arange(length or rng.integers(30, 80))
        wave = np.sin(steps * (0.3 if label == "slow" else 0.6) + rng.uniform(0, 7))
        recordings.append(np.c_[wave, np.zeros(len(steps))] + rng.normal(0, 0.4, (len(steps), 2)))
    return recordings, labels


@given(st.lists(st.integers(1, 60), min_size=1, max_size=4), st.integers(1, 6), st.integers(0, 99))
def test_features_are_those_of_scipys_convolution(lengths, channels, seed):
    rng = np.random.default_rng(seed)
    recordings = [rng.normal(size=(length, channels)).astype(np.float32) for length in lengths]
    kernels = Convolutions.drawn(recordings, 6, seed)
    for recording, features in zip(recordings, kernels.features(recordings), strict=True):
        inputs = np.c_[recording, np.diff(recording, axis=0, prepend=recording[:1])].astype(float)
        for k, found in enumerate(features.reshape(6, -1)):
            dilated = np.zeros(8 * kernels.dilations[k] + 1)
            dilated[:: kernels.dilations[k]] = kernels.weights[k]
            output = correlate1d(inputs[:, kernels.inputs[k]] @ kernels.factors[k], dilated, mode="constant")
            excess = (output[:, None] - kernels.thresholds[k]).clip(0)
            expected = np.r_[(excess / RAMP).clip(0, 1).mean(axis=0), excess.mean(axis=0)]
            # An output that never varies is scaled by 1,000, and its rounding with it.
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4 * max(1, np.abs(output).max()))


@pytest.mark.parametrize("columns", [5, 60])
def test_the_head_is_scikit_learns_ridge_with_the_best_held_out_penalty(columns):
    rng, alphas, folds = np.random.default_rng(0), np.logspace(-2, 3, 6), KFold(4)
    X = rng.normal(1, 1, (30, columns))
    Y = X[:, :2] + rng.normal(size=(30, 2))
    fit = fit_ridge(X, Y, alphas, list(folds.split(X)))
    held = [cross_val_predict(Ridge(alpha), X, Y, cv=folds) for alpha in alphas]
    best = np.argmin([np.square(each - Y).sum() for each in held])
    np.testing.assert_allclose(fit.out_of_fold, held[best])
    np.testing.assert_allclose(X @ fit.weights + fit.intercept, Ridge(alphas[best]).fit(X, Y).predict(X))


def test_it_tells_frequencies_apart_in_recordings_of_unequal_length():
    assert RocketClassifier(200).fit(*waves(30)).score(*waves(100, seed=1)) >= 0.97


def test_labels_drawn_by_lot_give_no_confidence():
    recordings, labels = waves(120)
    model = RocketClassifier(100).fit(recordings, np.random.default_rng(0).permutation(labels))
    assert model.predict_proba(waves(50, seed=1)[0]).max(axis=1).mean() < 0.65


def test_a_time_budget_takes_fewer_kernels_and_can_be_repeated():
    recordings, labels = waves(20)
    hurried = RocketClassifier(time_budget=1e-9).fit(recordings, labels)
    again = RocketClassifier(hurried.kernels_).fit(recordings, labels)
    assert hurried.kernels_ < 100
    assert np.array_equal(hurried.predict_proba(recordings), again.predict_proba(recordings))


def test_texts_are_refused():
    with pytest.raises(InputError, match="these are texts"):
        RocketClassifier().fit(["a b", "c d"], [0, 1])


@pytest.mark.parametrize(
    ("settings", "model"), [({}, "rocket"), ({"kernels": 9}, "rocket"), ({"epochs": 1, "hidden_size": 2}, "gru")]
)
def test_auto_takes_rocket_unless_a_setting_asks_for_a_network(settings, model, tmp_path):
    assert thetakit.train_sequences(waves(30), settings=settings, out=tmp_path / "run").summary()["model"] == model


def test_the_baseline_is_the_nearest_neighbour(tmp_path):
    (train, labels), (test, truth) = waves(20, length=40), waves(40, seed=1, length=40)
    run = thetakit.train_sequences((train, labels), test=(test, truth), settings={"kernels": 20}, out=tmp_path / "run")
    spread = np.concatenate(train).std(axis=0)
    known, new = ((np.array(part) / spread).reshape(len(part), -1) for part in (train, test))
    expected = KNeighborsClassifier(1).fit(known, labels).score(new, truth)
    assert run.summary()["baselines"]["nearest neighbour"]["accuracy"] == pytest.approx(expected)


def test_the_export_predicts_what_the_run_does_on_flat_and_padded_recordings(tmp_path):
    recordings, labels = waves(30)
    recordings = [recording.round() for recording in recordings]
    run = thetakit.train_sequences((recordings, labels), settings={"kernels": 100}, out=tmp_path / "run")
    run.export(tmp_path / "model.onnx")
    padded = np.full((30, 90, 2), 7.0)
    for row, recording in zip(padded, recordings, strict=True):
        row[: len(recording)] = recording
    feed = {"values": padded, "lengths": np.array(list(map(len, recordings)))}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], feed)
    expected = run.predict(recordings)
    np.testing.assert_allclose(found, expected[["p_quick", "p_slow"]], atol=1e-4)

"""What the pipeline relies on in the networks: a named state, checkpoints, and refits that hold nothing out."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

from thetakit.core.checkpoints import Checkpoints
from thetakit.neural import MLPClassifier, MLPRegressor, SequenceClassifier

RNG = np.random.default_rng(0)
X = RNG.normal(size=(160, 4))
Y = (X[:, 0] + RNG.normal(size=160) > 0).astype(int)
VALIDATION = {"X_val": X[120:], "y_val": Y[120:]}
ESTIMATORS = pytest.mark.parametrize(
    "estimator",
    [MLPClassifier((8,), epochs=6), MLPRegressor((8,), epochs=6), SequenceClassifier(hidden_size=4, epochs=6)],
    ids=lambda estimator: type(estimator).__name__,
)


def outputs(estimator):
    return estimator.predict_proba(X) if is_classifier(estimator) else estimator.predict(X)


class Interrupted(Exception):
    pass


class MemoryStore(dict):
    """Stops the job at its tenth checkpoint."""

    read, discard, writes = dict.get, dict.pop, 0

    def write(self, name, tree):
        self[name] = tree
        self.writes += 1
        if self.writes == 10:
            raise Interrupted

    def __bool__(self):
        return True


@ESTIMATORS
def test_the_state_names_all_that_a_fit_sets(estimator):
    fitted, restored = clone(estimator).fit(X[:120], Y[:120], **VALIDATION), clone(estimator)
    restored.restore_state(fitted.saved_state())
    assert vars(restored).keys() == vars(fitted).keys()
    assert restored.fit_summary().refit_settings == fitted.fit_summary().refit_settings
    np.testing.assert_array_equal(outputs(restored), outputs(fitted))


@ESTIMATORS
def test_a_refit_holds_nothing_out_and_is_no_longer_than_the_fit(estimator):
    settings = clone(estimator).fit(X[:120], Y[:120], **VALIDATION).fit_summary().refit_settings
    assert 1 <= settings["epochs"] <= 6
    summary = clone(estimator).set_params(**settings).fit(X, Y).fit_summary()
    assert "validation_loss" not in summary.history
    assert summary.steps == settings["epochs"] * len(X) // 32


@ESTIMATORS
def test_an_interrupted_fit_goes_on_to_the_same_weights(estimator, monkeypatch):
    monkeypatch.setattr("thetakit.neural._training.saving.Checkpointer.due", lambda self: self.checkpoints.are_kept)
    store = MemoryStore()
    with pytest.raises(Interrupted):
        clone(estimator).fit(X, Y, checkpoints=Checkpoints(store))
    resumed = clone(estimator).fit(X, Y, checkpoints=Checkpoints(store))
    assert store.writes == resumed.steps_ - 1
    np.testing.assert_array_equal(outputs(resumed), outputs(clone(estimator).fit(X, Y)))


def test_with_no_validation_fraction_the_perceptron_leaves_calibration_to_its_caller():
    alone, in_pipeline = (
        MLPClassifier((8,), epochs=3, validation_fraction=fraction).fit(X[:120], Y[:120], **VALIDATION)
        for fraction in (0.1, 0)
    )
    assert alone.temperature_ != 1 == in_pipeline.temperature_

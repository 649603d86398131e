"""Any scikit-learn estimator gets the split, the intervals and the report of a table run."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.svm import LinearSVC

import thetakit
from tests.pipeline.samples import patients
from thetakit import InputError

FRAME = patients().assign(shop=np.tile(["north", "south", "east"], 100))


def test_it_learns_from_the_same_rows_and_can_be_compared(cli):
    estimator = HistGradientBoostingClassifier(max_iter=5)
    own = thetakit.train_table(FRAME, "y", model=estimator, out="own")
    usual = thetakit.train_table(FRAME, "y", model="logistic", out="usual")
    held = pd.read_csv("own/predictions.csv")
    inputs = FRAME.drop(columns="y").astype({"shop": "category"})
    by_hand = clone(estimator).fit(inputs.drop(index=held["id"]), FRAME["y"].drop(index=held["id"]))
    np.testing.assert_allclose(held["p_1"], by_hand.predict_proba(inputs.loc[held["id"]])[:, 1])
    np.testing.assert_allclose(own.predict(FRAME)["p_1"], by_hand.predict_proba(inputs)[:, 1])
    assert isinstance(own.estimator, HistGradientBoostingClassifier) and not hasattr(estimator, "classes_")
    assert "HistGradientBoostingClassifier" in own.report_path.read_text()
    assert cli("compare", "own", usual.path, "--json").json["rows"] == 60
    assert thetakit.load("own").metrics == own.metrics
    assert cli("predict", "own", "new.csv").refused("cannot predict once reloaded")


@pytest.mark.usefixtures("no_reports")
def test_one_that_takes_only_numbers_gets_them():
    frame = FRAME.assign(b=FRAME["b"].mask(FRAME.index % 9 == 0))
    assert thetakit.train_table(frame, "y", model=LinearSVC()).metrics["roc_auc"]["value"] > 0.85
    own, usual = (thetakit.train_table(frame, "a", model=model).metrics for model in (LinearRegression(), "linear"))
    assert own["rmse"] == pytest.approx(usual["rmse"])


@pytest.mark.usefixtures("no_reports")
def test_an_exposure_gives_the_poisson_fit():
    rng = np.random.default_rng(0)
    frame = patients().assign(years=rng.uniform(0.2, 2, 300))
    frame["y"] = rng.poisson(frame["years"] * np.exp(0.3 * frame["a"]))
    models = PoissonRegressor(alpha=0, tol=1e-10), "poisson"
    own, usual = (thetakit.train_table(frame, "y", exposure="years", model=model).metrics for model in models)
    assert own["poisson_deviance"] == pytest.approx(usual["poisson_deviance"], rel=1e-4)


@pytest.mark.parametrize(
    ("model", "options", "phrase"),
    [(LinearSVC, {}, "scikit-learn classifier"), (LinearSVC(), {"settings": {"C": 2}}, "takes its settings itself")],
)
def test_misuse_is_named(model, options, phrase):
    with pytest.raises(InputError, match=phrase):
        thetakit.train_table(FRAME, "y", model=model, **options)

"""Exported table models, run by ONNX Runtime on raw rows that the export's own check never saw."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import thetakit
from tests.test_export import assert_exports, columns_of

pytestmark = pytest.mark.usefixtures("no_reports")


def untidy_table(seed, rows=400):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.standard_t(2, rows)),
            "label": rng.choice(["北", "south", None, f"only in {seed}"], rows),
            "years": rng.uniform(0.5, 2, rows),
            "floor": rng.integers(1, 30, rows),
        }
    )
    rate = 2 + 3 * (frame["floor"] == 13) + 3 * (frame["size"] > 0) * (frame["label"] == "south")
    claims = rng.poisson(rate * frame["years"])
    return frame.assign(kind=np.where(claims > 4, "c", rng.choice(list("ab"), rows)), claims=claims)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "claims", "model": "poisson", "exposure": "years"},
        {"target": "claims", "model": "glm", "settings": {"family": "poisson", "link": "sqrt"}, "drop": "kind"},
        {"target": "kind", "model": "logistic", "positive": "b", "threshold": "0.3"},
        {"target": "kind", "model": "fm"},
        {"target": "kind", "model": "mlp", "settings": {"epochs": 3, "activation": "tanh"}},
        {"target": "claims", "exposure": "years", "terms": "pair(size, label)", "drop": "kind"},
        {"target": "kind", "terms": ["log(years)", "bands(size, 0, 1)", "cycle(floor, 7)"], "settings": {"pairs": 0}},
    ],
    ids=lambda options: options.get("model", "gam"),
)
def test_missing_values_new_levels_exposure_and_thresholds(options, tmp_path):
    run, new = thetakit.train_table(untidy_table(0), out=tmp_path / "run", **options), untidy_table(1)
    new["label"] = new["label"].mask((new["label"] == "south") & (new.index % 2 == 0), " South")
    assert_exports(run, columns_of(new), run.predict(new), tmp_path)


def test_the_cycles_and_single_days_of_a_date(tmp_path):
    times = pd.Series(pd.date_range("1969-06-01", periods=900, freq="26h"))
    rng = np.random.default_rng(0)
    odds = 2 * (times.dt.day_of_week > 4) + 2 * np.cos(times.dt.day_of_year / 58) + (times.dt.hour > 12) - 1
    frame = pd.DataFrame({"when": times, "sold": odds > rng.logistic(size=900)})
    run = thetakit.train_table(frame, "sold", model="gam", test_fraction=0, out=tmp_path / "run")
    assert {"when (weekday)", "when (day of year)"} <= set(run.estimator.terms_)
    new = pd.DataFrame({"when": pd.concat([times[:50], times + pd.Timedelta("400D 5h")], ignore_index=True)})
    days = (new["when"] - pd.Timestamp(0)) / pd.Timedelta("1D")
    assert_exports(run, {"when": days.to_numpy()}, run.predict(new).astype({"prediction": str}), tmp_path)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_other_links_of_a_chance(link, tmp_path):
    frame = untidy_table(0).drop(columns="kind").assign(claims=lambda table: 1 * (table["claims"] > 3))
    run = thetakit.train_table(frame, "claims", model="glm", settings={"link": link}, out=tmp_path / "run")
    assert run.estimator.summary().link == link
    assert_exports(run, columns_of(frame), run.predict(frame), tmp_path)


@pytest.mark.parametrize("model", ["logistic", "fm", "mlp"])
def test_sparse_rows(model, tmp_path):
    X = np.random.default_rng(0).normal(size=(120, 6)).clip(0)
    dump_svmlight_file(X, X[:, 0] > X[:, 1], str(tmp_path / "rows.svm"))
    run = thetakit.train_table(tmp_path / "rows.svm", model=model, out=tmp_path / "run")
    assert_exports(run, {"features": X}, run.predict(tmp_path / "rows.svm").astype({"prediction": str}), tmp_path)

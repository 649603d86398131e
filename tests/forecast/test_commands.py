import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import thetakit
from tests.forecast.samples import TINY, codes, demand, last_days_emptied, sales, shops
from tests.make_saved_runs import SAVED_RUNS
from thetakit.forecasting import EnsembleForecaster
from thetakit.kinds.forecast.training import auto_model
from thetakit.neural import Forecaster
from thetakit.pipeline.options import TrainOptions
from thetakit.serve import create_app

QUICK = ("--set", "hidden_size=4", "--set", "epochs=2")


def test_a_series_from_training_to_its_continuation(cli):
    table = sales().drop(index=[100, 101])
    table.sample(frac=1, random_state=0).to_csv("sales.csv", index=False)
    command = "train", "forecast", "sales.csv", "--target", "sales", "--horizon", 7, "--out", "run", "--json"
    summary = cli(*command, *QUICK).json
    assert "gaps" in codes(summary) and "no-better-than-baseline" not in codes(summary)
    assert summary["rows"]["test"] == 80 and summary["model"] == "gru"
    page = Path("run/report.html").read_text()
    titles = "The forecast", "2022-02-11", "Forecast against truth", "Error by horizon", "Gradient back in time"
    assert all(title in page for title in titles)

    held = pd.read_csv("run/predictions.csv", parse_dates=["id", "origin"])
    truth = table.set_index("date")["sales"]
    assert ((held["id"] - held["origin"]).dt.days == held["step"]).all() and held["origin"].min() == truth.index[-81]
    errors = truth[held["id"]].to_numpy() - held["prediction"]
    scale = (truth[:-80] - truth[:-80].asfreq("D").ffill().shift(7)).abs().mean()
    metrics = {name: estimate["value"] for name, estimate in summary["metrics"].items()}
    mae, bias = errors.abs().mean(), {"bias": held["prediction"].sum() / held["truth"].sum() - 1}
    assert metrics == pytest.approx({"mae": mae, "rmse": np.sqrt((errors**2).mean()), "mase": mae / scale} | bias)
    baselines = {name: scores["mae"]["value"] for name, scores in summary["baseline_metrics"].items()}
    assert baselines["naive"] == pytest.approx(np.abs(truth[held["id"]].to_numpy() - truth[held["origin"]]).mean())
    assert summary["baseline"]["mae"] == baselines["seasonal_naive"] < 2

    forecast = pd.read_csv(io.StringIO(cli("predict", "run", "sales.csv").stdout))
    assert forecast["time"].tolist() == [f"2022-02-{day:02}" for day in range(5, 12)]
    expected = 50 + 5 * (np.arange(400, 407) % 7)
    assert ((forecast["low"] < expected) & (expected < forecast["high"]) & (forecast["high"] < expected + 8)).all()
    assert cli("predict", "run", "sales.csv", "--min-confidence", 0.5).refused("does not apply")


def test_many_series_with_a_known_input(cli):
    table = shops().replace({"s0": "<b>s0"})
    table.loc[(table["shop"] == "s2") & (table["date"] > "2022-05-10"), "sold"] *= 3
    last_days_emptied(table, 7).to_csv("shops.csv", index=False)
    command = "train", "forecast", "shops.csv", "--target", "sold", "--known", "promo", "--horizon", 7, "--out", "run"
    summary = cli(*command, "--json").json
    assert summary["model"] == "ensemble"
    assert (summary["series"], summary["headline"], summary["worst_series"][0]["series"]) == (6, "mase", "s2")
    page = Path("run/report.html").read_text()
    assert "The worst series" in page and "<b>s0" not in page

    held, sides = pd.read_csv("run/predictions.csv"), pd.read_csv("run/split.csv", parse_dates=["id"])
    assert sides["id"][sides["side"] != "test"].max() < sides["id"][sides["side"] == "test"].min()
    learnt = table[table["date"] <= held["origin"].min()].groupby("shop")["sold"]
    errors = (held["truth"] - held["prediction"]).abs().groupby(held["series"]).mean()
    scaled = errors / learnt.apply(lambda sold: sold.diff(7).abs().mean())
    assert summary["metrics"]["mase"]["value"] == pytest.approx(scaled.mean()) and scaled.median() < 0.3
    each = pd.read_csv("run/series.csv", index_col="series").loc[errors.index]
    for rule in ("naive", "seasonal_naive"):
        np.testing.assert_allclose(
            each[f"{rule}_mae"], (held["truth"] - held[rule]).abs().groupby(held["series"]).mean()
        )
    assert "Seasonal naive MAE" in page

    forecast = pd.read_csv(io.StringIO(cli("predict", "run", "shops.csv").stdout))
    assert list(forecast) == ["series", "id", "time", "prediction", "low", "high"] and len(forecast) == 42
    table.to_csv("past.csv", index=False)
    assert cli("predict", "run", "past.csv").refused("past.csv", "'promo' for 2022-06-02", "'sold' left empty")


@pytest.mark.usefixtures("no_reports")
class TestWithoutReports:
    def test_the_test_period_is_scored_first_and_learnt_afterwards(self, tmp_path):
        table, changed = sales(), sales()
        changed.loc[360:, ["sales", "price"]] *= 3
        options = {"horizon": 3}
        a, b = (
            thetakit.train_forecast(data, "sales", out=tmp_path / name, **options)
            for name, data in (("a", table), ("b", changed))
        )
        c = thetakit.train_forecast(table[:320], "sales", test=table[320:], out=tmp_path / "c", **options)
        early = [pd.read_csv(run.path / "predictions.csv")[:100] for run in (a, b, c)]
        assert early[0].equals(early[1]) and early[0].equals(early[2])
        assert not np.allclose(a.predict(table)["prediction"], b.predict(table)["prediction"], rtol=1e-3)
        assert not thetakit.compare(a, c)["pairs"][0]["differ"]
        with pytest.raises(thetakit.InputError, match="best at 0"):
            thetakit.compare(a, c, metric="bias")
        with pytest.raises(thetakit.InputError, match="different data"):
            thetakit.compare(a, b)

    def test_validation_scores_come_from_before_the_validation_data_was_learnt(self, tmp_path):
        table, changed = sales(), sales()
        changed.loc[310:, "sales"] += 1
        # Validation data chooses the weights, and the shift of a mean. Here there is neither.
        settings = {"members": "ets", "point": "median"}
        runs = [
            thetakit.train_forecast(data, "sales", horizon=1, settings=settings, out=tmp_path / str(at))
            for at, data in enumerate((table, changed))
        ]
        first, second = (pd.read_csv(run.path / "out_of_fold.csv")["prediction"][:30] for run in runs)
        assert first.equals(second)
        assert "ets" not in runs[0].summary()["baseline_metrics"]

    def test_evaluation_scores_only_what_the_model_has_not_learnt(self, tmp_path):
        table = sales(430)
        run = thetakit.train_forecast(table[:400], "sales", horizon=3, out=tmp_path / "run")
        later = [run.evaluate(data) for data in (table, table[400:], table[250:])]
        assert all(it["rows"]["test"] == 30 and it["metrics"] == later[0]["metrics"] for it in later)
        again = run.evaluate(table[:400])
        assert "2021-12-31" in json.dumps(again["warnings"])
        assert "leak" in codes(again) and again["metrics"]["mae"]["value"] is None
        another = run.evaluate(table.assign(sales=table["sales"] + 1))
        assert another["rows"]["test"] == 430 - 28 and "leak" not in codes(another)
        pd.testing.assert_frame_equal(run.predict(None), run.predict(table[:400]))

    def test_runs_on_many_series_are_compared_on_their_test_period_or_on_later_data(self, tmp_path):
        table = shops(days=200)
        past, options = table[table["date"] < "2022-06-01"], {"horizon": 2}
        told = thetakit.train_forecast(past, "sold", known="promo", out=tmp_path / "told", **options)
        blind = thetakit.train_forecast(past, "sold", out=tmp_path / "blind", **options)
        later = pd.concat([table, table[table["shop"] == "s1"].assign(shop="new")])
        for result in (thetakit.compare(blind, told), thetakit.compare(blind, told, on=later)):
            assert result["metric"] == "mase" and result["pairs"][0]["differ"]
            assert result["pairs"][0]["first"] == str(told.path)

    def test_search_over_folds_in_time_on_a_series_without_dates(self, tmp_path):
        values, search = sales()["sales"].to_numpy(), {"window": [2, 14]}
        run = thetakit.train_forecast(values, horizon=2, cv=2, search=search, out=tmp_path / "run")
        assert run.summary()["selection"]["best"] == {"window": 14} and "no-time-column" in codes(run.summary())
        assert run.predict(values)["time"].tolist() == [401, 402]

    @pytest.mark.parametrize("members", ["ets,theta,linear", "network"])
    def test_the_export_of_many_series_forecasts_what_the_run_does(self, tmp_path, members):
        table, settings = shops(3, 90), {"members": members} | (TINY if members == "network" else {})
        table.loc[table["shop"] == "s0", "sold"] -= 13
        run = thetakit.train_forecast(table, "sold", known="promo", horizon=3, settings=settings, out=tmp_path / "run")
        run.export(tmp_path / "model.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        inputs = {given.name: given.shape for given in session.get_inputs()}
        steps = inputs["past"][1]
        for shop in ("s0", "s1", "unknown"):
            rows = table[table["shop"] == shop.replace("unknown", "s0")][-steps - 3 :]
            rows = table[table["shop"] == "s0"][-steps - 3 :].assign(shop=shop) if len(rows) < steps + 3 else rows
            feed = {
                "past": rows[["sold", "promo"]].to_numpy(float)[None, :steps],
                "known": rows[["promo"]].to_numpy(float)[None, steps:],
                "times": rows["date"].to_numpy("datetime64[us]").astype(float)[None, :steps],
                "series": np.array([shop], object),
            }
            found = np.vstack(session.run(None, {name: feed[name] for name in inputs})).T
            expected = run.predict(last_days_emptied(rows, 3))[["prediction", "low", "high"]]
            np.testing.assert_allclose(found, np.nan if shop == "unknown" else expected, rtol=1e-4, atol=1e-4)

    def test_the_export_has_the_curves_and_the_covariates(self, tmp_path):
        table = demand().assign(lead=lambda table: table["use"].shift(-2).bfill().ffill() % 1)
        table["use"] += 20 * table["lead"].shift(2).bfill()
        run = thetakit.train_forecast(table, "use", known="degrees", horizon=2, out=tmp_path / "run")
        members = run.estimator.ensemble_.members
        assert members.linear.uses_covariates and members.local.effects.bends.any()
        assert run.export(tmp_path / "model.onnx")["largest_difference"] < 1e-6

    def test_a_served_forecaster_continues_the_rows_that_it_is_sent(self):
        table = shops(2, 60).astype({"date": str})
        run = thetakit.train_forecast(table, "sold", horizon=2, out=None)
        client, expected = TestClient(create_app(run)), run.predict(table)
        answers = (
            client.post("/predict", json={"rows": table.to_dict("records")}),
            client.post("/predict?inputs=true", files={"file": ("shops.csv", table.to_csv(index=False))}),
        )
        for answer in answers:
            found = pd.DataFrame(answer.json()["predictions"])
            assert pd.to_datetime(found["time"]).tolist() == expected["time"].tolist()
            np.testing.assert_allclose(found[["prediction", "low", "high"]], expected[["prediction", "low", "high"]])
        refusal = client.post("/predict", json={"rows": table.drop(columns="sold").to_dict("records")})
        assert refusal.status_code == 422 and "no column 'sold'" in refusal.json()["detail"]

    def test_a_network_is_trained_only_if_something_asks_for_it(self):
        network = set(Forecaster().get_params()) - set(EnsembleForecaster().get_params()) - {"model"}
        for name in network:
            assert auto_model(TrainOptions(settings={name: 1})) == "gru"
        assert auto_model(TrainOptions(search={"members": ["ets", "linear,network"]})) == "gru"
        assert auto_model(TrainOptions(settings={"members": "ets", "season": 7})) == "ensemble"

    @pytest.mark.realdata
    def test_daily_temperatures(self, real_data, tmp_path):
        path = real_data / "sequences/daily-min-temperatures.csv"
        summary = thetakit.train_forecast(path, horizon=7, out=tmp_path / "run").summary()
        assert summary["metrics"]["mae"]["value"] < summary["baseline"]["mae"]


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (("--horizon", 30), ("sales.csv", "60 rows", "plus a horizon of 30")),
        (("--horizon", 7, "--set", "window=50"), ("sales.csv", "window of 50")),
        (("--horizon", 7, "--test-fraction", 0.05), ("test period of 3 rows",)),
        (("--horizon", 7, "--test", "sales.csv"), ("not after the training data",)),
        (("--horizon", 7, "--set", "horizon=3"), ("given twice",)),
        (("--horizon", 7, "--set", "known=price"), ("--known",)),
        (("--horizon", 0), ("--horizon",)),
        (("--horizon", 2, "--covariate", "sales"), ("two roles",)),
        (("--horizon", 2, "--known", "sales"), ("two roles",)),
        (("--horizon", 2, "--gaps", "mean"), ("--gaps",)),
        (("--horizon", 2, "--order", "newest-first"), ("'date' holds some",)),
        (("--horizon", 2, "--cv", 2, "--repeats", 2), ("cannot be reshuffled",)),
        (("--horizon", 2, "--threshold", "f1"), ("--threshold",)),
    ],
)
def test_impossible_forecasts_are_refused(cli, arguments, phrases):
    sales(60).to_csv("sales.csv", index=False)
    assert cli("train", "forecast", "sales.csv", "--target", "sales", *arguments).refused(*phrases)
    assert not Path("runs").exists()


@pytest.mark.realdata
def test_a_member_that_is_most_of_the_model_is_not_its_baseline(real_data):
    data, settings = real_data / "sequences" / "daily-min-temperatures.csv", {"members": ["theta", "linear"]}
    run = thetakit.train_forecast(data, "Temp", horizon=7, settings=settings, out=None)
    assert 0.75 <= run.estimator.weights_["linear"] < 1
    assert set(run.summary()["baseline_metrics"]) == {"naive", "seasonal_naive", "theta"}


@pytest.mark.parametrize("run", ["format-2/forecast-gru-regression", "format-2/forecast-lstm-regression"])
def test_an_old_run_whose_network_has_no_weight_opens_as_the_ensemble(run):
    assert type(thetakit.load(SAVED_RUNS / run / "run").estimator) is EnsembleForecaster

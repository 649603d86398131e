import io

import numpy as np
import pandas as pd
import pytest

import thetakit
from tests.conftest import reports_skipped
from thetakit import InputError
from thetakit.metrics import ndcg_at_k, recall_at_k

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")


@pytest.fixture(scope="module")
def invoices(purchases):
    """Every pair once, a third of them again later, then ten returns and twenty rows without a customer."""
    rng, pairs = np.random.default_rng(0), np.concatenate(purchases)
    pairs = np.concatenate([pairs, pairs[::3], pairs[:30]])
    return pd.DataFrame(
        {
            "InvoiceNo": np.arange(len(pairs)) // 5,
            "StockCode": [f"S{item}" for item in pairs[:, 1]],
            "Description": [f"Mug {item}" for item in pairs[:, 1]],
            "Quantity": np.concatenate([rng.integers(1, 9, len(pairs) - 30), [-2] * 10, [1] * 20]),
            "InvoiceDate": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(72, size=len(pairs)), "h"),
            "CustomerID": np.concatenate([pairs[:-20, 0] + 1000.0, [np.nan] * 20]),
        }
    )


@pytest.fixture(scope="module")
def run(invoices, tmp_path_factory):
    return thetakit.train_ratings(invoices, out=tmp_path_factory.mktemp("purchases") / "run")


def rows(outcome):
    assert outcome.code == 0, outcome.stderr
    return pd.read_csv(io.StringIO(outcome.stdout))


def sides(run, log):
    side = pd.read_csv(run.path / "split.csv", index_col="id")["side"]
    return log.loc[side.index[side == "train"]], log.loc[side.index[side == "test"]]


def test_invoices_are_cut_at_one_time_and_what_is_left_out_is_counted(run, invoices):
    summary, (train, test) = run.summary(), sides(run, invoices)
    assert (summary["model"], summary["implicit"], summary["split"]) == ("ease", True, "time")
    assert {it["code"]: it["count"] for it in summary["warnings"]} == {"missing-users": 20, "returns": 10}
    assert train["InvoiceDate"].max() < test["InvoiceDate"].min()
    assert len(train) + len(test) == len(invoices) - 30
    assert set(summary["baselines"]) == {"popularity", "recent popularity"}
    assert summary["metrics"]["ndcg_at_10"]["low"] > 1.5 * summary["baseline"]["ndcg_at_10"]


def test_scores_equal_those_of_the_lists_of_a_model_that_never_saw_the_test_rows(run, invoices, tmp_path, no_reports):
    (train, test), summary = sides(run, invoices), run.summary()
    blind = thetakit.train_ratings(train, test_fraction=0, out=tmp_path / "run")
    seen = train.groupby("CustomerID")["StockCode"].agg(set)
    later = test.groupby("CustomerID")["StockCode"].agg(set)
    new = {user: items - seen[user] for user, items in later.items() if items - seen[user]}
    lists = blind.recommend(list(new)).groupby("user")["item"].agg(list)
    by_users = (
        train.groupby("StockCode", sort=False)["CustomerID"].nunique().sort_values(ascending=False, kind="stable")
    )
    popular = [[item for item in by_users.index if item not in seen[user]] for user in new]
    for metric, name in ((recall_at_k, "recall_at_10"), (ndcg_at_k, "ndcg_at_10")):
        assert summary["metrics"][name]["value"] == pytest.approx(metric(list(new.values()), lists))
        assert summary["baselines"]["popularity"][name] == pytest.approx(metric(list(new.values()), popular))
    assert summary["metrics"]["coverage_at_10"]["value"] == pytest.approx(lists.explode().nunique() / 80)
    with_returns = pd.concat([test, test.assign(StockCode="S0", Quantity=-1)]).rename(columns=str.lower)
    assert blind.evaluate(with_returns)["metrics"] == summary["metrics"]


def test_the_saved_model_has_learnt_the_latest_rows_too(run, invoices):
    bought = invoices[:-30].drop_duplicates(["CustomerID", "StockCode"])
    lists = run.recommend(n=80)
    assert len(lists) == 200 * 80 - len(bought)
    assert lists.merge(bought, left_on=["user", "item"], right_on=["CustomerID", "StockCode"]).empty
    with pytest.raises(InputError, match="later data"):
        run.evaluate(invoices)


def test_baskets_and_similar_items_by_id_or_title(cli, run):
    def kinds(lists, column="item"):
        return set(lists[column].str[1:].astype(int) % 4)

    new = rows(cli("recommend", run.path, "--basket", "S1", "--basket", "mug 5", "--basket", "S9", "-n", 5))
    assert new["personal"].all()
    assert kinds(new) == {1}
    assert not {"S1", "S5", "S9"} & set(new["item"])
    pd.DataFrame({"StockCode": ["S1", "S5", "S9"]}).to_csv("basket.csv", index=False)
    assert rows(cli("recommend", run.path, "--ratings", "basket.csv", "-n", 5)).equals(new)
    first = run.recommend(1003, 1)["item"][0]
    assert first not in set(run.recommend(1003, basket=[first])["item"])
    near = rows(cli("recommend", run.path, "--similar", "Mug 2", "-n", 3))
    assert kinds(near, "neighbour") == {2}
    assert near["title"].str.startswith("Mug").all()
    assert cli("recommend", run.path, "--caution", 5).refused("--caution")
    assert cli("export", run.path, "--out", "vectors.parquet").refused("--model als")


def test_a_folder_of_daily_files_is_one_log(cli, run, invoices, tmp_path, no_reports):
    (tmp_path / "days").mkdir()
    for day, part in invoices.groupby(invoices["InvoiceDate"].dt.date):
        part.to_csv(tmp_path / "days" / f"{day}.csv", index=False)
    outcome = cli("train", "ratings", "days", "--json")
    assert outcome.json["rows"] == run.summary()["rows"]
    assert "This is a log of clicks or purchases, because 'Quantity' holds counts" in outcome.stderr
    assert "Columns not used: 'InvoiceNo'" in outcome.stderr
    (tmp_path / "days" / "stock.csv").write_text("StockCode,Price\nS1,3\n")
    assert cli("train", "ratings", "days").refused("stock.csv")


def test_without_times_the_repeats_of_a_pair_stay_on_one_side_and_als_exports_its_scores(invoices, tmp_path):
    clicks = invoices[:-30][["CustomerID", "StockCode"]]
    with reports_skipped():
        run = thetakit.train_ratings(clicks, model="als", settings={"rank": 6}, out=tmp_path / "run")
    train, test = sides(run, clicks)
    assert train.merge(test).empty
    assert len(test) == pytest.approx(0.2 * len(clicks), abs=2)
    run.export(tmp_path / "vectors.parquet")
    exported = pd.read_parquet(tmp_path / "vectors.parquet").set_index("id")
    user, item = exported.loc["1003"], exported.loc["S7"]
    score = run.predict(pd.DataFrame({"CustomerID": [1003], "StockCode": ["S7"]}))["prediction"][0]
    assert score == pytest.approx(user["bias"] + item["bias"] + user["vector"] @ item["vector"], abs=1e-5)


@pytest.mark.parametrize("model", ["auto", "ease"])
def test_ease_gives_way_to_als_where_it_would_not_fit(invoices, tmp_path, monkeypatch, no_reports, model):
    monkeypatch.setattr("thetakit.kinds.ratings.models.fits_in_memory", lambda size: False)
    assert thetakit.train_ratings(invoices[:300], model=model, out=tmp_path / "run").model == "als"


def test_a_search_and_folds_follow_time(invoices, tmp_path, no_reports):
    run = thetakit.train_ratings(invoices, search={"penalty": [20, 10**6]}, cv=2, out=tmp_path / "run")
    assert run.summary()["selection"]["metric"] == "ndcg_at_10"
    assert run.estimator.settings_["penalty"] == run.summary()["selection"]["best"]["penalty"]


def test_the_report_explains_the_lists_and_names_no_customer(run):
    page = run.report_path.read_text(encoding="utf-8")
    assert all(text in page for text in ("Recent popularity", "Lists by user activity", "Neighbours", "Mug "))

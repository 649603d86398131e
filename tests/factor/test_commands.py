import io
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge

import thetakit
from thetakit.metrics import ndcg_at_k, recall_at_k, rmse

pytestmark = pytest.mark.filterwarnings("ignore::thetakit.core.errors.ThetakitWarning")


@pytest.fixture(scope="module")
def log(planted):
    X, y = planted[0][:4000], planted[1][:4000]
    return pd.DataFrame({"userId": X[:, 0], "movieId": X[:, 1], "rating": y.clip(1, 5).round(1), "day": range(4000)})


@pytest.fixture(scope="module")
def films():
    titles = [
        "=SUM(A1)",
        "Twin (1990)",
        "Twin (2005)",
        *(f"Film {at} (1999)" for at in range(3, 80)),
    ]
    titles[20:] = [f"{title} <script>x</script>" for title in titles[20:]]
    return pd.DataFrame({"movieId": range(80), "title": titles, "genres": ["Comedy|War", "Drama"] * 40})


@pytest.fixture(scope="module")
def run(log, films, tmp_path_factory):
    return thetakit.train_ratings(log, items=films, out=tmp_path_factory.mktemp("ratings") / "run")


def rows(outcome):
    assert outcome.code == 0, outcome.stderr
    return pd.read_csv(io.StringIO(outcome.stdout))


def codes(summary):
    return [warning["code"] for warning in summary["warnings"]]


def held_out(run, log):
    predictions = pd.read_csv(run.path / "predictions.csv")
    return log.drop(predictions["id"]), log.loc[predictions["id"]], predictions["prediction"].to_numpy()


def test_scores_and_baselines_equal_independent_ones(run, log, tmp_path, no_reports):
    train, test, predictions = held_out(run, log)
    summary, dummies = run.summary(), pd.get_dummies(log[["userId", "movieId"]].astype(str))
    ridge = Ridge(3, fit_intercept=False).fit(dummies.loc[train.index], train["rating"] - train["rating"].mean())
    biases = (train["rating"].mean() + ridge.predict(dummies.loc[test.index])).clip(1, 5)
    assert summary["model"] == "pmf"
    assert summary["metrics"]["rmse"]["value"] == pytest.approx(rmse(test["rating"], predictions))
    assert summary["metrics"]["rmse"]["high"] < summary["baseline"]["rmse"]
    assert summary["baseline"]["rmse"] == pytest.approx(rmse(test["rating"], biases), abs=1e-3)
    assert summary["baselines"]["the mean"]["mae"] == pytest.approx(
        (test["rating"] - train["rating"].mean()).abs().mean()
    )

    without_test = thetakit.train_ratings(train, test_fraction=0, out=tmp_path / "run")
    liked = test[test["rating"] > train["rating"].mean()].groupby("userId")["movieId"].agg(set)
    lists = without_test.recommend(liked.index, 10).groupby("user")["item"].agg(list)
    seen = train.groupby("userId")["movieId"].agg(set)
    by_count = train["movieId"].value_counts(sort=False).sort_values(ascending=False, kind="stable").index
    popular = [[item for item in by_count if item not in seen[user]] for user in liked.index]
    for metric, name in ((recall_at_k, "recall_at_10"), (ndcg_at_k, "ndcg_at_10")):
        assert summary["metrics"][name]["value"] == pytest.approx(metric(liked, lists))
        assert summary["baseline"][name] == pytest.approx(metric(liked, popular))
    assert "popularity-wins" not in codes(summary)


def test_lists_do_not_lose_to_popularity_where_predicted_ratings_would(cli, no_reports):
    rng = np.random.default_rng(0)
    # Everyone watches the first items, though the others are better.
    users, items = np.nonzero(rng.random((150, 60)) < np.where(np.arange(60) < 8, 0.9, 0.3))
    ratings = rng.normal(np.where(items < 8, 3.6, 4), 0.8).round(1)
    pd.DataFrame({"user": users, "item": items, "rating": ratings}).to_csv("log.csv", index=False)
    summary = cli("train", "ratings", "log.csv", "--model", "mf", "--out", "run", "--json").json
    assert summary["metrics"]["ndcg_at_10"]["value"] > 0.9 * summary["baseline"]["ndcg_at_10"]
    unseen = len(set(range(8)) - set(items[users == (user := np.bincount(users[items < 8]).argmin())]))
    assert (rows(cli("recommend", "run", "--user", user, "-n", unseen))["item"] < 8).all()
    assert (rows(cli("recommend", "run", "--user", user, "-n", unseen, "--caution", 0))["item"] >= 8).all()


def test_a_log_with_times_holds_out_the_latest_of_each_user(log, tmp_path, no_reports):
    # Users come one after another, so a cut at one time would test only strangers.
    timed = log.assign(timestamp=10**9 + 10**4 * log["userId"] + log["day"]).drop(columns="day")
    train, test, _ = held_out(thetakit.train_ratings(timed, model="mf", out=tmp_path / "run"), timed)
    assert (len(test), test["userId"].nunique()) == (800, 150)
    assert (test.groupby("userId")["timestamp"].min() > train.groupby("userId")["timestamp"].max()).all()


def test_pairs_keep_their_side_when_the_log_grows_or_is_reordered(run, log, planted, tmp_path, no_reports):
    more = pd.DataFrame(planted[0][4000:4400], columns=["userId", "movieId"], index=range(4000, 4400))
    grown = pd.concat([log, more.assign(rating=3, day=0)]).sample(frac=1, random_state=0).astype({"userId": str})
    again = thetakit.train_ratings(grown, model="mf", out=tmp_path / "run")
    assert held_out(run, log)[1].index.isin(held_out(again, grown)[1].index).mean() > 0.95
    assert thetakit.compare(run, again, metric="ndcg_at_10")["rows"] > 760


def test_intervals_resample_users(run, log):
    # Each user's errors go one way, so twenty users tell as little as twenty ratings would.
    test = held_out(run, log)[1].query("userId < 20")
    spoilt = test.assign(rating=run.predict(test)["prediction"] + test["userId"] / 10)
    scored = run.evaluate(spoilt)
    error = (test["userId"].unique() / 10).std(ddof=1) / 20**0.5
    assert scored["groups"] == test["userId"].nunique()
    assert scored["metrics"]["mae"]["high"] - scored["metrics"]["mae"]["low"] > 3.5 * error


def test_ids_and_the_index_come_back_as_they_came_in(run):
    pairs = pd.DataFrame({"userId": ["3", "4"], "movieId": [5.0, 6.0]}, index=["b", "a"])
    found = run.predict(pairs)
    pd.testing.assert_frame_equal(found[["user", "item"]].set_axis(pairs.columns, axis=1), pairs)
    assert (found["unknown"] == "").all()


def test_the_report_names_no_user(log, tmp_path):
    named = log[:600].assign(
        userId=[
            f"Secret{user}" if day % 50 else f"secret{user}" for user, day in log[:600][["userId", "day"]].to_numpy()
        ]
    )
    people = pd.DataFrame({"id": named["userId"].unique()[5:]}).assign(age=lambda frame: frame.index / 2)
    strangers = named[:60].assign(userId=named["userId"] + "x")
    run = thetakit.train_ratings(named, user_features=people, test=strangers, out=tmp_path / "run")
    assert {"similar-ids", "missing-features", "unknown-ids"} <= set(codes(run.summary()))
    assert "secret" not in run.report_path.read_text(encoding="utf-8").lower()


def test_a_moved_run_predicts_the_same_with_intervals(cli, run, log):
    _, test, predictions = held_out(run, log)
    shutil.copytree(run.path, "moved")
    test[["movieId", "userId"]].to_csv("pairs.csv", sep=";", index=False)
    found = rows(cli("predict", "moved", "pairs.csv"))
    np.testing.assert_allclose(found["prediction"], predictions, atol=1e-12)
    assert test["rating"].between(found["low"].to_numpy(), found["high"].to_numpy()).mean() == pytest.approx(
        0.9, abs=0.05
    )


def test_unknown_ids_are_marked_and_many_are_loud(cli, run):
    pd.DataFrame({"userId": ["u1", "u2", 3], "movieId": [1, 500, 2]}).to_csv("pairs.csv", index=False)
    outcome = cli("predict", run.path, "pairs.csv")
    assert rows(outcome)["unknown"].fillna("").tolist() == ["user", "both", ""]
    assert "MOST USER IDS ARE UNKNOWN" in outcome.stderr


def test_evaluate_repeats_the_scores_and_flags_learnt_pairs(run, log, tmp_path):
    train, test, _ = held_out(run, log)
    again = run.evaluate(test, report=tmp_path / "again.html")
    assert {name: score["value"] for name, score in again["metrics"].items()} == pytest.approx(
        {name: score["value"] for name, score in run.metrics.items()}
    )
    mixed = run.evaluate(pd.concat([test, train[:5]]))
    assert (
        next(warning["ids"] for warning in mixed["warnings"] if warning["code"] == "leak") == train.index[:5].tolist()
    )
    assert mixed["metrics"]["rmse"]["value"] == pytest.approx(run.metrics["rmse"]["value"])


def test_lists_for_everyone_leave_out_all_that_was_rated(cli, run, log):
    lists = rows(cli("recommend", run.path, "-n", 80))
    assert len(lists) == 150 * 80 - len(log)
    assert lists.merge(log, left_on=["user", "item"], right_on=["userId", "movieId"]).empty
    assert set(lists.loc[lists["item"] == 0, "title"]) == {"'=SUM(A1)"}
    own = rows(cli("recommend", run.path, "--user", 7, "-n", 3))
    assert own["item"].tolist() == lists.loc[lists["user"] == 7, "item"][:3].tolist()


def test_a_newcomer_by_ids_titles_or_file(cli, run):
    stranger = cli("recommend", run.path, "--user", "zoe")
    assert "unknown-user" in stranger.stderr
    assert not rows(stranger)["personal"].any()
    rated = {3: 5, 4: 1, 5: 5, 6: 1, 7: 4}
    by_id = rows(cli("recommend", run.path, *(f"--rated={item}={rating}" for item, rating in rated.items())))
    by_title = rows(cli("recommend", run.path, *(f"--rated=film {item}={rating}" for item, rating in rated.items())))
    pd.Series(rated, name="rating").to_csv("zoe.csv", index_label="movieId")
    by_file = rows(cli("recommend", run.path, "--user", "zoe", "--ratings", "zoe.csv"))
    opposite = run.recommend(ratings={item: 6 - rating for item, rating in rated.items()})
    assert by_id["personal"].all()
    assert by_id["item"].tolist() == by_title["item"].tolist() == by_file["item"].tolist()
    assert len(set(by_id["item"]) & {*opposite["item"], *rated}) < 4
    assert "left out: 'unheard of'" in cli("recommend", run.path, "--rated", "3=5", "--rated", "unheard of=1").stderr


def test_similar_items_by_title(cli, run):
    near = rows(cli("recommend", run.path, "--similar", "Twin (2005)", "-n", 4))
    assert near["neighbour"].tolist() == run.estimator.similar_items(2, 4)["neighbour"].tolist()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--similar", "twin"], "Several items are called 'twin'"),
        (["--similar", "900"], "no item '900'"),
        (["--similar", "3", "--user", "1"], "Leave out --user"),
        (["--rated", "3"], "ITEM=RATING"),
        (["--rated", "3=5", "--rated", "3=1"], "twice"),
        (["--rated", "3=nan"], "ITEM=RATING"),
        (["--rated", "900=5"], "none of the items"),
        (["--rated", "3=50"], "far outside"),
        (["--basket", "3"], "--rated"),
        (["-n", "0"], "at least 1"),
        (["--encoding", "gbk"], "--encoding applies"),
    ],
)
def test_recommend_refuses(cli, run, flags, message):
    assert cli("recommend", run.path, *flags).refused(message)


def test_the_report_shows_neighbours_and_keeps_titles_as_text(run):
    page = run.report_path.read_text(encoding="utf-8")
    assert all(title in page for title in ("Error by user activity", "Neighbours", "Film "))
    assert "&lt;script&gt;x" in page
    assert "<script>x" not in page


def test_a_split_by_time_tests_on_the_future_and_learns_nothing_from_it(log, tmp_path, no_reports):
    future = log["day"] >= 3200
    changed = log.assign(rating=log["rating"].mask(future, 1), userId=log["userId"].mask(future, log["day"]))
    first, second = (
        thetakit.train_ratings(data, time="day", model="mf", out=tmp_path / name)
        for name, data in (("first", log), ("second", changed))
    )
    assert held_out(first, log)[1]["day"].tolist() == list(range(3200, 4000))
    np.testing.assert_array_equal(first.estimator.item_factors_, second.estimator.item_factors_)
    assert "cold-start" in codes(second.summary())
    assert "unknown-ids" not in codes(second.summary())


def test_repeats_go_before_the_split(log, tmp_path, no_reports):
    summary = thetakit.train_ratings(pd.concat([log[:500]] * 2, ignore_index=True), out=tmp_path / "run").summary()
    assert sum(summary["rows"].values()) == summary["warnings"][codes(summary).index("repeated-pairs")]["count"] == 500
    assert "leak" not in codes(summary)


def test_features_choose_fm_and_a_search_keeps_them(cli, log, films, no_reports):
    log[:3000].to_csv("log.csv", index=False)
    log[3000:].to_csv("test.csv", index=False)
    films.to_csv("films.csv", index=False)
    pd.DataFrame({"id": range(151), "age": np.arange(151) / 2}).to_csv("people.csv", index=False)
    train = ("train", "ratings", "log.csv", "--item-features", "films.csv", "--user-features", "people.csv")
    summary = cli(*train, "--test", "test.csv", "--search", "rank=1,4", "--out", "run", "--json").json
    assert (summary["model"], summary["rows"]["test"], summary["selection"]["best"]) == ("fm", 1000, {"rank": 4})
    lists = rows(cli("recommend", "run", "--user", 150))
    assert lists["personal"].all()
    assert lists["title"].notna().all()
    assert cli(*train, "--model", "mf").refused("Use --model fm")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cv", "2", "--final", "average"], "convex"),
        (["--time-budget", "5"], "--time-budget"),
        (["--threshold", "f1"], "--threshold"),
        (["--split", "time"], "--time"),
        (["--implicit", "--model", "mf"], "ease or als"),
        (["--model", "fm", "--set", "item_features=films.csv"], "--item-features"),
        (["--rating", "stars"], "no column 'stars'"),
    ],
)
def test_training_refuses(cli, log, flags, message):
    log[:300].to_csv("log.csv", index=False)
    assert cli("train", "ratings", "log.csv", *flags).refused(message)


def test_fm_learns_clicks_from_a_table_and_from_libsvm(cli, no_reports):
    rng = np.random.default_rng(0)
    sites, adverts = rng.integers(10, size=(2, 2000))
    clicks = (rng.logistic(size=2000) < np.where(sites % 2 == adverts % 2, 2, -3)).astype(int)
    frame = pd.DataFrame({"site": [f"s{site}" for site in sites], "advert": adverts})
    frame.assign(click=clicks).to_csv("clicks.csv", index=False)
    dump_svmlight_file(pd.get_dummies(frame.astype(str)).to_numpy(float), clicks, "clicks.libfm")
    for name, *target in (("clicks.csv", "--target", "click"), ("clicks.libfm",)):
        summary = cli("train", "table", name, *target, "--model", "fm", "--out", f"{name}.run", "--json").json
        assert summary["metrics"]["roc_auc"]["value"] > 0.88
        saved = pd.read_csv(f"{name}.run/predictions.csv", index_col="id")["p_1"]
        np.testing.assert_allclose(rows(cli("predict", f"{name}.run", name)).set_index("id")["p_1"][saved.index], saved)


@pytest.mark.realdata
def test_movielens(real_data, tmp_path):
    folder = real_data / "ratings/movielens-small"
    run = thetakit.train_ratings(folder, items=folder / "movies.csv", out=tmp_path / "run")
    assert run.metrics["rmse"]["value"] < run.summary()["baseline"]["rmse"] - 0.02
    assert "Empire Strikes Back" in run.recommend(similar=260, n=1)["title"][0]
    summary, lists = run.summary(), run.recommend(caution=5)
    assert summary["metrics"]["ndcg_at_10"]["low"] > summary["baseline"]["ndcg_at_10"]
    assert pd.read_csv(folder / "ratings.csv")["movieId"].value_counts()[lists["item"]].min() >= 10
    assert lists["item"].nunique() > 100


def test_a_stray_word_among_a_features_numbers_gets_its_row(cli, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,rating\n" + "".join(f"{n % 7},{n % 9},{n % 5}\n" for n in range(63)))
    prices = ["about 2.5", *(f"{n}.5" for n in range(8))]
    (tmp_path / "items.csv").write_text("item,price\n" + "".join(f"{n},{price}\n" for n, price in enumerate(prices)))
    assert cli("train", "ratings", "log.csv", "--item-features", "items.csv").refused("row 2", "about 2.5")

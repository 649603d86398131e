"""Lists from clicks and purchases, beside popularity, a tuned `implicit` and a tuned textbook EASE."""

import itertools
import os
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

import thetakit
from benchmarks._planted import planted_events
from benchmarks.harness import data_path, peer, show, timed
from thetakit.factor import ImplicitALS
from thetakit.metrics import ndcg_at_k

# Picked on the validation events. Both programs minimise the same objective with them.
CONFIDENCE, PENALTY, RANK = 3, 8, 64


@cache
def invoices():
    """THETAKIT_RETAIL names the folder of Online Retail's daily files."""
    paths = sorted(Path(os.environ["THETAKIT_RETAIL"]).glob("*.csv"))
    days = [
        pd.read_csv(path, dtype={"InvoiceNo": str, "StockCode": str}, parse_dates=["InvoiceDate"]) for path in paths
    ]
    return pd.concat(days, ignore_index=True)


def seen_matrix(log, shape):
    return (sparse.csr_matrix((np.ones(len(log)), (log["user"], log["item"])), shape) > 0).astype(np.float32)


def ndcg(scores_of, seen, later):
    """Over all unseen items, for each known user with a new item."""
    new = (later > seen).tocsr()
    users = np.flatnonzero((np.diff(new.indptr) > 0) & (np.diff(seen.indptr) > 0))
    lists = []
    for some in np.array_split(users, len(users) // 5000 + 1):
        scores = np.where(seen[some].toarray() > 0, -np.inf, scores_of(some))
        best = np.argpartition(-scores, 10, axis=1)[:, :10]
        lists += np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1).tolist()
    return ndcg_at_k([new[user].indices for user in users], lists)


def textbook_ease(seen, penalty):
    users, items = seen.shape
    if items <= users:
        precision = linalg.inv((seen.T @ seen).toarray() + penalty * np.eye(items, dtype=np.float32), assume_a="pos")
        return lambda rows: -(seen[rows] @ precision) / precision.diagonal()
    # The same by Woodbury's identity, which is quicker where users are few.
    solved = linalg.solve((seen @ seen.T).toarray() + penalty * np.eye(users), seen.toarray(), assume_a="pos")
    pivots = 1 - (seen.toarray() * solved).sum(axis=0)
    return lambda rows: (seen[rows] @ seen.T) @ solved / pivots


def implicit_als(seen, factors, alpha, penalty, iterations=10):
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, alpha * penalty, alpha, iterations=iterations, random_state=0)
        model.fit(seen, show_progress=False)
    return lambda rows: model.user_factors[rows] @ model.item_factors.T


def compare(work, table, user, item, time=None, lead=0.98):
    """Our runs with default settings, and the peers on their split, tuned on an eighth of its training pairs."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        train = partial(thetakit.train_ratings, table, split="time" if time else "random")
        runs = [train(model=model, out=Path(folder, model)).summary() for model in ("auto", "als")]
        sides = pd.read_csv(Path(folder, "auto", "split.csv"), index_col="id")["side"]
    rows = table.loc[sides.index]
    log = pd.DataFrame({"user": pd.factorize(rows[user])[0], "item": pd.factorize(rows[item])[0]}, rows.index)
    shape, past = tuple(log.max() + 1), log[sides == "train"]
    pairs = past.groupby(["user", "item"]).ngroup()
    if time:
        held = rows.loc[past.index, time] > rows.loc[past.index, time].groupby(pairs).min().quantile(7 / 8)
    else:
        held = (np.random.default_rng(0).random(pairs.max() + 1) < 1 / 8)[pairs]
    validation = seen_matrix(past[~held], shape), seen_matrix(past[held], shape)
    test = seen_matrix(past, shape), seen_matrix(log[sides == "test"], shape)

    def tuned(fit, grid):
        best = max(grid, key=lambda settings: ndcg(fit(validation[0], *settings), *validation))
        return ndcg(fit(test[0], *best), *test)

    peers = {
        "EASE": tuned(textbook_ease, [(50,), (100,), (200,), (500,), (1500,)]),
        peer("implicit"): tuned(implicit_als, [*itertools.product([256], [3, 8], [4, 8, 14]), (64, 4, 8)]),
    }
    ours = {run["model"]: run["metrics"]["ndcg_at_10"]["value"] for run in runs}
    rules = {rule: scores["ndcg_at_10"] for rule, scores in runs[0]["baselines"].items()}
    figures = {**ours, **{f"tuned {name}": value for name, value in peers.items()}, **rules}
    measured = ", ".join(f"{name} {value:.4f}" for name, value in figures.items())
    show(work, f"NDCG at 10: {measured}", f"{lead:.0%} of the better peer", ours["ease"] >= lead * max(peers.values()))


def retail():
    compare("Online Retail", invoices(), "CustomerID", "StockCode")


def retail_by_time():
    compare("Online Retail, split by time", invoices(), "CustomerID", "StockCode", "InvoiceDate", lead=1.1)


def movielens():
    clicks = pd.read_csv(data_path("ratings/movielens-small/ratings.csv"))[["userId", "movieId"]]
    compare("MovieLens small, as clicks", clicks, "userId", "movieId")


def als_speed():
    """`implicit` is given its matrix ready made, while our time includes building ours from the events."""
    events = pd.DataFrame(planted_events(5_400_000, 50_000, 10_000), columns=["user", "item"])
    pairs = events[:5_000_000].to_numpy()
    seen, validation, test = (
        seen_matrix(part, (50_000, 10_000))
        for part in (events[:5_000_000], events[5_000_000:5_200_000], events[5_200_000:])
    )
    plain = {"confidence": CONFIDENCE, "penalty": PENALTY, "strength_power": 0, "novelty": 0, "popularity": 0}

    def ours(sweeps):
        model = ImplicitALS(RANK, sweeps=sweeps, **plain).fit(pairs)

        def scores(rows):
            found = np.zeros((len(rows), 10_000), np.float32)
            found[:, model.items_] = (
                model.user_factors_[pd.Index(model.users_).get_indexer(rows)] @ model.item_factors_.T
            )
            return found

        return scores

    def theirs(sweeps):
        return implicit_als(seen, RANK, 1 + CONFIDENCE, PENALTY, sweeps)

    def first_to_reach(fit, target):
        for sweeps in range(2, 16):
            seconds, scores = timed(partial(fit, sweeps))
            if ndcg(scores, seen, validation) >= target:
                break
        return sweeps, seconds, ndcg(scores, seen, test)

    ours(1)
    target = 0.99 * ndcg(theirs(10), seen, validation)
    results = [first_to_reach(fit, target) for fit in (ours, theirs)]
    figures = ["{} sweeps in {:.2f} s, NDCG at 10 {:.4f}".format(*result) for result in results]
    ratio = results[1][1] / results[0][1]
    met = ratio >= 2 and results[0][2] >= 0.99 * results[1][2]
    measured = f"{figures[0]}; {peer('implicit')} {figures[1]}; {ratio:.1f}×"
    show("als, 5 million events", measured, "2× at equal NDCG", met)


BENCHMARKS = [retail, retail_by_time, movielens, als_speed]

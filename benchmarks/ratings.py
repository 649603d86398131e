"""Recommenders and factorisation machines beside LIBMF, Surprise, myFM, xLearn and implicit."""

import itertools
import os
import sys
import tempfile
import tracemalloc
import types
from contextlib import chdir, contextmanager, redirect_stderr
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from benchmarks._planted import one_hot, planted_clicks, planted_ratings
from benchmarks.harness import data_path, peer, run_python, show, timed
from benchmarks.purchases import invoices
from thetakit.core.threads import thread_count
from thetakit.factor import FMClassifier, MatrixFactorization, ProbabilisticMF
from thetakit.metrics import log_loss, rmse, roc_auc

# Both picked on the validation ratings: LIBMF's best settings, and the fewest of our epochs that match its error.
LIBMF_TUNED = {"lambda_p2": 0.03, "lambda_q2": 0.03, "eta": 0.1, "nr_iters": 7, "nr_bins": 20}
OUR_EPOCHS = 5


@cache
def five_million():
    """Training and test ratings; the 100,000 between them are for validation."""
    X, y = planted_ratings(5_200_000, 50_000, 10_000)
    MatrixFactorization().fit(X[:5000], y[:5000]).predict(X[:9])
    return X[:5_000_000], y[:5_000_000], X[5_100_000:], y[5_100_000:]


def time_mf(**settings):
    X, y, X_test, y_test = five_million()
    seconds, model = timed(lambda: MatrixFactorization(64, **settings).fit(X, y), 5)
    return seconds, rmse(y_test, model.predict(X_test))


def compare(work, ours, name, theirs, times, margin=0.0):
    measured = f"{ours[0]:.2f} s, RMSE {ours[1]:.4f}; {name} {theirs[0]:.2f} s, RMSE {theirs[1]:.4f}"
    met = theirs[0] >= times * ours[0] and ours[1] <= theirs[1] - margin
    quality = f"RMSE {margin} lower" if margin else "no worse RMSE"
    show(work, f"{measured}; {theirs[0] / ours[0]:.1f}×", f"{times}× at {quality}" if times else quality, met)


def mf_libmf():
    """The libmf package is built without SIMD; point LIBMF_OBJ at a build with -DUSEAVX -DUSEOMP for a fair peer."""
    from libmf import mf

    X, y, X_test, y_test = five_million()
    triples = np.column_stack([X, y]).astype(np.float32)

    def libmf(**settings):
        model = mf.MF(k=64, nr_threads=thread_count(), lambda_p1=0, lambda_q1=0, quiet=True, **settings)
        seconds, _ = timed(lambda: model.fit(triples), 3)
        # Its predict reads the pairs column by column.
        return seconds, rmse(y_test, model.predict(np.asfortranarray(X_test)).clip(0.5, 5))

    tuned, defaults = libmf(**LIBMF_TUNED), time_mf()
    compare("mf, epochs given", time_mf(epochs=OUR_EPOCHS, early_stopping=False), f"tuned {peer('libmf')}", tuned, 2)
    compare("mf, defaults", defaults, f"tuned {peer('libmf')}", tuned, 2)
    usual = libmf(lambda_p2=0.05, lambda_q2=0.05, nr_bins=20)
    compare("mf, defaults", defaults, f"{peer('libmf')} at its default 20 epochs", usual, 2)


def surprise_svd(X, y, X_test, y_test, **settings):
    import surprise

    frame = pd.DataFrame({"user": X[:, 0], "item": X[:, 1], "rating": y})
    train = surprise.Dataset.load_from_df(frame, surprise.Reader(rating_scale=(0.5, 5))).build_full_trainset()
    seconds, model = timed(lambda: surprise.SVD(random_state=0, **settings).fit(train))
    return seconds, rmse(y_test, [model.predict(user, item).est for user, item in X_test.tolist()])


def mf_surprise():
    compare("mf, defaults", time_mf(), peer("scikit-surprise"), surprise_svd(*five_million(), n_factors=64), 15)


def peak_bytes(function):
    tracemalloc.start()
    result = function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, result


def mf_scaling():
    costs = []
    for X, y in (five_million()[:2], planted_ratings(50_000_000, 500_000, 30_000)):
        seconds, _ = timed(partial(MatrixFactorization(64, epochs=OUR_EPOCHS, early_stopping=False).fit, X, y))
        costs.append(seconds / len(y) * 1e9)
        peak, model = peak_bytes(partial(MatrixFactorization(64, epochs=2).fit, X, y))
        extra = (peak - model.user_factors_.nbytes - model.item_factors_.nbytes) / len(y)
        show(f"mf memory, {len(y):,} ratings", f"{extra:.1f} bytes a rating beyond the factors", "under 40", extra < 40)
    measured = f"{costs[0]:.0f} ns a rating at 5 million, {costs[1]:.0f} ns at 50 million"
    show("mf scaling", measured, "linear, within 30%", costs[1] < 1.3 * costs[0])


def pmf():
    # myFM asks pkg_resources for its own version, and setuptools no longer has that module.
    stand_in = types.SimpleNamespace(get_distribution=distribution, DistributionNotFound=PackageNotFoundError)
    sys.modules.setdefault("pkg_resources", stand_in)
    import myfm

    table = pd.read_csv(data_path("ratings/movielens-small/ratings.csv"))
    X, y = np.column_stack([pd.factorize(table[name])[0] for name in ("userId", "movieId")]), table["rating"].to_numpy()
    matrix, groups = one_hot(X).astype(float), list(X.max(axis=0) + 1)
    ProbabilisticMF().fit(X[:2000], y[:2000])
    ours, theirs, svd = [], [], []
    for seed in (101, 102, 103):
        test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 5])
        seconds, model = timed(partial(ProbabilisticMF().fit, X[train], y[train]), 3)
        ours.append((seconds, rmse(y[test], model.predict(X[test]))))
        with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
            seconds, model = timed(partial(myfm.MyFMRegressor(10).fit, matrix[train], y[train], group_shapes=groups))
        theirs.append((seconds, rmse(y[test], model.predict(matrix[test]).clip(0.5, 5))))
        svd.append(surprise_svd(X[train], y[train], X[test], y[test]))
    compare("pmf, defaults", np.mean(ours, axis=0), peer("myfm"), np.mean(theirs, axis=0), 6)
    compare("pmf, defaults", np.mean(ours, axis=0), peer("scikit-surprise"), np.mean(svd, axis=0), 0, margin=0.015)


@contextmanager
def quietly_elsewhere():
    """xLearn writes files beside its input, prints from C, and aborts without USER."""
    os.environ.setdefault("USER", "benchmark")
    sys.stdout.flush()
    stdout = os.dup(1)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Path("log").open("w") as log:
        os.dup2(log.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)


def tuned_xlearn(parts):
    """Seconds of the one fit whose settings are best on validation data, and its test probabilities."""
    import xlearn

    def attempt(normalise, rate, penalty, scored="validation"):
        model = xlearn.create_fm()
        model.setTrain("train")
        model.setValidate("validation")
        model.setTest(scored)
        model.setSigmoid()
        if not normalise:
            model.disableNorm()
        settings = {"task": "binary", "k": 8, "epoch": 50, "lr": rate, "lambda": penalty, "nthread": thread_count()}
        seconds, _ = timed(lambda: model.fit(settings, "model"))
        model.predict("model", "predictions")
        return seconds, np.loadtxt("predictions").clip(1e-9, 1 - 1e-9)

    grid = [
        *itertools.product([True], [0.1, 0.2, 0.5, 1.5], [2e-5, 2e-3]),
        *((True, 0.2, 1e-2), (True, 0.5, 1e-2), (False, 0.02, 2e-3), (False, 0.05, 2e-3)),
        *itertools.product([False], [0.2, 0.4], [1e-2, 3e-2]),
    ]
    with quietly_elsewhere():
        for name, (X, y) in zip(("train", "validation", "test"), parts, strict=True):
            dump_svmlight_file(X, y, name)
        return attempt(*min(grid, key=lambda settings: log_loss(parts[1][1], attempt(*settings)[1])), "test")


def picked_or_not(log, item, count):
    """`count` rows of a log, each beside two copies with a random item: the usual way to make a click set."""
    picked, rng = log.sample(count, random_state=0), np.random.default_rng(0)
    others = pd.concat([picked, picked]).assign(**{item: rng.choice(picked[item].unique(), 2 * count)})
    codes = [pd.factorize(column)[0] for _, column in pd.concat([picked, others]).items()]
    return one_hot(np.column_stack(codes)), np.repeat([1, 0], [count, 2 * count])


def fm_ids():
    """Ids with long tails."""
    ratings = pd.read_csv(data_path("ratings/movielens-small/ratings.csv"))
    compare_fm("MovieLens as clicks", *picked_or_not(ratings[["userId", "movieId"]], "movieId", 40_000), splits=1)
    sold = invoices()[["CustomerID", "StockCode"]].dropna().drop_duplicates()
    compare_fm("Online Retail as clicks", *picked_or_not(sold, "StockCode", 50_000), splits=1)


def fm():
    table = pd.read_csv(data_path("tables/avazu-clicks.csv"), dtype=str).drop(columns="id")
    clicks = table.pop("click").astype(int).to_numpy()
    avazu = one_hot(np.column_stack([pd.factorize(column)[0] for _, column in table.items()])), clicks
    compare_fm("Avazu", *avazu, splits=10)
    compare_fm("planted pairs", *planted_clicks(100_000, seed=1), splits=1)


def compare_fm(name, X, y, splits):
    FMClassifier().fit(X[:: len(y) // 500], y[:: len(y) // 500])
    results = []
    for seed in range(100, 100 + splits):
        rows = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 70 // 100, len(y) * 85 // 100])
        train, validation, (X_test, y_test) = parts = [(X[part], y[part]) for part in rows]
        seconds, model = timed(partial(FMClassifier(8).fit, *train, *validation), 3)
        both = (seconds, model.predict_proba(X_test)[:, 1]), tuned_xlearn(parts)
        results.append([(seconds, roc_auc(y_test, chances), log_loss(y_test, chances)) for seconds, chances in both])
    ours, theirs = np.mean(results, axis=0)
    figures = ["{:.3f} s, AUC {:.4f}, log loss {:.4f}".format(*side) for side in (ours, theirs)]
    met = theirs[0] >= 1.5 * ours[0] and ours[1] >= theirs[1] and ours[2] <= theirs[2]
    measured = f"{figures[0]}; tuned {peer('xlearn')} {figures[1]}; {theirs[0] / ours[0]:.1f}×"
    show(f"fm, defaults, {name}", measured, "1.5× at no worse AUC and log loss", met)


def everyone_model():
    X, y = planted_ratings(2_000_000, 50_000, 10_000)
    X[:50_000, 0], X[:10_000, 1] = np.arange(50_000), np.arange(10_000)
    return MatrixFactorization(64, epochs=3, early_stopping=False).fit(X, y)


def top_ten():
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    model = everyone_model()
    model.recommend(0)
    seconds, lists = timed(lambda: model.recommend(n=10, caution=0), 3)
    rival = AlternatingLeastSquares(factors=65)
    rival.user_factors = np.column_stack([model.user_factors_, np.ones(len(model.users_), np.float32)])
    rival.item_factors = np.column_stack([model.item_factors_, model.item_biases_])
    seen = sparse.csr_matrix((np.ones(len(model.seen_items_), np.float32), model.seen_items_, model.seen_starts_))
    timings = []
    for threads in (1, thread_count()):
        with threadpool_limits(threads, "blas"):
            timings.append(timed(lambda: rival.recommend(np.arange(len(model.users_)), seen, N=10)[0]))
    theirs, found = min(timings, key=lambda timing: timing[0])
    same = np.mean(model.items_[found].ravel() == lists["item"])
    _, megabytes, _ = run_python(["-c", "from benchmarks.ratings import everyone_model; everyone_model().recommend()"])
    measured = (
        f"{seconds:.2f} s; {peer('implicit')} {theirs:.2f} s; {theirs / seconds:.1f}×; {same:.2%} of places equal; "
        f"{megabytes:.0f} MB for the whole process, training included"
    )
    show("top 10, 50,000 × 10,000", measured, "4×, under 500 MB", theirs >= 4 * seconds and megabytes < 500)


BENCHMARKS = [mf_libmf, mf_surprise, mf_scaling, pmf, fm, fm_ids, top_ten]

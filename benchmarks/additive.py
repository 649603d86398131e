"""`auto` on real tables: its accuracy beside LightGBM's on the same rows, and its time beside the EBM's."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

import thetakit
from benchmarks._ebm import timed_ebm
from benchmarks.harness import data_path, more_data_path, peer, run_python, show, timed
from thetakit.core.errors import ignoring
from thetakit.core.threads import thread_budget

_EXPECTED = ("id-column", "missing-values", "unseen-level", "overdispersion", "separation", "aliased", "failing-class")
_SCORES = {
    "roc_auc": metrics.roc_auc_score,
    "rmse": metrics.root_mean_squared_error,
    "poisson_deviance": metrics.mean_poisson_deviance,
}


def _bike() -> tuple[pd.DataFrame, dict[str, Any]]:
    table = pd.read_csv(data_path("tables/bike-hour.csv"), parse_dates=["dteday"])
    return table.drop(columns=["instant", "casual", "registered"]), {"target": "cnt"}


def _adult() -> tuple[pd.DataFrame, dict[str, Any]]:
    read = partial(pd.read_csv, header=None, skipinitialspace=True)
    train = read(data_path("tables/adult.data")).add_prefix("c")
    test = read(data_path("tables/adult.test"), skiprows=1).add_prefix("c")
    return train, {"target": "c14", "test": test.assign(c14=test["c14"].str.rstrip("."))}


def _bank() -> tuple[pd.DataFrame, dict[str, Any]]:
    return pd.read_csv(data_path("tables/bank-full.csv"), sep=";"), {"target": "y"}


def _claims() -> tuple[pd.DataFrame, dict[str, Any]]:
    return pd.read_parquet(data_path("tables/freMTPL2freq.parquet")), {"target": "ClaimNb", "exposure": "Exposure"}


def _wine() -> tuple[pd.DataFrame, dict[str, Any]]:
    return pd.read_csv(data_path("tables/winequality-red.csv"), sep=";"), {"target": "quality"}


def _diamonds() -> tuple[pd.DataFrame, dict[str, Any]]:
    return pd.read_csv(more_data_path("tables/diamonds.csv")), {"target": "price"}


def _letters() -> tuple[pd.DataFrame, dict[str, Any]]:
    return pd.read_csv(more_data_path("tables/letterdata.csv")), {"target": "letter"}


def _processor_seconds(work: Callable[[], Any]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _train(
    table: pd.DataFrame, options: dict[str, Any], threads: int | None = 1, **more: Any
) -> tuple[dict[str, Any], pd.Series]:
    """The run's summary, and the side of each row of `table`."""
    with tempfile.TemporaryDirectory() as folder, ignoring(*_EXPECTED, "worse-on-latest"):
        run = thetakit.train_table(table, out=f"{folder}/run", threads=threads, **options, **more)
        return run.summary(), pd.read_csv(run.path / "split.csv")["side"][: len(table)]


def _for_peers(table: pd.DataFrame, options: dict[str, Any]) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Inputs as numbers and categories, the targets, and the exposures."""
    y = table[options["target"]]
    X = table.drop(columns=[options["target"], options.get("exposure"), "IDpol"], errors="ignore")
    kinds = {name: "int64" if X[name].dtype.kind == "M" else "category" for name in X.select_dtypes(exclude="number")}
    exposure = table[options["exposure"]].to_numpy() if "exposure" in options else np.ones(len(table))
    return X.astype(kinds), y.to_numpy(float) if y.dtype.kind in "if" else (y == y.max()).to_numpy(), exposure


def _with_test_file(
    table: pd.DataFrame, options: dict[str, Any], sides: pd.Series
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """All rows, and which of them `auto` learnt from and was tested on."""
    if "test" in options:
        table = pd.concat([table, options["test"]], ignore_index=True)
        sides = sides.reindex(table.index, fill_value="test")
    return table, sides.isin(["train", "validation"]).to_numpy(), (sides == "test").to_numpy()


def _lightgbm(table: pd.DataFrame, options: dict[str, Any], sides: pd.Series, metric: str) -> float:
    from lightgbm import LGBMClassifier, LGBMRegressor

    table, learnt, test = _with_test_file(table, options, sides)
    X, y, exposure = _for_peers(table, options)
    if metric == "roc_auc":
        model = LGBMClassifier(verbose=-1, n_jobs=1).fit(X[learnt], y[learnt])
        return _SCORES[metric](y[test], model.predict_proba(X[test])[:, 1])
    model = LGBMRegressor(objective="poisson" if "exposure" in options else None, verbose=-1, n_jobs=1)
    model.fit(X[learnt], (y / exposure)[learnt], sample_weight=exposure[learnt])
    return _SCORES[metric](y[test], model.predict(X[test]) * exposure[test])


def _compare(name: str, load: Callable[[], Any], metric: str, linear: str, seeds: int = 1) -> None:
    table, options = load()
    rows, chosen = [], []
    for seed in range(seeds):
        summary, sides = _train(table, options, seed=seed)
        chosen.append(summary["model"])
        others = [_train(table, options, seed=seed, model=linear, settings={"alpha": "auto"})[0]]
        # The factorisation machine takes no exposure.
        if "exposure" not in options:
            others.append(_train(table, options, seed=seed, model="fm")[0])
        scores = [each["metrics"][metric]["value"] for each in (summary, *others)]
        rows.append([_lightgbm(table, options, sides, metric), *scores])
    theirs, ours, *older = np.mean(rows, axis=0)
    beside = ", ".join(f"{model} {value:.4f}" for model, value in zip((linear, "fm"), older, strict=False))
    measured = f"auto ({'/'.join(chosen)}) {ours:.4f}; {peer('lightgbm')} {theirs:.4f}; {beside}"
    if metric == "roc_auc":
        show(f"{name}, AUC", measured, "within 0.005", ours >= theirs - 0.005)
    else:
        show(f"{name}, {metric}", measured, "within 5%", ours <= 1.05 * theirs)


def bike() -> None:
    _compare("Bike hours", _bike, "rmse", "poisson")


def adult() -> None:
    _compare("Adult", _adult, "roc_auc", "logistic")


def bank() -> None:
    _compare("Bank", _bank, "roc_auc", "logistic")


def claims() -> None:
    _compare("freMTPL2", _claims, "poisson_deviance", "poisson")


def wine() -> None:
    _compare("Red wine, mean of 3 splits", _wine, "rmse", "linear", seeds=3)


def diamonds() -> None:
    from lightgbm import LGBMRegressor

    table, options = _diamonds()
    X, y, _ = _for_peers(table, options)
    ours, theirs = [], []
    for seed in range(3):
        summary, sides = _train(table, options, seed=seed)
        _, learnt, test = _with_test_file(table, options, sides)
        predicted = LGBMRegressor(verbose=-1, n_jobs=1).fit(X[learnt], y[learnt]).predict(X[test])
        theirs.append([metrics.mean_absolute_error(y[test], predicted), _SCORES["rmse"](y[test], predicted)])
        ours.append([summary["metrics"][name]["value"] for name in ("mae", "rmse")])
    for name, own, other in zip(("MAE", "RMSE"), np.mean(ours, axis=0), np.mean(theirs, axis=0), strict=True):
        measured = f"auto ({summary['model']}) {own:.1f}; {peer('lightgbm')} {other:.1f}"
        show(f"Diamonds, {name}, mean of 3 splits", measured, "within 1%", own <= 1.01 * other)


def letters() -> None:
    from lightgbm import LGBMClassifier

    table, options = _letters()
    summary, sides = _train(table, options)
    _, learnt, test = _with_test_file(table, options, sides)
    X, y = table.drop(columns="letter"), table["letter"]
    seconds, model = timed(partial(LGBMClassifier(verbose=-1, n_jobs=1).fit, X[learnt], y[learnt]))
    ours, theirs = summary["metrics"]["accuracy"]["value"], model.score(X[test], y[test])
    measured = (
        f"auto ({summary['model']}) {ours:.1%} in {summary['fit_seconds']:.1f} s; "
        f"{peer('lightgbm')} {theirs:.1%} in {seconds:.1f} s"
    )
    show("Letters, accuracy", measured, "within one point", ours >= theirs - 0.01)


def _show_coverage(name: str, predictions: pd.DataFrame) -> None:
    inside = predictions["truth"].between(predictions["low"], predictions["high"])
    order = np.argsort(predictions["prediction"].to_numpy(), kind="stable")
    thirds = [inside.iloc[rows].mean() for rows in np.array_split(order, 3)]
    measured = f"{inside.mean():.1%}; by thirds {', '.join(f'{share:.1%}' for share in thirds)}"
    met = 0.93 <= inside.mean() <= 0.97 and min(thirds) >= 0.91 and max(thirds) <= 0.98
    show(f"{name}, 95% prediction intervals", measured, "93% to 97%, and 91% to 98% in each third", met)


def prediction_intervals() -> None:
    """The share of test values from `low` to `high`. The wine's test set is small, so three splits are pooled."""
    with tempfile.TemporaryDirectory() as folder, ignoring(*_EXPECTED, "worse-on-latest"):

        def predictions(train: Callable[..., thetakit.Run], data: object, **options: Any) -> pd.DataFrame:
            return pd.read_csv(train(data, out=f"{folder}/run", overwrite=True, **options).path / "predictions.csv")

        for name, load, seeds in (("Diamonds", _diamonds, 1), ("Bike hours", _bike, 1), ("Red wine", _wine, 3)):
            table, options = load()
            parts = [predictions(thetakit.train_table, table, seed=seed, **options) for seed in range(seeds)]
            _show_coverage(name, pd.concat(parts, ignore_index=True))
        _show_coverage("Adult's age", predictions(thetakit.train_table, _adult()[0], target="c0"))
        Path(folder, "parts").mkdir()
        _diamonds()[0].to_parquet(f"{folder}/parts/all.parquet")
        _show_coverage("Diamonds, streamed", predictions(thetakit.train_table, f"{folder}/parts", target="price"))
        ratings = data_path("ratings/movielens-small/ratings.csv")
        _show_coverage("MovieLens small", predictions(thetakit.train_ratings, ratings))


def _race_ebm(name: str, load: Callable[[], Any], metric: str, patience: float = 0) -> None:
    """Seconds on all cores: the whole of `train_table`, with its scores and report, against the EBM's fit alone.

    The EBM learns from the same rows, and is stopped once it has had both `patience` seconds and 10.5 times ours.
    """
    table, options = load()
    # Neither side is charged for loading its code.
    _train(table.sample(300, random_state=0), options | {"test": None}, None, model="gam")
    ours, (summary, sides) = timed(partial(_train, table, options, None))
    table, learnt, test = _with_test_file(table, options, sides)
    X, y, exposure = _for_peers(table, options)
    limit = max(patience, 10.5 * ours)
    result = timed_ebm(X[learnt], y[learnt], exposure[learnt] if "exposure" in options else None, X[test], limit)
    if result is None:
        theirs, outcome = limit, f"stopped unfinished after {limit:.0f} s: over {limit / ours:.1f}×"
    else:
        theirs, predictions = result
        score = _SCORES[metric](y[test], predictions * exposure[test])
        outcome = f"{score:.4f} in {theirs:.1f} s: {theirs / ours:.1f}×"
    measured = f"auto ({summary['model']}) {summary['metrics'][metric]['value']:.4f} in {ours:.1f} s"
    show(f"{name}, {metric}", f"{measured}; {peer('interpret-core')} {outcome}", "10×", theirs >= 10 * ours)


def beside_ebm() -> None:
    _race_ebm("Red wine", _wine, "rmse", patience=100)
    _race_ebm("Bike hours", _bike, "rmse")
    _race_ebm("Adult", _adult, "roc_auc")
    _race_ebm("Bank", _bank, "roc_auc")


def claims_beside_ebm() -> None:
    """Apart, since it takes about as long as the other four together."""
    _race_ebm("freMTPL2", _claims, "poisson_deviance")


def growth() -> None:
    """Processor seconds on one thread. Tenths differ in the terms that they support, so all ten are fitted."""
    from thetakit.linear import GAMRegressor

    X, y, exposure = _for_peers(*_claims())
    tenths = np.array_split(np.random.default_rng(0).permutation(len(y)), 10)

    def seconds(rows: Any) -> float:
        fit = partial(GAMRegressor("poisson").fit, X.iloc[rows], y[rows], offset=np.log(exposure[rows]))
        with thread_budget(1):
            return _processor_seconds(fit)

    seconds(tenths[0])
    small = statistics.mean(map(seconds, tenths))
    large = statistics.median(seconds(slice(None)) for _ in range(3))
    measured = f"{small:.2f} s, then {large:.2f} s: {large / small:.1f}×"
    show("Ten times the rows, gam on freMTPL2", measured, "10×, and a tenth for noise", large <= 11 * small)


def many_columns() -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 5000)).round(3)).add_prefix("x")
    table = table.assign(y=table.iloc[:, :20].sum(axis=1) > rng.logistic(size=1000))
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(f"{folder}/wide.csv", index=False)
        before = os.times()
        run_python(
            ["-m", "thetakit", "train", "table", f"{folder}/wide.csv", "--target", "y", "--out", f"{folder}/run"]
        )
        after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    show("1,000 rows of 5,000 columns, whole command", f"{seconds:.1f} processor seconds", "19", seconds <= 19)


BENCHMARKS = [
    bike,
    adult,
    bank,
    claims,
    wine,
    diamonds,
    letters,
    prediction_intervals,
    beside_ebm,
    claims_beside_ebm,
    growth,
    many_columns,
]

"""`auto` on real tables: its accuracy beside LightGBM's on the same rows, and its time beside the EBM's."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

import thetakit
from benchmarks.harness import data_path, peer, run_python, show
from thetakit.core.errors import ignoring

_EXPECTED = ("id-column", "missing-values", "unseen-level", "overdispersion", "separation", "aliased", "failing-class")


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


def _processor_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def _train(table: pd.DataFrame, options: dict[str, Any], **more: Any) -> tuple[dict[str, Any], pd.Series]:
    """The run's summary, and the side of each row of `table`."""
    with tempfile.TemporaryDirectory() as folder, ignoring(*_EXPECTED, "worse-on-latest"):
        run = thetakit.train_table(table, out=f"{folder}/run", threads=1, **options, **more)
        return run.summary(), pd.read_csv(run.path / "split.csv")["side"][: len(table)]


def _for_peers(table: pd.DataFrame, options: dict[str, Any]) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Inputs as numbers and categories, the targets, and the exposures."""
    y = table[options["target"]]
    X = table.drop(columns=[options["target"], options.get("exposure"), "IDpol"], errors="ignore")
    kinds = {name: "int64" if X[name].dtype.kind == "M" else "category" for name in X.select_dtypes(exclude="number")}
    exposure = table[options["exposure"]].to_numpy() if "exposure" in options else np.ones(len(table))
    return X.astype(kinds), y.to_numpy(float) if y.dtype.kind in "if" else (y == y.max()).to_numpy(), exposure


def _lightgbm(table: pd.DataFrame, options: dict[str, Any], sides: pd.Series, metric: str) -> float:
    from lightgbm import LGBMClassifier, LGBMRegressor

    if "test" in options:
        table = pd.concat([table, options["test"]], ignore_index=True)
        sides = sides.reindex(table.index, fill_value="test")
    X, y, exposure = _for_peers(table, options)
    learnt, test = sides.isin(["train", "validation"]).to_numpy(), (sides == "test").to_numpy()
    if metric == "roc_auc":
        model = LGBMClassifier(verbose=-1, n_jobs=1).fit(X[learnt], y[learnt])
        return metrics.roc_auc_score(y[test], model.predict_proba(X[test])[:, 1])
    model = LGBMRegressor(objective="poisson" if "exposure" in options else None, verbose=-1, n_jobs=1)
    model.fit(X[learnt], (y / exposure)[learnt], sample_weight=exposure[learnt])
    score = metrics.mean_poisson_deviance if "exposure" in options else metrics.root_mean_squared_error
    return score(y[test], model.predict(X[test]) * exposure[test])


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


def beside_ebm() -> None:
    """Processor seconds on one thread. The EBM is slow, so the larger tables are cut to 3,000 rows."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
    from threadpoolctl import threadpool_limits

    from thetakit.linear import GAMClassifier, GAMRegressor

    for name, load, family in (("Red wine", _wine, "gaussian"), ("Adult", _adult, None), ("Bike", _bike, "poisson")):
        table, options = load()
        X, y, _ = _for_peers(table.sample(frac=1, random_state=0), options)
        count = min(3000, len(y) * 4 // 5)
        ours = GAMRegressor(family) if family else GAMClassifier()
        theirs = (ExplainableBoostingRegressor if family else ExplainableBoostingClassifier)(n_jobs=1)
        seconds, scores = [], []
        for model in (ours, theirs):
            with threadpool_limits(1), ignoring(*_EXPECTED):
                seconds.append(_processor_seconds(partial(model.fit, X[:count], y[:count]))[0])
                if family:
                    scores.append(f"RMSE {metrics.root_mean_squared_error(y[count:], model.predict(X[count:])):.4g}")
                else:
                    scores.append(f"AUC {metrics.roc_auc_score(y[count:], model.predict_proba(X[count:])[:, 1]):.4f}")
        measured = f"{seconds[0]:.1f} s, {scores[0]}; {peer('interpret-core')} {seconds[1]:.0f} s, {scores[1]}"
        ratio = seconds[1] / seconds[0]
        show(f"{name}, {count:,} rows", f"{measured}: {ratio:.0f}×", "10×", ratio >= 10)


def growth() -> None:
    from thetakit.linear import GAMRegressor

    X, y, exposure = _for_peers(*_claims())
    tenth = np.random.default_rng(0).permutation(len(y))[: len(y) // 10]

    def fit(rows: Any) -> None:
        GAMRegressor("poisson").fit(X.iloc[rows], y[rows], offset=np.log(exposure[rows]))

    fit(tenth)
    small, large = (_processor_seconds(partial(fit, rows))[0] for rows in (tenth, slice(None)))
    measured = f"{small:.1f} s, then {large:.1f} s: {large / small:.1f}×"
    show("Ten times the rows, gam on freMTPL2", measured, "about 10×", large <= 15 * small)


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


BENCHMARKS = [bike, adult, bank, claims, wine, beside_ebm, growth, many_columns]

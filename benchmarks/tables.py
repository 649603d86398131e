"""GLMs against glum and scikit-learn, all at the same optimum."""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.harness import data_path, peer, run_python, show, timed

GAP = 1e-8
# The largest error of a coefficient, times its column's standard deviation.
COEFFICIENT_ERROR = 1e-5


def claims():
    table = pd.read_parquet(data_path("tables/freMTPL2freq.parquet"))
    X = table.drop(columns=["IDpol", "ClaimNb", "Exposure"])
    X = X.astype(dict.fromkeys(X, float) | dict.fromkeys(["VehBrand", "VehGas", "Area", "Region"], "category"))
    return X, table["ClaimNb"].to_numpy(float), np.log(table["Exposure"].to_numpy()), "poisson"


def census():
    table = pd.read_csv(data_path("tables/adult.data"), header=None, skipinitialspace=True).add_prefix("c")
    X = table.drop(columns="c14")
    X = X.astype({name: float if X[name].dtype.kind == "i" else "category" for name in X})
    return X, (table["c14"] == ">50K").to_numpy(float), None, "binomial"


def dense(rows=500_000):
    """70 correlated normal columns, 20 heavy-tailed ones, and 10 that are set in one row of 2,000."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 100))
    X[:, 1:70] += 0.5 * X[:, :69]
    X[:, 70:90], X[:, 90:] = rng.standard_t(2.5, (rows, 20)), rng.random((rows, 10)) < 5e-4
    return X, (rng.random(rows) < special.expit(X @ rng.normal(0, 0.1, 100) - 1)).astype(float), None, "binomial"


def fit(library, X, y, offset, family, tol=None, alpha=1e-4):
    """The intercept, then the coefficients."""
    if library == "thetakit":
        from thetakit.linear import GLM

        model = GLM(family, alpha, tol=tol).fit(X, y, offset=offset)
    elif library == "glum":
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family=family, alpha=alpha, l1_ratio=0, gradient_tol=tol)
        model.fit(X, y, offset=offset)
    else:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(C=1 / (alpha * len(y)), solver="newton-cholesky", tol=tol).fit(X, y)
    return np.r_[model.intercept_, model.coef_.ravel()]


def objective(theta, X, y, offset, family, alpha=1e-4, l1=False):
    scores, at = theta[0] + (0 if offset is None else offset), 1
    if isinstance(X, np.ndarray):
        scores = scores + X @ theta[1:]
    else:
        for _, column in X.items():
            coded = column.dtype == "category"
            scores = scores + (theta[at:][column.cat.codes] if coded else theta[at] * column.to_numpy())
            at += len(column.cat.categories) if coded else 1
    losses = (np.exp(scores) if family == "poisson" else np.logaddexp(0, scores)) - y * scores
    return losses.mean() + alpha * (np.abs(theta[1:]).sum() if l1 else theta[1:] @ theta[1:] / 2)


def race(data, libraries, repeats):
    """Each library's median seconds and tolerance: ours by default, a peer's the loosest that reaches the optimum."""
    X = data[0]
    best = fit("thetakit", *data, tol=1e-11)
    sizes = X[:50_000].std(axis=0) if isinstance(X, np.ndarray) else pd.get_dummies(X[:: len(X) // 30_000]).std()
    least, results = objective(best, *data), {}
    for library in ("thetakit", *libraries):
        for tol in [None] if library == "thetakit" else 10.0 ** -np.arange(4, 11):
            theta = fit(library, *data, tol=tol)
            gap, error = abs(objective(theta, *data) / least - 1), np.abs((theta - best)[1:] * sizes).max()
            if gap < GAP and error < COEFFICIENT_ERROR:
                break
        else:
            sys.exit(f"{library} did not reach the optimum: gap {gap:.1e}, coefficient error {error:.1e}.")
        seconds = timed(lambda library=library, tol=tol: fit(library, *data, tol=tol), repeats)[0]
        print(f"  {library}: {seconds:.3f} s at tolerance {tol}, gap {gap:.0e}, coefficient error {error:.0e}")
        results[library] = seconds, tol
    return results


def against_glum(work, load, repeats):
    results = race(load(), ["glum"], repeats)
    (ours, _), (theirs, _) = results.values()
    code = "from benchmarks import tables; tables.fit({!r}, *tables.{}(), tol={})"
    peaks = [
        run_python(["-Wignore", "-c", code.format(name, load.__name__, tol)])[1] for name, (_, tol) in results.items()
    ]
    measured = f"{ours:.3f} s and {peaks[0]:.0f} MB; {peer('glum')} {theirs:.3f} s and {peaks[1]:.0f} MB"
    show(work, f"{measured}: {theirs / ours:.1f}×", "3×, no more memory", theirs >= 3 * ours and peaks[0] <= peaks[1])


def poisson():
    against_glum("freMTPL2 Poisson", claims, 5)


def logistic():
    against_glum("Adult logistic", census, 15)


def wide():
    ours, *theirs = (seconds for seconds, _ in race(dense(), ["glum", "scikit-learn"], 3).values())
    measured = f"{ours:.2f} s; {peer('glum')} {theirs[0]:.2f} s; {peer('scikit-learn')} {theirs[1]:.2f} s"
    show("Dense 500,000 × 100", f"{measured}: {min(theirs) / ours:.1f}×", "5×", min(theirs) >= 5 * ours)


def lasso_path():
    from glum import GeneralizedLinearRegressor

    from thetakit.linear import GLM

    X, y, offset, family = claims()
    numbers = X.select_dtypes("number")
    X[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    ours = GLM(family, l1_ratio=1)
    ours.path(X[:50_000], y[:50_000], offset=offset[:50_000], count=3)
    seconds, path = timed(lambda: ours.path(X, y, offset=offset, count=50))
    theirs = GeneralizedLinearRegressor(
        family=family, l1_ratio=1, alpha_search=True, alphas=path.alphas, gradient_tol=1e-5
    )
    their_seconds = timed(lambda: theirs.fit(X, y, offset=offset))[0]
    values = [
        [objective(np.r_[b, w], X, y, offset, family, alpha, l1=True) for alpha, w, b in zip(*fits, strict=True)]
        for fits in (path, (path.alphas, theirs.coef_path_, theirs.intercept_path_))
    ]
    gaps = (values / np.min(values, axis=0) - 1).max(axis=1)
    measured = f"{seconds:.1f} s, gap {gaps[0]:.0e}; {peer('glum')} {their_seconds:.1f} s, gap {gaps[1]:.0e}"
    show("L1 path of 50 penalties on freMTPL2", measured, "no slower", seconds <= their_seconds and gaps[0] < GAP)


def scaling():
    for name, (X, y, offset, family) in (("freMTPL2", claims()), ("dense", dense())):
        rows = np.random.default_rng(0).permutation(len(y))[: len(y) // 10]
        tenth = getattr(X, "iloc", X)[rows], y[rows], None if offset is None else offset[rows], family
        small, large = (
            timed(lambda data=data: fit("thetakit", *data), 5)[0] for data in (tenth, (X, y, offset, family))
        )
        measured = f"{small:.3f} s, then {large:.3f} s: {large / small:.1f}×"
        show(f"Ten times the rows, {name}", measured, "at most 12×", large <= 12 * small)


def first_run():
    code = (
        "import atexit, sys; from thetakit.cli import main;"
        "atexit.register(lambda: print(*{'numba', 'torch'} & set(sys.modules) or ['neither'])); main()"
    )
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "bank.csv")
        table.write_text("\n".join(data_path("tables/bank-full.csv").read_text().splitlines()[::45][:1001]))
        command = [sys.executable, "-c", code, "train", "table", table, "--target", "y", "--out", Path(folder, "run")]
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        seconds, done = timed(
            lambda: subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        )
    loaded = done.stdout.splitlines()[-1]
    measured = f"{seconds:.1f} s; of Numba and torch it loaded {loaded}"
    show("1,000 rows, whole command, empty kernel cache", measured, "no compiler, no torch", loaded == "neither")


warnings.filterwarnings("ignore", "Overdispersion")
BENCHMARKS = [poisson, logistic, wide, lasso_path, scaling, first_run]

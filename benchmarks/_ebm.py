"""interpret's default EBM on all cores, in a process that can be stopped."""

import multiprocessing
import time
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np
import pandas as pd
import psutil


def timed_ebm(
    X: pd.DataFrame, y: np.ndarray, exposure: np.ndarray | None, X_test: pd.DataFrame, limit: float
) -> tuple[float, np.ndarray] | None:
    """The seconds of its fit and its predictions, or None if it is still fitting after `limit` seconds.

    With an exposure, it has the Poisson loss and predicts rates.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_fit, args=(sender, X, y, exposure, X_test))
    process.start()
    sender.close()
    try:
        receiver.recv()
        return (receiver.recv(), receiver.recv()) if receiver.poll(limit) else None
    finally:
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.terminate()
        process.join()


def _fit(sender: Connection, X: pd.DataFrame, y: np.ndarray, exposure: np.ndarray | None, X_test: pd.DataFrame) -> None:
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    # Its default leaves one core idle.
    if y.dtype == bool:
        model = ExplainableBoostingClassifier(n_jobs=-1)
    else:
        model = ExplainableBoostingRegressor(n_jobs=-1, objective="rmse" if exposure is None else "poisson_deviance")
    # Starting its workers is not charged to it.
    ExplainableBoostingRegressor(n_jobs=-1, max_rounds=1, interactions=0).fit(X[:100], np.arange(100.0))
    sender.send("started")
    started = time.perf_counter()
    model.fit(X, y, init_score=None if exposure is None else np.log(exposure))
    sender.send(time.perf_counter() - started)
    sender.send(model.predict_proba(X_test)[:, 1] if y.dtype == bool else model.predict(X_test))

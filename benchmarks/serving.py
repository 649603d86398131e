"""The server's latency and throughput on a loopback port, beside calling `predict` in the same process."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

import thetakit
from benchmarks.harness import data_path, show, timed

CLIENTS, REQUESTS = 8, 32
# Of requests that take milliseconds, 32 are over before one hiccup of the machine is.
QUICK_REQUESTS = 256


@contextmanager
def _served(run, cache):
    command = [sys.executable, "-m", "thetakit", "serve", run.path, "--port", "0"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {"THETAKIT_CACHE": cache}
    ) as server:
        try:
            address = next(found for line in server.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            with httpx.Client(base_url=address[0], trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.terminate()


def _measure(work, run, inputs, as_request):
    """No input comes twice, and each side has an empty cache, so nothing is answered from memory."""
    with tempfile.TemporaryDirectory() as own_cache, tempfile.TemporaryDirectory() as their_cache:
        os.environ["THETAKIT_CACHE"] = own_cache
        direct, expected = zip(*(timed(lambda data=data: run.predict(data)) for data in inputs), strict=True)
        requests = [as_request(data) for data in inputs]
        with _served(run, their_cache) as client, ThreadPoolExecutor(CLIENTS) as pool:

            def ask(request):
                started = time.perf_counter()
                answer = client.post("/predict", **request).raise_for_status().json()
                return time.perf_counter() - started, [row["prediction"] for row in answer["predictions"]]

            alone = [ask(request) for request in requests[:REQUESTS]]
            seconds, together = timed(lambda: list(pool.map(ask, requests[REQUESTS:])))
    same = [answer for _, answer in alone + together] == [table["prediction"].tolist() for table in expected]
    median, slow = np.quantile([latency for latency, _ in alone], [0.5, 0.95])
    rate, direct_rate = len(together) / seconds, 1 / np.mean(direct[REQUESTS:])
    measured = (
        f"median {1e3 * median:.0f} ms, 95th percentile {1e3 * slow:.0f} ms; {CLIENTS} clients {rate:.0f} requests/s; "
        f"predict itself {1e3 * np.median(direct):.0f} ms, {direct_rate:.0f} calls/s; "
        f"the answers {'agree' if same else 'DIFFER'}"
    )
    show(work, measured, "the answers of predict, at 4/5 of its pace", same and rate >= 4 / 5 * direct_rate)


def photos():
    """THETAKIT_SERVED_PHOTOS may name a default run on the flowers, which spares training one."""
    root = data_path("photos/flowers")
    with tempfile.TemporaryDirectory() as folder:
        trained = os.environ.get("THETAKIT_SERVED_PHOTOS")
        run = thetakit.load(trained) if trained else thetakit.train_images(root, out=Path(folder, "run"))
        inputs = [[path.read_bytes()] for path in sorted(root.glob("*/*.jpg"))[::4][: 2 * REQUESTS]]
        _measure(f"one photo, {run.model}", run, inputs, lambda data: {"files": {"file": ("photo.jpg", data[0])}})


def _as_json_request(frame):
    """Encoded beforehand, since the client shares the server's cores."""
    return {"content": json.dumps({"rows": frame.to_dict("records")}), "headers": {"content-type": "application/json"}}


def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(5000, 8))).add_prefix("number")
    frame = frame.assign(**{f"category{at}": rng.choice(list("abcdefgh"), len(frame)) for at in range(6)})
    labelled = frame.assign(label=frame["number0"] + rng.logistic(size=len(frame)) > 0)
    with tempfile.TemporaryDirectory() as folder:
        run = thetakit.train_table(labelled, "label", model="logistic", out=Path(folder, "run"))
        for rows in (1, 1000):
            inputs = [frame.sample(rows, random_state=seed) for seed in range(REQUESTS + QUICK_REQUESTS)]
            work = f"{rows:,} row(s) of 14 columns, logistic"
            _measure(work, run, inputs, _as_json_request)


BENCHMARKS = [photos, table]

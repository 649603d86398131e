"""What `pip install .` gives without the extra. `make test-light` runs this file in such an environment."""

import json
import re
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
import pytest

import thetakit
from thetakit.data.drawn_parts import write_parts

EXTRA = r'needs PyTorch.*pip install "\.\[torch\]"'


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("light"), np.random.default_rng(0)
    write_parts(folder / "photos", 40, 0)
    size = rng.normal(size=200)
    pd.DataFrame({"size": size, "price": size + rng.normal(size=200)}).to_csv(folder / "table.csv", index=False)
    users, items = np.divmod(rng.permutation(600)[:400], 20)
    ratings = pd.DataFrame({"user": users, "item": items, "rating": rng.integers(1, 6, 400)})
    ratings.to_csv(folder / "ratings.csv", index=False)
    sales = {"date": pd.date_range("2020-01-01", periods=200), "sales": np.arange(200) % 7 + rng.random(200)}
    pd.DataFrame(sales).to_csv(folder / "sales.csv", index=False)
    ids = np.repeat(np.arange(40), 12)
    steps = {"id": ids, "time": np.tile(np.arange(12), 40), "value": rng.normal(ids % 2), "label": ids % 2}
    pd.DataFrame(steps).to_csv(folder / "recordings.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("THETAKIT_CACHE", str(folder / "cache"))
        yield folder


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "thetakit", *arguments], capture_output=True, text=True, check=False)


def test_the_install_is_the_wheel_alone_and_is_light():
    assert find_spec("torch") is None and find_spec("timm") is None
    package = Path(thetakit.__file__).parent
    assert package.parent.name == "site-packages" and (package / "py.typed").exists()
    assert sum(file.stat().st_size for file in package.parent.rglob("*") if file.is_file()) <= 1.2e9


@pytest.mark.parametrize(
    ("kind", "data", "options"),
    [
        ("images", "photos", {}),
        ("table", "table.csv", {"target": "price"}),
        ("ratings", "ratings.csv", {}),
        ("sequences", "recordings.csv", {}),
        ("forecast", "sales.csv", {"target": "sales", "horizon": 7}),
    ],
)
def test_a_default_job_trains_predicts_and_exports(kind, data, options):
    getattr(thetakit, f"train_{kind}")(data, out=kind, **options)
    run = thetakit.load(kind)
    assert "Verdict" in (run.path / "report.html").read_text(encoding="utf-8")
    assert run.predict(data)["prediction"].notna().all()
    run.export(exported := Path(f"{kind}.parquet" if kind == "ratings" else f"{kind}.onnx"))
    assert exported.stat().st_size


def test_a_run_is_served(folder):
    run = thetakit.train_table("table.csv", "price", model="linear", out="served")
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "thetakit", "serve", "served", "--port", "0"], stdout=log, stderr=log
        )
    try:
        while not (address := re.search(r"http://[\w.]+:\d+", (folder / "log").read_text())):
            assert server.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        request = Request(f"{address[0]}/predict", b'{"rows": [{"size": 1.5}]}', {"Content-Type": "application/json"})
        with urlopen(request, timeout=60) as answer:
            (row,) = json.load(answer)["predictions"]
    finally:
        server.terminate()
        server.wait()
    assert row["prediction"] == pytest.approx(run.predict(pd.DataFrame({"size": [1.5]}))["prediction"][0])


@pytest.mark.parametrize(
    "arguments",
    [
        "train images photos --model fastnet",
        "train images photos --set fine_tune=true",
        "train images photos --set backbone=resnet18.a1_in1k",
        "train images photos --device cuda",
        "train table table.csv --target price --model mlp",
        "train sequences recordings.csv --set epochs=2",
        "train forecast sales.csv --target sales --horizon 7 --model gru",
        "stylize table.csv table.csv --out painted.png",
        "models lenet5",
    ],
)
def test_what_needs_the_extra_says_so_in_one_line_and_leaves_nothing(arguments):
    before, done = set(Path().rglob("run*/*")), command(*arguments.split())
    assert done.returncode == 2
    assert re.search(EXTRA, done.stderr.splitlines()[-1])
    assert "Traceback" not in done.stderr and "Embedding" not in done.stderr
    assert set(Path().rglob("run*/*")) == before


def test_python_says_so_too():
    with pytest.raises(thetakit.InputError, match=EXTRA):
        from thetakit.neural import LeNet5  # noqa: F401
    with pytest.raises(thetakit.InputError, match=EXTRA):
        thetakit.load(Path(__file__).parent / "saved_runs/format-2/sequences-gru-classification/run").predict([[1.0]])


def test_the_list_of_models_needs_no_extra():
    done = command("models")
    assert done.returncode == 0 and "fastnet" in done.stdout

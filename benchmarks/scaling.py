"""Ranks, checkpoints, data larger than memory, and the GPU. The memory cap is Linux's RLIMIT_DATA."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.harness import data_path, image_set, image_set_source, run_python, show, timed

_CAP = "import resource; resource.setrlimit(resource.RLIMIT_DATA, ({0}, {0}))"
_ALL_IN_MEMORY = "from thetakit.core import memory; memory._SHARE_FOR_ONE_COPY = 1"
_CLAIMS = ("--target", "ClaimNb", "--exposure", "Exposure", "--drop", "IDpol", "--model", "poisson")


def _train(*arguments, before="pass"):
    with tempfile.TemporaryDirectory() as folder:
        start = ["-c", f"{before}; from thetakit.cli import main; main()"]
        seconds, megabytes, output = run_python([*start, "train", *arguments, "--json", "--out", Path(folder, "run")])
    return seconds, megabytes, json.loads(output)


def ranks():
    results = []
    for count in (1, 2):
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={count}", "--master-addr=127.0.0.1"]
        job = ["images", image_set_source("cifar10"), "--model=fastnet", "--set=steps=1500", "--threads=1", "--json"]
        with tempfile.TemporaryDirectory() as folder:
            output = run_python([*launcher, "-m", "thetakit", "train", *job, "--out", Path(folder, "run")])[2]
        results.append((json.loads(output)["fit_seconds"], json.loads(output)["metrics"]["accuracy"]["value"]))
    measured = "one rank {:.1f} s, {:.1%}; two {:.1f} s, {:.1%}".format(*results[0], *results[1])
    ratio = results[0][0] / results[1][0]
    show("fastnet, 1,500 steps, one thread a rank", f"{measured}: {ratio:.2f}×", "1.6×", ratio >= 1.6)


def checkpoints():
    import thetakit
    from thetakit.neural._training.saving import Checkpointer

    save, costs = Checkpointer.save, []
    Checkpointer.save = lambda self: costs.append(timed(lambda: save(self))[0])
    for model, steps in (("fastnet", 500), ("mlp", 1500)):
        costs.clear()
        with tempfile.TemporaryDirectory() as folder:
            options = {"model": model, "settings": {"steps": steps}, "out": Path(folder, "run")}
            seconds = thetakit.train_images(image_set_source("cifar10"), **options).summary()["fit_seconds"]
        share = sum(costs) / seconds
        show(f"Checkpoints, {model}", f"{len(costs)} in {seconds:.0f} s take {share:.2%}", "under 2%", share < 0.02)
    Checkpointer.save = save


def _claims_folder(folder, copies):
    """freMTPL2 over and over, each time with counts drawn anew."""
    table, rng = pd.read_parquet(data_path("tables/freMTPL2freq.parquet")), np.random.default_rng(0)
    rate = table["Exposure"] * 0.05 * np.exp(0.02 * (table["BonusMalus"] - 60))
    folder.mkdir()
    for number in range(copies):
        table.assign(ClaimNb=rng.poisson(rate)).to_parquet(folder / f"{number:03}.parquet")
    return folder, 8 * table.size * copies


def large_table():
    with tempfile.TemporaryDirectory() as scratch:
        folder, size = _claims_folder(Path(scratch, "claims"), 50)
        ours, megabytes, result = _train("table", folder, *_CLAIMS, "--test-fraction=0", before=_CAP.format(size // 4))
        # A refit has nothing to add to this job, but keeps it from being streamed.
        theirs, their_megabytes, whole = _train("table", folder, *_CLAIMS, "--test-fraction=0", "--final=refit")
    gap = np.abs(np.subtract(*([row["estimate"] for row in each["coefficients"]] for each in (result, whole)))).max()
    measured = (
        f"{size / 1e9:.1f} GB under a cap of {size / 4e9:.2f} GB: {ours:.0f} s, peak {megabytes:.0f} MB; in memory "
        f"{theirs:.0f} s, {their_megabytes:.0f} MB: {ours / theirs:.2f}×; coefficients within {gap:.0e}"
    )
    show(f"Poisson GLM, {result['rows']['train']:,} rows", measured, "at most 3×", ours <= 3 * theirs)


def large_images():
    """CIFAR-10 pictures, enlarged as they are read. Both timed jobs find them decoded."""
    train, _ = image_set("cifar10")
    side, size = 208, len(train) * 208 * 208 * 3
    with tempfile.TemporaryDirectory(dir=Path.home()) as scratch:
        os.environ["THETAKIT_CACHE"] = scratch
        for number, (pixels, label) in enumerate(zip(train.inputs, train.y, strict=True)):
            Path(scratch, "photos", label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(Path(scratch, "photos", label, f"{number}.bmp"))
        job = ("images", Path(scratch, "photos"), f"--image-size={side}", "--model=fastnet", "--test-fraction=0.05")
        job += ("--set=size=small", "--set=batch_size=16")
        first = _train(*job, "--set=steps=1", before=_CAP.format(size // 4))[0]
        ours, _, result = _train(*job, "--set=steps=1000", before=_CAP.format(size // 4))
        theirs, _, whole = _train(*job, "--set=steps=1000", before=_ALL_IN_MEMORY)
        del os.environ["THETAKIT_CACHE"]
    same = result["metrics"] == whole["metrics"]
    measured = (
        f"{size / 1e9:.1f} GB under a cap of {size / 4e9:.2f} GB: {ours:.0f} s; in memory {theirs:.0f} s: "
        f"{ours / theirs:.2f}×; {'equal' if same else 'different'} scores; the first run, which decodes, {first:.0f} s"
    )
    show(f"fastnet, {len(train):,} pictures of {side} px", measured, "at most 1.5×", same and ours <= 1.5 * theirs)


def prediction():
    import thetakit

    table = pd.read_parquet(data_path("tables/freMTPL2freq.parquet"))
    with tempfile.TemporaryDirectory() as folder:
        options = {"exposure": "Exposure", "drop": "IDpol", "model": "poisson", "out": Path(folder, "run")}
        run, peaks = thetakit.train_table(table, "ClaimNb", **options), []
        header, rows = table.to_csv(index=False).split("\n", 1)
        for copies in (1, 10):
            Path(folder, "new.csv").write_text(f"{header}\n{rows * copies}")
            command = ["predict", run.path, Path(folder, "new.csv"), "--out", Path(folder, f"{copies}.csv")]
            peaks.append(run_python(["-m", "thetakit", *command])[:2])
    measured = "{:.0f} s, {:.0f} MB; ten times the rows {:.0f} s, {:.0f} MB".format(*peaks[0], *peaks[1])
    show(f"predict, {len(table):,} rows of CSV", measured, "constant memory", peaks[1][1] < 1.25 * peaks[0][1])


def gpu():
    """From a cold start: the whole fit in a fresh process, CUDA's start-up included."""
    if subprocess.run([sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]).returncode:
        print("not run: there is no CUDA device")
        return
    settings = ("--model=fastnet", "--device=cuda", "--set=epochs=12", "--augment=light, flip")
    seconds, _, result = _train("images", image_set_source("cifar10"), *settings)
    accuracy, fit_seconds = result["metrics"]["accuracy"]["value"], result["fit_seconds"]
    measured = f"{accuracy:.2%} in {fit_seconds:.1f} s (whole command {seconds:.0f} s)"
    show("fastnet on a GPU, CIFAR-10", measured, "94% in 10 s", accuracy >= 0.94 and fit_seconds <= 10)


BENCHMARKS = [ranks, checkpoints, large_table, large_images, prediction, gpu]

"""The default photo model beside an expert's two scripts (`_expert.py`), on the sets of `_photo_sets.py`.

THETAKIT_MORE_DATA names the folder of the sets other than the flowers. THETAKIT_EXPERT_VECTORS may name a folder in
which the scripts' vectors are kept for the next comparison of accuracy. THETAKIT_PHOTO_SETS may list some of the sets,
with commas between them."""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, recall_score
from sklearn.model_selection import StratifiedGroupKFold

import thetakit
from benchmarks import _expert
from benchmarks._commands import train_images
from benchmarks._photo_sets import HARD, HELD_APART, TUNED_ON, pool, related, whole
from benchmarks.harness import image_set, peer, run_python, show

FULL_SIZE = ("coffee disease", "RSSCN7", "TrashNet", "ELPV")


def accuracy():
    """Half of each pool trains and the other half is scored, over four splits."""
    scores = _scores(TUNED_ON + HELD_APART, pool, _halves, ["dinov2", "siglip2"])
    over_dinov2, over_siglip = (scores["thetakit"] - scores[script] for script in ("dinov2", "siglip2"))
    _show_lead("photos, hard sets, over the DINOv2 script", over_dinov2.filter(HARD), 5)
    _show_lead("photos, hard sets, over the SigLIP 2 script", over_siglip.filter(HARD), 0)
    show(
        "photos, the worst set",
        f"{over_dinov2.min():+.1f} points on {over_dinov2.idxmin()}",
        "−1",
        over_dinov2.min() >= -1,
    )


def accuracy_at_best():
    scores = _scores(HARD, pool, _halves, ["siglip2"], quality="best")
    _show_lead("photos, --quality best, over the SigLIP 2 script", scores["thetakit"] - scores["siglip2"], 4)


def accuracy_in_full():
    """Four fifths of each whole set train, over two splits."""
    scores = _scores(FULL_SIZE, whole, lambda photos: _fifths(photos)[:2], ["dinov2"])
    _show_lead("photos, full size, over the DINOv2 script", scores["thetakit"] - scores["dinov2"], 3)


def false_alarms():
    """All of KolektorSDD under --threshold recall=0.95. Each fifth is scored by a job on the other four."""
    photos, flagged = whole("KolektorSDD"), np.zeros(len(whole("KolektorSDD").paths), bool)
    for test in _fifths(photos):
        flagged[test] = _predicted(photos, test, threshold="recall=0.95", positive="crack") == "crack"
    cracked = photos.labels == "crack"
    measured = (
        f"{flagged[~cracked].sum()} of {(~cracked).sum()} good parts; recall {recall_score(cracked, flagged):.1%}"
    )
    show("KolektorSDD, false alarms", measured, "5%", flagged[~cracked].mean() <= 0.05)


def speed():
    ratios = _time_ratios(TUNED_ON + HELD_APART, pool, "dinov2")
    show("photos, time", f"{ratios.mean():.2f} of the script's on {peer('transformers')}", "0.5", ratios.mean() <= 0.5)
    if "flowers" in ratios:
        show("photos, time on the flowers", f"{ratios['flowers']:.2f}", "0.33", ratios["flowers"] <= 1 / 3)


def speed_at_best():
    ratio = _time_ratios(HARD, pool, "siglip2", "--quality", "best").mean()
    show("photos, --quality best, time", f"{ratio:.2f} of the SigLIP 2 script's", "0.5", ratio <= 0.5)


def speed_in_full():
    ratio = _time_ratios(FULL_SIZE, whole, "dinov2").mean()
    show("photos, time at full size", f"{ratio:.2f} of the script's", "0.5", ratio <= 0.5)


def again():
    """1,000 photos of TrashNet, then 50 more."""
    photos = whole("TrashNet")
    photos = photos.take(np.random.default_rng(0).permutation(len(photos.paths)))
    with tempfile.TemporaryDirectory() as folder:
        seconds = []
        for count in (1000, 1050):
            table = pd.DataFrame({"path": photos.paths[:count], "label": photos.labels[:count]})
            table.to_csv(listing := Path(folder, "photos.csv"), index=False)
            seconds.append(train_images(listing, cache=Path(folder, "cache"))[0])
    ratio = seconds[1] / seconds[0]
    show("photos, 5% more", f"{seconds[1]:.1f} s after {seconds[0]:.1f} s; {ratio:.2f}", "0.33", ratio <= 1 / 3)


def at_scale():
    """10,000 JPEG files, and 100,000 in a job that is killed half way. They are seen at 98 pixels, to save time."""
    with tempfile.TemporaryDirectory() as folder:
        few, many, cache = Path(folder, "few"), Path(folder, "many"), Path(folder, "cache")
        _write_enlarged(few, 10_000)
        _write_enlarged(many, 100_000)
        small, small_megabytes, _ = train_images(few, "--image-size=98")
        command = [sys.executable, "-m", "thetakit", "train", "images", many, "--image-size=98", "--out", cache / "run"]
        started = time.perf_counter()
        with subprocess.Popen(command, env=os.environ | {"THETAKIT_CACHE": str(cache)}) as job:
            while job.poll() is None and _vectors_written(cache)[0] < 50_000:
                time.sleep(2)
            job.kill()
        killed = time.perf_counter() - started
        rest, megabytes, _ = train_images(many, "--image-size=98", cache=cache)
        writes, kept = _vectors_written(cache)
    ratio = (killed + rest) / small
    measured = (
        f"10,000 in {small:.0f} s, {small_megabytes:.0f} MB; 100,000 in {killed:.0f} + {rest:.0f} s, "
        f"{megabytes:.0f} MB: {ratio:.1f}×; {writes - kept} vectors made twice"
    )
    met = ratio <= 12 and megabytes < 2000 and writes == kept
    show("photos, ten times as many", measured, "at most 12×, under 2 GB, none twice", met)


def predict_one():
    """The command on a photo that it has not seen, as the median of three."""
    photos = whole("flowers")
    with _listed(photos.take(np.s_[::14]), np.arange(0, 25, 5)) as listing:
        run = listing.with_name("run")
        with mock.patch.dict(os.environ, {"THETAKIT_CACHE": str(listing.with_name("cache"))}):
            run_python(["-m", "thetakit", "train", "images", listing, "--out", run])
            seconds = np.median([run_python(["-m", "thetakit", "predict", run, it])[0] for it in photos.paths[1:4]])
    show("predict, one photo", f"{seconds:.2f} s", "2 s", seconds <= 2)


def _write_enlarged(folder, count):
    """Class folders of pictures from CIFAR-10 and Fashion-MNIST, at 128 pixels."""
    parts = [*image_set("cifar10"), *image_set("fashion-mnist")]
    pictures = [(pixels, label) for part in parts for pixels, label in zip(part.inputs, part.y, strict=True)]
    for row in np.random.default_rng(0).permutation(len(pictures))[:count]:
        pixels, label = pictures[row]
        (place := folder / label.replace("/", " ")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.squeeze()).convert("RGB").resize((128, 128)).save(place / f"{row}.jpg")


def _vectors_written(cache):
    """How many were written to the cache, and how many it holds. A vector that is written again gets a new row."""
    address = f"{(cache / 'thetakit-vectors.sqlite').as_uri()}?mode=rw"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as database:
        query = "SELECT (SELECT coalesce(max(rowid), 0) FROM vectors), count(*) FROM uses"
        return database.execute(query).fetchone()
    return 0, 0


def _chosen(names):
    asked = os.environ.get("THETAKIT_PHOTO_SETS")
    return [name for name in names if asked is None or name in asked.split(",")]


def _test_rows(photos, parts, seed):
    folds = StratifiedGroupKFold(parts, shuffle=True, random_state=seed)
    return [test for _, test in folds.split(photos.paths, photos.labels, related(photos))]


def _halves(photos):
    return _test_rows(photos, 2, seed=1) + _test_rows(photos, 2, seed=2)


def _fifths(photos):
    return _test_rows(photos, 5, seed=1)


@contextmanager
def _listed(photos, test):
    """A CSV file of paths, labels and sides."""
    sides = np.where(np.isin(np.arange(len(photos.paths)), test), "test", "train")
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame({"path": photos.paths, "label": photos.labels, "split": sides})
        table.to_csv(listing := Path(folder, "photos.csv"), index=False)
        yield listing


def _predicted(photos, test, **options):
    """By a whole job that is shown the training pictures alone."""
    train = photos.take(np.setdiff1d(np.arange(len(photos.paths)), test))
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore", category=thetakit.ThetakitWarning),
        mock.patch("thetakit.pipeline.saving.write_report", lambda kind, run, path: path.touch()),
    ):
        table = pd.DataFrame({"path": train.paths, "label": train.labels})
        run = thetakit.train_images(table, test_fraction=0, out=Path(folder, "run"), **options)
        return run.predict(photos.paths[test].tolist())["prediction"].to_numpy(str)


def _scores(names, photos_of, splits_of, scripts, **options):
    """Balanced accuracy in percent, with a row for each set."""
    rows = {}
    for name in _chosen(names):
        photos, by_split = photos_of(name), []
        vectors = {script: _expert_vectors(script, photos.paths) for script in scripts}
        for test in splits_of(photos):
            train = np.setdiff1d(np.arange(len(photos.paths)), test)
            said = {"thetakit": _predicted(photos, test, **options)}
            for script, features in vectors.items():
                said[script] = _expert.fitted_head(features[train], photos.labels[train]).predict(features[test])
            by_split.append({who: 100 * balanced_accuracy_score(photos.labels[test], it) for who, it in said.items()})
        rows[name] = pd.DataFrame(by_split).mean()
        print(f"       {name}: {', '.join(f'{who} {score:.1f}%' for who, score in rows[name].items())}", flush=True)
    return pd.DataFrame(rows).T


def _show_lead(work, leads, target):
    measured = f"{leads.mean():+.1f} points; {leads.filter(HELD_APART).mean():+.1f} on the sets that were held apart"
    show(work, measured, f"{target:+}", leads.mean() >= target)


def _time_ratios(names, photos_of, script, *flags):
    """Whole commands with an empty cache. A fifth of the pictures are scored."""
    ratios = {}
    for name in _chosen(names):
        photos = photos_of(name)
        with _listed(photos, _fifths(photos)[0]) as listing:
            theirs = run_python(["-m", "benchmarks._expert", script, listing])[0]
            ours, megabytes, _ = train_images(listing, *flags)
        ratios[name] = ours / theirs
        print(
            f"       {name}: {ours:.1f} s, {megabytes:.0f} MB; the script {theirs:.1f} s; {ours / theirs:.2f}",
            flush=True,
        )
    return pd.Series(ratios)


def _expert_vectors(script, paths):
    """In bfloat16, which is quicker where the processor has it. The timed scripts run in float32."""
    folder = os.environ.get("THETAKIT_EXPERT_VECTORS")
    file, known = folder and Path(folder, f"{script}.npz"), {}
    if file and file.exists():
        with np.load(file) as kept:
            known = dict(zip(kept["paths"], kept["vectors"], strict=True))
    if new := [path for path in paths if path not in known]:
        known |= dict(zip(new, _expert.vectors(script, new, bfloat16=True), strict=True))
        if file:
            np.savez(file, paths=list(known), vectors=list(known.values()))
    return np.array([known[path] for path in paths])


BENCHMARKS = [
    *(accuracy, accuracy_at_best, accuracy_in_full, false_alarms),
    *(speed, speed_at_best, speed_in_full, again, at_scale, predict_one),
]

"""The default photo model beside an expert's script (`_expert.py`).

THETAKIT_TRASHNET names TrashNet's class folders, and THETAKIT_ELPV the folder with ELPV's labels.csv.
THETAKIT_EXPERT_VECTORS may name a folder in which the script's vectors are kept for the next comparison of accuracy.
THETAKIT_RELEASE names the source folder of the release that `predict_one` is compared with.
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from benchmarks._commands import train_images
from benchmarks.harness import data_path, image_set, peer, run_python, show

PHOTO_SETS = ("flowers", "TrashNet", "ELPV")
# Further views are slow to embed, so they are scored on a fixed pool of this many pictures a class.
POOL_A_CLASS = {"flowers": 70, "TrashNet": 80, "ELPV": 150}
FEW_A_CLASS, SPLITS = 50, 10


def accuracy():
    """50 pictures a class train the estimator that the command fits, and all the others score it."""
    _compare_accuracy("50 pictures a class", {name: (_photo_set(name), FEW_A_CLASS) for name in PHOTO_SETS})


def accuracy_in_full():
    """Four fifths of each set train."""
    _compare_accuracy("full size", {name: (_photo_set(name), None) for name in PHOTO_SETS}, splits=5)


def speed():
    _compare_time("50 pictures a class", _pool, FEW_A_CLASS)


def speed_in_full():
    _compare_time("full size", _photo_set, sys.maxsize)


def in_the_scripts_time():
    """The command shows which views fit into the script's time. Those views are then scored over the splits."""
    views = {}
    for name in PHOTO_SETS:
        with _listed(*_pool(name), FEW_A_CLASS) as listing:
            theirs = run_python(["-m", "benchmarks._expert", listing])[0]
            # The budget is for training, and the command also starts up and writes a report.
            ours, _, result = train_images(listing, "--time-budget", theirs - 6)
        views[name] = result["repeat"]["views"]
        print(f"       {name}: {ours:.1f} s with {views[name]}; the script {theirs:.1f} s", flush=True)
    sets = {name: (_pool(name), FEW_A_CLASS) for name in PHOTO_SETS}
    leads = _leads(sets, SPLITS, views)
    show("photos, in the script's time", f"{np.mean(leads):+.1f} points", "+1.5", np.mean(leads) >= 1.5)


def again():
    """1,000 photos of TrashNet, then 50 more."""
    import pandas as pd

    paths, labels = _photo_set("TrashNet")
    rows = np.random.default_rng(0).permutation(len(paths))
    with tempfile.TemporaryDirectory() as folder:
        seconds = []
        for count in (1000, 1050):
            table = pd.DataFrame({"path": paths[rows[:count]], "label": labels[rows[:count]]})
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
    """Each version predicts a photo that it has not seen with its own run."""
    paths, labels = _photo_set("flowers")
    seconds = []
    for source in (None, os.environ["THETAKIT_RELEASE"]):
        with _listed(paths, labels, 5) as listing:
            run, changes = listing.with_name("run"), {"THETAKIT_CACHE": str(listing.with_name("cache"))}
            with mock.patch.dict(os.environ, changes | ({} if source is None else {"PYTHONPATH": source})):
                run_python(["-m", "thetakit", "train", "images", listing, "--out", run])
                seconds.append(np.median([run_python(["-m", "thetakit", "predict", run, it])[0] for it in paths[:3]]))
    ratio = seconds[0] / seconds[1]
    show("predict, one photo", f"{seconds[0]:.2f} s; the release {seconds[1]:.2f} s; {ratio:.2f}", "0.5", ratio <= 0.5)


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


def _photo_set(name):
    """Paths and labels. An ELPV cell is defective if its probability is over a half."""
    if name == "ELPV":
        root = Path(os.environ["THETAKIT_ELPV"])
        rows = [line.split() for line in (root / "labels.csv").read_text().splitlines()]
        labels = ["defective" if float(row[1]) > 0.5 else "working" for row in rows]
        return np.array([str(root / row[0]) for row in rows]), np.array(labels)
    root = data_path("photos/flowers") if name == "flowers" else Path(os.environ["THETAKIT_TRASHNET"])
    paths = sorted(map(str, root.glob("*/*.jpg")))
    return np.array(paths), np.array([Path(path).parent.name for path in paths])


def _pool(name):
    paths, labels = _photo_set(name)
    rows = _drawn(labels, POOL_A_CLASS[name], seed=0)
    return paths[rows], labels[rows]


def _drawn(labels, a_class, seed):
    """So many rows of each class, or four fifths of them."""
    rng = np.random.default_rng(seed)
    classes = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    return np.concatenate([rows[: a_class or round(0.8 * len(rows))] for rows in classes])


@contextmanager
def _listed(paths, labels, a_class):
    """A CSV file of so many pictures a class, of which every fifth is for testing."""
    import pandas as pd

    rows = _drawn(labels, a_class, seed=1)
    sides = np.where(np.arange(len(rows)) % 5, "train", "test")
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "photos.csv")
        pd.DataFrame({"path": paths[rows], "label": labels[rows], "split": sides}).to_csv(listing, index=False)
        yield listing


def _compare_time(title, pictures_of, a_class):
    """Whole commands with an empty cache. A fifth of the pictures are scored."""
    ratios, target = [], 1 / 3 if _has_integer_dot_products() else 1 / 2
    for name in PHOTO_SETS:
        paths, labels = pictures_of(name)
        with _listed(paths, labels, a_class) as listing:
            kept = [_vectors_file(name)] if a_class >= len(paths) and _vectors_file(name) else []
            theirs = run_python(["-m", "benchmarks._expert", listing, *kept])[0]
            ours, megabytes, _ = train_images(listing)
        ratios.append(ours / theirs)
        measured = f"{ours:.1f} s, {megabytes:.0f} MB; the script {theirs:.1f} s; {ratios[-1]:.2f}"
        print(f"       {name}: {measured}", flush=True)
    measured = f"{np.mean(ratios):.2f} of the time of the script on {peer('transformers')}"
    show(f"photos, {title}", measured, f"{target:.2f}", np.mean(ratios) <= target)


def _compare_accuracy(title, sets, splits=SPLITS):
    leads = _leads(sets, splits)
    measured = f"{np.mean(leads):+.1f} points on average, {min(leads):+.1f} at worst"
    show(f"photos, {title}", measured, "−0.5 on average, −2 at worst", np.mean(leads) >= -0.5 and min(leads) >= -2)


def _leads(sets, splits, views=None):
    """Our accuracy less the script's in points, for each set."""
    from benchmarks import _expert
    from thetakit.neural import ImageClassifier

    leads = []
    for name, ((paths, labels), a_class) in sets.items():
        vectors, scores = _expert_vectors(name, paths), []
        for seed in range(1, splits + 1):
            train = _drawn(labels, a_class, seed)
            test = np.setdiff1d(np.arange(len(labels)), train)
            ours = ImageClassifier("pretrained", views=views and views[name]).fit(paths[train], labels[train])
            theirs = _expert.fitted_head(vectors[train], labels[train])
            said = ours.predict(paths[test]), theirs.predict(vectors[test])
            # The test pictures count in the proportions of the classes that trained.
            score = balanced_accuracy_score if a_class else accuracy_score
            scores.append([score(labels[test], predicted) for predicted in said])
        ours, theirs = 100 * np.array(scores).T
        leads.append(np.mean(ours - theirs))
        spread = np.std(ours - theirs, ddof=1)
        print(f"       {name}: {ours.mean():.1f}%; the script {theirs.mean():.1f}%; deviation {spread:.1f}", flush=True)
    return leads


def _vectors_file(name):
    folder = os.environ.get("THETAKIT_EXPERT_VECTORS")
    return folder and Path(folder, f"{name}.npz")


def _expert_vectors(name, paths):
    from benchmarks import _expert

    if not (file := _vectors_file(name)):
        return _expert.vectors(paths)
    if not file.exists():
        every = _photo_set(name)[0]
        np.savez(file, paths=every, vectors=_expert.vectors(every))
    with np.load(file) as kept:
        return np.array(list(map(dict(zip(kept["paths"], kept["vectors"], strict=True)).__getitem__, paths)))


def _has_integer_dot_products():
    """VNNI on x86, or its like on ARM."""
    features = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else "vnni"
    return "vnni" in features or "asimddp" in features


BENCHMARKS = [speed, speed_in_full, accuracy, accuracy_in_full, in_the_scripts_time, again, at_scale, predict_one]

"""Image classifiers beside scikit-learn, and the default photo model beside an expert's script (`_expert.py`).

THETAKIT_TRASHNET names TrashNet's class folders, and THETAKIT_ELPV the folder with ELPV's labels.csv.
THETAKIT_EXPERT_VECTORS may name a folder in which the script's vectors are kept for the next comparison of accuracy.
THETAKIT_RELEASE names the source folder of the release that `predict_one` is compared with.
"""

import json
import os
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.harness import data_path, image_set, image_set_source, peer, run_python, show, timed

PHOTO_SETS = ("flowers", "TrashNet", "ELPV")
# Each split trains on 50 pictures a class of a fixed pool of this many, and is scored on the rest of the pool.
POOL_A_CLASS = {"flowers": 70, "TrashNet": 80, "ELPV": 150}
FEW_A_CLASS, SPLITS = 50, 10


def hinge():
    from sklearn.linear_model import SGDClassifier

    from thetakit.linear import HingeClassifier

    train, test = image_set("cifar10")
    ours, model = timed(lambda: HingeClassifier().fit(train.inputs, train.y), repeats=3)
    accuracy = model.score(test.inputs, test.y)

    # The peer gets its input ready-made, with averaging and a strong penalty, which suit it best on validation data.
    X, X_test = (part.inputs.reshape(len(part), -1).astype(np.float32) for part in (train, test))
    centre, scale = X.mean(axis=0), X[:5000].std()
    for pixels in (X, X_test):
        pixels -= centre
        pixels /= scale
    for name, step in (("its own step", {}), ("a tuned constant step", {"learning_rate": "constant", "eta0": 3e-4})):
        sgd = SGDClassifier("hinge", alpha=0.01, average=True, max_iter=5, tol=None, n_jobs=2, random_state=0, **step)
        theirs, _ = timed(partial(sgd.fit, X, train.y))
        their_accuracy = sgd.score(X_test, test.y)
        show(
            "hinge, CIFAR-10",
            f"{accuracy:.2%} in {ours:.2f} s; {peer('scikit-learn')} with {name} {their_accuracy:.2%} in "
            f"{theirs:.2f} s; {theirs / ours:.1f}×",
            "39.5%, and 6× at no lower accuracy",
            accuracy >= max(0.395, their_accuracy) and theirs / ours >= 6,
        )


def hinge_command():
    seconds, megabytes, result = _train(image_set_source("cifar10"), "--model", "hinge")
    measured = f"{_accuracy(result):.2%}, {seconds:.1f} s, {megabytes:.0f} MB"
    show(
        "hinge, CIFAR-10, whole command", measured, "39.5%, under 1 GB", megabytes < 1000 and _accuracy(result) >= 0.395
    )


def fastnet_cifar():
    _fastnet_command("cifar10", 120, 0.82)


def fastnet_fashion():
    _fastnet_command("fashion-mnist", 60, 0.92)


def photos_accuracy():
    """At 50 training pictures a class. It fits the estimator that the command fits, on the same files."""
    _compare_accuracy("50 pictures a class", {name: (_pool(name), FEW_A_CLASS) for name in PHOTO_SETS})


def photos_accuracy_in_full():
    """Four fifths of each set train. The script takes about ten minutes to embed them on two cores."""
    _compare_accuracy("full size", {name: (_photo_set(name), None) for name in PHOTO_SETS}, splits=5)


def photos_time():
    """Whole commands with an empty cache: 50 pictures a class, of which a fifth are scored."""
    ratios, target = [], 1 / 3 if _has_integer_dot_products() else 1 / 2
    for name in PHOTO_SETS:
        with _listed(*_pool(name), FEW_A_CLASS) as listing:
            theirs = run_python(["-m", "benchmarks._expert", listing])[0]
            ours, megabytes, _ = _train(listing)
        ratios.append(ours / theirs)
        print(
            f"       {name}: {ours:.1f} s, {megabytes:.0f} MB; the script {theirs:.1f} s; {ratios[-1]:.2f}", flush=True
        )
    measured = f"{np.mean(ratios):.2f} of the time of the script on {peer('transformers')}"
    show("photos, time", measured, f"{target:.2f}", np.mean(ratios) <= target)


def photos_in_the_scripts_time():
    """The command shows which views fit into the script's time. Those views are then scored over the splits."""
    views = {}
    for name in PHOTO_SETS:
        with _listed(*_pool(name), FEW_A_CLASS) as listing:
            theirs = run_python(["-m", "benchmarks._expert", listing])[0]
            # The budget is for training, and the command also starts up and writes a report.
            ours, _, result = _train(listing, "--time-budget", theirs - 6)
        views[name] = result["repeat"]["views"]
        print(f"       {name}: {ours:.1f} s with {views[name]}; the script {theirs:.1f} s", flush=True)
    sets = {name: (_pool(name), FEW_A_CLASS) for name in PHOTO_SETS}
    leads = _leads(sets, SPLITS, views)
    show("photos, in the script's time", f"{np.mean(leads):+.1f} points", "+1.5", np.mean(leads) >= 1.5)


def photos_again():
    """1,000 photos of TrashNet, then 50 more."""
    import pandas as pd

    paths, labels = _photo_set("TrashNet")
    rows = np.random.default_rng(0).permutation(len(paths))
    with tempfile.TemporaryDirectory() as folder:
        seconds = []
        for count in (1000, 1050):
            table = pd.DataFrame({"path": paths[rows[:count]], "label": labels[rows[:count]]})
            table.to_csv(listing := Path(folder, "photos.csv"), index=False)
            seconds.append(_train(listing, cache=Path(folder, "cache"))[0])
    ratio = seconds[1] / seconds[0]
    show("photos, 5% more", f"{seconds[1]:.1f} s after {seconds[0]:.1f} s; {ratio:.2f}", "0.33", ratio <= 1 / 3)


def auto_cifar():
    seconds, megabytes, result = _train(image_set_source("cifar10"), "--time-budget", 120)
    show(
        f"auto ({result['model']}), CIFAR-10",
        f"{_accuracy(result):.2%} on {result['rows']['test']:,} pictures, from {result['repeat'].get('max_pictures')} "
        f"(whole command {seconds:.0f} s, {megabytes:.0f} MB)",
        "91% with a budget of 120 s",
        _accuracy(result) >= 0.91 and result["fit_seconds"] <= 1.02 * 120,
    )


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


def help_time():
    bare, ours = (min(run_python(words)[0] for _ in range(7)) for words in (["-c", ""], ["-m", "thetakit", "--help"]))
    show("thetakit --help", f"{ours:.2f} s; bare interpreter {bare:.2f} s", "within 0.3 s", ours - bare <= 0.3)


def _train(*arguments, cache=None):
    """With an empty cache, unless one is given. A data set that is downloaded by name stays in the usual one."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "thetakit", "train", "images", *arguments, "--json", "--out", Path(folder, "run")]
        empty = {"THETAKIT_CACHE": str(cache or Path(folder, "cache"))}
        with mock.patch.dict(os.environ, empty if Path(arguments[0]).exists() else {"THETAKIT_CACHE_LIMIT": "0"}):
            seconds, megabytes, output = run_python(command)
    return seconds, megabytes, json.loads(output)


def _accuracy(result):
    return result["metrics"]["accuracy"]["value"]


def _fastnet_command(name, budget, target):
    seconds, megabytes, result = _train(image_set_source(name), "--model", "fastnet", "--time-budget", budget)
    show(
        f"fastnet, {name}",
        f"{_accuracy(result):.2%} in {result['fit_seconds']:.1f} s, {result['steps']:,} steps "
        f"(whole command {seconds:.0f} s, {megabytes:.0f} MB)",
        f"{target:.0%} in {budget} s",
        _accuracy(result) >= target and result["fit_seconds"] <= 1.02 * budget,
    )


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
            scores.append([np.mean(labels[test] == predicted) for predicted in said])
        ours, theirs = 100 * np.array(scores).T
        leads.append(np.mean(ours - theirs))
        spread = np.std(ours - theirs, ddof=1)
        print(f"       {name}: {ours.mean():.1f}%; the script {theirs.mean():.1f}%; deviation {spread:.1f}", flush=True)
    return leads


def _expert_vectors(name, paths):
    from benchmarks import _expert

    if "THETAKIT_EXPERT_VECTORS" not in os.environ:
        return _expert.vectors(paths)
    file = Path(os.environ["THETAKIT_EXPERT_VECTORS"], f"{name}-{len(paths)}.npz")
    if not file.exists():
        np.savez(file, paths=paths, vectors=_expert.vectors(paths))
    with np.load(file) as kept:
        return np.array(list(map(dict(zip(kept["paths"], kept["vectors"], strict=True)).__getitem__, paths)))


def _has_integer_dot_products():
    """VNNI on x86, or its like on ARM."""
    features = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else "vnni"
    return "vnni" in features or "asimddp" in features


BENCHMARKS = [
    hinge,
    hinge_command,
    fastnet_cifar,
    fastnet_fashion,
    photos_accuracy,
    photos_accuracy_in_full,
    photos_time,
    photos_in_the_scripts_time,
    photos_again,
    auto_cifar,
    predict_one,
    help_time,
]

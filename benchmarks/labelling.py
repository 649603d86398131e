"""`thetakit label`, with the true labels as the person: the labels needed, the keys pressed, and the wait for a screen.

THETAKIT_MORE_DATA names the folder that holds trashnet, rsscn7 and coffee. Each set is embedded once, through the
cache. The model and the selection were tuned on the coffee leaves and TrashNet. RSSCN7 and the flowers are reported
apart.

Labels needed. A third of a set is held out to measure accuracy (of the flowers 100, which leaves 250). The page's own
choice labels the rest, 20 at a time, from nothing. Its mean curve over ten seeds is read where it first reaches the
mean accuracy of 200 random labels. Both ways are judged by the page's model, and again by scikit-learn's logistic
regression on the plain vectors, which the choice knows nothing of. Only training labels count: a check set costs both
ways alike.

Keys and clicks. The person labels every picture rightly, 24 to a screen, with the check set and the related pictures
as the page has them. A picture without a proposal costs its class's key. A wrong proposal costs a key, since pointing
at it is enough; the second figure adds a click for each. Each screen costs Enter. The page's two orders are counted
apart. Related
pictures are counted one by one, although one key may label several.

The wait. From sending a screenful of labels to holding the next screen, through the routes, with the file written.
"""

import json
import os
import statistics
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks._photo_sets import whole
from benchmarks.harness import run_python, show, timed

TUNED_ON, HELD_APART = ("coffee disease", "TrashNet"), ("RSSCN7", "flowers")
SEEDS, RANDOM_LABELS, ROUND = 10, 200, 20
# What fits in a window of 1,280×800.
SCREENFUL = 24


def labels_needed():
    needed = {}
    for name in (*TUNED_ON, *HELD_APART):
        chosen, random = np.mean([_curves(name, seed) for seed in range(SEEDS)], axis=0)
        counts, goals = ROUND * np.arange(1, len(chosen) + 1), random[-1]
        needed[name] = [_first_reached(counts, curve, goal) for curve, goal in zip(chosen.T, goals, strict=True)]
        (own, logistic), lead = needed[name], 100 * (chosen - random)[:, 0].min()
        show(
            f"labels for the accuracy of {RANDOM_LABELS} random ones, {name}",
            f"{own:.0f} for {goals[0]:.1%} by the page's model, {logistic:.0f} for {goals[1]:.1%} by logistic "
            f"regression; at every count, {lead:+.1f} points or more over random",
            "no more than random",
            max(needed[name]) <= RANDOM_LABELS,
        )
    for title, names in (("tuned on", TUNED_ON), ("held apart", HELD_APART), ("all four", needed)):
        own, logistic = np.mean([needed[name] for name in names], axis=0)
        show(f"the same, {title}", f"{own:.0f}; by logistic regression {logistic:.0f}", "140", own <= 140)


def keys_and_clicks():
    for order in ("useful", "surest"):
        spent, count = _keys_spent("TrashNet", order), len(_embedded("TrashNet")[0])
        share, clicking = spent.total() / count, (spent.total() + spent["corrections"]) / count
        show(
            f"keys and clicks to label the {count:,} pictures of TrashNet, the {order} first",
            f"{share:.3f} a picture ({', '.join(f'{what} {keys}' for what, keys in spent.items())}); "
            f"{clicking:.3f} with a click for each correction",
            "0.2",
            share <= 0.2,
        )


def next_screenful():
    for count, target in ((10_000, 0.2), (100_000, 1.0)):
        with tempfile.TemporaryDirectory() as folder:
            code = f"from benchmarks.labelling import time_screens; time_screens({folder!r}, {count})"
            _, megabytes, printed = run_python(["-c", code])
        seconds = json.loads(printed)
        show(
            f"from a label to the next screenful, {count:,} pictures and 1,000 labels",
            f"{1000 * statistics.median(seconds):.0f} ms, at worst {1000 * max(seconds):.0f} ms; {megabytes:,.0f} MB",
            f"{1000 * target:.0f} ms, in under 2 GB",
            statistics.median(seconds) <= target and megabytes < 2000,
        )


def time_screens(folder, count):
    """On drawn pictures. Random features of the backbone's size stand in for it; everything else is real."""
    from fastapi.testclient import TestClient
    from PIL import Image

    rng = np.random.default_rng(0)
    for number in range(count):
        picture = Image.fromarray(rng.integers(0, 255, (6, 6, 3), np.uint8)).resize((64, 64), Image.Resampling.BILINEAR)
        picture.save(Path(folder, f"{number:06}.jpg"))
    with mock.patch("thetakit.labelling.embedding.standard_embedding", _random_embedding), _opened(folder) as labelling:
        client = TestClient(labelling.app)

        def step(ids):
            client.post("/api/labels", json={"labels": {id: f"class {id[5]}" for id in ids}}).raise_for_status()
            client.get("/api/state").raise_for_status()
            return [card["id"] for card in client.get("/api/screen", params={"n": SCREENFUL}).json()["cards"]]

        ids, seconds = step(labelling.session.pile.ids[:1000]), []
        for _ in range(11):
            took, ids = timed(lambda ids=ids: step(ids))
            seconds.append(took)
    print(json.dumps(seconds))


def _random_embedding(pictures, backbone):
    from thetakit.vision.layout import POOLINGS

    groups, rng = [(block, pooling) for block in (12, 9, 6, 3) for pooling in POOLINGS], np.random.default_rng(0)
    basis, centres = (rng.standard_normal(shape, np.float32) for shape in ((64, 384 * len(groups)), (10, 64)))

    def embed(some, **options):
        codes = [int(picture.source.stem) % 10 for picture in some]
        pooled = (centres[codes] + 2 * rng.standard_normal((len(some), 64), np.float32)) @ basis
        return SimpleNamespace(pooled=pooled.astype(np.float16), failures={})

    encoder = SimpleNamespace(layout=SimpleNamespace(groups=groups), plain=lambda pooled: pooled[:, :768])
    return SimpleNamespace(encoder=encoder, embed=embed)


@contextmanager
def _opened(data):
    from thetakit.io.images.request import Request
    from thetakit.labelling.launch import opened

    with opened(Path(data), None, (), Request(), None) as labelling, labelling.embedding.running():
        labelling.embedding.ended.wait()
        assert labelling.embedding.progress.stage == "done", labelling.embedding.notices
        yield labelling


@cache
def _embedded(name):
    """The set as a pile without labels, its features, and its true labels."""
    photos = whole(name)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"path": photos.paths, "label": ""}).to_csv(Path(folder, "pile.csv"), index=False)
        with _opened(Path(folder, "pile.csv")) as labelling:
            now = labelling.session.snapshot()
    assert list(map(os.fspath, now.pile.source.found.inputs)) == photos.paths.tolist()
    return now.pile, now.features, photos.labels


def _keys_spent(name, order):
    from thetakit.labelling.screens import next_screen
    from thetakit.labelling.session import Session
    from thetakit.labelling.store import LabelStore

    pile, features, truth = _embedded(name)
    label_of, spent = dict(zip(pile.ids, truth, strict=True)), Counter()
    with tempfile.TemporaryDirectory() as folder:
        session = Session(pile, LabelStore(Path(folder, "labels.csv")))
        session.take_features(features)
        while cards := next_screen(session.snapshot(), SCREENFUL, order).cards:
            spent["screens"] += 1
            for card in cards:
                if card.suggested is None:
                    spent["check pictures" if card.check else "first pictures"] += 1
                elif card.suggested != label_of[card.id]:
                    spent["corrections"] += 1
            session.set_labels({card.id: label_of[card.id] for card in cards})
    return spent


def _curves(name, seed):
    """The accuracy after each round, by each of the two judges: of the page's choice, and of a random one."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from thetakit.labelling.check_set import CheckSet
    from thetakit.labelling.screens import next_screen
    from thetakit.labelling.snapshot import NO_LABEL, Snapshot

    pile, features, labels = _embedded(name)
    classes, truth = np.unique(labels, return_inverse=True)
    everyone, vectors = np.arange(len(truth)), features.vectors.astype(np.float32)
    held, pool = np.split(np.random.default_rng(seed).permutation(everyone), [min(len(truth) // 3, len(truth) - 250)])
    statuses, no_splits = np.where(np.isin(everyone, held), "excluded", ""), np.full(len(truth), "")
    no_checks = CheckSet(everyone, everyone[:0])

    def with_labels(rows):
        codes = np.where(np.isin(everyone, rows), truth, NO_LABEL)
        return Snapshot(pile, features, no_checks, 0, classes.tolist(), codes, statuses, no_splits, rows)

    def accuracies(now):
        logistic = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, tol=1e-3))
        logistic.fit(vectors[now.listed], truth[now.listed])
        own = np.mean(now.model.predict(features.points[held]) == truth[held])
        return own, logistic.score(vectors[held], truth[held])

    now, chosen, random = with_labels(everyone[:0]), [], []
    for count in range(ROUND, RANDOM_LABELS + 1, ROUND):
        now = with_labels(np.r_[now.listed, [pile.row_of[card.id] for card in next_screen(now, ROUND).cards]])
        chosen.append(accuracies(now))
        random.append(accuracies(with_labels(pool[:count])))
    return chosen, random


def _first_reached(counts, curve, goal):
    if not (curve >= goal).any():
        return np.inf
    after = np.argmax(curve >= goal)
    return np.interp(goal, curve[after - 1 : after + 1], counts[after - 1 : after + 1]) if after else counts[0]


BENCHMARKS = [labels_needed, keys_and_clicks, next_screenful]

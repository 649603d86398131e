"""Wrong labels beside cleanlab, unfamiliar pictures, suggestions beside a random choice, and evidence maps.

THETAKIT_TRASHNET names TrashNet's class folders, and THETAKIT_ELPV the folder with ELPV's labels.csv.
"""

import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks.harness import data_path, image_set_source, peer, show

SETS = ("flowers", "trashnet", "elpv")
FLIPPED_SHARE = 0.1


def wrong_labels():
    from thetakit.vision.label_errors import class_errors

    for name in SETS:
        vectors, truth = embedded(name)
        count, classes = round(FLIPPED_SHARE * len(truth)), truth.max() + 1
        found, seconds = [], []
        # With 35 flips, the share found varies by three points from seed to seed.
        for seed in range(100 if len(truth) < 1000 else 3):
            rng = np.random.default_rng(seed)
            flipped, labels = rng.choice(len(truth), count, replace=False), truth.copy()
            labels[flipped] = (truth[flipped] + rng.integers(1, classes, count)) % classes
            # As in a run, a fifth of the pictures are test pictures, which teach nothing. The peer learns from all.
            train_rows = np.sort(rng.permutation(len(truth))[len(truth) // 5 :])
            started = time.process_time()
            scores = {"a run": class_errors(vectors, labels, train_rows).score}
            seconds.append(time.process_time() - started)
            scores |= {"an audit": class_errors(vectors, labels).score, **_cleanlab_scores(vectors, labels)}
            found.append({way: np.isin(np.argsort(-score)[:count], flipped).mean() for way, score in scores.items()})
        means = pd.DataFrame(found).mean()
        ours, theirs = means[["a run", "an audit"]], means.drop(["a run", "an audit"])
        goal = 0 if name == "elpv" else 0.85
        show(
            f"{count} flipped labels, {name}",
            f"the first {count} rows hold {ours['a run']:.1%} in a run ({np.median(seconds):.2f} CPU s) and "
            f"{ours['an audit']:.1%} in an audit; {peer('cleanlab')} at best {theirs.max():.1%} ({theirs.idxmax()}); "
            f"a random order {FLIPPED_SHARE:.0%}",
            f"{goal:.0%}, and no less than cleanlab" if goal else "no less than cleanlab",
            ours.min() >= max(goal, theirs.max()),
        )


def unfamiliar():
    from thetakit.vision.out_of_distribution import OutOfDistribution

    for name in SETS:
        vectors, labels = embedded(name)
        rates = []
        for seed in range(50 if len(labels) < 1000 else 5):
            test, train = np.split(np.random.default_rng(seed).permutation(len(labels)), [len(labels) // 5])
            familiarity = OutOfDistribution.fit(vectors[train])
            others = {other: familiarity.unfamiliar(embedded(other)[0]).mean() for other in SETS if other != name}
            rates.append({"held out": familiarity.unfamiliar(vectors[test]).mean(), **others})
        means = pd.DataFrame(rates).mean()
        left_out = [
            OutOfDistribution.fit(vectors[labels != code]).unfamiliar(vectors[labels == code]).mean()
            for code in np.unique(labels)
        ]
        show(
            f"unfamiliar, trained on {name}",
            f"{', '.join(f'{other} {rate:.1%}' for other, rate in means.items())}; a class left out of training "
            f"{np.mean(left_out):.0%} ({min(left_out):.0%} to {max(left_out):.0%})",
            "1% to 3% of held-out pictures, and 95% of another domain",
            0.01 <= means["held out"] <= 0.03 and means.drop("held out").min() >= 0.95,
        )


def suggest():
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from thetakit.kinds.images.review.selection import most_instructive, uncertainty_of

    from thetakit.vision.out_of_distribution import OutOfDistribution

    def fitted(vectors, labels):
        return make_pipeline(StandardScaler(), LogisticRegression(C=0.1, tol=1e-3)).fit(vectors, labels)

    for name, start, added in (("flowers", 15, 20), ("trashnet", 60, 60), ("trashnet", 240, 120), ("elpv", 60, 60)):
        (vectors, labels), results = embedded(name), []
        classes = np.unique(labels)
        for seed in range(100 if len(labels) < 1000 else 20):
            rng = np.random.default_rng(seed)
            test, rest = np.split(rng.permutation(len(labels)), [len(labels) // 3])
            known = np.concatenate([rest[labels[rest] == code][: start // len(classes)] for code in classes])
            pool = rng.permutation(np.setdiff1d(rest, known))
            doubt = uncertainty_of(fitted(vectors[known], labels[known]).predict_proba(vectors[pool]))
            strange = OutOfDistribution.fit(vectors[known]).unfamiliar(vectors[pool])
            choices = {
                "suggest": most_instructive(vectors[pool], doubt, vectors[known], added, strange)[0],
                "least sure": np.argsort(-doubt)[:added],
                "random": np.arange(added),
            }
            rows = {way: np.r_[known, pool[chosen]] for way, chosen in choices.items()}
            results.append(
                {way: fitted(vectors[its], labels[its]).score(vectors[test], labels[test]) for way, its in rows.items()}
            )
        table = pd.DataFrame(results)
        gain = 100 * (table["suggest"] - table["random"])
        reach = stats.t.ppf(0.975, len(gain) - 1) * gain.sem()
        show(
            f"suggest, {name}, {added} labels after {start}",
            f"{', '.join(f'{way} {accuracy:.1%}' for way, accuracy in table.mean().items())}; "
            f"{gain.mean():+.1f} ± {reach:.1f} points over random, {len(table)} seeds",
            "better than a random choice, by more than chance",
            gain.mean() > reach,
        )


def explain():
    from PIL import Image, ImageOps

    side, patch, held = 196, 42, 40
    rng = np.random.default_rng(0)
    files = rng.permutation(sorted(data_path("photos/flowers").glob("*/*.jpg")))[:140]
    photos = np.stack([np.asarray(ImageOps.fit(Image.open(file).convert("RGB"), (side, side))) for file in files])
    corners, marked = rng.integers(0, side - patch, (len(files), 2)), np.arange(len(files)) < held
    marked[held::2] = True
    planted, squares = photos.copy(), 255 * (np.add.outer(np.arange(patch) // 7, np.arange(patch) // 7) % 2)
    for row in np.flatnonzero(marked):
        _part(planted[row], corners[row], patch)[:] = squares[..., None]

    with tempfile.TemporaryDirectory() as folder:
        _, table, focus = _explained(planted, np.where(marked, "marked", "plain"), held, Path(folder, "planted"))
        right = (table["prediction"] == "marked").to_numpy()
        hits = ((focus >= corners[:held]) & (focus < corners[:held] + patch)).all(axis=1)[right]
        show(
            "explain, a patch planted on flowers",
            f"the middle of the hottest region lies on it in {hits.sum()} of the {len(hits)} pictures called marked",
            "90%",
            hits.mean() >= 0.9,
        )

        # On the real classes, since to a model of planted patches the square that hides one is another patch.
        run, table, focus = _explained(photos, [file.parent.name for file in files], held, Path(folder, "flowers"))
        size, falls = side // 3, {}
        for way, places in (("hottest", focus - size // 2), ("random", rng.integers(0, side - size, (held, 2)))):
            hidden = photos[:held].copy()
            for picture, corner in zip(hidden, places.clip(0, side - size), strict=True):
                _part(picture, corner, size)[:] = np.median(picture, axis=(0, 1))
            after = run.predict(hidden)
            chances = [after.at[row, f"p_{name}"] for row, name in enumerate(table["prediction"])]
            falls[way] = special.logit(table["confidence"].to_numpy()) - special.logit(chances)
    extra = falls["hottest"] - falls["random"]
    reach = stats.t.ppf(0.975, held - 1) * stats.sem(extra)
    show(
        "explain, a ninth of each flower photo hidden",
        f"the log odds of the prediction fall by {falls['hottest'].mean():.2f} for the hottest ninth, and by "
        f"{falls['random'].mean():.2f} for a random one: {extra.mean():+.2f} ± {reach:.2f}",
        "the hottest part costs more, by more than chance",
        extra.mean() > reach,
    )


@cache
def embedded(name):
    """The vectors of a default run, and class codes. An ELPV cell is defective if its probability is over a half."""
    from thetakit.io.images.lazy import lazy_pictures
    from thetakit.io.options import ReadOptions
    from thetakit.kinds.images.reading import read_training
    from thetakit.vision.embedding import standard_embedding

    data = data_path("photos/flowers") if name == "flowers" else Path(image_set_source(name))
    if name == "elpv":
        table = pd.read_csv(data / "labels.csv", sep=r"\s+", names=["path", "probability", "type"])
        data = pd.DataFrame({"path": [data / path for path in table["path"]], "label": table["probability"] > 0.5})
    source = read_training(data, ReadOptions()).source
    pictures = lazy_pictures(source.found.inputs, source.decoding)
    return standard_embedding(pictures).vectors(pictures), pd.factorize(source.found.y, sort=True)[0]


def _cleanlab_scores(vectors, labels):
    """Each of its rankings, from a tuned logistic regression's out-of-fold probabilities and from neighbours'."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.preprocessing import scale

    features = scale(vectors.astype(float)).astype(np.float32)

    def out_of_fold(model):
        # Shuffled, because the files of one object often lie side by side.
        folds = StratifiedKFold(10, shuffle=True, random_state=0)
        return cross_val_predict(model, features, labels, cv=folds, method="predict_proba")

    path = [out_of_fold(LogisticRegression(C=strength, tol=1e-3)) for strength in (0.001, 0.003, 0.01)]
    sources = {
        "logistic": min(path, key=lambda chances: log_loss(labels, chances)),
        "neighbours": out_of_fold(KNeighborsClassifier(10, weights="distance", metric="cosine")),
    }
    sources["both"] = (sources["logistic"] + sources["neighbours"]) / 2
    return {
        f"{source}, {method}": -get_label_quality_scores(labels, chances, method=method)
        for source, chances in sources.items()
        for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
    }


def _explained(pictures, labels, held, out):
    """A run on all but the first `held` pictures, its explanations of those, and the pixel at each focus."""
    import thetakit

    run = thetakit.train_images((pictures[held:], labels[held:]), model="pretrained", test_fraction=0, out=out)
    table = run.explain(pictures[:held])
    return run, table, (pictures.shape[1] * table[["focus_y", "focus_x"]].to_numpy()).astype(int)


def _part(picture, corner, size):
    return picture[corner[0] : corner[0] + size, corner[1] : corner[1] + size]


BENCHMARKS = [wrong_labels, unfamiliar, suggest, explain]

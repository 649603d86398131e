"""Wrong labels beside cleanlab, unfamiliar pictures, evidence maps, and exported models beside `predict`."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageOps
from scipy import special, stats

import thetakit
from benchmarks._photo_sets import pool, whole
from benchmarks.harness import data_path, peer, show
from thetakit.core.errors import warnings_to
from thetakit.io.images.lazy import lazy_pictures
from thetakit.io.images.picture import read_picture
from thetakit.kinds.images.review.inspected import label_features
from thetakit.vision.embedding import standard_embedding
from thetakit.vision.label_errors import class_errors
from thetakit.vision.out_of_distribution import OutOfDistribution, backbone_parts

FLIPPED_SHARE, DRAWS = 0.1, 5
SMALL_SET = 60


def wrong_labels():
    for name in ("flowers", "coffee disease", "TrashNet"):
        photos, found = pool(name), []
        pictures = lazy_pictures(photos.paths)
        features = label_features(standard_embedding(pictures), pictures)
        truth, classes = pd.factorize(photos.labels, sort=True)
        count = round(FLIPPED_SHARE * len(truth))
        for seed in range(DRAWS):
            rng = np.random.default_rng(seed)
            flipped, labels = rng.choice(len(truth), count, replace=False), truth.copy()
            labels[flipped] = (truth[flipped] + rng.integers(1, len(classes), count)) % len(classes)
            scores = {"a run": _suspect_scores(photos.paths, labels), "an audit": class_errors(features, labels).score}
            scores |= _cleanlab_scores(features, labels)
            found.append({way: np.isin(np.argsort(-score)[:count], flipped).mean() for way, score in scores.items()})
        means = pd.DataFrame(found).mean()
        ours, theirs = means[["a run", "an audit"]], means.drop(["a run", "an audit"])
        show(
            f"{count} flipped labels, {name}",
            f"the first {count} rows hold {ours['a run']:.1%} in a run and {ours['an audit']:.1%} in an audit; "
            f"{peer('cleanlab')} at best {theirs.max():.1%} ({theirs.idxmax()})",
            "no less than cleanlab",
            ours.min() >= theirs.max(),
        )


def unfamiliar():
    names = ("flowers", "coffee disease", "TrashNet", "KolektorSDD", "ELPV")
    notice = Image.new("L", (128, 128), 255)
    ImageDraw.Draw(notice).text((8, 30), "Photo\nnot found", 0, font_size=24)
    for name in names:
        # Every picture is seen in the view that a run on this set would take.
        embedding = standard_embedding(lazy_pictures(pool(name).paths))

        def described(pictures, embedding=embedding):
            pooled = embedding.embed(lazy_pictures(pictures), quietly=True).pooled
            return np.array(backbone_parts(pooled, embedding.encoder.layout.groups))

        own, stray = described(pool(name).paths), described([notice])
        others = described([path for other in names if other != name for path in _spread(pool(other).paths, 25)])
        for count in (SMALL_SET, round(0.8 * own.shape[1])):
            rates = []
            for seed in range(30):
                train, held = np.split(np.random.default_rng(seed).permutation(own.shape[1]), [count])
                detector = OutOfDistribution.fit(np.concatenate([own[:, train], stray], axis=1))
                rates.append((detector.unfamiliar(own[:, held]).mean(), detector.unfamiliar(others).mean()))
            of_own, of_others = np.mean(rates, axis=0)
            show(
                f"unfamiliar, after {count} pictures of {name} and a stray",
                f"{of_own:.1%} of its own, {of_others:.1%} of the other sets",
                "at most 5%, and at least 95%",
                of_own <= 0.05 and of_others >= 0.95,
            )


def textures():
    """Grey surfaces with no subject: the middle of a part, of a solar cell, and of two sorts of land from above."""
    land = whole("RSSCN7")
    files = {name: whole(name).paths for name in ("KolektorSDD", "ELPV")}
    files |= {name: land.paths[land.labels == label] for name, label in (("forest", "eForest"), ("grass", "aGrass"))}
    surfaces = {}
    for name, paths in files.items():
        middles = [ImageOps.fit(Image.open(path).convert("L"), (196, 196), bleed=0.2) for path in _spread(paths, 90)]
        embedding = standard_embedding(pictures := lazy_pictures(middles))
        pooled = embedding.embed(pictures, quietly=True).pooled
        surfaces[name] = np.array(backbone_parts(pooled, embedding.encoder.layout.groups))
    for name, own in surfaces.items():
        rates = []
        for seed in range(30):
            train, held = np.split(np.random.default_rng(seed).permutation(own.shape[1]), [SMALL_SET])
            detector = OutOfDistribution.fit(own[:, train])
            tried = surfaces | {name: own[:, held]}
            rates.append({other: detector.unfamiliar(parts).mean() for other, parts in tried.items()})
        means = pd.DataFrame(rates).mean()
        show(
            f"unfamiliar, after {SMALL_SET} grey middles of {name}",
            ", ".join(f"{other} {rate:.1%}" for other, rate in means.items()),
            "at most 5% of its own, and at least 95% of each other",
            means[name] <= 0.05 and means.drop(name).min() >= 0.95,
        )


def exported():
    import cv2

    from thetakit.core import onnx_runtime

    for name, options in (("flowers", {}), ("KolektorSDD", {"positive": "crack", "threshold": "recall=0.95"})):
        photos = whole(name)
        paths = _spread(photos.paths, 100).tolist()
        with tempfile.TemporaryDirectory() as folder:
            run = _trained(photos.paths, photos.labels, Path(folder, "run"), **options)
            run.export(usual := Path(folder, "usual.onnx"))
            facts = run.export(portable := Path(folder, "portable.onnx"), portable=True)
            table, session = run.predict(paths), onnx_runtime.InferenceSession(usual)
            network = cv2.dnn.readNetFromONNX(str(portable))
        ways = {"in ONNX Runtime": [], "portable, decoded, resized and run by OpenCV": []}
        for path, as_usual, as_portable in ((path, *ways.values()) for path in paths):
            as_usual.append(session.run(None, {"pixels": np.asarray(read_picture(Path(path)).convert("RGB"))[None]}))
            for given, size in facts["preparation"]["inputs"].items():
                picture = cv2.resize(cv2.imread(path), (size["width"], size["height"]), interpolation=cv2.INTER_AREA)
                network.setInput(cv2.dnn.blobFromImage(picture, swapRB=True), given)
            label, *others = network.forward(facts["outputs"])
            as_portable.append([np.array(facts["classes"])[label.astype(int).ravel()], *(it.copy() for it in others)])
        for way, outputs in ways.items():
            labels, chances, flags = (np.concatenate(part) for part in zip(*outputs, strict=True))
            gaps = np.abs(chances - table.filter(like="p_").to_numpy()).max(axis=1)
            relabelled, reflagged = (labels != table["prediction"]).sum(), (flags.ravel() != table["unfamiliar"]).sum()
            show(
                f"export of {name}, {way}",
                f"{relabelled} labels and {reflagged} flags of {len(paths)} differ from predict's; probabilities by "
                f"{np.median(gaps):.4f} typically and {gaps.max():.3f} at most",
                "the same labels",
                relabelled == 0,
            )


def explain():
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


def _spread(paths, count):
    return paths[np.linspace(0, len(paths) - 1, count).astype(int)]


def _trained(paths, labels, out, **options):
    with warnings_to(lambda _: None):
        return thetakit.train_images(pd.DataFrame({"path": paths, "label": labels}), out=out, **options)


def _suspect_scores(paths, codes):
    """Of a default run, which learns nothing from its test pictures."""
    with tempfile.TemporaryDirectory() as folder:
        run = _trained(paths, [f"class {chr(97 + code)}" for code in codes], Path(folder, "run"))
        suspects = pd.read_csv(run.path / "suspects.csv")
    scores = dict(zip((Path(name).name for name in suspects["id"]), suspects["score"], strict=True))
    return np.array([scores[Path(path).name] for path in paths])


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
    run = thetakit.train_images((pictures[held:], labels[held:]), model="pretrained", test_fraction=0, out=out)
    table = run.explain(pictures[:held])
    return run, table, (pictures.shape[1] * table[["focus_y", "focus_x"]].to_numpy()).astype(int)


def _part(picture, corner, size):
    return picture[corner[0] : corner[0] + size, corner[1] : corner[1] + size]


BENCHMARKS = [wrong_labels, unfamiliar, textures, explain, exported]

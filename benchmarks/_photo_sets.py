"""The labelled photos of the benchmarks, the fixed pool of each, and which of its pictures are related."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from benchmarks.harness import data_path
from thetakit.data.duplicates import image_copies
from thetakit.io.images.layouts import open_images
from thetakit.io.images.lazy import lazy_pictures
from thetakit.kinds.images.embedding import grouping_pass
from thetakit.kinds.images.related import find_related, thumbnail_shape

# Settings are chosen on the first five sets. The others are only scored.
TUNED_ON = ("KolektorSDD", "coffee disease", "RSSCN7", "faces", "flowers")
HELD_APART = ("coffee severity", "blood cells", "TrashNet", "ELPV")
HARD = ("KolektorSDD", "coffee disease", "coffee severity", "RSSCN7", "blood cells", "faces", "TrashNet")
# The most pictures of a class in a pool. Half of a pool trains.
_POOL_A_CLASS = {"KolektorSDD": 100, "ELPV": 150, "RSSCN7": 60, "blood cells": 100}
_USUAL_POOL_A_CLASS, _SMALLEST_CLASS = 70, 20


@dataclass(frozen=True)
class Photos:
    paths: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.paths[rows], self.labels[rows])


def whole(name: str) -> Photos:
    """Without the classes that are too small to split."""
    table = pd.DataFrame(_listed(name), columns=["path", "label"]).astype(str).sort_values("path")
    table = table[table.groupby("label")["path"].transform("size") >= _SMALLEST_CLASS]
    return Photos(table["path"].to_numpy(str), table["label"].to_numpy(str))


def pool(name: str) -> Photos:
    photos, most = whole(name), _POOL_A_CLASS.get(name, _USUAL_POOL_A_CLASS)
    order = np.random.default_rng(0).permutation(len(photos.paths))
    rank_in_class = pd.Series(order).groupby(photos.labels[order]).cumcount().to_numpy()
    return photos.take(np.sort(order[rank_in_class < most]))


def related(photos: Photos) -> np.ndarray:
    """A group for each picture, as a job on all of them would find it."""
    source = open_images(pd.DataFrame({"path": photos.paths, "label": photos.labels}))
    thumbnails = source.read(thumbnail_shape(source)).dataset.inputs
    vectors = grouping_pass(lazy_pictures(source.found.inputs)).vectors
    with warnings.catch_warnings(action="ignore"):
        return find_related(source, image_copies(thumbnails), vectors, thumbnails)


def _listed(name: str) -> list[tuple[Path, object]]:
    if name == "flowers":
        return _class_folders(data_path("photos/flowers"))
    root = Path(os.environ["THETAKIT_MORE_DATA"])
    if name in ("TrashNet", "RSSCN7"):
        return _class_folders(root / name.lower())
    if name == "ELPV":
        rows = [line.split() for line in (root / "elpv/labels.csv").read_text().splitlines()]
        return [(root / "elpv" / row[0], "defective" if float(row[1]) > 0.5 else "working") for row in rows]
    if name == "KolektorSDD":
        paths = sorted((root / "kolektor/images").glob("*/*.jpg"))
        boxes = [(root / "kolektor/labels" / path.parent.name / f"{path.stem}.txt").read_text() for path in paths]
        return [(path, "crack" if box.strip() else "ok") for path, box in zip(paths, boxes, strict=True)]
    if name == "blood cells":
        table = pd.read_csv(root / "wbc/Class Labels of Dataset 1.csv")
        return [(root / f"wbc/Dataset 1/{number:03}.bmp", f"type {label}") for number, label in table.to_numpy()]
    if name == "faces":
        table = pd.read_csv(root / "faces/data/legend.csv").drop_duplicates("image", keep=False)
        table["emotion"] = table["emotion"].str.lower()
        table = table[table["emotion"].isin(table["emotion"].value_counts().index[:5])]
        listed = [(root / "faces/images" / image, emotion) for image, emotion in table[["image", "emotion"]].to_numpy()]
        return [(path, emotion) for path, emotion in listed if path.exists()]
    # Stress 5 marks the leaves whose main disease is undecided.
    table = pd.read_csv(root / "coffee/dataset.csv").query("predominant_stress < 5")
    column = {"coffee disease": "predominant_stress", "coffee severity": "severity"}[name]
    return [(root / f"coffee/leaf/{number}.jpg", f"{column} {label}") for number, label in table[["id", column]].values]


def _class_folders(root: Path) -> list[tuple[Path, object]]:
    return [(path, path.parent.name) for path in root.glob("*/*.jpg")]

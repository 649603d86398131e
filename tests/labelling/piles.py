"""Pictures whose names give their class away, and the labels file as another program reads it."""

import csv
import re
from pathlib import Path

import numpy as np
from PIL import Image

from tests.samples import COLOURS


def tinted(number):
    cells = np.random.default_rng(number).integers(0, 110, (8, 8, 3), dtype=np.uint8)
    cells[..., number % 3] += 140
    return Image.fromarray(cells).resize((16, 16), Image.Resampling.NEAREST)


def write_pile(folder, count=60, in_class_folders=False):
    for number in range(count):
        parent = folder / COLOURS[number % 3] if in_class_folders else folder
        parent.mkdir(parents=True, exist_ok=True)
        tinted(number).save(parent / f"{number:03}.png")
    return folder


def truth(id):
    return COLOURS[int(re.search(r"\d+", Path(id).name)[0]) % 3]


def saved_rows(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return {row["path"]: row for row in csv.DictReader(stream)}


def saved_labels(file):
    return {path: row["label"] for path, row in saved_rows(file).items() if row["label"]}

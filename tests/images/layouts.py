"""Thirty small pictures, to be laid out in any way and read back."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tests.samples import COLOURS, coloured_images
from thetakit.core.errors import recorded_warnings
from thetakit.data.dataset import TEST, TRAIN, VALIDATION
from thetakit.io.options import ReadOptions
from thetakit.kinds.images.reading import read_training


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


PIXELS, CODES = coloured_images(30, side=8)
FILES, CLASSES = [png(pixels) for pixels in PIXELS], [COLOURS[code] for code in CODES]
NAMES = [f"p{number:02}.png" for number in range(30)]
PARTS = [TRAIN] * 18 + [VALIDATION] * 6 + [TEST] * 6
TAGS = [sorted({COLOURS[number % 3], COLOURS[number // 3 % 3]}) for number in range(30)]
MASK = png(np.tri(8, dtype=np.uint8) * 255)


def write(pattern, sides=("train", "val", "test"), rows=range(30), contents=FILES, labels=CLASSES):
    for n in rows:
        path = Path(pattern.format(n=n, name=NAMES[n], label=labels[n], side=sides[PARTS[n]], tenth=n % 10))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[n])


def table(file, **columns):
    pd.DataFrame(columns).to_csv(file, index=False)
    return file


class Read:
    """What was read, with a row for each of FILES that was found, in their order."""

    def __init__(self, data, **flags):
        options, others = ReadOptions.split_from(flags)
        with recorded_warnings() as warnings:
            self.training = read_training(data, options, **others)
        self.warnings = {warning["code"]: warning for warning in warnings}
        source = self.training.source
        contents = [each if isinstance(each, bytes) else each.read_bytes() for each in source.found.inputs]
        self.source = source.take(np.argsort([FILES.index(content) for content in contents], kind="stable"))
        found = self.source.found
        self.labels = [sorted(found.label_names[row]) for row in found.y] if found.y.ndim == 2 else found.y.tolist()
        self.parts = [TRAIN] * len(found) if found.parts is None else found.parts.tolist()
        self.groups, self.unused = found.groups, "; ".join(source.unused)

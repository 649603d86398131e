"""Why a picture got its prediction: where its evidence lies, and which training pictures are nearest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from thetakit.core.progress import progress
from thetakit.data.dataset import LabelType
from thetakit.evaluation.predictions import Predictions, prediction_table
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.review.examples import label_name, place, shown_pixels
from thetakit.kinds.images.review.inspected import Inspected, readable_batches
from thetakit.kinds.images.review.record import Review
from thetakit.kinds.images.review.unfamiliar import UnfamiliarPictures
from thetakit.vision.neighbours import nearest
from thetakit.vision.saliency import focus_of, glowing

_NEAREST = 3
_PICTURES_A_ROUND = 32
_SMALLEST_DRAWN = 256
# Of a sheet, in pixels.
_MARGIN, _LINE, _NARROWEST_CARD = 12, 22, 440
_LEGEND = "Orange counted for the prediction. All maps share one scale."


@dataclass(frozen=True, eq=False)
class Explanation:
    # The picture's row of the table.
    facts: pd.DataFrame
    pixels: np.ndarray
    # The picture under its map.
    evidence: np.ndarray

    @property
    def name(self) -> str:
        return place(self.facts["id"].tolist()[0])

    @property
    def claim(self) -> str:
        row = self.facts.iloc[0]
        claim = label_name(self.facts["prediction"].iloc[0])
        if "confidence" in row:
            claim += f", {row['confidence']:.0%} sure"
        return f"{claim}, but the picture is unfamiliar" if row.get("unfamiliar") else claim

    @property
    def neighbours(self) -> list[str]:
        columns = [name for number in range(_NEAREST) if (name := f"nearest_{number + 1}") in self.facts]
        return [
            f"{place(self.facts[name].tolist()[0])} ({label_name(self.facts[f'{name}_label'].iloc[0])})"
            for name in columns
        ]


def explanations(
    inspected: Inspected, review: Review, source: ImageSource, label_type: LabelType
) -> Iterator[Explanation]:
    detector = review.out_of_distribution
    unfamiliar = None if detector is None else UnfamiliarPictures(inspected, detector)
    with progress("Explaining", len(source)) as advance:
        for decoded in readable_batches(source, inspected.shape):
            inputs = decoded.dataset.inputs if inspected.backbone is None else inspected.inputs(decoded.source)
            predictions = inspected.predict(inputs, decoded.dataset.ids)
            table = prediction_table(decoded.dataset.ids, predictions, label_type)
            table = table[[name for name in ("id", "prediction", "confidence") if name in table]]
            if unfamiliar is not None:
                table = table.assign(unfamiliar=unfamiliar.flags(inputs))
            if review.training_vectors is not None:
                table = table.assign(**_nearest_columns(review, inspected.vectors(inputs)))
            explained = partial(_explained, inspected, review.map_scale, decoded.source, inputs, predictions, table)
            for start in range(0, len(table), _PICTURES_A_ROUND):
                rows = range(len(table))[start : start + _PICTURES_A_ROUND]
                yield from inspected.side_by_side(explained, rows)
                advance(len(rows))
    if unfamiliar is not None:
        unfamiliar.warn_if_many()


def sheet(shown: Sequence[Explanation]) -> Image.Image:
    """Each picture beside its map, under its name and its prediction. The sheet is about as wide as it is high."""
    width = max(_NARROWEST_CARD, *(2 * one.pixels.shape[1] + _MARGIN // 3 for one in shown)) + _MARGIN
    height = max(one.pixels.shape[0] for one in shown) + 2 * _LINE + _MARGIN
    columns = max(1, min(len(shown), int(np.sqrt(len(shown) * height / width) + 0.5)))
    size = (columns * width + _MARGIN, -(-len(shown) // columns) * height + _MARGIN + _LINE)
    image = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(image)
    for number, one in enumerate(shown):
        left, top = _MARGIN + number % columns * width, _MARGIN + number // columns * height
        draw.text((left, top), _fitted(one.name, width - _MARGIN), "#6b7280", _font())
        draw.text((left, top + _LINE - 2), _fitted(one.claim, width - _MARGIN), "#111827", _font())
        image.paste(Image.fromarray(one.pixels), (left, top + 2 * _LINE))
        image.paste(Image.fromarray(one.evidence), (left + one.pixels.shape[1] + _MARGIN // 3, top + 2 * _LINE))
    draw.text((_MARGIN, size[1] - _LINE - 4), _LEGEND, "#6b7280", _font())
    return image


def _explained(
    inspected: Inspected,
    scale: float,
    source: ImageSource,
    inputs: np.ndarray,
    predictions: Predictions,
    table: pd.DataFrame,
    row: int,
) -> Explanation:
    pixels = _enlarged(shown_pixels(source, row))
    heat = inspected.heat(inputs[[row]], predictions.take(np.array([row])), *pixels.shape[:2])
    across, down = focus_of(heat)
    return Explanation(table.iloc[[row]].assign(focus_x=across, focus_y=down), pixels, glowing(pixels, heat, scale))


def _nearest_columns(review: Review, vectors: np.ndarray) -> dict[str, np.ndarray]:
    known, ids, labels = review.training_vectors, review.training_ids, review.training_labels
    assert known is not None and ids is not None and labels is not None
    columns = {}
    rows, cosines = nearest(vectors, known, _NEAREST)
    for rank in range(rows.shape[1]):
        name = f"nearest_{rank + 1}"
        columns[name] = ids[rows[:, rank]]
        columns[f"{name}_label"] = labels[rows[:, rank]]
        columns[f"{name}_similarity"] = cosines[:, rank].astype(float).round(3)
    return columns


@cache
def _font() -> ImageFont.FreeTypeFont:
    # Pillow's own font lacks Greek and Cyrillic.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 14)


def _fitted(text: str, width: int) -> str:
    """On one line, without as much of its middle as is too wide."""
    line = text = " ".join(text.split())
    kept = min(len(text), width) // 2
    while _font().getlength(line) > width:
        kept -= 1
        line = f"{text[:kept]}…{text[-kept:]}"
    return line


def _enlarged(pixels: np.ndarray) -> np.ndarray:
    factor = max(1, _SMALLEST_DRAWN // max(pixels.shape[:2]))
    return pixels.repeat(factor, axis=0).repeat(factor, axis=1)

"""The command `explain`: where in a picture the evidence lies, and which training pictures are nearest."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from thetakit.core.errors import InputError, listing
from thetakit.core.progress import progress, say
from thetakit.core.threads import parallel_map
from thetakit.data.dataset import LabelType
from thetakit.evaluation.predictions import Predictions, prediction_table
from thetakit.io.images.source import Decoded, ImageSource
from thetakit.kinds.images.review.examples import label_name, place, shown_pixels
from thetakit.kinds.images.review.inspected import Inspected, readable_batches
from thetakit.kinds.images.review.record import Review
from thetakit.runs.destination import real_path
from thetakit.runs.output import replacing, reserved_file
from thetakit.runs.output_folder import replacing_files, reserved_folder
from thetakit.runs.tables import reserved_table, write_table
from thetakit.vision.neighbours import nearest
from thetakit.vision.out_of_distribution import warn_if_many
from thetakit.vision.saliency import focus_of, glowing, heat_over

# In one picture file or one page.
MAX_IN_ONE_FILE = 100
_NEAREST = 3
_MOST_SAID = 5
_PICTURES_A_ROUND = 32
_SMALLEST_DRAWN = 256
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_TABLE_SUFFIXES = (".csv", ".tsv", ".gz", ".parquet")
_PAGE_SUFFIXES = (".html", ".htm")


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


def explain(
    inspected: Inspected,
    review: Review,
    source: ImageSource,
    label_type: LabelType,
    *,
    data: object,
    out: Path | None,
    overwrite: bool,
) -> pd.DataFrame:
    """A row for each readable picture. `out` is a folder, or else a picture, a page or a table, by its suffix."""
    suffix = "" if out is None or out.is_dir() else out.suffix.lower()
    with nullcontext() if out is None else _reserved(out, suffix, overwrite, data, source):
        explanations = _explanations(inspected, review, source, label_type)
        if out is None or suffix in _TABLE_SUFFIXES:
            table = pd.concat([one.facts for one in explanations], ignore_index=True)
            if out is not None:
                write_table(table, out)
        elif suffix in (*_PICTURE_SUFFIXES, *_PAGE_SUFFIXES):
            table = _write_file(list(explanations), out, suffix)
        else:
            table = _write_folder(explanations, out)
    if "unfamiliar" in table:
        warn_if_many(int(table["unfamiliar"].sum()), len(table))
    return table


def _reserved(
    out: Path, suffix: str, overwrite: bool, data: object, source: ImageSource
) -> AbstractContextManager[None]:
    files = [picture for picture in source.found.inputs if isinstance(picture, Path)]
    if suffix in _TABLE_SUFFIXES:
        return reserved_table(out, overwrite, inputs=[data, files])
    in_data = isinstance(data, str | os.PathLike) and Path(data).resolve() in real_path(out).parents
    if in_data and suffix not in _PAGE_SUFFIXES:
        raise InputError(f"{out} lies in {data}, where the maps would later be read as pictures. Choose another place.")
    if suffix not in (*_PICTURE_SUFFIXES, *_PAGE_SUFFIXES):
        return reserved_folder(out, overwrite, inputs=[data, files])
    if len(source) > MAX_IN_ONE_FILE:
        raise InputError(
            f"{len(source):,} pictures are past the limit of {MAX_IN_ONE_FILE} for one file. Give --out a folder."
        )
    return reserved_file(out, overwrite, inputs=[data, files])


def _explanations(
    inspected: Inspected, review: Review, source: ImageSource, label_type: LabelType
) -> Iterator[Explanation]:
    with progress("Explaining", len(source)) as advance:
        for decoded in readable_batches(source, inspected.shape):
            inputs = decoded.dataset.inputs if inspected.backbone is None else inspected.inputs(decoded.source)
            predictions = inspected.predict(inputs, decoded.dataset.ids)
            table = prediction_table(decoded.dataset.ids, predictions, label_type)
            table = table[[name for name in ("id", "prediction", "confidence") if name in table]]
            if review.familiarity is not None:
                table = table.assign(**_beside_training(review, inspected.vectors(inputs)))
            for start in range(0, len(table), _PICTURES_A_ROUND):
                rows = range(len(table))[start : start + _PICTURES_A_ROUND]
                yield from _explained(inspected, decoded, predictions, table, rows)
                advance(len(rows))


def _explained(
    inspected: Inspected, decoded: Decoded, predictions: Predictions, table: pd.DataFrame, rows: range
) -> list[Explanation]:
    def explained(row: int) -> Explanation:
        grid = inspected.evidence(decoded.dataset.inputs[row], predictions.take(np.array([row])))
        pixels = _enlarged(shown_pixels(decoded.source, row))
        heat = heat_over(grid, inspected.shape, *pixels.shape[:2])
        across, down = focus_of(heat)
        return Explanation(table.iloc[[row]].assign(focus_x=across, focus_y=down), pixels, glowing(pixels, heat))

    # A network shares out its own work, and its settings of torch are not safe across threads.
    return [explained(row) for row in rows] if inspected.backbone is None else parallel_map(explained, rows)


def _beside_training(review: Review, vectors: np.ndarray) -> dict[str, np.ndarray]:
    assert review.familiarity is not None and review.training_ids is not None and review.training_labels is not None
    columns = {"unfamiliar": review.unfamiliar(vectors)}
    rows, cosines = nearest(vectors, review.familiarity.vectors, _NEAREST)
    for rank in range(rows.shape[1]):
        name = f"nearest_{rank + 1}"
        columns[name] = review.training_ids[rows[:, rank]]
        columns[f"{name}_label"] = review.training_labels[rows[:, rank]]
        columns[f"{name}_similarity"] = cosines[:, rank].astype(float).round(3)
    return columns


def _write_file(explanations: list[Explanation], out: Path, suffix: str) -> pd.DataFrame:
    with replacing(out) as draft:
        if suffix in _PAGE_SUFFIXES:
            _write_page(explanations, len(explanations), draft)
        else:
            _sheet(explanations).save(draft, Image.registered_extensions()[suffix])
    _say_first(explanations)
    return pd.concat([one.facts for one in explanations], ignore_index=True)


def _write_folder(explanations: Iterator[Explanation], folder: Path) -> pd.DataFrame:
    rows: list[pd.DataFrame] = []
    first: list[Explanation] = []
    with replacing_files(folder) as draft:
        for number, one in enumerate(explanations, start=1):
            # The number keeps names apart, and nothing is left of an id that could lead out of the folder.
            stem = re.sub(r"[^\w-]+", "-", re.sub(r"\.\w{1,5}$", "", one.name))[-50:].strip("-")
            name = f"{number:04d}-{stem}.png"
            _sheet([one]).save(draft / name, compress_level=1)
            rows.append(one.facts.assign(map=name))
            if len(first) < MAX_IN_ONE_FILE:
                first.append(one)
        table = pd.concat(rows, ignore_index=True)
        write_table(table, draft / "explanations.csv")
        _write_page(first, len(table), draft / "explanations.html")
    _say_first(first)
    return table


def _write_page(explanations: list[Explanation], total: int, path: Path) -> None:
    from thetakit.kinds.images.report.pictures import MAP_LEGEND
    from thetakit.report.blocks import Gallery, Picture, Section, Text
    from thetakit.report.page import Page, write_page

    galleries = []
    for one in explanations:
        note = "\n".join(["Nearest training pictures:", *one.neighbours]) if one.neighbours else ""
        pair = [Picture(one.pixels, "The picture", note), Picture(one.evidence, "The evidence")]
        galleries.append(Gallery(pair, f"{one.name}: {one.claim}", large=True))
    facts = [f"{total:,} picture(s)"]
    if total > len(explanations):
        facts.append(f"the first {len(explanations)} are on this page")
    sections = [Section("Pictures and their evidence", [Text(MAP_LEGEND), *galleries])]
    opening = ["Each picture stands beside a map of the evidence for its prediction."]
    if unfamiliar := [one.name for one in explanations if one.facts.iloc[0].get("unfamiliar")]:
        opening.append(f"Do not trust those that are unlike the training pictures: {listing(unfamiliar)}.")
    write_page(Page("Why each picture got its prediction", facts, opening), lambda: sections, path)


def _say_first(explanations: list[Explanation]) -> None:
    for one in explanations[:_MOST_SAID]:
        nearest_ones = f" Nearest training pictures: {', '.join(one.neighbours)}." if one.neighbours else ""
        say(f"{one.name}: {one.claim}.{nearest_ones}")


def _sheet(explanations: list[Explanation]) -> Image.Image:
    """Each picture beside its map. Many pairs are set in columns, since formats limit a picture's height."""
    pairs = [Image.fromarray(np.hstack([one.pixels, one.evidence])) for one in explanations]
    width, height = (max(pair.size[axis] for pair in pairs) for axis in (0, 1))
    columns = 1 + (len(pairs) - 1) // 20
    sheet = Image.new("RGB", (columns * width, -(-len(pairs) // columns) * height), "white")
    for number, pair in enumerate(pairs):
        sheet.paste(pair, (number % columns * width, number // columns * height))
    return sheet


def _enlarged(pixels: np.ndarray) -> np.ndarray:
    factor = max(1, _SMALLEST_DRAWN // max(pixels.shape[:2]))
    return pixels.repeat(factor, axis=0).repeat(factor, axis=1)

"""The command `explain`: where in a picture the evidence lies, and which training pictures are nearest."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pandas as pd
from PIL import Image

from thetakit.core.errors import InputError, listing
from thetakit.core.progress import say
from thetakit.io.images.picture import Shape
from thetakit.io.images.source import ImageSource
from thetakit.io.options import ReadOptions
from thetakit.kinds.images.models import inspected
from thetakit.kinds.images.reading import read_unlabelled
from thetakit.kinds.images.record import OpenImageRun
from thetakit.kinds.images.report.pictures import map_legend
from thetakit.kinds.images.review.explanation import Explanation, explanations, sheet
from thetakit.report.blocks import Block, Gallery, Picture, Section, Text
from thetakit.report.notebook import shown_with
from thetakit.report.page import Page, write_page
from thetakit.runs.destination import real_path
from thetakit.runs.output import replacing, reserved_file
from thetakit.runs.output_folder import replacing_files, reserved_folder
from thetakit.runs.tables import reserved_table, write_table

# In one picture file or one page.
MAX_IN_ONE_FILE = 100
_MOST_SAID, _MOST_IN_A_NOTEBOOK = 5, 12
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_TABLE_SUFFIXES = (".csv", ".tsv", ".gz", ".parquet")
_PAGE_SUFFIXES = (".html", ".htm")


def explained(run: OpenImageRun, data: object, reading: ReadOptions) -> Iterator[Explanation]:
    """Each readable picture of `data` with its map."""
    return _explained(run, read_unlabelled(data, reading, run.details.reading, run.details.shape))


def explain(
    run: OpenImageRun, data: object, reading: ReadOptions, *, out: Path | None, overwrite: bool
) -> pd.DataFrame:
    """A row for each readable picture. `out` is a folder, or else a picture, a page or a table, by its suffix."""
    source, shape = read_unlabelled(data, reading, run.details.reading, run.details.shape), run.details.shape
    suffix = "" if out is None or out.is_dir() else out.suffix.lower()
    with nullcontext() if out is None else _reserved(out, suffix, overwrite, data, source):
        if out is not None and suffix not in (*_TABLE_SUFFIXES, *_PICTURE_SUFFIXES, *_PAGE_SUFFIXES):
            with replacing_files(out) as draft:
                table, first = _collected(_explained(run, source), draft)
                write_table(table, draft / "explanations.csv")
                _write_page(first, len(table), shape, draft / "explanations.html")
        else:
            table, first = _collected(_explained(run, source))
        if out is not None and suffix in _TABLE_SUFFIXES:
            write_table(table, out)
        elif out is not None and suffix in _PAGE_SUFFIXES:
            with replacing(out) as draft:
                _write_page(first, len(table), shape, draft)
        elif out is not None and suffix in _PICTURE_SUFFIXES:
            with replacing(out) as draft:
                sheet(first).save(draft, Image.registered_extensions()[suffix])
    if out is not None and suffix not in _TABLE_SUFFIXES:
        _say_first(first)
    return shown_with(table, _galleries(first[:_MOST_IN_A_NOTEBOOK]))


def _explained(run: OpenImageRun, source: ImageSource) -> Iterator[Explanation]:
    return explanations(inspected(run.model, run.details), run.artefacts.review, source, run.record.label_type)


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


def _collected(found: Iterator[Explanation], folder: Path | None = None) -> tuple[pd.DataFrame, list[Explanation]]:
    """The table of all, and as many as one file shows. A `folder` gets a picture of each."""
    rows: list[pd.DataFrame] = []
    first: list[Explanation] = []
    for number, one in enumerate(found, start=1):
        rows.append(one.facts)
        if folder is not None:
            # The number keeps names apart, and nothing is left of an id that could lead out of the folder.
            stem = re.sub(r"[^\w-]+", "-", re.sub(r"\.\w{1,5}$", "", one.name))[-50:].strip("-")
            name = f"{number:04d}-{stem}.png"
            sheet([one]).save(folder / name, compress_level=1)
            rows[-1] = one.facts.assign(map=name)
        if len(first) < MAX_IN_ONE_FILE:
            first.append(one)
    return pd.concat(rows, ignore_index=True), first


def _galleries(shown: list[Explanation]) -> list[Block]:
    galleries: list[Block] = []
    for one in shown:
        note = "\n".join(["Nearest training pictures:", *one.neighbours]) if one.neighbours else ""
        pair = [Picture(one.pixels, "The picture", note), Picture(one.evidence, "The evidence")]
        galleries.append(Gallery(pair, f"{one.name}: {one.claim}", large=True))
    return galleries


def _write_page(shown: list[Explanation], total: int, shape: Shape, path: Path) -> None:
    facts = [f"{total:,} picture(s)"]
    if total > len(shown):
        facts.append(f"the first {len(shown)} are on this page")
    sections = [Section("Pictures and their evidence", [Text(map_legend(shape)), *_galleries(shown)])]
    opening = ["Each picture stands beside a map of the evidence for its prediction."]
    if unfamiliar := [one.name for one in shown if one.facts.iloc[0].get("unfamiliar")]:
        opening.append(f"Do not trust those that are unlike the training pictures: {listing(unfamiliar)}.")
    write_page(Page("Why each picture got its prediction", facts, opening), lambda: sections, path)


def _say_first(shown: list[Explanation]) -> None:
    for one in shown[:_MOST_SAID]:
        nearest_ones = f" Nearest training pictures: {', '.join(one.neighbours)}." if one.neighbours else ""
        say(f"{one.name}: {one.claim}.{nearest_ones}")

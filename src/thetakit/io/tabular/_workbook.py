"""A workbook's sheet as a grid of text that says what the person sees."""

import datetime
import io
from typing import IO

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from thetakit.core.errors import InputError, listing, unknown_name, warn
from thetakit.core.progress import say
from thetakit.data.columns import decimal_mark, fold
from thetakit.io.tabular._xlsx import apply_what_calamine_omits, without_far_cells


def read_sheet(stream: IO[bytes], name: str, sheet: str | None, mark: str | None) -> tuple[pa.Table, str | None]:
    """The grid, and the decimal mark of its numbers: `mark`, or else that of the numbers that are stored as text."""
    content = stream.read()
    try:
        try:
            chosen = _choose_sheet(content, name, sheet)
        except CalamineError as error:
            if "Cell limit" not in str(error):
                raise
            content = without_far_cells(content)
            chosen = _choose_sheet(content, name, sheet)
            say(f"{name}: cells in the sheet's very last columns, where Solver keeps its settings, were skipped.")
        rows: list[list[object]] = [list(row) for row in chosen.to_python(skip_empty_area=False)]
        merged = chosen.merged_cell_ranges or []
    except CalamineError as error:
        if "Cell limit" in str(error):
            raise InputError(
                f"{name} has a cell far away from its table. Delete it, or save the sheet as CSV."
            ) from None
        raise InputError(f"{name} is not a readable workbook ({error}). Unzip it, or save it as xlsx or CSV.") from None
    apply_what_calamine_omits(rows, content, chosen.name)
    _fill_merged_cells(rows, merged)
    mark = mark or decimal_mark(
        [pa.array([cell for row in rows[:1000] for cell in row if isinstance(cell, str)], pa.string())]
    )
    if mark is None and any(isinstance(cell, float) and cell % 1 for row in rows for cell in row):
        mark = "."
    columns = [[_as_text(cell, mark or ".") for cell in cells] for cells in zip(*rows, strict=True)]
    return pa.table({f"c{at}": cells for at, cells in enumerate(columns)}), mark


def _choose_sheet(content: bytes, name: str, wanted: str | None) -> CalamineSheet:
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if wanted is not None:
        by_folded = {fold(sheet.name): sheet.name for sheet in sheets}
        if fold(wanted) not in by_folded:
            raise InputError(f"{name}: {unknown_name('sheet', wanted, visible).message}")
        return workbook.get_sheet_by_name(by_folded[fold(wanted)])
    if not visible:
        raise InputError(f"{name} shows no sheet of cells. Name a hidden one with --sheet.")
    candidates = [workbook.get_sheet_by_name(title) for title in visible]
    # A sheet of one column is usually notes.
    tables = [sheet for sheet in candidates if sheet.width > 1 and sheet.height > 1]
    chosen = (tables or [max(candidates, key=lambda sheet: sheet.height)])[0]
    if len(tables) > 1:
        others = listing(sheet.name for sheet in tables[1:])
        message = f"{name}: the sheet {chosen.name!r} was read, and not {others}. --sheet picks another."
        warn("unused-sheets", message)
    elif len(visible) > 1:
        say(f"Reading the sheet {chosen.name!r} of {listing(visible)}; --sheet picks another.")
    return chosen


def _fill_merged_cells(rows: list[list[object]], ranges: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """A merged cell's value holds for its whole range, unless it is a title or a heading across several columns."""
    widths = [sum(cell != "" for cell in row) for row in rows[:100]]
    header = next((at for at, width in enumerate(widths) if width > 0.6 * max(widths)), 0)
    for (top, left), (bottom, right) in ranges:
        if top >= len(rows) or left >= len(rows[top]):
            continue
        value = rows[top][left]
        if top <= header:
            # A name that is merged down into the header row belongs to that row.
            if top < header <= bottom and left == right:
                rows[top][left], rows[header][left] = "", value
            continue
        is_note = right - left + 1 >= max(widths)
        columns = range(left, left + 1 if is_note else min(right + 1, len(rows[top])))
        for row in rows[top : bottom + 1]:
            for column in columns:
                row[column] = value


def _as_text(cell: object, mark: str) -> str:
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ")
    return repr(cell).removesuffix(".0").replace(".", mark) if isinstance(cell, float) else str(cell)

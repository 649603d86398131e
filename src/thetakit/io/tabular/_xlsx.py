"""What an xlsx file says of its cells, and calamine does not pass on."""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from xml.etree import ElementTree

from thetakit.data.columns import UNCALCULATED

_PADDED = re.compile(r"0{2,}(?:\\?[- ]0+)*")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
_NO_RESULT = re.compile(rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f [^>]*/>)\s*(?:<(?:\w+:)?v ?(?:/>|></)|</(?:\w+:)?c>)")
# A library that cannot calculate saves 0 as each result, and asks the spreadsheet to calculate them on opening.
_NOT_CALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"|calcOnSave="(?:0|false)"')
_PLACEHOLDERS = (None, "", "0", "0.0")
_FAR_CELL = re.compile(rb'<c r="XF[A-D]\d+"[^>]*?(?:/>|>.*?</c>)', re.DOTALL)


def apply_what_calamine_omits(rows: list[list[object]], content: bytes, sheet: str) -> None:
    """Give numbers formatted as 00000 their zeros, and mark the formulas that have no saved result."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            padded, cells = _padded_styles(archive), archive.read(_sheet_path(archive, sheet))
            calculated = not _NOT_CALCULATED.search(archive.read("xl/workbook.xml"))
        if not padded and not (_NO_RESULT if calculated else _FORMULA).search(cells):
            return
        results: dict[tuple[int, int], str | None] = {}
        for (row, column), cell in _cells(cells, len(rows)):
            if cell.find("{*}f") is not None:
                results[row, column] = _result(cell)
            if (code := padded.get(cell.get("s", ""))) and column < len(rows[row]):
                rows[row][column] = _with_zeros(rows[row][column], code)
    except (zipfile.BadZipFile, zlib.error, KeyError, ElementTree.ParseError):
        # It is an xls, xlsb or ods file, which programs that leave formulas uncalculated do not write.
        return
    # Such a library may also be told the results. A 0 is real in a column where other formulas have theirs.
    with_results = {column for (_, column), result in results.items() if result not in _PLACEHOLDERS}
    for (row, column), result in results.items():
        if result is None or (result in _PLACEHOLDERS and not calculated and column not in with_results):
            _mark_uncalculated(rows, row, column)


def without_far_cells(content: bytes) -> bytes:
    """The workbook without the cells of its last four columns, which make a sheet too large to be read."""
    copy = io.BytesIO()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(copy, "w") as out:
            for name in archive.namelist():
                part = archive.read(name)
                out.writestr(name, _FAR_CELL.sub(b"", part) if name.startswith("xl/worksheets/") else part)
    except (zipfile.BadZipFile, zlib.error):
        return content
    return copy.getvalue()


def _sheet_path(archive: zipfile.ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    links = {entry.get("name"): link for entry in sheets for key, link in entry.items() if key.endswith("}id")}
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {entry.get("Id"): entry.get("Target", "") for entry in relations}
    return posixpath.normpath(posixpath.join("/xl", targets[links[sheet]])).lstrip("/")


def _padded_styles(archive: zipfile.ZipFile) -> dict[str, str]:
    """The number formats that pad with zeros, by the number of their style."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {entry.get("numFmtId"): entry.get("formatCode", "") for entry in styles.iterfind("{*}numFmts/{*}numFmt")}
    of_cells = [codes.get(entry.get("numFmtId"), "") for entry in styles.iterfind("{*}cellXfs/{*}xf")]
    return {str(style): code.replace("\\", "") for style, code in enumerate(of_cells) if _PADDED.fullmatch(code)}


def _cells(sheet: bytes, height: int) -> Iterator[tuple[tuple[int, int], ElementTree.Element]]:
    """Those in the first `height` rows, each with its row and column from 0."""
    for _, element in ElementTree.iterparse(io.BytesIO(sheet)):
        if not element.tag.endswith("}row"):
            continue
        for cell in element:
            if (place := re.fullmatch(r"([A-Z]{1,3})(\d+)", cell.get("r", ""))) and 1 <= int(place[2]) <= height:
                column = sum(26**power * (ord(letter) - ord("A") + 1) for power, letter in enumerate(place[1][::-1]))
                yield (int(place[2]) - 1, column - 1), cell
        element.clear()


def _result(cell: ElementTree.Element) -> str | None:
    """What is saved of a formula. An empty result of the type "str" is a formula's empty text."""
    result = cell.findtext("{*}v")
    return None if not result and cell.get("t", "n") == "n" else result


def _mark_uncalculated(rows: list[list[object]], row: int, column: int) -> None:
    # calamine's grid ends at the last column with a value.
    if column >= len(rows[0]):
        for other in rows:
            other += [""] * (column + 1 - len(other))
    rows[row][column] = UNCALCULATED


def _with_zeros(value: object, code: str) -> object:
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 0 or value % 1:
        return value
    digits = str(int(value)).zfill(code.count("0"))
    if len(digits) > code.count("0"):
        return digits
    remaining = iter(digits)
    return "".join(next(remaining) if sign == "0" else sign for sign in code)

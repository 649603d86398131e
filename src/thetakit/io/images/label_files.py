"""A file of labels as a frame of cells, whatever its format, and the names that a file beside it gives to classes."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import yaml

from thetakit.core.errors import InputError, listing
from thetakit.core.progress import say
from thetakit.data.columns import label_text
from thetakit.io.images.annotations import cvat_table, json_table
from thetakit.io.images.cell_pictures import parquet_with_pictures
from thetakit.io.images.picture import PICTURE_SUFFIXES, is_picture_name
from thetakit.io.images.request import Request
from thetakit.io.images.source import shown
from thetakit.io.naming import words_of
from thetakit.io.tabular.cells import open_bytes, read_cells
from thetakit.io.tabular.delimited import as_text

# Of a file that is parsed whole, which takes about ten times its size in memory.
MAX_DOCUMENT_BYTES = 10**9
_MOST_BYTES_OF_NAMES = 10**6
_SUFFIX = "|".join(re.escape(suffix) for suffix in PICTURE_SUFFIXES)
_PATH_AND_LABEL = re.compile(rf"([^\t,;\"|]+?(?:{_SUFFIX}))(?: +([^\t]+))?", re.IGNORECASE)
_NAME_AND_LABEL = re.compile(r"([^\s,;\"|]+) +([^\t,;\"|]+)")
_NAMES_FILE = re.compile(r"(class|name|label|categor|synset).*\.(txt|csv|tsv|json)$|\.(names|ya?ml)$", re.IGNORECASE)
_NUMBER_AND_NAME = re.compile(r"(?P<number>\d+)[\s,;:]+(?P<name>\S.*)|(?P<first>.*?\S)[\s,;:]+(?P<then>\d+)")


def read_label_file(path: Path, request: Request) -> pd.DataFrame:
    frame = _READERS.get(path.suffix.casefold(), _table)(path, request)
    frame.attrs.setdefault("source", shown(path))
    return frame


def numbers_as_names(labels: pd.Series, folders: list[Path], request: Request) -> tuple[pd.Series, tuple[Path, ...]]:
    """Numbered classes under their names in a file such as classes.txt, in one of `folders`; and that file."""
    texts = labels.map(str, na_action="ignore")
    numbers = {text: label_text(text) for text in texts.dropna().unique()}
    # A model that learnt the numbers goes on with them.
    if request.regression or not all(map(_is_number, numbers.values())) or {*numbers.values()} <= {*request.classes}:
        return labels, ()
    used = set(map(int, numbers.values()))
    for file in (file for folder in dict.fromkeys(folders) for file in sorted(folder.iterdir())):
        names = _class_names(file, request, used)
        if used <= names.keys() and len({names[number] for number in used}) == len(used):
            say(f"The names of the classes come from {shown(file)}: {min(used)} is {names[min(used)]!r}.")
            return texts.map({text: names[int(number)] for text, number in numbers.items()}), (file,)
    return labels, ()


def _table(path: Path, request: Request) -> pd.DataFrame:
    frame = read_cells(path, request.options)
    if request.options.header is None and any(map(is_picture_name, frame.columns)) and str(path) != "-":
        return read_cells(path, replace(request.options, header=False))
    return frame


def _parquet(path: Path, request: Request) -> pd.DataFrame:
    frame = parquet_with_pictures(path)
    return _table(path, request) if frame is None else frame


def _list(path: Path, request: Request) -> pd.DataFrame:
    """Lines of a path and a label. As a table they would fall apart where either holds spaces."""
    lines = {number: line for number, line in _lines(path, request) if not line.startswith("#")}
    matches = [match for match in map(_PATH_AND_LABEL.fullmatch, lines.values()) if match]
    # Without extensions, the names of the files end at the first space.
    matches = matches or [match for match in map(_NAME_AND_LABEL.fullmatch, lines.values()) if match]
    is_even = len({len(line.split()) for line in lines.values()}) == 1
    # "my photo.jpg" may also be a label and a path.
    has_spaces = any(" " in each[1] and os.path.isfile(path.parent / each[1]) for each in matches[:100])  # noqa: PTH113
    has_lists = any(re.search("[,;]", each[2] or "") for each in matches[:100])
    if (is_even and not has_spaces and not has_lists) or len(matches) < len(lines) or not lines:
        return _with_columns_by_id(_table(path, request), path, request)
    frame = pd.DataFrame([match.groups() for match in matches], list(lines), ["column0", "column1"])
    frame.attrs["untyped"] = True
    return frame


def _with_columns_by_id(frame: pd.DataFrame, path: Path, request: Request) -> pd.DataFrame:
    """A list of `id path` lines has its labels and its split in lists of `id value` lines beside it."""
    if list(frame) != ["column0", "column1"] or not is_picture_name(frame.iat[0, 1]) or not frame["column0"].is_unique:
        return frame
    for file in sorted(path.parent.glob("*.txt")):
        words = set(words_of(file.name))
        if file != path and words & {"split", "label", "labels"}:
            values = dict(line.partition(" ")[::2] for _, line in _lines(file, request))
            if values.keys() == set(frame["column0"]):
                is_switch = set(values.values()) == {"0", "1"}
                column = "label" if "split" not in words else "is_train" if is_switch else "split"
                frame[column] = frame["column0"].map(values)
                frame.attrs["joined"] = (*frame.attrs.get("joined", ()), file)
    return frame.drop(columns="column0") if frame.shape[1] > 2 else frame


def _document(parse: Callable[[Path, Request], pd.DataFrame], what: str) -> Callable[[Path, Request], pd.DataFrame]:
    def read(path: Path, request: Request) -> pd.DataFrame:
        try:
            frame = parse(path, request)
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError, ElementTree.ParseError) as error:
            problem = f"does not hold {what} ({error})"
            raise InputError(f"{path} {problem}. Give a table with the columns path and label.") from None
        if frame.empty:
            raise InputError(f"{path} lists no labelled pictures. Label some, and export them again.")
        frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
        frame = read_cells(frame, replace(request.options, encoding=None))
        frame.attrs["source"] = shown(path)
        return frame

    return read


def _json(path: Path, request: Request) -> pd.DataFrame:
    return json_table(json.loads(_text(path, request)), path, request)


def _json_lines(path: Path, request: Request) -> pd.DataFrame:
    return json_table([json.loads(line) for _, line in _lines(path, request)], path, request)


_READERS: dict[str, Callable[[Path, Request], pd.DataFrame]] = {
    ".parquet": _parquet,
    **dict.fromkeys((".txt", ".lst", ".list"), _list),
    ".json": _document(_json, "pictures and labels as JSON"),
    ".jsonl": _document(_json_lines, "a JSON object on each line"),
    ".xml": _document(lambda path, request: cvat_table(_text(path, request), path), "CVAT's tags for images"),
}


def _class_names(file: Path, request: Request, used: set[int]) -> dict[int, str]:
    """By their numbers, of which the labels have `used`. Empty for any other file."""
    if not _NAMES_FILE.search(file.name) or not file.is_file() or file.stat().st_size > _MOST_BYTES_OF_NAMES:
        return {}
    names: object = None
    with suppress(InputError, yaml.YAMLError, RecursionError):
        if file.suffix.casefold() in (".json", ".yaml", ".yml"):
            # JSON is YAML too, but for its tabs.
            names = yaml.safe_load(_text(file, request).expandtabs())
        else:
            names = _listed_names([line for _, line in _lines(file, request)])
    if isinstance(names, dict):
        names = next((names[key] for key in ("names", "classes", "id2label") if key in names), names)
    # A far longer list names something else. Held-out data may have only a few of the classes.
    if isinstance(names, list) and max(used) <= len(names) <= 2 * max(len(used), len(request.classes)):
        if 0 not in used and len(names) > max(used):
            raise InputError(
                f"{shown(file)} has {len(names)} names, and the labels are {listing(sorted(used), 4)}, so they may "
                "count from 0 or from 1. Write each class's number before its name."
            )
        names = dict(enumerate(names, 0 if 0 in used else 1))
    pairs = [pair[:: 1 if _is_number(pair[0]) else -1] for pair in (names.items() if isinstance(names, dict) else ())]
    found = {int(number): name for number, name in pairs if _is_number(number) and _is_class_name(name)}
    if 0 in used and found.keys() == {number + 1 for number in used}:  # People count from 1, and programs from 0.
        found = {number - 1: name for number, name in found.items()}
    # In a table of pictures and labels, the numbers repeat.
    return found if len(found) == len(pairs) else {}


def _listed_names(lines: list[str]) -> list[str] | dict[str, str]:
    """From a name on each line, with or without its number, or from one line of names."""
    matches = [match for match in map(_NUMBER_AND_NAME.fullmatch, lines) if match]
    numbers = {(each["name"] or each["first"]).strip('"'): each["number"] or each["then"] for each in matches}
    # The first line may be a header. Names such as "type 1" and "type 2" are not numbered lines.
    if len(numbers) == len(matches) >= max(2, len(lines) - 1):
        return numbers
    return re.split(r"\s*,\s*", lines[0]) if len(lines) == 1 else lines


def _is_number(value: object) -> bool:
    return isinstance(value, int | str) and str(value).isdecimal()


def _is_class_name(name: object) -> bool:
    return isinstance(name, str) and any(map(str.isalpha, name)) and not re.search(_SUFFIX, name, re.IGNORECASE)


def _text(path: Path, request: Request) -> str:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_DOCUMENT_BYTES / 1e9:g} GB. Save the labels as CSV.")
    with open_bytes(path) as stream, as_text(stream, shown(path), request.options.encoding) as text:
        return text.read(MAX_DOCUMENT_BYTES).removeprefix("\ufeff")


def _lines(path: Path, request: Request) -> Iterator[tuple[int, str]]:
    """Those that are not empty, with their numbers."""
    return ((at, line.strip()) for at, line in enumerate(_text(path, request).split("\n"), 1) if line.strip())

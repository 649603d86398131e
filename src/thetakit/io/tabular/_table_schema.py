"""A table's schema, from its cells and from what the person said about its columns, and remarks on the result."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.errors import InputError, ignoring, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import (
    DURATION,
    fold,
    label_type,
    number_format,
    parse_numbers,
    refuse_missing_codes,
    source_of,
    to_labels,
)
from thetakit.data.dataset import TRAIN
from thetakit.data.schema import Column, Schema
from thetakit.data.schema_ids import IdKind, id_kind
from thetakit.data.schema_inference import as_category, is_free_text, read_column, with_reference
from thetakit.io.naming import PART_OF_NAME
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.cells import find_column
from thetakit.io.tabular.libsvm import Source, SparseRows

Values: TypeAlias = np.ndarray | pd.Categorical

_READ_AS = {"%": "as a fraction (35% is 0.35)", DURATION: "in seconds"}
_MOST_NAMED = 8


@dataclass(frozen=True)
class ColumnOptions:
    """What the person said about the columns; each is named after its flag."""

    target: str | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    reference: Mapping[str, str] = field(default_factory=dict)
    text: Sequence[str] = ()
    # Whether other columns of sentences are read as text too, because the model can use them.
    finds_text: bool = False


def target_cells(source: Source, name: str | None) -> pd.Series:
    if isinstance(source, SparseRows):
        return source.targets
    if name is None:
        choices = listing(source.columns, most=40)
        if not source.attrs.get("header", True):
            first = [f"{column} ({cell})" for column, cell in source.iloc[0].items()]
            choices = f"no header, so its columns are {listing(first[:39] + first[39:][-1:], most=40)}"
        raise InputError(f"Name the column to predict with --target. {source_of(source)} has {choices}.")
    return source[find_column(source, name)]


def named_columns(source: Source, names: Sequence[str]) -> list[str]:
    """The table's spellings of `names`, each of which may list several with commas."""
    if isinstance(source, SparseRows):
        return []
    parts = [[name] if name in source.columns else name.split(",") for name in map(str, names)]
    return [find_column(source, part) for listed in parts for part in listed]


def infer_schema(
    source: Source, target: Column, options: ColumnOptions, reading: ReadOptions | None = None
) -> tuple[Schema, pd.DataFrame | sparse.csr_array]:
    """The schema, and the inputs as read under it. `reading` is what the source was read with."""
    reading = reading or ReadOptions()
    target = _with_label_type(target, target_cells(source, target.name))
    if isinstance(source, SparseRows):
        return _sparse_schema(source, target, options)
    roles = {role: find_column(source, name) for role, name in options.roles.items()}
    drop, keep, categorical, text = (
        set(named_columns(source, names)) for names in (options.drop, options.keep, options.categorical, options.text)
    )
    references = {find_column(source, name): level for name, level in options.reference.items()}
    ignored = {name: f"--{role}" for role, name in roles.items() if name not in keep}
    ignored |= {name: "--drop" for name in source.columns if name in drop}
    if target.name in (*roles.values(), *drop, *references, *text):
        raise InputError(f"{target.name!r} is the target, so it can have no other role. Name another column.")
    if both := sorted(ignored.keys() & {*keep, *categorical, *references, *text}):
        raise InputError(f"{ignored[both[0]]} takes {both[0]!r} out of the inputs, so no other flag can apply to it.")
    if both := sorted(text & {*categorical, *references}):
        raise InputError(f"--text reads {both[0]!r} as words, so it has no levels. Leave out one of the two flags.")

    _check_missing_columns(reading, source)
    chosen = keep | categorical
    as_told = {*ignored, *categorical, *text}
    features: dict[str, tuple[Column, Values]] = {}
    ids: dict[str, IdKind] = {}
    has_dates = False
    for name, cells in source.drop(columns=target.name).items():
        # Ids are looked for whatever the flags say, because they decide which rows are held out.
        column, values = read_leniently(cells) if name in as_told else read_column(cells)
        has_dates = has_dates or column.kind == "date"
        kind = id_kind(column, values, has_header=source.attrs.get("header", True))
        if kind in ("key", "serial"):
            ids[name] = kind
        if name in ignored:
            continue
        if name in text or (options.finds_text and name not in categorical and is_free_text(column, values)):
            column, kind = Column(name, "text"), None
            values = column.read(cells)
            chosen.add(name)
        if name in categorical or (kind == "code" and name not in keep):
            column = as_category(cells)
            values = column.read(cells)
        if kind == "code" and name not in chosen:
            say(f"{name!r} is named like an id, so its numbers are read as a category; --keep reads them as numbers.")
        if name in references:
            column = with_reference(column, references[name])
            values = column.read(cells)
        if pd.isna(values).all():
            ignored[name] = "empty"
        else:
            features[name] = column, values
    _leave_out_ids({name: ids[name] for name in ids if name in features and name not in chosen}, features, ignored)
    if not features:
        advice = f" To use {listing(ids)}, name it in --keep." if ids.keys() - drop else ""
        raise InputError(f"{source_of(source)} has no column left to predict {target.name!r} from.{advice}")
    if not has_dates:
        _refuse_date_options(reading, source)
    _refuse_missing_codes(features, target, source, reading)
    _remark_on_units([*(column for column, _ in features.values()), target])
    for column, values in features.values():
        if column.kind != "text":
            _remark_on_column(column, values, source)

    schema = Schema(
        [column for column, _ in features.values()],
        target,
        list(source.columns),
        roles,
        ignored,
        role_formats={
            role: number_format(source[roles[role]]) for role in ("exposure", "offset", "weight") if role in roles
        },
        id_columns=list(ids),
        key_column=min((name for name, kind in ids.items() if kind == "key"), key=fold, default=None),
        header=reading.header,
        missing=list(reading.missing),
    )
    return schema, pd.DataFrame({name: values for name, (_, values) in features.items()}, source.index)


def read_leniently(cells: pd.Series) -> tuple[Column, Values]:
    """A column that is no input, and so is never refused: what cannot be read as its kind is read as text."""
    try:
        with ignoring("mixed-column"):
            return read_column(cells)
    except InputError:
        texts = pd.Categorical(cells.map(repr, na_action="ignore"))
        return Column(str(cells.name), "category", texts.categories.tolist()), texts


def _with_label_type(target: Column, cells: pd.Series) -> Column:
    if target.kind != "category":
        return target
    to_labels(cells, report=True)
    return replace(target, label_type=label_type(cells, target.levels), letter_case=cells.attrs.get("letter_case"))


def _sparse_schema(source: SparseRows, target: Column, options: ColumnOptions) -> tuple[Schema, sparse.csr_array]:
    if any(astuple(replace(options, finds_text=False))):
        raise InputError("A libsvm file has no named columns, and its target comes first. Leave out column flags.")
    # libsvm itself counts from 1, and libFM from 0.
    first = 1 if source.from_file and source.matrix.indices.min(initial=1) > 0 and source.matrix.shape[1] > 1 else 0
    matrix = source.matrix[:, first:] if first else source.matrix
    return Schema([], target, sparse_width=matrix.shape[1], first_index=first), matrix


def _leave_out_ids(ids: dict[str, IdKind], features: dict[str, tuple[Column, Values]], ignored: dict[str, str]) -> None:
    # Numbers that count up are what is to be learnt from, if they are all that there is.
    if list(ids.values()) == ["serial"] and [column.kind for column, _ in features.values()] == ["number"]:
        return
    for name in ids:
        column, values = features.pop(name)
        if is_free_text(column, values):
            ignored[name] = "free text"
            message = f"{name!r} is free text, which this model cannot read, so it was left out."
            warn("id-column", f"{message} To use its words, train with --model ngrams.", column=name)
            continue
        ignored[name] = "an id"
        message = f"{name!r} differs in nearly every row, as an id or a row number does, so it was left out."
        remedy = "name it in --keep, or to use its words, in --text" if column.levels else "name it in --keep"
        warn("id-column", f"{message} To use it, {remedy}.", column=name)


def _refuse_missing_codes(
    features: dict[str, tuple[Column, Values]], target: Column, source: pd.DataFrame, reading: ReadOptions
) -> None:
    numbers = {name: np.asarray(values) for name, (column, values) in features.items() if column.kind == "number"}
    # The classes 0, 1 and 9 may be digits, but no class is called -99.
    if target.kind == "number" or any(re.fullmatch(r"-9{2,}", level) for level in target.levels):
        numbers[target.name] = parse_numbers(source[target.name])[0]
    refuse_missing_codes(numbers, source_of(source), reading.missing)


def _check_missing_columns(reading: ReadOptions, source: pd.DataFrame) -> None:
    for entry in reading.missing:
        if name := entry.rpartition("=")[0].strip():
            find_column(source, name)


def _refuse_date_options(reading: ReadOptions, source: pd.DataFrame) -> None:
    for flag, value in (("--date-format", reading.date_format), ("--latest-year", reading.latest_year)):
        if value is not None:
            raise InputError(
                f"{source_of(source)} has no column of dates to which {flag} {value} applies. "
                "Correct it or leave it out."
            )


def _remark_on_units(columns: list[Column]) -> None:
    units = [
        f"{column.name} {_READ_AS.get(unit, f'in {unit}')}" for column in columns if (unit := column.number_format.unit)
    ]
    if units:
        more = f" and {len(units) - _MOST_NAMED:,} more" if len(units) > _MOST_NAMED else ""
        say(f"Units: {', '.join(units[:_MOST_NAMED])}{more}.")


def _remark_on_column(column: Column, values: np.ndarray | pd.Categorical, source: pd.DataFrame) -> None:
    if isinstance(values, pd.Categorical):
        _remark_on_levels(column, source[column.name])
    elif column.kind == "date" and "%y" in (column.date_format or "") and column.latest_year is None:
        first, last = (pd.Timestamp(day, unit="D").year for day in (np.nanmin(values), np.nanmax(values)))
        say(f"The two-digit years of {column.name!r} were read as {first} to {last}; --latest-year changes that.")
    elif column.kind == "number" and "date" in fold(column.name) and _are_day_numbers(values):
        say(f"{column.name!r} seems to hold a spreadsheet's day numbers. They are used as numbers, and not as dates.")


def _are_day_numbers(values: np.ndarray) -> bool:
    return bool(np.nanmin(values) >= 10_000 and np.nanmax(values) < 80_000)


def _remark_on_levels(column: Column, cells: pd.Series) -> None:
    folded = {level.casefold() for level in column.levels}
    if len(folded) < len(column.levels) or len(cells.array.factorize()[1]) > len(column.levels):
        to_labels(cells, report=True)
    parts = set(map(PART_OF_NAME.get, folded))
    if {TRAIN} < parts and None not in parts:
        message = (
            f"{column.name!r} seems to mark a split ({listing(column.levels)}), but the rows were split anew. To keep "
            "it, give the test rows as a file of their own with --test. Otherwise, leave the column out with --drop."
        )
        warn("unused-split", message, column=column.name)

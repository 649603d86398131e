"""The one table that every layout of pictures gives, and the steps from there to an `ImageSource`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import fold, parse_numbers, refuse_missing_codes, unify_labels
from thetakit.data.dataset import TRAIN, Dataset, LabelType
from thetakit.io.images.picture import objects
from thetakit.io.images.request import NoLabels, Request
from thetakit.io.images.source import ImageSource, counted, shown
from thetakit.io.images.table_labels import column_labels

SUBFOLDERS = "subfolders"
# With this many subfolders in a typical class, they are patients or objects, whatever lies below them.
_MANY_SUBFOLDERS, _ENOUGH_SUBFOLDERS, _DEEPEST_GROUPS = 5, 3, 4
# With fewer pictures than this under several labels, the rows contradict each other by mistake.
_LEAST_SHARE_WITH_SEVERAL_ROWS = 0.1


@dataclass(frozen=True)
class Catalogue:
    """`rows` has an id and a picture each, and any of label, group, split and time. Labels are still as written."""

    rows: pd.DataFrame
    # A table's other columns, with the index of `rows`.
    columns: pd.DataFrame
    # The name of the labels in a table. Without one each label is a name, such as a folder's, and is never a list.
    label_column: str | None = None
    # SUBFOLDERS, where a group is still the whole path below the class, or a column.
    grouped_by: str | None = None
    # The files that it was read from.
    files: tuple[Path, ...] = ()
    # The flags that had a meaning for this layout.
    honoured: frozenset[str] = frozenset()

    @classmethod
    def of(cls, ids: Sequence[object], pictures: Sequence[object], **fields: object) -> "Catalogue":
        rows = pd.DataFrame({"id": objects(ids), "picture": objects(pictures)}, dtype=object)
        return cls(rows, pd.DataFrame(index=rows.index)).with_fields(**fields)

    @classmethod
    def of_files(cls, root: Path, files: Sequence[str], **fields: object) -> "Catalogue":
        """`files` count from `root`, and are the ids."""
        return cls.of([shown(file) for file in files], [root / file for file in files], **fields)

    def with_fields(self, **fields: object) -> "Catalogue":
        return replace(self, rows=self.rows.assign(**fields))

    def take(self, kept: np.ndarray) -> "Catalogue":
        return replace(self, rows=self.rows.iloc[kept], columns=self.columns.iloc[kept])

    def free_columns(self, request: Request) -> list[str]:
        """Those of `columns` that neither --group nor --time names."""
        taken = {fold(name) for name in (request.group, request.time) if name not in (None, request.target)}
        return [column for column in self.columns if fold(column) not in taken]


def stacked(catalogues: Sequence[Catalogue]) -> Catalogue:
    """One below the other. The first decides what the labels and the groups are."""
    if len(catalogues) == 1:
        return catalogues[0]
    first = catalogues[0]
    rows = pd.concat(each.rows if each.grouped_by else each.rows.assign(group=None) for each in catalogues)
    # A message then names a cell as in "row 7 of test.csv".
    rows.index = pd.Index(
        f"{row} of {each.files[0].name}" if each.files else row for each in catalogues for row in each.rows.index
    )
    rows.attrs = first.rows.attrs | {"source": shown(first.files[0].parent) if first.files else "The table"}
    return replace(
        first,
        rows=rows,
        columns=pd.concat(each.columns for each in catalogues).set_axis(rows.index),
        files=tuple(file for each in catalogues for file in each.files),
        honoured=frozenset().union(*(each.honoured for each in catalogues)),
    )


def to_source(catalogue: Catalogue, name: str, request: Request) -> ImageSource:
    rows, columns = catalogue.rows, catalogue.columns
    found = Dataset(_as_inputs(rows["picture"].to_numpy(object)), rows["id"].to_numpy(object))
    if not request.labelled:
        return ImageSource(name, found, honoured=catalogue.honoured)
    targets, label_type = _targets(catalogue, name, request)
    found = replace(
        found,
        targets=targets,
        label_type=label_type,
        parts=rows["split"].fillna(TRAIN).to_numpy(int) if "split" in rows else None,
        groups=_groups(catalogue, request),
        times=rows["time"].fillna(rows["time"].max()).to_numpy() if "time" in rows else None,
    )
    source = ImageSource(
        name,
        found,
        columns=columns.reset_index(drop=True) if len(columns.columns) else None,
        grouped_by=None if found.groups is None else catalogue.grouped_by,
        left_out=tuple(counted(catalogue.free_columns(request), "of the table", "column")),
        honoured=catalogue.honoured,
    )
    if (missing := pd.isna(targets)).any() and not request.keep_unlabelled:
        if missing.all():
            raise NoLabels(f"{name} lists no labelled pictures. Add rows of a path and a label.")
        ids = found.ids[missing].tolist()
        warn("unlabelled", f"Skipped {len(ids):,} rows of {name} without a label: {listing(ids, 3)}.", ids=ids)
        source = source.take(np.flatnonzero(~missing))
    return _without_repeats(source, request.options.label_separator)


def _as_inputs(pictures: np.ndarray) -> np.ndarray:
    """Arrays of one size become one array, as if they had been passed so."""
    forms = {(picture.shape, picture.dtype) if isinstance(picture, np.ndarray) else None for picture in pictures}
    return np.stack(list(pictures)) if len(forms) == 1 and None not in forms else pictures


def _targets(catalogue: Catalogue, name: str, request: Request) -> tuple[np.ndarray, LabelType]:
    labels = catalogue.rows["label"]
    if catalogue.label_column is not None:
        targets, label_type = column_labels(labels.rename(catalogue.label_column), request)
        if targets.dtype.kind == "f":
            refuse_missing_codes({catalogue.label_column: targets}, name, request.options.missing)
        return targets, label_type
    if request.regression:
        numbers, unreadable = parse_numbers(labels)
        if (bad := unreadable | np.isinf(numbers)).any():
            raise InputError(
                f"--regression needs a number for each picture, and {name} has the class "
                f"{labels.iloc[bad.argmax()]!r}. Give a table of paths and numbers."
            )
        return numbers, "float"
    what = None if request.classes else "The class names"
    spelling = unify_labels(labels.dropna(), request.classes, letter_case=request.options.letter_case, what=what)
    return objects([(spelling[label] or label) if label in spelling else None for label in labels]), "text"


def _groups(catalogue: Catalogue, request: Request) -> np.ndarray | None:
    """A picture without a group is a group of its own."""
    if catalogue.grouped_by is None:
        return None
    rows = catalogue.rows
    groups = _subfolder_groups(rows, request) if catalogue.grouped_by == SUBFOLDERS else rows["group"]
    return None if groups is None else np.where(groups.isna(), rows["id"], groups.to_numpy(object))


def _subfolder_groups(rows: pd.DataFrame, request: Request) -> pd.Series | None:
    """The highest subfolders of which a class has many, or else several: patients, videos or objects."""
    choice = request.options.subfolders
    if rows["group"].isna().all():
        if choice == "groups" and not request.held_out:
            raise InputError("--subfolders groups was given, and the class folders have no subfolders. Leave it out.")
        return None
    names = {path: path.split("/") for path in rows["group"].dropna().unique()}
    levels = [
        rows["group"].map({path: "/".join(names[path][:depth]) for path in names})
        for depth in range(1, _DEEPEST_GROUPS + 1)
    ]
    if request.group_depth is not None:
        return levels[request.group_depth - 1]
    classes = rows["label"].astype(str).to_numpy()
    counts = [level.groupby(classes).nunique().median() for level in levels]
    many = [level for level, count in zip(levels, counts, strict=True) if count >= _MANY_SUBFOLDERS]
    several = [level for level, count in zip(levels, counts, strict=True) if count >= 2]
    of_class = [set(folders.dropna()) for _, folders in levels[0].groupby(classes)]
    if not choice and not request.held_out and len(of_class) > 1 and len(shared := set.intersection(*of_class)) > 1:
        warn(
            "subfolders",
            f"Every class folder holds the subfolders {listing(sorted(shared), 4)}. If those are the classes, use "
            "--subfolders classes. If each stands for one patient or object, use --subfolders groups, and otherwise "
            "--subfolders ignore.",
        )
        several = []
    elif counts[0] >= _ENOUGH_SUBFOLDERS and not set.intersection(*of_class):
        # A few patients with many visits each are parted as patients.
        return levels[0]
    return next(iter(many or several or levels[: choice == "groups"]), None)


def _without_repeats(source: ImageSource, separator: str | None) -> ImageSource:
    """A picture counts once on each side of a given split, however many rows it has."""
    found, long_form = source.found, separator == "rows"
    keys = list(zip(found.ids, np.zeros(len(found)) if found.parts is None else found.parts.tolist(), strict=True))
    if len(set(keys)) == len(keys) and not long_form:
        return source
    labels_of: dict[tuple[object, float], list] = defaultdict(list)
    again = np.zeros(len(keys), bool)
    for row, key in enumerate(keys):
        again[row] = key in labels_of
        labels_of[key].append(found.y[row])
    labels = list(labels_of.values())
    conflicts = np.array([len(set(each)) > 1 for each in labels])
    kept = source.take(np.flatnonzero(~again))
    ids = kept.found.ids[conflicts].tolist()
    lists = f"{source.name} lists {len(ids):,} of its {len(kept):,} pictures with different labels: {listing(ids, 3)}."
    if not ids and not long_form:
        say(f"{source.name} lists {listing(pd.unique(found.ids[again]), 3)} more than once. Each picture counts once.")
        return kept
    if found.y.dtype.kind == "f":
        warn("repeated-rows", f"{lists} Each gets the mean of its numbers.", ids=ids)
        return kept.with_fields(targets=np.array([np.mean(each) for each in labels]))
    if not long_form and (separator == "none" or not isinstance(found.y[0], tuple)):
        if conflicts.mean() < _LEAST_SHARE_WITH_SEVERAL_ROWS or separator == "none":
            advice = "Correct those rows, or, if a picture may have several labels, use --label-separator rows."
            warn("repeated-rows", f"{lists} They were left out. {advice}", ids=ids)
            return kept.take(np.flatnonzero(~conflicts))
        # A table with a row for each label has no cause to repeat a row. One with a row for each opinion does.
        if any(len(set(each)) < len(each) for each in labels) or conflicts.sum() < 3:
            raise InputError(
                f"{lists} If a picture has all of its rows' labels, use --label-separator rows. "
                "To leave those pictures out, use --label-separator none."
            )
    if not long_form:
        meaning = "Each has the labels of all its rows; --label-separator none would leave it out."
        warn("repeated-rows", f"{lists} {meaning}")
    merged = [{name for label in each for name in (label if isinstance(label, tuple) else [label])} for each in labels]
    targets = objects([tuple(sorted(names - {None})) for names in merged])
    return replace(kept, found=replace(kept.found, targets=targets, label_type="text"))

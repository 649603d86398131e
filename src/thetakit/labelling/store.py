"""The labels and the classes. A change is on disk before it is in memory, and can be undone."""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from thetakit.core.errors import InputError
from thetakit.data.columns import unify_labels
from thetakit.labelling.labels_file import Row, read_rows, write_rows
from thetakit.runs.output import replacing

MAX_CLASSES, MAX_NAME_LENGTH = 1000, 200
_MOST_UNDONE = 200


@dataclass(frozen=True)
class _Change:
    # None stands for no row.
    before: Mapping[str, Row | None]
    after: Mapping[str, Row | None]
    classes_before: list[str]
    classes_after: list[str]


class LabelStore:
    """The caller holds the file against other commands, and lets in one thread at a time."""

    def __init__(self, file: Path, encoding: str | None = None) -> None:
        self.file, self._encoding = file, encoding
        self.rows: dict[str, Row] = {}
        self.classes: list[str] = []
        self.other_columns: tuple[str, ...] = ()
        # Counts the changes, so that whatever was worked out from the labels can tell when it is stale.
        self.revision = 0
        # The order of the classes decides their keys, and a class may have no picture yet. The table holds neither.
        self._classes_file = file.with_name(f".{file.name}.classes.json")
        self._saved_classes: list[str] = []
        self._stamp: tuple[int, ...] | None = None
        self._changes: dict[str, _Change] = {}
        self.refresh()

    def refresh(self) -> None:
        """Take in what another program wrote to the file. If that cannot be read, it must not be overwritten either."""
        stamp = self._stamp_on_disk()
        if stamp is None or stamp == self._stamp:
            return
        self._saved_classes = self._read_classes()
        self.rows, self.other_columns = read_rows(self.file, self._saved_classes, self._encoding)
        self.classes = _with_used(self._saved_classes, self.rows.values())
        self._stamp = stamp
        self._changes.clear()
        self.revision += 1

    def row(self, path: str) -> Row:
        return self.rows.get(path) or Row(path, others=("",) * len(self.other_columns))

    def hold(self, rows: Iterable[Row], other_columns: Sequence[str], classes: Sequence[str] = ()) -> None:
        """Take these without writing, so that a mere look at a folder leaves nothing in it."""
        self.rows, self.other_columns = {row.path: row for row in rows}, tuple(other_columns)
        self.classes = _checked(_with_used([*self.classes, *self.spelt(classes)], self.rows.values()))
        self.revision += 1

    def spelt(self, names: Sequence[str], more_classes: Sequence[str] = ()) -> list[str]:
        """As the classes that they mean, so that the page never holds two classes which training would take for one."""
        for name in set(names):
            if not name.strip() or len(name) > MAX_NAME_LENGTH or not " ".join(name.split()).isprintable():
                raise InputError(f"A class needs a name of 1 to {MAX_NAME_LENGTH} visible characters: {name[:40]!r}.")
        spelling = unify_labels(names, [*self.classes, *more_classes])
        return [spelling[name] for name in names]

    def commit(self, changed: Mapping[str, Row | None], classes: Sequence[str] | None = None) -> str:
        """Save rows, of which None deletes one. Returns the ticket that `undo` takes."""
        before, classes_before = {path: self.rows.get(path) for path in changed}, self.classes
        self.save(changed, classes)
        ticket = uuid.uuid4().hex
        self._changes[ticket] = _Change(before, changed, classes_before, self.classes)
        if len(self._changes) > _MOST_UNDONE:
            del self._changes[next(iter(self._changes))]
        return ticket

    def undo(self, ticket: str) -> bool:
        """Returns whether the step was still known. What another tab has changed since then stays as it is."""
        if (change := self._changes.get(ticket)) is None:
            return False
        restored = {}
        for path, before in change.before.items():
            now = self.rows.get(path)
            if _decision(now) == _decision(change.after[path]):
                # Its side may have been settled meanwhile.
                restored[path] = replace(before, split=now.split) if before and before.label and now else before
        self.save(restored, change.classes_before if self.classes == change.classes_after else None)
        del self._changes[ticket]
        return True

    def add_class(self, name: str) -> str:
        return self.commit({}, [*self.classes, *self.spelt([name])])

    def rename_class(self, old: str, new: str) -> str:
        """With the name of another class, this merges the two."""
        self.check_class(old)
        (spelling,) = self.spelt([new])
        # The person may be changing only how the name is written.
        new = " ".join(new.split()) if spelling == old else spelling
        renamed = {path: replace(row, label=new) for path, row in self.rows.items() if row.label == old}
        if new != old and new in self.classes:
            return self.commit(renamed, [name for name in self.classes if name != old])
        return self.commit(renamed, [new if name == old else name for name in self.classes])

    def remove_class(self, name: str) -> str:
        """Its pictures are unlabelled again."""
        self.check_class(name)
        cleared = {path: replace(row, label="", status="") for path, row in self.rows.items() if row.label == name}
        return self.commit(cleared, [other for other in self.classes if other != name])

    def check_class(self, name: str) -> None:
        if name not in self.classes:
            raise InputError(f"There is no class {name!r} any more. It was renamed or removed.")

    def save(self, changed: Mapping[str, Row | None], classes: Sequence[str] | None = None) -> None:
        """`commit`, for what is not the person's to undo."""
        rows = self.rows.copy()
        for path, row in changed.items():
            if row is None:
                rows.pop(path, None)
            else:
                rows[path] = row
        classes = _checked(_with_used(self.classes if classes is None else classes, rows.values()))
        write_rows(self.file, rows.values(), self.other_columns)
        stamp = self._stamp_on_disk()
        if classes != self._saved_classes:
            with replacing(self._classes_file) as draft:
                draft.write_text(json.dumps(classes))
        self.rows, self.classes, self._saved_classes, self._stamp = rows, classes, classes, stamp
        self.revision += 1

    def _stamp_on_disk(self) -> tuple[int, ...] | None:
        if not self.file.is_file():
            return None
        facts = self.file.stat()
        return facts.st_ino, facts.st_size, facts.st_mtime_ns

    def _read_classes(self) -> list[str]:
        # Without that file the classes are those that the table uses.
        with suppress(OSError, ValueError, TypeError):
            return [name for name in json.loads(self._classes_file.read_text()) if name and isinstance(name, str)]
        return []


def _with_used(classes: Sequence[str], rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys([*classes, *sorted({row.label for row in rows} - {""})]))


def _checked(classes: list[str]) -> list[str]:
    if len(classes) > MAX_CLASSES:
        raise InputError(f"That makes {len(classes):,} classes, past the limit of {MAX_CLASSES:,}. Use fewer.")
    return classes


def _decision(row: Row | None) -> tuple[str, str]:
    return ("", "") if row is None else row.decision

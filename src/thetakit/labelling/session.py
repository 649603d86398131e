"""One sitting at a pile of pictures: it takes the person's decisions, and gives each picture its side of the split."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from thetakit.core.errors import InputError, listing
from thetakit.labelling.check_set import CheckSet, check_share, lots_of
from thetakit.labelling.features import Features
from thetakit.labelling.labels_file import Row, Status
from thetakit.labelling.pile import Pile
from thetakit.labelling.renames import digest_of
from thetakit.labelling.screens import Card, card_of
from thetakit.labelling.snapshot import Snapshot
from thetakit.labelling.store import LabelStore

# The label and the status that a page showed for each id.
Seen = Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class Saved:
    # What undoes it.
    ticket: str
    # The pictures that were asked for, as they now stand.
    cards: list[Card]
    # The ids that were left alone, because they have changed since the person saw them.
    conflicts: list[str]


class Session:
    """Any thread may call it."""

    def __init__(self, pile: Pile, store: LabelStore) -> None:
        self.pile, self._store, self._lock = pile, store, threading.RLock()
        self._lots = lots_of([str(name) for name in pile.source.found.ids])
        came_labelled = sum(bool(row.label and not row.split) for row in store.rows.values())
        self._check_share = check_share(len(pile) - came_labelled)
        self._features = Features.none(len(pile))
        self._check_set = CheckSet.draw(self._lots, pile.groups(), self._check_share)
        # Pictures that were given a side before their relatives were known.
        self._provisional: set[str] = set()
        self._snapshot: Snapshot | None = None

    @contextmanager
    def store(self) -> Iterator[LabelStore]:
        """For this thread alone, and with whatever another program has written to the file."""
        with self._lock:
            self._store.refresh()
            yield self._store

    def snapshot(self) -> Snapshot:
        with self.store() as store:
            last = self._snapshot
            if last is None or last.revision != store.revision or last.features is not self._features:
                last = self._snapshot = Snapshot.of(store, self.pile, self._features, self._check_set)
            return last

    def take_features(self, features: Features) -> None:
        with self._lock:
            self._features = features
            if features.is_complete:
                self._check_set = CheckSet.draw(self._lots, self.pile.groups(features.related), self._check_share)

    def set_labels(self, labels: Mapping[str, str | None], shown: Seen | None = None, reviewed: bool = False) -> Saved:
        """None takes a label off. Only without `shown` does a new name make a class: a page's names may be stale."""
        with self.store() as store:
            given = [name for name in labels.values() if name is not None and name != ""]
            spelling = dict(zip(given, store.spelt(given), strict=True))
            if shown is not None:
                for name in spelling.values():
                    store.check_class(name)
            status: Status = "kept" if reviewed else ""
            decisions = {
                id: replace(store.row(id), label=spelling.get(name or "", ""), status=status if name else "")
                for id, name in labels.items()
            }
            return self._decide(decisions, shown or {})

    def set_status(self, status: Status, shown: Seen) -> Saved:
        """A picture that is skipped or excluded has no label, so that no program trains on it."""
        with self.store() as store:
            rows = [store.row(id) for id in shown]
            if status == "kept":
                return self._decide({row.path: replace(row, status=status) for row in rows if row.label}, shown)
            return self._decide({row.path: replace(row, label="", status=status) for row in rows}, shown)

    def settle(self, write: bool) -> None:
        """Give every label a side, once the relatives are known. Without `write`, the next change takes them along."""
        with self.store() as store:
            store.hold((store.rows | self._settled_sides()).values(), store.other_columns)
            if self._features.is_complete:
                self._provisional.clear()
            if write:
                store.save({})

    def cards(self, ids: Iterable[str]) -> list[Card]:
        now = self.snapshot()
        return [card_of(now, row) for row in self.rows_of(ids)]

    def rows_of(self, ids: Iterable[str]) -> list[int]:
        ids = list(ids)
        if unknown := [id for id in ids if id not in self.pile.row_of]:
            raise InputError(f"There is no picture with the id {listing(unknown, 3)}. Nothing was changed.")
        return [self.pile.row_of[id] for id in ids]

    def _decide(self, decisions: dict[str, Row], shown: Seen) -> Saved:
        self.rows_of(decisions)
        store, now = self._store, self.snapshot()
        conflicts = {id for id in decisions if id in shown and store.row(id).decision != shown[id]}
        changed = {id: row for id, row in decisions.items() if id not in conflicts}
        changed = self._copies_of(changed, now) | changed
        for id, row in changed.items():
            # The side of a label that came with the data waits for `settle`.
            if not row.split and (self._features.is_complete or not store.row(id).label):
                row = replace(row, split="test" if now.in_check_set[self.pile.row_of[id]] else "train")
                self._provisional.add(id)
            changed[id] = replace(row, digest=row.digest or digest_of(store.file.parent / id))
        ticket = store.commit(changed)
        return Saved(ticket, self.cards(decisions | changed), sorted(conflicts))

    def _copies_of(self, changed: Mapping[str, Row], now: Snapshot) -> dict[str, Row]:
        """Files with the same content share a decision, unless they differed before it or one is being taken out."""
        contents, ids, store = now.features.contents, self.pile.ids, self._store
        decided = {
            (contents[self.pile.row_of[id]], store.row(id).decision): row
            for id, row in changed.items()
            if row.label or not store.row(id).label
        }
        copies = {}
        for at in np.flatnonzero(np.isin(contents, [content for content, _ in decided])):
            row = store.row(ids[at])
            if like := decided.get((contents[at], row.decision)):
                copies[row.path] = replace(row, label=like.label, status=like.status)
        return copies

    def _settled_sides(self) -> dict[str, Row]:
        """For labels without a side, and for those whose provisional side parts them from their relatives."""
        if not self._features.is_complete:
            return {}
        now, check_set = self.snapshot(), self._check_set
        is_test, is_train = now.splits == "test", ~np.isin(now.splits, ["test", ""])
        parted = check_set.with_relatives(is_test) & check_set.with_relatives(is_train)
        redrawn = np.zeros(len(self.pile), bool)
        redrawn[self.rows_of(self._provisional)] = True
        redrawn &= parted & (now.splits != "")
        in_check_set = check_set.members(is_test & ~redrawn, is_train & ~redrawn)
        rows = np.flatnonzero(redrawn | (now.labelled & (now.splits == "")))
        sides = {self.pile.ids[row]: "test" if in_check_set[row] else "train" for row in rows}
        return {id: replace(self._store.row(id), split=side) for id, side in sides.items()}

"""Where the work stands at one moment: the labels as arrays, the check set, and the model that they give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetakit.labelling.check_set import CheckSet
from thetakit.labelling.features import Features
from thetakit.labelling.pile import Pile
from thetakit.labelling.store import LabelStore
from thetakit.vision.active_learning import QuickClassifier

NO_LABEL = -1


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Each array has an entry for each picture of the pile. Nothing in it changes, so threads may share it."""

    pile: Pile
    features: Features
    check_set: CheckSet
    revision: int
    classes: list[str]
    # The place of each label among `classes`.
    codes: np.ndarray
    statuses: np.ndarray
    splits: np.ndarray
    # The pictures that have a row in the file, in its order.
    listed: np.ndarray

    @classmethod
    def of(cls, store: LabelStore, pile: Pile, features: Features, check_set: CheckSet) -> "Snapshot":
        rows = [row for row in store.rows.values() if row.path in pile.row_of]
        listed = np.array([pile.row_of[row.path] for row in rows], int)
        code_of = {name: code for code, name in enumerate(store.classes)}
        codes = np.full(len(pile), NO_LABEL)
        codes[listed] = [code_of.get(row.label, NO_LABEL) for row in rows]
        statuses, splits = np.zeros((2, len(pile)), "U10")
        statuses[listed] = [row.status for row in rows]
        splits[listed] = [row.split for row in rows]
        return cls(pile, features, check_set, store.revision, store.classes, codes, statuses, splits, listed)

    @cached_property
    def labelled(self) -> np.ndarray:
        return self.codes != NO_LABEL

    @cached_property
    def waiting(self) -> np.ndarray:
        """The pictures that the person has yet to see."""
        return ~self.labelled & (self.statuses == "") & ~self.features.unreadable

    @cached_property
    def in_check_set(self) -> np.ndarray:
        is_test = self.splits == "test"
        return self.check_set.members(is_test, ~is_test & (self.splits != ""))

    @cached_property
    def train_rows(self) -> np.ndarray:
        """In the file's order. A split that came with the data may part relatives, and those are left out."""
        usable = self.labelled & self.features.embedded & ~self.check_set.with_relatives(self.in_check_set)
        return self.listed[usable[self.listed]]

    @cached_property
    def check_rows(self) -> np.ndarray:
        """The check pictures that can be scored."""
        return np.flatnonzero(self.labelled & self.features.embedded & self.in_check_set)

    @cached_property
    def model(self) -> QuickClassifier | None:
        """None until two classes have labels."""
        codes = self.codes[self.train_rows]
        if len(np.unique(codes)) < 2:
            return None
        return QuickClassifier.fit(self.features.points[self.train_rows], codes)

    def label_of(self, row: int) -> str | None:
        return self.classes[self.codes[row]] if self.labelled[row] else None

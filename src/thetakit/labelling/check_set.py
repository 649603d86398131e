"""The pictures that are drawn at random to score the model, and that it never learns from.

Each picture has a lot, which follows from its name. A group of relatives goes by the lot of its first picture, so that
every picture has the same chance, and the groups with the lowest lots are the check set. They are shown in that order,
so those that have been labelled at any moment are a random sample too.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CHECK_SHARE = 0.2
# Each of these is labelled without help. This many give a score to about six points, and a large pile can afford more.
_ENOUGH, _SHARE_OF_A_LARGE_PILE = 120, 0.02


def lots_of(names: Sequence[str]) -> np.ndarray:
    """The same on every day, whatever other pictures have come or gone."""
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, "<u8")


def check_share(to_label: int) -> float:
    """The share of a pile to set aside, where so many of its pictures came without a label."""
    return min(CHECK_SHARE, max(_ENOUGH / max(to_label, 1), _SHARE_OF_A_LARGE_PILE))


def checks_due(shown: int, checked: int, labelled: int) -> int:
    """How many of a screenful should be check pictures, to keep up their share of the labels."""
    return int(np.clip(round(CHECK_SHARE * (labelled + shown)) - checked, 0, (shown + 1) // 2))


@dataclass(frozen=True)
class CheckSet:
    # For each picture, the number of its group of relatives.
    groups: np.ndarray
    # The rows of the drawn pictures, in the order in which they are shown.
    drawn: np.ndarray

    @classmethod
    def draw(cls, lots: np.ndarray, groups: np.ndarray, share: float) -> "CheckSet":
        _, firsts, groups, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
        order = np.argsort(lots[firsts], kind="stable")
        # A group is taken if at least half of it fits.
        taken = order[np.cumsum(sizes[order]) - sizes[order] / 2 <= share * len(lots)]
        rows = np.flatnonzero(np.isin(groups, taken))
        # Each picture's own lot mixes the groups, so that a large one does not fill the first screens.
        return cls(groups, rows[np.argsort(np.where(sizes[groups[rows]] > 1, lots[rows] * share, lots[rows]))])

    def members(self, saved_as_test: np.ndarray, saved_as_train: np.ndarray) -> np.ndarray:
        """A mask. A side that was saved stands, a picture without one follows its relatives, and else its lot."""
        by_lot = np.zeros(len(self.groups), bool)
        by_lot[self.drawn] = True
        undecided = ~saved_as_test & ~saved_as_train
        follows = self.with_relatives(saved_as_test) | (by_lot & ~self.with_relatives(saved_as_train))
        return saved_as_test | (undecided & follows)

    def with_relatives(self, mask: np.ndarray) -> np.ndarray:
        return (np.bincount(self.groups, mask) > 0)[self.groups]

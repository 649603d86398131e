"""Which pictures each view of the page shows."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from thetakit.core.seeds import generator
from thetakit.labelling.check_set import checks_due
from thetakit.labelling.snapshot import NO_LABEL, Snapshot
from thetakit.vision.active_learning import most_instructive, uncertainty_of
from thetakit.vision.label_errors import class_errors

Order = Literal["useful", "surest"]
Shown = Literal["all", "class", "check", "skipped", "excluded"]

# Of a larger pile, each screen is chosen from a new sample.
_MOST_CONSIDERED = 20_000
# The frames of one video must leave room for others. The rest come later.
_GROUP_ON_A_SCREEN = 4
# The chance that a label is wrong. A look costs little, and pictures that were chosen for being hard give low chances.
_WORTH_A_LOOK = 0.2


@dataclass(frozen=True)
class Card:
    id: str
    label: str | None
    status: str
    check: bool
    suggested: str | None = None
    confidence: float | None = None
    # Equal for related pictures, which the page labels together.
    group: int | None = None
    # How many identical files it stands for.
    files: int = 1
    # Why the review shows it.
    doubt: Literal["label", "outlier"] | None = None


@dataclass(frozen=True)
class Screen:
    cards: list[Card]
    # How many the view has in all.
    total: int


def card_of(now: Snapshot, row: int) -> Card:
    return Card(now.pile.ids[row], now.label_of(row), str(now.statuses[row]), bool(now.in_check_set[row]))


def next_screen(now: Snapshot, count: int, order: Order = "useful") -> Screen:
    """Check pictures first, and then the others, grouped by the class that the model proposes."""
    is_check, drawn = now.waiting & now.in_check_set, now.check_set.drawn
    first_checks = _one_of_each(np.r_[drawn[is_check[drawn]], np.flatnonzero(is_check)], now.features.related)
    checks = _with_relatives(now, first_checks[:count], count)
    due = min(len(checks), checks_due(count, (now.labelled & now.in_check_set).sum(), now.labelled.sum()))
    others = _with_relatives(now, _chosen(now, count - due, order), count - due)
    cards = [_waiting_card(now, row) for row in checks[: count - len(others)]]
    return Screen(cards + _with_proposals(now, others), int(now.waiting.sum()))


def review_screen(now: Snapshot, count: int) -> Screen:
    """The labels that look wrong, and then the outliers."""
    features = now.features
    if not features.is_complete:
        return Screen([], 0)
    cards = {} if now.model is None else _doubted_labels(now)
    for row in features.outliers[now.labelled[features.outliers]]:
        cards.setdefault(row, replace(card_of(now, row), doubt="outlier"))
    unsettled = [card for card in cards.values() if card.status != "kept"]
    return Screen(unsettled[:count], len(unsettled))


def browse_screen(now: Snapshot, count: int, start: int, show: Shown, label: str, search: str) -> Screen:
    if show == "class":
        wanted = now.labelled & (now.codes == (now.classes.index(label) if label in now.classes else NO_LABEL))
    elif show == "check":
        wanted = now.labelled & now.in_check_set
    elif show == "all":
        wanted = ~now.features.unreadable
    else:
        wanted = now.statuses == show
    rows = np.flatnonzero(wanted)
    if search := search.strip().casefold():
        rows = rows[[search in now.pile.ids[row].casefold() for row in rows.tolist()]]
    rows = rows[np.argsort(np.where(now.labelled[rows], now.codes[rows], len(now.classes)), kind="stable")]
    return Screen([card_of(now, row) for row in rows[start : start + count].tolist()], len(rows))


def look_alikes_screen(now: Snapshot, count: int, row: int) -> Screen:
    """The picture, its relatives, and then the nearest. Other check pictures must not be picked by their looks."""
    features = now.features
    if not features.embedded[row]:
        return Screen([], 0)
    nearness = features.points @ features.points[row]
    is_relative = features.related == features.related[row]
    rows = np.flatnonzero(is_relative | (features.embedded & ~now.in_check_set & (now.statuses != "excluded")))
    rows = rows[np.lexsort((-nearness[rows], ~is_relative[rows], rows != row))[:count]]
    return Screen([card_of(now, each) for each in rows.tolist()], len(rows))


def _doubted_labels(now: Snapshot) -> dict[int, Card]:
    """The likeliest error first. A check picture comes without the model's answer, which must not sway its label."""
    rows = np.flatnonzero(now.labelled & now.features.embedded)
    classes, codes = np.unique(now.codes[rows], return_inverse=True)
    train_rows = np.flatnonzero(np.isin(rows, now.train_rows))
    errors = class_errors(now.features.vectors[rows], codes, train_rows, now.check_set.groups[rows])
    cards = {}
    for place in np.argsort(-errors.score, kind="stable")[: (errors.score >= _WORTH_A_LOOK).sum()]:
        card = card_of(now, rows[place])
        suggested = None if card.check else now.classes[classes[errors.suggested[place]]]
        cards[rows[place]] = replace(card, suggested=suggested, doubt="label")
    return cards


def _chosen(now: Snapshot, count: int, order: Order) -> np.ndarray:
    features = now.features
    rows = generator(0, "screen", len(now.listed)).permutation(np.flatnonzero(now.waiting & ~now.in_check_set))
    pool = _one_of_each(rows[features.embedded[rows]][:_MOST_CONSIDERED], features.related)
    if len(pool) > count > 0:
        points = features.points[pool]
        uncertainty = np.ones(len(pool)) if now.model is None else uncertainty_of(now.model.probabilities(points))
        if order == "surest" and now.model is not None:
            pool = pool[np.argsort(uncertainty, kind="stable")]
        else:
            pool = pool[most_instructive(points, uncertainty, features.points[now.train_rows], count)[0]]
    # Until enough are embedded, any will do.
    return np.r_[pool, rows[~features.embedded[rows]]][:count]


def _with_relatives(now: Snapshot, rows: np.ndarray, count: int) -> np.ndarray:
    """Each of `rows` and then its relatives, up to `count` in all.

    Only an identical file goes unseen: two views of one part may well differ in the defect that is to be labelled.
    """
    related, most = now.features.related, max(_GROUP_ON_A_SCREEN, count // max(len(rows), 1))
    candidates = np.flatnonzero(now.waiting & np.isin(related, related[rows]))
    groups = [rows[:0]]
    for row in rows:
        is_relative = (related[candidates] == related[row]) & (now.in_check_set[candidates] == now.in_check_set[row])
        groups.append(_one_of_each(np.r_[row, candidates[is_relative]], now.features.contents)[:most])
    return np.concatenate(groups)[:count]


def _with_proposals(now: Snapshot, rows: np.ndarray) -> list[Card]:
    if now.model is None:
        return [_waiting_card(now, row) for row in rows]
    known, unknown = rows[now.features.embedded[rows]], rows[~now.features.embedded[rows]]
    chances = now.model.probabilities(now.features.points[known])
    codes, confidences = now.model.classes[chances.argmax(axis=1)], chances.max(axis=1)
    # Within a class the surest come first, and relatives stay side by side.
    _, firsts, groups = np.unique(now.features.related[known], return_index=True, return_inverse=True)
    proposed = [
        replace(_waiting_card(now, known[at]), suggested=now.classes[codes[at]], confidence=float(confidences[at]))
        for at in np.lexsort((groups, -confidences[firsts][groups], codes))
    ]
    return [*(_waiting_card(now, row) for row in unknown), *proposed]


def _waiting_card(now: Snapshot, row: int) -> Card:
    files = int((now.waiting & (now.features.contents == now.features.contents[row])).sum())
    return replace(card_of(now, row), group=int(now.features.related[row]), files=files)


def _one_of_each(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The first of `rows` in each group."""
    return rows[np.sort(np.unique(groups[rows], return_index=True)[1])]

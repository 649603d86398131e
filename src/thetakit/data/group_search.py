"""Finding the columns that tell which samples are of one individual.

Such a column repeats, and the target hardly varies among the samples that share a value, although it does between
similar values. A model would learn the individuals by heart. A region or a product explains part of the target too,
and is an ordinary input. The two differ only in degree, so a column's name and the look of its values set the bar.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product

import numpy as np
import pandas as pd

from thetakit.core.progress import say
from thetakit.core.seeds import generator
from thetakit.data.dataset import Grouping
from thetakit.data.groups import NO_GROUPS, Look, leniently_read, look_of, stems
from thetakit.data.row_identity import copies_are_telling

_MOST_ROWS, _MOST_CELLS, _MOST_COMBINED = 30_000, 2_000_000, 40
# With fewer values, a column that tells the target is a telling category.
_FEWEST_GROUPS = {"person": 3, "id": 4, "coded": 6, "ordinary": 15, "other": 15}
_FEWEST_PEOPLE = 10
# In rows. The larger the groups of a column that looks like no id, the likelier it is a category.
_SMALL_GROUP, _LARGE_GROUP = 12, 200
_LEAST_SHARE_REPEATED = 0.1
# The share of the target's variance that must go with the group. One class in seven flipped leaves about a half,
# and a number that varies within individuals by half as much as between them leaves three quarters.
_HARDLY_VARIES, _NUMBER_HARDLY_VARIES, _ALL_BUT_CONSTANT, _CONSTANT = 0.42, 0.72, 0.9, 0.999
# Of measurements, the share that equal values must tell beyond what the nearest other values do.
_BEYOND_NEIGHBOURS = 0.35
# In standard errors. A wide table offers chance many columns.
_SURE, _SURE_OF_AN_ID = 4.0, 2.5
# The constant columns of individuals agree all at once this many times as often as independent columns would.
_BEYOND_INDEPENDENCE = 2
_MOST_COPIES_REMOVED = 0.4
_NEIGHBOURS_ASKED, _COMBINATIONS_TRIED = 150, 3


def find_grouping(
    cells: pd.DataFrame,
    targets: np.ndarray,
    *,
    inputs: bool,
    kept: Collection[str] = (),
    by_time: bool = False,
    share_sampled: float = 1.0,
    letter_case: str | None = None,
) -> Grouping | None:
    """How the rows of `cells` fall into individuals, if they do. The person is told.

    `inputs` says that the model learns from these columns, and `kept` names those that are ordinary inputs by the
    person's word. A job that is split `by_time` may well be meant for the same people's future. `share_sampled` is the
    share of all rows that `cells` holds.
    """
    known = np.flatnonzero(~pd.isna(targets).reshape(len(targets), -1).any(axis=1))
    if cells.empty or len(known) < 4:
        return None
    rows = generator(0, "groups").permutation(known)[: min(_MOST_ROWS, max(_MOST_CELLS // cells.shape[1], 2000))]
    share = share_sampled * len(rows) / len(known)
    columns = [each for _, column in cells.iloc[rows].items() for each in _Column.readings(column)]
    search = _Search(columns, _Target(targets[rows]), share)
    found = None if by_time else search.people(inputs, kept)
    found = found or search.without_copies().individuals(kept)
    if found is None or (inputs and _are_only_copies(found, cells)):
        return None
    grouping = replace(found, letter_case=letter_case)
    say(
        f"Samples that share {grouping} seem to be of one individual. They stay on one side of every split, so that "
        f"the scores hold for new individuals. If the model is only for these same ones, add --group {NO_GROUPS}."
    )
    return grouping


def _are_only_copies(found: Grouping, cells: pd.DataFrame) -> bool:
    """Rows that agree in every column are kept together as copies, and need no groups."""
    if found.by != "content" or len(found.columns) < cells.shape[1]:
        return False
    return copies_are_telling(pd.DataFrame({name: leniently_read(cells[name]) for name in cells}), len(cells))


@dataclass(frozen=True, eq=False)
class _Column:
    name: str
    # From 0, in order of value where that is a number. A missing value is -1.
    codes: np.ndarray
    is_measurement: bool
    look: Look
    holds_names: bool = False
    is_stem: bool = False

    @classmethod
    def readings(cls, cells: pd.Series) -> Iterator["_Column"]:
        """The column, and the stems of its values where those are names such as P07_2."""
        name, is_read = str(cells.name), isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype == np.float64
        values = cells.values if is_read else leniently_read(cells)
        if isinstance(values, pd.Categorical):
            yield cls(name, values.codes.astype(np.intp), False, look_of(name, values.categories), holds_names=True)
            if len(values.categories) > len(values) / 2 and stems(cells.head(20)).notna().any():
                codes, levels = pd.factorize(stems(cells))
                yield cls(name, codes, False, look_of("", levels), is_stem=True)
            return
        look = look_of(name, None) if np.array_equal(values, np.floor(values), equal_nan=True) else "other"
        yield cls(name, pd.factorize(values, sort=True)[0], look == "other", look)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The rows of each value that occurs."""
        sizes = np.bincount(self.codes + 1)[1:]
        return sizes[sizes > 0]

    @cached_property
    def pairs(self) -> np.ndarray:
        return _pairs(self.codes)

    @cached_property
    def chance(self) -> float:
        """That two rows agree in it."""
        sizes = np.bincount(self.codes + 1).astype(float)
        return float(sizes @ (sizes - 1) / (len(self.codes) * (len(self.codes) - 1)))

    def agreement(self, pairs: np.ndarray) -> float:
        """The share of `pairs` that agree in it beyond chance: 1 if it is constant within them."""
        agree = np.count_nonzero(self.codes[pairs[0]] == self.codes[pairs[1]]) / max(pairs.shape[1], 1)
        return (agree - self.chance) / max(1 - self.chance, 1e-9)

    def grouping(self) -> Grouping:
        return Grouping("stem" if self.is_stem else "column", (self.name,))


class _Target:
    """Says how much two rows differ in the target: numbers by their ranks, so that no outlier decides."""

    def __init__(self, targets: np.ndarray) -> None:
        self.targets, self.is_number = targets, targets.dtype.kind == "f"
        self.hardly_varies = _NUMBER_HARDLY_VARIES if self.is_number else _HARDLY_VARIES
        if self.is_number:
            self.values = pd.Series(targets).rank(pct=True).to_numpy()
            self.between_any = 2 * float(self.values.var())
            self.classes = 1
        else:
            self.values = pd.factorize(targets if targets.ndim == 1 else pd.Series(list(map(bytes, targets))))[0]
            shares = np.bincount(self.values) / len(targets)
            self.between_any = 1 - float(shares @ shares)
            self.classes = len(shares)

    def likeness(self, pairs: np.ndarray) -> float:
        """1 if the rows of each pair have the same target, and 0 if they differ as much as any two."""
        return 1 - float(self._differences(*pairs).mean()) / self.between_any

    def varies_among(self, rows: np.ndarray) -> bool:
        """A column that is filled for one class only has the same target within its values, and between them too."""
        return self.likeness(np.stack([np.sort(rows), np.roll(np.sort(rows), 1)])) < _HARDLY_VARIES

    def is_sure(self, pairs: np.ndarray, errors: float) -> bool:
        """Whether the pairs are more alike than chance would make them, by so many standard errors."""
        spread = self._differences(slice(1, None), slice(-1)).std() / self.between_any
        return bool(self.likeness(pairs) * np.sqrt(pairs.shape[1]) >= errors * spread)

    def _differences(self, first: np.ndarray | slice, second: np.ndarray | slice) -> np.ndarray:
        steps = self.values[first] - self.values[second]
        return steps**2 if self.is_number else steps != 0


@dataclass(frozen=True, eq=False)
class _Search:
    """Among rows in a random order, which are the `share` of all."""

    columns: list[_Column]
    target: _Target
    share: float

    def people(self, inputs: bool, kept: Collection[str]) -> Grouping | None:
        """A model recognises people whatever their target does, so a column that is named for them is enough."""
        for column in self.columns:
            # Later pictures may be of the same people, even if each has only one so far. Numbers may start anew.
            may_recur = self._repeats(column.pairs) or (not inputs and column.holds_names)
            if column.look != "person" or column.name in kept or not may_recur or len(column.sizes) < 2:
                continue
            is_user = "user" in column.name.casefold()
            if inputs:
                # A user is whom a prediction is for, and so are a few people.
                is_individual = not is_user and len(column.sizes) >= _FEWEST_PEOPLE
            else:
                # A few users who stand beside most of the pictures are those who labelled them.
                is_individual = not is_user or column.sizes.max() <= len(column.codes) / 3
            if is_individual:
                return column.grouping()
        return None

    def without_copies(self) -> "_Search":
        """A row that was entered twice is no second visit. Most rows are copies only where they hold nothing else."""
        repeating = [column.codes for column in self.columns if column.pairs.size]
        if not repeating or any(column.is_measurement and not column.pairs.size for column in self.columns):
            return self
        rows = np.flatnonzero(~pd.DataFrame(np.transpose(repeating)).duplicated())
        if len(repeating) < 3 or not _MOST_COPIES_REMOVED > 1 - len(rows) / len(repeating[0]) > 0:
            return self
        columns = [replace(column, codes=column.codes[rows]) for column in self.columns]
        return _Search(columns, _Target(self.target.targets[rows]), self.share)

    def individuals(self, kept: Collection[str]) -> Grouping | None:
        if self.target.between_any <= 0:
            return None
        repeated = [column for column in self.columns if self._repeats(column.pairs) and len(column.sizes) > 1]
        marks = [column for column in repeated if column.name not in kept and self._marks_individuals(column)]
        # A product's weight or a postcode's latitude tells no more than the product or the postcode, an ordinary input.
        for ordinary in repeated:
            if ordinary.name in kept or (ordinary.look == "ordinary" and ordinary not in marks):
                repeated = [column for column in repeated if column.agreement(ordinary.pairs) < _ALL_BUT_CONSTANT]
        if marks := [column for column in marks if column in repeated]:
            best = max(marks, key=lambda column: self.target.likeness(column.pairs))
            # Visits lie within patients, and it is the patients that must not be parted.
            around = (column for column in marks if column.agreement(best.pairs) >= _ALL_BUT_CONSTANT)
            return min(around, key=lambda column: len(column.sizes)).grouping()
        return self._by_content([column for column in repeated if not column.is_stem])

    def _marks_individuals(self, column: _Column) -> bool:
        count, look, target = len(column.sizes), column.look, self.target
        is_named = look in ("person", "id")
        groups_a_class = 1.5 if is_named else 2 if look == "coded" else 3
        if column.is_measurement or count < max(_FEWEST_GROUPS[look], groups_a_class * target.classes):
            return False
        size = (column.sizes.mean() - 1) / self.share + 1
        # Many pictures that are named apple_1, apple_2 and so on are of a sort, and not of one apple.
        is_category = size > (_SMALL_GROUP if column.is_stem else _LARGE_GROUP) or not target.varies_among(
            column.pairs[0]
        )
        if look in ("ordinary", "other") and is_category:
            return False
        if look == "ordinary":
            bar = _CONSTANT
        elif is_named:
            bar = _HARDLY_VARIES
        elif size <= _SMALL_GROUP:
            bar = target.hardly_varies
        else:
            bar = (target.hardly_varies + _ALL_BUT_CONSTANT) / 2 if look == "coded" else _ALL_BUT_CONSTANT
        errors = _SURE_OF_AN_ID if is_named else _SURE
        return target.likeness(column.pairs) >= bar and target.is_sure(column.pairs, errors)

    def _by_content(self, columns: list[_Column]) -> Grouping | None:
        """Individuals without an id, whom such columns as their age and their height give away."""
        alone = [column for column in columns if column.is_measurement and self._tell_individuals([column])]
        columns = sorted(columns, key=lambda column: column.chance)[:_MOST_COMBINED]
        if alone:
            return _content(_constant_with(alone[0], columns))
        if len(columns) < 2:
            return None
        starts = sorted(columns, key=lambda column: -_next_constant(columns, [column], column.pairs)[1])
        combinations = [_constant_with(start, columns) for start in starts[:_COMBINATIONS_TRIED]]
        for chosen in (*combinations, self._coarsest_together(columns)):
            if len(chosen) > 1 and self._tell_individuals(chosen):
                return _content(chosen)
        return self._numbered_within(columns)

    def _coarsest_together(self, columns: list[_Column]) -> list[_Column]:
        """Columns of few values, until together they tell the target. Two of those alone agree too little to notice."""
        chosen, codes = columns[-1:], columns[-1].codes
        for column in reversed(columns[:-1]):
            pairs = _pairs(codes)
            if not self._repeats(pairs):
                return []
            if self.target.likeness(pairs) < _ALL_BUT_CONSTANT or column.agreement(pairs) >= _ALL_BUT_CONSTANT:
                chosen, codes = [*chosen, column], _joined(codes, column)
        return chosen

    def _numbered_within(self, columns: list[_Column]) -> Grouping | None:
        """Ids that start anew at each site name an individual only together with the site."""
        for own, site in product((column for column in columns if column.look == "id"), columns):
            if site is own or site.chance < own.chance:
                continue
            pairs = _pairs(_combined([own, site]))
            if self._repeats(pairs) and self.target.likeness(pairs) >= _ALL_BUT_CONSTANT:
                alone = max(self.target.likeness(column.pairs) for column in (own, site))
                if alone < _HARDLY_VARIES / 2 and self.target.is_sure(pairs, _SURE):
                    return _content([own, site])
        return None

    def _tell_individuals(self, columns: list[_Column]) -> bool:
        codes, target = _combined(columns), self.target
        pairs = columns[0].pairs if len(columns) == 1 else _pairs(codes)
        if (
            not self._repeats(pairs)
            or target.likeness(pairs) < target.hardly_varies
            or not target.is_sure(pairs, _SURE)
        ):
            return False
        sizes = np.bincount(codes + 1)[1:].astype(float)
        if np.count_nonzero(sizes) < max(_FEWEST_GROUPS["other"], 3 * target.classes):
            return False
        # In a table of every product in every region, rows agree in both just as often as independent columns do.
        by_chance = np.prod([column.chance for column in columns]) * len(codes) * (len(codes) - 1)
        if len(columns) > 1 and sizes @ (sizes - 1) < _BEYOND_INDEPENDENCE * by_chance:
            return False
        asked = pairs[0, generator(0, "neighbours").permutation(pairs.shape[1])[:_NEIGHBOURS_ASKED]]
        return target.likeness(pairs) - target.likeness(_nearest_others(asked, columns, codes)) >= _BEYOND_NEIGHBOURS

    def _repeats(self, pairs: np.ndarray) -> bool:
        """A sample of the rows holds both of a pair less often."""
        return pairs.shape[1] >= max(2, _LEAST_SHARE_REPEATED / 2 * self.share * len(self.target.values))


def _pairs(codes: np.ndarray) -> np.ndarray:
    """2×P: each row with the next one that has the same code."""
    # The narrowest type has the quickest stable sort.
    order = np.argsort(codes.astype(np.min_scalar_type(-len(codes))), kind="stable")
    ordered = codes[order]
    firsts = np.flatnonzero((ordered[1:] == ordered[:-1]) & (ordered[1:] >= 0))
    return np.stack([order[firsts], order[firsts + 1]])


def _combined(columns: list[_Column]) -> np.ndarray:
    return reduce(_joined, columns[1:], columns[0].codes)


def _joined(codes: np.ndarray, column: _Column) -> np.ndarray:
    return np.where(codes < 0, -1, pd.factorize(codes * (column.codes.max() + 2) + column.codes)[0])


def _content(columns: list[_Column]) -> Grouping:
    return Grouping("content", tuple(sorted(column.name for column in columns)))


def _next_constant(columns: list[_Column], chosen: list[_Column], pairs: np.ndarray) -> tuple[_Column | None, float]:
    """Of the other columns, the one that varies least within `pairs`, and the agreement that it surely has."""
    best, most = None, 0.0
    for column in columns:
        if column not in chosen:
            agreement = column.agreement(pairs)
            error = np.sqrt(column.chance / max(1 - column.chance, 1e-9) / pairs.shape[1])
            if agreement >= _SURE * error and agreement - 2 * error > most:
                best, most = column, agreement - 2 * error
    return best, most


def _constant_with(start: _Column, columns: list[_Column]) -> list[_Column]:
    """`start`, and the columns that are constant within the same individuals.

    A constant column agrees in those pairs that truly are of one individual. Each that is added weeds out chance
    pairs, so the next agrees more often. A column that agrees less often than the last one varies within individuals.
    """
    chosen, pairs, last = [start], start.pairs, 0.0
    while pairs.size:
        column, agreement = _next_constant(columns, chosen, pairs)
        if column is None or column.agreement(pairs) < min(last, _ALL_BUT_CONSTANT):
            break
        chosen.append(column)
        pairs, last = _pairs(_combined(chosen)), agreement
    return chosen


def _nearest_others(rows: np.ndarray, columns: list[_Column], codes: np.ndarray) -> np.ndarray:
    """2×P: each of `rows` with a row of each of the two groups that are most like its own."""
    groups, others = np.unique(codes, return_index=True)
    others = others[groups >= 0]
    distances = np.zeros((len(rows), len(others)), np.float32)
    distances[np.arange(len(rows)), np.searchsorted(codes[others], codes[rows])] = np.inf
    for column in columns:
        places = (column.codes / column.codes.max()).astype(np.float32)
        steps = np.abs(places[rows, None] - places[others])
        distances += steps if column.is_measurement else steps > 0
    first = distances.argmin(axis=1)
    distances[np.arange(len(rows)), first] = np.inf
    return np.stack([np.tile(rows, 2), others[np.concatenate([first, distances.argmin(axis=1)])]])

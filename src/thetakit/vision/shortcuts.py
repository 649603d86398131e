"""Classes that can be told from a property of their files, which a model may learn in place of the subject."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from thetakit.core.errors import listing, warn

# The share of a class that a rule must catch, less the share of the other pictures that it catches.
_LEAST_SEPARATION = 0.7
# The chance of any false alarm in a data set, over all the classes, properties and rules tried.
_FALSE_ALARMS = 0.01
_MOST_BINS = 256


@dataclass(frozen=True)
class Shortcut:
    label: str
    # "size", "shape", "format" or "brightness".
    property: str
    # Completes "... of the pictures", as in "are PNG files".
    rule: str
    share_of_class: float
    share_of_others: float

    def __str__(self) -> str:
        return (
            f"{self.share_of_class:.0%} of the pictures of {self.label!r} {self.rule}, "
            f"against {self.share_of_others:.0%} of the others"
        )


@dataclass(frozen=True)
class _Property:
    name: str
    # Each picture's bin.
    bins: np.ndarray
    # Whether a rule is a range of bins, or else any set of them.
    ordered: bool
    # The rule in words, from the rows that it catches.
    describe: Callable[[np.ndarray], str]


def find_shortcuts(
    labels: np.ndarray, brightness: np.ndarray, sizes: np.ndarray | None = None, formats: np.ndarray | None = None
) -> list[Shortcut]:
    """The clearest first. `sizes` has a row of width and height for each picture."""
    names, codes = np.unique(labels, return_inverse=True)
    properties = _properties(brightness, sizes, formats)
    found = []
    for candidate in properties:
        totals = np.bincount(candidate.bins)
        # Of two classes, each is the other's rest, and so one shortcut would be told twice.
        for code in range(len(names)) if len(names) > 2 else range(len(names) - 1):
            members = codes == code
            own = np.bincount(candidate.bins[members], minlength=len(totals))
            others = totals - own
            excess = own / own.sum() - others / others.sum()
            chosen = _best_range(excess) if candidate.ordered else excess > 0
            if excess[chosen].sum() < _LEAST_SEPARATION:
                continue
            rules = len(totals) * (len(totals) + 1) / 2 if candidate.ordered else 2.0 ** len(totals)
            chance = _chance_of_overlap(len(codes), own.sum(), totals[chosen].sum(), own[chosen].sum())
            if chance * rules * len(names) * len(properties) < _FALSE_ALARMS:
                rule = candidate.describe(chosen[candidate.bins])
                shares = float(own[chosen].sum() / own.sum()), float(others[chosen].sum() / others.sum())
                found.append(Shortcut(str(names[code]), candidate.name, rule, *shares))
    return sorted(found, key=lambda shortcut: shortcut.share_of_others - shortcut.share_of_class)


def warn_of_shortcuts(shortcuts: Sequence[Shortcut]) -> None:
    for name in dict.fromkeys(shortcut.property for shortcut in shortcuts):
        alike = [shortcut for shortcut in shortcuts if shortcut.property == name]
        labels = [shortcut.label for shortcut in alike]
        warn(
            "shortcut",
            f"{listing(labels)} can be told by {name} alone: {alike[0]}. A model may learn that in place of the "
            "subject, and still score well. Unless the same will hold in use, collect every class in the same way.",
            property=name,
            labels=labels,
        )


def _properties(brightness: np.ndarray, sizes: np.ndarray | None, formats: np.ndarray | None) -> list[_Property]:
    def brightness_rule(rows: np.ndarray) -> str:
        return f"have a mean brightness of {_span(100 * brightness[rows] / 255, '{:.0f}%')}"

    properties = [_Property("brightness", _binned(np.rint(brightness)), True, brightness_rule)]
    if sizes is not None:
        areas, ratios = sizes.prod(axis=1, dtype=float), np.round(sizes[:, 0] / sizes[:, 1], 2)

        def size_rule(rows: np.ndarray) -> str:
            ends = [sizes[rows][pick(areas[rows])] for pick in (np.argmin, np.argmax)]
            return f"measure {' to '.join(dict.fromkeys(f'{width}×{height}' for width, height in ends))} pixels"

        def shape_rule(rows: np.ndarray) -> str:
            return f"are {_span(ratios[rows], '{:.2f}')} times as wide as they are high"

        properties.append(_Property("size", _binned(areas), True, size_rule))
        properties.append(_Property("shape", _binned(ratios), True, shape_rule))
    if formats is not None:

        def format_rule(rows: np.ndarray) -> str:
            return f"are {' or '.join(np.unique(formats[rows]))} files"

        properties.append(_Property("format", np.unique(formats, return_inverse=True)[1], False, format_rule))
    return properties


def _binned(values: np.ndarray) -> np.ndarray:
    """Ordered bins of about equal counts. Equal values share a bin, and a frequent value has one to itself."""
    distinct, bins, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) <= _MOST_BINS:
        return bins
    middles = np.cumsum(counts) - counts / 2
    return np.unique((middles * _MOST_BINS / len(values)).astype(int), return_inverse=True)[1][bins]


def _best_range(excess: np.ndarray) -> np.ndarray:
    """The run of bins with the largest sum."""
    sums = np.concatenate([[0], np.cumsum(excess)])
    stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
    start = int(np.argmin(sums[: stop + 1]))
    places = np.arange(len(excess))
    return (start <= places) & (places < stop)


def _chance_of_overlap(total: int, members: int, caught: int, both: int) -> float:
    """That a rule which catches pictures at random gets `both` or more of a class: Fisher's exact test."""

    def log_choose(n: int, k: int | np.ndarray) -> np.ndarray:
        return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)

    overlaps = np.arange(both, min(members, caught) + 1)
    ways = log_choose(members, overlaps) + log_choose(total - members, caught - overlaps)
    return float(np.exp(ways - log_choose(total, caught)).sum())


def _span(values: np.ndarray, template: str) -> str:
    return " to ".join(dict.fromkeys(template.format(end) for end in (values.min(), values.max())))

"""Class names, made to agree between sets."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, unknown_name, warn
from thetakit.data.columns import unify_labels
from thetakit.data.dataset import Dataset


def is_multilabel(targets: np.ndarray) -> bool:
    return any(isinstance(target, tuple) for target in targets)


def names_in(targets: np.ndarray) -> list[str]:
    return sorted({name for target in pd.unique(targets) for name in _as_tuple(target)})


def respelt(targets: np.ndarray, known: Iterable[str], letter_case: str | None = None) -> np.ndarray:
    """The names as training spelt them, so that test/Cat is the class of train/cat."""
    known = list(known)
    spelling = unify_labels(names_in(targets), known, letter_case=letter_case)
    spelling |= renumbered(spelling, known)
    if spelling and not set(spelling.values()) & set(known):
        raise InputError(
            f"None of the held-out classes ({listing(spelling)}) is a training class ({listing(known)}). "
            "Use the same class names in both."
        )
    renamed = (tuple(map(spelling.get, item)) if isinstance(item, tuple) else spelling[item] for item in targets)
    return np.fromiter(renamed, object, len(targets))


def renumbered(labels: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """The known class for each number that differs from it in leading zeros alone: 7 for 07, unless either has both."""
    held, trained = (_by_number(names) for names in (labels, known))
    pairs = [held[number] + trained[number] for number in held.keys() & trained]
    return {pair[0]: pair[1] for pair in pairs if len(pair) == 2 and pair[0] != pair[1]}


def known_class(name: object, classes: Iterable[str]) -> str:
    """The class that a person means by `name`."""
    return known_label(name, classes, "class")


def known_label(name: object, labels: Iterable[str], what: str) -> str:
    """The label that a person means by `name`, in whatever letter case if that leaves no doubt."""
    labels = list(labels)
    label = (
        name if isinstance(name, str) and name in labels else unify_labels([name], labels, letter_case="ignore")[name]
    )
    if label not in labels:
        raise unknown_name(what, name, labels)
    return label


def with_label_matrix(dataset: Dataset, names: list[str]) -> Dataset:
    """The data with one boolean column a name as its targets.

    Labels that are not among `names` get further columns, so that the scores count them as missed.
    """
    if unseen := sorted(set(names_in(dataset.y)) - set(names)):
        warn("unseen-class", f"The labels {listing(unseen)} do not occur in training, and count as missed.")
    names = [*names, *unseen]
    column_of = {name: column for column, name in enumerate(names)}
    matrix = np.zeros((len(dataset), len(names)), bool)
    for row, target in enumerate(dataset.y):
        matrix[row, [column_of[name] for name in _as_tuple(target)]] = True
    return replace(dataset, targets=matrix, label_names=np.array(names, object))


def _by_number(labels: Iterable[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for label in filter(str.isdecimal, labels):
        spellings[label.lstrip("0")].append(label)
    return spellings


def _as_tuple(target: str | tuple[str, ...]) -> tuple[str, ...]:
    return target if isinstance(target, tuple) else (target,)

"""Class names of images, made to agree between sets."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, unknown_name, warn
from thetakit.data.columns import fold
from thetakit.data.dataset import Dataset


def is_multilabel(targets: np.ndarray) -> bool:
    return any(isinstance(target, tuple) for target in targets)


def names_in(targets: np.ndarray) -> list[str]:
    return sorted({name for target in pd.unique(targets) for name in _as_tuple(target)})


def respelt(targets: np.ndarray, known: Iterable[str]) -> np.ndarray:
    """Names that differ from exactly one known name by case or spacing, such as test/Cat beside train/cat, as that."""
    known = list(known)
    matches = defaultdict(list)
    for name in known:
        matches[fold(name)].append(name)
    spelling = {name: same[0] if len(same := matches[fold(name)]) == 1 else name for name in names_in(targets)}
    if spelling and not set(spelling.values()) & set(known):
        raise InputError(
            f"None of the held-out classes ({listing(spelling)}) is a training class ({listing(known)}). "
            "Use the same class names in both."
        )
    renamed = (tuple(map(spelling.get, item)) if isinstance(item, tuple) else spelling[item] for item in targets)
    return np.fromiter(renamed, object, len(targets))


def known_class(name: str, classes: Iterable[str]) -> str:
    """The class that a person means by `name`."""
    classes = list(classes)
    for candidate in [name] * (name in classes) + [other for other in classes if fold(other) == fold(name)]:
        return candidate
    raise unknown_name("class", name, classes)


def with_label_matrix(dataset: Dataset, names: list[str]) -> Dataset:
    """The data with one boolean column a name as its targets."""
    if unseen := sorted(set(names_in(dataset.y)) - set(names)):
        warn("unseen-class", f"The labels {listing(unseen)} do not occur in training, and are left out of the scores.")
    column_of = {name: column for column, name in enumerate(names)}
    matrix = np.zeros((len(dataset), len(names)), bool)
    for row, target in enumerate(dataset.y):
        matrix[row, [column_of[name] for name in _as_tuple(target) if name in column_of]] = True
    return replace(dataset, targets=matrix, label_names=np.array(names, object))


def _as_tuple(target: str | tuple[str, ...]) -> tuple[str, ...]:
    return target if isinstance(target, tuple) else (target,)

"""Cross-validation folds from scikit-learn's splitters."""

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, TimeSeriesSplit

from thetakit.core.errors import InputError
from thetakit.core.seeds import generator
from thetakit.data.dataset import Dataset

# Rows to train on, and rows to score.
Fold = tuple[np.ndarray, np.ndarray]

# The group splitters balance folds with a Python loop over groups; past this many, chance balances them as well.
_MOST_BALANCED_GROUPS = 2000


def make_folds(dataset: Dataset, units: np.ndarray, *, stratify: bool, k: int, repeats: int, seed: int) -> list[Fold]:
    """`repeats` reshuffled rounds of `k` folds that keep each unit whole; in order of time if the data has times."""
    if dataset.times is not None:
        return _forward_folds(dataset.times, k, repeats)
    unit_of_row = pd.factorize(units)[0]
    first_rows = np.unique(unit_of_row, return_index=True)[1]
    if len(first_rows) < k:
        raise InputError(f"{k} folds need {k} separate samples or groups; there are {len(first_rows)}. Lower --cv.")
    strata = np.zeros(len(dataset), int)
    if stratify:
        strata, classes = pd.factorize(dataset.y)
        members = pd.Series(unit_of_row).groupby(strata).nunique()
        if members.min() < k:
            raise InputError(
                f"The class {str(classes[members.idxmin()])!r} has {members.min()} separate training samples or "
                f"groups, fewer than the {k} folds. Lower --cv, or add samples of it."
            )
    folds = []
    for repeat in range(repeats):
        state = int(generator(seed, "folds", repeat).integers(2**31))
        if len(first_rows) < len(dataset) and len(first_rows) <= _MOST_BALANCED_GROUPS:
            splitter = (StratifiedGroupKFold if stratify else GroupKFold)(k, shuffle=True, random_state=state)
            folds += list(splitter.split(strata, strata, unit_of_row))
        else:
            splitter = (StratifiedKFold if stratify else KFold)(k, shuffle=True, random_state=state)
            folds += [_by_unit(unit_of_row, *fold) for fold in splitter.split(first_rows, strata[first_rows])]
    return folds


def _forward_folds(times: np.ndarray, k: int, repeats: int) -> list[Fold]:
    if repeats > 1:
        raise InputError("Folds that follow time cannot be reshuffled. Leave out --repeats.")
    moments, moment_of_row = np.unique(times, return_inverse=True)
    if len(moments) <= k:
        raise InputError(f"{k} folds by time need {k + 1} different times; there are {len(moments)}. Lower --cv.")
    return [_by_unit(moment_of_row, *fold) for fold in TimeSeriesSplit(k).split(moments)]


def _by_unit(unit_of_row: np.ndarray, train_units: np.ndarray, held_units: np.ndarray) -> Fold:
    return np.flatnonzero(np.isin(unit_of_row, train_units)), np.flatnonzero(np.isin(unit_of_row, held_units))

"""Setting test and validation samples aside, and keeping out of training whatever would leak into them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.data.dataset import TEST, TRAIN, VALIDATION, Dataset
from thetakit.data.split import Split, Splitter, default_validation_fraction

MAX_CLASSES = 5000
_NO_ROWS = np.empty(0, np.intp)


def set_test_aside(dataset: Dataset, splitter: Splitter, fraction: float | None, usual: float) -> Split:
    """The test set that the data came with, or else a drawn one. All other samples train, for now."""
    parts = _parts(dataset)
    test = np.flatnonzero(parts == TEST)
    if len(test) and fraction:
        raise InputError("The data has its own test set, so --test-fraction cannot apply. Leave it out.")
    if is_drawn := not len(test) and fraction != 0:
        pool = np.flatnonzero(parts == TRAIN)
        test = splitter.hold_out(pool, fraction or usual, "test")[1]
        if len(pool) and not len(test):
            if splitter.strata is not None:
                _check_classes(splitter.strata[pool])
            raise InputError(_too_few(pool, splitter))
    others = np.setdiff1d(np.arange(len(dataset)), test, assume_unique=True)
    if not (parts[others] == TRAIN).any():
        raise InputError("There is nothing to train on: every sample belongs to the test or validation set.")
    if is_drawn:
        others = splitter.before(others, test)
        _warn_of_untested_classes(splitter, others, test)
    development = _without_leaks(dataset, splitter, others, test, "test")
    if splitter.strata is not None:
        _check_classes(splitter.strata[development])
    return Split(splitter, development, _NO_ROWS, test, development)


def set_validation_aside(
    dataset: Dataset, split: Split, fraction: float | None, usual: float | None, *, needed: bool
) -> Split:
    """The validation set that the data came with, or else a drawn one. One that nothing would use is trained on."""
    rows, given = split.development, _parts(dataset)[split.development] == VALIDATION
    if given.any() and fraction:
        raise InputError("The data has its own validation set, so --validation-fraction cannot apply. Leave it out.")
    if fraction == 0 or not (needed or fraction):
        return split
    if given.any():
        validation = rows[given]
    else:
        share = fraction or usual or default_validation_fraction(len(rows))
        validation = split.splitter.hold_out(rows, share, "validation")[1]
    others = np.setdiff1d(rows, validation, assume_unique=True)
    train = _without_leaks(dataset, split.splitter, others, validation, "validation")
    if (strata := split.splitter.strata) is not None:
        _check_classes(strata[train])
        if unseen := sorted(set(strata[validation]) - set(strata[train])):
            message = f"Only validation samples have {listing(unseen)}, so the model cannot learn to predict that."
            warn("unseen-class", f"{message} Check the spelling, or add examples to the training data.")
    return replace(split, train=train, validation=validation)


def _parts(dataset: Dataset) -> np.ndarray:
    return np.full(len(dataset), TRAIN) if dataset.parts is None else dataset.parts


def _without_leaks(dataset: Dataset, splitter: Splitter, rows: np.ndarray, held: np.ndarray, side: str) -> np.ndarray:
    """`rows` without the copies of `held` samples, and without the other samples of their groups."""
    if not len(held):
        return rows
    if (copies := splitter.copies) is not None and (copied := np.isin(copies[held], copies[rows])).any():
        kept, ids = splitter.without_copies_of(rows, held), dataset.ids[held[copied]]
        warn(
            "leak" if side == "test" else "validation-leak",
            f"{copied.sum():,} of {len(held):,} {side} samples are also in the training data: {listing(ids, 3)}. "
            f"Their {len(rows) - len(kept):,} copies there were left out, so that the score does not profit from them.",
            ids=ids.tolist(),
            left_out=len(rows) - len(kept),
        )
        if not len(rows := kept):
            raise InputError(
                f"Every training sample is a copy of a {side} sample, so nothing is left to train on. "
                f"Give {side} data that the training data does not hold."
            )
    if (groups := splitter.groups) is not None and (shared := pd.Index(groups[held]).isin(groups[rows])).any():
        kept = rows[~pd.Index(groups[rows]).isin(groups[held])]
        warn(
            "group-leak",
            f"{shared.sum():,} {side} samples share a group with training samples: "
            f"{listing(dataset.ids[held[shared]], 3)}. The {len(rows) - len(kept):,} training samples of those groups "
            "were left out, so that the score holds for new groups.",
            ids=dataset.ids[held[shared]].tolist(),
            left_out=len(rows) - len(kept),
        )
        if not len(rows := kept):
            raise InputError(
                f"Every group of the training data is in the {side} data too, so nothing is left to train on. "
                "Test on other groups, or give --group none if the model is meant for these same groups."
            )
    return rows


def _too_few(rows: np.ndarray, splitter: Splitter) -> str:
    """Why no test set can be drawn."""
    others = "give --test, or train on them all with --test-fraction 0"
    if splitter.times is not None and splitter.groups is not None:
        return (
            "With groups, --time tests on those that begin last, and these all begin together. To score on new groups, "
            "leave out --time. To score on later samples of the same ones, give --group none."
        )
    if splitter.times is not None:
        return f"The samples have too few different times to set any aside for testing. Add more, {others}."
    strata = np.zeros(len(rows)) if splitter.strata is None else splitter.strata[rows]
    units = pd.Series(splitter.units[rows]).groupby(strata)
    most, each = units.nunique().max(), "" if splitter.strata is None else " a class"
    if most == units.size().max():
        return (
            f"With at most {most} sample(s){each}, there are too few to set any aside for testing. Add more, {others}."
        )
    tied = "sets of copies or related samples, such as frames of one scene"
    if splitter.groups is not None:
        tied, others = "groups", f"mix the groups with --group none, {others}"
    return (
        f"The samples fall into {tied}: at most {most}{each}. That is too few to set one aside for testing, and a "
        f"test within them would only show that the model knows them again. Add other ones, {others}."
    )


def _warn_of_untested_classes(splitter: Splitter, rows: np.ndarray, test: np.ndarray) -> None:
    if splitter.strata is None or splitter.times is not None:
        return
    if untested := sorted(set(pd.unique(splitter.strata[rows])) - set(pd.unique(splitter.strata[test]))):
        warn(
            "untested-class",
            f"No test sample is of {listing(untested)}, so the scores say nothing of how well that is recognised. "
            "A class needs three samples that are neither copies, related, nor of one group.",
            classes=untested,
        )


def _check_classes(targets: np.ndarray) -> None:
    classes = pd.unique(targets)
    if len(classes) < 2:
        raise InputError(
            f"The training data has only one class, {listing(classes)}, so there is nothing to tell apart. "
            "Add samples of another class."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{len(classes):,} classes are past the limit of {MAX_CLASSES:,}. Are the labels ids?")

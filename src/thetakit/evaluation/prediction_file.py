"""A table of true values and predictions, written by any tool."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.columns import cell_error, label_key, label_text, number_format, parse_numbers, to_labels, to_numbers
from thetakit.data.label_lists import read_labels
from thetakit.data.labels import is_multilabel, known_class, names_in, renumbered
from thetakit.io.tabular.cells import find_column
from thetakit.metrics import roc_auc
from thetakit.metrics.statistics import conventional_positive, opposite

MAX_CLASSES = 5000
# Whole numbers with more values than this are quantities, unless this share of them is predicted exactly.
_MOST_NUMBERED_CLASSES, _LEAST_EXACT = 20, 0.3
_MOST_OUT_OF_ORDER = 0.02


@dataclass(frozen=True)
class Columns:
    """Each is named after its flag."""

    truth: str
    prediction: str | None
    scores: list[str]
    weight: str | None


@dataclass(frozen=True, eq=False)
class PredictionFile:
    task: str
    truth: np.ndarray
    predicted: np.ndarray
    # N×C, with the names of its columns.
    scores: np.ndarray | None = None
    classes: np.ndarray | None = None
    positive: str | None = None


def read_predictions(cells: pd.DataFrame, columns: Columns, task: str | None, positive: object) -> PredictionFile:
    truth, scores = cells[find_column(cells, columns.truth)], [cells[find_column(cells, n)] for n in columns.scores]
    predicted = None if columns.prediction is None else cells[find_column(cells, columns.prediction)]
    if predicted is None and not scores:
        raise InputError("Name the column of predictions with --prediction, or of probabilities with --score.")
    if any(column is not None and column.name == truth.name for column in (predicted, *scores)):
        raise InputError(f"{truth.name!r} is given as the truth and as a prediction of it. Name two different columns.")
    of_classes = bool(scores) or positive is not None
    if task == "regression" and of_classes:
        raise InputError("--score and --positive apply to classes, not to --task regression. Leave them out.")
    if predicted is not None and (task == "regression" or (not (task or of_classes) and _quantities(truth, predicted))):
        return _numbers(truth, predicted)

    given = [truth] if predicted is None else [truth, predicted]
    # Read as one column, so that a class has one spelling in both.
    together = pd.concat([column.astype(object) for column in given], ignore_index=True)
    together.name = " and ".join(str(column.name) for column in given)
    labels = read_labels(together, multilabel=None if task is None else task == "multilabel")
    multilabel = task == "multilabel" or is_multilabel(labels[:1])
    for column in () if multilabel else given:
        if (missing := np.asarray(to_labels(column).isna())).any():
            raise cell_error(column, int(missing.argmax()), "has no class. Fill it in or remove the row.")
    true, said = labels[: len(cells)], None if predicted is None else labels[len(cells) :]
    if said is not None and not multilabel and (padded := renumbered(names_in(said), names_in(true))):
        said[:] = [padded.get(name, name) for name in said]
    names = names_in(labels)
    if said is not None:
        _check_names(given, names_in(true), names_in(said))
    by_class = _by_class(scores, names) if scores else _found_by_name(cells, names if said is None else names_in(said))
    by_class = _respelt(by_class, names)
    names = sorted({*names, *by_class})
    if len(names) == len(scores) == 1 and not multilabel:
        names = sorted([*names, opposite(names[0])])
    if len(names) > MAX_CLASSES:
        raise InputError(f"{len(names):,} classes are past the limit of {MAX_CLASSES:,}. Is this --task regression?")
    if multilabel:
        if positive is not None:
            raise InputError(
                "--positive picks one of several classes, and here a row has several labels. Leave it out."
            )
        return _several_labels(true, said, names, by_class, bool(scores))
    chosen = None if positive is None else known_class(label_text(positive), names)
    if len(scores) == 1:
        return _one_score(true, said, names, scores[0], next(iter(by_class), chosen), chosen)
    if not by_class:
        assert said is not None
        return PredictionFile("classification", true, said, None, np.array(names, object), chosen)
    classes, matrix = _matrix(by_class, [] if said is None else names_in(said))
    said = classes[matrix.argmax(axis=1)] if said is None else said
    return PredictionFile("classification", true, said, matrix, classes, chosen)


def read_weights(cells: pd.DataFrame, columns: Columns) -> np.ndarray | None:
    if columns.weight is None:
        return None
    column = cells[find_column(cells, columns.weight)]
    weights = to_numbers(column, allow_missing=False)
    if weights.min() < 0:
        raise cell_error(column, int((weights < 0).argmax()), "is a negative weight. Correct it or remove the row.")
    return weights


def _numbers(truth: pd.Series, predicted: pd.Series) -> PredictionFile:
    # The predictions may be in another unit than the truth.
    written = number_format(truth)
    in_units = written.unit or number_format(predicted).unit
    both = [
        to_numbers(truth, allow_missing=False),
        to_numbers(predicted, written if in_units else None, allow_missing=False),
    ]
    if np.count_nonzero(both[0][:-1]) > 2 and all(np.isclose(one[-1], one[:-1].sum(), 1e-4, 0) for one in both):
        raise cell_error(truth, len(truth) - 1, "is the total of the rows above. Remove the row.")
    return PredictionFile("regression", both[0], both[1])


def _quantities(truth: pd.Series, predicted: pd.Series) -> bool:
    (true, _), (said, _) = parse_numbers(truth), parse_numbers(predicted)
    # A stray word among numbers is a bad cell, to be named later, and no class.
    if min(np.isfinite(true).mean(), np.isfinite(said).mean()) <= 0.5:
        return False
    values, guesses = (np.unique(numbers[np.isfinite(numbers)]) for numbers in (true, said))
    if (values % 1).any():
        quantities = len(values) > _MOST_NUMBERED_CLASSES or not np.isin(guesses, values).all()
    elif (guesses % 1).any():
        if len(values) <= 2:
            raise InputError(
                f"{truth.name!r} holds classes and {predicted.name!r} holds scores. "
                f"Give --score {predicted.name} in place of --prediction, or add --task regression."
            )
        return True
    else:
        quantities = len(values) > _MOST_NUMBERED_CLASSES and np.mean(true == said) < _LEAST_EXACT
    reading, other = ("quantities", "classification") if quantities else ("classes", "regression")
    if len(values) > 2:
        say(f"Reading the {len(values):,} values of {truth.name!r} as {reading}; --task {other} changes that.")
    return bool(quantities)


def _check_names(columns: list[pd.Series], true: list[str], said: list[str]) -> None:
    if len(true) > 1 and said and not set(true) & set(said):
        if set(map(_key, true)) & set(map(_key, said)):
            raise InputError(
                f"{columns[0].name!r} and {columns[1].name!r} spell their classes in different letter case, as in "
                f"{true[0]!r} and {said[0]!r}. If they mean the same, add --letter-case ignore."
            )
        raise InputError(
            f"{columns[0].name!r} holds {listing(true, 4)} and {columns[1].name!r} holds {listing(said, 4)}, so no "
            "prediction could be right. Use the same class names in both, and give probabilities to --score."
        )


def _key(label: object) -> str:
    # The apostrophe is what keeps a spreadsheet from running a label.
    return label_key(label_text(label).removeprefix("'"))


def _class_named(text: str, names: list[str]) -> str | None:
    """The one class that a column's name stands for."""
    bare = text.removeprefix("'")
    if exact := [name for name in (text, bare) if name in names]:
        return exact[0]
    alike = [name for name in names if _key(name) == _key(text)]
    return alike[0] if len(alike) == 1 else None


def _respelt(by_class: dict[str, pd.Series], names: list[str]) -> dict[str, pd.Series]:
    # Beside p_A, the column p_a is that of another class, though no row may have it.
    spellings = {title: _class_named(title, names) or title for title in by_class}
    return {title if name in by_class else name: by_class[title] for title, name in spellings.items()}


def _found_by_name(cells: pd.DataFrame, predicted: list[str]) -> dict[str, pd.Series]:
    """The columns p_<class>, as thetakit writes them, if every predicted class has one."""
    found = {name[2:]: cells[name] for name in cells.columns if name.lower().startswith("p_")}
    return found if len(found) > 1 and set(map(_key, predicted)) <= set(map(_key, found)) else {}


def _by_class(scores: list[pd.Series], names: list[str]) -> dict[str, pd.Series]:
    """The score columns by the class that each is named after, as in cat, p_cat or "score cat"."""
    found: dict[str, pd.Series] = {}
    for column in scores:
        title = str(column.name)
        endings = [title, *(title[at + 1 :] for at, letter in enumerate(title) if letter in "_ .:")]
        name = next((name for ending in endings if (name := _class_named(ending, names)) is not None), None)
        if len(scores) > 1 and (name is None or name in found):
            raise InputError(
                f"--score {title} is not named after a class of its own among {listing(names)}. Call it p_<class>."
            )
        if name is not None:
            found[name] = column
    return found


def _matrix(by_class: dict[str, pd.Series], needed: list[str]) -> tuple[np.ndarray, np.ndarray]:
    if missing := [name for name in needed if name not in by_class]:
        raise InputError(
            f"There is no score for {listing(missing)}. Give --score once a class, or call them p_<class>."
        )
    classes = sorted(by_class)
    matrix = np.column_stack([to_numbers(by_class[name], allow_missing=False) for name in classes])
    return np.array(classes, object), matrix


def _several_labels(
    true: np.ndarray, said: np.ndarray | None, names: list[str], by_class: dict[str, pd.Series], asked: bool
) -> PredictionFile:
    def marks(lists: np.ndarray) -> np.ndarray:
        column_of, matrix = {name: at for at, name in enumerate(names)}, np.zeros((len(lists), len(names)), bool)
        for row, labels in enumerate(lists):
            matrix[row, [column_of[label] for label in labels]] = True
        return matrix

    scores = _matrix(by_class, names)[1] if by_class or asked else None
    predicted = _from_half(np.asarray(scores)) if said is None else marks(said)
    return PredictionFile("multilabel", marks(true), predicted, scores, np.array(names, object))


def _from_half(scores: np.ndarray) -> np.ndarray:
    if scores.min() < 0 or scores.max() > 1:
        raise InputError(
            "The scores are not probabilities, so they imply no class. Name that column with --prediction."
        )
    say("Without --prediction, a probability from 0.5 up counts as predicted.")
    return scores >= 0.5


def _one_score(
    true: np.ndarray,
    said: np.ndarray | None,
    names: list[str],
    column: pd.Series,
    owner: str | None,
    positive: str | None,
) -> PredictionFile:
    """Two classes and the score of one of them, the `owner`."""
    if len(names) != 2:
        raise InputError(
            f"One --score column serves two classes, and there are {len(names)}: {listing(names)}. "
            "Give --score once a class, or call the columns p_<class> and leave it out."
        )
    values, classes = to_numbers(column, allow_missing=False), np.array(names, object)
    probable = values.min() >= 0 and values.max() <= 1
    # The chance that a row predicted as the second class outscores one predicted as the first.
    second = None if said is None or len(set(said)) < 2 else roc_auc(said == names[1], values)
    if second is not None and probable and values.min() >= 0.5 and 0 < second < 1:
        message = f"{column.name!r} is never below 0.5 whichever class is predicted, so it was read as the confidence"
        warn("score-is-confidence", f"{message} of the predicted class.")
        owner, values, second = names[1], np.where(said == names[1], values, 1 - values), 1.0
    else:
        # Where the predictions follow from the scores, they show whose score it is better than any convention.
        follows = second is not None and min(second, 1 - second) <= _MOST_OUT_OF_ORDER
        if owner is None and not follows and (code := conventional_positive(names)) is not None:
            owner = names[code]
        if owner is None and second in (None, 0.5):
            raise InputError(f"Is {column.name!r} the score of {names[0]!r} or {names[1]!r}? Name it with --positive.")
        owner = owner or names[bool(second is not None and second > 0.5)]
        positive = positive or (owner if conventional_positive(names) is None else None)
        say(f"Reading {column.name!r} as the score of {owner!r}.")
    if second is not None and (second < 0.5 if owner == names[1] else second > 0.5):
        other = names[owner == names[0]]
        raise InputError(
            f"{column.name!r} would be the score of {owner!r}, yet it is lower where {owner!r} is predicted. If it is "
            f"that of {other!r}, call the column p_{other}. To score it as it is, leave out --prediction."
        )
    pair = [1 - values if probable else -values, values]
    if said is None:
        said = np.where(_from_half(values), owner, names[owner == names[0]]).astype(object)
    scores = np.column_stack(pair if owner == names[1] else pair[::-1])
    return PredictionFile("classification", true, said, scores, classes, positive)

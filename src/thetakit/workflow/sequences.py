"""Sequences and short texts: from files to a run, and from a run to predictions and scores."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from thetakit import catalog
from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.data.dataset import TEST, TRAIN, Dataset, with_test_set
from thetakit.data.fingerprint import sample_digests
from thetakit.data.labels import known_class, names_in, respelt
from thetakit.data.sequences import is_text
from thetakit.io.sequences.layouts import read_sequences
from thetakit.io.sequences.table import Roles
from thetakit.runs.folder import SavedRun
from thetakit.workflow.held_out import confidence, held_out_predictions, prediction_table
from thetakit.workflow.options import TrainOptions
from thetakit.workflow.run import Run, predictions_of, score_dataset
from thetakit.workflow.saving import train_and_save
from thetakit.workflow.training import Job, fit_and_score

_MOST_MISTAKES, _MOST_CHARACTERS = 15, 200


def train_sequences(
    data: Any,
    *,
    target: str | None = None,
    id: str | None = None,
    time: str | None = None,
    text: str | None = None,
    drop: str | Sequence[str] = (),
    group: str | None = None,
    positive: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    **options: Any,
) -> Run:
    """Train a recurrent classifier, score it on held-out sequences, and save the run with its report.

    `data` is what `thetakit train sequences` takes, a DataFrame, or a pair (sequences, labels).
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    """
    chosen = TrainOptions(**options)
    model = "gru" if chosen.model == "auto" else chosen.model
    estimator = catalog.build("sequences", model, "classification", chosen.settings)
    given = Roles(target, id, time, text, group, (drop,) if isinstance(drop, str) else tuple(drop))

    def train() -> SavedRun:
        dataset, roles = read_sequences(data, given, encoding=encoding, sheet=sheet)
        names = names_in(dataset.y if dataset.parts is None else dataset.y[dataset.parts == TRAIN])
        say(f"Read {_description(dataset)} in {len(names):,} classes.")
        if chosen.test is not None:
            test = _held_out(chosen.test, roles, names, encoding, sheet)
            _check_alike(dataset, test, chosen.test)
            if dataset.groups is not None and test.groups is None:
                raise InputError("With --group, --test must be a table that has the same column. Give one.")
            dataset = with_test_set(dataset, test)
        detected = None if positive is None else known_class(str(positive), names)
        copies = pd.factorize(sample_digests(dataset.inputs))[0]
        preprocessing = {"roles": asdict(roles)}
        job = Job("sequences", "classification", model, estimator, dataset, preprocessing, None, copies, detected)
        trained = fit_and_score(job, chosen)
        trained.run.record["steps"] = trained.estimator.steps_
        _add_mistakes(trained.run, dataset.take(trained.split.test))
        return trained.run

    return train_and_save(data, chosen, train)


def predict(
    run: Run, data: Any, *, min_confidence: float | None = None, encoding: str | None = None, sheet: str | None = None
) -> pd.DataFrame:
    dataset, _ = read_sequences(data, _roles(run), trained=True, labelled=False, encoding=encoding, sheet=sheet)
    return prediction_table(dataset.ids, predictions_of(run, dataset), min_confidence)


def evaluate(run: Run, data: Any, *, encoding: str | None = None, sheet: str | None = None) -> SavedRun:
    """Score the test part of `data` if it has one, else all of it."""
    dataset = _held_out(data, replace(_roles(run), group=None), list(run.estimator.classes_), encoding, sheet)
    scored = score_dataset(run, dataset)
    _add_mistakes(scored, dataset)
    return scored


def _roles(run: Run) -> Roles:
    saved = run._saved.record["preprocessing"]["roles"]
    return Roles(**saved | {name: tuple(saved[name]) for name in ("drop", "channels")})


def _held_out(data: Any, roles: Roles, names: list[str], encoding: str | None, sheet: str | None) -> Dataset:
    dataset, _ = read_sequences(data, roles, trained=True, encoding=encoding, sheet=sheet)
    if dataset.parts is not None and (dataset.parts == TEST).any():
        dataset = dataset.take(np.flatnonzero(dataset.parts == TEST))
    return replace(dataset, targets=respelt(dataset.y, names))


def _check_alike(dataset: Dataset, test: Dataset, source: Any) -> None:
    if _content(dataset) != _content(test):
        raise InputError(
            f"{source if isinstance(source, str) else 'The test data'} has {_content(test)} where the training data "
            f"has {_content(dataset)}. Give both the same channels."
        )


def _content(dataset: Dataset) -> str:
    return "text" if is_text(dataset.inputs) else f"{dataset.inputs[0].shape[1]:,} channel(s)"


def _description(dataset: Dataset) -> str:
    lengths = [len(sequence) for sequence in dataset.inputs]
    span = f"{min(lengths):,}" + f" to {max(lengths):,}" * (max(lengths) > min(lengths))
    if is_text(dataset.inputs):
        return f"{len(dataset):,} texts of {span} characters"
    return f"{len(dataset):,} sequences of {span} steps and {_content(dataset)}"


def _add_mistakes(run: SavedRun, test: Dataset) -> None:
    if not len(test):
        return
    predictions = held_out_predictions(run)
    wrong, sureness = np.flatnonzero(predictions.predicted != test.y), confidence(predictions)
    shown = wrong[np.argsort(-sureness[wrong], kind="stable")[:_MOST_MISTAKES]]
    text = is_text(test.inputs)
    run.evidence["mistakes"] = {
        "count": len(wrong),
        "rows": shown,
        "confidence": sureness[shown],
        "content": [item[:_MOST_CHARACTERS] if text else f"{len(item):,} steps" for item in test.inputs[shown]],
    }

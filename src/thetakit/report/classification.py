"""Sections on which classes a model gets right, for any data kind."""

import numpy as np
import pandas as pd

from thetakit.core.wording import metric_value
from thetakit.evaluation.predictions import HeldOut
from thetakit.evaluation.scores import Scores
from thetakit.report.blocks import Matrix, Section, Table, Text

_MOST_CLASSES_DRAWN = 120


def confusion(test: HeldOut | None) -> Section:
    if test is None or test.predictions.classes is None or test.truth.ndim != 1:
        return Section("Confusion matrix", [])
    codes, labels = pd.factorize(np.concatenate([test.truth, test.predictions.predicted]), sort=True)
    truth, predicted = np.split(codes, 2)
    wrong = truth != predicted
    involved = np.bincount(np.concatenate([truth[wrong], predicted[wrong]]), minlength=len(labels))
    shown = np.sort(np.argsort(-involved, kind="stable")[:_MOST_CLASSES_DRAWN])
    place = np.full(len(labels), len(shown))
    place[shown] = np.arange(len(shown))
    counts = np.zeros((len(shown) + 1, len(shown) + 1), int)
    np.add.at(counts, (place[truth], place[predicted]), 1)
    note = "Rows are true classes and columns predicted ones. Blue is right, orange wrong; darker is more of its row."
    if len(shown) < len(labels):
        note += f" Shown: the {len(shown)} of {len(labels):,} classes with the most mistakes."
    matrix = Matrix([str(label) for label in labels[shown]], counts[:-1, :-1].tolist(), counts[:-1].sum(1).tolist())
    return Section("Confusion matrix", [Text(note), matrix])


def per_class(scores: Scores | None) -> Section:
    if scores is None or not scores.per_class:
        return Section("Each class", [])
    rows = []
    for entry in sorted(scores.per_class, key=lambda entry: np.inf if entry.f1.value is None else entry.f1.value):
        row = [entry.label, f"{entry.support:,.0f}"]
        for name, estimate in (("precision", entry.precision), ("recall", entry.recall), ("f1", entry.f1)):
            row += [metric_value(name, estimate.value), "" if estimate.value is None else estimate.interval_text(name)]
        rows.append(row)
    headings = ["Class", "Samples", "Precision", "95% interval", "Recall", "95% interval", "F1", "95% interval"]
    caption = (
        "Weakest first. Precision: of those given this class, the share that have it. Recall: of those that have it, "
        "the share found. Either is undefined where there is nothing to count."
    )
    return Section("Each class", [Table(headings, rows, caption)])

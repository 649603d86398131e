"""Picking the pictures that an image run keeps for its report."""

from collections import Counter
from typing import Any

import numpy as np

from thetakit.data.dataset import Dataset
from thetakit.data.duplicates import sketches
from thetakit.data.split import Split
from thetakit.runs.folder import SavedRun
from thetakit.workflow.held_out import confidence, held_out_predictions, label_text

_MISTAKES_SHOWN = 16
_PAIRS_SHOWN, _PICTURES_A_PAIR = 4, 8
_LEAKS_SHOWN = 12


def add_mistakes(run: SavedRun, test: Dataset) -> None:
    """The most confident mistakes, and examples of the most confused pairs of classes."""
    if not len(test):
        return
    predictions = held_out_predictions(run)
    truth, predicted = (label_text(labels, predictions.classes) for labels in (test.y, predictions.predicted))
    sureness = np.full(len(test), np.nan) if predictions.probabilities is None else confidence(predictions)
    wrong = np.flatnonzero(truth != predicted)
    wrong = wrong[np.argsort(-sureness[wrong], kind="stable")]

    def exhibit(rows: np.ndarray) -> dict[str, Any]:
        columns = {"ids": test.ids, "truth": truth, "predicted": predicted, "confidence": sureness}
        return {name: column[rows] for name, column in {"pixels": test.inputs, **columns}.items()}

    run.evidence["mistakes"] = {**exhibit(wrong[:_MISTAKES_SHOWN]), "count": len(wrong)}
    run.evidence["confused"] = []
    for (true, taken), count in Counter(zip(truth[wrong], predicted[wrong], strict=True)).most_common(_PAIRS_SHOWN):
        rows = wrong[(truth[wrong] == true) & (predicted[wrong] == taken)]
        total = int((truth == true).sum())
        run.evidence["confused"].append({**exhibit(rows[:_PICTURES_A_PAIR]), "count": count, "of": total})


def add_sketches(run: SavedRun, dataset: Dataset, split: Split, copies: np.ndarray | None) -> None:
    """What `evaluate` needs to know a re-encoded or resized training picture again."""
    seen = split.development
    distinct = seen if copies is None else seen[np.unique(copies[seen], return_index=True)[1]]
    run.evidence["sketches"] = sketches(dataset.inputs, distinct)


def add_leaked_pairs(run: SavedRun, dataset: Dataset, split: Split, copies: np.ndarray | None) -> None:
    """Test pictures beside the training pictures that they copy."""
    leaked = run.evidence.get("test", {}).get("leaked")
    if leaked is None or copies is None:
        return
    held, seen = split.test[leaked][:_LEAKS_SHOWN], split.development
    rows = np.array([(row, seen[np.argmax(copies[seen] == copies[row])]) for row in held]).ravel()
    run.evidence["leaks"] = {"pixels": dataset.inputs[rows], "ids": dataset.ids[rows], "count": int(leaked.sum())}

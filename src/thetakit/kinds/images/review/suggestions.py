"""The command `suggest`: the unlabelled pictures whose labels would teach a run most."""

from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.data.dataset import LabelType
from thetakit.evaluation.predictions import Predictions, prediction_table
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.review.inspected import Inspected, readable_batches
from thetakit.kinds.images.review.record import Review
from thetakit.kinds.images.review.selection import most_instructive, uncertainty_of
from thetakit.vision.quality import is_blank, measure_quality

MAX_SUGGESTIONS = 5000
_GLANCE_SIDE = 32
# Without a backbone, pictures are told apart by thumbnails of this side.
_THUMBNAIL_SIDE = 8


def suggest(inspected: Inspected, review: Review, source: ImageSource, label_type: LabelType, n: int) -> pd.DataFrame:
    """The best first. `score` is what a picture adds to those above it, where the first has 1."""
    check_number("-n", n, at_least=1, at_most=MAX_SUGGESTIONS, whole=True)
    tables, vectors, doubts, contrasts, flags = [], [], [], [], []
    for glance in readable_batches(source, replace(inspected.shape, height=_GLANCE_SIDE, width=_GLANCE_SIDE)):
        inputs, ids = inspected.inputs(glance.source), glance.dataset.ids
        predictions = inspected.predict(inputs, ids)
        table = prediction_table(ids, predictions, label_type)
        tables.append(table[[name for name in ("id", "prediction", "confidence") if name in table]])
        vectors.append(_thumbnails(glance.dataset.inputs) if inspected.backbone is None else inspected.vectors(inputs))
        doubts.append(_uncertainty(predictions, inspected))
        if review.out_of_distribution is not None:
            flags.append(review.out_of_distribution.unfamiliar(inspected.parts(inputs)))
        contrasts.append(measure_quality(glance.dataset.inputs).contrast)

    rows = np.flatnonzero(~is_blank(np.concatenate(contrasts)))
    if not len(rows):
        raise InputError(f"Every picture of {source.name} is blank, so labelling them would teach nothing.")
    table, pool = pd.concat(tables, ignore_index=True), np.concatenate(vectors)[rows]
    if blank := len(table) - len(rows):
        say(f"Passed over {blank:,} blank picture(s).")
    labelled = pool[:0] if review.training_vectors is None else review.training_vectors
    unfamiliar = np.concatenate(flags)[rows] if flags else None
    chosen, gains = most_instructive(pool, np.concatenate(doubts)[rows], labelled, int(n), unfamiliar)
    table = table.iloc[rows[chosen]].reset_index(drop=True)
    if unfamiliar is not None:
        table["unfamiliar"] = unfamiliar[chosen]
    return table.assign(score=gains / (gains[0] or 1)).round({"confidence": 4, "score": 4})


def _uncertainty(predictions: Predictions, inspected: Inspected) -> np.ndarray:
    if predictions.probabilities is None:
        # A number comes without a confidence, which leaves variety alone to choose by.
        return np.ones(len(predictions.predicted))
    return uncertainty_of(predictions.probabilities, inspected.model.task == "multilabel")


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    block = _GLANCE_SIDE // _THUMBNAIL_SIDE
    blocks = pixels.reshape(len(pixels), _THUMBNAIL_SIDE, block, _THUMBNAIL_SIDE, block, -1)
    return blocks.mean(axis=(2, 4)).reshape(len(pixels), -1).astype(np.float16)

"""The command `suggest`: the unlabelled pictures whose labels would teach a run most."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, warnings_to
from thetakit.core.progress import say
from thetakit.data.columns import label_key
from thetakit.evaluation.predictions import Predictions, prediction_table
from thetakit.io.images.layouts import open_images
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource
from thetakit.io.options import ReadOptions
from thetakit.kinds.images.models import inspected
from thetakit.kinds.images.reading import read_unlabelled
from thetakit.kinds.images.record import OpenImageRun
from thetakit.kinds.images.review.inspected import Inspected, readable_batches
from thetakit.vision.active_learning import most_instructive, uncertainty_of
from thetakit.vision.neighbours import Normaliser
from thetakit.vision.quality import is_blank, measure_quality

MAX_SUGGESTIONS = 5000
_GLANCE_SIDE = 32
# Without a backbone, pictures are told apart by thumbnails of this side.
_THUMBNAIL_SIDE = 8


def suggest(run: OpenImageRun, data: object, reading: ReadOptions, n: int) -> pd.DataFrame:
    """The best first. `score` is what a picture adds to those above it, where the first has 1."""
    check_number("-n", n, at_least=1, at_most=MAX_SUGGESTIONS, whole=True)
    source = read_unlabelled(data, reading, run.details.reading, run.details.shape)
    model, review = inspected(run.model, run.details), run.artefacts.review
    tables, parts, doubts, contrasts = [], [], [], []
    for glance in readable_batches(source, replace(model.shape, height=_GLANCE_SIDE, width=_GLANCE_SIDE)):
        inputs, ids = model.inputs(glance.source), glance.dataset.ids
        predictions = model.predict(inputs, ids)
        table = prediction_table(ids, predictions, run.record.label_type)
        table = table[[name for name in ("id", "prediction", "confidence") if name in table]]
        if review.out_of_distribution is not None:
            table = table.assign(unfamiliar=review.out_of_distribution.unfamiliar(model.parts(inputs)))
        tables.append(table.set_axis(_identities(glance.source)))
        parts.append(_thumbnails(glance.dataset.inputs) if model.backbone is None else model.vectors(inputs))
        doubts.append(_uncertainty(predictions, model))
        contrasts.append(measure_quality(glance.dataset.inputs).contrast)

    table, vectors = pd.concat(tables), np.concatenate(parts)
    has_label = table.index.isin(_labelled(data, reading, run.details.reading.target, predictions.classes))
    rows = _worth_labelling(source.name, has_label, is_blank(np.concatenate(contrasts)))
    known = [vectors[has_label]] if review.training_vectors is None else [vectors[has_label], review.training_vectors]
    normalised = Normaliser.fit(vectors)
    unfamiliar = table["unfamiliar"].to_numpy()[rows] if "unfamiliar" in table else None
    chosen, gains = most_instructive(
        normalised(vectors[rows]), np.concatenate(doubts)[rows], normalised(np.concatenate(known)), int(n), unfamiliar
    )
    table = table.iloc[rows[chosen]].reset_index(drop=True)
    return table.assign(score=gains / (gains[0] or 1)).round({"confidence": 4, "score": 4})


def _labelled(data: object, options: ReadOptions, target: str | None, classes: np.ndarray | None) -> list[object]:
    """The pictures that a table of `data` has labels for. A full column that names no class is only a remark."""
    if not isinstance(data, str | os.PathLike | pd.DataFrame) or str(data) == "-":
        return []
    try:
        with warnings_to(lambda _: None):
            source = open_images(data, Request(options, target, held_out=True, keep_unlabelled=True))
    except InputError:
        return []
    has_label = ~pd.isna(source.found.y)
    known = {label_key(name) for name in ([] if classes is None else classes)}
    names_a_class = any(label_key(label) in known for label in set(source.found.y[has_label].tolist()))
    are_labels = "target" in source.honoured and (names_a_class or not has_label.all())
    return _identities(source)[has_label].tolist() if are_labels else []


def _identities(source: ImageSource) -> pd.Index:
    """A file has another id when its table is read for labels."""
    pairs = zip(source.found.inputs, source.found.ids, strict=True)
    return pd.Index([str(picture if isinstance(picture, Path) else id) for picture, id in pairs], object)


def _worth_labelling(name: str, has_label: np.ndarray, blank: np.ndarray) -> np.ndarray:
    if has_label.all():
        raise InputError(f"Every picture of {name} has a label already. Give pictures without one.")
    if (has_label | blank).all():
        raise InputError(f"Every unlabelled picture of {name} is blank, so labelling them would teach nothing.")
    for passed_over, word in ((has_label, "labelled"), (blank & ~has_label, "blank")):
        if passed_over.any():
            say(f"Passed over {passed_over.sum():,} {word} picture(s).")
    return np.flatnonzero(~has_label & ~blank)


def _uncertainty(predictions: Predictions, model: Inspected) -> np.ndarray:
    if predictions.probabilities is None:
        # A number comes without a confidence, which leaves variety alone to choose by.
        return np.ones(len(predictions.predicted))
    return uncertainty_of(predictions.probabilities, model.model.task == "multilabel")


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    block = _GLANCE_SIDE // _THUMBNAIL_SIDE
    blocks = pixels.reshape(len(pixels), _THUMBNAIL_SIDE, block, _THUMBNAIL_SIDE, block, -1)
    return blocks.mean(axis=(2, 4)).reshape(len(pixels), -1).astype(np.float16)

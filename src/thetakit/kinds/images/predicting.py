"""A run's predictions for pictures, a batch at a time."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.dataset import Dataset
from thetakit.evaluation.predictions import Predictions, emptied, prediction_table, typed_labels
from thetakit.io.images.lazy import lazy_pictures
from thetakit.io.images.picture import UnreadablePicture
from thetakit.io.images.source import ImageSource, warn_of_cropping, warn_of_unreadable
from thetakit.io.options import ReadOptions
from thetakit.kinds.images.models import backbone_of, inspected
from thetakit.kinds.images.reading import read_unlabelled
from thetakit.kinds.images.record import OpenImageRun
from thetakit.kinds.images.review.unfamiliar import UnfamiliarPictures
from thetakit.kinds.images.sorting import Sorter


def predict(
    run: OpenImageRun,
    data: object,
    reading: ReadOptions,
    min_confidence: float | None = None,
    sort_into: str | PathLike[str] | None = None,
) -> Iterator[pd.DataFrame]:
    """A row for every picture. One that cannot be read has no prediction, and the cause in `reason`."""
    sorter = None if sort_into is None else _sorter(run, Path(sort_into))
    source = read_unlabelled(data, reading, run.details.reading, run.details.shape)
    index = data.index if isinstance(data, pd.DataFrame | pd.Series) and len(data) == len(source) else None
    detector = run.artefacts.review.out_of_distribution
    unfamiliar = None if detector is None else UnfamiliarPictures(inspected(run.model, run.details), detector)
    done = readable = 0
    for batch in source.batches(run.details.shape):
        dataset, failures = _readable(run, batch)
        readable += len(dataset)
        if not readable and done + len(batch) == len(source):
            raise failures[0] if len(source) == 1 else _nothing_readable(source, failures[0])
        warn_of_unreadable({batch.found.ids[row]: failure.cause for row, failure in failures.items()})
        table = _table(run, dataset, unfamiliar, min_confidence)
        # Every batch must have the same columns, and what later files hold is not known yet.
        if failures or (len(batch) < len(source) and source.found.inputs.ndim == 1):
            table = _with_unreadable(table, batch.found.ids, failures)
        if sorter is not None:
            sorter.copy(batch, table, failures)
        yield table if index is None else table.set_axis(index[done : done + len(batch)])
        done += len(batch)
    if unfamiliar is not None:
        unfamiliar.warn_if_many()
    if sorter is not None:
        sorter.sum_up()


def _sorter(run: OpenImageRun, folder: Path) -> Sorter:
    if not run.model.classifies:
        raise InputError("--sort-into needs classes, and this model predicts a number. Leave it out.")
    multilabel, classes = run.record.task == "multilabel", np.array(run.details.labels or run.model.classes, object)
    predicted = classes if multilabel else typed_labels(classes, classes, run.record.label_type)
    return Sorter(folder, dict(zip(predicted.tolist(), map(str, classes), strict=True)), multilabel, run.path)


def _readable(run: OpenImageRun, batch: ImageSource) -> tuple[Dataset, dict[int, UnreadablePicture]]:
    """The pictures as the model takes them, and by their rows those that cannot be read."""
    shape, backbone = run.details.shape, backbone_of(run.model)
    if backbone is None:
        decoded = batch.read(shape)
        dataset, failures, aspects = decoded.dataset, decoded.failures, decoded.aspects
    else:
        pictures = lazy_pictures(batch.found.inputs, batch.decoding)
        failures = backbone.unreadable(pictures)
        dataset = replace(batch.found, inputs=pictures).take(np.delete(np.arange(len(batch)), list(failures)))
        aspects = np.array([picture.aspect for picture in dataset.inputs])
    if shape.resize == "crop" and len(aspects):
        warn_of_cropping(aspects / (shape.width / shape.height))
    return replace(dataset, label_names=run.details.label_names), failures


def _table(
    run: OpenImageRun, dataset: Dataset, unfamiliar: UnfamiliarPictures | None, min_confidence: float | None
) -> pd.DataFrame:
    predictions = run.model.predict(dataset) if len(dataset) else _no_predictions(run)
    table = prediction_table(dataset.ids, predictions, run.record.label_type, min_confidence)
    if unfamiliar is not None:
        table["unfamiliar"] = flags = unfamiliar.flags(dataset.inputs)
        if min_confidence is not None:
            table["prediction"] = emptied(table["prediction"], flags)
    return table


def _no_predictions(run: OpenImageRun) -> Predictions:
    if not run.model.classifies:
        return run.model.decide(np.zeros(0))
    return run.model.decide(np.zeros((0, len(run.model.classes))), run.details.label_names)


def _with_unreadable(table: pd.DataFrame, ids: np.ndarray, failures: dict[int, UnreadablePicture]) -> pd.DataFrame:
    reasons = np.full(len(ids), "", object)
    if failures:
        reasons[list(failures)] = [f"unreadable: {failure.cause}" for failure in failures.values()]
        # So that whole numbers and truth values stay what they are beside the empty cells.
        exact = [name for name in table if table[name].dtype.kind in "iub"]
        table = table.assign(**{name: table[name].convert_dtypes() for name in exact})
        table = table.set_axis(np.delete(np.arange(len(ids)), list(failures))).reindex(range(len(ids))).assign(id=ids)
    return table.assign(reason=reasons)


def _nothing_readable(source: ImageSource, failure: UnreadablePicture) -> InputError:
    return InputError(f"{source.name} holds no readable picture. {failure.message}")

"""Images: from files to a run, and from a run to predictions and scores."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from thetakit import catalog
from thetakit.core import memory
from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.data.dataset import TRAIN, Dataset
from thetakit.data.duplicates import image_copies, sketched_before
from thetakit.io.images.picture import RESIZE_RULES, Shape
from thetakit.io.options import ReadOptions
from thetakit.kinds.images.reading import Reading, TrainingPictures, read_held_out, read_training, read_unlabelled
from thetakit.runs.folder import SavedRun
from thetakit.workflow.held_out import prediction_table
from thetakit.workflow.image_choice import choose_model, working_shape
from thetakit.workflow.image_evidence import add_leaked_pairs, add_mistakes, add_sketches
from thetakit.workflow.image_insides import add_insides
from thetakit.workflow.image_robustness import add_robustness
from thetakit.workflow.options import TrainOptions
from thetakit.workflow.run import Run, predictions_of, score_dataset
from thetakit.workflow.saving import train_and_save
from thetakit.workflow.training import Job, fit_and_score

MAX_IMAGE_SIZE = 1024


def train_images(
    data: Any,
    *,
    image_size: int | None = None,
    resize: str = "crop",
    augment: Any = None,
    positive: str | None = None,
    target: str | None = None,
    group: str | None = None,
    time: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    **options: Any,
) -> Run:
    """Train an image classifier, score it on held-out images, and save the run with its report.

    `data` is what `thetakit train images` takes, a DataFrame of paths and labels, or a pair (images, labels).
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    `augment` is whatever `thetakit.augment.Compose` takes.
    """
    chosen = TrainOptions(**options)
    check_number("--image-size", image_size, at_least=4, at_most=MAX_IMAGE_SIZE, whole=True, optional=True)
    check_choice("--resize rule", resize, RESIZE_RULES)
    if chosen.model != "auto":
        catalog.find("images", chosen.model)
    if augment is not None:
        from thetakit.augment import Compose

        if "augment" in (*chosen.settings, *chosen.search):
            raise InputError("The augmentation is given twice. Use only --augment.")
        augment = Compose(augment)

    def train() -> SavedRun:
        flags = ReadOptions(encoding=encoding, sheet=sheet)
        columns = {"target": target, "group": group, "time": time}
        read = read_training(data, flags, test=chosen.test, regression=False, positive=positive, **columns)
        job = _job(read, chosen, image_size, resize, augment)
        trained = fit_and_score(job, chosen)
        if augment is not None:
            trained.run.record["settings"]["augment"] = str(augment)
        trained.run.record["augmentation"] = getattr(trained.estimator, "augmentation_", None)
        test = job.dataset.take(trained.split.test)
        add_mistakes(trained.run, test)
        add_insides(trained.run, trained.estimator)
        add_robustness(trained.run, trained.estimator, test)
        add_sketches(trained.run, job.dataset, trained.split, job.copies)
        add_leaked_pairs(trained.run, job.dataset, trained.split, job.copies)
        return trained.run

    return train_and_save(data, chosen, train)


def predict(
    run: Run, data: Any, *, min_confidence: float | None = None, encoding: str | None = None, sheet: str | None = None
) -> Iterator[pd.DataFrame]:
    shape, names = _shape_and_classes(run)
    source = read_unlabelled(data, ReadOptions(encoding=encoding, sheet=sheet), Reading(), shape)
    for batch in source.batches(shape):
        dataset = replace(batch.load(shape), label_names=np.array(names, object))
        yield prediction_table(dataset.ids, predictions_of(run, dataset), min_confidence)


def evaluate(
    run: Run, data: Any, *, robustness: bool | str = False, encoding: str | None = None, sheet: str | None = None
) -> SavedRun:
    """Score the test part of `data` if it has one, else all of it."""
    check_choice("value of robustness called", robustness, (False, True, "sample"))
    shape, names = _shape_and_classes(run)
    record = run._saved.record
    flags, reading = ReadOptions(encoding=encoding, sheet=sheet), Reading(target=record["preprocessing"]["target"])
    dataset = read_held_out(data, flags, reading, record["task"], names, shape).load(shape)
    scored = score_dataset(run, dataset, near_copies=sketched_before(dataset.inputs, run._saved.evidence["sketches"]))
    add_mistakes(scored, dataset)
    if robustness:
        add_insides(scored, run.estimator)
        add_robustness(scored, run.estimator, dataset, in_full=robustness != "sample")
    return scored


def _job(read: TrainingPictures, options: TrainOptions, image_size: int | None, resize: str, augment: Any) -> Job:
    source, task, names, positive = read.source, read.task, read.classes, read.positive
    training = source.only(TRAIN)
    natural = source.natural_shape()
    model, reason = options.model, None
    if model == "auto":
        model, reason = choose_model(len(training), natural, options.time_budget)
        say(f"Model: {model}, because {reason}")
    estimator = catalog.build("images", model, task, options.settings)
    if augment is not None:
        if "augment" not in estimator.get_params(deep=False):
            raise InputError(
                f"{model} is fitted to fixed pixels and cannot use --augment. Choose a network, as with --model mlp."
            )
        estimator.set_params(augment=augment)
    shape = working_shape(estimator, natural, image_size, resize)

    dataset = source.load(shape, cache=True)
    if shape.channels == 3 and _is_grey(dataset):
        shape, dataset = replace(shape, channels=1), replace(dataset, inputs=memory.joined([dataset.inputs[..., :1]]))
    say(f"Read {len(dataset):,} images of {len(names):,} classes at {shape.width}×{shape.height} pixels.")
    preprocessing = {
        "shape": asdict(shape),
        "labels": names if task == "multilabel" else None,
        "target": read.reading.target,
    }
    return Job("images", task, model, estimator, dataset, preprocessing, reason, image_copies(dataset.inputs), positive)


def _is_grey(dataset: Dataset) -> bool:
    """Whether no image has colour; the first one usually settles it."""
    return all((image == image[..., :1]).all() for image in dataset.inputs)


def _shape_and_classes(run: Run) -> tuple[Shape, list[str]]:
    preprocessing = run._saved.record["preprocessing"]
    return Shape(**preprocessing["shape"]), preprocessing["labels"] or list(run.estimator.classes_)

"""The review of a run, after it is trained or evaluated."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from thetakit.evaluation.evaluator import Evaluator
from thetakit.evaluation.predictions import HeldOut, label_text
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.review import examples
from thetakit.kinds.images.review.examples import find_suspects, label_name, packed, place
from thetakit.kinds.images.review.inspected import Inspected, label_features
from thetakit.kinds.images.review.record import Example, Review
from thetakit.kinds.images.review.slices import scores_by_column
from thetakit.kinds.images.review.unfamiliar import UnfamiliarPictures, fit_detector
from thetakit.pipeline.job import Trained
from thetakit.runs.record import RunRecord, SavedRun
from thetakit.vision.learning_curve import LearningCurve, learning_curve, ridge_losses
from thetakit.vision.saliency import PASSES_A_MAP

if TYPE_CHECKING:
    from thetakit.neural import ImageClassifier

# Roughly how many pixels each model predicts in a second on two cores. Constants, so that one command always gives
# one result. For a model that is not listed, changed pictures are scored only on request.
_PIXELS_A_SECOND = {"hinge": 2e7, "mlp": 1e7, "lenet5": 1e7, "alexnet": 1e6, "vgg16": 1e6, "fastnet": 4e6}


def review_training(
    trained: Trained[Any, Any], evaluator: Evaluator, inspected: Inspected, source: ImageSource
) -> Review:
    """`source` holds the pictures of `trained.dataset`, undecoded."""
    split, test, record = trained.split, trained.run.samples.test, trained.run.record
    source = replace(source, found=replace(trained.dataset, inputs=source.found.inputs))
    review = _from_features(trained, inspected, source)
    sampled = source.take(examples.sample_rows(source, split))
    review = replace(review, samples=examples.files_of(sampled))
    if _affords_maps(record, inspected):
        review = replace(review, map_scale=examples.map_scale(sampled, inspected))
    review = replace(review, filters=examples.filters(inspected), leaks=examples.leaked_pairs(source, split))
    if test is None:
        return review
    tested = source.take(split.test)
    review = replace(review, slices=scores_by_column(test, tested.columns, evaluator, record.options.seed))
    review = _with_mistakes(review, record, test, inspected, tested)
    return _with_robustness(review, record, test, inspected, tested, in_full=False)


def review_evaluation(
    scored: SavedRun[Any, Any],
    evaluator: Evaluator,
    inspected: Inspected,
    saved: Review,
    source: ImageSource,
    *,
    report: bool = False,
    robustness: bool = False,
    by: str | None = None,
) -> Review:
    """`source` holds the pictures of `scored.samples.test`. `saved` is the review of the run itself."""
    record, test = scored.record, scored.samples.test
    review = Review(learning_curve=saved.learning_curve, filters=saved.filters, map_scale=saved.map_scale)
    if test is None:
        return review
    review = replace(review, slices=scores_by_column(test, source.columns, evaluator, record.options.seed, by))
    if report:
        review = _with_mistakes(review, record, test, inspected, source)
    if report or robustness:
        review = _with_robustness(review, record, test, inspected, source, in_full=robustness)
    return review


def _from_features(trained: Trained[Any, Any], inspected: Inspected, source: ImageSource) -> Review:
    if inspected.backbone is None:
        return _with_unfamiliar(Review(), trained, inspected, trained.learnt)
    split, embedding = trained.split, inspected.backbone.embeddings[0]
    # A short time budget leaves training pictures without features. They are passed over here as they were there.
    usable = np.ones(len(trained.dataset), bool)
    if cast("ImageClassifier", trained.model.estimator).pictures_used_ < len(trained.learnt):
        usable = inspected.backbone.is_embedded(trained.dataset.inputs)
    rows, position = np.flatnonzero(usable), np.cumsum(usable) - 1
    learnt, development = (position[its[usable[its]]] for its in (trained.learnt, split.development))
    source, units = source.take(rows), split.splitter.units[rows]
    dataset, features = source.found, label_features(embedding, trained.dataset.inputs[rows])
    vectors = features[:, embedding.plain_columns]
    review = Review(
        training_vectors=vectors[learnt],
        training_ids=dataset.ids[learnt],
        training_labels=label_text(dataset.y[learnt], dataset.label_names),
        suspects=find_suspects(source, features, units, development, _held_out_predictions(trained)[rows]),
        learning_curve=_curve(trained, rows[development], vectors[development]),
    )
    return _with_unfamiliar(review, trained, inspected, rows[learnt])


def _with_unfamiliar(review: Review, trained: Trained[Any, Any], inspected: Inspected, learnt: np.ndarray) -> Review:
    split, inputs = trained.split, trained.dataset.inputs
    detector = fit_detector(inspected, inputs, learnt, split.splitter.units)
    if detector is None:
        return review
    unfamiliar = UnfamiliarPictures(inspected, detector)
    flags = unfamiliar.flags(inputs[split.test])
    # A given test set may come from elsewhere. A drawn one cannot.
    if trained.dataset.parts is not None:
        unfamiliar.warn_if_many()
    return replace(review, out_of_distribution=detector, test_unfamiliar=flags)


def _curve(trained: Trained[Any, Any], rows: np.ndarray, vectors: np.ndarray) -> LearningCurve | None:
    """`vectors` are those of the sorted `rows`."""
    targets = trained.dataset.y[rows]
    losses = ridge_losses(vectors, pd.factorize(targets)[0] if trained.model.task == "classification" else targets)

    def losses_of_rows(train: np.ndarray, held: np.ndarray) -> np.ndarray:
        return losses(rows.searchsorted(train), rows.searchsorted(held))

    return learning_curve(losses_of_rows, trained.split.splitter, rows)


def _held_out_predictions(trained: Trained[Any, Any]) -> np.ndarray:
    """For each picture: a number, or a probability for each of the data's sorted classes. NaN where there is none."""
    dataset, samples, classes = trained.dataset, trained.run.samples, None
    if trained.model.task == "classification":
        classes = pd.Index(pd.factorize(dataset.y, sort=True)[1])
    predicted = np.full(dataset.y.shape if classes is None else (len(dataset), len(classes)), np.nan, np.float32)
    for held, rows in ((samples.out_of_fold, trained.out_of_fold_rows), (samples.test, trained.split.test)):
        if held is None or rows is None:
            continue
        said = held.predictions
        if classes is None:
            predicted[rows] = said.predicted if said.probabilities is None else said.probabilities
        else:
            predicted[rows] = pd.DataFrame(said.probabilities, columns=said.classes).reindex(columns=classes).fillna(0)
    return predicted


def _with_mistakes(
    review: Review, record: RunRecord[Any], test: HeldOut, inspected: Inspected, source: ImageSource
) -> Review:
    worst = examples.mistakes(test, source, inspected, review.map_scale if _affords_maps(record, inspected) else None)
    return replace(review, mistakes=worst, confused=examples.confused_pairs(test, source))


def _with_robustness(
    review: Review, record: RunRecord[Any], test: HeldOut, inspected: Inspected, source: ImageSource, *, in_full: bool
) -> Review:
    passes, seed, classes = _affordable_passes(record, inspected), record.options.seed, test.predictions.classes
    if classes is None or not (in_full or passes):
        return review
    # The augmentations load a compiler, which most runs have no other use for.
    from thetakit.kinds.images.review import robustness

    rows = np.arange(len(test)) if in_full else robustness.sample(test.truth, passes, seed)
    if not len(rows):
        return review
    part, pixels = test.take(rows), source.take(rows).read(inspected.shape).dataset.inputs

    def answer(changed: np.ndarray) -> np.ndarray:
        return (
            replace(inspected, label_names=classes if part.truth.ndim == 2 else None).predict_changed(changed).predicted
        )

    result, changed = robustness.measure(answer, pixels, part.truth, part.predictions.predicted, seed, part.groups)
    is_network = inspected.network is not None
    advice = robustness.advice(result, linear=not is_network and inspected.backbone is None, augments=is_network)
    if len(rows) < len(test):
        advice.append("This was a sample. To try every picture: thetakit evaluate RUN DATA --robustness")
    truth = label_text(part.truth, classes)
    shown = [
        Example(place(part.ids[one.row]), packed(picture), label_name(truth[one.row]), label_name(said))
        for one in changed
        for picture, said in zip(one.pixels, label_text(one.predicted, classes), strict=True)
    ]
    return replace(review, robustness=replace(result, advice=advice), robustness_examples=shown)


def _affords_maps(record: RunRecord[Any], inspected: Inspected) -> bool:
    return inspected.has_patches or _affordable_passes(record, inspected) >= examples.MAPS_SHOWN * PASSES_A_MAP


def _affordable_passes(record: RunRecord[Any], inspected: Inspected) -> float:
    """The predictions that take about a second."""
    return _PIXELS_A_SECOND.get(record.model, 0) / (inspected.shape.height * inspected.shape.width)

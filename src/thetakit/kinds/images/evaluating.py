"""Scoring a run on more labelled pictures."""

from dataclasses import replace

import numpy as np

from thetakit.core.checks import check_choice
from thetakit.data.duplicates import sketched_before
from thetakit.data.fingerprint import sample_digests
from thetakit.evaluation.evaluator import Evaluator
from thetakit.io.images.lazy import lazy_pictures
from thetakit.io.options import ReadOptions
from thetakit.kinds.images.models import PRETRAINED, backbone_of, inspected
from thetakit.kinds.images.reading import read_held_out
from thetakit.kinds.images.record import OpenImageRun, SavedImageRun
from thetakit.kinds.images.review.training import review_evaluation
from thetakit.kinds.images.review.unfamiliar import UnfamiliarPictures
from thetakit.pipeline.scoring import in_training_groups, rescore, seen_in_training
from thetakit.vision.related import related_to_known


def evaluate(
    run: OpenImageRun,
    evaluator: Evaluator,
    data: object,
    reading: ReadOptions,
    *,
    report: bool,
    robustness: bool | str = False,
    by: str | None = None,
) -> SavedImageRun:
    """Score the test part of `data` if it has one, else all of it, without the pictures that the model learnt from."""
    check_choice("value of robustness called", robustness, (False, True, "sample"))
    details, artefacts = run.details, run.artefacts
    classes = list(details.labels or run.model.classes) if run.model.classifies else []
    source = read_held_out(data, reading, details.reading, run.record.task, classes, details.shape, run.record.grouping)
    decoded = source.read_readable(details.thumbnail)
    dataset, source = decoded.dataset, decoded.source
    leaked = seen_in_training(run, sample_digests(dataset.inputs)) | in_training_groups(run, dataset)
    if artefacts.sketches is not None:
        leaked |= sketched_before(dataset.inputs, artefacts.sketches)
    if run.record.model == PRETRAINED:
        dataset = replace(dataset, inputs=lazy_pictures(source.found.inputs, source.decoding))
    backbone, known = backbone_of(run.model), artefacts.review.training_vectors
    if backbone is not None and known is not None:
        leaked |= related_to_known(decoded.dataset.inputs, backbone.vectors(dataset.inputs), known)
    scored = rescore(run, evaluator, dataset, leaked)
    review = review_evaluation(
        scored,
        evaluator,
        inspected(run.model, details),
        artefacts.review,
        source.take(np.flatnonzero(~leaked)),
        report=report or robustness == "sample",
        robustness=robustness is True,
        by=by,
    )
    if (detector := artefacts.review.out_of_distribution) is not None:
        unfamiliar = UnfamiliarPictures(inspected(run.model, details), detector)
        review = replace(review, test_unfamiliar=unfamiliar.flags(dataset.inputs)[~leaked])
        unfamiliar.warn_if_many()
    return replace(scored, artefacts=replace(artefacts, review=review))

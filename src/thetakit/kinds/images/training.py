"""A job on pictures, from top to bottom: embed them, group the related ones, let the pipeline split, and fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from thetakit.core import memory
from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.data.duplicates import image_copies, sketches
from thetakit.data.fingerprint import sample_digests
from thetakit.data.split import Split
from thetakit.evaluation.class_order import class_order
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.evaluator import Evaluator
from thetakit.evaluation.models import ModelSpec, Task
from thetakit.evaluation.numbers import NumberEvaluator
from thetakit.io.images.lazy import lazy_pictures
from thetakit.io.images.picture import Shape
from thetakit.io.images.source import Decoded, ImageSource
from thetakit.kinds.images.candidates import BackboneJob, with_backbone_candidates
from thetakit.kinds.images.choice import check_request, first_candidate, is_open_to_fastnet, working_shape
from thetakit.kinds.images.embedding import grouping_pass
from thetakit.kinds.images.models import NETWORK_SIDES, PRETRAINED, backbone_of, inspected
from thetakit.kinds.images.reading import read_training
from thetakit.kinds.images.record import ImageArtefacts, ImageDetails, ImageRequest
from thetakit.kinds.images.related import find_related, thumbnail_shape
from thetakit.kinds.images.review.training import review_training
from thetakit.pipeline.job import Candidate, Job, Plan, Trained
from thetakit.pipeline.options import TrainOptions
from thetakit.runs.portable import without_folders
from thetakit.vision.hub import DEFAULT_BACKBONE, SECOND_BACKBONE

if TYPE_CHECKING:
    from thetakit.neural import ImageClassifier


def read_job(
    data: object, request: ImageRequest, options: TrainOptions, find_model: Callable[[str, Task | None], ModelSpec]
) -> "ImageJob":
    check_request(request, options, find_model)
    found = read_training(
        data,
        options.reading,
        test=options.test,
        target=request.target,
        group=request.group,
        time=request.time,
        regression=request.regression,
        positive=request.positive,
    )
    task, natural = cast(Task, found.task), found.source.natural_shape()
    order = _class_order(task, found.classes, request)
    # Before the pictures are decoded and embedded, which may take long, since it refuses what cannot be done.
    candidate = first_candidate(found.source, task, order, request, options, find_model)
    has_backbone = candidate.spec.name == PRETRAINED

    # Of the model, only whether it has a backbone bears on the groups. So no setting and no clock changes the split.
    compared = thumbnail_shape(found.source)
    decoded = found.source.read_readable(compared, cache=True)
    source, thumbnails = decoded.source, decoded.dataset.inputs
    pictures = lazy_pictures(source.found.inputs, source.decoding) if has_backbone else None
    embedded = vectors = None
    if pictures is not None:
        estimator = cast("ImageClassifier", candidate.estimator)
        device = estimator.device if options.device == "auto" else options.device
        embedded = grouping_pass(pictures, source.found.parts, estimator.backbone, device)
        # The job need not hold the vectors of a large set while it fits.
        embedded, vectors = replace(embedded, vectors=None), embedded.vectors
    copies = find_related(source, image_copies(thumbnails), vectors, thumbnails)

    shape, with_backbone = compared, None
    may_be_fastnet = has_backbone and is_open_to_fastnet(len(source), natural, task, request, options)
    if may_be_fastnet or not has_backbone:
        name = "fastnet" if may_be_fastnet else candidate.spec.name
        decoded, shape = _pixels(decoded, working_shape(name, natural, request))
    if pictures is not None and embedded is not None:
        with_backbone = BackboneJob(task, decoded.dataset, options, pictures, embedded, may_be_fastnet)
    return ImageJob(
        task=task,
        dataset=decoded.dataset,
        copies=copies,
        digests=sample_digests(decoded.dataset.inputs),
        candidate=candidate,
        options=options,
        source=source,
        with_backbone=with_backbone,
        details=ImageDetails(shape, shape, found.reading, labels=found.classes if task == "multilabel" else None),
        positive=found.positive,
        class_order=order,
        has_augment_flag=request.augment is not None,
    )


@dataclass(eq=False, kw_only=True)
class ImageJob(Job[ImageDetails, ImageArtefacts]):
    """The dataset's inputs are the pixels that the model sees, or thumbnails where it has a backbone."""

    candidate: Candidate
    options: TrainOptions
    # Undecoded, with the rows of the dataset.
    source: ImageSource
    with_backbone: BackboneJob | None
    details: ImageDetails
    positive: str | None
    class_order: list[str] | None
    has_augment_flag: bool

    def plan(self, split: Split) -> Plan[ImageDetails, ImageArtefacts]:
        seen, estimator = split.development, cast("ImageClassifier", self.candidate.estimator)
        distinct = seen if self.copies is None else seen[np.unique(self.copies[seen], return_index=True)[1]]
        plan = Plan(
            [self.candidate],
            self._evaluator(split),
            self.details,
            ImageArtefacts(sketches(self.dataset.inputs, distinct)),
            # The object itself is no JSON value.
            recorded_settings={"augment": str(estimator.augment)} if self.has_augment_flag else {},
        )
        if self.with_backbone is not None:
            plan = with_backbone_candidates(plan, self.with_backbone, split)
        (first, *others) = plan.candidates
        # Where it has rivals, the pipeline names the winner.
        if first.reason and not others and plan.challenge is None:
            say(f"Model: {first.spec.name}, because {first.reason}")
        return plan

    def finish(self, trained: Trained[ImageDetails, ImageArtefacts]) -> tuple[ImageDetails, ImageArtefacts]:
        model, details = trained.model, trained.run.record.details
        estimator = cast("ImageClassifier", model.estimator)
        if model.classifies and model.spec.name in (PRETRAINED, *NETWORK_SIDES):
            details = replace(details, augmentation=estimator.augmentation_)
        if (backbone := backbone_of(model)) is not None:
            names = [without_folders(str(estimator.backbone or DEFAULT_BACKBONE))]
            names += [SECOND_BACKBONE] if estimator.quality == "best" else []
            details = replace(
                details,
                shape=backbone.shape,
                backbone=" and ".join(names),
                quality=estimator.quality or "standard",
                further_views=[str(each.view) for each in backbone.embeddings[1:] if each.encoder is backbone.encoder],
                attention_share=estimator.attention_share_,
                pictures_used=estimator.pictures_used_ if estimator.pictures_used_ < len(trained.learnt) else None,
            )
        review = review_training(trained, self._evaluator(trained.split), inspected(model, details), self.source)
        return details, replace(trained.run.artefacts, review=review)

    def _evaluator(self, split: Split) -> Evaluator:
        if self.task == "regression":
            return NumberEvaluator()
        targets, rule = self.dataset.y[split.development], self.options.threshold_rule
        return ClassEvaluator.for_training(targets, self.positive, rule, class_order=self.class_order)


def _class_order(task: Task, classes: list[str], request: ImageRequest) -> list[str] | None:
    if task == "classification":
        return class_order(classes, request.ordered)
    if request.ordered:
        sort = "a regression" if task == "regression" else "a job with several labels a picture"
        raise InputError(f"--ordered applies to one class a picture, and this is {sort}. Leave it out.")
    return None


def _pixels(thumbnails: Decoded, shape: Shape) -> tuple[Decoded, Shape]:
    """For a model without a backbone. In grey, if no picture has colour."""
    decoded = thumbnails
    is_whole = shape.resize == "stretch" or np.allclose(thumbnails.aspects, shape.width / shape.height)
    if thumbnails.dataset.inputs.shape[1:] != (shape.height, shape.width, shape.channels) or not is_whole:
        decoded = thumbnails.source.read_readable(shape, cache=True)
    if len(decoded.dataset) < len(thumbnails.dataset):
        raise InputError("Some pictures changed while they were being read. Start the job again.")
    pixels = decoded.dataset.inputs
    # The first picture usually settles it.
    if shape.channels == 3 and all((picture == picture[..., :1]).all() for picture in pixels):
        shape, pixels = replace(shape, channels=1), memory.joined([pixels[..., :1]])
    say(f"Read {len(pixels):,} pictures at {shape.width}×{shape.height} pixels.")
    return replace(decoded, dataset=replace(decoded.dataset, inputs=pixels)), shape

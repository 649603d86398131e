"""Training on pictures."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from thetakit.core import memory, ranks
from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.core.state import Estimator
from thetakit.data.duplicates import image_copies, sketches
from thetakit.data.fingerprint import sample_digests
from thetakit.data.split import Split
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.evaluator import Evaluator
from thetakit.evaluation.models import ModelSpec, Task
from thetakit.evaluation.numbers import NumberEvaluator
from thetakit.io.images.picture import RESIZE_RULES, Shape
from thetakit.io.images.source import Decoded, ImageSource, warn_of_cropping
from thetakit.kinds.images.choice import choose_model, reduced, working_shape
from thetakit.kinds.images.contest import challenger, is_contested
from thetakit.kinds.images.embedding import FirstPass, duration, first_pass
from thetakit.kinds.images.models import NETWORK_SIDES, PRETRAINED, backbone_of, inspected
from thetakit.kinds.images.reading import TrainingPictures, read_training
from thetakit.kinds.images.record import ImageArtefacts, ImageDetails, ImageRequest
from thetakit.kinds.images.related import find_related
from thetakit.kinds.images.review.training import review_training
from thetakit.pipeline.fitting import check_abilities
from thetakit.pipeline.job import Candidate, Job, Plan, Trained
from thetakit.pipeline.options import TrainOptions, without_folders
from thetakit.vision.embedding import DEFAULT_BACKBONE
from thetakit.vision.planning import MAX_IMAGE_SIZE
from thetakit.vision.settings import check_head_settings, tuning_share, views_text

if TYPE_CHECKING:
    from thetakit.neural import ImageClassifier

# A backbone's pictures are held only as thumbnails, by which copies are found. Those of a large set are smaller.
_THUMBNAIL_SIDE, _SMALL_THUMBNAIL_SIDE, _MOST_FULL_THUMBNAILS = 64, 32, 20_000
# Settings that change the vectors of the first view.
_OF_THE_FIRST_VIEW = {"backbone", "image_size", "resize", "views"}
_SECONDS_WORTH_SAYING = 10


@dataclass(eq=False, kw_only=True)
class ImageJob(Job[ImageDetails, ImageArtefacts]):
    """The dataset's inputs are the pixels that the model sees, or thumbnails where it has a backbone."""

    candidate: Candidate
    options: TrainOptions
    # Undecoded, with the rows of the dataset.
    source: ImageSource
    details: ImageDetails
    positive: str | None
    first_pass: FirstPass | None
    # Whether a trial may still put fastnet in the backbone's place.
    contested: bool
    # What the run records in place of an augmentation that is an object.
    augment_text: str | None

    def plan(self, split: Split) -> Plan[ImageDetails, ImageArtefacts]:
        seen = split.development
        distinct = seen if self.copies is None else seen[np.unique(self.copies[seen], return_index=True)[1]]
        plan = Plan(
            [self.candidate],
            self._evaluator(split),
            self.details,
            ImageArtefacts(sketches(self.dataset.inputs, distinct)),
            recorded_settings={} if self.augment_text is None else {"augment": self.augment_text},
        )
        if (first := self.first_pass) is None:
            return plan
        started, rival = time.perf_counter(), None
        if self.contested:
            rival = challenger(self.candidate, self.dataset, first.pictures, split, self.options)
        spent = first.seconds + ranks.broadcast(time.perf_counter() - started)
        plan = replace(plan, seconds_spent=spent)
        if (budget := self.options.time_budget) is not None:
            plan = replace(plan, time_budget=max(budget - spent, budget / 100))
        if rival is not None:
            details = replace(self.details, shape=self.details.thumbnail, backbone=None, framing=None)
            return replace(plan, candidates=[rival], details=details)
        if first.pace is not None and not first.complete:
            training, scoring = (first.pace.seconds(self.details.shape, len(rows)) for rows in (seen, split.test))
            if budget is None:
                say(f"Embedding {len(seen):,} pictures takes about {duration(training)}, less any that are cached.")
            if scoring >= _SECONDS_WORTH_SAYING:
                say(f"After training, scoring the {len(split.test):,} test pictures takes about {duration(scoring)}.")
        return replace(plan, inputs=first.pictures)

    def finish(self, trained: Trained[ImageDetails, ImageArtefacts]) -> tuple[ImageDetails, ImageArtefacts]:
        model, details = trained.model, trained.run.record.details
        if model.classifies and model.spec.name in (PRETRAINED, *NETWORK_SIDES):
            details = replace(details, augmentation=cast("ImageClassifier", model.estimator).augmentation_)
        if (backbone := backbone_of(model)) is not None:
            used = cast("ImageClassifier", model.estimator).pictures_used_
            details = replace(
                details,
                shape=backbone.shape,
                framing=details.framing if backbone.shape == details.shape else None,
                backbone=_backbone_name(model.estimator),
                further_views=[str(view) for view in backbone.views[1:]],
                pictures_used=used if used < len(trained.learnt) else None,
            )
        review = review_training(trained, self._evaluator(trained.split), inspected(model, details), self.source)
        return details, replace(trained.run.artefacts, review=review)

    def _evaluator(self, split: Split) -> Evaluator:
        if self.task == "regression":
            return NumberEvaluator()
        targets = self.dataset.y[split.development]
        return ClassEvaluator.for_training(targets, self.positive, self.options.threshold_rule)


def read_job(
    data: object, request: ImageRequest, options: TrainOptions, find_model: Callable[[str, Task | None], ModelSpec]
) -> ImageJob:
    _check_request(request, options)
    if options.model != "auto":
        find_model(options.model, None)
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
    name, reason = options.model, None
    if name == "auto":
        name, reason = choose_model(len(found.source), natural, task, [*options.settings, *options.search])
        say(f"Model: {name}, because {reason}")
    spec = find_model(name, task)
    estimator = _estimator(spec, task, request, options)
    # Before the pictures are decoded and embedded, which may take long.
    check_abilities(spec, options, found.source.found, streamed=False)
    contested = name == PRETRAINED and is_contested(len(found.source), natural, task, options)
    contested = contested and (request.augment, request.image_size, request.resize) == (None, None, None)
    if name == PRETRAINED:
        decoded, first = _embedded(found, natural, estimator, options, contested)
        _, height, width, channels = decoded.dataset.inputs.shape
        thumbnail = Shape(height, width, channels, "stretch")
        details = ImageDetails(first.embedding.view.shape, thumbnail, found.reading, framing=first.framing)
        details = replace(details, backbone=_backbone_name(estimator))
    else:
        decoded, shape = _decoded(found.source, working_shape(name, natural, request.image_size, request.resize))
        first, details = None, ImageDetails(shape, shape, found.reading)
    pixels, augment = decoded.dataset.inputs, estimator.get_params(deep=False).get("augment")
    vectors = None if first is None else first.vectors()
    return ImageJob(
        task=task,
        dataset=decoded.dataset,
        copies=find_related(decoded.source, image_copies(pixels), vectors, pixels),
        digests=sample_digests(pixels),
        candidate=Candidate(spec, estimator, reason),
        options=options,
        source=decoded.source,
        details=replace(details, labels=found.classes if task == "multilabel" else None),
        positive=found.positive,
        first_pass=first,
        contested=contested,
        augment_text=None if request.augment is None else str(augment),
    )


def _check_request(request: ImageRequest, options: TrainOptions) -> None:
    check_number("--image-size", request.image_size, at_least=4, at_most=MAX_IMAGE_SIZE, whole=True, optional=True)
    if request.resize is not None:
        check_choice("--resize rule", request.resize, RESIZE_RULES)
    for name, value in (("augment", request.augment), ("image_size", request.image_size), ("resize", request.resize)):
        if value is not None and name in (*options.settings, *options.search):
            raise InputError(f"The setting {name} is given twice. Use only --{name.replace('_', '-')}.")


def _estimator(spec: ModelSpec, task: Task, request: ImageRequest, options: TrainOptions) -> Estimator:
    estimator, given = spec.build(task), [*options.settings, *options.search]
    spec.check_settings(task, dict.fromkeys(given))
    known = estimator.get_params(deep=False)
    if foreign := [name for name in given if name not in known]:
        raise InputError(f"The setting {foreign[0]} applies to classes, and this is a regression. Leave it out.")
    if task == "regression" and options.threshold is not None:
        raise InputError("--threshold decides between classes, and this is a regression. Leave it out.")
    estimator.set_params(**options.settings)
    if request.augment is not None:
        from thetakit.augment import Compose

        if "augment" not in known:
            if task == "regression":
                raise InputError("--augment applies to classes, and this is a regression. Leave it out.")
            raise InputError(
                f"{spec.name} is fitted to fixed pixels and cannot use --augment. Choose a network, such as mlp."
            )
        estimator.set_params(augment=Compose(request.augment))
    if spec.name == PRETRAINED:
        flags = {"image_size": request.image_size, "resize": request.resize}
        estimator.set_params(**{name: value for name, value in flags.items() if value is not None})
    return estimator


def _decoded(source: ImageSource, shape: Shape) -> tuple[Decoded, Shape]:
    """In grey, if no picture has colour."""
    decoded = source.read_readable(shape, cache=True)
    pixels = decoded.dataset.inputs
    # The first picture usually settles it.
    if shape.channels == 3 and all((picture == picture[..., :1]).all() for picture in pixels):
        shape, pixels = replace(shape, channels=1), memory.joined([pixels[..., :1]])
    say(f"Read {len(pixels):,} pictures at {shape.width}×{shape.height} pixels.")
    return replace(decoded, dataset=replace(decoded.dataset, inputs=pixels)), shape


def _embedded(
    found: TrainingPictures, natural: Shape, estimator: Estimator, options: TrainOptions, contested: bool
) -> tuple[Decoded, FirstPass]:
    """Thumbnails and vectors. The estimator is set to start from the view that was embedded."""
    if natural.channels not in (1, 3, 4):
        raise InputError(f"A backbone takes grey or colour pictures, not {natural.channels} channels. Use fastnet.")
    settings = estimator.get_params(deep=False)
    check_head_settings(settings)
    if not options.search:
        tuning_share(settings)
    side = _THUMBNAIL_SIDE if contested or len(found.source) <= _MOST_FULL_THUMBNAILS else _SMALL_THUMBNAIL_SIDE
    decoded = found.source.read_readable(reduced(replace(natural, resize="stretch"), side), cache=True)
    if options.device != "auto":
        settings["device"] = options.device
    fixed = not _OF_THE_FIRST_VIEW & set(options.search)
    budget = options.time_budget or settings["time_budget"]
    embed = fixed and not contested and settings["max_pictures"] is None
    first = first_pass(decoded.source, max(len(found.classes), 1), settings, budget, embed=embed)
    shape = first.embedding.view.shape
    if shape.resize == "crop":
        warn_of_cropping(decoded.aspects / (shape.width / shape.height))
    if fixed and settings["views"] is None:
        estimator.set_params(views=views_text([first.embedding.view]), resize=shape.resize)
    return decoded, first


def _backbone_name(estimator: Estimator) -> str:
    settings: dict[str, Any] = estimator.get_params(deep=False)
    return without_folders(str(settings["backbone"] or DEFAULT_BACKBONE))

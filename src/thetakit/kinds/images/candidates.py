"""What the pipeline's selection tries beside the standard pretrained model: more pixels, fine-tuning and fastnet."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
from sklearn.base import clone

from thetakit.core import ranks
from thetakit.core.checkpoints import NO_CHECKPOINTS
from thetakit.core.errors import ignoring
from thetakit.core.progress import say
from thetakit.core.wording import metric_value
from thetakit.data.dataset import Dataset
from thetakit.data.split import Split
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.models import Task
from thetakit.io.images.picture import Shape
from thetakit.io.images.source import warn_of_cropping
from thetakit.kinds.images.choice import require_fastnet
from thetakit.kinds.images.embedding import GroupingPass, announce
from thetakit.kinds.images.models import MODELS, PRETRAINED
from thetakit.kinds.images.record import ImageArtefacts, ImageDetails
from thetakit.pipeline.attempts import Attempt
from thetakit.pipeline.job import Candidate, Plan
from thetakit.pipeline.options import TrainOptions
from thetakit.pipeline.selection import Search, Selector
from thetakit.vision.budget import Pace
from thetakit.vision.embedding import Embedding
from thetakit.vision.fitting import chosen_embeddings
from thetakit.vision.framing import PictureSet, enlarged
from thetakit.vision.settings import TUNING_SETTINGS, Settings, tuning_share

if TYPE_CHECKING:
    from thetakit.neural import ImageClassifier

_ImagePlan = Plan[ImageDetails, ImageArtefacts]

_SETTINGS_OF_THE_SIZE = {"backbone", "image_size", "views"}
# More pixels are tried on a sample of this size first, unless there are hardly more pictures.
_SAMPLE, _SAMPLE_A_CLASS = 300, 10
# More pixels pay where the evidence is a small part of the picture. Either the attention head then does half of the
# work, or neither head sees much: their log loss is near that of knowing nothing.
_SHARE_OF_LOCAL_EVIDENCE, _NEAR_CHANCE = 0.5, 0.8
# With a smaller share of that loss left, there is nothing to gain.
_NO_ROOM = 0.02
# They are kept if they improve the held-out score by this share.
_LEAST_GAIN = 0.03
# Without a time budget, a second step needs the first to have cut the loss by this share, and this much to be left.
_LARGE_GAIN, _MUCH_ROOM = 1 / 3, 0.2
# Fitting the heads and scoring the test pictures come on top of embedding the training pictures.
_PASSES_A_CANDIDATE = 1.5
# Each takes several seconds on two cores. The backbone's features serve again if it wins.
_BACKBONE_PICTURES, _FASTNET_STEPS = 800, 300
# From so few pictures, this accuracy shows that the backbone knows the subject.
_ACCURACY_BEYOND_DOUBT = 0.85


@dataclass(frozen=True, eq=False)
class BackboneJob:
    """What the candidates of a job with a backbone are made from."""

    task: Task
    # With thumbnails, or with fastnet's pixels if it may take the backbone's place.
    dataset: Dataset
    options: TrainOptions
    # Lazy, with the rows of the dataset.
    pictures: np.ndarray
    embedded: GroupingPass
    may_be_fastnet: bool


def with_backbone_candidates(plan: _ImagePlan, job: BackboneJob, split: Split) -> _ImagePlan:
    """From a plan whose one candidate is the pretrained model as the person set it."""
    options, pictures = job.options, job.pictures
    seen, first = pictures[split.development], replace(plan.candidates[0], inputs=pictures)
    if job.may_be_fastnet and (rival := _fastnet_if_better(job, plan, first, split)):
        return replace(plan, candidates=[rival])

    asked = Settings.of(cast("ImageClassifier", first.estimator))
    budget = options.time_budget or asked.time_budget
    settings = replace(asked, time_budget=budget, device=asked.device if options.device == "auto" else options.device)
    outputs = len(set(job.dataset.y)) if job.task == "classification" else 1
    embeddings = chosen_embeddings(settings, seen, outputs, job.embedded.picture_set)
    shape = embeddings[0].view.shape
    is_size_free = not asked.size and not asked.views and not _SETTINGS_OF_THE_SIZE & set(options.search)
    if is_size_free:
        # Each fold would otherwise find a frame of its own.
        first = _at_size(first, shape)
    if not _SETTINGS_OF_THE_SIZE & set(options.search):
        say(_framing(shape))
    if shape.resize == "crop":
        warn_of_cropping(np.array([picture.aspect for picture in pictures]) / (shape.width / shape.height))
    if budget is None and asked.max_pictures is None:
        announce("Embedding", embeddings, seen)
    announce("After training, scoring", embeddings, pictures[split.test])

    # Under another loss, or with changed copies, the groups' weights are chosen once for all folds.
    is_nested = all(first.estimator.get_params(deep=False).get(name) is None for name in ("loss", "augment"))
    details = replace(plan.details, shape=shape)
    plan = replace(plan, candidates=[first], details=details, own_folds=True, nested_folds=is_nested)
    if embeddings[0].view == job.embedded.embedding.view and embeddings[0].encoder is job.embedded.embedding.encoder:
        spent = job.embedded.seconds
        left = options.time_budget and max(options.time_budget - spent, options.time_budget / 100)
        plan = replace(plan, seconds_spent=spent, time_budget=left)
    if options.search:
        return plan
    if job.task == "classification" and options.cv is None:
        # It tells candidates apart long before accuracy does.
        plan = replace(plan, evaluator=replace(cast(ClassEvaluator, plan.evaluator), selection_metric="log_loss"))
    if job.task != "regression" and tuning_share(cast("ImageClassifier", first.estimator).fine_tune):
        return replace(plan, candidates=_frozen_and_tuned(first))
    if is_size_free and enlarged(embeddings[0].encoder.layout, shape, job.embedded.picture_set):
        return replace(plan, challenge=_MorePixels(embeddings, seen, job.embedded.picture_set, outputs))
    return plan


@dataclass(frozen=True, eq=False)
class _MorePixels:
    """Doubles the pixels while held-out errors leave room, or a time budget does, and the gain is clear."""

    embeddings: list[Embedding]
    # Those that may be learnt from.
    pictures: np.ndarray
    picture_set: PictureSet
    classes: int

    def __call__(self, selector: Selector) -> None:
        has_budget, first = selector.search.time_budget is not None, self.embeddings[0]
        shape: Shape | None = first.view.shape
        room = _room(selector.leader)
        is_local = _estimator(selector.leader).attention_share_ >= _SHARE_OF_LOCAL_EVIDENCE
        is_promising = is_local or room >= _NEAR_CHANCE
        pace = Pace.measured(first, self.pictures) if has_budget else None
        while shape and room > _NO_ROOM and (shape := enlarged(first.encoder.layout, shape, self.picture_set)):
            if pace is not None:
                is_promising = _PASSES_A_CANDIDATE * pace.seconds(shape, len(self.pictures)) < selector.seconds_left
            if not is_promising or not self._takes_the_lead(selector, shape):
                return
            before, room = room, _room(selector.leader)
            is_promising = _MUCH_ROOM <= room <= (1 - _LARGE_GAIN) * before

    def _takes_the_lead(self, selector: Selector, shape: Shape) -> bool:
        leader = selector.leader
        reason = "more pixels did better on held-out training pictures."
        # A few hard pictures make up most of a small loss, so a test would miss most real gains. Any clear lead counts.
        larger = replace(_at_size(leader.candidate, shape), reason=reason, p_value=1.0, least_gain=_LEAST_GAIN)
        metric = selector.search.evaluator.selection_metric
        # The selection prints the scores of later candidates only.
        if leader.candidate in selector.search.candidates:
            say(f"{leader.candidate.name}: {metric} {metric_value(metric, leader.mean)}")
        say(f"Trying {shape.width}×{shape.height} pixels, which may show small details better.")
        size = max(_SAMPLE, _SAMPLE_A_CLASS * self.classes)
        if 1.5 * size < len(self.pictures):
            rows = selector.sample(size)
            if not selector.shows_a_gain(selector.screen(larger, rows), selector.screen(leader.candidate, rows)):
                return False
        selector.enter(larger)
        return selector.leader is not leader


def _room(attempt: Attempt) -> float:
    """The held-out loss as a share of the loss of knowing nothing about a picture."""
    assert attempt.held is not None
    truth, predictions = attempt.held.truth, attempt.held.predictions
    if predictions.probabilities is None:
        return float(np.mean((predictions.predicted - truth) ** 2) / (np.var(truth) or math.inf))
    is_true = truth if truth.ndim == 2 else truth[:, None] == predictions.classes

    def log_loss(chances: np.ndarray) -> float:
        of_the_truth = np.where(is_true, chances, 1 - chances if truth.ndim == 2 else 1)
        return float(-np.log(of_the_truth.clip(1e-9)).sum())

    return log_loss(predictions.probabilities) / (log_loss(is_true.mean(axis=0)) or math.inf)


def _estimator(attempt: Attempt) -> "ImageClassifier":
    return cast("ImageClassifier", attempt.estimators[-1])


def _at_size(candidate: Candidate, shape: Shape) -> Candidate:
    estimator = clone(candidate.estimator).set_params(image_size=f"{shape.width}x{shape.height}")
    return replace(candidate, estimator=estimator, label=f"{PRETRAINED} at {shape.width}×{shape.height}")


def _framing(shape: Shape) -> str:
    fitting = {
        "stretch": "each picture whole, stretched to",
        "pad": "each picture whole, padded to",
        "crop": "the middle of each picture, at",
    }
    return f"The backbone sees {fitting[shape.resize]} {shape.width}×{shape.height} pixels."


def _frozen_and_tuned(tuned: Candidate) -> list[Candidate]:
    """The tuned backbone has seen its own folds, so the selection scores it on one that it keeps back."""
    frozen = clone(tuned.estimator).set_params(**dict.fromkeys(("fine_tune", "augment", *TUNING_SETTINGS)))
    spec = replace(tuned.spec, abilities=replace(tuned.spec.abilities, out_of_fold=False))
    return [
        replace(tuned, estimator=frozen, label="frozen", reason="fine-tuning showed no gain on held-out pictures."),
        replace(tuned, spec=spec, label="fine-tuned", reason="fine-tuning did clearly better on held-out pictures."),
    ]


def _fastnet_if_better(job: BackboneJob, plan: _ImagePlan, pretrained: Candidate, split: Split) -> Candidate | None:
    """A backbone wins on things that it knows from photos. On digits, signs and the like, it never catches up."""
    say("Trying the backbone on a sample, since a network from scratch may do better on so many small pictures.")
    search = Search(
        job.task, [pretrained], job.options, plan.evaluator, split, [], False, None, challenge=lambda _: None
    )
    selector, spec = Selector(search, job.dataset, NO_CHECKPOINTS), MODELS["fastnet"]
    theirs = selector.screen(pretrained, selector.sample(_BACKBONE_PICTURES)).mean
    if not theirs < _ACCURACY_BEYOND_DOUBT:
        return None
    require_fastnet(f"it may beat the backbone's {theirs:.0%} on so many small ones.", "--model pretrained")
    brief = Candidate(spec, spec.build(job.task, {"steps": _FASTNET_STEPS, "size": "small"}))
    # The trial is short on purpose.
    with ignoring("no-progress"):
        ours = selector.screen(brief, split.development).mean
    if not ranks.broadcast(ours > theirs):
        return None
    reason = f"in a short trial on training pictures it got {ours:.0%} right, and the backbone {theirs:.0%}."
    return Candidate(spec, spec.build(job.task), reason)

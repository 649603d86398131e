"""Fitting the pretrained model: embed, fit the head, and spend what time is left on what validation shows to pay."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from thetakit.core import ranks
from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.errors import InputError, warn
from thetakit.core.progress import progress, say
from thetakit.core.seeds import generator
from thetakit.core.state import Tree
from thetakit.io.images.lazy import lazy_pictures, pixels_of
from thetakit.vision.embedding import Embedding, View, embedding_device, mean_vectors
from thetakit.vision.encoder import Encoder, load_encoder
from thetakit.vision.head import Head, HeadProblem, HeadSearch, held_out_loss
from thetakit.vision.model import PretrainedModel, safe_lead
from thetakit.vision.planning import (
    FEWEST_A_CLASS,
    MOST_PICTURES_FOR_TAPS,
    SHARE_FOR_EMBEDDING,
    Pace,
    further_views,
    measure_pace,
    plan,
)
from thetakit.vision.settings import parsed_views, tuning_share, views_text

_AUGMENTED_COPIES = 2
# The test pictures need each further view too.
_ALLOWANCE_FOR_SCORING = 1.3
# Fine-tuning, in passes of 8-bit embedding: four epochs, and one pass of the tuned backbone.
_PASSES_FOR_TUNING = 16
# With fewer held-out pictures, chance would decide whether fine-tuning has paid.
_FEWEST_TO_JUDGE_TUNING = 50
_ROUNDS_IN_A_BUDGET = 25
_PICTURES_FOR_SPREAD = 1000


@dataclass(frozen=True, eq=False)
class PretrainedInputs:
    """Everything that one fit is given."""

    # The estimator's. None, or no entry, means the default.
    settings: Mapping[str, Any]
    # Lazy pictures, one for each row of the problem.
    pictures: np.ndarray
    problem: HeadProblem
    seed: int
    # On the clock of time.perf_counter.
    started: float
    checkpoints: Checkpoints = NO_CHECKPOINTS


@dataclass(frozen=True, eq=False)
class PretrainedFit:
    model: PretrainedModel
    head: Head
    # Fitted attributes for the estimator, as arrays plus JSON.
    attributes: Tree = field(default_factory=dict)


def fit_pretrained(inputs: PretrainedInputs) -> PretrainedFit:
    """The head's held-out scores have a row for each of the given pictures."""
    fitter = _Fitter(inputs)
    fit = fitter.frozen(fitter.encoder, fitter.views)
    if not fitter.share:
        fit = fitter.with_further_views(fit)
    if fitter.share or (fitter.share is None and fitter.has_time_for_tuning()):
        fit = fitter.fine_tuned(fit)
    return fitter.finished(fit)


class _Fitter:
    def __init__(self, inputs: PretrainedInputs) -> None:
        self.inputs, self.settings = inputs, inputs.settings
        self.share = tuning_share(self.settings)
        if self.share and not inputs.problem.folds:
            raise InputError("Fine-tuning is kept only if validation improves, and there is no validation data.")
        self.device, self.encoder = embedding_device(self.settings["device"]), load_encoder(self.settings["backbone"])
        self.pictures, self.problem = inputs.pictures, inputs.problem
        self.attributes: Tree = {}
        self.pace: Pace | None = None
        if self.settings["time_budget"] is not None:
            self.pace = measure_pace(self.encoder, self.pictures, self.device)
        self.views = self._first_views()
        self._augmented: dict[bytes, np.ndarray] = {}
        if self.settings.get("augment") is not None:
            # So that a fault in it shows before the pictures are embedded.
            self._changed(self.views[0], self.problem.rows[:2], 0)
        self.used = self._embedded_rows()
        self.pictures, self.problem = self.pictures[self.used], self.problem.restricted_to(self.used)

    def frozen(self, encoder: Encoder, views: Sequence[View]) -> PretrainedFit:
        """The head on those views, with the features and the penalty that do best on held-out pictures."""
        embeddings = [Embedding(encoder, view, self.device) for view in views]
        for embedding in embeddings:
            embedding.share(self.pictures)
        widths = encoder.nested_widths
        if not self.problem.folds or len(self.pictures) > MOST_PICTURES_FOR_TAPS:
            widths = widths[:1]
        best: HeadSearch | None = None
        for width in widths:
            features, problem = self._with_copies(embeddings[0], mean_vectors(embeddings, self.pictures, width))
            search = HeadSearch(features, problem, None if best is None else best.alpha)
            if best is None or search.loss < best.loss:
                best = search
        assert best is not None
        # Rounding may differ between hosts, and every rank must go on with the same model.
        head = ranks.broadcast(best.fitted())
        head = replace(head, held_out_scores=head.held_out_scores[: len(self.pictures)])
        decoding, task = self.pictures[0].decoding, self.problem.task
        some = self.pictures[:: len(self.pictures) // _PICTURES_FOR_SPREAD + 1]
        slopes = head.weights[:, 1:]
        lead = safe_lead(task, mean_vectors(embeddings, some, slopes.shape[1]) @ slopes.T)
        model = PretrainedModel(encoder, tuple(views), decoding, task, head.weights, lead, self.device)
        return PretrainedFit(model, head)

    def with_further_views(self, fit: PretrainedFit) -> PretrainedFit:
        if self.pace is None or not self.problem.folds or len(self.used) < len(self.inputs.pictures):
            return fit
        for view in further_views(self.encoder.layout, self.views[0], self.settings["image_size"] is None):
            if view in fit.model.views or not self._has_time_for(view, passes=_ALLOWANCE_FOR_SCORING):
                continue
            trial = self.frozen(self.encoder, (*fit.model.views, view))
            kept = trial.head.held_out_loss < fit.head.held_out_loss
            change = f"held-out loss {fit.head.held_out_loss:.3f} to {trial.head.held_out_loss:.3f}"
            say(f"There was time for another view, {view}. It is {'kept' if kept else 'discarded'}: {change}.")
            if kept:
                fit = trial
        return fit

    def has_time_for_tuning(self) -> bool:
        if self.pace is None or self.problem.task == "number" or not self.problem.folds:
            return False
        enough = len(self.problem.folds[-1][1]) >= _FEWEST_TO_JUDGE_TUNING
        return enough and self._has_time_for(self.views[0], passes=_PASSES_FOR_TUNING)

    def fine_tuned(self, frozen: PretrainedFit) -> PretrainedFit:
        """The backbone learns from all folds but the last, which judges it. The head then learns from all."""
        if self._seconds_left() <= 0:
            warn("time-budget", "The time budget was spent before fine-tuning could start, so the backbone is frozen.")
            return frozen
        tuned_encoder = resolve_name("thetakit.neural._recipes.fine_tuning:tuned_encoder")

        whole, (train, held) = self.problem, self.problem.folds[-1]
        # The held-out fold is to judge the tuned backbone, so the head that tuning starts from must not have seen it.
        self.problem = replace(whole, rows=train, folds=[], alpha=frozen.head.alpha)
        start = self.frozen(self.encoder, self.views[:1]).model
        deadline = None
        if self.pace is not None:
            last_pass = _ALLOWANCE_FOR_SCORING * self.pace.seconds(start.shape, len(self.pictures))
            deadline = time.perf_counter() + max(self._seconds_left() - last_pass, self._seconds_left() / 2)
        inputs = replace(self.inputs, pictures=self.pictures, problem=whole)
        encoder, attributes = tuned_encoder(start, inputs, self.share, deadline)
        self.problem = replace(whole, folds=[(train, held)])
        tuned = self.frozen(encoder, self.views[:1])
        self.problem = whole
        before, after = (_judged(whole, fit.head, held) for fit in (frozen, tuned))
        kept = after["loss"] < before["loss"] and after.get("accuracy", 0) >= before.get("accuracy", 0)
        change = ", ".join(f"{name} {before[name]:.3f} to {after[name]:.3f}" for name in before)
        say(f"Fine-tuning is {'kept' if kept else 'discarded'}: on validation data, {change}.")
        self.attributes |= {"fine_tuning_": {"kept": kept, "before": before, "after": after}}
        self.attributes |= attributes if kept else {"steps_": attributes["steps_"]}
        return tuned if kept else frozen

    def finished(self, fit: PretrainedFit) -> PretrainedFit:
        scores = np.full((len(self.inputs.pictures), self.problem.outputs), np.nan)
        scores[self.used] = fit.head.held_out_scores
        repeat: Tree = {"views": views_text(fit.model.views), "resize": fit.model.shape.resize}
        if len(self.used) < len(scores):
            repeat["max_pictures"] = len(self.problem.rows)
        if self.attributes.get("fine_tuning_", {}).get("kept"):
            repeat |= {"fine_tune": self.share or True, "steps": self.attributes["steps_"]}
        path = {"alpha": list(fit.head.path), "held_out_loss": list(fit.head.path.values())}
        chosen = {"alpha_": fit.head.alpha, "penalty_path_": path, "repeat_": repeat}
        attributes = self.attributes | chosen | {"pictures_used_": len(self.problem.rows)}
        return PretrainedFit(fit.model, replace(fit.head, held_out_scores=scores), attributes)

    def _first_views(self) -> tuple[View, ...]:
        settings = self.settings
        if settings["views"] is not None:
            return parsed_views(settings["views"], settings["resize"] or "crop", self.encoder.layout)
        budget = None if self.pace is None else (self._seconds_left(), self.pace)
        training = self.pictures[self.problem.rows]
        chosen = plan(
            self.encoder.layout, training, self.problem.outputs, settings["image_size"], settings["resize"], budget
        )
        say(chosen.reason)
        return (View(chosen.shape),)

    def _embedded_rows(self) -> np.ndarray:
        """The rows that max_pictures and the time budget leave, once they are embedded."""
        problem, budget = self.problem, self.settings["time_budget"]
        order = _stratified_order(problem, self.inputs.seed)[: self.settings["max_pictures"]]
        validation = np.setdiff1d(np.arange(len(self.pictures)), problem.rows)
        done = len(order)
        if self.pace is not None:
            embeddings = [Embedding(self.encoder, view, self.device) for view in self.views]
            a_picture = sum(self.pace.seconds(view.shape) for view in self.views)
            step, fewest = int(budget / _ROUNDS_IN_A_BUDGET / a_picture) + 1, FEWEST_A_CLASS * problem.outputs
            reserve = (1 - SHARE_FOR_EMBEDDING) * budget + a_picture * len(validation)
            done = 0
            with progress("Embedding", min(len(order), budget / a_picture)) as advance:
                while done < len(order):
                    some = self.pictures[order[done : done + step]]
                    costs_nothing = all(embedding.holds(some).all() for embedding in embeddings)
                    if done >= fewest and not costs_nothing and self._seconds_left() < reserve:
                        break
                    for embedding in embeddings:
                        embedding.share(some, quietly=True)
                    done += len(some)
                    advance(len(some))
            if (late := -self._seconds_left()) > 1:
                warn(
                    "time-budget",
                    f"Even {done:,} pictures took {late:.0f} s more than the time budget to pass through the "
                    "backbone. To keep it, use --model fastnet.",
                )
        if done < len(problem.rows):
            say(f"The head learns from {done:,} of the {len(problem.rows):,} training pictures.")
        return np.union1d(order[:done], validation)

    def _seconds_left(self) -> float:
        budget = self.settings["time_budget"]
        return np.inf if budget is None else ranks.broadcast(self.inputs.started + budget - time.perf_counter())

    def _has_time_for(self, view: View, passes: float) -> bool:
        assert self.pace is not None
        return passes * self.pace.seconds(view.shape, len(self.pictures)) < self._seconds_left()

    def _with_copies(self, embedding: Embedding, features: np.ndarray) -> tuple[np.ndarray, HeadProblem]:
        """With augmentation, the features of changed copies follow. They train wherever their originals do."""
        if self.settings.get("augment") is None or self.share or self.attributes["augmentation_"] == "none":
            return features, self.problem
        if (digest := embedding.encoder.digest) not in self._augmented:
            rows = np.arange(len(self.pictures))
            copies = (self._changed(embedding.view, rows, copy) for copy in range(_AUGMENTED_COPIES))
            self._augmented[digest] = np.vstack([ranks.map_shares(embedding.of_pixels, pixels) for pixels in copies])
        changed = self._augmented[digest][:, : features.shape[1]]
        return np.vstack([features, changed]), self.problem.with_copies(_AUGMENTED_COPIES)

    def _changed(self, view: View, rows: np.ndarray, copy: int) -> np.ndarray:
        from thetakit.augment import Compose

        compose, pixels = (
            Compose(self.settings["augment"], self.inputs.seed),
            pixels_of(self.pictures[rows], view.shape),
        )
        self.attributes["augmentation_"] = str(compose)
        targets, classes = self.problem.targets[rows], self.problem.outputs
        changed, labels = compose(pixels, targets, epoch=copy, indices=rows, num_classes=classes)
        if changed.dtype != np.uint8:
            raise InputError("The network normalises its own input. Leave normalisation out of the augmentation.")
        if labels.dtype.kind == "f" and not self.share:
            raise InputError(
                "The head on a frozen backbone cannot learn from Mixup or CutMix. Add --set fine_tune=true."
            )
        return changed if changed.shape == pixels.shape else pixels_of(lazy_pictures(changed), view.shape)


def _stratified_order(problem: HeadProblem, seed: int) -> np.ndarray:
    """The training rows in a random order, every start of which has one of each class and then each in its share."""
    rows = generator(seed, "pictures").permutation(problem.rows)
    if problem.task != "classes":
        return rows
    place = np.empty(len(rows))
    for label in range(problem.outputs):
        members = np.flatnonzero(problem.targets[rows] == label)
        place[members] = np.arange(len(members)) / max(len(members), 1)
    return rows[np.argsort(place, kind="stable")]


def _judged(problem: HeadProblem, head: Head, held: np.ndarray) -> dict[str, float]:
    scores = np.full_like(head.held_out_scores, np.nan)
    scores[held] = head.held_out_scores[held]
    if problem.task != "classes":
        return {"loss": held_out_loss(problem, scores)}
    accuracy = float(np.mean(scores[held].argmax(axis=1) == problem.targets[held]))
    return {"loss": held_out_loss(problem, scores), "accuracy": accuracy}

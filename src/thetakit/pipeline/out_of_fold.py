"""Held-out predictions for the chosen model, where choosing it left too few.

A run keeps them for its prediction intervals, and to choose a threshold for any goal without training again.
"""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from thetakit.core.checkpoints import NO_CHECKPOINTS
from thetakit.core.errors import InputError, ignoring, warnings_to
from thetakit.core.progress import progress
from thetakit.data.dataset import Dataset
from thetakit.data.split import Fold, Splitter, default_validation_fraction
from thetakit.evaluation.decision import Decision
from thetakit.evaluation.evaluator import Evaluator, estimate, sampling_of
from thetakit.evaluation.models import Model, ModelSpec, Settings, Task
from thetakit.evaluation.predictions import HeldOut, pooled
from thetakit.evaluation.thresholds import positives_in, positives_needed
from thetakit.pipeline.attempts import chosen_without_themselves
from thetakit.pipeline.fitting import Fitter
from thetakit.pipeline.selection import TUNING_FOLDS, Search, Selected
from thetakit.runs.record import CrossValidated

_ENOUGH_SAMPLES, _ENOUGH_POSITIVES = 2000, 500
# Where the model's own folds have given so many, further fits are not worth their time.
_ENOUGH_OWN_POSITIVES = 200
# A fold of a large set learns from a sample, which still holds many positives.
_MOST_LEARNT, _POSITIVES_LEARNT = 50_000, 2000


def is_cross_fitted(spec: ModelSpec, task: Task) -> bool:
    """Whether the model needs no validation set, and so may be fitted to folds for its held-out predictions."""
    abilities = spec.abilities
    return not abilities.validation and (abilities.calibrated or (task == "regression" and not abilities.out_of_fold))


def with_out_of_fold(selected: Selected, search: Search, dataset: Dataset) -> Selected:
    """`dataset` has the inputs that the chosen model takes."""
    spec, rule, held = selected.candidate.spec, search.options.threshold_rule, selected.out_of_fold
    needed = 0 if rule is None else positives_needed(rule)
    positive = search.evaluator.positive
    rows, splitter = search.split.development, search.split.splitter
    if is_cross_fitted(spec, search.task):
        wanted = max(_ENOUGH_OWN_POSITIVES if spec.abilities.out_of_fold else _ENOUGH_POSITIVES, 4 * needed)
        is_enough = search.cross_validates or (held is not None and _is_enough(held.truth, positive, wanted))
    else:
        wanted = needed
        is_enough = (
            not needed or search.cross_validates or (held is not None and _positives(held.truth, positive) >= needed)
        )
    if is_enough or (folds := splitter.tuning_folds(rows, TUNING_FOLDS)) is None:
        return selected
    if held is not None and len(held) >= sum(len(fold[1]) for fold in folds):
        return selected
    model = Model(spec, search.task, selected.estimator)
    fitter, parts = Fitter(dataset, splitter), list[tuple[HeldOut, np.ndarray]]()
    with progress("Predicting held-out samples", len(folds)) as advance:
        # The last fold comes first, since of folds in time it has the most to learn from.
        for number in reversed(range(len(folds))):
            try:
                train, held_rows = (rows[positions] for positions in folds[number])
                if not needed:
                    train, held_rows = (_sampled(some, dataset.y, positive, splitter) for some in (train, held_rows))
                part = predicted_by_a_twin(
                    model, selected.fit.refit_settings, search.evaluator, fitter, (train, held_rows)
                )
                parts.append((part, held_rows))
            except InputError:
                # What all rows allow, a fold's may not: it may lack a class, for example.
                continue
            advance()
            if _is_enough(np.concatenate([part.truth for part, _ in parts]), positive, wanted):
                break
    if sum(len(part) for part, _ in parts) <= (0 if held is None else len(held)):
        return selected
    predictions, their_rows = zip(*reversed(parts), strict=True)
    return replace(selected, out_of_fold=pooled(predictions), out_of_fold_rows=np.concatenate(their_rows))


def cross_validated(selected: Selected, evaluator: Evaluator, decision: Decision, seed: int) -> CrossValidated | None:
    """For candidates whose folds are nested: the score of choosing among them, on samples that chose nothing."""
    if not selected.entrants:
        return None
    held = evaluator.decided(chosen_without_themselves(selected.entrants, evaluator), decision)
    with ignoring("undefined-metric"):
        score = estimate(evaluator.statistic(evaluator.headline, held), sampling_of(held, seed))
    return CrossValidated(evaluator.headline, score, len(held))


def predicted_by_a_twin(model: Model, settings: Settings, evaluator: Evaluator, fitter: Fitter, fold: Fold) -> HeldOut:
    """A fold's held-out samples, by a model like `model` that has learnt only from the fold's others.

    `settings` are those that validation chose for `model`. Without any, the twin validates on rows of its own.
    """
    twin = replace(model, estimator=clone(model.estimator).set_params(**settings))
    train, held = fold
    validation = None
    if model.spec.abilities.validation and not settings:
        train, validation = fitter.splitter.hold_out(train, default_validation_fraction(len(train)), "validation")
    # Warnings would be about a model that is thrown away.
    with warnings_to(lambda _: None):
        learnt = fitter.fit(model.spec, twin.estimator, train, validation, NO_CHECKPOINTS)
        return evaluator.hold_out(twin, fitter.dataset.take(held), learnt)


def _sampled(rows: np.ndarray, targets: np.ndarray, positive: str | None, splitter: Splitter) -> np.ndarray:
    if len(rows) <= _MOST_LEARNT or splitter.times is not None:
        return rows
    share = _POSITIVES_LEARNT / max(_positives(targets[rows], positive), 1)
    return splitter.sample(rows, max(_MOST_LEARNT, round(share * len(rows))))


def _is_enough(truth: np.ndarray, positive: str | None, wanted: float) -> bool:
    return len(truth) >= _ENOUGH_SAMPLES and _positives(truth, positive) >= wanted


def _positives(truth: np.ndarray, positive: str | None) -> int:
    """Where no class is singled out, every sample counts."""
    return len(truth) if positive is None and truth.ndim == 1 else positives_in(truth, positive)

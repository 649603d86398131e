"""Choosing settings on validation data or folds, and fitting the final model. Test data never comes here."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from thetakit.core.checkpoints import NO_CHECKPOINTS as checkpoints
from thetakit.core.errors import InputError, ThetakitWarning, warn, warnings_to
from thetakit.core.progress import say
from thetakit.core.wording import settings_text
from thetakit.data.dataset import Dataset
from thetakit.evaluation.fitting import fit, predict
from thetakit.evaluation.folds import Fold
from thetakit.evaluation.scoring import Predictions, higher_is_better, point_score

MAX_FITS = 2000
# A quicker fold is fitted again on resuming, since saving it would cost a noticeable share of its time.
_KEPT_FROM_SECONDS = 0.2


@dataclass(frozen=True)
class Plan:
    """How to choose. Without `cross_validate`, the one fold is the validation set, which the estimator may use."""

    task: str
    metric: str
    # Every row that may be used: what a refit trains on.
    rows: np.ndarray
    folds: list[Fold]
    cross_validate: bool
    search: Mapping[str, Sequence[Any]]
    # "refit", "average", or None to keep the model that the one fold gave.
    final: str | None
    positive: Any = None
    # (fitted estimator, held-out samples) -> score, where predictions are not one a sample.
    own_score: Callable[[Any, Dataset], float] | None = None

    @property
    def fits(self) -> int:
        return len(ParameterGrid(dict(self.search))) * len(self.folds) + (self.final == "refit")


@dataclass(frozen=True)
class Selection:
    estimator: Any
    # Rows that were predicted by a model not trained on them, with those predictions: what calibration may use.
    held_rows: np.ndarray
    held_predictions: Predictions | None
    # The scores of every candidate, as JSON; None if there was nothing to compare.
    table: dict[str, Any] | None


@dataclass(frozen=True)
class _FoldResult:
    score: float
    predictions: Predictions | None
    warnings: list[ThetakitWarning]
    # None where the final model does not need it.
    estimator: Any


@dataclass(frozen=True)
class _Trial:
    settings: dict[str, Any]
    scores: list[float]
    estimators: list[Any]
    predictions: list[Predictions]
    # What the fits warned of. Only the winner's concern the run.
    warnings: list[ThetakitWarning]

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))


def select(estimator: Any, dataset: Dataset, plan: Plan) -> Selection:
    _check(estimator, plan)
    sign = 1 if higher_is_better(plan.metric) else -1
    best: _Trial | None = None
    candidates: list[dict[str, Any]] = []
    for number, settings in enumerate(ParameterGrid(dict(plan.search)), start=1):
        trial = _try(clone(estimator).set_params(**settings), settings, dataset, plan, f"candidate{number}")
        if best is None or sign * trial.mean > sign * best.mean or (np.isnan(best.mean) and not np.isnan(trial.mean)):
            best = trial
        candidates.append({"settings": settings, "scores": trial.scores, "mean": trial.mean})
    assert best is not None

    for warning in best.warnings if plan.final != "refit" else ():
        warn(warning.code, str(warning), **warning.details)
    if plan.final == "refit":
        if True:
            chosen = fit(clone(estimator).set_params(**best.settings), dataset.take(plan.rows))
    elif plan.final == "average":
        chosen = best.estimators[0].average_of(best.estimators)
    else:
        chosen = best.estimators[0]
    table = None
    if plan.cross_validate or plan.search:
        if np.isnan(best.mean):
            warn("undefined-metric", f"{plan.metric} is undefined in some fold, so the folds have no mean score.")
        table = {"metric": plan.metric, "candidates": candidates, "best": best.settings, "score": best.mean}
    held_rows = np.concatenate([held for _, held in plan.folds])
    return Selection(chosen, held_rows, _joined(best.predictions), table)


def _check(estimator: Any, plan: Plan) -> None:
    if plan.fits > MAX_FITS:
        raise InputError(f"That is {plan.fits:,} fits, past the limit of {MAX_FITS:,}. Search fewer values or folds.")
    if plan.search and not len(plan.folds[0][1]):
        raise InputError("--search needs validation data, and there is none. Add --cv 5 or --validation-fraction.")
    if plan.final == "average" and not hasattr(estimator, "average_of"):
        name = getattr(estimator, "model", type(estimator).__name__)
        raise InputError(
            f"--final average cannot apply to {name}: a mean of parameters is a good model only "
            "for a convex model in one shared feature space. Use --final refit."
        )


def _try(estimator: Any, settings: dict[str, Any], dataset: Dataset, plan: Plan, name: str) -> _Trial:
    trial = _Trial(settings, [], [], [], [])
    for number, fold in enumerate(plan.folds, start=1):
        which = f"fold {number} of {len(plan.folds)}" * plan.cross_validate
        place = ", ".join(filter(None, [settings_text(settings), which]))
        try:
            if True:
                kept = _restored_fold(estimator)
                result = kept or _fitted_fold(estimator, dataset, fold, plan)
        except InputError as error:
            if not place:
                raise
            raise InputError(f"With {place}: {error.message}") from None
        trial.scores.append(result.score)
        trial.warnings.extend(result.warnings)
        trial.estimators.extend([] if result.estimator is None else [result.estimator])
        trial.predictions.extend([] if result.predictions is None else [result.predictions])
        if place and len(fold[1]):
            codes = ", ".join(dict.fromkeys(warning.code for warning in result.warnings))
            notes = f" (warned: {codes})" * bool(codes) + " (kept from before)" * bool(kept)
            say(f"{place}: {plan.metric} {result.score:.4f}{notes}")
    return trial


def _fitted_fold(estimator: Any, dataset: Dataset, fold: Fold, plan: Plan) -> _FoldResult:
    started, held = time.perf_counter(), dataset.take(fold[1])
    warnings: list[ThetakitWarning] = []
    with warnings_to(warnings.append):
        # A fold's score would flatter a model that had picked its epoch on that fold.
        fitted = fit(clone(estimator), dataset.take(fold[0]), None if plan.cross_validate else held)
    score, predictions = np.nan, None
    # Remarks on a fold's rows, such as unseen levels, say nothing about the final model.
    with warnings_to(lambda warning: None):
        if len(held) and plan.own_score is not None:
            score = plan.own_score(fitted, held)
        elif len(held):
            predictions, weights = predict(fitted, held, plan.task), held.extras.get("sample_weight")
            score = point_score(plan.metric, held.y, predictions, positive=plan.positive, sample_weight=weights)
    result = _FoldResult(score, predictions, warnings, None if plan.final == "refit" else fitted)
    if plan.fits > 1 and checkpoints.are_kept and time.perf_counter() - started >= _KEPT_FROM_SECONDS:
        state = {
            "score": score,
            "predictions": predictions and vars(predictions),
            "warnings": [(str(warning), warning.code, warning.details) for warning in warnings],
            "estimator": None if result.estimator is None else fitted.saved_state(),
        }
        checkpoints.keep("result", state)
        checkpoints.discard("training")
    return result


def _restored_fold(estimator: Any) -> _FoldResult | None:
    if (state := checkpoints.restore("result")) is None:
        return None
    fitted = None
    if state["estimator"] is not None:
        (fitted := clone(estimator)).restore_state(state["estimator"])
    warnings = [ThetakitWarning(*warning) for warning in state["warnings"]]
    return _FoldResult(state["score"], state["predictions"] and Predictions(**state["predictions"]), warnings, fitted)


def _joined(parts: list[Predictions]) -> Predictions | None:
    if not parts:
        return None
    predicted = np.concatenate([part.predicted for part in parts])
    # Folds by time may not all have met every class, and then their columns do not line up.
    classes = [np.asarray(part.classes) for part in parts]
    if parts[0].probabilities is None or not all(np.array_equal(own, classes[0]) for own in classes):
        return Predictions(predicted)
    return Predictions(predicted, np.concatenate([np.asarray(part.probabilities) for part in parts]), parts[0].classes)

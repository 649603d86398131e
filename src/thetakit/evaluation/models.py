"""A model as the pipeline sees it: a name, a constructor and declared abilities; and once fitted, its predictions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal, Protocol, cast

import numpy as np

from thetakit.core.errors import InputError, unknown_name
from thetakit.core.extras import require_torch
from thetakit.core.state import Estimator
from thetakit.data.dataset import Dataset
from thetakit.evaluation.decision import Decision
from thetakit.evaluation.predictions import Predictions

Task = Literal["classification", "multilabel", "regression", "ranking"]
# An estimator's arguments by name, as --set gives them. The estimator checks their types.
Settings = Mapping[str, object]


class Classifier(Protocol):
    classes_: np.ndarray

    def predict_proba(self, *arguments: Any, **keywords: Any) -> np.ndarray: ...


@dataclass(frozen=True)
class Abilities:
    # `fit` takes `sample_weight`.
    weights: bool = False
    # `fit` and the predicting methods take `offset`.
    offset: bool = False
    # `fit` takes `groups`, the label of each row's group, for standard errors that allow for them.
    groups: bool = False
    # `fit` takes `X_val` and `y_val`, with `sample_weight_val` and `offset_val` where it takes weights and offsets.
    validation: bool = False
    # `fit` takes `folds` for its own choices, and would like this many.
    folds: int = 0
    # After a fit with folds, `out_of_fold_` holds a prediction or probabilities for each row; NaN if never held.
    out_of_fold: bool = False
    # Its probabilities are used as they are, since a temperature would change the meaning of its coefficients.
    calibrated: bool = False
    # It has the setting `time_budget`.
    budget: bool = False
    # It has the setting `device`.
    device: bool = False
    # Under torchrun, whether the ranks share the work: always, only where the data is streamed, or never.
    ranks: Literal["shared", "streamed", "refused"] = "refused"
    # It has `average_of(folds)`, the mean of the folds' parameters.
    averaging: bool = False
    # `fit` takes `checkpoints`.
    checkpoints: bool = False
    # It has `refit(X, y)`, which learns from more rows and keeps what validation chose.
    refit: bool = False


@dataclass(frozen=True)
class ModelSpec:
    name: str
    summary: str
    # For each task that the model can do, what makes its estimator from keyword settings.
    constructors: Mapping[Task, Callable[..., Estimator]]
    abilities: Abilities = Abilities()
    # Settings that the name stands for, or that keep the estimator from holding rows out by itself.
    fixed: Settings = field(default_factory=dict)
    # The names that --set takes, where the estimator serves several models and this one honours only some.
    settings: tuple[str, ...] | None = None
    # "module:function", from a saved state to the part of the estimator that predicts, where that loads sooner.
    predictor: str | None = None
    # For a model that computes roughly: from it, its inputs and its probabilities to those probabilities, made exact
    # wherever they lie near the decision's threshold, which the estimator does not know of.
    near_threshold: "Callable[[Model, np.ndarray, np.ndarray], np.ndarray] | None" = None
    # Whether it is a network of the extra `torch`.
    needs_torch: bool = False

    def build(self, task: Task, settings: Settings | None = None) -> Estimator:
        """An unfitted estimator with a person's `settings`."""
        if self.needs_torch:
            require_torch(f"The model {self.name}")
        self.check_settings(task, settings or {})
        return self.constructors[task](**self.fixed).set_params(**(settings or {}))

    def setting_names(self, task: Task) -> list[str]:
        names = self.settings or self.constructors[task](**self.fixed).get_params(deep=False)
        return [name for name in names if name not in self.fixed]

    def check_settings(self, task: Task, settings: Settings) -> None:
        known = self.setting_names(task)
        for name in settings:
            if name == "validation_fraction" and name not in known:
                raise InputError("The job sets validation data aside, and not its model. Use --validation-fraction.")
            if name not in known:
                raise unknown_name(f"setting of {self.name} called", name, known)


def lazily(path: str) -> Callable[..., Estimator]:
    """The constructor "module:Class", imported when first called. A run's own model is all that `predict` loads."""
    return lambda **settings: resolve_name(path)(**settings)


@dataclass(frozen=True)
class Model:
    """A fitted estimator, with the decision that its run applies to its output."""

    spec: ModelSpec
    task: Task
    estimator: Estimator
    decision: Decision = field(default_factory=Decision)

    @property
    def classifies(self) -> bool:
        return self.task in ("classification", "multilabel")

    @property
    def classes(self) -> list[str]:
        return [str(name) for name in cast(Classifier, self.estimator).classes_]

    def predict(self, samples: Dataset) -> Predictions:
        extras = {}
        if self.spec.abilities.offset and "offset" in samples.extras:
            extras["offset"] = samples.extras["offset"]
        method = cast(Classifier, self.estimator).predict_proba if self.classifies else self.estimator.predict
        output = np.asarray(method(samples.inputs, **extras))
        if not (finite := np.isfinite(output).reshape(len(output), -1).all(axis=1)).all():
            raise InputError(
                f"The model gives no finite prediction for {(~finite).sum():,} samples, first "
                f"{samples.ids[~finite][0]}. Look for extreme values there, or train again with a smaller learning "
                "rate or a stronger penalty."
            )
        if self.spec.near_threshold is not None and self.decision.threshold is not None:
            output = self.spec.near_threshold(self, samples.inputs, output)
        return self.decide(output, samples.label_names)

    def decide(self, output: np.ndarray, label_names: np.ndarray | None = None) -> Predictions:
        """Predictions from the estimator's own output: numbers, or a classifier's probabilities."""
        if not self.classifies:
            return self.decision.apply_to_numbers(output)
        classes = cast(Classifier, self.estimator).classes_ if label_names is None else label_names
        if unseen := len(classes) - output.shape[1]:
            # Labels that training lacked come last. The model gives them no chance, so each one counts as a miss.
            output = np.pad(output, ((0, 0), (0, unseen)))
        return self.decision.apply(output, classes, multilabel=self.task == "multilabel")

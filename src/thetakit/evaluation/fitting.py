"""Fitting any estimator on a Dataset, and asking it for predictions."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from thetakit.core.errors import InputError
from thetakit.data.dataset import Dataset
from thetakit.evaluation.calibration import Decision
from thetakit.evaluation.scoring import Predictions

_OPTION_OF_EXTRA = {"sample_weight": "--weight", "offset": "--exposure"}


def uses_validation(estimator: Any) -> bool:
    return "X_val" in inspect.signature(estimator.fit).parameters


def fit(estimator: Any, train: Dataset, validation: Dataset | None = None) -> Any:
    """Fit on `train`. An estimator that takes `X_val` gets the validation data, with extras as `<name>_val`."""
    arguments = _accepted(estimator.fit, train.extras)
    for name in train.extras.keys() - arguments.keys():
        raise InputError(
            f"{type(estimator).__name__} cannot use {_OPTION_OF_EXTRA.get(name, name)}. "
            "Leave it out, or choose another --model."
        )
    if validation is not None and len(validation):
        offered = {"X": validation.inputs, "y": validation.y, **validation.extras}
        arguments |= _accepted(estimator.fit, {f"{name}_val": value for name, value in offered.items()})
    return estimator.fit(train.inputs, train.y, **arguments)


def predict(estimator: Any, dataset: Dataset, task: str, decision: Decision | None = None) -> Predictions:
    """Predictions for every sample, after the run's temperature and threshold where a `decision` is given."""
    confident = task != "regression" and hasattr(estimator, "predict_proba")
    method = estimator.predict_proba if confident else estimator.predict
    output = np.asarray(method(dataset.inputs, **_accepted(method, dataset.extras)))
    if output.dtype.kind == "f" and not (finite := np.isfinite(output).reshape(len(output), -1).all(axis=1)).all():
        raise InputError(
            f"The model gives no finite prediction for {(~finite).sum():,} samples, first {dataset.ids[~finite][0]}. "
            "Look for extreme values there, or train again with a smaller learning rate or a stronger penalty."
        )
    if not confident:
        return Predictions(output, None, getattr(estimator, "classes_", None))
    classes = estimator.classes_ if dataset.label_names is None else dataset.label_names
    return (decision or Decision()).apply(output, classes, multilabel=task == "multilabel")


def _accepted(method: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(method).parameters
    return {name: value for name, value in offered.items() if name in parameters}

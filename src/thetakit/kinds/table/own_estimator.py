"""A person's own scikit-learn estimator, in the shape that the pipeline asks of a model."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import has_fit_parameter

from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.core.state import Stateful
from thetakit.evaluation.models import Abilities, ModelSpec, Task

# Rarer levels share one column, so that the dense table stays within memory.
_MOST_LEVELS = 200


def task_of_estimator(estimator: Any) -> Task:
    if not isinstance(estimator, BaseEstimator) or not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError(f"--model takes a model's name, or a scikit-learn classifier or regressor, not {estimator!r}.")
    return "classification" if is_classifier(estimator) else "regression"


def own_spec(estimator: Any, *, has_exposure: bool) -> ModelSpec:
    final = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    weights = has_fit_parameter(final, "sample_weight")
    # scikit-learn declares this ability in no other way.
    abilities = Abilities(weights, offset=weights and has_exposure, calibrated=hasattr(estimator, "predict_proba"))
    constructors = {task_of_estimator(estimator): OwnEstimator}
    return ModelSpec(type(final).__name__, "Your own estimator.", constructors, abilities, {"estimator": estimator})


class OwnEstimator(Stateful, BaseEstimator):
    """It saves nothing. An exposure becomes a rate that is weighted by it, which is the same Poisson likelihood."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: np.ndarray, sample_weight: Any = None, offset: np.ndarray | None = None) -> Self:
        if offset is not None:
            exposure = np.exp(offset)
            y, sample_weight = y / exposure, exposure if sample_weight is None else exposure * sample_weight
        try:
            self.fitted_ = _fitted(clone(self.estimator), X, y, sample_weight)
        except (ValueError, TypeError):
            if not isinstance(X, pd.DataFrame) or not (X.isna().any(axis=None) or (X.dtypes == "category").any()):
                raise
            say("The estimator refused the table as it is, so it gets one-hot levels, and means for missing values.")
            self.fitted_ = _fitted(make_pipeline(_as_numbers(), clone(self.estimator)), X, y, sample_weight)
        if is_classifier(self.estimator):
            self.classes_ = np.asarray(self.fitted_.classes_, object)
        return self

    def predict(self, X: Any, offset: np.ndarray | None = None) -> np.ndarray:
        predicted = np.ravel(self.fitted_.predict(X))
        return predicted if offset is None else predicted * np.exp(offset)

    def predict_proba(self, X: Any) -> np.ndarray:
        if hasattr(self.fitted_, "predict_proba"):
            return self.fitted_.predict_proba(X)
        # The pipeline fits a temperature to these.
        scores = self.fitted_.decision_function(X)
        return special.softmax(np.c_[np.zeros(len(scores)), scores] if scores.ndim == 1 else scores, axis=1)


def _fitted(estimator: Any, X: Any, y: np.ndarray, weights: np.ndarray | None) -> Any:
    if weights is None:
        return estimator.fit(X, y)
    argument, step = "", estimator
    while isinstance(step, Pipeline):
        name, step = step.steps[-1]
        argument += f"{name}__"
    return estimator.fit(X, y, **{f"{argument}sample_weight": weights})


def _as_numbers() -> Any:
    levels = OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=_MOST_LEVELS, sparse_output=False)
    return make_column_transformer(
        (levels, make_column_selector(dtype_include="category")),
        remainder=SimpleImputer(add_indicator=True, keep_empty_features=True),
    )

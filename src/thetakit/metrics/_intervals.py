"""Confidence intervals for any metric."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError, ignoring, unknown_name, warn
from thetakit.core.seeds import generator, resolve_seed
from thetakit.metrics import _amounts, _checks, _classification, _curves, _grades, _probability, _regression
from thetakit.metrics._areas import Area, area
from thetakit.metrics._counts import count_ratio, share_right
from thetakit.metrics._sampling import Sampling
from thetakit.metrics._statistic import Statistic

_METHODS = ("auto", "bootstrap")
_COUNT_RATIOS = ("precision", "recall", "false_positive_rate", "f1", "f_beta")
_AREAS = ("roc_auc", "average_precision", "break_even_point")
_ERRORS = ("rmse", "mae", "r2", "poisson_deviance")
# Each public metric, and the function of the same arguments that measures it as a Statistic.
_STATISTICS: dict[Callable[..., Any], Callable[..., Statistic]] = {
    _classification.accuracy: share_right,
    _amounts.gamma_deviance: _amounts.mean_gamma_deviance,
    _amounts.gini: _amounts.gini_index,
    _amounts.tweedie_deviance: _amounts.mean_tweedie_deviance,
    _grades.kappa: _grades.weighted_kappa,
    _grades.within_one: _grades.share_within_one,
    _probability.log_loss: _probability.mean_log_loss,
    _probability.top_k_accuracy: _probability.share_in_top,
    **{getattr(_classification, name): partial(count_ratio, name) for name in _COUNT_RATIOS},
    **{getattr(_curves, name): partial(area, name) for name in _AREAS},
    **{getattr(_regression, name): partial(_regression.mean_error, name) for name in _ERRORS},
}
_BY_NAME = {metric.__name__: metric for metric in _STATISTICS}


def interval(
    metric: str | Callable[..., Any],
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    level: float = 0.95,
    method: str = "auto",
    replicates: int | None = None,
    random_state: int | None = 0,
    groups: ArrayLike | None = None,
    **options: Any,
) -> tuple[Any, Any]:
    """(low, high): where the metric lies for the population that the samples were drawn from.

    `metric` is a function of this module, its name, or any function of (y, prediction). `options` are passed to it.
    With `method="auto"` the interval is Wilson's, DeLong's or a bootstrap, as suits the metric. With "bootstrap", and
    for other functions, it is the percentile bootstrap. `groups` has a label for each sample, such as its patient:
    the groups are then taken to be independent, and not the samples.
    """
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    if method not in _METHODS:
        raise unknown_name("method", method, _METHODS)
    if replicates is not None and replicates < 2:
        raise InputError(f"replicates must be at least 2, not {replicates!r}.")
    sampling = Sampling(level, replicates, resolve_seed(random_state), groups)
    sampling.units(len(_checks.paired(y, prediction, "prediction")[0]))  # Refuses groups of another length.
    if not sampling.degrees_of_freedom:
        warn("undefined-metric", "The interval is undefined because all the samples are of one group.")
    if isinstance(metric, partial) and not metric.args:
        options, metric = metric.keywords | options, metric.func
    if isinstance(metric, str):
        if metric not in _BY_NAME:
            raise unknown_name("metric", metric, _BY_NAME)
        metric = _BY_NAME[metric]
    if metric not in _STATISTICS:
        return _percentiles(_resample_rows(metric, y, prediction, sampling, options), sampling)
    inspect.signature(metric).bind(y, prediction, **options)  # Refuses an option that this metric lacks.
    statistic = _STATISTICS[metric](y, prediction, **options)
    statistic.reported()
    return ends(statistic, sampling, method)


def ends(statistic: Statistic, sampling: Sampling, method: str = "auto") -> tuple[Any, Any]:
    if isinstance(statistic, Area) and statistic.average is None:
        low, high = np.transpose([ends(statistic.column(code), sampling, method) for code in statistic.columns])
        return low, high
    if not np.ndim(statistic.value) and math.isnan(statistic.value):
        return math.nan, math.nan
    if method == "bootstrap":
        return _percentiles(statistic.resampled(sampling), sampling)
    return _plain(*statistic.bounds(sampling))


def _percentiles(replicates: np.ndarray, sampling: Sampling) -> tuple[Any, Any]:
    if not sampling.degrees_of_freedom:
        return _plain(*np.full((2, *replicates.shape[1:]), np.nan))
    tails = _widened_tails(sampling) if sampling.grouped else sampling.tails
    defined = ~np.isnan(replicates).all(axis=0)
    if not defined.all():
        warn("undefined-metric", "The interval is undefined because the metric is undefined in every replicate.")
    return _plain(*np.where(defined, np.nanquantile(np.where(defined, replicates, 0), tails, axis=0), np.nan))


def _widened_tails(sampling: Sampling) -> list[float]:
    """Percentiles of a bootstrap of few groups lie too close together. These reach as far as Student's t does."""
    freedom = sampling.degrees_of_freedom
    tail = NormalDist().cdf(-math.sqrt(1 + 1 / freedom) * float(sampling.student(freedom)))
    return [tail, 1 - tail]


def _plain(low: Any, high: Any) -> tuple[Any, Any]:
    return (low, high) if np.ndim(low) else (float(low), float(high))


def _resample_rows(
    metric: Callable[..., Any], y: ArrayLike, prediction: ArrayLike, sampling: Sampling, options: dict[str, Any]
) -> np.ndarray:
    truth, predicted = _checks.paired(y, prediction, "prediction")
    weights = _checks.weights(options.get("sample_weight"), len(truth))
    rng = generator(sampling.seed, "bootstrap")

    def replicate(rows: np.ndarray) -> Any:
        weighted = {} if weights is None else {"sample_weight": weights[rows]}
        return metric(truth[rows], predicted[rows], **options | weighted)

    units = sampling.units(len(truth))
    count = int(units.max()) + 1

    def draw() -> np.ndarray:
        drawn = rng.integers(count, size=count)
        if not sampling.grouped:
            return drawn
        return np.repeat(np.arange(len(units)), np.bincount(drawn, minlength=count)[units])

    replicate(np.arange(len(truth)))  # Errors and warnings should speak of the caller's rows.
    with ignoring("undefined-metric"):
        return np.array([replicate(draw()) for _ in range(sampling.count())], float)

"""Scores as a run records them, and how they are written in the terminal and in the report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from thetakit.core.wording import interval_text, metric_title, metric_value

_ERRORS = ("false_positive_rate", "log_loss", "rmse", "mae", "mase", "interval_score")


def higher_is_better(metric: str) -> bool:
    return metric not in _ERRORS and not metric.endswith("deviance")


def defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. None is undefined, and `reason` then says why."""

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    @classmethod
    def of(cls, value: float, low: float, high: float, reason: str | None = None) -> "Estimate":
        return cls(defined(value), defined(low), defined(high), reason or None)

    def as_json(self) -> dict[str, float | str | None]:
        numbers: dict[str, float | str | None] = {"value": self.value, "low": self.low, "high": self.high}
        return {**numbers, "reason": self.reason} if self.reason else numbers

    def interval_text(self, metric: str) -> str:
        if self.low is None or self.high is None:
            return self.reason or ""
        return interval_text(metric, self.low, self.high)


@dataclass(frozen=True)
class ClassScores:
    label: str
    support: int
    precision: Estimate
    recall: Estimate
    f1: Estimate


@dataclass(frozen=True)
class Bands:
    """The share of values that prediction bands were meant to hold, and the share that they held."""

    coverage: float
    held: Estimate


@dataclass(frozen=True)
class Scores:
    metrics: Mapping[str, Estimate]
    # The metric that the model is judged by.
    headline: str
    # The strongest simple rule, and its value of each metric.
    baseline_name: str
    baseline: Mapping[str, float | None]
    # Where there are several rules worth showing: each one's metrics, by its name.
    baselines: Mapping[str, Mapping[str, Estimate]] = field(default_factory=dict)
    per_class: Sequence[ClassScores] = ()
    # The class whose precision, recall and F1 are reported. Without one they are macro averages.
    positive: str | None = None
    bands: Bands | None = None
    # How many groups the intervals treat as independent, where that is not each sample.
    groups: int | None = None
    # What those groups are, such as "users".
    groups_are: str = "groups"
    # Where `evaluate` met samples that the model learnt from: the metrics with them.
    with_leaks: Mapping[str, Estimate] = field(default_factory=dict)

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headings and rows: each metric with its interval and its baselines, the headline first."""
        columns: dict[str, Mapping[str, float | None]] = {"Baseline": self.baseline}
        if self.baselines:
            columns = {metric_title(name): _values(own) for name, own in self.baselines.items()}
        if self.with_leaks:
            columns["With leaked samples"] = _values(self.with_leaks)
        rows = []
        for name in dict.fromkeys([self.headline, *self.metrics]):
            estimate = self.metrics[name]
            others = [metric_value(name, column[name]) if name in column else "" for column in columns.values()]
            rows.append([metric_title(name), metric_value(name, estimate.value), estimate.interval_text(name), *others])
        return ["Metric", "Test score", "95% interval", *columns], rows


def _values(estimates: Mapping[str, Estimate]) -> dict[str, float | None]:
    return {name: estimate.value for name, estimate in estimates.items()}

"""How scores are written, the same in the terminal and in the report."""

import re
from collections.abc import Mapping

_TITLES = {
    "within_one": "Within one grade",
    "mase": "MASE",
    "ets": "ETS",
    "roc_auc": "ROC AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "top_k_accuracy": "Top-5 accuracy",
    "break_even_point": "Break-even point",
}
_SHARES = ("accuracy", "precision", "recall", "top_", "false_positive_rate", "coverage", "within_one")


def is_f_score(name: str) -> bool:
    """Whether the metric is f1, f2, f0.5 or the like."""
    return re.fullmatch(r"f\d+(\.\d+)?", name) is not None


def metric_title(name: str) -> str:
    if is_f_score(name):
        return name.upper()
    return _TITLES.get(name, name.replace("_", " ").capitalize().replace("Ndcg", "NDCG"))


def metric_value(name: str, value: float | None) -> str:
    """Shares as percentages, anything else to four digits."""
    if value is None:
        return "undefined"
    if name == "bias":
        return f"{value:+z.1%}"
    if name.startswith(_SHARES) or name.endswith("accuracy") or is_f_score(name):
        return f"{value:.1%}"
    if name == "r2" and abs(value) < 1:
        return f"{value:z.4f}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:#.4g}".rstrip(".")


def interval_text(name: str, low: float, high: float) -> str:
    """Both ends to the decimal place of the larger, unless that would hide on which side of zero the other lies."""
    larger = metric_value(name, max(low, high, key=abs))
    comma, decimals = "," if "," in larger else "", len(larger.partition(".")[2])
    if "%" in larger or "e" in larger or any(end and not round(end, decimals) for end in (low, high)):
        return f"{metric_value(name, low)} to {metric_value(name, high)}"
    return f"{low:{comma}.{decimals}f} to {high:{comma}.{decimals}f}"


def counted(count: int, noun: str) -> str:
    """Such as "1 step" and "1,200 steps"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def settings_text(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())

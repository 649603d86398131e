"""How scores are written, the same in the terminal and in the report."""

import re
from collections.abc import Mapping
from typing import Any

_TITLES = {
    "mase": "MASE",
    "roc_auc": "ROC AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "top_k_accuracy": "Top-5 accuracy",
    "break_even_point": "Break-even point",
}
_SHARES = ("accuracy", "precision", "recall", "top_", "false_positive_rate", "coverage")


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
    if name.startswith(_SHARES) or name.endswith("accuracy") or is_f_score(name):
        return f"{value:.1%}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:#.4g}".rstrip(".")


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def robustness_table(result: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Headings and rows: the accuracy at each strength of each change, and the first at which the model breaks."""
    headings = ["Change", "Breaks at"]
    for level in result["changes"][0]["levels"]:
        headings += [level["strength"].capitalize(), "95% interval"]
    rows = []
    for change in result["changes"]:
        levels = change["levels"]
        broken = [level["description"] for level in levels if level["verdict"] == "breaks"]
        unclear = any(level["verdict"] == "unclear" for level in levels)
        row = [change["name"].capitalize(), broken[0] if broken else "unclear" if unclear else "-"]
        for level in levels:
            row += [metric_value("accuracy", level["value"]), f"{level['low']:.0%} to {level['high']:.0%}"]
        rows.append(row)
    return headings, rows

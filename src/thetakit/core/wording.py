"""How scores are written, the same in the terminal and in the report."""

from collections.abc import Mapping
from typing import Any

_TITLES = {
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "top_k_accuracy": "Top-5 accuracy",
    "break_even_point": "Break-even point",
}
_SHARES = ("accuracy", "precision", "recall", "f1", "top_", "false_positive_rate")


def metric_title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " ").capitalize().replace("Ndcg", "NDCG"))


def metric_value(name: str, value: float | None) -> str:
    """Shares as percentages, anything else to four digits."""
    if value is None:
        return "undefined"
    if name.startswith(_SHARES) or name.endswith("accuracy"):
        return f"{value:.1%}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:#.4g}".rstrip(".")


def metric_interval(name: str, estimate: Mapping[str, Any]) -> str:
    if estimate.get("low") is None or estimate.get("high") is None:
        return estimate.get("reason") or ""
    return f"{metric_value(name, estimate['low'])} to {metric_value(name, estimate['high'])}"


def score_table(record: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Headings and rows: each metric with its interval, its baseline, and its value without leaked samples."""
    baselines, clean = record.get("baselines") or {"baseline": record["baseline"]}, record.get("metrics_without_leaks")
    headings = ["Metric", "Test score", "95% interval", *map(str.capitalize, baselines)]
    headings += ["Without copies"] * bool(clean)
    rows = []
    for name, estimate in record["metrics"].items():
        row = [metric_title(name), metric_value(name, estimate["value"]), metric_interval(name, estimate)]
        row += [metric_value(name, baseline[name]) if name in baseline else "" for baseline in baselines.values()]
        if clean:
            row.append(metric_value(name, clean[name]["value"]) if name in clean else "")
        rows.append(row)
    return headings, rows


def forecast_table(record: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Headings and rows: a forecaster's errors above those of every baseline."""
    rows = [
        [forecast.replace("_", " ")]
        + [text for name, it in errors.items() for text in (metric_value(name, it["value"]), metric_interval(name, it))]
        for forecast, errors in {record["model"]: record["metrics"], **record["baseline_metrics"]}.items()
    ]
    return ["Forecast", *(text for name in record["metrics"] for text in (metric_title(name), "95% interval"))], rows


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

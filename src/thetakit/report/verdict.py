"""The top of a report: how good the model is, and what to do next."""

from collections.abc import Sequence
from typing import Any

from thetakit.core.wording import is_f_score, metric_title, metric_value
from thetakit.evaluation.scores import Scores, higher_is_better
from thetakit.report.blocks import Table
from thetakit.report.page import Page, Verdict
from thetakit.runs.record import RecordedWarning, RunRecord

# What to do about each warning that calls the model itself into doubt, the most pressing first.
_ADVICE = {
    "unfinished": "The job did not finish, so train it again.",
    "target-giveaway": "A column seems to give the answer away, so check that first: see the warning below.",
    "no-better-than-baseline": "Do not rely on it yet: it needs more samples, or inputs that tell more.",
    "failing-class": "Before you use it, look at the classes that it misses, and add or correct samples of them.",
    "unseen-class": "Add training samples of the classes that it has never seen.",
}
# Measures of much the same thing. A model that leads in one of them and trails in another has not simply won.
_ERRORS = ("mase", "mae", "rmse")


def run_page(record: RunRecord[Any], own_facts: Sequence[str], own_advice: str | None) -> Page:
    facts = [f"{count:,} {side.replace('_', ' ')}" for side, count in record.rows.named().items() if count]
    facts = [f"{', '.join(facts)} samples", *own_facts, f"trained in {record.fit_seconds:.1f} s"]
    if record.provenance.created:
        facts.append(record.provenance.created[:10])
    remarks = [f"Why {record.model}: {record.reason}"] if record.reason else []
    if record.refitted_on_all:
        remarks.append(
            "After it was scored, the model was fitted again on all the data. That is the one that is saved."
        )
    usual = "Use it on new data with thetakit predict." if record.holds_model else "Set it beside others with compare."
    return Page(
        title=f"{record.model} on {record.provenance.data_name}" if record.provenance.data_name else record.model,
        facts=facts,
        opening=[
            how_good(record.scores, record.rows.test, record.warnings),
            *([str(record.cross_validated)] if record.cross_validated else []),
            *(_advice(record, own_advice) or [usual]),
        ],
        verdict=None if record.scores is None else verdict(record.scores, record.rows.test),
        warnings=record.warnings,
        remarks=remarks,
    )


def how_good(
    scores: Scores | None,
    samples: int,
    warnings: Sequence[RecordedWarning] = (),
    samples_are: str = "samples that it did not learn from",
) -> str:
    if scores is None:
        return "No test samples were held out, so there is no test score."
    name, estimate = scores.headline, scores.metrics[scores.headline]
    if estimate.value is None:
        return f"The model's {metric_title(name)} is undefined: {estimate.reason}."
    value, baseline = metric_value(name, estimate.value), scores.baseline.get(name)
    if name == "accuracy":
        sentence = f"The model is right on {value} of {samples:,} {samples_are}"
    elif name in ("precision", "recall") or (is_f_score(name) and scores.positive is not None):
        recall, precision = (metric_value(other, scores.metrics[other].value) for other in ("recall", "precision"))
        sought = "the labels" if scores.positive is None else repr(scores.positive)
        return (
            f"Among {samples:,} {samples_are}, the model finds {recall} of {sought}, "
            f"and {precision} of what it flags is right."
        )
    else:
        sentence = f"On {samples:,} {samples_are}, the model's {metric_title(name)} is {value}"
    if baseline is None:
        return f"{sentence}."
    comparison = _comparison(name, estimate.value, baseline)
    if comparison == "better than" and any(warning.code == "no-better-than-baseline" for warning in warnings):
        comparison = "not clearly better than"
    sentence += f", which is {comparison} the {metric_value(name, baseline)} of a simple rule ({scores.baseline_name})."
    return sentence + _reservation(scores) if comparison == "better than" else sentence


def _comparison(metric: str, value: float, baseline: float) -> str:
    if metric_value(metric, value) == metric_value(metric, baseline):
        return "the same as"
    return "better than" if (value > baseline) == higher_is_better(metric) else "worse than"


def _reservation(scores: Scores) -> str:
    """A sentence on the first error in which the baseline is ahead, if there is one."""
    for name in _ERRORS:
        value = scores.metrics[name].value if name in scores.metrics else None
        baseline = scores.baseline.get(name)
        if value is not None and baseline is not None and _comparison(name, value, baseline) == "worse than":
            figures = f"{metric_value(name, value)} against {metric_value(name, baseline)}"
            return f" But in {metric_title(name)} it is worse than that rule: {figures}."
    return ""


def verdict(scores: Scores, samples: int) -> Verdict:
    name, estimate = scores.headline, scores.metrics[scores.headline]
    lines = []
    if estimate.low is not None:
        over = "" if scores.groups is None else f", from {scores.groups:,} {scores.groups_are}"
        lines.append(f"95% interval: {estimate.interval_text(name)}{over}")
    elif estimate.reason:
        lines.append(estimate.reason if estimate.value is None else f"No interval: {estimate.reason}")
    if (baseline := scores.baseline.get(name)) is not None:
        lines.append(f"Baseline ({scores.baseline_name}): {metric_value(name, baseline)}")
    label = f"{metric_title(name)} on {samples:,} held-out samples"
    return Verdict(label, metric_value(name, estimate.value), lines, Table(*scores.table()))


def _advice(record: RunRecord[Any], own_advice: str | None) -> list[str]:
    """What would make the model better comes before what would only make its score surer."""
    codes = {warning.code for warning in record.warnings}
    pressing = next((code for code in _ADVICE if code in codes), None)
    if pressing == "no-better-than-baseline" and _is_ahead(record.scores):
        return ["Its lead may be chance, so test it on more samples before you rely on it."]
    if pressing is not None:
        return [_ADVICE[pressing]]
    advice = [own_advice] if own_advice else []
    if "small-test-set" in codes:
        advice.append("Before you rely on its score, test it on more samples.")
    return advice


def _is_ahead(scores: Scores | None) -> bool:
    if scores is None:
        return False
    value, baseline = scores.metrics[scores.headline].value, scores.baseline.get(scores.headline)
    return value is not None and baseline is not None and _comparison(scores.headline, value, baseline) == "better than"

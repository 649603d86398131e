"""The section on how an image model stands up to changed pictures."""

from typing import Any

from matplotlib.ticker import PercentFormatter

from thetakit.core.wording import robustness_table
from thetakit.evaluation.robustness import FEWEST_TO_JUDGE
from thetakit.report.blocks import GREY, Chart, Gallery, Picture, Section, Table, Text, chart, new_axes
from thetakit.runs.folder import SavedRun


def robustness(run: SavedRun) -> Section:
    result = run.record.get("robustness")
    if result is None:
        return Section("Robustness", [])
    note = (
        f"Accuracy on {result['pictures']:,} of the {run.record['rows']['test']:,} held-out pictures, changed in seven "
        f"ways. Unchanged, the model gets {result['unchanged']['value']:.1%} of them right."
    )
    caption = "The model breaks where it loses over a quarter of its lead over the baseline, by more than chance."
    pictures = [
        Picture(
            pixels,
            level["description"] if level else change["name"].capitalize(),
            f"{'✓' if said == example['truth'] else '✗'} {said or '(no label)'}",
        )
        for change, example in zip(result["changes"], run.evidence["robustness"], strict=True)
        for level, pixels, said in zip([None, *change["levels"]], example["pixels"], example["predicted"], strict=True)
    ]
    table = Table(*robustness_table(result), caption, left=2)
    examples = Gallery(pictures, "Examples, with what the model said")
    advice = Table(["Advice"], [[sentence] for sentence in result["advice"]])
    drawn = [_chart(result)] if result["pictures"] >= FEWEST_TO_JUDGE else []
    return Section("Robustness", [Text(note), *drawn, table, examples, advice])


def _chart(result: dict[str, Any]) -> Chart:
    axes = new_axes("Strength", "Accuracy", (7, 3.4))
    strengths = ["none", *(level["strength"] for level in result["changes"][0]["levels"])]
    for change in result["changes"]:
        values = [level["value"] for level in (result["unchanged"], *change["levels"])]
        axes.plot(strengths, values, marker="o", markersize=4, label=change["name"])
    axes.axhline(result["baseline"], color=GREY, linestyle=":", label="baseline")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.figure.legend(loc="outside right upper")
    return chart(axes)

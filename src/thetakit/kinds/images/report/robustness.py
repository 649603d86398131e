"""The section on how an image model stands up to changed pictures."""

from thetakit.kinds.images.review.examples import unpacked
from thetakit.kinds.images.review.record import Review, Robustness
from thetakit.report.blocks import Block, Chart, Gallery, Picture, Section, Table, Text
from thetakit.report.charts import GREY, chart, new_axes, percent_ticks

_TITLE = "Robustness"
_FEWEST_TO_DRAW = 20


def robustness(review: Review, test_pictures: int) -> Section:
    result = review.robustness
    if result is None:
        how = (
            "To learn whether the model stands up to turned, darkened, blurred or partly hidden pictures, run this on "
            "pictures that it did not learn from:"
        )
        return Section(_TITLE, [Text(how), Text("thetakit evaluate RUN DATA --robustness --report robustness.html")])
    note = (
        f"Accuracy on {result.pictures:,} of the {test_pictures:,} held-out pictures, changed in seven ways. "
        f"Unchanged, the model gets {result.unchanged.value:.1%} of them right."
    )
    blocks: list[Block] = [Text(note), *map(Text, result.advice)]
    if result.pictures >= _FEWEST_TO_DRAW:
        blocks.append(_chart(result))
    caption = "The model breaks where it loses over a quarter of its lead over the baseline, by more than chance."
    titles = [
        title
        for change in result.changes
        for title in (change.name.capitalize(), *(level.description for level in change.levels))
    ]
    pictures = [
        Picture(unpacked(example.content), title, f"{'✓' if example.said == example.label else '✗'} {example.said}")
        for title, example in zip(titles, review.robustness_examples, strict=False)
    ]
    examples = Gallery(pictures, "Examples, with what the model said")
    return Section(_TITLE, [*blocks, robustness_table(result, caption), examples])


def robustness_table(result: Robustness, caption: str) -> Table:
    """The accuracy at each strength of each change, and the first at which the model breaks."""
    headings = ["Change", "Breaks at"]
    for level in result.changes[0].levels:
        headings += [level.strength.capitalize(), "95% interval"]
    rows = []
    for change in result.changes:
        otherwise = "unclear" if any(level.verdict == "unclear" for level in change.levels) else "-"
        breaking = next((level.description for level in change.levels if level.verdict == "breaks"), otherwise)
        row = [change.name.capitalize(), breaking]
        for level in change.levels:
            row += [f"{level.value:.1%}", f"{level.low:.0%} to {level.high:.0%}"]
        rows.append(row)
    return Table(headings, rows, caption, left=2)


def _chart(result: Robustness) -> Chart:
    axes = new_axes("Strength", "Accuracy")
    strengths = ["none", *(level.strength for level in result.changes[0].levels)]
    for change in result.changes:
        values = [result.unchanged.value, *(level.value for level in change.levels)]
        axes.plot(strengths, values, marker="o", markersize=4, label=change.name)
    axes.axhline(result.baseline, color=GREY, linestyle=":", label="baseline")
    axes.set_ylim(bottom=0)
    percent_ticks(axes.yaxis)
    return chart(axes, "robustness")

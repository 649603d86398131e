"""A section on the phrases that a model of text goes by, for any data kind."""

import pandas as pd

from thetakit.core.state import Tree
from thetakit.report.blocks import Block, Section, Text
from thetakit.report.charts import BLUE, THIRD, chart, name_ticks, new_axes

_MOST_CHARTS, _MOST_PHRASES = 24, 14


def telling_phrases(state: Tree, scale: str) -> Section:
    """`state` is that of the estimator, and `scale` says what its score is."""
    if "phrases_" not in state:
        return Section("Telling phrases", [])
    phrases = pd.DataFrame(state["phrases_"])
    if phrases.empty:
        return Section("Telling phrases", [Text("No phrase came in enough training texts to be listed.")])
    text = (
        f"A bar shows how far the phrase moves {scale}, on average over the training texts that have it. The number "
        "of those texts is in brackets. Common phrases come before rare ones of equal effect."
    )
    blocks: list[Block] = [Text(text)]
    several_columns = phrases["column"].nunique() > 1
    for (column, side), own in list(phrases.groupby(["column", "speaks_for"], sort=False))[:_MOST_CHARTS]:
        shown = own[:_MOST_PHRASES][::-1]
        title = f"For {side}, in {column}" if several_columns else f"For {side}"
        axes = new_axes("Effect", size=(THIRD[0], 1 + 0.2 * len(shown)), title=title)
        axes.barh(range(len(shown)), shown["effect"], color=BLUE, height=0.6)
        name_ticks(axes.yaxis, [f"{phrase} ({count:,})" for phrase, count in shown[["phrase", "texts"]].to_numpy()])
        axes.set_ylim(-0.6, len(shown) - 0.4)
        blocks.append(chart(axes, f"phrases:{side}"))
    return Section("Telling phrases", blocks)

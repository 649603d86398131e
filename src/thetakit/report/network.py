"""A section on how a network's layers learnt, for any data kind."""

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter

from thetakit.core.state import Tree
from thetakit.core.wording import metric_value
from thetakit.report.blocks import BLUE, GREY, ORANGE, Block, Section, Text, chart, new_axes

_STAGES = {1: ["throughout"], 2: ["early", "late"], 3: ["early", "midway", "late"]}
_MOST_LAYERS_NAMED = 20
_VANISHED = 1e-3


def gradients(state: Tree) -> Section:
    """The first loss, the outcome of fine-tuning, and the gradient's size by layer, from a network's saved state."""
    blocks: list[Block] = []
    if first := state.get("first_loss_"):
        value, expected = first["value"], first["expected"]
        blocks.append(Text(f"The first loss was {value:.3f}; a network that knows nothing has {expected:.3f}."))
    if tuning := state.get("fine_tuning_"):
        changes = (
            f"{name} went from {metric_value(name, before)} to {metric_value(name, tuning['after'][name])}"
            for name, before in tuning["before"].items()
        )
        outcome = "kept" if tuning["kept"] else "discarded"
        blocks.append(Text(f"Fine-tuning was {outcome}: on validation data, {' and '.join(changes)}."))
    sizes = state.get("gradients_")
    if sizes and (norms := np.array(sizes["norms"])).any():
        blocks += _gradient_blocks(sizes["shapes"], norms)
    return Section("How the layers learnt", blocks)


def _gradient_blocks(shapes: list[list[int]], norms: np.ndarray) -> list[Block]:
    axes, places = (
        new_axes("Trained layer, from input to output", "Norm of the gradient", (7.5, 3.4)),
        range(len(shapes)),
    )
    for stage, colour, row in zip(_STAGES[len(norms)][::-1], (BLUE, ORANGE, GREY), norms[::-1], strict=False):
        axes.plot(places, np.where(row > 0, row, np.nan), color=colour, marker="o", markersize=4, label=stage)
    axes.set_yscale("log")
    low, high = np.log10(axes.get_ylim())
    axes.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))
    axes.yaxis.set_major_locator(LogLocator(numticks=8))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    if len(shapes) <= _MOST_LAYERS_NAMED:
        names = [f"{'conv' if len(shape) > 2 else 'dense'}\n{shape[0]}" for shape in shapes]
        axes.set_xticks(places, names, fontsize=8)
    axes.legend(reverse=True)
    blocks: list[Block] = [chart(axes, "The median over steps in each part of training.")]
    if norms[0, 0] < _VANISHED * norms[0, -1]:
        advice = (
            "The gradient vanishes: the first layer got under a thousandth of the last one's. Try ReLU or BatchNorm."
        )
        blocks.append(Text(advice))
    return blocks

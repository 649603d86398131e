"""A section on how a network's layers learnt, for any data kind."""

import numpy as np

from thetakit.core.state import Tree
from thetakit.report.blocks import Block, Section, Text
from thetakit.report.charts import BLUE, GREY, ORANGE, chart, name_ticks, new_axes, whole_ticks

_STAGES = {1: ["throughout"], 2: ["early", "late"], 3: ["early", "midway", "late"]}
_MOST_LAYERS_NAMED = 20
_VANISHED = 1e-3


def gradients(state: Tree) -> Section:
    """The first loss and the gradient's size by layer, from a network's saved state."""
    blocks: list[Block] = []
    if first := state.get("first_loss_"):
        value, expected = first["value"], first["expected"]
        blocks.append(Text(f"The first loss was {value:.3f}; a network that knows nothing has {expected:.3f}."))
    sizes = state.get("gradients_")
    if sizes and (norms := np.array(sizes["norms"])).any():
        blocks += _gradient_blocks(sizes["shapes"], norms)
    return Section("How the layers learnt", blocks)


def _gradient_blocks(shapes: list[list[int]], norms: np.ndarray) -> list[Block]:
    axes = new_axes("Trained layer, from input to output", "Norm of the gradient")
    colours = (GREY, ORANGE, BLUE)[-len(norms) :]
    for stage, colour, row in zip(_STAGES[len(norms)], colours, norms, strict=True):
        axes.semilogy(np.where(row > 0, row, np.nan), color=colour, marker="o", markersize=4, label=stage)
    if len(shapes) <= _MOST_LAYERS_NAMED:
        name_ticks(axes.xaxis, (f"{'conv' if len(shape) > 2 else 'dense'} {shape[0]}" for shape in shapes))
        axes.set_xlim(-0.5, len(shapes) - 0.5)
    else:
        whole_ticks(axes.xaxis)
    blocks: list[Block] = [chart(axes, "gradient_by_layer", "The median over steps in each part of training.")]
    if norms[0, 0] < _VANISHED * norms[0, -1]:
        advice = (
            "The gradient vanishes: the first layer got under a thousandth of the last one's. Try ReLU or BatchNorm."
        )
        blocks.append(Text(advice))
    return blocks

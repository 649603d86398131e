"""How far back in time a recurrent model's gradient reaches."""

from collections.abc import Mapping

import numpy as np

from thetakit.report.blocks import Section, Text
from thetakit.report.charts import BLUE, GREY, chart, new_axes, whole_ticks

_TITLE = "Gradient back in time"
_VANISHED, _EXPLODED = 1e-3, 1e2


def through_time(gradients: Mapping[str, np.ndarray], model: str, pooling: str = "last") -> Section:
    """`gradients` has the size at each step back, "before" and "after" training."""
    if len(gradients["after"]) < 2 or not gradients["after"][0]:
        return Section(_TITLE, [])
    axes = new_axes("Steps back from the end", "Size of the gradient")
    for name, colour in (("before", GREY), ("after", BLUE)):
        sizes = gradients[name]
        drawn = np.where((sizes > 0) & np.isfinite(sizes), sizes, np.nan)
        axes.semilogy(drawn, color=colour, label=f"{name} training")
    whole_ticks(axes.xaxis)
    caption = (
        "The gradient that the last state sends to the input of each earlier step: the median over a sample of the "
        "training data. It is multiplied by one factor a step, so a steady factor is a straight line here."
    )
    return Section(
        _TITLE,
        [
            Text(_reading(gradients["after"] / gradients["after"][0], model, pooling)),
            chart(axes, "gradient_through_time", caption),
        ],
    )


def _reading(relative: np.ndarray, model: str, pooling: str) -> str:
    if (exploded := relative > _EXPLODED).any():
        return (
            f"The gradient explodes: {exploded.argmax():,} steps back it is over {_EXPLODED:g} times its size at the "
            "last step. Keep clip on and lower the learning_rate."
        )
    reach = int(np.flatnonzero(relative >= _VANISHED)[-1])
    if reach == len(relative) - 1:
        return f"The gradient neither vanishes nor explodes: it reaches all {len(relative):,} steps shown."
    text = f"The gradient vanishes: beyond {reach:,} steps back it is under a thousandth of its size at the last step."
    if pooling != "last":
        return f"{text} Pooling still shows the output every step, but the model cannot relate steps further apart."
    advice = ", try --model gru" if model == "rnn" else ", train for more epochs"
    return f"{text} That is harmless if older steps do not matter; if they do{advice}."

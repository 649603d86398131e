"""Sections on a network's insides: its filters, its gradients, and where it looks."""

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter

from thetakit.core.wording import metric_value
from thetakit.report.blocks import BLUE, GREY, ORANGE, Block, Gallery, Picture, Section, Text, chart, new_axes
from thetakit.runs.folder import SavedRun

_STAGES = {1: ["throughout"], 2: ["early", "late"], 3: ["early", "midway", "late"]}
_MOST_LAYERS_NAMED = 20
_VANISHED = 1e-3
_GLOW = np.array([255, 70, 0])


def activation_maps(run: SavedRun) -> Section:
    title, evidence = "Where the model looked", run.evidence.get("activation_maps")
    if evidence is None:
        return Section(title, [])
    mistakes, rows = run.evidence["mistakes"], evidence["rows"]
    note = (
        "Class-activation maps of the most confident mistakes: orange marks what counted for a class, on one scale "
        "for each picture. Orange on the background suggests that the model learnt the setting, not the subject."
    )
    galleries = [
        Gallery(
            [
                Picture(_glowing(mistakes["pixels"][row], heat), str(mistakes[name][row]))
                for row, heat in zip(rows, maps, strict=True)
            ],
            heading,
        )
        for maps, name, heading in zip(
            evidence["maps"], ("predicted", "truth"), ("For the class it said", "For the labelled class"), strict=True
        )
    ]
    return Section(title, [Text(note), *galleries])


def filters(run: SavedRun) -> Section:
    title, evidence = "First-layer filters", run.evidence.get("filters")
    if evidence is None:
        return Section(title, [])
    weights = evidence["weights"]
    shown = f"The {len(weights)} strongest of {evidence['count']:,}" if len(weights) < evidence["count"] else "The"
    origin = {
        "fastnet": "They are not learnt by descent: they whiten the patches of your pictures.",
        "pretrained": "They come from the pretrained backbone.",
    }.get(run.record["model"], "Trained filters look like edges and blobs; pure noise suggests too little training.")
    note = f"{shown} filters of {weights.shape[1]}×{weights.shape[2]}, each on its own scale, grey being zero. {origin}"
    return Section(title, [Text(note), Gallery([Picture(weights_as_picture(one)) for one in weights], compact=True)])


def gradients(run: SavedRun) -> Section:
    """The first loss, the outcome of fine-tuning, and the gradient's size by layer."""
    blocks: list[Block] = []
    if first := run.state.get("first_loss_"):
        value, expected = first["value"], first["expected"]
        blocks.append(Text(f"The first loss was {value:.3f}; a network that knows nothing has {expected:.3f}."))
    if tuning := run.state.get("fine_tuning_"):
        changes = (
            f"{name} went from {metric_value(name, before)} to {metric_value(name, tuning['after'][name])}"
            for name, before in tuning["before"].items()
        )
        outcome = "kept" if tuning["kept"] else "discarded"
        blocks.append(Text(f"Fine-tuning was {outcome}: on validation data, {' and '.join(changes)}."))
    sizes = run.state.get("gradients_")
    if sizes and (norms := np.array(sizes["norms"])).any():
        blocks += _gradient_blocks(sizes["shapes"], norms)
    return Section("How the layers learnt", blocks)


def weights_as_picture(weights: np.ndarray) -> np.ndarray:
    reach = np.quantile(np.abs(weights), 0.995) or 1
    return np.rint(127.5 + 127.5 * np.clip(weights / reach, -1, 1)).astype(np.uint8)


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


def _glowing(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The picture in dimmed grey, so that its own colours cannot pass for the map."""
    share = 0.8 * heat[..., None] / 255
    return np.rint((1 - share) * 0.85 * pixels[..., :3].mean(axis=2, keepdims=True) + share * _GLOW).astype(np.uint8)

"""The sections of an image run's report."""

from typing import Any

import numpy as np

from thetakit.report import classification, curves, network, training
from thetakit.report.blocks import Block, Gallery, Picture, Section, Text
from thetakit.report.robustness import robustness
from thetakit.runs.folder import SavedRun

_MOST_TEMPLATES = 100


def sections(run: SavedRun) -> list[Section]:
    return [
        training.learning_curves(run),
        classification.confusion(run),
        classification.per_class(run),
        _confused_pairs(run),
        _confident_mistakes(run),
        network.activation_maps(run),
        network.filters(run),
        network.gradients(run),
        _templates(run),
        curves.ranking(run),
        curves.confidence(run),
        robustness(run),
        _leaks(run),
        training.model_choice(run),
        training.details(run),
    ]


def _confused_pairs(run: SavedRun) -> Section:
    galleries = [
        Gallery(
            [Picture(pixels, note=_caption(pair, row)) for row, pixels in enumerate(pair["pixels"])],
            f"{_name(pair['truth'][0])} taken for {_name(pair['predicted'][0])}: {pair['count']:,} of {pair['of']:,}",
        )
        for pair in run.evidence.get("confused", ())
    ]
    return Section("Most confused pairs", galleries)


def _confident_mistakes(run: SavedRun) -> Section:
    title, mistakes = "Most confident mistakes", run.evidence.get("mistakes")
    if mistakes is None:
        return Section(title, [])
    if not mistakes["count"]:
        return Section(title, [Text("The model made no mistake on the held-out pictures.")])
    pictures = [
        Picture(
            pixels,
            f"Said {_name(mistakes['predicted'][row])}",
            f"labelled {_name(mistakes['truth'][row])}\n{_caption(mistakes, row)}",
        )
        for row, pixels in enumerate(mistakes["pixels"])
    ]
    note = f"{len(pictures)} of {mistakes['count']:,}, as the model saw them. Wrong labels often turn up here."
    return Section(title, [Text(note), Gallery(pictures)])


def _templates(run: SavedRun) -> Section:
    preprocessing = run.record["preprocessing"]
    shape = tuple(preprocessing["shape"][name] for name in ("height", "width", "channels"))
    weights = run.state["weights_"][:, 1:] if "weights_" in run.state else None
    if weights is None or weights.shape[-1] != np.prod(shape):
        return Section("Class templates", [])
    weights = np.atleast_2d(weights)
    if len(weights) == 1:
        weights = np.concatenate([-weights, weights])
    names = preprocessing["labels"] or run.state["classes_"]
    pictures = [
        Picture(network.weights_as_picture(row.reshape(shape)), str(name))
        for name, row in zip(names[:_MOST_TEMPLATES], weights, strict=False)
    ]
    note = "Each class's weights, drawn as a picture. Light areas raise its score and dark areas lower it."
    if len(pictures) < len(names):
        note += f" Shown: the first {len(pictures)} of {len(names):,}."
    return Section("Class templates", [Text(note), Gallery(pictures)])


def _leaks(run: SavedRun) -> Section:
    leaks = run.evidence.get("leaks")
    blocks: list[Block] = []
    if leaks is not None:
        pictures = [
            Picture(pixels, "Its copy in training" if row % 2 else "Test", _place(leaks["ids"][row]))
            for row, pixels in enumerate(leaks["pixels"])
        ]
        note = f"Test pictures with a copy in training: {leaks['count']:,}. The verdict also scores without them."
        blocks = [Text(note), Gallery(pictures)]
    return Section("Copies across the split", blocks)


def _caption(exhibit: dict[str, Any], row: int) -> str:
    sureness = exhibit["confidence"][row]
    return ("" if np.isnan(sureness) else f"{sureness:.0%} sure\n") + _place(exhibit["ids"][row])


def _place(sample_id: Any) -> str:
    return sample_id if isinstance(sample_id, str) else f"row {sample_id}"


def _name(label: Any) -> str:
    return str(label) or "(no label)"

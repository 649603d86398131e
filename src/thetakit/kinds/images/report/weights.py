"""Sections that draw what a model trained from scratch has learnt."""

from collections.abc import Sequence

import numpy as np

from thetakit.io.images.picture import Shape
from thetakit.kinds.images.review.record import Filters
from thetakit.report.blocks import Gallery, Picture, Section, Text

_MOST_TEMPLATES = 100


def filters(first_layer: Filters | None, model: str) -> Section:
    title = "First-layer filters"
    if first_layer is None:
        return Section(title, [])
    weights, count = first_layer.weights, first_layer.count
    shown = f"The {len(weights)} strongest of {count:,}" if len(weights) < count else "The"
    if model == "fastnet":
        origin = "They are not learnt by descent: they whiten the patches of your pictures."
    else:
        origin = "Trained filters look like edges and blobs; pure noise suggests too little training."
    note = f"{shown} filters of {weights.shape[1]}×{weights.shape[2]}, each on its own scale, grey being zero. {origin}"
    return Section(title, [Text(note), Gallery([Picture(_as_picture(one)) for one in weights], compact=True)])


def templates(weights: np.ndarray | None, classes: Sequence[object], shape: Shape) -> Section:
    """`weights` are a linear model's, with the bias first. Two classes may share one row."""
    title, dimensions = "Class templates", (shape.height, shape.width, shape.channels)
    if weights is None or not len(classes) or weights.shape[-1] != 1 + np.prod(dimensions):
        return Section(title, [])
    rows = np.atleast_2d(weights)[:, 1:]
    if len(rows) == 1:
        rows = np.concatenate([-rows, rows])
    pictures = [
        Picture(_as_picture(row.reshape(dimensions)), str(name))
        for name, row in zip(classes[:_MOST_TEMPLATES], rows, strict=False)
    ]
    note = "Each class's weights, drawn as a picture. Light areas raise its score and dark areas lower it."
    if len(pictures) < len(rows):
        note += f" Shown: the first {len(pictures)} of {len(rows):,}."
    return Section(title, [Text(note), Gallery(pictures)])


def _as_picture(weights: np.ndarray) -> np.ndarray:
    reach = np.quantile(np.abs(weights), 0.995) or 1
    return np.rint(127.5 + 127.5 * np.clip(weights / reach, -1, 1)).astype(np.uint8)

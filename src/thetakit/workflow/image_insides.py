"""What an image run keeps of its network's insides, for the report."""

from typing import Any

import numpy as np
import pandas as pd

from thetakit.runs.folder import SavedRun

_FILTERS_SHOWN, _MAPS_SHOWN = 32, 8


def add_insides(run: SavedRun, estimator: Any) -> None:
    """The first filters, and class-activation maps of the mistakes that `add_mistakes` picked."""
    if not hasattr(estimator, "network_"):
        return
    from thetakit.neural._interpretation import class_activation_maps, first_filters
    from thetakit.neural._training.session import torch_session

    if (filters := first_filters(estimator.network_, estimator.image_shape_)) is not None:
        strongest = np.argsort(-filters.std(axis=(1, 2, 3)), kind="stable")[:_FILTERS_SHOWN]
        run.evidence["filters"] = {"weights": filters[np.sort(strongest)], "count": len(filters)}
    mistakes = run.evidence.get("mistakes")
    if not mistakes or estimator.multilabel_:
        return
    names = pd.Index(estimator.classes_).astype(str)
    classes = np.array([names.get_indexer(mistakes[name]) for name in ("predicted", "truth")])
    if len(rows := np.flatnonzero((classes >= 0).all(axis=0))[:_MAPS_SHOWN]):
        with torch_session():
            maps = class_activation_maps(estimator.network_, mistakes["pixels"][rows], classes[:, rows])
        if maps is not None:
            shares = maps / np.maximum(np.abs(maps).max(axis=(0, 2, 3), keepdims=True), 1e-30)
            run.evidence["activation_maps"] = {"rows": rows, "maps": np.rint(255 * shares.clip(0)).astype(np.uint8)}

"""Format-1 runs on images."""

import numpy as np

from thetakit.core.state import Tree
from thetakit.runs.format1.parts import KindParts, OldRun

# The top 8 of 16 bits, a TIFF's first page, and colours as they are stored.
_DECODING = {"pixel_range": [0, 65535, True], "pages": "first", "colour_profiles": False}
_BODY = "backbone.body."


def upgrade(old: OldRun) -> KindParts:
    preprocessing, settings = old.record["preprocessing"], old.record["settings"]
    shape = preprocessing["shape"]
    details = {
        "shape": shape,
        "thumbnail": shape,
        "reading": {
            "decoding": _DECODING,
            "target": preprocessing["target"],
            "letter_case": "ignore",
            "turn_emnist": False,
        },
        "labels": preprocessing["labels"],
        "augmentation": old.record.get("augmentation"),
    }
    state: Tree = {"pixel_range_": None, **old.state}
    if old.record["model"] == "pretrained":
        details["backbone"] = settings["backbone"] or "facebook/dinov2-small"
        state["pretrained_"] = _pretrained(state.pop("network_"), state.pop("layout_"), shape, state["multilabel_"])
    review = {"robustness": old.record.get("robustness")}
    return KindParts(details, {"sketches": old.evidence.get("sketches"), "review": review}, state, settings)


def _pretrained(network: Tree, layout: Tree, shape: Tree, multilabel: bool) -> Tree:
    """The backbone stays in float32 and at its one size, to which it brings pictures of the run's shape itself."""
    weights = {name.removeprefix(_BODY): array for name, array in network.items() if name.startswith(_BODY)}
    return {
        "encoder": {"layout": layout["backbone"] | {"fixed_size": True}, "weights": weights},
        "views": [{"shape": shape, "mirrored": False}],
        "decoding": _DECODING,
        "task": "labels" if multilabel else "classes",
        "weights": np.c_[network["head.bias"], network["head.weight"]].astype(float),
        "safe_lead": 0.0,
    }

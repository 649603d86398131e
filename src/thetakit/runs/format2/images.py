"""What format 3 changed in a run on images."""

import numpy as np

from thetakit.core.state import Tree
from thetakit.runs.format2.parts import Parts

_LAYER_NAMES = {".mix.": ".proj.", ".widen.": ".fc1.", ".narrow.": ".fc2."}
# A block gave its class token, mean and deviation, and now gives its maximum and minimum after them.
_OLD_POOLINGS, _POOLINGS = 3, 5


def upgrade(run: Parts) -> None:
    """Changes `run` in place."""
    _without_tone_curves([run.record, run.state])
    _upgrade_review(run.artefacts.get("review") or {})
    run.record["details"].pop("framing", None)
    if "pretrained_" in run.state:
        run.state["pretrained_"] = _pretrained(run.state["pretrained_"])


def _pretrained(old: Tree) -> Tree:
    """The head read the mean of the views' features, which is the sum of its shares of each."""
    layout, weights, views = dict(old["encoder"]["layout"]), old["encoder"]["weights"], old["views"]
    bias, slopes = old["weights"][:, :1], old["weights"][:, 1:] / len(views)
    layout["blocks"] = blocks = layout.pop("taps", [])
    if layout["family"] == "dinov2":
        layout["transformer"] = layout.pop("arguments")
        for before, after in _LAYER_NAMES.items():
            weights = {name.replace(before, after): array for name, array in weights.items()}
    if blocks:
        by_block = slopes.reshape(len(slopes), -1, _OLD_POOLINGS, layout["transformer"]["width"])
        padding = ((0, 0), (0, len(blocks) - by_block.shape[1]), (0, _POOLINGS - _OLD_POOLINGS), (0, 0))
        slopes = np.pad(by_block, padding).reshape(len(slopes), -1)
    return {
        "encoders": [{"layout": layout, "weights": weights}],
        "views": [view | {"encoder": 0} for view in views],
        "weights": np.hstack([bias, *[slopes] * len(views)]),
        "decoding": old["decoding"],
        "task": old["task"],
        "attention": None,
        "attended": 0,
        "centre": None,
        "safe_lead": old["safe_lead"],
    }


def _upgrade_review(review: Tree) -> None:
    review["learning_curve"] = review.pop("label_curve", None)
    if (old := review.pop("familiarity", None)) is None:
        return
    # The score was the mean cosine distance of five neighbours, with each half of a vector at unit length. That is
    # the squared distance between halves at half that length.
    vectors = np.asarray(old["vectors"])
    halves = np.split(vectors.astype(np.float32), [vectors.shape[1] // 2], axis=1)
    review["training_vectors"] = vectors
    review["out_of_distribution"] = {
        "scales": [0.5, 0.5],
        "centre": np.zeros(vectors.shape[1], np.float32),
        "references": np.hstack([0.5 * half / np.linalg.norm(half, axis=1, keepdims=True) for half in halves]),
        "neighbours": min(5, len(vectors)),
        "threshold": old["threshold"],
    }


def _without_tone_curves(tree: object) -> None:
    """The model learnt from grey levels as they are stored. Its `Decoding` is saved in the record and in the state."""
    if isinstance(tree, dict):
        if isinstance(tree.get("colour_profiles"), bool):
            tree["tone_curves"] = False
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        _without_tone_curves(branch)

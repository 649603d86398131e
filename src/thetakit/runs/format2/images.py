"""What format 3 changed in a run on images."""

import numpy as np

from thetakit.core.state import Tree
from thetakit.runs.format2.parts import Parts


def upgrade(run: Parts) -> None:
    """Changes `run` in place."""
    _without_tone_curves([run.record, run.state])
    _upgrade_review(run.artefacts.get("review") or {})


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

"""The list of suspect labels, as a run and an audit write it."""

import numpy as np
import pandas as pd

from thetakit.evaluation.predictions import label_text
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.review.exhibits import exhibit
from thetakit.kinds.images.review.record import LIKELY_WRONG, Suspects
from thetakit.kinds.images.review.suspects import judge_classes, judge_label_sets, judge_numbers

# A few are shown even if none is likely wrong, since a look at them costs little.
_FEWEST_SHOWN = 6


def find_suspects(
    source: ImageSource,
    vectors: np.ndarray,
    groups: np.ndarray | None,
    teachers: np.ndarray | None = None,
    most_shown: int = 12,
) -> Suspects:
    """Of every picture of `source`. Only the rows `teachers`, by default all, are learnt from."""
    targets, names = source.found.y, source.found.label_names
    if targets.ndim == 2:
        verdicts = judge_label_sets(vectors, targets, teachers, groups)
        suggested = label_text(verdicts.suggested, names)
    elif targets.dtype.kind == "f":
        verdicts = judge_numbers(vectors, targets, teachers, groups)
        suggested = verdicts.suggested
    else:
        codes, classes = pd.factorize(targets, sort=True)
        verdicts = judge_classes(vectors, codes, teachers, groups)
        suggested = classes[verdicts.suggested]
    labels, scores = label_text(targets, names), verdicts.score
    order = np.argsort(-scores, kind="stable")
    count = np.clip((scores >= LIKELY_WRONG).sum(), _FEWEST_SHOWN, most_shown)
    shown = [exhibit(source, row, labels[row], suggested[row], float(scores[row])) for row in order[:count]]
    return Suspects(source.found.ids[order], labels[order], suggested[order], scores[order], shown)

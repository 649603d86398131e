"""The score on the check set, its history, and whether more labels would help."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from thetakit import metrics
from thetakit.labelling.snapshot import Snapshot
from thetakit.vision.active_learning import QuickClassifier

Outlook = Literal["rising", "level", "unclear"]

FEWEST_CHECKS = 10
# The history goes back through four halvings of the labels, in steps of half a halving.
_SHARES = 0.5 ** np.arange(4, -0.5, -0.5)
_STEPS_IN_TWO_DOUBLINGS = 4
_FEWEST_LABELS = 5
# One-sided, at 95%.
_STANDARD_ERRORS = 1.645
# A doubling of the labels that adds less accuracy than this is hardly worth the work.
_SMALL_GAIN = 0.03
_FEWEST_CHECKS_FOR_LEVEL = 50


@dataclass(frozen=True)
class Point:
    labels: int
    accuracy: float
    low: float
    high: float


@dataclass(frozen=True)
class Score:
    # The last is today's.
    history: list[Point]
    # The accuracy of always naming the check set's commonest class.
    baseline: float
    outlook: Outlook


def score_of(now: Snapshot) -> Score | None:
    """Earlier models are fitted again and scored on today's check set, so that the points can be compared."""
    truth, groups = now.codes[now.check_rows], now.check_set.groups[now.check_rows]
    if now.model is None or len(truth) < FEWEST_CHECKS or len(np.unique(groups)) < 2:
        return None
    rows, points = _in_proportion(now.train_rows, now.codes), now.features.points
    history, hits = [], []
    for count in np.unique(np.round(_SHARES * len(rows)).astype(int)).tolist():
        codes = now.codes[rows[:count]]
        if count < len(rows) and (count < _FEWEST_LABELS or len(np.unique(codes)) < 2):
            continue
        model = now.model if count == len(rows) else QuickClassifier.fit(points[rows[:count]], codes)
        predicted = model.predict(points[now.check_rows])
        low, high = metrics.interval("accuracy", truth, predicted, groups=groups)
        hits.append(predicted == truth)
        history.append(Point(count, float(hits[-1].mean()), float(low), float(high)))
    return Score(history, float(np.bincount(truth).max() / len(truth)), _outlook(hits, groups))


def _in_proportion(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each class's rows in their order, and the classes mixed evenly: labels that came with the data may be sorted."""
    progress = np.empty(len(rows))
    for code in np.unique(codes[rows]):
        own = codes[rows] == code
        progress[own] = np.arange(own.sum()) / own.sum()
    return rows[np.argsort(progress, kind="stable")]


def _outlook(hits: list[np.ndarray], groups: np.ndarray) -> Outlook:
    """By the gain of the last two doublings, picture by picture."""
    if len(hits) <= _STEPS_IN_TWO_DOUBLINGS:
        return "unclear"
    gains = (hits[-1].astype(float) - hits[-1 - _STEPS_IN_TWO_DOUBLINGS]) / 2
    sums = np.bincount(groups, gains - gains.mean())
    # As if one more picture had changed: that none of a few did is no proof that none would.
    reach = _STANDARD_ERRORS * np.sqrt(np.square(sums).sum() + 0.25) / len(gains)
    if gains.mean() > reach and not hits[-1].all():
        return "rising"
    # A loss is chance, and no further proof of a level.
    is_level = len(gains) >= _FEWEST_CHECKS_FOR_LEVEL and max(gains.mean(), 0) + reach < _SMALL_GAIN
    return "level" if is_level else "unclear"

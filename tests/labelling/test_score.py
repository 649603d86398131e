"""What the page says of more labels, on made-up vectors whose learning curves are known."""

from dataclasses import replace

import numpy as np
import pytest

from thetakit.labelling.check_set import CheckSet
from thetakit.labelling.features import Features
from thetakit.labelling.score import score_of
from thetakit.labelling.snapshot import Snapshot


def labelled(spread, checks, groups=None):
    """Ten classes, whose 200 training labels are sorted by class, as a table's may be."""
    rng, count = np.random.default_rng(0), 200 + checks
    codes = np.r_[np.arange(200) // 20, np.arange(checks) % 10]
    points = (rng.normal(size=(10, 64))[codes] + spread * rng.normal(size=(count, 64))) / (8 * np.hypot(1, spread))
    features = replace(Features.none(count), embedded=np.ones(count, bool), points=points.astype(np.float32))
    rows, splits = np.arange(count), np.repeat(["train", "test"], [200, checks])
    check_set = CheckSet(rows if groups is None else groups, rows[:0])
    return Snapshot(None, features, check_set, 0, list("abcdefghij"), codes, np.full(count, ""), splits, rows)


@pytest.mark.parametrize(
    ("spread", "checks", "outlook"), [(3, 120, "rising"), (0.5, 120, "level"), (0.5, 20, "unclear")]
)
def test_the_outlook_claims_only_what_the_check_set_shows(spread, checks, outlook):
    score = score_of(labelled(spread, checks))
    assert score.outlook == outlook and score.baseline == 0.1
    assert score.history[0].labels == 12 and score.history[0].accuracy > 0.2


def test_relatives_of_check_pictures_are_not_learnt_from():
    assert score_of(labelled(1, 20, groups=np.arange(220) % 200)).history[-1].labels == 180

"""What a run keeps of the review of its pictures. The names of these fields are part of the run format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from thetakit.evaluation.scores import Estimate
from thetakit.vision.learning_curve import LearningCurve
from thetakit.vision.out_of_distribution import OutOfDistribution
from thetakit.vision.saliency import USUAL_SCALE


@dataclass(frozen=True, eq=False)
class Example:
    """A picture for a page, with its label and what was said in its place."""

    id: str
    # The bytes of a JPEG or PNG file.
    content: np.ndarray
    label: str = ""
    said: str = ""
    # The confidence of a prediction, or a suspect's score.
    score: float | None = None
    # The same picture under its map of evidence.
    evidence: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Examples:
    """The first of `count` pictures."""

    count: int
    shown: Sequence[Example]


@dataclass(frozen=True, eq=False)
class ConfusedPair:
    # How many test pictures have the true class.
    support: int
    mistakes: Examples


@dataclass(frozen=True, eq=False)
class Suspects:
    """Every picture, the likeliest wrong label first."""

    ids: np.ndarray
    labels: np.ndarray
    suggested: np.ndarray
    scores: np.ndarray
    shown: Sequence[Example]

    @property
    def likely(self) -> int:
        # Imported here, since it loads SciPy's solvers, which `predict` has no use for.
        from thetakit.vision.label_errors import LIKELY_WRONG

        return int((self.scores >= LIKELY_WRONG).sum())


@dataclass(frozen=True)
class Slice:
    """The test pictures that share one value of a column."""

    value: str
    pictures: int
    metrics: Mapping[str, Estimate]


@dataclass(frozen=True)
class Accuracy:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Level:
    """The accuracy at one strength of a change."""

    strength: str
    description: str
    value: float
    low: float
    high: float
    # "holds", "breaks" or "unclear". None where the model has no lead to lose.
    verdict: str | None


@dataclass(frozen=True)
class ChangeResult:
    name: str
    levels: Sequence[Level]


@dataclass(frozen=True)
class Robustness:
    pictures: int
    unchanged: Accuracy
    baseline: float
    changes: Sequence[ChangeResult]
    advice: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Filters:
    # The strongest of `count`, as filters × height × width × channels.
    weights: np.ndarray
    count: int


@dataclass(frozen=True, eq=False)
class Review:
    out_of_distribution: OutOfDistribution | None = None
    # These five need a backbone.
    training_vectors: np.ndarray | None = None
    training_ids: np.ndarray | None = None
    training_labels: np.ndarray | None = None
    suspects: Suspects | None = None
    learning_curve: LearningCurve | None = None
    # For each test picture.
    test_unfamiliar: np.ndarray | None = None
    mistakes: Examples | None = None
    confused: Sequence[ConfusedPair] = ()
    # Test pictures, each followed by its copy or relative that was left out of training.
    leaks: Examples | None = None
    # By the name of a column of the label table.
    slices: Mapping[str, Sequence[Slice]] | None = None
    robustness: Robustness | None = None
    # For each change, one picture as it is and then at each strength.
    robustness_examples: Sequence[Example] = ()
    filters: Filters | None = None
    # The heat at which a map of evidence glows fully.
    map_scale: float = USUAL_SCALE
    # Files of a few pictures, on which an export is compared with `predict`.
    samples: Sequence[np.ndarray] = ()

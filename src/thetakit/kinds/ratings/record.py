"""What a person asks of a job on a log of users and items, and what its run keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from thetakit.core.state import Tree
from thetakit.io.tabular.ratings import LogFormat
from thetakit.io.tabular.ratings_columns import Columns
from thetakit.io.tabular.ratings_files import Source
from thetakit.pipeline.kind import OpenRun
from thetakit.runs.record import SavedRun

# What is held out: pairs drawn by lot, all that came after one time, or each user's latest.
SplitRule = Literal["random", "time", "user-time"]


@dataclass(frozen=True, eq=False)
class RatingsRequest:
    columns: Columns
    implicit: bool | None = None
    split: SplitRule | None = None
    items: Source | None = None
    user_features: Source | None = None
    item_features: Source | None = None


@dataclass(frozen=True)
class RatingsDetails:
    log: LogFormat
    split: SplitRule
    # The columns of "user_features" and of "item_features" that the model learnt from.
    features: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class SavedRanker:
    """The model for ranking that goes beside a model of ratings, and the weight of the ratings in their lists."""

    model: str
    state: Tree
    weight: float


@dataclass(frozen=True, eq=False)
class Biases:
    """The baseline mean + user bias + item bias, by the model's codes. A last bias of 0 serves the code -1."""

    mean: float
    users: np.ndarray
    items: np.ndarray


@dataclass(frozen=True, eq=False)
class Unlearnt:
    """Ratings that were held out. Their items have been seen all the same, and are not recommended."""

    users: np.ndarray
    items: np.ndarray
    user_codes: np.ndarray
    item_codes: np.ndarray
    ratings: np.ndarray


@dataclass(frozen=True)
class ActivityBand:
    """The test users with so many items in training. The scores are RMSE for ratings, and otherwise NDCG."""

    band: str
    # The test ratings, or the users whose lists were scored.
    size: int
    model: float
    baseline: float


@dataclass(frozen=True)
class ListCounts:
    # The test users whose lists were scored, and those whom training had not seen.
    users: int
    new_users: int | None = None


@dataclass(frozen=True)
class Neighbours:
    item: str
    nearest: Sequence[str]


@dataclass(frozen=True, eq=False)
class Titles:
    items: np.ndarray
    titles: np.ndarray


@dataclass(frozen=True, eq=False)
class RatingsArtefacts:
    titles: Titles | None = None
    # These three belong to a model of ratings.
    ranker: SavedRanker | None = None
    biases: Biases | None = None
    unlearnt: Unlearnt | None = None
    # What the report shows.
    by_activity: Sequence[ActivityBand] = ()
    lists: ListCounts | None = None
    neighbours: Sequence[Neighbours] = ()


SavedRatingsRun = SavedRun[RatingsDetails, RatingsArtefacts]
OpenRatingsRun = OpenRun[RatingsDetails, RatingsArtefacts]

"""Training on ratings, clicks or purchases."""

from typing import Any

from thetakit.api.run import Run
from thetakit.api.training import train
from thetakit.io.tabular.ratings_columns import Columns
from thetakit.io.tabular.ratings_files import Source
from thetakit.kinds.ratings.record import RatingsRequest, SplitRule


def train_ratings(
    data: Source,
    *,
    user: str | None = None,
    item: str | None = None,
    rating: str | None = None,
    time: str | None = None,
    implicit: bool | None = None,
    split: SplitRule | None = None,
    items: Source | None = None,
    user_features: Source | None = None,
    item_features: Source | None = None,
    **options: Any,
) -> Run:
    """Train a recommender on ratings, clicks or purchases, score it on held-out rows, and save the run with its report.

    `data`, `items` and the features are files or DataFrames, each with a column of ids.
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    """
    request = RatingsRequest(Columns(user, item, rating, time), implicit, split, items, user_features, item_features)
    return train("ratings", data, request, options)

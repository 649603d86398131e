"""The `train_` functions. Each imports its own kind only when it is called, since a job needs no other."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from thetakit.api.run import Run, load, trained_run
from thetakit.core.launch import launched
from thetakit.kinds import kind_named
from thetakit.pipeline import training
from thetakit.pipeline.options import TrainOptions

if TYPE_CHECKING:
    from thetakit.augment.notation import Operations
    from thetakit.io.sequences.layouts import SequenceData
    from thetakit.io.tabular.ratings_files import Source
    from thetakit.io.tabular.series import TableSource
    from thetakit.kinds.ratings.record import SplitRule


def train_images(
    data: object,
    *,
    quality: str | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    resize: str | None = None,
    augment: "Operations | None" = None,
    positive: str | None = None,
    target: str | None = None,
    group: str | None = None,
    time: str | None = None,
    regression: bool | None = None,
    ordered: bool | Sequence[str] | None = None,
    **options: Any,
) -> Run:
    """Train an image model, score it on held-out images, and save the run with its report.

    `data` is what `thetakit train images` takes, a DataFrame of paths and labels, or a pair (images, labels).
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    `augment` is whatever `thetakit.augment.Compose` takes. `ordered` may also list the classes from lowest to highest.
    """
    from thetakit.kinds.images.record import ImageRequest

    request = ImageRequest(image_size, resize, augment, positive, target, group, time, regression, quality, ordered)
    return train("images", data, request, options)


def train_table(
    data: object,
    target: str | None = None,
    *,
    exposure: str | None = None,
    offset: str | None = None,
    weight: str | None = None,
    frequency_weights: bool = False,
    drop: Sequence[str] | str = (),
    keep: Sequence[str] | str = (),
    categorical: Sequence[str] | str = (),
    text: Sequence[str] | str = (),
    reference: Mapping[str, str] | None = None,
    positive: str | None = None,
    group: str | None = None,
    time: str | None = None,
    terms: Sequence[str] | str = (),
    **options: Any,
) -> Run:
    """Fit a model to a table, score it on held-out rows, and save the run with its report.

    `data` is a file, a folder of Parquet files or a DataFrame. `model` is a name, or any scikit-learn estimator.
    Every keyword is the flag of the same name; `terms=[...]` is `--term`, `settings={...}` is `--set`,
    `search={...}` is `--search`, and `reference={"tension": "L"}` is `--reference`.
    """
    from thetakit.io.tabular.table import ColumnOptions
    from thetakit.kinds.table.record import TableRequest

    roles = {"exposure": exposure, "offset": offset, "weight": weight, "group": group, "time": time}
    given = {role: name for role, name in roles.items() if name}
    columns = ColumnOptions(
        target, given, _as_names(drop), _as_names(keep), _as_names(categorical), reference or {}, _as_names(text)
    )
    estimator = None if isinstance(options.get("model", "auto"), str) else options.pop("model")
    return train(
        "table", data, TableRequest(columns, positive, frequency_weights, estimator, _as_names(terms)), options
    )


def train_ratings(
    data: "Source",
    *,
    user: str | None = None,
    item: str | None = None,
    rating: str | None = None,
    time: str | None = None,
    implicit: bool | None = None,
    split: "SplitRule | None" = None,
    items: "Source | None" = None,
    user_features: "Source | None" = None,
    item_features: "Source | None" = None,
    **options: Any,
) -> Run:
    """Train a recommender on ratings, clicks or purchases, score it on held-out rows, and save the run with its report.

    `data`, `items` and the features are files or DataFrames, each with a column of ids.
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    """
    from thetakit.io.tabular.ratings_columns import Columns
    from thetakit.kinds.ratings.record import RatingsRequest

    request = RatingsRequest(Columns(user, item, rating, time), implicit, split, items, user_features, item_features)
    return train("ratings", data, request, options)


def train_sequences(
    data: "SequenceData",
    *,
    target: str | None = None,
    id: str | None = None,
    time: str | None = None,
    text: str | None = None,
    drop: str | Sequence[str] = (),
    channel: str | Sequence[str] = (),
    time_axis: int | None = None,
    group: str | None = None,
    positive: str | None = None,
    **options: Any,
) -> Run:
    """Train a recurrent classifier, score it on held-out sequences, and save the run with its report.

    `data` is what `thetakit train sequences` takes, a DataFrame, or a pair (sequences, labels).
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    """
    from thetakit.io.sequences.roles import Roles
    from thetakit.kinds.sequences.record import SequenceRequest

    roles = Roles(target, id, time, text, group, _as_names(drop), _as_names(channel), time_axis)
    return train("sequences", data, SequenceRequest(roles, positive), options)


def train_forecast(
    data: "TableSource",
    target: str | None = None,
    *,
    horizon: int,
    time: str | None = None,
    series: str | Sequence[str] | None = None,
    known: str | Sequence[str] = (),
    covariate: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    order: str | None = None,
    aggregate: str | None = None,
    every: str | None = None,
    weeks_from_monday: bool = False,
    **options: Any,
) -> Run:
    """Train a forecaster of one series or many, score it from a rolling origin on their ends, and save the run.

    `data` is a table file, a DataFrame or a Series. The saved model has learnt from the test period too.
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    """
    from thetakit.io.tabular.series import Roles
    from thetakit.kinds.forecast.record import ForecastRequest

    columns = _as_names(series or ()), _as_names(covariate), _as_names(known), _as_names(drop)
    roles = Roles(target, time, *columns, order, aggregate, every, weeks_from_monday)
    return train("forecast", data, ForecastRequest(roles, horizon), options)


def train(kind: str, data: object, request: object, keywords: Mapping[str, Any]) -> Run:
    """`keywords` are the shared options and the reading options."""
    finished = training.train(kind_named(kind), data, request, TrainOptions.of(keywords))
    # A rank on another host may not see the folder.
    if launched()[0] == 0 and finished.run.record.holds_model:
        return load(finished.folder)
    return trained_run(finished.folder, finished.run, finished.model)


def _as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """For an argument that takes one column or several."""
    return (names,) if isinstance(names, str) else tuple(names)

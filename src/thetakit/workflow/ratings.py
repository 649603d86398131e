"""Ratings: from a log to a run, and from a run to predictions and scores."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from thetakit import catalog
from thetakit.core.errors import InputError, ThetakitWarning, warn, warnings_to
from thetakit.core.progress import say
from thetakit.data.dataset import Dataset, with_test_set
from thetakit.io.tabular.ratings import Columns, find_columns, open_table, read_pairs, read_ratings
from thetakit.io.tabular.ratings_details import by_id, read_features, read_titles, title_column
from thetakit.runs.folder import SavedRun
from thetakit.workflow.held_out import prediction_table
from thetakit.workflow.options import TrainOptions
from thetakit.workflow.ratings_scores import add_examples, add_scores, fit_biases
from thetakit.workflow.recommend import keep_for_lists, recommend
from thetakit.workflow.run import Run, predictions_of, score_dataset
from thetakit.workflow.saving import train_and_save
from thetakit.workflow.training import Job, Trained, fit_and_score

__all__ = ["evaluate", "predict", "recommend", "train_ratings"]

_MOST_RATINGS_TO_SAMPLE = 2_000_000


def train_ratings(
    data: Any,
    *,
    user: str | None = None,
    item: str | None = None,
    rating: str | None = None,
    time: str | None = None,
    items: Any = None,
    user_features: Any = None,
    item_features: Any = None,
    encoding: str | None = None,
    sheet: str | None = None,
    **options: Any,
) -> Run:
    """Train a recommender, score it on held-out ratings, and save the run with its report.

    `data`, `items` and the features are files or DataFrames, each with a column of ids.
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    """
    chosen = _learning_from_all(TrainOptions(**options))
    described = {role: table for role, table in (("user", user_features), ("item", item_features)) if table is not None}
    if chosen.model != "auto" and catalog.find("ratings", chosen.model).name != "fm" and described:
        raise InputError(f"{chosen.model} cannot use --user-features or --item-features. Use --model fm.")
    for name in {"user_features", "item_features"} & {*chosen.settings, *chosen.search}:
        raise InputError(f"{name} is a table, not a setting. Give it with --{name.replace('_', '-')}.")

    def train() -> SavedRun:
        dataset, columns = _read(data, Columns(user, item, rating, time), chosen.test, encoding, sheet)

        def details(table: Any, role: str) -> tuple[np.ndarray, pd.DataFrame]:
            return by_id(open_table(table, encoding), role, getattr(columns, role))

        tables = {role: details(table, role) for role, table in described.items()}
        features = {f"{role}_features": read_features(*table, role) for role, table in tables.items()}
        titled = tables.get("item") if items is None else details(items, "item")
        if items is None and titled and not title_column(titled[1]):
            titled = None
        if titled:
            read_titles(*titled, np.asarray(dataset.inputs["item"].unique()))  # A wrong file should fail at once.

        model, reason = (chosen.model, None) if chosen.model != "auto" else _choose_model(len(dataset), bool(features))
        if reason:
            say(f"Model: {model}, because {reason}")
        estimator = catalog.build("ratings", model, "regression", chosen.settings).set_params(**features)
        job = Job("ratings", "regression", model, estimator, dataset, asdict(columns), reason, scorer=_scored_later)
        trained = _fit_and_score(job, chosen)
        run, split, estimator = trained.run, trained.split, trained.estimator
        run.record["settings"] |= dict.fromkeys(features)
        run.record["features"] = {name: list(frame.columns) for name, frame in features.items()}

        learnt = split.development if chosen.final == "refit" or chosen.cv else split.train
        run.evidence["biases_only"] = fit_biases(estimator, dataset.take(learnt))
        titles = titled and read_titles(*titled, estimator.items_)
        keep_for_lists(run, dataset.take(np.delete(np.arange(len(dataset)), learnt)), titles)
        if len(split.test):
            add_scores(run, estimator, dataset.take(split.test), run.evidence["biases_only"])
        add_examples(run, estimator, dataset.take(learnt))
        return run

    return train_and_save(data, chosen, train)


def predict(run: Run, data: Any, *, encoding: str | None = None, sheet: str | None = None) -> pd.DataFrame:
    """id, prediction, user, item, which of the two is unknown, and from Gibbs sampling a 90% interval."""
    cells, model = open_table(data, encoding, sheet), run.estimator
    dataset = read_pairs(cells, find_columns(cells, _saved_columns(run), ("user", "item"), strict=False))
    table = pd.concat([prediction_table(dataset.ids, predictions_of(run, dataset)), dataset.inputs], axis=1)
    users, items = model._codes(dataset.inputs)
    table["unknown"] = np.array(["", "user", "item", "both"])[(users < 0) + 2 * (items < 0)]
    if count := np.count_nonzero((users < 0) | (items < 0)):
        message = f"{count:,} of {len(table):,} rows have a user or item that the model has not learnt."
        warn("some-unknown-ids", f"{message} The column 'unknown' marks them.", count=int(count))
    if getattr(model, "method", None) == "gibbs":
        table["low"], table["high"] = model._interval(users, items, 0.9)
    return table


def evaluate(run: Run, data: Any, *, encoding: str | None = None, sheet: str | None = None) -> SavedRun:
    cells = open_table(data, encoding, sheet)
    dataset = read_ratings(cells, find_columns(cells, _saved_columns(run), strict=False))
    scored = score_dataset(run, dataset, _scored_later, find_leaks=False)
    add_scores(scored, run.estimator, dataset, run._saved.evidence["biases_only"])
    return scored


def _fit_and_score(job: Job, options: TrainOptions) -> Trained:
    """Unknown ids in a split of our own are newcomers, not a mistake in the file; `add_scores` tells of them."""
    warnings: list[ThetakitWarning] = []
    with warnings_to(warnings.append):
        trained = fit_and_score(job, options)
    for warning in warnings:
        if warning.code != "unknown-ids" or options.test is not None:
            warn(warning.code, str(warning), **warning.details)
    return trained


def _learning_from_all(options: TrainOptions) -> TrainOptions:
    """These models pick their own epoch, so no ratings need be lost to validation unless that is asked for."""
    if options.cv or options.validation_fraction is not None:
        return options
    if options.search:
        return replace(options, final=options.final or "refit")
    return replace(options, validation_fraction=0, final=None if options.final == "refit" else options.final)


def _read(data: Any, asked: Columns, test: Any, encoding: str | None, sheet: str | None) -> tuple[Dataset, Columns]:
    cells = open_table(data, encoding, sheet)
    columns = find_columns(cells, asked)
    dataset = read_ratings(cells, columns)
    low, high = dataset.y.min(), dataset.y.max()
    if low == high:
        raise InputError(
            f"{cells.attrs['source']}: every value in {columns.rating!r} is {low:g}, so nothing tells liked items "
            "from others. These models need ratings that differ; name their column with --rating."
        )
    say(
        f"Read {len(dataset):,} ratings ({columns.rating!r}, {low:g} to {high:g}) by "
        f"{dataset.inputs['user'].nunique():,} users ({columns.user!r}) of "
        f"{dataset.inputs['item'].nunique():,} items ({columns.item!r})."
    )
    if test is not None:
        cells = open_table(test, encoding)
        held = read_ratings(cells, find_columns(cells, replace(columns, time=None), strict=False))
        times = None if dataset.times is None else np.full(len(held), dataset.times.max())
        dataset = with_test_set(dataset, replace(held, times=times))
    return dataset, columns


def _choose_model(ratings: int, features: bool) -> tuple[str, str]:
    if features:
        return "fm", "it is the model that can use features."
    if ratings <= _MOST_RATINGS_TO_SAMPLE:
        return "pmf", f"up to {_MOST_RATINGS_TO_SAMPLE:,} ratings sampling takes seconds and needs no tuning."
    return "mf", f"past {_MOST_RATINGS_TO_SAMPLE:,} ratings it is much the fastest."


def _saved_columns(run: Run) -> Columns:
    return replace(Columns(**run._saved.record["preprocessing"]), time=None)


def _scored_later(*_: Any) -> dict[str, Any]:
    """The baselines and the lists need the fitted model, so `add_scores` does the scoring."""
    return {}

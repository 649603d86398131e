"""From a person's files and flags to a job."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from thetakit.core.checks import check_choice
from thetakit.core.errors import InputError, listing
from thetakit.core.progress import say
from thetakit.data.dataset import TEST, Dataset, with_test_set
from thetakit.data.split import DEFAULT_TEST_FRACTION
from thetakit.evaluation.models import ModelSpec, Task
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.ratings import LogFormat, find_format, read_log
from thetakit.io.tabular.ratings_details import by_id, read_features, read_titles, title_column, titles_in_log
from thetakit.io.tabular.ratings_files import Source, open_table
from thetakit.kinds.ratings import splitting
from thetakit.kinds.ratings.models import MODELS, choose_ranker, choose_rating_model, ease_fits
from thetakit.kinds.ratings.predicting import later_format
from thetakit.kinds.ratings.record import RatingsDetails, RatingsRequest, SplitRule, Titles
from thetakit.kinds.ratings.training import EventsJob, LogJob, RatingsJob
from thetakit.pipeline.job import Candidate
from thetakit.pipeline.options import TrainOptions

# A model that picks its own settings holds out a tenth of the rows, but not many more than this.
_ROWS_TO_PICK_ON, _MOST_FOLDS = 50_000, 100


def read_job(data: Source, request: RatingsRequest, options: TrainOptions, spec: ModelSpec | None) -> LogJob:
    """`spec` is None for `auto`."""
    implicit = _asked_for_implicit(request, options, spec)
    cells = open_table(data, options.reading)
    log, why = find_format(cells, request.columns, options.reading, implicit=implicit)
    if why:
        say(f"This is a log of clicks or purchases, because {why}. For ratings, add --rating COL --no-implicit.")
    if request.split in ("time", "user-time") and log.columns.time is None:
        raise InputError(f"--split {request.split} needs a column of times. Name it with --time.")
    dataset = read_log(cells, log)
    ids = {role: np.asarray(dataset.inputs[role].unique()) for role in ("user", "item")}
    features, titles, title_name = _features_and_titles(cells, log, request, options.reading, ids)
    _describe(cells, log, dataset, ids, title_name)

    fraction = 0 if options.test is not None else options.test_fraction
    fraction = DEFAULT_TEST_FRACTION if fraction is None else fraction
    rule = request.split or splitting.choose_rule(
        dataset, fraction or DEFAULT_TEST_FRACTION, implicit=log.implicit, time_named=request.columns.time is not None
    )
    if fraction:
        say(f"Held out: {splitting.DESCRIPTIONS[rule]}.")
    test_is_drawn = log.implicit and rule == "time" and fraction > 0
    if test_is_drawn:
        dataset = splitting.with_test_after_one_time(dataset, fraction)
    times = None if rule == "random" else dataset.times
    dataset = splitting.with_split_times(dataset, rule, options.seed)
    if log.implicit and times is not None:
        dataset = replace(dataset, extras={"times": times})
    if options.test is not None:
        dataset = _with_test_file(dataset, options.test, log, options.reading, ids)

    task: Task = "ranking" if log.implicit else "regression"
    candidate = _candidate(spec, task, options, len(dataset), ids, features)
    details = RatingsDetails(log, rule, {name: list(frame.columns) for name, frame in features.items()})
    return (EventsJob if log.implicit else RatingsJob)(
        task=task,
        dataset=dataset,
        copies=_copies(dataset, rule, implicit=log.implicit),
        digests=dataset.keys,
        test_is_drawn=test_is_drawn,
        refits_on_all=log.implicit and fraction > 0,
        candidate=candidate,
        details=details,
        titles=titles,
        times=times,
        options=options,
    )


def _asked_for_implicit(request: RatingsRequest, options: TrainOptions, spec: ModelSpec | None) -> bool | None:
    """What the flags settle, after refusing those that contradict one another."""
    check_choice("--implicit", request.implicit, (None, True, False))
    if request.split is not None:
        check_choice("--split", request.split, get_args(SplitRule))
    if request.split == "random" and request.columns.time is not None:
        raise InputError("--time holds out the latest rows, and --split random does not. Give only one.")
    for name in {"user_features", "item_features"} & {*options.settings, *options.search}:
        raise InputError(f"{name} is a table, not a setting. Give it with --{name.replace('_', '-')}.")
    if request.user_features is not None or request.item_features is not None:
        if spec is not None and spec.name != "fm":
            raise InputError(f"{spec.name} cannot use --user-features or --item-features. Use --model fm.")
        if request.implicit:
            raise InputError("Only a model of ratings can use features. Leave them out, or leave out --implicit.")
        return False
    if spec is None:
        return request.implicit
    ranks = "ranking" in spec.constructors
    if request.implicit not in (None, ranks):
        able = "ease or als" if request.implicit else "pmf, mf or fm"
        raise InputError(f"{spec.name} is not a model for {'clicks' if request.implicit else 'ratings'}. Use {able}.")
    return ranks


def _features_and_titles(
    cells: pd.DataFrame, log: LogFormat, request: RatingsRequest, reading: ReadOptions, ids: dict[str, np.ndarray]
) -> tuple[dict[str, pd.DataFrame], Titles | None, str | None]:
    """The estimator's tables of features by name, the titles, and the log's own column of titles if that is used."""
    # The other flags describe the log. A table of details has its own sheets and its own header.
    shared = ReadOptions(encoding=reading.encoding, letter_case=reading.letter_case)

    def details(source: Source, role: str) -> tuple[np.ndarray, pd.DataFrame]:
        table = open_table(source, replace(shared, encoding=None) if isinstance(source, pd.DataFrame) else shared)
        return by_id(table, role, log.columns.named()[role], ids[role] if log.ignore_case else None)

    sources = {"user": request.user_features, "item": request.item_features}
    tables = {role: details(source, role) for role, source in sources.items() if source is not None}
    features = {f"{role}_features": read_features(*table, role) for role, table in tables.items()}
    if request.items is not None:
        return features, Titles(*read_titles(*details(request.items, "item"), ids["item"])), None
    if "item" in tables and title_column(tables["item"][1]):
        return features, Titles(*read_titles(*tables["item"], ids["item"])), None
    if (found := titles_in_log(cells, log, ids["item"])) is not None:
        return features, Titles(*found[1:]), found[0]
    return features, None, None


def _describe(
    cells: pd.DataFrame, log: LogFormat, dataset: Dataset, ids: dict[str, np.ndarray], title_name: str | None
) -> None:
    columns = log.columns
    what = f"{len(dataset):,} {'events' if log.implicit else 'ratings'}"
    if columns.rating is not None:
        what += f" ({columns.rating!r}, {dataset.y.min():g} to {dataset.y.max():g})"
    line = f"Read {what} by {len(ids['user']):,} users ({columns.user!r}) of {len(ids['item']):,} items"
    line += f" ({columns.item!r})" if title_name is None else f" ({columns.item!r}, with titles in {title_name!r})"
    say(f"{line}." if columns.time is None else f"{line}, with times in {columns.time!r}.")
    if unused := [name for name in cells.columns if name not in (*columns.named().values(), title_name)]:
        say(f"Columns not used: {listing(unused)}.")


def _with_test_file(
    dataset: Dataset, source: Source, log: LogFormat, reading: ReadOptions, ids: dict[str, np.ndarray]
) -> Dataset:
    cells = open_table(source, reading if not isinstance(source, pd.DataFrame) else ReadOptions())
    test = read_log(cells, later_format(cells, log, log.columns, ReadOptions()), ids)
    # Nothing is drawn from the test file, so its times only have to be there.
    latest = {name: np.full(len(test), values.max()) for name, values in dataset.extras.items()}
    times = None if dataset.times is None else np.full(len(test), dataset.times.max())
    return with_test_set(dataset, replace(test, times=times, extras=latest))


def _copies(dataset: Dataset, rule: SplitRule, *, implicit: bool) -> np.ndarray | None:
    """A rating that is also in the test file would leak. An event that is repeated later does not: it is not scored."""
    if not implicit:
        return None if dataset.parts is None else pd.factorize(dataset.keys)[0]
    if rule != "random":
        return None
    pairs = pd.factorize(dataset.keys)[0]
    return pairs if dataset.parts is None else pd.factorize(2 * pairs + (dataset.parts == TEST))[0]


def _candidate(
    spec: ModelSpec | None,
    task: Task,
    options: TrainOptions,
    rows: int,
    ids: dict[str, np.ndarray],
    features: dict[str, pd.DataFrame],
) -> Candidate:
    users, items, reason = len(ids["user"]), len(ids["item"]), None
    gives_way = spec is not None and spec.name == "ease" and not ease_fits(users, items)
    if gives_way and (options.settings or options.search):
        raise InputError(f"{items:,} items are too many for ease on this machine. Use --model als.")
    if spec is None or gives_way:
        name, reason = (
            choose_ranker(users, items) if task == "ranking" else choose_rating_model(rows, features=bool(features))
        )
        spec = MODELS[name]
        say(f"Model: {name}, because {reason}")
    if task == "regression" and options.validation_fraction:
        spec = replace(spec, abilities=replace(spec.abilities, validation=True, folds=0))
    elif task == "regression" and spec.abilities.folds:
        folds = int(np.clip(rows // _ROWS_TO_PICK_ON, spec.abilities.folds, _MOST_FOLDS))
        spec = replace(spec, abilities=replace(spec.abilities, folds=folds))
    return Candidate(spec, spec.build(task, options.settings).set_params(**features), reason)

"""A GLM on Parquet that is read in batches, each rank reading its own share.

A sample settles the columns' kinds, the model and the penalty. One pass then counts and sets the test rows aside, and
another encodes the training rows. Which rows are sampled or held out follows from a hash, not from who reads them.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from thetakit.core import ranks
from thetakit.core.errors import InputError, ThetakitWarning, ignoring, listing, warn
from thetakit.core.exhaustion import MOVE_THE_CACHE, writing_to
from thetakit.core.memory import folder_with_room
from thetakit.core.progress import progress, say
from thetakit.data.columns import to_labels
from thetakit.data.dataset import Dataset, concatenated
from thetakit.data.fingerprint import keys_of_groups
from thetakit.data.row_identity import copies_are_telling, row_digests
from thetakit.data.schema import Column, Schema
from thetakit.data.split import DEFAULT_TEST_FRACTION, seeded_hash
from thetakit.io.tabular.cells import with_options
from thetakit.io.tabular.parquet import ParquetTable
from thetakit.kinds.table.groups import labelled_rows
from thetakit.kinds.table.models import GLMS
from thetakit.kinds.table.record import TableRequest
from thetakit.kinds.table.target import check_support
from thetakit.linear.encoding import MISSING, Encoder
from thetakit.linear.families import Family
from thetakit.linear.streaming import Batch, EncoderStats, can_stream, fit_streamed
from thetakit.pipeline.options import TrainOptions

_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 2_000_000
_MOST_TEST_ROWS, _MOST_TEST_CELLS = 200_000, 4_000_000
MAX_LEVELS = 1_000_000


def why_not_streamable(request: TableRequest, options: TrainOptions) -> str | None:
    """What in this job needs every row at once."""
    needs_all = {
        f"--model {options.model}": options.model not in ("auto", "logistic", *GLMS),
        "--term": request.terms or "pairs" in options.settings,
        "--text": request.columns.text,
        "--cv": options.cv,
        "--search": options.search,
        "--final": options.final,
        "--validation-fraction": options.validation_fraction,
        "--time": "time" in request.columns.roles,
        "your own estimator": request.estimator is not None,
        "this solver, family, scale or firth setting": not can_stream(dict(options.settings)),
    }
    return next((name for name, given in needs_all.items() if given), None)


class TableStream:
    def __init__(self, table: ParquetTable, options: TrainOptions) -> None:
        self.table, self.seed, self.reading = table, options.seed, options.reading
        self._remarks: list[ThetakitWarning] = []
        most = min(_MOST_TEST_ROWS, _MOST_TEST_CELLS // table.columns)
        usual = 0 if options.test is not None else min(DEFAULT_TEST_FRACTION, most / table.rows)
        self.test_fraction = usual if options.test_fraction is None else options.test_fraction
        where = f" on {ranks.size()} ranks" if ranks.size() > 1 else ""
        say(f"Streaming {table.rows:,} rows{where}.")
        self.share_sampled = min(1, min(_SAMPLE_ROWS, _SAMPLE_CELLS // table.columns) / table.rows)
        with ranks.failing_together():
            own = list(table.batches(ranks.share(table.pieces), self._is_sampled))
        self.sample = table.joined([batch for batches in ranks.gather(own) for batch in batches])

    def remark_on_sample(self, warning: ThetakitWarning) -> None:
        """Pass a warning on, unless it counts rows: those are counted over the whole table."""
        if "count" not in warning.details:
            self._remarks.append(warning)

    def training_sample(self, schema: Schema, dataset: Dataset, given_test: Dataset | None) -> Dataset:
        """The rows of the sample's `dataset` that are neither held out nor leaks into the given test set."""
        self.schema, self.by_content = schema, copies_are_telling(dataset.inputs, self.table.rows)
        self.given_test = given_test
        self._test_marks = None if given_test is None else self._marks(given_test)
        for remark in self._remarks:
            warn(remark.code, str(remark), **remark.details)
        self.pilot = _without(dataset, self._is_held(dataset) | self._leaks(dataset))
        if not len(self.pilot):
            raise InputError("There is nothing to train on: every row is held out, or is in the --test data too.")
        return self.pilot

    def count(self, family: Family | None) -> Dataset | None:
        """Learn every level, class and mean. Returns the held-out rows of all ranks, each once."""
        stats, classes, tests = EncoderStats(Encoder.fit(self.pilot.inputs)), Counter[str](), []
        found = np.zeros(0 if self._test_marks is None else len(self._test_marks), int)
        labelled = left_out = 0
        groups = [np.empty(0, np.uint64)]
        with ranks.failing_together():
            for dataset in self._datasets("Counting", family):
                held, leaks = self._is_held(dataset), self._leaks(dataset)
                labelled, left_out = labelled + len(dataset), left_out + int(leaks.sum())
                if held.any():
                    tests.append(dataset.take(np.flatnonzero(held)))
                if leaks.any():
                    found |= np.isin(np.asarray(self._test_marks), np.asarray(self._marks(dataset)))
                training = _without(dataset, held | leaks)
                if training.groups is not None:
                    groups.append(np.unique(keys_of_groups(training.groups)))
                    # Merged whenever that may halve them, so that memory follows the groups and not the rows.
                    if sum(map(len, groups)) > 2 * len(groups[0]):
                        groups = [np.unique(np.concatenate(groups))]
                stats.add(training.inputs, weights := training.extras.get("sample_weight"))
                if self.schema.target.kind == "category":
                    classes.update(
                        pd.Series(1.0 if weights is None else weights, training.y).groupby(level=0).sum().to_dict()
                    )
                for name in (name for name, totals in stats.levels.items() if len(totals) > MAX_LEVELS):
                    raise InputError(f"{name!r} has over {MAX_LEVELS:,} levels. Leave it out with --drop.")
        self.group_keys = np.unique(np.concatenate(ranks.gather(np.concatenate(groups))))
        self._warn_of_leaks(ranks.all_reduce(found) > 0, int(ranks.all_reduce(left_out)))
        self._settle(reduce(add, ranks.gather(stats)), reduce(add, ranks.gather(classes)))
        if count := self.table.rows - int(ranks.all_reduce(labelled)):
            message = f"{self.schema.target.name!r} is missing in {count:,} of the rows. They were left out."
            warn("missing-target", message, count=count)
        tests = [self._respelt(test) for part in ranks.gather(tests) for test in part]
        if self.test_fraction and not tests:
            raise InputError("No row fell into the test set. Raise --test-fraction, or train on all rows with 0.")
        return concatenated(tests) if tests else None

    def fit(self, estimator: Any) -> Any:
        datasets = self._datasets("Encoding")
        batches = (_batch(_without(dataset, self._is_held(dataset) | self._leaks(dataset))) for dataset in datasets)
        with ranks.failing_together():
            folder = folder_with_room("scratch", self.table.bytes_in_memory / ranks.size())
        with writing_to(folder, MOVE_THE_CACHE), tempfile.TemporaryFile(dir=folder) as spool:
            return fit_streamed(
                estimator, _batch(self.pilot), batches, self.encoder, self.class_totals, spool, self.pilot.groups
            )

    def _settle(self, stats: EncoderStats, classes: Counter[str]) -> None:
        features = [_with_levels(column, stats.levels.get(column.name, ())) for column in self.schema.features]
        self.schema = replace(self.schema, features=features, target=_with_levels(self.schema.target, classes))
        by_name = {column.name: column for column in features}
        self.encoder, self.rows = stats.encoder(lambda name, labels: by_name[name].read(labels)), stats.rows
        names = np.asarray(to_labels(pd.Series(list(classes), dtype=object), self.schema.target.levels), object)
        self.class_totals = pd.Series(list(classes.values()), names, float).groupby(level=0).sum()
        for name, count in stats.missing_counts().items():
            message = f"{name!r} is missing in {count:,} training rows; the training mean stands in."
            warn("missing-values", message, column=name, count=count)

    def _warn_of_leaks(self, found: np.ndarray, left_out: int) -> None:
        if self.given_test is None or not left_out:
            return
        ids, by_group = self.given_test.ids[found], self.given_test.groups is not None
        how = "share a group with training rows" if by_group else "are also in the training data"
        message = f"{len(ids):,} test rows {how}: {listing(ids, 3)}. Those {left_out:,} training rows were left out."
        warn("group-leak" if by_group else "leak", message, ids=ids.tolist(), left_out=left_out)

    def _datasets(self, doing: str, family: Family | None = None) -> Iterator[Dataset]:
        """This rank's batches."""
        with progress(doing, self.table.rows / ranks.size()) as advance:
            for numbers, cells in self.table.batches(ranks.share(self.table.pieces)):
                advance(len(cells))
                # These are said once, for the whole table.
                with ignoring("missing-target", "missing-values", "unseen-level"):
                    dataset = labelled_rows(
                        with_options(cells, self.reading), self.schema, self.pilot.grouping, part_of_more=True
                    )
                if family is not None:
                    check_support(family, dataset, cells)
                ids = dataset.ids + (numbers[0] - cells.index[0])
                if len(dataset):
                    yield replace(dataset, ids=ids, inputs=dataset.inputs.set_axis(ids))

    def _is_sampled(self, numbers: np.ndarray) -> np.ndarray:
        return seeded_hash(numbers, self.seed, "sample") / 2.0**64 < self.share_sampled

    def _marks(self, dataset: Dataset) -> np.ndarray | None:
        """Equal for rows that must stay on one side: those of a group, or else copies."""
        if dataset.groups is not None:
            return keys_of_groups(dataset.groups)
        return row_digests(dataset.inputs, ignore_case=True) if self.by_content else None

    def _is_held(self, dataset: Dataset) -> np.ndarray:
        if not self.test_fraction:
            return np.zeros(len(dataset), bool)
        keys = self._marks(dataset)
        if keys is None:
            keys = dataset.keys if self.schema.key_column and dataset.keys is not None else dataset.ids
        return seeded_hash(keys, self.seed, "test") / 2.0**64 < self.test_fraction

    def _leaks(self, dataset: Dataset) -> np.ndarray:
        if self._test_marks is None:
            return np.zeros(len(dataset), bool)
        return np.isin(np.asarray(self._marks(dataset)), self._test_marks)

    def _respelt(self, test: Dataset) -> Dataset:
        levels = {c.name: c.read(test.inputs[c.name]) for c in self.schema.features if c.kind == "category"}
        target = self.schema.target
        y = target.read_target(pd.Series(test.y)) if target.levels else test.y
        return replace(test, inputs=test.inputs.assign(**levels), targets=y)


def _with_levels(column: Column, labels: Any) -> Column:
    """Levels that the sample missed come last."""
    if column.kind != "category":
        return column
    found = to_labels(pd.Series([label for label in labels if label != MISSING], dtype=object), column.levels)
    return replace(column, levels=list(dict.fromkeys([*column.levels, *found.categories])))


def _without(dataset: Dataset, held: np.ndarray) -> Dataset:
    return dataset.take(np.flatnonzero(~held)) if held.any() else dataset


def _batch(dataset: Dataset) -> Batch:
    return Batch(dataset.inputs, dataset.y, dataset.extras.get("sample_weight"), dataset.extras.get("offset"))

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
from thetakit.core.errors import InputError, ThetakitWarning, warn, warnings_to
from thetakit.core.memory import folder_with_room
from thetakit.core.progress import progress, say
from thetakit.core.seeds import generator
from thetakit.data.columns import fold, to_labels
from thetakit.data.dataset import Dataset, concatenated
from thetakit.data.fingerprint import sample_digests
from thetakit.data.schema import Column, Schema, read_classes
from thetakit.data.schema_checks import copies_are_telling
from thetakit.data.split import DEFAULT_TEST_FRACTION
from thetakit.io.tabular.parquet import ParquetTable
from thetakit.io.tabular.table import ColumnOptions, to_dataset
from thetakit.linear._census import Census
from thetakit.linear._encoding import MISSING, Encoder
from thetakit.linear._families import Family
from thetakit.linear._streamed import Batch, can_stream, fit_streamed
from thetakit.workflow.options import TrainOptions
from thetakit.workflow.table_choice import GLMS, check_support

_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 2_000_000
_MOST_TEST_ROWS, _MOST_TEST_CELLS = 200_000, 4_000_000
MAX_LEVELS = 1_000_000


def obstacle(options: TrainOptions, columns: ColumnOptions) -> str | None:
    """What in this job needs every row at once."""
    needs_all = {
        f"--model {options.model}": options.model not in ("auto", "logistic", *GLMS),
        "--cv": options.cv,
        "--search": options.search,
        "--final": options.final,
        "--threshold": options.threshold is not None,
        "--validation-fraction": options.validation_fraction,
        "--time": "time" in columns.roles,
        "this solver, scale or firth setting": not can_stream(dict(options.settings)),
    }
    return next((name for name, given in needs_all.items() if given), None)


class Stream:
    def __init__(self, table: ParquetTable, options: TrainOptions) -> None:
        self.table, self.seed = table, options.seed
        self._remarks: list[ThetakitWarning] = []
        most = min(_MOST_TEST_ROWS, _MOST_TEST_CELLS // table.columns)
        usual = 0 if options.test is not None else min(DEFAULT_TEST_FRACTION, most / table.rows)
        self.test_fraction = usual if options.test_fraction is None else options.test_fraction
        say(f"Streaming {table.rows:,} rows" + f" on {ranks.size()} ranks" * (ranks.size() > 1) + ".")
        self.share_sampled = min(1, min(_SAMPLE_ROWS, _SAMPLE_CELLS // table.columns) / table.rows)
        with ranks.failing_together():
            own = list(table.batches(ranks.share(table.pieces), self._is_sampled))
        self.sample = table.joined([batch for batches in ranks.gather(own) for batch in batches])

    def remark_on_sample(self, warning: ThetakitWarning) -> None:
        """Pass a warning on, unless it counts rows: those are counted over the whole table."""
        if "count" not in warning.details:
            self._remarks.append(warning)

    def training_sample(self, schema: Schema, dataset: Dataset) -> Dataset:
        """The rows of the sample's `dataset` that are not held out."""
        self.schema, self.by_content = schema, copies_are_telling(dataset.inputs, self.table.rows)
        held = self._is_held(dataset, self.sample)
        for remark in self._remarks:
            warn(remark.code, str(remark), **remark.details)
        if held.all():
            raise InputError("There is nothing to train on: every row is held out. Lower --test-fraction.")
        self.pilot = replace(dataset, groups=None).take(np.flatnonzero(~held))
        return self.pilot

    def count(self, family: Family | None, given_test: Dataset | None) -> Dataset | None:
        """Learn every level, class and mean. Returns the held-out rows of all ranks, each once."""
        census, classes, tests = Census(Encoder.fit(self.pilot.inputs)), Counter[str](), []
        looked_for = sample_digests(given_test.inputs) if given_test and self.by_content else None
        seen, labelled = np.zeros(0 if looked_for is None else len(looked_for), int), 0
        with ranks.failing_together():
            for dataset, held in self._datasets("Counting", family):
                labelled += len(dataset)
                tests += [dataset.take(np.flatnonzero(held))] * bool(held.any())
                training = _without(dataset, held)
                census.add(training.inputs, weights := training.extras.get("sample_weight"))
                if self.schema.target.kind == "category":
                    classes.update(
                        pd.Series(1.0 if weights is None else weights, training.y).groupby(level=0).sum().to_dict()
                    )
                if looked_for is not None:
                    seen |= np.isin(looked_for, sample_digests(training.inputs))
                for name in (name for name, totals in census.levels.items() if len(totals) > MAX_LEVELS):
                    raise InputError(f"{name!r} has over {MAX_LEVELS:,} levels. Leave it out with --drop.")
        self.leaked = ranks.all_reduce(seen) > 0
        self._settle(reduce(add, ranks.gather(census)), reduce(add, ranks.gather(classes)))
        if count := self.table.rows - int(ranks.all_reduce(labelled)):
            message = f"{self.schema.target.name!r} is missing in {count:,} of the rows. They were left out."
            warn("missing-target", message, count=count)
        tests = [self._respelt(test) for part in ranks.gather(tests) for test in part]
        if self.test_fraction and not tests:
            raise InputError("No row fell into the test set. Raise --test-fraction, or train on all rows with 0.")
        return concatenated(tests) if tests else None

    def fit(self, estimator: Any) -> Any:
        batches = (_batch(_without(dataset, held)) for dataset, held in self._datasets("Encoding"))
        with ranks.failing_together():
            folder = folder_with_room("scratch", self.table.bytes_in_memory / ranks.size())
        with tempfile.TemporaryFile(dir=folder) as spool:
            return fit_streamed(estimator, _batch(self.pilot), batches, self.encoder, self.class_totals, spool)

    def _settle(self, census: Census, classes: Counter[str]) -> None:
        features = [_with_levels(column, census.levels.get(column.name, ())) for column in self.schema.features]
        self.schema = replace(self.schema, features=features, target=_with_levels(self.schema.target, classes))
        by_name = {column.name: column for column in features}
        self.encoder, self.rows = census.encoder(lambda name, labels: by_name[name].read(labels)), census.rows
        names = np.asarray(to_labels(pd.Series(list(classes), dtype=object), self.schema.target.levels), object)
        self.class_totals = pd.Series(list(classes.values()), names, float).groupby(level=0).sum()
        for name, count in census.gaps().items():
            message = f"{name!r} is missing in {count:,} training rows; the training mean stands in."
            warn("missing-values", message, column=name, count=count)

    def _datasets(self, doing: str, family: Family | None = None) -> Iterator[tuple[Dataset, np.ndarray]]:
        """This rank's batches, and which of their rows are held out."""
        with progress(doing, self.table.rows / ranks.size()) as advance:
            for numbers, cells in self.table.batches(ranks.share(self.table.pieces)):
                advance(len(cells))
                # What a batch warns of is said once for the whole table.
                with warnings_to(lambda warning: None):
                    dataset = to_dataset(cells, self.schema, labelled=True, part_of_more=True)
                if family is not None:
                    check_support(family, dataset, cells)
                shift = numbers[0] - cells.index[0]
                dataset = replace(dataset, ids=dataset.ids + shift, inputs=dataset.inputs.set_axis(dataset.ids + shift))
                if len(dataset):
                    yield dataset, self._is_held(dataset, cells.set_axis(numbers))

    def _is_sampled(self, numbers: np.ndarray) -> np.ndarray:
        return _chance(numbers, self.seed, "sample") < self.share_sampled

    def _is_held(self, dataset: Dataset, cells: pd.DataFrame) -> np.ndarray:
        """A group, or else the copies of a row, fall on one side."""
        if not self.test_fraction:
            return np.zeros(len(dataset), bool)
        keys = dataset.ids
        if group := self.schema.roles.get("group"):
            labels = to_labels(cells[group].loc[dataset.ids])
            if (labels.codes < 0).any():
                raise InputError(f"Row {dataset.ids[labels.codes.argmin()]} names no {group!r}. Fill it or remove it.")
            keys = pd.util.hash_array(np.array([fold(label) for label in labels.categories], object))[labels.codes]
        elif self.by_content:
            keys = _content_keys(dataset.inputs)
        return _chance(keys, self.seed, "test") < self.test_fraction

    def _respelt(self, test: Dataset) -> Dataset:
        levels = {c.name: c.read(test.inputs[c.name]) for c in self.schema.features if c.kind == "category"}
        target = self.schema.target
        y = np.asarray(read_classes(pd.Series(test.y), target.levels), object) if target.levels else test.y
        return replace(test, inputs=test.inputs.assign(**levels), targets=y)


def _with_levels(column: Column, labels: Any) -> Column:
    """Levels that the sample missed come last."""
    if column.kind != "category":
        return column
    found = to_labels(pd.Series([label for label in labels if label != MISSING], dtype=object), column.levels)
    return replace(column, levels=list(dict.fromkeys([*column.levels, *found.categories])))


def _content_keys(inputs: pd.DataFrame) -> np.ndarray:
    """Digests that do not hang on the spelling that a batch gave its levels."""
    folded = {name: column.cat.rename_categories(fold) for name, column in inputs.items() if column.dtype == "category"}
    return sample_digests(inputs.assign(**folded))


def _chance(keys: np.ndarray, seed: int, stream: str) -> np.ndarray:
    """A number from 0 to 1 for each key, as if drawn at random."""
    salt = generator(seed, stream).integers(2**63, dtype=np.uint64)
    return pd.util.hash_array(keys.astype(np.uint64) + salt) / 2.0**64


def _without(dataset: Dataset, held: np.ndarray) -> Dataset:
    return dataset.take(np.flatnonzero(~held)) if held.any() else dataset


def _batch(dataset: Dataset) -> Batch:
    return Batch(dataset.inputs, dataset.y, dataset.extras.get("sample_weight"), dataset.extras.get("offset"))

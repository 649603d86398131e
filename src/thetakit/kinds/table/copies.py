"""Which rows of a table are copies of one another, or of the rows that a run learnt from."""

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.columns import fold
from thetakit.data.dataset import Dataset
from thetakit.data.fingerprint import sample_digests
from thetakit.data.row_identity import are_beyond_chance, copies_are_telling, row_digests, twin_share
from thetakit.data.schema import Schema
from thetakit.io.tabular.table import Source, whole_rows
from thetakit.kinds.table.record import OpenTableRun, TableDetails
from thetakit.pipeline.scoring import seen_in_training

# Where sparse rows repeat more often than this, they are too few features to tell cases apart.
_LEAST_DISTINCT = 0.9
_MOST_ENTERED_AGAIN = 0.2


def identify(source: Source, schema: Schema, dataset: Dataset) -> tuple[np.ndarray, TableDetails]:
    """The digests of the training file's rows, and details that say how to judge other rows by them."""
    if not isinstance(source, pd.DataFrame):
        digests = sample_digests(dataset.inputs)
        telling = len(np.unique(digests)) >= _LEAST_DISTINCT * len(dataset)
        return digests, TableDetails(schema, finds_copies=telling, twin_share=twin_share(digests))
    rows = whole_rows(source, schema, dataset)
    if (undated := _without_time(rows, schema)).shape[1] < rows.shape[1] and undated.shape[1]:
        # A row that was entered again later is a copy. Where many rows recur, they are one thing measured often.
        digests = row_digests(undated)
        if twin_share(digests) < _MOST_ENTERED_AGAIN and copies_are_telling(undated, len(dataset), digests):
            return digests, TableDetails(schema, finds_copies=True, copies_ignore_time=True)
    digests = row_digests(rows)
    telling = copies_are_telling(rows, len(dataset), digests)
    return digests, TableDetails(schema, finds_copies=telling, twin_share=twin_share(digests))


def digests_of(source: Source, details: TableDetails, dataset: Dataset) -> np.ndarray:
    """One a row of `dataset`, over every column but the target and the ids."""
    if not isinstance(source, pd.DataFrame):
        return sample_digests(dataset.inputs)
    rows = whole_rows(source, details.schema, dataset)
    return row_digests(_without_time(rows, details.schema) if details.copies_ignore_time else rows)


def are_copies(matched: np.ndarray, details: TableDetails) -> bool:
    """Whether the new rows that are `matched` by training rows are copies, and not cases that agree by chance."""
    return details.finds_copies or (details.twin_share is not None and are_beyond_chance(matched, details.twin_share))


def _without_time(rows: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    if "time" not in schema.roles:
        return rows
    return rows.loc[:, [fold(name) != fold(schema.roles["time"]) for name in rows.columns]]


def has_every_column(source: Source, schema: Schema) -> bool:
    """Whether the source also has the columns that training left out, so that whole rows can be compared."""
    if not isinstance(source, pd.DataFrame):
        return True
    if not source.attrs.get("header", True):
        return source.shape[1] == len(schema.columns)
    return {fold(name) for name in schema.ignored if name not in schema.id_columns} <= set(map(fold, source.columns))


def input_digests(dataset: Dataset) -> np.ndarray | None:
    """None where the inputs alone do not tell cases apart."""
    if isinstance(dataset.inputs, pd.DataFrame) and copies_are_telling(dataset.inputs, len(dataset)):
        return sample_digests(dataset.inputs)
    return None


def learnt_rows(run: OpenTableRun, source: Source, dataset: Dataset) -> np.ndarray:
    """Which rows of `dataset` the run learnt from."""
    details, known_inputs = run.details, run.artefacts.input_digests
    knows_whole_rows = details.finds_copies or details.twin_share is not None
    if knows_whole_rows and has_every_column(source, details.schema):
        leaked = seen_in_training(run, digests_of(source, details, dataset))
        leaked &= are_copies(leaked, details)
    elif known_inputs is not None and dataset.groups is None:
        # Where there are groups, they tell the learnt rows more surely than the inputs alone do.
        leaked = np.isin(sample_digests(dataset.inputs), known_inputs)
    else:
        leaked = np.zeros(len(dataset), bool)
    if leaked.any() and not details.knows_every_row:
        raise InputError(
            f"The model learnt from some of these rows, such as row {dataset.ids[leaked][0]}. A streamed run knows "
            "only a sample of its rows again, so it cannot leave them all out. Evaluate on other data."
        )
    return leaked

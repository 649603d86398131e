"""Which rows of a table are copies of one another, or of the rows that a run learnt from."""

import numpy as np
import pandas as pd

from thetakit.core.errors import InputError
from thetakit.data.columns import fold
from thetakit.data.dataset import Dataset
from thetakit.data.fingerprint import sample_digests
from thetakit.data.row_identity import copies_are_telling, row_digests
from thetakit.data.schema import Schema
from thetakit.io.tabular.table import Source, whole_rows
from thetakit.kinds.table.record import OpenTableRun
from thetakit.pipeline.scoring import seen_in_training

# Where sparse rows repeat more often than this, they are too few features to tell cases apart.
_LEAST_DISTINCT = 0.9


def digests_of(source: Source, schema: Schema, dataset: Dataset) -> np.ndarray:
    """One a row of `dataset`, over every column but the target and the ids."""
    if isinstance(source, pd.DataFrame):
        return row_digests(whole_rows(source, schema, dataset))
    return sample_digests(dataset.inputs)


def equal_rows_are_copies(source: Source, schema: Schema, dataset: Dataset) -> bool:
    if isinstance(source, pd.DataFrame):
        return copies_are_telling(whole_rows(source, schema, dataset), len(dataset))
    return len(np.unique(sample_digests(dataset.inputs))) >= _LEAST_DISTINCT * len(dataset)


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
    if details.finds_copies and has_every_column(source, details.schema):
        leaked = seen_in_training(run, digests_of(source, details.schema, dataset))
    elif known_inputs is not None:
        leaked = np.isin(sample_digests(dataset.inputs), known_inputs)
    else:
        leaked = np.zeros(len(dataset), bool)
    if leaked.any() and not details.knows_every_row:
        raise InputError(
            f"The model learnt from some of these rows, such as row {dataset.ids[leaked][0]}. A streamed run knows "
            "only a sample of its rows again, so it cannot leave them all out. Evaluate on other data."
        )
    return leaked

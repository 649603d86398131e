"""Each row's prediction, taken apart into what each term adds."""

from pathlib import Path
from typing import Any

import pandas as pd

from thetakit.core.errors import InputError, ignoring
from thetakit.core.progress import say
from thetakit.data.dataset import Dataset
from thetakit.evaluation.predictions import typed_labels
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.own_ids import with_own_ids
from thetakit.io.tabular.table import batches_like, to_dataset
from thetakit.kinds.table.effects import scale_of
from thetakit.kinds.table.record import OpenTableRun
from thetakit.linear import GLM, GAMClassifier, GAMRegressor, LogisticRegression
from thetakit.runs.tables import reserved_table, write_table

_OFFSET = "(offset)"
_OWN_COLUMNS = ("id", "row", "prediction", "class", "probability")
_Additive = GLM | LogisticRegression | GAMClassifier | GAMRegressor


def explain(run: OpenTableRun, data: Any, reading: ReadOptions, out: Path | None, overwrite: bool) -> pd.DataFrame:
    """A row for each sample; with more than two classes, for each sample and class."""
    schema, estimator = run.details.schema, run.model.estimator
    if not isinstance(estimator, _Additive):
        raise InputError(
            f"The predictions of {run.record.model} cannot be taken apart into terms. Train with --model gam or auto."
        )
    if schema.sparse_width:
        raise InputError("Contributions need named columns, which a libsvm file lacks. See the run's coefficients.")
    with reserved_table(out, overwrite, inputs=[data, run.path]):
        tables = []
        for source in batches_like(data, schema, reading):
            dataset = to_dataset(source, schema, labelled=False)
            table = _explained(run, estimator, dataset)
            if isinstance(source, pd.DataFrame):
                table = with_own_ids(table, source.iloc[table.index])
            if isinstance(data, pd.DataFrame):
                table.index = data.index.repeat(len(table) // len(data))
            tables.append(table)
        explained = pd.concat(tables, ignore_index=not isinstance(data, pd.DataFrame))
        say(f"Each row's contributions add up to {scale_of(run.model, schema.target.name, _is_flipped(run))}.")
        if out is not None:
            write_table([explained], out)
    return explained


def _is_flipped(run: OpenTableRun) -> bool:
    """As the run's effects are."""
    return run.artefacts.effects is not None and run.artefacts.effects.flipped


def _explained(run: OpenTableRun, estimator: _Additive, dataset: Dataset) -> pd.DataFrame:
    predictions = run.model.predict(dataset)
    with ignoring("missing-values", "unseen-level"):
        parts = estimator.contributions(dataset.inputs).reset_index(drop=True)
    predicted = typed_labels(predictions.predicted, predictions.classes, run.record.label_type)
    head = pd.DataFrame({"id": dataset.ids, "prediction": predicted})
    if "offset" in dataset.extras:
        parts[_OFFSET] = dataset.extras["offset"]
    if predictions.probabilities is None or predictions.classes is None:
        return _side_by_side(head, parts)

    labels, flipped = typed_labels(predictions.classes, None, run.record.label_type), _is_flipped(run)
    if len(labels) == 2:
        by_class = {0: -parts} if flipped else {1: parts}
    else:
        by_class = {at: parts[name] for at, name in enumerate(estimator.classes_)}
    tables = [
        _side_by_side(head.assign(**{"class": labels[at], "probability": predictions.probabilities[:, at]}), own)
        for at, own in by_class.items()
    ]
    return pd.concat(tables).sort_index(kind="stable")


def _side_by_side(head: pd.DataFrame, parts: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([head, parts.rename(columns={name: f"{name} (input)" for name in _OWN_COLUMNS})], axis=1)

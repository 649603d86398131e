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
from thetakit.kinds.table.record import EffectTable, OpenTableRun
from thetakit.linear import GLM, GAMClassifier, GAMRegressor, LogisticRegression, NgramClassifier, NgramRegressor
from thetakit.runs.tables import reserved_table, write_table

_OFFSET = "(offset)"
_OWN_COLUMNS = ("id", "row", "prediction", "class", "probability")
_Additive = GLM | LogisticRegression | GAMClassifier | GAMRegressor | NgramClassifier | NgramRegressor


def explain(run: OpenTableRun, data: Any, reading: ReadOptions, out: Path | None, overwrite: bool) -> pd.DataFrame:
    """A row for each sample; with more than two classes, for each sample and class."""
    schema, estimator = run.details.schema, run.model.estimator
    if not isinstance(estimator, _Additive):
        raise InputError(
            f"The predictions of {run.record.model} cannot be taken apart into terms. Train with --model gam."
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
    """Whether the first of two classes is explained: as in the run's effects, or else if it is the one to detect."""
    if run.artefacts.effects is not None:
        return run.artefacts.effects.flipped
    return run.model.classifies and run.model.classes[:-1] == [run.model.decision.positive]


def _explained(run: OpenTableRun, estimator: _Additive, dataset: Dataset) -> pd.DataFrame:
    predictions, flipped, inputs = run.model.predict(dataset), _is_flipped(run), dataset.inputs.reset_index(drop=True)
    with ignoring("missing-values", "unseen-level", "unknown-text"):
        parts = estimator.contributions(inputs)
    if "offset" in dataset.extras:
        parts[_OFFSET] = dataset.extras["offset"]
    by_output = [parts[name] for name in estimator.classes_] if parts.columns.nlevels > 1 else [parts]
    by_output = [_jointly(-own if flipped else own, run.artefacts.effects) for own in by_output]
    if isinstance(estimator, NgramClassifier | NgramRegressor):
        phrases = estimator.strongest_phrases(inputs, negated=flipped)
        by_output = [pd.concat(both, axis=1) for both in zip(by_output, phrases, strict=True)]

    predicted = typed_labels(predictions.predicted, predictions.classes, run.record.label_type)
    head = pd.DataFrame({"id": dataset.ids, "prediction": predicted})
    if predictions.probabilities is None or predictions.classes is None:
        return _side_by_side(head, by_output[0])
    labels = typed_labels(predictions.classes, None, run.record.label_type)
    explained = [int(not flipped)] if len(labels) == 2 else range(len(labels))
    tables = [
        _side_by_side(head.assign(**{"class": labels[at], "probability": predictions.probabilities[:, at]}), own)
        for at, own in zip(explained, by_output, strict=True)
    ]
    return pd.concat(tables).sort_index(kind="stable")


def _jointly(parts: pd.DataFrame, effects: EffectTable | None) -> pd.DataFrame:
    """With the terms of correlated columns summed under the name of their joint effect."""
    if effects is None or effects.part_of is None:
        return parts
    joint_of = {term: joint for term, joint in zip(effects.terms, effects.part_of, strict=True) if joint}
    return parts.T.groupby(lambda term: joint_of.get(term, term), sort=False).sum().T


def _side_by_side(head: pd.DataFrame, parts: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([head, parts.rename(columns={name: f"{name} (input)" for name in _OWN_COLUMNS})], axis=1)

"""A classifier's decisions over its two most important features, the others held at typical values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.seeds import generator
from thetakit.data.dataset import Dataset
from thetakit.data.schema import Schema
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import Predictions

_ROWS, _CANDIDATES, _MOST_LEVELS = 500, 40, 12
# Along each axis of the grid; fewer in a wide table, where each point is a whole row.
_STEPS, _FEWEST_STEPS, _GRID_CELLS = 80, 20, 5_000_000


@dataclass(frozen=True, eq=False)
class RegionAxis:
    name: str
    kind: str | None
    discrete: bool
    # The values that the feature takes on the grid, and where on the grid the sample's rows lie.
    values: np.ndarray
    points: np.ndarray


@dataclass(frozen=True, eq=False)
class Regions:
    """A classifier's decisions over its two most important features."""

    axes: Sequence[RegionAxis]
    classes: Sequence[str]
    # Positions in `classes`: on the grid, and of the sample's rows.
    decided: np.ndarray
    truth: np.ndarray
    confidence: np.ndarray
    importance: Mapping[str, float]


def decision_regions(model: Model, schema: Schema, shown: Dataset) -> Regions | None:
    """A feature's importance is how far shuffling it moves the probabilities."""
    rng = generator(0, "regions")
    sample = shown.take(rng.permutation(len(shown))[:_ROWS])
    offsets = {name: np.median(values) for name, values in sample.extras.items() if name == "offset"}

    def decide(inputs: Any) -> Predictions:
        extras = {name: np.full(inputs.shape[0], value) for name, value in offsets.items()}
        return model.predict(Dataset(inputs, np.arange(inputs.shape[0]), extras=extras))

    plain = decide(sample.inputs)
    chances = np.asarray(plain.probabilities)
    frame, as_inputs = _candidates(sample.inputs, chances, schema.first_index)
    moved = {}
    for name in frame.columns:
        shuffled = frame.assign(**{name: frame[name].array[rng.permutation(len(frame))]})
        moved[name] = float(np.abs(decide(as_inputs(shuffled, False)).probabilities - chances).sum(axis=1).mean() / 2)
    ranked = sorted((name for name in moved if frame[name].nunique() > 1), key=lambda name: -moved[name])
    if not ranked:
        return None
    axes = [_axis(frame[name], schema) for name in ranked[:2]]
    mesh = np.meshgrid(*(np.arange(len(axis.values)) for axis in axes))
    grid = pd.DataFrame({name: [_typical(column)] * mesh[0].size for name, column in frame.items()})
    for axis, positions in zip(axes, mesh, strict=True):
        grid[axis.name] = axis.values[positions.ravel()]
    decided = decide(as_inputs(grid, True))
    classes, shape = pd.Index(decided.classes), (-1, len(axes[0].values))
    codes = classes.get_indexer(decided.predicted)
    return Regions(
        axes,
        list(classes),
        decided=codes.reshape(shape),
        truth=classes.get_indexer(sample.y),
        confidence=np.asarray(decided.probabilities)[np.arange(len(codes)), codes].reshape(shape),
        importance={name: moved[name] for name in ranked[:15]},
    )


def _candidates(
    inputs: Any, chances: np.ndarray, first_index: int
) -> tuple[pd.DataFrame, Callable[[pd.DataFrame, bool], Any]]:
    """The features worth shuffling, and a way from them to the model's inputs: of the same rows, or of typical ones."""
    centred = chances - chances.mean(axis=0)
    if sparse.issparse(inputs):
        lengths = np.sqrt(inputs.power(2).sum(axis=0)) + 1e-12
        chosen = np.argsort(-np.abs(inputs.T @ centred).max(axis=1) / lengths)[:_CANDIDATES]
        width = inputs.shape[1]
        placing = sparse.csr_array((np.ones(len(chosen)), (np.arange(len(chosen)), chosen)), (len(chosen), width))
        rest = inputs - inputs[:, chosen] @ placing

        def as_matrix(frame: pd.DataFrame, typical: bool) -> Any:
            placed = sparse.csr_array(frame.to_numpy(float)) @ placing
            return placed if typical else placed + rest

        return pd.DataFrame(inputs[:, chosen].toarray(), columns=[f"x{at + first_index}" for at in chosen]), as_matrix

    numbers = inputs.select_dtypes("number")
    values = numbers.to_numpy(float)
    deviations = np.nan_to_num(values - numbers.mean().to_numpy())
    relevance = np.abs(centred.T @ deviations).max(axis=0) / (np.linalg.norm(deviations, axis=0) + 1e-12)
    likeliest = numbers.columns[np.argsort(-relevance, kind="stable")[:_CANDIDATES]]
    names = [*inputs.columns.drop(numbers.columns)[:_CANDIDATES], *likeliest]
    # A copy gathers the numbers into one array, which makes a wide table quick to put together again.
    others = inputs.drop(columns=names).reset_index(drop=True).copy()

    def as_frame(frame: pd.DataFrame, typical: bool) -> Any:
        rest = _typical_row(others).iloc[np.zeros(len(frame), int)].set_axis(frame.index) if typical else others
        # An estimator of the person's own may insist on the columns' order and types.
        own_types = frame.astype({name: inputs.dtypes[name] for name in names}) if typical else frame
        return pd.concat([own_types, rest], axis=1)[inputs.columns]

    return inputs[names].reset_index(drop=True), as_frame


def _typical_row(frame: pd.DataFrame) -> pd.DataFrame:
    numbers = frame.select_dtypes("number")
    levels = {
        name: pd.Series([_typical(frame[name])], dtype=frame[name].dtype)
        for name in frame.columns.drop(numbers.columns)
    }
    return pd.concat([numbers.median().to_frame().T, pd.DataFrame(levels, index=[0])], axis=1)


def _typical(column: pd.Series) -> Any:
    return column.median() if column.dtype.kind == "f" else column.mode(dropna=False).iloc[0]


def _axis(column: pd.Series, schema: Schema) -> RegionAxis:
    """The values that a feature takes on the grid, and where on it the sample's rows lie."""
    kinds = {feature.name: feature.kind for feature in schema.features}
    discrete = column.dtype.kind != "f" or column.nunique() == 2
    if discrete:
        commonest = column.value_counts()[:_MOST_LEVELS]
        values = np.array(
            commonest[commonest > 0].sort_index().index.tolist(), float if column.dtype.kind == "f" else object
        )
        points = pd.Index(values).get_indexer(column.astype(values.dtype)).astype(float)
        points[points < 0] = np.nan
    else:
        steps = int(np.clip(np.sqrt(_GRID_CELLS / max(1, len(schema.features))), _FEWEST_STEPS, _STEPS))
        low, high = column.quantile([0.005, 0.995])
        margin = 0.03 * (high - low) or column.std()
        values, points = np.linspace(low - margin, high + margin, steps), column.to_numpy()
    return RegionAxis(str(column.name), kinds.get(str(column.name)), discrete, values, points)

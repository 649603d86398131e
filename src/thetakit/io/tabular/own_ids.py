"""Predictions beside a table's own ids and cells, so that a row number is never taken for the user's id."""

from collections.abc import Collection

import pandas as pd

from thetakit.data.columns import fold


def with_own_ids(predictions: pd.DataFrame, cells: pd.DataFrame, id_columns: Collection[str] = ()) -> pd.DataFrame:
    """`predictions` has a row for each of `cells`, with its row number under `id`.

    Where the table has a column `id` itself, that takes its place, and the number moves to `row`. Those of
    `id_columns` that the table has are added under their own names.
    """
    wanted = {fold(name) for name in id_columns}
    own_id = _own_id(cells)
    added = {} if own_id is None else {"id": cells[own_id].array, "row": predictions["id"]}
    for name in cells.columns:
        if name != own_id and fold(name) in wanted and name not in predictions and name not in added:
            added[name] = cells[name].array
    return predictions.assign(**added) if added else predictions


def beside_inputs(predictions: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """What `with_own_ids` gave, followed by the table's other columns. A row number is always called `row` here."""
    own_id = _own_id(cells)
    predictions = predictions.reset_index(drop=True)
    if own_id is None:
        predictions = predictions.rename(columns={"id": "row"})
    cells = cells.reset_index(drop=True)
    shown = [
        name for name in cells if name == own_id or (name in predictions and predictions[name].equals(cells[name]))
    ]
    others = cells.drop(columns=shown).rename(columns={name: f"{name} (input)" for name in predictions})
    return pd.concat([predictions, others], axis=1)


def _own_id(cells: pd.DataFrame) -> str | None:
    if "id" in cells:
        return "id"
    return next((name for name in cells.columns if str(name).strip().lower() == "id"), None)

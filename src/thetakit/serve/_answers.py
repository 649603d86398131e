"""Predictions with their warnings, as the body of a response."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pandas as pd
from pydantic_core import to_json
from starlette.responses import Response

from thetakit.core.errors import ThetakitWarning
from thetakit.runs.codec import as_json
from thetakit.runs.tables import write_table


@dataclass(frozen=True, eq=False)
class Answer:
    table: pd.DataFrame
    warnings: Sequence[ThetakitWarning] = ()

    @classmethod
    def joined(cls, parts: Sequence["Answer"]) -> "Answer":
        if len(parts) == 1:
            return parts[0]
        # As objects, whole numbers and truth values stay what they are beside the cells that a part lacks.
        table = pd.concat([part.table.astype(object) for part in parts], ignore_index=True)
        if "reason" in table:
            table["reason"] = table.pop("reason").fillna("")
        return cls(table, list({str(warning): warning for part in parts for warning in part.warnings}.values()))

    def with_ids(self, ids: Sequence[str]) -> "Answer":
        return Answer(self.table.assign(id=ids), self.warnings)

    def as_json(self, with_columns: bool = False) -> Response:
        """`with_columns` also lists the columns, since JavaScript reorders keys that look like numbers."""
        names = list(self.table.columns)
        rows = zip(*(_json_values(column) for _, column in self.table.items()), strict=True)
        body: dict[str, object] = {"predictions": list(map(dict, map(zip, repeat(names), rows)))}
        if with_columns:
            body["columns"] = names
        if self.warnings:
            body["warnings"] = [{"code": warning.code, "message": str(warning)} for warning in self.warnings]
        # pydantic writes numbers eight times as fast as the module json.
        return Response(to_json(body, inf_nan_mode="null", fallback=as_json), media_type="application/json")

    def as_csv(self) -> Response:
        write_table(self.table, text := io.StringIO())
        return Response(text.getvalue(), media_type="text/csv")


def _json_values(column: pd.Series) -> list[object]:
    """Python's own numbers and texts, with None or NaN where a value is missing."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.tolist()
    return column.to_numpy(object, na_value=None).tolist()

"""A table's schema as format 1 saved it."""

from collections.abc import Mapping
from typing import Any

from thetakit.data.columns import UNRECORDED
from thetakit.data.schema import Column, Schema

# Format 1 left the century to pandas, for which 68 is 2068 and 69 is 1969.
_LATEST_YEAR = 2068


def upgrade_schema(saved: Mapping[str, Any], header: bool | None) -> Schema:
    """A schema that reads files as format 1 did: without regard to letter case or units, and with 35% as 35."""
    roles = dict(saved["roles"])
    return Schema(
        features=[_column(column) for column in saved["features"]],
        target=_column(saved["target"]),
        columns=list(saved["columns"]),
        roles=roles,
        ignored=dict(saved["ignored"]),
        sparse_width=saved["sparse_width"],
        role_formats={role: UNRECORDED for role in ("exposure", "offset", "weight") if role in roles},
        id_columns=[name for name, reason in saved["ignored"].items() if reason == "an id"],
        header=header,
    )


def _column(saved: Mapping[str, Any]) -> Column:
    return Column(
        saved["name"],
        saved["kind"],
        list(saved["levels"]),
        saved["date_format"],
        latest_year=_LATEST_YEAR,
        number_format=UNRECORDED,
        letter_case="ignore",
    )

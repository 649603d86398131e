"""Cells that list several tags, such as "Comedy|Drama"."""

import pandas as pd

TAG_SEPARATOR = "|"


def has_tags(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and column.dropna().astype(str).str.contains(TAG_SEPARATOR, regex=False).any()

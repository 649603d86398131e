"""Values that a person declares to be missing, such as -999."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from thetakit.data.columns._labels import label_key


def blank_missing(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    """The column without the values in `missing`. An entry COLUMN=VALUE holds for that column alone."""
    name, keys = str(column.name).casefold(), set()
    for entry in map(str, missing):
        named, _, value = entry.rpartition("=")
        keys.add(_key(value if named.strip().casefold() == name else entry))
    if not keys:
        return column
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):  # Lists hold no single value that could be missing.
        return column
    declared = np.array([*(_key(cell) in keys for cell in distinct.tolist()), False])[codes]
    if not declared.any():
        return column
    # As floats, large whole numbers would lose digits.
    return (column.convert_dtypes() if is_integer_dtype(column) else column).mask(declared)


def _key(value: object) -> str:
    return label_key(str(value).replace(",", "."))

"""Digests that tell whether two runs saw the same data."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


def sample_digests(inputs: Any) -> np.ndarray:
    """One uint64 a sample, equal for equal inputs."""
    if isinstance(inputs, pd.DataFrame):
        return pd.util.hash_pandas_object(inputs, index=inputs.columns.empty).to_numpy()
    if sparse.issparse(inputs):
        cells = inputs.tocoo()
        digests = np.zeros(inputs.shape[0], np.uint64)
        np.add.at(digests, cells.row, sample_digests(pd.DataFrame({"column": cells.col, "value": cells.data})))
        return digests
    if inputs.ndim == 2 and inputs.shape[1] <= 64:
        return sample_digests(pd.DataFrame(inputs))
    digest_bytes = (hashlib.sha256(np.ascontiguousarray(sample).data).digest()[:8] for sample in inputs)
    return np.frombuffer(b"".join(digest_bytes), np.uint64)


def numbered(keys: np.ndarray) -> np.ndarray:
    """The uint64 `keys` made distinct: the second of two equal keys gets another, and so on."""
    series = pd.Series(keys)
    if series.is_unique:
        return keys
    occurrence = series.groupby(keys).cumcount().to_numpy(np.uint64)
    return np.where(occurrence > 0, pd.util.hash_array(keys ^ pd.util.hash_array(occurrence)), keys)


def keys_of_groups(groups: np.ndarray) -> np.ndarray:
    """A uint64 for each sample that depends only on its group's name. A run keeps these, and not the names."""
    codes, names = pd.factorize(groups, use_na_sentinel=False)
    return pd.util.hash_array(np.array([str(name) for name in names], object))[codes]


def digest_of(columns: Any) -> str:
    """A short digest of an array or a DataFrame, in order."""
    return hashlib.sha256(pd.util.hash_pandas_object(pd.DataFrame(columns)).to_numpy().tobytes()).hexdigest()[:16]


def fingerprint(targets: np.ndarray, digests: np.ndarray) -> str:
    """A digest of all inputs and targets, in order."""
    return hashlib.sha256(digests.tobytes() + sample_digests(pd.DataFrame(targets)).tobytes()).hexdigest()

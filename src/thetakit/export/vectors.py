"""A recommender's ids and vectors as Parquet."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from thetakit._version import __version__


def to_parquet(estimator: Any) -> tuple[bytes, dict[str, Any]]:
    """One row a user, then one an item. A prediction is mean + the two biases + the two vectors' dot product."""
    users, items = len(estimator.users_), len(estimator.items_)
    vectors = np.concatenate([estimator.user_factors_, estimator.item_factors_])
    columns = {
        "role": np.repeat(["user", "item"], [users, items]),
        "id": [str(name) for name in (*estimator.users_, *estimator.items_)],
        "ratings": np.concatenate([np.diff(estimator.seen_starts_), estimator.item_counts_]),
        "bias": np.concatenate([estimator.user_biases_, estimator.item_biases_]),
        "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
    }
    facts = {
        "thetakit": __version__,
        "mean": float(estimator.mean_),
        "range": list(map(float, estimator.rating_range_)),
    }
    file = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={name: json.dumps(value) for name, value in facts.items()}), file)
    return file.getvalue().to_pybytes(), {"users": users, "items": items, "rank": vectors.shape[1]}

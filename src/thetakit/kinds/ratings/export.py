"""A recommender's ids and vectors as Parquet."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from thetakit._version import __version__
from thetakit.core.errors import InputError
from thetakit.core.state import Estimator
from thetakit.factor import ImplicitALS
from thetakit.factor.recommender import Recommender


def to_parquet(model: Estimator) -> tuple[bytes, dict[str, int]]:
    """One row a user, then one an item. A prediction is mean + the two biases + the two vectors' dot product."""
    facts: dict[str, object] = {"thetakit": __version__}
    if isinstance(model, Recommender):
        vectors = np.concatenate([model.user_factors_, model.item_factors_])
        biases = np.concatenate([model.user_biases_, model.item_biases_])
        facts |= {"mean": float(model.mean_), "range": list(map(float, model.rating_range_))}
    elif isinstance(model, ImplicitALS):
        vectors = np.concatenate([model.user_factors_, model.item_factors_ * model.item_scales_[:, None]])
        biases = np.pad(np.float32(model.settings_["popularity"]) * model.item_shares_, (len(model.users_), 0))
        facts |= {"mean": 0.0}
    else:
        raise InputError(
            "ease has no vectors to export. Save everyone's lists with `thetakit recommend RUN --out lists.parquet`, "
            "or train with --model als."
        )
    users, items = len(model.users_), len(model.items_)
    columns = {
        "role": np.repeat(["user", "item"], [users, items]),
        "id": [str(name) for name in (*model.users_, *model.items_)],
        "ratings": np.concatenate([np.diff(model.seen_starts_), model.item_counts_]),
        "bias": biases,
        "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
    }
    file = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={name: json.dumps(value) for name, value in facts.items()}), file)
    return file.getvalue().to_pybytes(), {"users": users, "items": items, "rank": vectors.shape[1]}

"""A review as files and as JSON."""

from typing import Any

import numpy as np
import pandas as pd

from thetakit.kinds.images.review.record import Review, Suspects
from thetakit.runs.codec import as_json

SUSPECTS = "suspects.csv"


def suspects_table(suspects: Suspects) -> pd.DataFrame:
    suggested = suspects.suggested
    if suggested.dtype.kind == "f":
        # Six digits, since an estimate has no more.
        suggested = np.array([float(f"{number:.6g}") for number in suggested])
    columns = {"id": suspects.ids, "label": suspects.labels, "suggested": suggested, "score": suspects.scores.round(6)}
    return pd.DataFrame(columns)


def tables(review: Review) -> dict[str, pd.DataFrame]:
    return {} if review.suspects is None else {SUSPECTS: suspects_table(review.suspects)}


def summary(review: Review) -> dict[str, Any]:
    by_column = {
        column: [
            {
                "value": one.value,
                "rows": one.pictures,
                "metrics": {name: it.as_json() for name, it in one.metrics.items()},
            }
            for one in slices
        ]
        for column, slices in (review.slices or {}).items()
    }
    return {
        "robustness": as_json(review.robustness),
        "suspects": None if review.suspects is None else review.suspects.likely,
        "by": by_column or None,
    }

"""Small labelled sets of each kind that classifies, given as any selection of their samples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import thetakit


def patients(count=300, seed=0, classes=2):
    rng = np.random.default_rng(seed)
    y = np.arange(count) % classes
    inputs = rng.normal(size=(count, 3)) + y[:, None] * [2, 0.3, 0]
    return pd.DataFrame(inputs, columns=["a", "b", "c"]).assign(y=y)


@dataclass(frozen=True)
class Noise:
    """Samples of pure noise, which a model can only learn by heart."""

    kind: str

    def data(self, rows, labels):
        values = np.random.default_rng(0).random((400, 8, 8))[rows]
        if self.kind == "table":
            return pd.DataFrame(values.reshape(len(rows), -1)).add_prefix("x").assign(y=labels)
        return ((255 * values).astype(np.uint8) if self.kind == "images" else list(values)), labels

    def train(self, rows, labels, **options):
        usual = {
            "images": {"model": "logistic"},
            "table": {"target": "y", "model": "logistic"},
            "sequences": {"settings": {"epochs": 1, "hidden_size": 2}},
        }
        return getattr(thetakit, f"train_{self.kind}")(self.data(rows, labels), **usual[self.kind], **options)

    def rows_on(self, side, run):
        """Positions in the data that the run was given."""
        return np.flatnonzero(pd.read_csv(run.path / "split.csv")["side"] == side)


KINDS = [Noise(kind) for kind in ("images", "table", "sequences")]


def warnings_of(summary):
    return {warning["code"]: warning for warning in summary["warnings"]}

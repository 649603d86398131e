"""A tiny training job for every model in the catalogue, from files."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import thetakit
from tests.samples import coloured_images, write_tiny_dinov2
from thetakit.kinds import KINDS, kind_named

_RECURRENT = {"epochs": 2, "hidden_size": 4}
_SETTINGS = {
    "hinge": {"epochs": 5},
    "fastnet": {"steps": 6, "size": "small"},
    "mlp": {"epochs": 2, "hidden": [4]},
    "lenet5": {"steps": 4, "width": 0.2},
    "alexnet": {"steps": 4, "width": 0.01},
    "vgg16": {"steps": 4, "width": 0.01},
    **dict.fromkeys(("mf", "pmf", "fm"), {"rank": 2}),  # noqa: RUF024
    "als": {"rank": 2},
    "network": {"epochs": 10, "width": 4},
    "rocket": {"kernels": 12},
    **dict.fromkeys(("rnn", "gru", "lstm"), _RECURRENT),
}


@dataclass(frozen=True)
class Case:
    kind: str
    model: str
    task: str

    def __str__(self):
        return f"{self.kind}-{self.model}-{self.task}"

    def samples(self, seed=0):
        """A frame with one row a sample, or for sequences a step. Ids and labels are whole numbers."""
        draw = _texts if self.model == "ngrams" else _SAMPLES[self.kind]
        frame = draw(np.random.default_rng(seed), seed, self.task)
        if (self.kind, self.model) == ("sequences", "ngrams"):
            return frame[["note", "label"]]
        if (self.kind, self.task) == ("table", "regression") and self.model not in ("linear", "poisson", "glm"):
            # These models can classify too, and would take whole numbers called `label` for classes.
            frame["label"] += 0.5
        return frame

    def write(self, frame, folder, name="data"):
        if self.kind != "images":
            frame.to_csv(folder / f"{name}.csv", index=False)
            return folder / f"{name}.csv"
        labels = np.array(frame["label"].tolist())
        np.savez_compressed(folder / f"{name}.npz", x=np.stack(frame["pixels"]), y=labels)
        return folder / f"{name}.npz"

    def train(self, data, out, settings=(), **options):
        usual = dict(_SETTINGS.get(self.model, {}))
        if self.model == "pretrained":
            usual["backbone"] = str(write_tiny_dinov2(data.parent / "backbone"))
        columns = {
            "table": {"target": "label"},
            "sequences": {"target": "label"},
            "forecast": {"target": "value", "horizon": 3},
        }.get(self.kind, {})
        if self.model == "ngrams":
            columns["text"] = "note"
        train = getattr(thetakit, f"train_{self.kind}")
        return train(data, model=self.model, out=out, settings=usual | dict(settings), **columns, **options)


def _images(rng, seed, task):
    pixels, codes = coloured_images(42, side=8, seed=seed)
    labels = np.eye(3, dtype=int)[codes] | (rng.random((42, 3)) < 0.2) if task == "multilabel" else codes
    labels = labels + rng.random(42).round(2) if task == "regression" else labels
    return pd.DataFrame({"pixels": list(pixels), "label": list(labels)})


def _table(rng, seed, task):
    frame = pd.DataFrame({"size": rng.normal(size=80).round(2), "shop": rng.choice(["north", "south", "east"], 80)})
    score = 0.6 * frame["size"] + (frame["shop"] == "north")
    counts = rng.poisson(np.exp(score + 1.5)) + 0.0
    return frame.assign(label=counts if task == "regression" else (score > rng.logistic(size=80)).astype(int))


def _texts(rng, seed, task):
    frame = _table(rng, seed, task)
    verdicts = np.where((frame["label"] > frame["label"].mean()) ^ (rng.random(80) < 0.1), "went well", "came late")
    things = rng.choice(["Box", "box", "parcel", "letter", "order", "crate", "gift", "card", "bag", "tin"], (80, 6))
    return frame.assign(note=[f"{' '.join(own)} {verdict}" for own, verdict in zip(things, verdicts, strict=True)])


def _ratings(rng, seed, task):
    users, items = np.divmod(rng.permutation(20 * 15)[:160], 15)
    ratings = np.clip(np.rint(3 + np.sin(users) * np.cos(items) + items / 10 + rng.normal(0, 0.5, 160)), 1, 5)
    return pd.DataFrame({"user": users, "item": items, "rating": ratings})


def _sequences(rng, seed, task):
    ids = np.repeat(np.arange(30), rng.integers(3, 9, 30))
    frame = pd.DataFrame({"id": ids, "value": rng.normal(ids % 2).round(2), "label": ids % 2})
    return frame.assign(time=frame.groupby("id").cumcount())


def _forecast(rng, seed, task):
    values = (np.sin(np.arange(160) * 2 * np.pi / 7) + rng.normal(0, 0.3, 160)).round(2)
    return pd.DataFrame({"date": pd.date_range("2020-01-01", periods=160), "value": values})


_SAMPLES = {"images": _images, "table": _table, "ratings": _ratings, "sequences": _sequences, "forecast": _forecast}


CASES = [
    Case(kind, spec.name, task)
    for kind in KINDS
    for spec in kind_named(kind).models.values()
    for task in spec.constructors
    # The image networks share the code for several labels.
    if task != "multilabel" or spec.name in ("hinge", "fastnet", "pretrained")
]

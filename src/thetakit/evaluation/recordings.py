"""Scoring the classes of recordings, beside the nearest training recording as a baseline."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from thetakit.core.errors import ignoring
from thetakit.data.dataset import Dataset
from thetakit.data.sequences import Channels
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import HeldOut, Predictions

# The search compares every pair, so it reads at most this many values of a recording, and this many recordings.
_MOST_VALUES, _MOST_NEIGHBOURS = 2048, 10_000


class RecordingEvaluator(ClassEvaluator):
    def hold_out(self, model: Model, samples: Dataset, learnt: Dataset | None) -> HeldOut:
        held = super().hold_out(model, samples, learnt)
        if learnt is None:
            return held
        rules = {name: rule.predictions for name, rule in super().baselines(held, learnt).items()}
        labels, classes = nearest_labels(learnt.inputs, learnt.y, samples.inputs), np.asarray(held.predictions.classes)
        nearest = Predictions(labels, (labels[:, None] == classes).astype(float), classes)
        return replace(held, baselines={**rules, "nearest neighbour": nearest})

    def baselines(self, held: HeldOut, learnt: Dataset | None) -> dict[str, HeldOut]:
        own = {name: replace(held, predictions=predictions) for name, predictions in held.baselines.items()}
        return own or super().baselines(held, learnt)


def nearest_labels(known: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    """By Euclidean distance, once the channels are standardised and the recordings stretched to one length."""
    spaced = np.unique(np.linspace(0, len(known) - 1, min(len(known), _MOST_NEIGHBOURS)).round().astype(int))
    channels = Channels.fit(known[spaced])
    length = min(int(np.median([len(recording) for recording in known])), max(_MOST_VALUES // len(channels.mean), 1))

    def stretched(recordings: np.ndarray) -> np.ndarray:
        with ignoring("missing-values"):
            scaled = channels.encode(recordings)
        return np.array([each[np.linspace(0, len(each) - 1, length).round().astype(int)].ravel() for each in scaled])

    return labels[spaced][pairwise_distances_argmin(stretched(new), stretched(known[spaced]))]

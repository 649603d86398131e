"""Training on sequences."""

from collections.abc import Sequence
from typing import Any

from thetakit.api.run import Run
from thetakit.api.training import as_names, train
from thetakit.io.sequences.layouts import SequenceData
from thetakit.io.sequences.roles import Roles
from thetakit.kinds.sequences.record import SequenceRequest


def train_sequences(
    data: SequenceData,
    *,
    target: str | None = None,
    id: str | None = None,
    time: str | None = None,
    text: str | None = None,
    drop: str | Sequence[str] = (),
    channel: str | Sequence[str] = (),
    time_axis: int | None = None,
    group: str | None = None,
    positive: str | None = None,
    **options: Any,
) -> Run:
    """Train a recurrent classifier, score it on held-out sequences, and save the run with its report.

    `data` is what `thetakit train sequences` takes, a DataFrame, or a pair (sequences, labels).
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    """
    roles = Roles(target, id, time, text, group, as_names(drop), as_names(channel), time_axis)
    return train("sequences", data, SequenceRequest(roles, positive), options)

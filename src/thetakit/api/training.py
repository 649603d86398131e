"""What every `train_` function does once it has gathered its kind's own arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from thetakit.api.run import Run, load, trained_run
from thetakit.core.launch import launched
from thetakit.kinds import kind_named
from thetakit.pipeline import training
from thetakit.pipeline.options import TrainOptions


def train(kind: str, data: Any, request: Any, keywords: Mapping[str, Any]) -> Run:
    """`keywords` are the shared options and the reading options."""
    outcome = training.train(kind_named(kind), data, request, TrainOptions.of(keywords))
    # A rank on another host may not see the folder.
    if launched()[0] == 0 and outcome.run.record.holds_model:
        return load(outcome.folder)
    return trained_run(outcome.folder, outcome.run, outcome.model)


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """For an argument that takes one column or several."""
    return (names,) if isinstance(names, str) else tuple(names)

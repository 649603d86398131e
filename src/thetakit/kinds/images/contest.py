"""For many small pictures, a short trial of whether the backbone or a network from scratch does better.

A backbone wins on things that it knows from photos. On digits, signs and the like, it never catches up.
"""

import math
from typing import TYPE_CHECKING, cast

import numpy as np
from sklearn.base import clone

from thetakit.core import ranks
from thetakit.core.errors import ignoring
from thetakit.core.progress import say
from thetakit.data.dataset import Dataset
from thetakit.data.split import Split
from thetakit.evaluation.models import Task
from thetakit.io.images.picture import Shape
from thetakit.kinds.images.models import MODELS
from thetakit.pipeline.job import Candidate
from thetakit.pipeline.options import TrainOptions

if TYPE_CHECKING:
    from thetakit.neural import ImageClassifier

_LARGEST_SIDE, _FEWEST_PICTURES, _SHORTEST_BUDGET = 63, 2000, 40
# Each takes several seconds on two cores. The backbone's vectors serve again if it wins.
_BACKBONE_PICTURES, _FASTNET_STEPS = 800, 300
# From so few pictures, this accuracy shows that the backbone knows the subject.
_ACCURACY_BEYOND_DOUBT = 0.85


def is_contested(count: int, natural: Shape, task: Task, options: TrainOptions) -> bool:
    small = math.sqrt(natural.height * natural.width) <= _LARGEST_SIDE
    free = options.model == "auto" and not options.settings and not options.search and options.final != "average"
    has_time = options.time_budget is None or options.time_budget >= _SHORTEST_BUDGET
    return task == "classification" and small and count > _FEWEST_PICTURES and free and has_time


def challenger(
    pretrained: Candidate, dataset: Dataset, pictures: np.ndarray, split: Split, options: TrainOptions
) -> Candidate | None:
    """fastnet, if it beats `pretrained`. `dataset` holds pixels, and `pictures` are the lazy pictures of its rows."""
    rows, shared = split.development, {"random_state": options.seed, "device": options.device}
    folds = split.splitter.tuning_folds(rows, pretrained.spec.abilities.folds)
    say("Trying the backbone on a sample, since a network from scratch may do better on so many small pictures.")
    probe = cast("ImageClassifier", clone(pretrained.estimator).set_params(max_pictures=_BACKBONE_PICTURES, **shared))
    if (chances := probe.fit(pictures[rows], dataset.y[rows], folds=folds).out_of_fold_) is None:
        return None
    scored = np.isfinite(chances[:, 0])
    held, units = rows[scored], split.splitter.units
    theirs = np.mean(probe.classes_[chances[scored].argmax(axis=1)] == dataset.y[held])
    others = dataset.take(rows[~np.isin(units[rows], units[held])])
    if theirs >= _ACCURACY_BEYOND_DOUBT or len(set(others.y)) < 2:
        return None
    spec = MODELS["fastnet"]
    network = spec.build("classification", {"steps": _FASTNET_STEPS, "size": "small", **shared})
    # The trial is short on purpose.
    with ignoring("no-progress"):
        network.fit(others.inputs, others.y)
    ours = ranks.broadcast(np.mean(network.predict(dataset.inputs[held]) == dataset.y[held]))
    if ours <= theirs:
        return None
    reason = f"in a short trial on training pictures it got {ours:.0%} right, and the backbone {theirs:.0%}."
    say(f"Model: fastnet after all, because {reason}")
    return Candidate(spec, spec.build("classification"), reason)

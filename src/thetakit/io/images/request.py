"""What is asked of a reader of pictures."""

from dataclasses import dataclass, field, replace

import numpy as np

from thetakit.core.errors import InputError
from thetakit.data.labels import is_multilabel, names_in
from thetakit.io.images.picture import Shape
from thetakit.io.options import ReadOptions


class NoLabels(InputError):
    """Pictures whose labels cannot be told. For the test folder of a contest, that is no error."""


@dataclass(frozen=True)
class Request:
    """`options` and the next four fields are the flags of the same names."""

    options: ReadOptions = field(default_factory=ReadOptions)
    target: str | None = None
    group: str | None = None
    time: str | None = None
    # None leaves it to the labels.
    regression: bool | None = None
    labelled: bool = True
    # Whether pictures without a label are given too, with None. Labels are then never guessed from file names.
    keep_unlabelled: bool = False
    # For held-out data, what is known from the training data. The three columns above need not be there.
    held_out: bool = False
    classes: tuple[str, ...] = ()
    multilabel: bool | None = None
    # How many levels of subfolders name a group.
    group_depth: int | None = None
    shape: Shape | None = None
    # EMNIST stores its pictures mirrored about the diagonal.
    turn_emnist: bool = True

    def for_test_set(self, targets: np.ndarray) -> "Request":
        """The request for more pictures, whose labels must be of the same sort as the training `targets`."""
        if targets.dtype.kind == "f":
            return replace(self, held_out=True, regression=True)
        classes, multilabel = tuple(names_in(targets)), is_multilabel(targets)
        return replace(self, held_out=True, regression=False, classes=classes, multilabel=multilabel)

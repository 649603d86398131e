"""What is asked of a reader of pictures."""

from dataclasses import dataclass, field

from thetakit.io.images.picture import Shape
from thetakit.io.options import TABLE_OPTIONS, ReadOptions

# The flags that mean something only where a table is read.
TABLE_FLAGS = frozenset({"target", "group", "time", "label_separator", "pictures", *TABLE_OPTIONS})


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
    # For held-out data, what is known from the training data. The three columns above need not be there.
    held_out: bool = False
    classes: tuple[str, ...] = ()
    multilabel: bool | None = None
    shape: Shape | None = None
    # EMNIST stores its pictures mirrored about the diagonal.
    turn_emnist: bool = True

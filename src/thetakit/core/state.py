"""How a fitted estimator states itself as arrays plus JSON, and what it tells of its fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

# Dicts with text keys, lists, JSON scalars and NumPy arrays (of numbers or of text), nested in any way.
Tree = dict[str, Any]


@dataclass(frozen=True)
class FitSummary:
    # Learning curves of equal length, the first being the x axis.
    history: Mapping[str, Sequence[float]] = field(default_factory=dict)
    # A network may stop within an epoch.
    best_epoch: float | None = None
    steps: int | None = None
    # Under a time budget: the settings that give the same weights again without a clock.
    repeat: Mapping[str, Any] = field(default_factory=dict)
    # What validation data chose, such as the number of epochs, as settings for a fit that has none.
    refit_settings: Mapping[str, Any] = field(default_factory=dict)


class Stateful:
    """Mixin for an estimator that a run folder can hold.

    The state is part of the run format, so an estimator names what it saves. One that holds other objects than arrays
    and JSON values extends both methods, and names their parts too.
    """

    # A fit need not set them all.
    saved_attributes: ClassVar[tuple[str, ...]] = ()

    def saved_state(self) -> Tree:
        return {name: vars(self)[name] for name in self.saved_attributes if name in vars(self)}

    def restore_state(self, state: Tree) -> None:
        vars(self).update({name: state[name] for name in self.saved_attributes if name in state})

    def fit_summary(self) -> FitSummary:
        return FitSummary()


class Estimator(Protocol):
    """What the pipeline asks of a model: scikit-learn's contract, and a state that can be saved."""

    def get_params(self, deep: bool = True) -> dict[str, Any]: ...

    def set_params(self, **settings: Any) -> Self: ...

    def fit(self, *arguments: Any, **keywords: Any) -> Self: ...

    def predict(self, *arguments: Any, **keywords: Any) -> Any: ...

    def saved_state(self) -> Tree: ...

    def restore_state(self, state: Tree) -> None: ...

    def fit_summary(self) -> FitSummary: ...

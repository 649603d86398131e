"""What the two recurrent estimators share: their settings, their cell, and the call to the training loop."""

import time
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError
from thetakit.core.state import FitSummary, Stateful, Tree
from thetakit.neural._device import training_device
from thetakit.neural._recurrent.cells import CELLS, make_cell, spread_memory
from thetakit.neural._training.loop import Training, train
from thetakit.neural._training.optimisers import build_optimisers
from thetakit.neural._training.schedule import StepBudget
from thetakit.neural._training.session import loading_session, weights_of, with_weights

# Padded steps × state size in one batch. Training keeps some tens of bytes for each.
_MOST_STATE_VALUES = 2**24


class RecurrentEstimator(Stateful, BaseEstimator):
    _distributes = True
    model: str
    hidden_size: int
    num_layers: int
    bidirectional: bool
    reset_after: bool
    dropout: float
    clip: float | None
    learning_rate: float
    weight_decay: float
    batch_size: int
    epochs: int | None
    max_steps: int | None
    time_budget: float | None
    device: str
    network_: Any
    saved_attributes: ClassVar[tuple[str, ...]] = ("history_", "best_epoch_", "steps_", "repeat_", "refit_settings_")
    # Empty where no validation data chose anything.
    refit_settings_: Mapping[str, Any] = MappingProxyType({})

    def _build_network(self) -> nn.Module:
        """An untrained network for the fitted preprocessing."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        check_choice("recurrent model", self.model, CELLS)
        check_number("hidden_size", self.hidden_size, at_least=1, at_most=4096, whole=True)
        check_number("num_layers", self.num_layers, at_least=1, at_most=16, whole=True)
        check_number("dropout", self.dropout, at_least=0, below=1)
        check_number("clip", self.clip, above=0, optional=True)
        check_number("learning_rate", self.learning_rate, above=0, at_most=1e6)
        check_number("weight_decay", self.weight_decay, at_least=0)
        check_number("batch_size", self.batch_size, at_least=1, whole=True)
        check_number("epochs", self.epochs, at_least=1, at_most=1_000_000, whole=True, optional=True)
        check_number("max_steps", self.max_steps, at_least=1, whole=True, optional=True)
        for name in ("bidirectional", "reset_after"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be true or false, not {getattr(self, name)!r}.")
        if self.reset_after and self.model != "gru":
            raise InputError(f"reset_after applies to the gru, and {self.model} has no reset gate. Leave it out.")

    def _deadline(self) -> float | None:
        check_number("time_budget", self.time_budget, above=0, optional=True)
        return None if self.time_budget is None else time.perf_counter() + self.time_budget

    def _cell(self, features: int) -> nn.RNNBase:
        sizes = int(self.hidden_size), int(self.num_layers)
        return make_cell(self.model, features, *sizes, bool(self.bidirectional), self.dropout, bool(self.reset_after))

    def _steps_a_batch(self) -> int:
        return _MOST_STATE_VALUES // (self.hidden_size * self.num_layers * (1 + self.bidirectional))

    def _start_network(self, memory: int) -> None:
        self.network_ = self._build_network()
        spread_memory(self.network_.cell, memory)

    def _train(
        self,
        batches: Callable[[int], Sequence[np.ndarray]],
        loss: Callable[[np.ndarray, int], Tensor],
        validate: Callable[[], dict[str, float]] | None,
        *,
        validation_steps: float,
        usual_steps: int,
        patience: int | None,
        deadline: float | None,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> None:
        """`usual_steps` and `patience` apply unless `epochs` is set."""
        steps = usual_steps if self.epochs is None else self.epochs * len(batches(0))
        optimisers = build_optimisers("adamw", self.network_, self.learning_rate, self.weight_decay)
        training = Training(
            self.model,
            self.network_,
            optimisers,
            batches,
            loss,
            validate,
            validation_steps,
            clip=self.clip,
            patience=patience if self.epochs is None else None,
            device=training_device(self.device),
            checkpoints=checkpoints,
        )
        outcome = train(training, StepBudget(min(steps, self.max_steps or steps), deadline))
        self.history_, self.best_epoch_ = outcome.history, outcome.best_epoch
        self.steps_, self.repeat_ = outcome.steps, {"max_steps": outcome.steps}
        self.refit_settings_ = {} if validate is None else {"epochs": outcome.refit_epochs}

    def fit_summary(self) -> FitSummary:
        return FitSummary(self.history_, self.best_epoch_, self.steps_, self.repeat_, self.refit_settings_)

    def __sklearn_is_fitted__(self) -> bool:
        return "history_" in vars(self)

    def saved_state(self) -> Tree:
        return super().saved_state() | {"network_": weights_of(self.network_)}

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        with loading_session():
            self.network_ = with_weights(self._build_network(), state["network_"])

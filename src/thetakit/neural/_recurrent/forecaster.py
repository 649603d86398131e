"""The ensemble forecaster with a recurrent network as a fourth member."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import FitSummary, Tree
from thetakit.forecasting.fitting import Cases, Trial, loss_power
from thetakit.forecasting.forecaster import EnsembleForecaster, Series
from thetakit.forecasting.members import MEMBERS, Point, Setup
from thetakit.forecasting.weights import steadily_positive
from thetakit.neural._device import training_device
from thetakit.neural._recurrent.cells import spread_memory
from thetakit.neural._recurrent.correction import Correction, CorrectionNetwork, NetworkInputs
from thetakit.neural._recurrent.estimator import RecurrentEstimator
from thetakit.neural._training.log import TrainingResult
from thetakit.neural._training.loop import Training, train
from thetakit.neural._training.optimisers import build_optimisers
from thetakit.neural._training.schedule import StepBudget, batches_an_epoch, shuffled_batches
from thetakit.neural._training.session import loading_session, torch_session, weights_of, with_weights

_USUAL_EPOCHS, _FEWEST_STEPS, _MOST_STEPS, _PATIENCE = 10, 300, 6000, 6
# With the validation data added, the network trains on for this share of its steps, at this share of the rate.
_FURTHER_STEPS, _FURTHER_RATE = 1 / 3, 0.5
_FIRST_SHARE_OF_TIME = 0.7


class Forecaster(EnsembleForecaster, RecurrentEstimator):
    """An EnsembleForecaster with a fourth member: the linear forecast, corrected by an RNN, GRU or LSTM.

    members: which of "ets", "theta", "linear" and "network" may be combined. By default, all.
    epochs: by default 10 for one series and 1 for many, within 300 to 6,000 steps. Training stops sooner once
        validation stops improving.
    The other settings are those of EnsembleForecaster and SequenceClassifier.

    The network has no weight in `weights_`, and `best_epoch_` is 0, if it gave no steady gain on validation data.
    """

    possible_members = MEMBERS
    saved_attributes = ("history_", "best_epoch_", "steps_", "best_steps_", "gradients_")

    def __init__(
        self,
        model: str = "gru",
        *,
        horizon: int = 1,
        series: str | None = None,
        known: str | Sequence[str] = (),
        members: str | Sequence[str] = MEMBERS,
        window: int | None = None,
        season: int | None = None,
        coverage: float = 0.95,
        point: Point = "mean",
        hidden_size: int = 32,
        num_layers: int = 1,
        bidirectional: bool = False,
        reset_after: bool = False,
        dropout: float = 0.1,
        clip: float | None = 1.0,
        learning_rate: float = 0.01,
        weight_decay: float = 0.05,
        batch_size: int = 128,
        epochs: int | None = None,
        max_steps: int | None = None,
        time_budget: float | None = None,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        super().__init__(
            horizon=horizon,
            series=series,
            known=known,
            members=members,
            window=window,
            season=season,
            coverage=coverage,
            point=point,
        )
        self.model = model
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bidirectional = bidirectional
        self.reset_after = reset_after
        self.dropout = dropout
        self.clip = clip
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.epochs = epochs
        self.max_steps = max_steps
        self.time_budget = time_budget
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Series,
        y: ArrayLike | None = None,
        X_val: Series = None,
        y_val: ArrayLike | None = None,
        *,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> Self:
        """The validation data follows the series; without it, the last 15% serves.

        It picks the weights, the penalty, the epoch and the intervals. The members then learn from it too.
        """
        deadline, seed = self._deadline(), resolve_seed(self.random_state)
        given, trial = self._trial(X, y, X_val, y_val)
        names = self._member_names()
        self.history_: dict[str, list[float]] = {}
        self.gradients_: dict[str, np.ndarray] = {}
        self.best_epoch_, self.steps_, self.best_steps_ = 0.0, 0, 0
        if "network" in names:
            with torch_session(seed):
                network = self._network(trial.members.setup)
                self._fit_network(network, trial, seed, deadline, checkpoints, gated=len(names) > 1)
            trial = replace(trial, members=replace(trial.members, network=network))
        self._combine(trial, [name for name in names if name != "network" or self.best_steps_])
        if "network" not in self.weights_:
            self.best_epoch_ = 0
        del trial  # Its windows take as much memory as those of the next step.
        self._train_further(self._learn(given), seed + 1, checkpoints.of_fit(f"{checkpoints.fit}-all"))
        return self

    def refit(self, X: Series, y: ArrayLike | None = None) -> Self:
        """Learn from longer series, and keep what validation chose: the weights, the penalty and the intervals."""
        check_is_fitted(self)
        self._train_further(self._learn(self._panel(X, y)), resolve_seed(self.random_state) + 2, NO_CHECKPOINTS)
        return self

    @property
    def network_(self) -> CorrectionNetwork | None:
        return cast(CorrectionNetwork | None, self.ensemble_.members.network)

    def check_settings(self) -> None:
        self._check_settings()
        super().check_settings()

    def _train_further(self, cases: Cases, seed: int, checkpoints: Checkpoints) -> None:
        if self.network_ is None or "network" not in self.weights_:
            return
        # The ensemble that was validated keeps its own.
        network = copy.deepcopy(self.network_)
        task = Correction(network, self.ensemble_.members, cases, loss_power(cases.series.grid))
        budget = StepBudget(math.ceil(_FURTHER_STEPS * self.best_steps_))
        with torch_session(seed):
            self._train_on(task, None, budget, _FURTHER_RATE, seed, checkpoints)
        self.ensemble_ = self.ensemble_.with_network(network)

    def _fit_network(
        self,
        network: CorrectionNetwork,
        trial: Trial,
        seed: int,
        deadline: float | None,
        checkpoints: Checkpoints,
        *,
        gated: bool,
    ) -> None:
        """`best_steps_` is how many steps the kept weights took; it stays 0 if they are `gated` and gain too little."""
        task, checks = (
            Correction(network, trial.members, cases, trial.power) for cases in (trial.training, trial.validation)
        )
        spread_memory(task.network.cell, trial.members.setup.window)
        before, an_epoch = task.gradients(), batches_an_epoch(len(task), self._batch_size(task))
        epochs = _USUAL_EPOCHS if trial.training.series.grid.panel.count == 1 else 1
        steps = (
            min(max(epochs * an_epoch, _FEWEST_STEPS), _MOST_STEPS) if self.epochs is None else self.epochs * an_epoch
        )
        if deadline is not None:
            deadline -= (1 - _FIRST_SHARE_OF_TIME) * max(deadline - time.perf_counter(), 0)
        budget = StepBudget(min(steps, self.max_steps or steps), deadline)
        outcome = self._train_on(task, checks, budget, 1.0, seed, checkpoints)
        self.history_, self.best_epoch_, self.steps_ = outcome.history, outcome.best_epoch, outcome.steps
        self.gradients_ = {"before": before, "after": task.gradients()}
        if not gated or steadily_positive(np.nansum(checks.losses(corrected=False) - checks.losses(), axis=1)):
            self.best_steps_ = max(round(outcome.best_epoch * an_epoch), 1)

    def _train_on(
        self,
        task: Correction,
        checks: Correction | None,
        budget: StepBudget,
        rate: float,
        seed: int,
        checkpoints: Checkpoints,
    ) -> TrainingResult:
        size = self._batch_size(task)
        training = Training(
            self.model,
            task.network,
            build_optimisers("adamw", task.network, rate * self.learning_rate, self.weight_decay),
            lambda epoch: shuffled_batches(len(task), size, seed, epoch),
            task.batch_loss(),
            None if checks is None else lambda: {"loss": float(np.nanmean(checks.losses()))},
            0.0 if checks is None else max(len(checks) / size, 1) / 3,
            clip=self.clip,
            patience=_PATIENCE if self.epochs is None else None,
            device=training_device(self.device),
            checkpoints=checkpoints,
        )
        return train(training, budget)

    def _batch_size(self, task: Correction) -> int:
        return min(self.batch_size, max(self._steps_a_batch() // task.inputs.setup.window, 1))

    def _network(self, setup: Setup) -> CorrectionNetwork:
        return CorrectionNetwork(self._cell(NetworkInputs.width(setup)), setup.horizon, len(setup.known), self.dropout)

    def fit_summary(self) -> FitSummary:
        repeat = {"max_steps": self.steps_} if self.steps_ else {}
        return FitSummary(self.history_, math.ceil(self.best_epoch_), self.steps_, repeat)

    def saved_state(self) -> Tree:
        return super().saved_state() | {"network": None if self.network_ is None else weights_of(self.network_)}

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        if state["network"] is not None:
            with loading_session():
                network = with_weights(self._network(self.ensemble_.members.setup), state["network"])
            self.ensemble_ = self.ensemble_.with_network(network)

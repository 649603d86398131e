"""What MLPClassifier and MLPRegressor share: reading X, the call to the training loop, and the saved state."""

import time
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from thetakit.core.checkpoints import Checkpoints
from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError
from thetakit.core.pixels import as_batch, as_pixels, pixel_range_of
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import FitSummary, Stateful, Tree
from thetakit.linear.inputs import is_images
from thetakit.neural._device import training_device
from thetakit.neural._mlp.defaults import PATIENCE, adamw_decay, adamw_rate, mlp_arguments
from thetakit.neural._mlp.features import Features, Inputs, Matrix, as_tensor
from thetakit.neural._nets.mlp import MLP
from thetakit.neural._training.diagnostics import check_memory
from thetakit.neural._training.loop import Training, train
from thetakit.neural._training.optimisers import OPTIMISERS, chosen_optimisers
from thetakit.neural._training.schedule import StepBudget, batches_an_epoch, shuffled_batches
from thetakit.neural._training.session import loading_session, torch_session, weights_of, with_weights
from thetakit.neural._training.validation import held_out

_USUAL_EPOCHS, _USUAL_STEPS = 30, (500, 30_000)
_MOST_HELD_OUT = 10_000
_ROWS_A_PREDICTION = 1024


@dataclass(frozen=True, eq=False)
class Rows:
    X: Inputs
    targets: np.ndarray
    weights: np.ndarray | None

    def where(self, chosen: np.ndarray) -> "Rows":
        if chosen.all():
            return self
        return Rows(self.X[chosen], self.targets[chosen], None if self.weights is None else self.weights[chosen])

    def normalised(self) -> "Rows":
        """Without rows of weight zero, and with a mean weight of 1."""
        if self.weights is None:
            return self
        return Rows(self.X, self.targets, self.weights / self.weights[self.weights > 0].mean()).where(self.weights > 0)

    def tensors(self, rows: np.ndarray | slice = slice(None)) -> tuple[Tensor, Tensor | None]:
        weights = None if self.weights is None else torch.tensor(self.weights[rows], dtype=torch.float32)
        return torch.tensor(self.targets[rows]), weights


class BaseMLP(Stateful, BaseEstimator):
    _distributes = True
    saved_attributes: ClassVar[tuple[str, ...]] = (
        "n_features_in_",
        "feature_names_in_",
        "from_frame_",
        "image_shape_",
        "pixel_range_",
        "layout_",
        "history_",
        "best_epoch_",
        "gradients_",
        "steps_",
        "repeat_",
        "refit_settings_",
    )
    hidden: int | Sequence[int] | None
    optimiser: str
    learning_rate: float | None
    weight_decay: float | None
    batch_size: int | None
    epochs: int | None
    steps: int | None
    patience: int | None
    validation_fraction: float
    time_budget: float | None
    device: str
    random_state: int | None
    network_: MLP
    image_shape_: list[int] | None
    pixel_range_: Sequence[float] | None = None
    refit_settings_: Mapping[str, Any] = MappingProxyType({})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "history_" in vars(self)

    def _begin(self) -> tuple[int, float | None]:
        """Check the settings and forget the last fit. Returns the seed and the deadline."""
        check_choice("optimiser", self.optimiser, OPTIMISERS)
        for name in ("learning_rate", "time_budget"):
            check_number(name, getattr(self, name), above=0, at_most=1e9, optional=True)
        for name in ("batch_size", "epochs", "steps", "patience"):
            check_number(name, getattr(self, name), at_least=1, whole=True, optional=True)
        check_number("weight_decay", self.weight_decay, at_least=0, optional=True)
        check_number("validation_fraction", self.validation_fraction, at_least=0, at_most=0.5)
        if self.steps is not None and self.epochs is not None:
            raise InputError("steps and epochs both say how long to train. Give only one.")
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return resolve_seed(self.random_state), self.time_budget and time.perf_counter() + self.time_budget

    def _read(self, X: Inputs | ArrayLike, *, first: bool = False) -> Inputs:
        if first:
            self.image_shape_, self.from_frame_ = None, isinstance(X, pd.DataFrame)
        if is_images(X):
            if first:
                self.pixel_range_ = pixel_range_of(as_batch(X))
            pixels = as_pixels(X, self.pixel_range_)
            if first:
                self.image_shape_ = list(pixels.shape[1:])
            elif list(pixels.shape[1:]) != self.image_shape_:
                trained = "×".join(map(str, self.image_shape_ or ())) or "rows of a table"
                raise InputError(f"The model takes {trained}, and these are {'×'.join(map(str, pixels.shape[1:]))}.")
            X = pixels.reshape(len(pixels), -1)
        if not self.from_frame_:
            return validate_data(self, X, reset=first, accept_sparse="csr", dtype=[float, np.float32, np.uint8])
        if first and isinstance(X, pd.DataFrame):
            validate_data(self, X.rename(columns=str), skip_check_array=True)
        return X if isinstance(X, pd.DataFrame) else np.asarray(X)

    def _parts(self, given: Rows, validation: Rows | None, seed: int, classes: bool) -> tuple[Rows, Rows | None]:
        """The training and validation rows, as the network takes them. Only the first decide the scaling."""
        given = given.normalised()
        if validation is None:
            codes = given.targets if classes else None
            held = held_out(len(given.targets), self.validation_fraction, _MOST_HELD_OUT, seed, codes)
            given, validation = given.where(~held), given.where(held) if held.any() else None
        if validation is None and self.patience is not None:
            raise InputError("patience needs validation data, and there is none. Leave it out, or give X_val.")
        self.features_ = Features.fit(given.X, given.weights)

        def encoded(rows: Rows) -> Rows:
            return Rows(self.features_.matrix(rows.X, quiet=True), rows.targets, rows.weights)

        return encoded(given), validation and encoded(validation.normalised())

    def _train(
        self,
        rows: Rows,
        validation: Rows | None,
        *,
        outputs: int,
        loss: Callable[[Tensor, Tensor, Tensor | None], Tensor],
        untrained_loss: float,
        usual_dropout: float,
        picks_by_accuracy: bool,
        seed: int,
        deadline: float | None,
        checkpoints: Checkpoints,
    ) -> float:
        """Returns the first loss."""
        count, inputs = rows.X.shape
        stored = rows.X.size // count
        self.layout_ = mlp_arguments(self.get_params(), inputs, outputs, usual_dropout, stored)
        batch_size = min(self.batch_size or int(np.clip(count // 16, 32, 256)), count)
        steps_an_epoch = batches_an_epoch(count, batch_size)
        steps = self.steps or (self.epochs or 0) * steps_an_epoch

        patience = self.patience or (None if steps or validation is None else PATIENCE)

        def validate() -> dict[str, float]:
            assert validation is not None
            self.features_.centre_levels(network.first_layer)
            scores = network_outputs(network, validation.X)
            found = {"loss": loss(scores, *validation.tensors()).item()}
            if picks_by_accuracy:
                right = scores.argmax(dim=1).numpy() == validation.targets
                found["accuracy"] = float(np.average(right, weights=validation.weights))
            return found

        with torch_session(seed):
            network = self.network_ = MLP(**self.layout_)
            parameters = sum(parameter.numel() for parameter in network.parameters())
            check_memory(parameters, stored + 3 * sum(self.layout_["hidden"]) + outputs, batch_size)
            usual = adamw_rate(self.layout_), adamw_decay(self.layout_, steps_an_epoch)
            optimisers, clip = chosen_optimisers(network, self.get_params(), "adamw", *usual)
            training = Training(
                "mlp",
                network,
                optimisers,
                partial(shuffled_batches, count, batch_size, seed),
                lambda batch, epoch: loss(network(as_tensor(rows.X[batch])), *rows.tensors(batch)),
                None if validation is None else validate,
                0 if validation is None else len(validation.targets) / batch_size / 3,
                clip=clip,
                patience=patience,
                untrained_loss=untrained_loss,
                device=training_device(self.device),
                checkpoints=checkpoints,
            )
            usual_steps = int(np.clip(_USUAL_EPOCHS * steps_an_epoch, *_USUAL_STEPS))
            outcome = train(training, StepBudget(steps or usual_steps, deadline))
            if validation is None:
                self.features_.centre_levels(network.first_layer)
        self.history_, self.best_epoch_, self.gradients_ = outcome.history, outcome.best_epoch, outcome.gradients
        self.steps_ = outcome.steps
        self.repeat_ = {"steps": outcome.steps, "epochs": None, "patience": patience}
        self.refit_settings_ = {"validation_fraction": 0, "patience": None}
        if validation is not None:
            self.refit_settings_ |= outcome.refit_length(in_steps=self.steps is not None)
        return outcome.first_loss

    def fit_summary(self) -> FitSummary:
        return FitSummary(self.history_, self.best_epoch_, self.steps_, self.repeat_, self.refit_settings_)

    def _scores(self, X: Inputs | ArrayLike) -> np.ndarray:
        """In float64, where a row's result does not hang on the rows that it is computed with."""
        check_is_fitted(self)
        with torch_session():
            return network_outputs(deepcopy(self.network_).double(), self.features_.matrix(self._read(X))).numpy()

    def saved_state(self) -> Tree:
        return super().saved_state() | {"network_": weights_of(self.network_), "features_": self.features_.state()}

    def restore_state(self, state: Tree) -> None:
        with loading_session():
            self.network_ = with_weights(MLP(**state["layout_"]), state["network_"])
        self.features_ = Features.restore(state["features_"])
        super().restore_state(state)


@torch.no_grad()
def network_outputs(network: nn.Module, matrix: Matrix) -> Tensor:
    kind, starts = next(network.parameters()).dtype, range(0, max(matrix.shape[0], 1), _ROWS_A_PREDICTION)
    return torch.cat([network(as_tensor(matrix[start : start + _ROWS_A_PREDICTION]).to(kind)) for start in starts])

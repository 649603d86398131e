"""Forecasting one series some steps ahead."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, listing
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import Tree
from thetakit.data.calendar import Calendar, time_text
from thetakit.data.series import Grid, as_series, series_of_tree, series_tree
from thetakit.neural._recurrent.bands import band_widths
from thetakit.neural._recurrent.baselines import Autoregression, find_season, fit_autoregression, seasonal_naive
from thetakit.neural._recurrent.estimator import RecurrentEstimator
from thetakit.neural._recurrent.networks import CorrectionNetwork, gradient_by_lag
from thetakit.neural._recurrent.windows import Windows
from thetakit.neural._training.placement import to_device_of
from thetakit.neural._training.schedule import batches_an_epoch, shuffled_batches
from thetakit.neural._training.session import torch_session

MAX_HORIZON, MAX_WINDOW = 2000, 2000
_HELD_SHARE = 0.15
_SHORTEST_USUAL_WINDOW, _LONGEST_USUAL_WINDOW = 28, 192
_USUAL_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 10, 300, 6000
# Origins are thinned so that their windows and futures hold at most this many values.
_MOST_TRAINING_VALUES, _MOST_SCORED_VALUES = 20_000_000, 2_000_000
_MOST_VALIDATION_ORIGINS = 4000


class Forecaster(RecurrentEstimator):
    """A linear autoregression, corrected by an RNN, GRU or LSTM that also reads covariates and the calendar.

    A series is `X` alone (an array, Series or DataFrame whose first column is the target), or the target `y` with its
    covariates `X`. Times come from an index or column of dates; rows may be unsorted or missing. Covariates are read
    up to a forecast's origin only.

    horizon: how many steps ahead; all are forecast at once.
    window: how many past steps a forecast reads. By default it follows from the horizon and the season.
    season: the period of the seasonal naive baseline. By default it is found from the dates and the data.
    coverage: the share of values that the bands should hold.
    epochs: by default 10, within 300 to 6,000 steps, and fewer once validation stops improving.
    The other settings are those of SequenceClassifier.

    After `fit`, a forecast is `linear_.predict(past) + error_scale_ × size × network_(window)`, where `windows_`
    gives each window and its size. `best_epoch_` is 0 if the network gave no steady gain on validation data and is off.
    """

    saved_attributes = ()

    def __init__(
        self,
        model: str = "gru",
        *,
        horizon: int = 1,
        window: int | None = None,
        season: int | None = None,
        coverage: float = 0.95,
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
        self.model = model
        self.horizon = horizon
        self.window = window
        self.season = season
        self.coverage = coverage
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

    def fit(self, X: Any, y: Any = None, X_val: Any = None, y_val: Any = None) -> Self:
        """The validation data follows the series, and picks the epoch and the bands. Without it, the last 15% does."""
        deadline, seed = self._deadline(), resolve_seed(self.random_state)
        self._check_settings()
        series = as_series(X, y)
        self.covariates_ = [str(name) for name in series.columns[1:]]
        trained = len(series) - max(round(_HELD_SHARE * len(series)), 1)
        if X_val is not None or y_val is not None:
            trained, series = len(series), _followed_by(series, self._series(X_val, y_val))
        if trained < self.horizon + 2:
            raise self._too_short(series.index[: max(trained, 1)], self.window or 2)
        self.calendar_ = Calendar.of(series.index[:trained])
        past, whole = Grid.of(series.iloc[:trained], self.calendar_), Grid.of(series, self.calendar_)
        self.season_ = self._season(past)
        window = self.window or self._usual_window(len(past))
        origins = past.origins(
            window - 1, len(past) - 1 - self.horizon, _MOST_TRAINING_VALUES // (window + self.horizon)
        )
        held = whole.origins(len(past) - 1, len(whole) - 2, _MOST_VALIDATION_ORIGINS)
        origins, held = (_with_a_future(whole, steps, self.horizon) for steps in (origins, held))
        if not len(origins):
            raise self._too_short(past.times, window)
        if not len(held):
            raise InputError("No validation value comes within the horizon of an earlier value. Give more recent data.")

        examples, checks = ((whole.past(at, window), whole.future(at, self.horizon)) for at in (origins, held))
        self.linear_ = fit_autoregression(*examples, checks)
        errors, held_errors = (future - self.linear_.predict(recent) for recent, future in (examples, checks))
        self.error_scale_ = float(np.nanmean(np.abs(errors))) or 1.0
        self.windows_ = Windows.fit(past, window, self.calendar_.cycles(len(past)))
        table = self.windows_.table(whole)
        with torch_session(seed):
            self._fit_network(table, origins, errors, held, held_errors, seed, deadline)
            some = slice(None, None, -(-len(origins) // _MOST_VALIDATION_ORIGINS))
            corrections, sizes = self._corrections(table, held)
            training_errors = errors[some] / self._corrections(table, origins[some])[1]
        self.band_ = band_widths((held_errors - corrections) / sizes, training_errors, self.coverage)
        self.recent_ = series.ffill().iloc[-window:]
        return self

    def predict(self, X: Any = None, y: Any = None) -> np.ndarray:
        """The `horizon` values that follow the series; without one, those that follow what `fit` was given."""
        return self.forecast(X, y)["prediction"].to_numpy()

    def forecast(self, X: Any = None, y: Any = None) -> pd.DataFrame:
        """`predict` as a table with the columns step, time, prediction, low and high."""
        check_is_fitted(self)
        series = self.recent_ if X is None and y is None else self._series(X, y)
        # Older rows cannot change the forecast, so their times need not be regular.
        grid = Grid.of(series.ffill().iloc[-self.windows_.size :], self.calendar_)
        if len(grid) < self.windows_.size:
            raise InputError(
                f"The series has {len(grid):,} step(s), up to {time_text(grid.times[-1])}, and a forecast reads the "
                f"last {self.windows_.size:,}. Give more of its past."
            )
        (values,), (band,) = self._forecasts(grid, grid.observed[-1:])
        ahead = {"step": np.arange(1, self.horizon + 1), "time": self.calendar_.after(grid.times, self.horizon)}
        return pd.DataFrame({**ahead, "prediction": values, "low": values - band, "high": values + band})

    def _backtest(self, series: pd.DataFrame, known: int, whole_horizons: bool = True) -> Tree:
        """Forecasts from a rolling origin of all that follows the first `known` rows, beside the baselines'.

        The weights stay fixed, and each forecast sees the series up to its origin. Arrays are (origins, horizon).
        """
        grid, window = Grid.of(self._series(series, None), self.calendar_), self.windows_.size
        first = max(grid.observed[max(known, 1) - 1], window - 1)
        last = len(grid) - 1 - (self.horizon if whole_horizons else 1)
        origins = _with_a_future(grid, grid.origins(first, last, _MOST_SCORED_VALUES // self.horizon), self.horizon)
        if not len(origins):
            raise InputError(
                f"The series ends at {time_text(grid.times[-1])}, too soon to score: that takes a window of {window:,} "
                f"steps and then a horizon of {self.horizon:,} held-out ones. Give more data."
            )
        baselines = {"naive": seasonal_naive(grid, origins, self.horizon, 1)}
        if self.season_ > 1:
            baselines["seasonal_naive"] = seasonal_naive(grid, origins, self.horizon, self.season_)
        parts = self._in_batches(origins)
        baselines["linear"] = np.vstack([self.linear_.predict(grid.past(part, window)) for part in parts])
        row_of_step = np.full(len(grid), -1)
        row_of_step[grid.observed] = np.arange(len(grid.observed))
        predicted, band = self._forecasts(grid, origins)
        return {
            # The row of the series that each forecast starts from, and those that it is for; -1 where missing.
            "origins": row_of_step[origins],
            "rows": np.append(row_of_step, np.full(self.horizon, -1))[origins[:, None] + 1 + np.arange(self.horizon)],
            "truth": grid.future(origins, self.horizon),
            "predicted": predicted,
            "band": band,
            "baselines": baselines,
        }

    def _fit_network(
        self,
        table: Tensor,
        origins: np.ndarray,
        errors: np.ndarray,
        held: np.ndarray,
        held_errors: np.ndarray,
        seed: int,
        deadline: float | None,
    ) -> None:
        """Learn the linear forecast's errors."""
        window = self.windows_.size
        known = torch.from_numpy(~np.isnan(errors))
        targets = torch.from_numpy(np.nan_to_num(errors / self.error_scale_)).float()
        batch_size = min(self.batch_size, max(self._steps_a_batch() // window, 1))

        def loss(rows: np.ndarray, epoch: int) -> Tensor:
            windows, sizes = self.windows_.at(table, origins[rows])
            outputs = self.network_(windows)
            sizes, wanted, counted = (to_device_of(outputs, tensor) for tensor in (sizes, targets[rows], known[rows]))
            return ((outputs * sizes - wanted).abs() * counted).sum() / counted.sum()

        def held_losses() -> np.ndarray:
            return np.abs(held_errors - self._corrections(table, held)[0])

        def gradients() -> np.ndarray:
            sample = self.windows_.at(table, origins[:: -(-len(origins) // 32)])[0]
            return gradient_by_lag(self.network_.cell, sample, torch.full(sample.shape[1:2], window))

        self._start_network(window)
        before = gradients()
        self._train(
            lambda epoch: shuffled_batches(len(origins), batch_size, seed, epoch),
            loss,
            lambda: {"loss": float(np.nanmean(held_losses())) / self.error_scale_},
            validation_steps=max(len(held) / batch_size, 1) / 3,
            usual_steps=int(
                np.clip(_USUAL_EPOCHS * batches_an_epoch(len(origins), batch_size), _FEWEST_STEPS, _MOST_STEPS)
            ),
            patience=6,
            deadline=deadline,
        )
        self.gradients_ = {"before": before, "after": gradients()}
        if not _steadily_positive(np.nansum(np.abs(held_errors) - held_losses(), axis=1)):
            self.network_.silence()
            self.best_epoch_ = 0

    def _forecasts(self, grid: Grid, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The forecasts, and their bands' half-widths."""
        linear = [self.linear_.predict(grid.past(part, self.windows_.size)) for part in self._in_batches(origins)]
        with torch_session():
            corrections, sizes = self._corrections(self.windows_.table(grid), origins)
        forecasts = np.vstack(linear) + corrections
        if not np.isfinite(forecasts).all():
            raise InputError("The forecast is not finite. Look for extreme values in the series.")
        return forecasts, self.band_ * sizes

    @torch.no_grad()
    def _corrections(self, table: Tensor, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the network adds to the linear forecast, and each window's size."""
        batches = (self.windows_.at(table, part) for part in self._in_batches(origins))
        results = [(self.network_(windows), sizes) for windows, sizes in batches]
        outputs, sizes = (torch.cat(parts).double().numpy() for parts in zip(*results, strict=True))
        return outputs * sizes * self.error_scale_, sizes

    def _in_batches(self, origins: np.ndarray) -> list[np.ndarray]:
        size = int(np.clip(self._steps_a_batch() // self.windows_.size, 1, 256))
        return [origins[start : start + size] for start in range(0, len(origins), size)]

    def _series(self, X: Any, y: Any) -> pd.DataFrame:
        """A series with the covariates in the order of training."""
        series = as_series(X, y)
        given = [str(name) for name in series.columns[1:]]
        if sorted(given) != sorted(self.covariates_):
            raise InputError(
                f"The covariates in training were {listing(self.covariates_) or 'none'}, and here they are "
                f"{listing(given) or 'none'}. Give the same columns, the target first."
            )
        return series.iloc[:, [0, *(1 + given.index(name) for name in self.covariates_)]]

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("horizon", self.horizon, at_least=1, at_most=MAX_HORIZON, whole=True)
        check_number("window", self.window, at_least=2, at_most=MAX_WINDOW, whole=True, optional=True)
        check_number("season", self.season, at_least=1, whole=True, optional=True)
        check_number("coverage", self.coverage, above=0, below=1)

    def _season(self, past: Grid) -> int:
        if self.season is not None and self.season > len(past):
            raise InputError(f"season={self.season:,} is longer than the {len(past):,} training steps. Lower it.")
        return self.season or find_season(past, self.calendar_)

    def _usual_window(self, steps: int) -> int:
        """Four horizons and two seasons, as far as that leaves most of the series for examples."""
        seasons = 2 * self.season_ if self.season_ <= _LONGEST_USUAL_WINDOW else 0
        wanted = np.clip(max(4 * self.horizon, seasons), _SHORTEST_USUAL_WINDOW, _LONGEST_USUAL_WINDOW)
        return int(max(min(wanted, (steps - self.horizon) // 3), 2))

    def _too_short(self, times: pd.Index, window: int) -> InputError:
        return InputError(
            f"The training part of the series, {len(times):,} row(s) from {time_text(times[0])} to "
            f"{time_text(times[-1])}, is too short for a window of {window:,} steps plus a horizon of "
            f"{self.horizon:,}. Give a longer series, or lower the horizon or the window."
        )

    def _build_network(self) -> CorrectionNetwork:
        return CorrectionNetwork(self._cell(self.windows_.features), self.horizon, self.dropout)

    def saved_state(self) -> Tree:
        parts = {name: vars(getattr(self, name)) for name in _PARTS}
        return super().saved_state() | parts | {"recent_": series_tree(self.recent_)}

    def restore_state(self, state: Tree) -> None:
        parts = {name: part(**state[name]) for name, part in _PARTS.items()}
        super().restore_state(state | parts | {"recent_": series_of_tree(state["recent_"])})


_PARTS = {"calendar_": Calendar, "linear_": Autoregression, "windows_": Windows}


def _followed_by(series: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    if series.index.name is None and later.index.name is None:
        later = later.set_axis(later.index + series.index[-1] + 1)
    if (series.index.dtype.kind == "M") != (later.index.dtype.kind == "M") or later.index[0] <= series.index[-1]:
        raise InputError(
            f"The validation data starts at {time_text(later.index[0])}, which is not after the training data's end, "
            f"{time_text(series.index[-1])}. Split the series by time."
        )
    return pd.concat([series, later.set_axis(series.columns, axis=1)])


def _steadily_positive(gains: np.ndarray) -> bool:
    """Whether gains in order of time stand out from their changes between stretches. The best epoch always flatters."""
    stretches = np.array([part.mean() for part in np.array_split(gains, min(len(gains), 8))])
    return len(gains) > 1 and stretches.mean() > 1.5 * stretches.std(ddof=1) / np.sqrt(len(stretches))


def _with_a_future(grid: Grid, origins: np.ndarray, horizon: int) -> np.ndarray:
    """The origins that some observed value follows within the horizon."""
    return origins[grid.observed[np.searchsorted(grid.observed, origins, side="right")] - origins <= horizon]

"""Matrix factorisation by stochastic gradient descent."""

from collections.abc import Iterator

import numpy as np

from thetakit.core.checks import check_choice, check_number
from thetakit.core.seeds import generator, resolve_seed
from thetakit.core.state import FitSummary
from thetakit.core.threads import parallel_map
from thetakit.factor._grid import BIAS, BIAS_PENALTY, SQUARES, Grid, Side, deal_items
from thetakit.factor._hold_out import HoldOut, check_validation_fraction, random_hold_out
from thetakit.factor._pairs import Coded, Vectors, pair_scores
from thetakit.factor._rows import Rows
from thetakit.factor._simd import padded
from thetakit.factor._stopping import MAX_EPOCHS, MAX_RANK, DescentResult, patience_for, run_descents
from thetakit.factor.recommender import Recommender

_START_LENGTH = 0.15
_BIAS_STEP_SHARE = 0.4
_SLOWING = 0.03
# A bias shrinks as if its user or item had this many more ratings, all at the mean.
_BIAS_PRIOR_RATINGS = 3
# Above this share, held-out ratings are worth a second fit; below it they are learnt in one more pass.
_SHARE_WORTH_A_REFIT = 0.025


class MatrixFactorization(Recommender):
    """Minimises ½ Σ [(p·q − r)² + alpha (‖p‖² + ‖q‖²)] over the ratings, so the penalty counts once a rating.

    rank: the length of p and q.
    alpha: by default set from the ratings' spread and density; `alpha_` holds the value used.
    biases: whether the mean, a user bias and an item bias are added to p·q.
    learning_rate: the first step, for standardised ratings. Each vector's step then shortens as in AdaGrad.
    epochs: the most passes over the ratings.
    early_stopping: keep the epoch that is best on `X_val`. Without `X_val`, the last of `folds` serves, or else a
        random `validation_fraction` of the ratings. Those ratings are learnt afterwards.

    The result is the same on any number of threads.
    """

    saved_attributes = (*Recommender.saved_attributes, "alpha_", "best_epoch_")

    def __init__(
        self,
        rank: int = 64,
        *,
        alpha: float | None = None,
        biases: bool = True,
        learning_rate: float = 0.15,
        epochs: int = 100,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        random_state: int | None = 0,
    ) -> None:
        self.rank = rank
        self.alpha = alpha
        self.biases = biases
        self.learning_rate = learning_rate
        self.epochs = epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def fit_summary(self) -> FitSummary:
        chosen = {"epochs": self.best_epoch_, "early_stopping": False}
        return FitSummary(self.history_, self.best_epoch_, refit_settings=chosen)

    def _check_settings(self) -> None:
        check_number("rank", self.rank, at_least=1, at_most=MAX_RANK, whole=True)
        check_number("epochs", self.epochs, at_least=1, at_most=MAX_EPOCHS, whole=True)
        check_number("alpha", self.alpha, at_least=0, optional=True)
        check_number("learning_rate", self.learning_rate, above=0)
        check_choice("biases setting", self.biases, (True, False))
        check_choice("early_stopping setting", self.early_stopping, (True, False))
        check_validation_fraction(self.validation_fraction)

    def _learn(self, by_user: Rows, validation: Coded | None, hold_out: HoldOut | None) -> None:
        seed, count = resolve_seed(self.random_state), len(by_user.values)
        density = count / (len(self.users_) + len(self.items_))
        usual_alpha = self.spread_ * max(0.03, 0.13 / density ** (1 / 3))
        self.alpha_ = float(usual_alpha if self.alpha is None else self.alpha)
        blocks, slots = deal_items(self.item_counts_, self.rank)
        slot_counts = self.item_counts_[np.argsort(slots)]
        settings = (_BIAS_STEP_SHARE if self.biases else 0.0, self.alpha_ / self.scale_, _SLOWING)
        level = 0.0 if self.biases else float(by_user.values.mean(dtype=float))

        def train(keep: np.ndarray, validation: Coded | None, rate: float, epochs: int) -> DescentResult:
            grid = Grid(by_user, keep, blocks, slots)
            kept = np.count_nonzero(keep)

            def descent(rate: float) -> Iterator[tuple[float, float | None, list[np.ndarray]]]:
                users, items = parallel_map(
                    lambda side: _start(side[0], self.rank, generator(seed, side[1])),
                    [(by_user.counts, "users"), (slot_counts, "items")],
                )
                # Without biases, the first factor starts by carrying the mean.
                users.vectors[:, 0] += abs(level) ** 0.5
                items.vectors[:, 0] += np.copysign(abs(level) ** 0.5, level)
                random = generator(seed, "order")
                while True:
                    loss = grid.epoch(users, items, (rate, *settings), random) / kept
                    held_loss = None if validation is None else self._error(validation, users, items, slots)
                    yield loss, held_loss, [*users, *items]

            patience = patience_for(count) if self.early_stopping else None
            return run_descents([(descent, rate)], epochs, patience, start_loss=1.0)[0]

        if validation is not None or not self.early_stopping:
            hold_out = None
        elif hold_out is None:
            hold_out = random_hold_out(count, self.validation_fraction, seed)
        keep = np.ones(count, bool)
        if hold_out is not None:
            keep, held = hold_out.train, np.flatnonzero(hold_out.held)
            owners = np.searchsorted(by_user.starts, held, "right").astype(np.int32) - 1
            validation = Coded(owners, by_user.columns[held], by_user.values[held])
        final = outcome = train(keep, validation, self.learning_rate, self.epochs)
        outcome.warn_of_trouble(self.learning_rate, self.epochs)
        left_out = count - np.count_nonzero(keep)
        if left_out > _SHARE_WORTH_A_REFIT * count:
            final = train(np.ones(count, bool), None, outcome.rate, outcome.best_epoch)
        users, items = Side(*final.parameters[:2]), Side(*final.parameters[2:])
        if left_out and final is outcome:
            Grid(by_user, ~keep, blocks, slots).epoch(users, items, (outcome.rate, *settings), generator(seed, "rest"))
        P, Q = users.vectors[:, : self.rank], items.vectors[slots, : self.rank]
        self._set_parameters(P, users.scalars[:, BIAS], Q, items.scalars[slots, BIAS])
        self.best_epoch_, self.noise_variance_ = outcome.best_epoch, outcome.loss * self.scale_**2
        self.history_ = outcome.history("rmse", lambda loss: self.scale_ * loss**0.5)

    def _error(self, ratings: Coded, users: Side, items: Side, slots: np.ndarray) -> float:
        item_slots = np.where(ratings.items < 0, np.int32(-1), slots[ratings.items])
        user_side = Vectors(users.vectors, users.scalars[:, BIAS], self.stand_in_users_)
        item_side = Vectors(items.vectors, items.scalars[:, BIAS], slots[self.stand_in_items_])
        return self._squared_error(pair_scores(ratings.users, item_slots, user_side, item_side), ratings)


def _start(counts: np.ndarray, rank: int, random: np.random.Generator) -> Side:
    side = Side(padded(len(counts), rank), np.zeros((len(counts), 4), np.float32))
    random.random(dtype=np.float32, out=side.vectors)
    side.vectors[:] -= 0.5
    side.vectors[:] *= _START_LENGTH * (12 / rank) ** 0.5
    side.vectors[:, rank:] = 0
    side.scalars[:, BIAS_PENALTY], side.scalars[:, SQUARES] = _BIAS_PRIOR_RATINGS / counts, 1
    return side

"""Probabilistic matrix factorisation: Gibbs sampling, or the posterior mode by alternating least squares."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, warn
from thetakit.core.progress import progress
from thetakit.core.seeds import generator, resolve_seed
from thetakit.core.threads import serial_blas
from thetakit.data.id_codes import Pairs
from thetakit.factor._conditionals import Conditionals
from thetakit.factor._gibbs import Posterior, Prior
from thetakit.factor._hold_out import HoldOut
from thetakit.factor._pairs import Coded, Vectors, pair_scores
from thetakit.factor._rows import Rows
from thetakit.factor.recommender import Recommender

MAX_RANK, MAX_SWEEPS = 256, 100_000
_BURN_IN_SHARE = 0.25
# The chain starts with this many steps of least squares, which reach the data far sooner than draws do.
_WARM_UP = 3
_CURVE_POINTS = 20
_TOLERANCE = 1e-6
# For standardised ratings: where sampling starts, and what the mode assumes unless told otherwise.
_USUAL_NOISE, _USUAL_FACTOR_VARIANCE, _USUAL_BIAS_VARIANCE = 0.7, 0.06, 0.2


class ProbabilisticMF(Recommender):
    """r ~ N(p·q, noise_variance), p ~ N(0, user_variance · I), q ~ N(0, item_variance · I).

    method: "gibbs" averages over the posterior and gives `predict_interval`. It learns each variance that is left at
        None; a side whose variance is learnt also learns its prior mean, as a line in the log of the rating count.
        "als" finds the mode of ½ Σ (r − p·q)² + (λ_P/2)‖P‖² + (λ_Q/2)‖Q‖², with λ_P = noise_variance / user_variance
        and likewise λ_Q, so the penalty counts once a vector.
    biases: whether the mean, a user bias and an item bias are added to p·q.
    sweeps: passes over users and items. Gibbs discards the first quarter; least squares stops once converged.

    It holds no ratings out, and `X_val` only draws the learning curve. The result is the same on any number of
    threads.
    """

    saved_attributes = (*Recommender.saved_attributes, "user_draws_", "item_draws_")

    user_draws_: np.ndarray
    item_draws_: np.ndarray

    def __init__(
        self,
        rank: int = 10,
        *,
        method: str = "gibbs",
        noise_variance: float | None = None,
        user_variance: float | None = None,
        item_variance: float | None = None,
        biases: bool = True,
        sweeps: int = 100,
        random_state: int | None = 0,
    ) -> None:
        self.rank = rank
        self.method = method
        self.noise_variance = noise_variance
        self.user_variance = user_variance
        self.item_variance = item_variance
        self.biases = biases
        self.sweeps = sweeps
        self.random_state = random_state

    def predict_interval(self, X: Pairs, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """(low, high), which should hold a share `level` of the true ratings: posterior doubt plus noise."""
        return self._interval(*self._codes(X, loud=True), level)

    def _interval(self, users: np.ndarray, items: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        if not len(self.user_draws_):
            raise InputError("Intervals come from sampling. Fit with method='gibbs'.")
        check_number("level", level, above=0, below=1)
        centre = self._scores(users, items)
        # Users who were folded in have no draws, and are as uncertain as unknown ones.
        drawn_users = np.where(users < self.user_draws_.shape[1], users, np.int32(-1))
        squares = np.zeros(len(users))
        for turn, (P, Q) in enumerate(zip(self.user_draws_, self.item_draws_, strict=True)):
            # One stand-in a draw, since their average would hide how much they differ.
            user_side, item_side = (
                Vectors(*self._split(draw), rows[[turn * len(rows) // len(self.user_draws_)]])
                for draw, rows in ((P, self.stand_in_users_), (Q, self.stand_in_items_))
            )
            squares += (self.mean_ + self.scale_ * pair_scores(drawn_users, items, user_side, item_side) - centre) ** 2
        reach = ndtri((1 + level) / 2) * np.sqrt(self.noise_variance_ + squares / len(self.user_draws_))
        return self._clipped(centre - reach), self._clipped(centre + reach)

    def _check_settings(self) -> None:
        check_choice("method", self.method, ("gibbs", "als"))
        check_number("rank", self.rank, at_least=1, at_most=MAX_RANK, whole=True)
        check_number(
            "sweeps", self.sweeps, at_least=20 if self.method == "gibbs" else 1, at_most=MAX_SWEEPS, whole=True
        )
        check_choice("biases setting", self.biases, (True, False))
        for name in ("noise_variance", "user_variance", "item_variance"):
            check_number(name, getattr(self, name), above=0, optional=True)

    def _learn(self, by_user: Rows, validation: Coded | None, hold_out: HoldOut | None) -> None:
        seed = resolve_seed(self.random_state)
        users = Conditionals(by_user, self.rank, self.biases, seed, "users")
        items = Conditionals(by_user.transposed(len(self.items_)), self.rank, self.biases, seed, "items")
        usual = _USUAL_FACTOR_VARIANCE * (10 / self.rank) ** 0.5
        priors = [
            Prior(side, given / self.scale_ if given else usual, _USUAL_BIAS_VARIANCE, learnt=given is None)
            for side, given in ((users, self.user_variance), (items, self.item_variance))
        ]
        noise = (self.noise_variance or _USUAL_NOISE * (self.spread_ or self.scale_) ** 2) / self.scale_**2
        self.history_ = {"sweep": [], "train_rmse": []}
        if validation is not None:
            self.history_["validation_rmse"] = []
        with serial_blas(), progress("Training", self.sweeps) as advance:
            if self.method == "gibbs":
                self._sample(priors, noise, validation, generator(seed, "priors"), advance)
            else:
                self._find_mode(priors, noise, validation, advance)
        if not all(np.isfinite(array.sum()) for array in (self.user_factors_, self.item_factors_)):
            raise InputError(
                "These variances leave the factors undetermined. Raise noise_variance, or leave them unset."
            )

    def _find_mode(
        self, priors: list[Prior], noise: float, validation: Coded | None, advance: Callable[[], None]
    ) -> None:
        users, items = (prior.side for prior in priors)
        objective = np.inf
        for sweep in range(1, self.sweeps + 1):
            squares = _sweep(priors, noise, sample=False)
            self._record(sweep, squares, validation, users.means, items.means)
            advance()
            before, objective = objective, squares + noise * sum(prior.squared_distance() for prior in priors)
            if before - objective <= _TOLERANCE * objective:
                break
        if before - objective > 1000 * _TOLERANCE * objective:
            warn("not-converged", f"The objective was still falling after {self.sweeps} sweeps. Raise sweeps.")
        self._set_parameters(*self._split(users.means), *self._split(items.means))
        self.noise_variance_ = noise * self.scale_**2
        self.user_draws_ = self.item_draws_ = np.empty(0, np.float32)

    def _sample(
        self,
        priors: list[Prior],
        noise: float,
        validation: Coded | None,
        random: np.random.Generator,
        advance: Callable[[], None],
    ) -> None:
        users, items = (prior.side for prior in priors)
        burn_in = int(self.sweeps * _BURN_IN_SHARE)
        posterior = Posterior(users, items, self.sweeps - burn_in)
        noises = []
        for sweep in range(1, self.sweeps + 1):
            squares = _sweep(priors, noise, sample=sweep >= _WARM_UP)
            if sweep > _WARM_UP:
                for prior in priors:
                    prior.draw(random)
                if self.noise_variance is None:
                    noise = (squares + 1) / random.chisquare(len(self.seen_items_) + 1)
            if sweep > burn_in:
                posterior.add()
                noises.append(noise)
            if (self.sweeps - sweep) % (self.sweeps // _CURVE_POINTS) == 0:
                self._record(sweep, squares, validation, *(posterior.means() if noises else (users.means, items.means)))
            advance()
        P, Q = posterior.means()
        self._set_parameters(*self._split(P), *self._split(Q))
        self.noise_variance_ = float(np.mean(noises)) * self.scale_**2
        self.user_draws_, self.item_draws_ = posterior.kept

    def _split(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vectors[:, : self.rank], vectors[:, self.rank]

    def _record(self, sweep: int, squares: float, validation: Coded | None, P: np.ndarray, Q: np.ndarray) -> None:
        self.history_["sweep"].append(sweep)
        self.history_["train_rmse"].append(self.scale_ * (squares / len(self.seen_items_)) ** 0.5)
        if validation:
            sides = Vectors(*self._split(P), self.stand_in_users_), Vectors(*self._split(Q), self.stand_in_items_)
            scores = pair_scores(validation.users, validation.items, *sides)
            self.history_["validation_rmse"].append(self.scale_ * self._squared_error(scores, validation) ** 0.5)


def _sweep(priors: list[Prior], noise: float, *, sample: bool) -> float:
    """Update the users and then the items; returns the sum of squared errors."""
    deviation = noise**0.5 if sample else 0.0
    for prior, other in (priors, priors[::-1]):
        squares = prior.side.update(other.side, prior.centres, noise / prior.variances, deviation)
    return squares

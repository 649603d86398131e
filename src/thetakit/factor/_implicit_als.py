"""Matrix factorisation of implicit feedback (Hu, Koren and Volinsky, 2008), by conjugate gradients."""

import numpy as np
from scipy import sparse

from thetakit.core.checks import check_number
from thetakit.core.progress import progress
from thetakit.core.seeds import generator, resolve_seed
from thetakit.factor._als_steps import diagonalise, solve_rows
from thetakit.factor._list_tuning import Ladder
from thetakit.factor._rows import Rows
from thetakit.factor._simd import padded
from thetakit.factor._stopping import MAX_EPOCHS, MAX_RANK
from thetakit.factor.ranker import Ranker

_CONFIDENCES = Ladder((0.3, 1.0, 3.0, 10.0, 30.0, 100.0), 3.0)
# As shares of the largest singular value that a log of pure noise would have. The penalty drops what lies under it.
_PENALTY_SHARES, _USUAL_PENALTY_SHARE = (0.005, 0.02, 0.06, 0.15, 0.3, 0.5, 0.8, 1.3), 0.5
# A sweep starts from the last one's vectors, so a few steps do; a basket's vector starts from nothing.
_STEPS_A_SWEEP, _STEPS_A_BASKET = 2, 8
_START_DEVIATION = 0.01
# The default rank, by the work of a sweep: its pairs, and this many more for each user and item.
_RANK_BY_WORK, _WORK_AN_ID, _RANK_OF_LARGE_LOGS = ((1_000_000, 256), (3_000_000, 128)), 20, 64


class ImplicitALS(Ranker):
    """Ranks items for clicks or purchases by a vector for each user and each item.

    Minimises Σ c (t − p·q)² + penalty (1 + confidence) (‖P‖² + ‖Q‖²) over all users and items. A pair in the log has
    t = 1 and c = 1 + confidence × its weight, and any other has t = 0 and c = 1. An item's affinity to a basket is p·q.

    rank: the length of p and q. By default it is 256, and less for large logs.
    sweeps: passes over the users and the items.

    The other settings are chosen on validation data unless they are given; see `EASE` for them. The result is the same
    on any number of threads.
    """

    saved_attributes = (*Ranker.saved_attributes, "item_factors_", "eigenvalues_")
    _fit_settings = ("penalty", "confidence", "strength_power")

    def __init__(
        self,
        rank: int | None = None,
        *,
        penalty: float | None = None,
        confidence: float | None = None,
        sweeps: int = 8,
        strength_power: float | None = None,
        recency: float | None = None,
        trend: float | None = None,
        trend_half_life: float | None = None,
        novelty: float | None = None,
        popularity: float | None = None,
        validation_fraction: float = 0.1,
        random_state: int | None = 0,
    ) -> None:
        self.rank = rank
        self.penalty = penalty
        self.confidence = confidence
        self.sweeps = sweeps
        self.strength_power = strength_power
        self.recency = recency
        self.trend = trend
        self.trend_half_life = trend_half_life
        self.novelty = novelty
        self.popularity = popularity
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    @property
    def user_factors_(self) -> np.ndarray:
        """Each user's vector, worked out from their basket."""
        return self._basket_vectors(self._weighted_baskets(np.arange(len(self.users_))))

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("rank", self.rank, at_least=1, at_most=MAX_RANK, whole=True, optional=True)
        check_number("sweeps", self.sweeps, at_least=1, at_most=MAX_EPOCHS, whole=True)
        check_number("penalty", self.penalty, at_least=1e-6, at_most=10**6, optional=True)
        check_number("confidence", self.confidence, at_least=0, at_most=10**6, optional=True)

    def _ladders(self) -> dict[str, Ladder]:
        users, items, pairs = len(self.users_), len(self.items_), len(self.seen_items_)
        # In a tiny log the pattern itself is no larger than noise would be, and must not be dropped with it.
        noise = np.sqrt(pairs / users) + np.sqrt(pairs / items)
        noise *= min(1.0, np.sqrt(min(users, items) / 100))
        *values, usual = (float(f"{share * noise:.3g}") for share in (*_PENALTY_SHARES, _USUAL_PENALTY_SHARE))
        return {"penalty": Ladder(values, usual), "confidence": _CONFIDENCES, **super()._ladders()}

    def _learn(self) -> None:
        rank = self.rank or self._usual_rank()
        confidences = np.float32(self.settings_["confidence"]) * self._strength_weights(self.seen_strengths_)
        by_user = Rows(self.seen_starts_, self.seen_items_, confidences)
        by_item = by_user.transposed(len(self.items_))
        P, Q = padded(len(self.users_), rank), padded(len(self.items_), rank)
        random = generator(resolve_seed(self.random_state), "items")
        Q[:, :rank] = _START_DEVIATION * random.standard_normal((len(Q), rank), np.float32)
        with progress("Training", self.sweeps) as advance:
            for _ in range(self.sweeps):
                for rows, fixed, solved in ((by_user, Q, P), (by_item, P, Q)):
                    eigenvalues = diagonalise(fixed[:, :rank], solved[:, :rank])
                    solve_rows(rows, fixed, eigenvalues, self._full_penalty(), _STEPS_A_SWEEP, solved)
                advance()
        self.eigenvalues_ = diagonalise(Q[:, :rank], P[:0, :rank])
        self.item_factors_ = np.ascontiguousarray(Q[:, :rank])

    def _usual_rank(self) -> int:
        users, items = len(self.users_), len(self.items_)
        work = len(self.seen_items_) + _WORK_AN_ID * (users + items)
        rank = next((rank for most_work, rank in _RANK_BY_WORK if work <= most_work), _RANK_OF_LARGE_LOGS)
        return min(rank, users, items)

    def _full_penalty(self) -> float:
        return self.settings_["penalty"] * (1 + self.settings_["confidence"])

    def _basket_vectors(self, baskets: sparse.csr_array) -> np.ndarray:
        rank, Q = self.item_factors_.shape[1], self.item_factors_
        vectors = padded(baskets.shape[0], rank)
        if vectors.shape[1] > rank:
            Q = np.pad(Q, ((0, 0), (0, vectors.shape[1] - rank)))
        confidences = np.float32(self.settings_["confidence"]) * baskets.data
        rows = Rows(baskets.indptr.astype(np.int64), baskets.indices.astype(np.int32), confidences)
        solve_rows(rows, Q, self.eigenvalues_, self._full_penalty(), _STEPS_A_BASKET, vectors)
        return vectors[:, :rank]

    def _affinities(self, baskets: sparse.csr_array) -> np.ndarray:
        return self._basket_vectors(baskets) @ self.item_factors_.T

    def _nearest(self, items: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        return self._nearest_by_cosine(self.item_factors_, items, n)

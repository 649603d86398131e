"""EASE (Steck, 2019): each item's column of the log, regressed on all the other items' columns."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.core.jit import kernel
from thetakit.core.memory import fits_in_memory
from thetakit.core.threads import parallel_map, thread_count
from thetakit.factor._list_tuning import Ladder
from thetakit.factor._rows import Rows
from thetakit.factor.ranker import Ranker
from thetakit.factor.top import map_blocks, top_of_blocks

_PENALTIES = Ladder((1.5, 4.0, 10.0, 25.0, 60.0, 150.0, 400.0, 1000.0, 2500.0, 6000.0, 15000.0), 150.0)
_TILE = 64


class EASE(Ranker):
    """Ranks items for clicks or purchases by a linear model of which items go together.

    With X the users × items matrix of 0 and 1, B minimises ‖X − XB‖² + penalty ‖B‖² with a zero diagonal. An item's
    affinity to a basket x is (xB)_j. The fit inverts a square matrix over the items, or over the users if they are
    fewer.

    A setting left at None is chosen on validation data, and `settings_` holds the values used.

    strength_power: an item weighs log₂(1 + strength / the median strength) to this power in its basket.
    recency: with times, that weight is divided by (1 + the basket's later items / 10) to this power.
    trend: with times, an affinity is multiplied by (the item's recent popularity / its overall one) to this power.
    trend_half_life: what "recent" means. A pair counts half once this share of all pairs has come after it.
    novelty: an affinity is divided by the item's popularity to this power.
    popularity: this multiple of the share of users who have the item is added, which makes the score.
    """

    saved_attributes = (*Ranker.saved_attributes, "inverse_", "pivots_", "learnt_starts_", "learnt_items_")
    _fit_settings = ("penalty",)

    def __init__(
        self,
        penalty: float | None = None,
        *,
        strength_power: float | None = None,
        recency: float | None = None,
        trend: float | None = None,
        trend_half_life: float | None = None,
        novelty: float | None = None,
        popularity: float | None = None,
        validation_fraction: float = 0.1,
        random_state: int | None = 0,
    ) -> None:
        self.penalty = penalty
        self.strength_power = strength_power
        self.recency = recency
        self.trend = trend
        self.trend_half_life = trend_half_life
        self.novelty = novelty
        self.popularity = popularity
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("penalty", self.penalty, above=0, at_most=10**9, optional=True)

    def _ladders(self) -> dict[str, Ladder]:
        return {"penalty": _PENALTIES, **super()._ladders()}

    def _learn(self) -> None:
        """With P = (XᵀX + λI)⁻¹, B = I − P / diag(P). Over the users, λP = I − Xᵀ(XXᵀ + λI)⁻¹X by Woodbury.

        `inverse_` is whichever inverse is smaller, and `pivots_` is diag(λP). The form over users needs X as well.
        """
        users, items, penalty = len(self.seen_starts_) - 1, len(self.items_), self.settings_["penalty"]
        if not fits_in_memory(4 * min(users, items) ** 2):
            raise InputError(
                f"EASE needs {4 * min(users, items) ** 2 / 1e9:,.1f} GB several times over for {users:,} users and "
                f"{items:,} items, which is more than this machine can spare. Use ImplicitALS."
            )
        by_user = Rows(self.seen_starts_, self.seen_items_, self.seen_strengths_)
        by_item = by_user.transposed(items)
        if items <= users:
            self.learnt_starts_, self.learnt_items_ = self.seen_starts_[:0], self.seen_items_[:0]
            self.inverse_ = _inverse_gram(by_item, by_user, penalty)
            self.pivots_ = np.float32(penalty) * self.inverse_.diagonal()
            return
        self.learnt_starts_, self.learnt_items_ = self.seen_starts_, self.seen_items_
        self.inverse_ = _inverse_gram(by_user, by_item, penalty)
        X = self._learnt_matrix()
        explained = map_blocks(lambda block: X[block].multiply(self.inverse_[block] @ X).sum(axis=0), users, items)
        self.pivots_ = (1 - np.sum(explained, axis=0, dtype=float)).clip(1e-7).astype(np.float32)

    def _learnt_matrix(self) -> sparse.csr_array:
        parts = (np.ones(len(self.learnt_items_), np.float32), self.learnt_items_, self.learnt_starts_)
        return sparse.csr_array(parts, (len(self.inverse_), len(self.items_)))

    def _affinities(self, baskets: sparse.csr_array) -> np.ndarray:
        if len(self.learnt_starts_):
            X = self._learnt_matrix()
            overlaps = np.ascontiguousarray((X @ baskets.T.toarray()).T)
            affinities = (overlaps @ self.inverse_) @ X
            affinities /= self.pivots_
            own_weights = 1 / self.pivots_ - 1
        else:
            affinities = baskets @ self.inverse_
            affinities *= -np.float32(self.settings_["penalty"]) / self.pivots_
            own_weights = np.full(len(self.items_), -1, np.float32)
        # B has a zero diagonal: no item speaks for itself.
        rows = np.repeat(np.arange(baskets.shape[0]), np.diff(baskets.indptr))
        affinities[rows, baskets.indices] -= baskets.data * own_weights[baskets.indices]
        return affinities

    def _nearest(self, items: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """By partial correlation, −P_ij / √(P_ii P_jj)."""
        roots = np.sqrt(self.pivots_)
        alone = sparse.csr_array((1 / roots[items], items, np.arange(len(items) + 1)), (len(items), len(roots)))
        itself = np.arange(len(items))[:, None] + [0, 1]
        return top_of_blocks(lambda block: self._affinities(alone[block]) * roots, len(roots), n, itself, items)


def _inverse_gram(rows: Rows, columns: Rows, penalty: float) -> np.ndarray:
    """(AAᵀ + penalty I)⁻¹ for a matrix A of 0 and 1, given by rows and by columns, in the room of one result."""
    size = len(rows.starts) - 1
    gram = np.zeros((size, size), np.float32)
    parallel_map(
        lambda span: _count_overlaps(*rows[:2], *columns[:2], *span, gram), rows.even_spans(4 * thread_count())
    )
    gram.flat[:: size + 1] += np.float32(penalty)
    # LAPACK works in place on the transpose, whose upper triangle is our lower one.
    _, failed = lapack.spotrf(gram.T, overwrite_a=True, clean=False)
    if failed:
        raise InputError(f"penalty={penalty:g} is too small for items that nearly always go together. Raise it.")
    lapack.spotri(gram.T, overwrite_c=True)
    _mirror_lower_triangle(gram)
    return gram


@kernel()
def _count_overlaps(
    starts: np.ndarray,
    columns: np.ndarray,
    column_starts: np.ndarray,
    column_rows: np.ndarray,
    first: int,
    stop: int,
    gram: np.ndarray,
) -> None:
    for row in range(first, stop):
        counts = gram[row]
        for column in columns[starts[row] : starts[row + 1]]:
            for other in column_rows[column_starts[column] : column_starts[column + 1]]:
                counts[np.uint32(other)] += np.float32(1)


@kernel()
def _mirror_lower_triangle(matrix: np.ndarray) -> None:
    """In tiles, so that both the rows and the columns stay in cache."""
    for top in range(0, len(matrix), _TILE):
        for left in range(0, top + 1, _TILE):
            for row in range(top, min(top + _TILE, len(matrix))):
                for column in range(left, min(left + _TILE, row)):
                    matrix[column, row] = matrix[row, column]

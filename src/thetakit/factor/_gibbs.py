"""The parts of the Gibbs sampler around the vectors' own draws: their prior, and the summary of the chain."""

import numpy as np

from thetakit.factor._conditionals import Conditionals

_KEPT_DRAWS = 16
# The weight of the usual factor variance against the drawn vectors. Left free, on sparse data the variance creeps up
# to explain outlying ratings, and a longer chain predicts worse.
_BELIEF_SHARE = 0.15


class Prior:
    """One side's Gaussian prior: one variance for the factors, one for the bias, and a centre for each row.

    Learnt centres lie on a line in the log of the rating count, since rarely rated items are not like popular ones.
    """

    def __init__(self, side: Conditionals, variance: float, bias_variance: float, *, learnt: bool) -> None:
        self.side, self.learnt, self._usual = side, learnt, variance
        self.variances = np.array([variance] * side.rank + [bias_variance])
        self.centres = np.zeros_like(side.draws)
        activity = np.log1p(side.rows.counts)
        self._line = np.column_stack([np.ones(len(activity)), activity - activity.mean()]).astype(np.float32)
        self._line_weights = np.square(self._line, dtype=float).sum(axis=0)[:, None] + 1

    def draw(self, random: np.random.Generator) -> None:
        """Draw what is learnt from its normal-gamma posterior."""
        rank, draws = self.side.rank, self.side.draws
        slopes = (self._line.T @ draws)[:, : rank + 1] / self._line_weights
        squares = np.einsum("ij,ij->j", draws, draws)[: rank + 1] - (self._line_weights * slopes**2).sum(axis=0)
        squares = np.maximum(squares, 0)
        self.variances[rank] = (squares[rank] + 1) / random.chisquare(len(draws) + 1)
        if self.learnt:
            count = len(draws) * rank
            belief = _BELIEF_SHARE * count + 1
            self.variances[:rank] = (squares[:rank].sum() + belief * self._usual) / random.chisquare(count + belief)
        line = np.zeros((2, draws.shape[1]), np.float32)
        columns = slice(0 if self.learnt else rank, self.side.size)
        line[:, columns] = random.normal(slopes, np.sqrt(self.variances / self._line_weights))[:, columns]
        np.matmul(self._line, line, out=self.centres)

    def squared_distance(self) -> float:
        """Σ x² / variance over the side's means."""
        squares = np.square(self.side.means[:, : len(self.variances)], dtype=float).sum(axis=0)
        return float(squares @ (1 / self.variances))


class Posterior:
    """Posterior means of both sides, and a few draws for intervals.

    The likelihood does not change when P and Q turn together, so the chain drifts through rotations. Each sweep is
    turned back onto the running mean first; the product of the means then predicts as well as the mean of products.
    """

    def __init__(self, users: Conditionals, items: Conditionals, sweeps: int) -> None:
        self._sides, self._count = (users, items), 0
        self._sums = [np.zeros_like(side.means) for side in self._sides]
        self._activity = users.rows.counts.astype(np.float32)[:, None]
        self._turns_to_keep = np.linspace(0, sweeps - 1, _KEPT_DRAWS).round().tolist()
        self.kept = [np.empty((_KEPT_DRAWS, len(side.draws), side.rank + 1), np.float32) for side in self._sides]

    def add(self) -> None:
        users = self._sides[0]
        rotation = np.eye(users.means.shape[1], dtype=np.float32)
        overlap = ((users.means * self._activity).T @ self._sums[0])[: users.rank, : users.rank]
        if self._count and np.isfinite(overlap).all():
            left, _, right = np.linalg.svd(overlap)
            rotation[: users.rank, : users.rank] = left @ right
        for side, sums, kept in zip(self._sides, self._sums, self.kept, strict=True):
            # Conditional means have the draws' expectation and less noise.
            sums += side.means @ rotation
            if self._count in self._turns_to_keep:
                kept[self._turns_to_keep.index(self._count)] = side.draws[:, : side.rank + 1]
        self._count += 1

    def means(self) -> list[np.ndarray]:
        return [sums / self._count for sums in self._sums]

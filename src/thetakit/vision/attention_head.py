"""A head that attends to patch tokens, for evidence that lies in a small part of the picture.

Each of a few learnt queries takes a weighted mean of a picture's tokens T, and a linear layer reads those means:

    score = bias + Σ_q softmax(T query_q)ᵀ T values_q
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from thetakit.core.seeds import generator
from thetakit.core.threads import parallel_map, serial_blas
from thetakit.vision.problem import Problem, Task, losses_and_slopes

_QUERIES, _BATCH = 4, 16
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 4, 100, 500
# Of AdamW, for the queries, the values and the bias. Values that learn faster overfit before the queries have moved.
_RATES, _DECAYS = (4e-3, 1e-3, 1e-2), (2.0, 2.0, 0.0)
_FIRST_QUERY_SIZE = 0.02
# So many numbers in float32 stay in the processor's cache between the products that read them.
_NUMBERS_AT_ONCE = 350_000
_TOKENS_FOR_SCALE = 8192
# The final head is the mean of the folds' heads, if each has seen this share of the rows.
_SHARE_OF_A_GOOD_FOLD = 0.7


@dataclass(frozen=True, eq=False)
class AttentionHead:
    # Queries × width.
    queries: np.ndarray
    # Queries × width × outputs.
    values: np.ndarray
    # The mean token of the training pictures. Evidence is what a token adds to it.
    centre: np.ndarray

    def scores(self, tokens: np.ndarray) -> np.ndarray:
        """N × outputs, without the bias, from N × patches × width."""
        values = self.values.reshape(-1, self.values.shape[2])
        means = [_attended(part.astype(np.float32), self.queries)[1] for part in _in_parts(tokens, tokens)]
        return np.concatenate(means).reshape(len(tokens), -1).astype(float) @ values

    def evidence(self, tokens: np.ndarray) -> np.ndarray:
        """N × outputs × patches: what each patch adds to each score."""
        shares = _attended(tokens.astype(np.float32), self.queries)[0]
        return np.einsum("nqp,nqpo->nop", shares, (tokens - self.centre)[:, None] @ self.values)

    def mapped(self, matrix: np.ndarray) -> Self:
        """The head whose scores are this one's times `matrix`."""
        return type(self)(self.queries, self.values @ matrix, self.centre)

    @classmethod
    def sum_of(cls, heads: Sequence[Self]) -> Self:
        queries, values = np.vstack([head.queries for head in heads]), np.vstack([head.values for head in heads])
        return cls(queries, values, np.mean([head.centre for head in heads], axis=0))


@dataclass(frozen=True, eq=False)
class AttentionFit:
    head: AttentionHead
    bias: np.ndarray
    # N × outputs scores, each from a head that did not see the row. NaN where there are none.
    held_out: np.ndarray
    # The rows that each fold holds out, and the head and the bias that learnt without them.
    folds: Sequence[tuple[np.ndarray, AttentionHead, np.ndarray]]

    def out_of_fold(self, tokens: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The entries of `held_out` for those `rows`, from their tokens."""
        scores = np.full((len(rows), len(self.bias)), np.nan)
        for held, head, bias in self.folds:
            if (is_held := np.isin(rows, held)).any():
                scores[is_held] = head.scores(tokens[is_held]) + bias
        return scores


def fit_attention(tokens: np.ndarray, problem: Problem, rows: np.ndarray | None = None) -> AttentionFit:
    """`tokens` may be those of some sorted `rows` alone. No stopping point is chosen, so the folds stay unseen."""
    rows = np.arange(len(tokens)) if rows is None else rows
    flat = tokens.reshape(-1, tokens.shape[2])
    some = flat[generator(problem.seed, "tokens").integers(len(flat), size=_TOKENS_FOR_SCALE)].astype(np.float32)
    centre, spread = some.mean(axis=0), some.std(axis=0)
    spread += 1e-3 * spread.mean() + 1e-6
    sample, targets = problem.restricted_to(rows), problem.matrix[rows]
    folds = [(np.flatnonzero(np.isin(rows, train)), held) for train, held in problem.folds]
    folds = [(train, held) for train, held in folds if len(train)]
    trains = [train for train, _ in folds]
    if not any(len(train) >= _SHARE_OF_A_GOOD_FOLD * len(sample.rows) for train in trains):
        trains.append(sample.rows)

    def trained(number: int) -> tuple[AttentionHead, np.ndarray]:
        rng = generator(problem.seed, "attention", number)
        return _trained(tokens, centre, spread, sample, targets, trains[number], rng)

    with serial_blas():
        fits = parallel_map(trained, range(len(trains)))
    # Folds by time grow, and only the last ones have seen enough.
    most = max(map(len, trains))
    heads, biases = zip(*(it for it, train in zip(fits, trains, strict=True) if len(train) >= 0.9 * most), strict=True)
    fit = AttentionFit(
        AttentionHead.sum_of(heads).mapped(np.eye(problem.outputs) / len(heads)),
        np.mean(biases, axis=0),
        np.full(problem.matrix.shape, np.nan),
        [(held, *its) for (_, held), its in zip(folds, fits, strict=False)],
    )
    fit.held_out[rows] = fit.out_of_fold(tokens, rows)
    return fit


def gradients(
    task: Task, tokens: np.ndarray, targets: np.ndarray, weights: np.ndarray, parameters: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Of the weighted sum of the pictures' losses, by the queries, the values and the bias."""
    queries, values, bias = parameters
    shares, means = _attended(tokens, queries)
    means, values = means.reshape(len(tokens), -1), values.reshape(-1, len(bias))
    by_score = losses_and_slopes(task, means @ values + bias, targets)[1] * weights[:, None]
    by_share = (by_score @ values.T).reshape(len(tokens), *queries.shape) @ tokens.mT
    by_logit = shares * (by_share - (shares * by_share).sum(axis=2, keepdims=True))
    return [(by_logit @ tokens).sum(axis=0), (means.T @ by_score).reshape(*queries.shape, -1), by_score.sum(axis=0)]


def _trained(
    tokens: np.ndarray,
    centre: np.ndarray,
    spread: np.ndarray,
    problem: Problem,
    targets: np.ndarray,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> tuple[AttentionHead, np.ndarray]:
    """AdamW, on parameters for standardised tokens. Standardising the parameters instead spares passes over them."""
    width, outputs = tokens.shape[2], problem.outputs
    first_queries = _FIRST_QUERY_SIZE * rng.normal(size=(_QUERIES, width))
    first = (first_queries, np.zeros((_QUERIES, width, outputs)), _first_bias(problem, targets, rows))
    parameters = [array.astype(np.float32) for array in first]
    moments = [np.zeros((2, *array.shape), np.float32) for array in parameters]
    targets, weights = targets.astype(np.float32), problem.weights.astype(np.float32) / _BATCH

    def for_raw_tokens() -> list[np.ndarray]:
        queries, values, bias = parameters
        values = values / spread[:, None]
        return [queries / spread, values, bias - (centre @ values).sum(axis=0)]

    steps = int(np.clip(_EPOCHS * len(rows) // _BATCH, _FEWEST_STEPS, _MOST_STEPS))
    order = np.concatenate([rng.permutation(rows) for _ in range(steps * _BATCH // len(rows) + 1)])
    for step, batch in enumerate(order[: steps * _BATCH].reshape(steps, _BATCH), start=1):
        raw = for_raw_tokens()
        parts = [
            gradients(problem.task, tokens[some].astype(np.float32), targets[some], weights[some], raw)
            for some in _in_parts(batch, tokens)
        ]
        by_queries, by_values, by_bias = (sum(part[number] for part in parts) for number in range(3))
        slopes = (by_queries / spread, (by_values - np.outer(centre, by_bias)) / spread[:, None], by_bias)
        # Constant for half of the steps, and then down to zero.
        pace = min(1.0, 2 * (1 - step / (steps + 1)))
        for parameter, slope, (mean, square), rate, decay in zip(
            parameters, slopes, moments, _RATES, _DECAYS, strict=True
        ):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
            parameter -= pace * rate * (direction + decay * parameter)
    queries, values, bias = for_raw_tokens()
    return AttentionHead(queries, values, centre), bias


def _first_bias(problem: Problem, targets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The best scores for a head that sees nothing, which so few steps could not reach for a rare class."""
    mean = (problem.weights[rows] @ targets[rows] + (problem.task != "number") / 2) / (problem.weights[rows].sum() + 1)
    if problem.task == "number":
        return mean
    return np.log(mean / (1 - mean) if problem.task == "labels" else mean)


def _attended(tokens: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each query's share for each patch, and its mean token: N × queries × patches, and N × queries × width."""
    shares = np.ascontiguousarray((tokens @ queries.T).mT)
    shares -= shares.max(axis=2, keepdims=True)
    # Without a floor, tiny shares become subnormal numbers, on which the products are many times slower.
    np.exp(np.maximum(shares, -30, out=shares), out=shares)
    shares /= shares.sum(axis=2, keepdims=True)
    return shares, shares @ tokens


def _in_parts(pictures: np.ndarray, tokens: np.ndarray) -> Iterator[np.ndarray]:
    """A few of `pictures` at a time, as many as the size of their `tokens` allows."""
    size = max(1, _NUMBERS_AT_ONCE // tokens[0].size)
    return (pictures[start : start + size] for start in range(0, len(pictures), size))

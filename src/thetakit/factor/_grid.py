"""Stochastic gradient descent for matrix factorisation, over a grid of user blocks and item blocks.

Cells on one diagonal of the grid share no user and no item, so they can run in any order or side by side with the
same result. Within a cell the users stream past in order while the block's item vectors stay in cache.
"""

from typing import NamedTuple

import numpy as np

from thetakit.core.jit import kernel
from thetakit.core.threads import parallel_map, spans, thread_count
from thetakit.factor._rows import Rows
from thetakit.factor._simd import LANES, load, splat, store, total

# What is kept beside each vector: its bias, the bias's penalty a rating, and the sum that shortens its step.
BIAS, BIAS_PENALTY, SQUARES = range(3)
_RATING = np.dtype([("user", np.uint32), ("item", np.uint32), ("value", np.float32)])
_BLOCK_BYTES = 256 * 1024
_FEWEST_BLOCKS, _MOST_BLOCKS = 16, 64
_RATINGS_WORTH_THREADS = 400_000


class Side(NamedTuple):
    """The users' or the items' parameters."""

    vectors: np.ndarray
    scalars: np.ndarray


def deal_items(counts: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Each item's block and its slot. Blocks are equally busy, and a block's slots are neighbours in memory."""
    blocks = int(np.clip(len(counts) * rank * 4 // _BLOCK_BYTES, _FEWEST_BLOCKS, _MOST_BLOCKS))
    lap, seat = np.divmod(_places(-counts), blocks)
    block = np.where(lap % 2, blocks - 1 - seat, seat).astype(np.uint8)
    return block, _places(block)


def _places(keys: np.ndarray) -> np.ndarray:
    places = np.empty(len(keys), np.int32)
    places[np.argsort(keys, kind="stable")] = np.arange(len(keys))
    return places


class Grid:
    """The ratings where `keep` holds, sorted into cells."""

    def __init__(self, by_user: Rows, keep: np.ndarray, item_block: np.ndarray, item_slot: np.ndarray) -> None:
        self.blocks = int(item_block.max()) + 1
        self.ratings = np.empty(len(keep), _RATING)
        self.bounds = np.array(
            parallel_map(
                lambda users: _fill_cells(*by_user, keep, *users, item_block, item_slot, self.blocks, self.ratings),
                by_user.even_spans(self.blocks),
            )
        )

    def epoch(self, users: Side, items: Side, settings: tuple[float, ...], random: np.random.Generator) -> float:
        """One step for each rating; returns the sum of squared errors met on the way."""
        errors = np.zeros((self.blocks, self.blocks))
        partners = random.permutation(self.blocks)
        shares = spans(self.blocks, thread_count() if len(self.ratings) >= _RATINGS_WORTH_THREADS else 1)
        numbers = np.array(settings, np.float32)

        def run(task: tuple[int, int, int]) -> None:
            shift, first, stop = task
            item_blocks = np.roll(partners, shift)
            _descend(self.ratings, self.bounds, item_blocks, first, stop, *users, *items, numbers, errors)

        for shift in random.permutation(self.blocks):
            parallel_map(run, [(shift, *share) for share in shares])
        return float(errors.sum())


@kernel()
def _fill_cells(
    starts: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,
    keep: np.ndarray,
    first_user: int,
    stop_user: int,
    item_block: np.ndarray,
    item_slot: np.ndarray,
    blocks: int,
    ratings: np.ndarray,
) -> np.ndarray:
    """Sort one block of users by item block, and return where its cells begin and end."""
    bounds = np.zeros(blocks + 1, np.int64)
    bounds[0] = starts[first_user]
    for entry in range(starts[first_user], starts[stop_user]):
        bounds[item_block[items[entry]] + 1] += keep[entry]
    for block in range(blocks):
        bounds[block + 1] += bounds[block]
    free = bounds.copy()
    for user in range(first_user, stop_user):
        for entry in range(starts[user], starts[user + 1]):
            if keep[entry]:
                block = item_block[items[entry]]
                rating = ratings[free[block]]
                rating.user, rating.item, rating.value = user, item_slot[items[entry]], values[entry]
                free[block] += 1
    return bounds


@kernel(fastmath=True)
def _descend(
    ratings: np.ndarray,
    bounds: np.ndarray,
    item_blocks: np.ndarray,
    first_block: int,
    stop_block: int,
    P: np.ndarray,
    user_scalars: np.ndarray,
    Q: np.ndarray,
    item_scalars: np.ndarray,
    settings: np.ndarray,
    errors: np.ndarray,
) -> None:
    """With e = p·q + b + c − r: p ← p − η(e q + λ p), b ← b − η(e + λ_b b), and likewise q and c.

    η = rate / √(1 + slowing · Σe²), summed over the vector's own past ratings, as in AdaGrad.

    Each turn measures one rating's error while it takes the step of the one before, so that the processor never waits
    for a dot product. Turns alternate between the cell's halves, so the two seldom share a vector.
    """
    rate, bias_share, penalty, slowing = settings[0], settings[1], settings[2], settings[3]
    one = np.float32(1)
    for block in range(first_block, stop_block):
        first, stop = bounds[block, item_blocks[block]], bounds[block, item_blocks[block] + 1]
        if first == stop:
            continue
        half = (stop - first + 1) // 2
        user, item = ratings[first].user, ratings[first].item
        error = user_step = item_step = squares = np.float32(0)
        for turn in range(stop - first + 1):
            place = min(turn, stop - first - 1)
            coming = ratings[np.uint64(first + (place >> 1) + (place & 1) * half)]
            next_user, next_item = coming.user, coming.item
            keep_p, pull_p = splat(one - user_step * penalty), splat(user_step * error)
            keep_q, pull_q = splat(one - item_step * penalty), splat(item_step * error)
            products = splat(0)
            for lane in range(0, P.shape[1], LANES):
                products = products + load(P, next_user, lane) * load(Q, next_item, lane)
                p, q = load(P, user, lane), load(Q, item, lane)
                store(P, user, lane, keep_p * p - pull_p * q)
                store(Q, item, lane, keep_q * q - pull_q * p)
            _step_bias(user_scalars, user, error, bias_share * user_step, slowing)
            _step_bias(item_scalars, item, error, bias_share * item_step, slowing)
            squares += error * error

            user, item = next_user, next_item
            error = total(products) + (user_scalars[user, BIAS] + item_scalars[item, BIAS] - coming.value)
            user_step = rate / np.sqrt(user_scalars[user, SQUARES])
            item_step = rate / np.sqrt(item_scalars[item, SQUARES])
        errors[block, item_blocks[block]] = squares


@kernel(fastmath=True, inline=True)
def _step_bias(scalars: np.ndarray, row: int, error: float, step: float, slowing: float) -> None:
    scalars[row, BIAS] -= step * (error + scalars[row, BIAS_PENALTY] * scalars[row, BIAS])
    scalars[row, SQUARES] += slowing * error * error

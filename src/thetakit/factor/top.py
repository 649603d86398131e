"""The best few items for each of many queries, in bounded memory."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from thetakit.core.jit import kernel
from thetakit.core.threads import parallel_map, serial_blas
from thetakit.factor._simd import LANES, any_above, load, padded, splat

# Scores held at a time by one thread.
_BLOCK_SCORES = 1 << 21
_FEWEST_ROWS, _MOST_ROWS = 8, 256

Result = TypeVar("Result")


def map_blocks(function: Callable[[slice], Result], rows: int, columns: int) -> list[Result]:
    """`function` over blocks of rows, side by side. A block's scores for `columns` items take little memory."""
    step = int(np.clip(_BLOCK_SCORES // columns, _FEWEST_ROWS, _MOST_ROWS))
    with serial_blas():
        return parallel_map(function, [slice(first, min(first + step, rows)) for first in range(0, rows, step)])


def top_items(
    queries: np.ndarray,
    items: np.ndarray,
    offsets: np.ndarray,
    n: int,
    barred_spans: np.ndarray,
    barred: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and values of the `n` largest of queries @ items.T + offsets in each row; ties go to the earlier item.

    Row r may not have the items barred[barred_spans[r, 0] : barred_spans[r, 1]]. Short rows end in -1.
    """
    columns = padded(items.shape[1], len(items))
    columns[:, : len(items)] = items.T
    return top_of_blocks(lambda block: queries[block] @ columns, len(items), n, barred_spans, barred, offsets)


def top_of_blocks(
    scores: Callable[[slice], np.ndarray],
    item_count: int,
    n: int,
    barred_spans: np.ndarray,
    barred: np.ndarray,
    offsets: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """`top_items` for any scores. `scores` makes a new float32 array for a block of rows, which is written over."""
    lane_offsets = padded(1, item_count)
    lane_offsets[0, :item_count], lane_offsets[0, item_count:] = offsets, -np.inf
    shape = (len(barred_spans), min(n, item_count))
    found, values = np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)

    def run(rows: slice) -> None:
        _select(np.ascontiguousarray(scores(rows)), lane_offsets, barred_spans[rows], barred, found[rows], values[rows])

    map_blocks(run, len(found), item_count)
    return found, values


@kernel()
def _select(
    scores: np.ndarray,
    offsets: np.ndarray,
    barred_spans: np.ndarray,
    barred: np.ndarray,
    found: np.ndarray,
    values: np.ndarray,
) -> None:
    """A heap a row with its worst entry on top; nearly every group of lanes falls short of that and is skipped."""
    n, width = found.shape[1], scores.shape[1]
    for row in range(len(scores)):
        for entry in range(barred_spans[row, 0], barred_spans[row, 1]):
            scores[row, barred[entry]] = -np.inf
        heap_items, heap = found[row], values[row]
        worst = splat(heap[0])
        for at in range(0, width, LANES):
            # A last group that does not fill the lanes is looked at one by one.
            if at + LANES > width or any_above(load(scores, row, at) + load(offsets, 0, at), worst):
                for item in range(at, min(at + LANES, width)):
                    score = scores[row, item] + offsets[0, item]
                    if score > heap[0]:
                        _replace_top(heap_items, heap, n, item, score)
                worst = splat(heap[0])
        for size in range(n - 1, 0, -1):
            last_item, last = heap_items[size], heap[size]
            heap_items[size], heap[size] = heap_items[0], heap[0]
            _replace_top(heap_items, heap, size, last_item, last)


@kernel(inline=True)
def _replace_top(items: np.ndarray, heap: np.ndarray, size: int, item: int, score: float) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and (heap[child + 1], -items[child + 1]) < (heap[child], -items[child]):
            child += 1
        if (score, -item) <= (heap[child], -items[child]):
            break
        items[place], heap[place] = items[child], heap[child]
        place = child
    items[place], heap[place] = item, score

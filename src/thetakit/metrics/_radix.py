"""A radix sort of millions of scores, apart by class and best first.

`np.sort` is quick only on the processors for which NumPy has a vectorised sort, and it uses one core. Here one pass
deals the scores into buckets by their class and leading bits, and each bucket is then sorted while it is in cache.
"""

import numpy as np

from thetakit.core.jit import kernel
from thetakit.core.threads import parallel_map, spans, thread_count

_LEADING_BITS = 16
_BUCKETS_A_CLASS = 1 << _LEADING_BITS
# A range of up to 2^16 keys is dealt into about as many buckets. A longer one would miss the cache, so it gets few.
_MOST_BITS, _BITS_OUT_OF_CACHE = 16, 8
_LEFT_TO_INSERTION = 24
# Each thread counts into a table of its own, of a megabyte.
_SCORES_A_THREAD = 1 << 19


def sorted_keys_by_class(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.sort(-scores)` of the positives and of the negatives, for contiguous float32 or float64 without NaN."""
    bits, width = scores.view(f"u{scores.itemsize}"), np.uint64(8 * scores.itemsize)
    parts = [slice(*span) for span in spans(len(bits), min(thread_count(), len(bits) // _SCORES_A_THREAD))]
    counts = np.array(parallel_map(lambda part: _count(positive[part], bits[part], width), parts))
    edges = np.concatenate([[0], counts.sum(axis=0).cumsum()])
    places = edges[:-1] + counts.cumsum(axis=0) - counts
    keys = np.empty_like(bits)
    parallel_map(lambda at: _deal(positive[parts[at]], bits[parts[at]], width, places[at], keys), range(len(parts)))
    cuts = np.unique([0, *edges.searchsorted(np.linspace(0, len(keys), 4 * len(parts) + 1)[1:])])
    parallel_map(lambda at: _sort_buckets(keys, edges[cuts[at] : cuts[at + 1] + 1], width), range(len(cuts) - 1))
    negatives, positives = np.split(keys.view(scores.dtype), [edges[_BUCKETS_A_CLASS]])
    return positives, negatives


@kernel(inline=True)
def _key(bits: np.uint64, width: np.uint64) -> np.uint64:
    """A whole number that falls as the float with these bits rises."""
    one = np.uint64(1)
    magnitude = (one << (width - one)) - one
    return bits ^ (magnitude & ((bits >> (width - one)) - one))


@kernel(inline=True)
def _bucket(positive: bool, key: np.uint64, width: np.uint64) -> np.uint64:
    return np.uint64(positive) << np.uint64(_LEADING_BITS) | key >> (width - np.uint64(_LEADING_BITS))


@kernel()
def _count(positive: np.ndarray, bits: np.ndarray, width: np.uint64) -> np.ndarray:
    counts = np.zeros(2 * _BUCKETS_A_CLASS, np.int64)
    for row in range(len(bits)):
        counts[_bucket(positive[row], _key(np.uint64(bits[row]), width), width)] += 1
    return counts


@kernel()
def _deal(positive: np.ndarray, bits: np.ndarray, width: np.uint64, places: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(bits)):
        key = _key(np.uint64(bits[row]), width)
        bucket = _bucket(positive[row], key, width)
        keys[np.uint64(places[bucket])] = key
        places[bucket] += 1


@kernel()
def _sort_buckets(keys: np.ndarray, edges: np.ndarray, width: np.uint64) -> None:
    """Sort the keys between each two edges, and turn them into the bits of the negated scores."""
    longest = 0
    for bucket in range(len(edges) - 1):
        longest = max(longest, edges[bucket + 1] - edges[bucket])
    spare, places = np.empty(longest, keys.dtype), np.empty(1 << _MOST_BITS, np.int64)
    sign = np.uint64(1) << (width - np.uint64(1))
    for bucket in range(len(edges) - 1):
        waiting = [(edges[bucket], edges[bucket + 1])]
        while waiting:
            start, stop = waiting.pop()
            if stop - start > _LEFT_TO_INSERTION:
                begin = start
                for end in _split(keys[start:stop], spare, places):
                    if start + end - begin > _LEFT_TO_INSERTION:
                        waiting.append((begin, start + end))
                    begin = start + end
        own = keys[edges[bucket] : edges[bucket + 1]]
        _insertion_sort(own)
        for at in range(len(own)):
            own[at] = _key(np.uint64(own[at]), width) ^ sign


@kernel()
def _split(keys: np.ndarray, spare: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Order `keys` by the leading bits in which they differ. Returns where the buckets end, unless all are equal."""
    low = high = np.uint64(keys[0])
    for at in range(len(keys)):
        low, high = min(low, np.uint64(keys[at])), max(high, np.uint64(keys[at]))
    if low == high:
        return places[:0]
    most = np.uint64(len(keys) if len(keys) <= 1 << _MOST_BITS else 1 << _BITS_OUT_OF_CACHE)
    shift = np.uint64(0)
    while (high - low) >> shift >= most:
        shift += np.uint64(1)
    ends = places[: np.int64((high - low) >> shift) + 1]
    ends[:] = 0
    for at in range(len(keys)):
        spare[at] = keys[at]
        ends[(keys[at] - low) >> shift] += 1
    total = 0
    for bucket in range(len(ends)):
        ends[bucket], total = total, total + ends[bucket]
    for at in range(len(keys)):
        digit = (spare[at] - low) >> shift
        keys[np.uint64(ends[digit])] = spare[at]
        ends[digit] += 1
    return ends


@kernel()
def _insertion_sort(keys: np.ndarray) -> None:
    """Quick here, since no key is far from its place."""
    one = np.uint64(1)
    for at in range(1, len(keys)):
        key, place = keys[at], np.uint64(at)
        while place and keys[place - one] > key:
            keys[place] = keys[place - one]
            place -= one
        keys[place] = key

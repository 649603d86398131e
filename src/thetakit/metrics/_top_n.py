"""How good ranked lists of items are. A user with no relevant item is left out of the mean."""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from itertools import islice

import numpy as np

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.metrics._statistic import Mean


def recall_at_k(
    relevant: Sequence[Iterable[Hashable]], recommended: Sequence[Iterable[Hashable]], *, k: int = 10
) -> float:
    """The share of a user's relevant items that are among the first `k` recommended, averaged over users."""
    return list_statistics(relevant, recommended, k)["recall"].reported()


def ndcg_at_k(
    relevant: Sequence[Iterable[Hashable]], recommended: Sequence[Iterable[Hashable]], *, k: int = 10
) -> float:
    """Σ 1/log₂(rank + 1) over the relevant items among the first `k`, as a share of the best list's; the mean."""
    return list_statistics(relevant, recommended, k)["ndcg"].reported()


def list_statistics(
    relevant: Sequence[Iterable[Hashable]], recommended: Sequence[Iterable[Hashable]], k: int
) -> dict[str, Mean]:
    check_number("k", k, at_least=1, whole=True)
    if len(relevant) != len(recommended):
        raise InputError(f"There are {len(relevant):,} sets of relevant items but {len(recommended):,} lists.")
    recalls, gains = [], []
    for user, (wanted, ranked) in enumerate(zip(map(set, relevant), recommended, strict=True)):
        top = list(islice(ranked, k))
        if len(set(top)) < len(top):
            raise InputError(f"The list at position {user} names an item twice. Remove the repeat.")
        if wanted:
            ranks = [rank for rank, item in enumerate(top, start=1) if item in wanted]
            recalls.append(len(ranks) / len(wanted))
            gains.append(_gain(ranks) / _best_gain(min(len(wanted), k)))
    statistics = {}
    for name, terms in (("recall", recalls), ("ndcg", gains)):
        statistics[name] = Mean(f"{name}_at_{k}", np.array(terms or [np.nan]), None)
        if not terms:
            statistics[name].reason = "undefined because no user has a relevant item"
    return statistics


@cache
def _best_gain(hits: int) -> float:
    return _gain(range(1, hits + 1))


def _gain(ranks: Iterable[int]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)

"""AUC, average precision and the break-even point of one class or of many, with their sampling error."""

import numpy as np
from numpy.typing import ArrayLike

from thetakit.core.errors import InputError, unknown_name
from thetakit.core.seeds import generator
from thetakit.core.threads import parallel_map, spans, thread_count
from thetakit.metrics import _checks
from thetakit.metrics._labels import Label, column_codes, is_positive, positive_code
from thetakit.metrics._ranking import Ranking
from thetakit.metrics._sampling import Sampling, effective_groups, poisson_draws
from thetakit.metrics._statistic import Statistic, averaged, effective_size, ratio, spread, undefined_for, wilson

_AVERAGES = ("macro", "micro", "weighted", None)
# Weights that the bootstrap draws at a time, to stay in cache, and in all unless told otherwise.
_DRAWS_AT_ONCE = 1 << 18
_DRAWS_AFFORDED = 10_000_000
_FEWEST_POSITIVES_UNBIASED, _DRAWS_FOR_BIAS = 30, 20_000


class Area(Statistic):
    """`truth` is a boolean vector beside a vector of scores, or an N×C boolean matrix beside N×C scores."""

    def __init__(
        self,
        name: str,
        truth: np.ndarray,
        scores: np.ndarray,
        weights: np.ndarray | None,
        classes: list[Label] | None = None,
        average: str | None = "macro",
    ) -> None:
        self.name, self.average, self.rows = name, average, len(truth)
        # Pooling makes one ranking in which a row occurs once a class.
        self.copies = truth[0].size if average == "micro" else 1
        self.truth, self.scores = (array.reshape(self.rows * self.copies, -1) for array in (truth, scores))
        self.weights = None if weights is None else np.repeat(weights, self.copies)
        self.columns = range(self.truth.shape[1])
        self.values, self.support = np.array(parallel_map(self._measure, self.columns)).T
        self.value = averaged(self.values, self.support, average)
        if average is not None:
            self.value = float(self.value)
        if classes and len(self.columns) > 1:
            self.reason = undefined_for(classes, self.values, "it is true of no sample, or of all", average)
        elif np.isnan(self.value).any():
            self.reason = f"undefined because no sample is {'negative' if self.support[0] else 'positive'}"

    def column(self, code: int) -> "Area":
        return Area(self.name, self.truth[:, code], self.scores[:, code], self.weights)

    def ranking(self, column: int, keep_rows: bool = False) -> Ranking:
        truth, scores = (np.ascontiguousarray(array[:, column]) for array in (self.truth, self.scores))
        return Ranking.of(truth, scores, self.weights, keep_rows)

    def _group_mass(self, sampling: Sampling) -> np.ndarray:
        """That of the positives; for AUC, of whichever side lies in fewer groups."""
        groups = np.repeat(sampling.units(self.rows), self.copies)
        weights = np.ones(len(groups)) if self.weights is None else self.weights
        positives, negatives = (np.bincount(groups, weights * mask.any(axis=1)) for mask in (self.truth, ~self.truth))
        if self.name == "roc_auc" and effective_groups(negatives) < effective_groups(positives):
            return negatives
        return positives

    def _bounds_of_rows(self, sampling: Sampling) -> tuple[float, float]:
        weights = np.ones(len(self.truth)) if self.weights is None else self.weights
        sizes = [effective_size(weights[mask.any(axis=1)]) for mask in (self.truth, ~self.truth)]
        self.trials = min(self.rows, *(sizes if self.name == "roc_auc" else sizes[:1]))
        if self.trials < 1.5:  # A lone sample shows no spread.
            return wilson(self.value, self.trials, sampling.z)
        low, high = super()._bounds_of_rows(sampling)
        # A ranking with one slip shows next to no spread. So large a share of guesses could well have gone unseen.
        unseen = (1 - wilson(1.0, self.trials, sampling.z)[0]) / 2
        return min(low, self.value - unseen * (self.value - 0.5 * (self.name == "roc_auc"))), high

    def bounds(self, sampling: Sampling) -> tuple[float, float]:
        low, high = super().bounds(sampling)
        if self.name != "average_precision":
            return low, high
        # The bias is itself uncertain, so the upper end moves by only half of it, in log odds.
        factor = self._inflation_of_odds(sampling.seed)
        return low / (low + factor * (1 - low)), max(high / (high + factor**0.5 * (1 - high)), self.value)

    def _inflation_of_odds(self, seed: int) -> float:
        """How many times higher the odds of average precision come out on so few positives than on very many.

        Each positive counts itself among the hits above it. The effect is simulated on the scores of all classes
        pooled, since one class has too few.
        """
        counts = self.truth.sum(axis=0)
        counts = counts[(counts > 0) & (counts < len(self.truth))]
        sizes, classes = np.unique(counts[counts < _FEWEST_POSITIVES_UNBIASED], return_counts=True)
        if not len(sizes):
            return 1.0
        pooled = Ranking.of(self.truth.ravel(), self.scores.ravel(), None, keep_rows=False)
        places, rng = pooled.places(), generator(seed, "bias")
        recall = (places.positives_ahead + places.positives_through) / 2 / len(pooled.positives.keys)
        false_alarms = (places.negatives_through + 0.5) / (len(pooled.negatives.keys) + 1)
        on_few, on_many = [], []
        for size in sizes:
            negatives = len(self.truth) - size
            on_many.append(np.mean(size * recall / (size * recall + negatives * false_alarms)))
            drawn = np.sort(rng.integers(len(recall), size=(_DRAWS_FOR_BIAS // size + 1, size)))
            hits = np.arange(1, size + 1)
            false = rng.binomial(negatives, false_alarms[drawn])
            on_few.append(np.mean(hits / (hits + false)))
        few, many = np.average([on_few, on_many], axis=1, weights=classes)
        factor = few * (1 - many) / max(many * (1 - few), 1e-9)
        return max(factor, 1) ** (classes.sum() / len(counts))

    def deviations(self, sampling: Sampling) -> np.ndarray:
        if self.name == "break_even_point":
            return spread(self._bootstrap(sampling.count(_DRAWS_AFFORDED / self.truth.size), sampling, by_row=True))
        shares = np.where(np.isnan(self.values), 0, self.support if self.average == "weighted" else 1)

        def summed(span: tuple[int, int]) -> np.ndarray:
            total = np.zeros(len(self.truth))
            for column in filter(shares.__getitem__, range(*span)):
                total += shares[column] * self.ranking(column, True).influence(self.name, len(total))
            return total

        influence = sum(parallel_map(summed, spans(len(self.columns), thread_count())))
        if self.average == "weighted":  # A row also moves the weight of its own classes.
            pull = self.truth @ np.nan_to_num(self.values - self.value)
            influence = influence + (pull if self.weights is None else pull * self.weights)
        if len(lone := np.flatnonzero((self.truth.sum(axis=0) == 1) & (shares > 0))) and self.average == "macro":
            # A class with one sample shows no spread of its own. How far it lies from the others stands in.
            rows = self.truth[:, lone].argmax(axis=0)
            influence = influence + np.bincount(rows, self.values[lone] - self.value, len(self.truth))
        by_row = np.reshape(influence, (self.rows, -1)).sum(axis=1) / shares.sum()
        if not sampling.grouped:
            return by_row
        return sampling.by_group(by_row, None if self.weights is None else self.weights[:: self.copies])

    def resampled(self, sampling: Sampling) -> np.ndarray:
        return self._bootstrap(sampling.count(), sampling, by_row=sampling.grouped or self.truth.size > self.rows)

    def _measure(self, column: int) -> tuple[float, float]:
        ranking = self.ranking(column)
        return ranking.value(self.name), ranking.positives.total[0]

    def _bootstrap(self, replicates: int, sampling: Sampling, by_row: bool) -> np.ndarray:
        """Replicates reweigh the sorted samples, so nothing is sorted again."""
        batches = spans(replicates, replicates * len(self.truth) // _DRAWS_AT_ONCE)
        units = sampling.units(self.rows)
        unit_count = int(units.max()) + 1

        def resample(column: int) -> np.ndarray:
            ranking = self.ranking(column, by_row)
            places, positives, negatives = ranking.places(), ranking.positives, ranking.negatives
            units_by_side = [units[side.rows // self.copies] for side in (positives, negatives)] if by_row else []

            def batch(span: tuple[int, int]) -> np.ndarray:
                draws = poisson_draws(generator(sampling.seed, "bootstrap", span[0]), span[1] - span[0], unit_count)
                if by_row:
                    own, others = (draws.take(side, axis=1) for side in units_by_side)
                else:  # With nothing to line up with, any draw can go to any sample.
                    own, others = draws[:, : len(positives.keys)], draws[:, self.rows - len(negatives.keys) :]
                replica = Ranking(positives.reweighted(own), negatives.reweighted(others))
                support = replica.positives.total[:, 0]
                return np.stack([ratio(replica.credit_sum(self.name, places), support), support])

            return np.hstack(parallel_map(batch, batches))

        defined = np.flatnonzero(~np.isnan(self.values)).tolist()
        values, support = np.stack([resample(column) for column in defined], axis=-1)
        return averaged(values, support, self.average)


def area(
    name: str,
    y: ArrayLike,
    scores: ArrayLike,
    average: str | None = "macro",
    positive: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Area:
    if average not in _AVERAGES:
        raise unknown_name("average", average, _AVERAGES)
    truth, scores, classes = against_the_rest(y, scores, positive, labels)
    weights = _checks.weights(sample_weight, len(truth))
    return Area(name, truth, scores, weights, classes, average if truth.ndim == 2 else "macro")


def against_the_rest(
    y: ArrayLike, scores: ArrayLike, positive: object, labels: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, list[Label]]:
    """Booleans and scores of one shape, and the classes: vectors for one class, or a column a class."""
    truth, scores = _checks.paired(y, scores, "scores")
    scores = _checks.numbers(scores, "scores", infinite=True)
    if truth.ndim == 2:
        _checks.same_shape(truth, scores, "scores")
        truth = _checks.indicators(truth, "y")
        classes, _ = column_codes(np.arange(1) if labels is None else np.asarray(labels), scores.shape[1], labels, "y")
    elif scores.ndim == 2:
        classes, codes = column_codes(truth, scores.shape[1], labels, "scores")
        truth = codes[:, None] == np.arange(len(classes))
    elif labels is not None:
        raise InputError("labels= names the columns of a matrix of scores. For one score a sample, give positive=.")
    else:
        return is_positive(truth, positive), scores, []
    if positive is None:
        return truth, scores, classes
    code = positive_code(classes, positive)
    return truth[:, code], scores[:, code], classes

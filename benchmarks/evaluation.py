"""Ranking metrics and their bootstrap beside scikit-learn, and the duplicate search beside a fit."""

import tracemalloc

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.harness import image_set, peer, show, timed
from thetakit import metrics


def _scores(count: int) -> tuple[np.ndarray, np.ndarray]:
    """One byte a label and distinct double-precision scores: the smallest input, and the most to sort."""
    rng = np.random.default_rng(0)
    truth = rng.random(count) < 0.3
    return truth, rng.normal(size=count) + truth


def areas(count: int = 10_000_000) -> None:
    truth, scores = _scores(count)

    def both() -> tuple[float, float]:
        return metrics.roc_auc(truth, scores), metrics.average_precision(truth, scores)

    ours, found = timed(both, repeats=5)
    theirs, expected = timed(lambda: (roc_auc_score(truth, scores), average_precision_score(truth, scores)))
    gap = np.abs(np.subtract(found, expected)).max()
    work = f"AUC and average precision of {count:,} scores"
    measured = (
        f"{ours:.2f} s against {theirs:.1f} s for {peer('scikit-learn')}, {theirs / ours:.1f}×, equal to {gap:.0e}"
    )
    show(work, measured, "15× faster", theirs / ours >= 15 and gap < 1e-12)

    tracemalloc.start()
    both()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    size = truth.nbytes + scores.nbytes
    measured = f"{(size + peak) / 1e6:.0f} MB with the input's {size / 1e6:.0f} MB, {1 + peak / size:.2f}×"
    show(f"{work}, peak memory", measured, "at most 3× the input", size + peak <= 3 * size)


def bootstrap(count: int = 100_000, replicates: int = 1000) -> None:
    truth, scores = _scores(count)

    def loop() -> np.ndarray:
        rng = np.random.default_rng(0)
        draws = (rng.integers(count, size=count) for _ in range(replicates))
        return np.quantile([roc_auc_score(truth[rows], scores[rows]) for rows in draws], [0.025, 0.975])

    ours, found = timed(
        lambda: metrics.interval("roc_auc", truth, scores, method="bootstrap", replicates=replicates), 5
    )
    theirs, expected = timed(loop)
    agree = np.abs(found - expected).max() < 0.1 * np.ptp(expected)
    measured = (
        f"{ours:.2f} s ({found[0]:.4f} to {found[1]:.4f}) against {theirs:.1f} s ({expected[0]:.4f} to "
        f"{expected[1]:.4f}) for a {peer('scikit-learn')} loop, {theirs / ours:.0f}×"
    )
    show(f"{replicates:,} bootstrap AUCs of {count:,} scores", measured, "50× faster", theirs / ours >= 50 and agree)


def duplicates() -> None:
    from thetakit.data.duplicates import image_copies
    from thetakit.linear import HingeClassifier

    train, test = image_set("cifar10")
    pixels = np.concatenate([train.inputs, test.inputs])
    fit, _ = timed(lambda: HingeClassifier(random_state=0).fit(train.inputs, train.y), repeats=3)
    search, groups = timed(lambda: image_copies(pixels), repeats=3)
    leaked = np.isin(groups[len(train) :], groups[: len(train)]).sum()
    measured = (
        f"{search:.2f} s against {fit:.2f} s for one hinge fit, {search / fit:.1f} fits; "
        f"{len(groups) - groups.max() - 1} copies, {leaked} test images with one in training"
    )
    show(f"Duplicate search over CIFAR-10's {len(pixels):,} images", measured, "under 5 fits", search < 5 * fit)


BENCHMARKS = [areas, bootstrap, duplicates]

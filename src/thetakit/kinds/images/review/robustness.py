"""Accuracy as pictures are changed in the ways that make vision hard, and what to do about it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from thetakit.core.progress import progress
from thetakit.core.threads import spans
from thetakit.data.fingerprint import sample_digests
from thetakit.data.split import Splitter
from thetakit.evaluation.comparison import paired_test
from thetakit.kinds.images.review.record import Accuracy, ChangeResult, Level, Robustness
from thetakit.metrics.statistics import Sampling, Share
from thetakit.vision.corruptions import CHANGES

STRENGTHS = ("mild", "medium", "strong")
# A model breaks where it loses more than this share of its lead over the baseline, and by more than chance.
_BREAKING_LOSS = 0.25
_MOST_PICTURES = 500
# Fewer pictures are only a glimpse, which points at no more than the worst.
FEWEST_TO_JUDGE = 20
_FEWEST_TO_REASSURE = 50
_CHUNK_VALUES = 1 << 24


@dataclass(frozen=True)
class ChangedPicture:
    """One picture as it is and at each strength of a change, with what the model said of each."""

    row: int
    pixels: np.ndarray
    predicted: np.ndarray


def sample(truth: np.ndarray, passes: float, seed: int) -> np.ndarray:
    """Rows in the classes' proportions that take about `passes` predictions. None at all if too few to tell by."""
    affordable = int(min(passes / len(CHANGES) / len(STRENGTHS), _MOST_PICTURES))
    count = min(affordable, len(truth))
    if affordable < min(len(truth), _FEWEST_TO_REASSURE) or count < FEWEST_TO_JUDGE:
        return np.empty(0, int)
    return Splitter.of_rows(len(truth), seed, _class_codes(truth)).sample(np.arange(len(truth)), count)


def measure(
    predict: Callable[[np.ndarray], np.ndarray],
    pixels: np.ndarray,
    truth: np.ndarray,
    predicted: np.ndarray,
    seed: int = 0,
    groups: np.ndarray | None = None,
) -> tuple[Robustness, list[ChangedPicture]]:
    """The accuracy under each change, and an example of each. `predicted` is for the pictures as they are."""
    sampling, unchanged = Sampling(seed=seed, groups=groups), _accuracy(truth, predicted)
    baseline = float(np.bincount(_class_codes(truth)).max() / len(truth))
    # Draws follow a picture's content, so that the order of the files changes nothing.
    numbers = (sample_digests(pixels) >> np.uint64(33)).astype(np.int64)
    changes: list[ChangeResult] = []
    examples: list[ChangedPicture] = []
    with progress("Robustness", len(CHANGES) * len(truth)) as advance:
        for change in CHANGES:
            parts = []
            for start, stop in spans(len(truth), 1 + pixels.size * len(STRENGTHS) // _CHUNK_VALUES):
                answers = predict(change.at_each_strength(pixels[start:stop], numbers[start:stop], seed))
                parts.append(answers.reshape(len(STRENGTHS), -1, *answers.shape[1:]))
                advance(stop - start)
            answers = np.concatenate(parts, axis=1)
            scores = [_accuracy(truth, answer) for answer in answers]
            levels = []
            for strength, amount, score in zip(STRENGTHS, change.amounts, scores, strict=True):
                low, high = map(float, score.bounds(sampling))
                verdict = _verdict(unchanged, score, baseline, sampling)
                description = change.describe(amount, min(pixels.shape[1:3]))
                levels.append(Level(strength, description, score.value, low, high, verdict))
            changes.append(ChangeResult(change.name, levels))
            row = _telling_row(unchanged, scores, len(examples))
            shown = np.concatenate([pixels[[row]], change.at_each_strength(pixels[[row]], numbers[[row]], seed)])
            examples.append(ChangedPicture(row, shown, np.concatenate([predicted[[row]], answers[:, row]])))
    start_accuracy = Accuracy(unchanged.value, *map(float, unchanged.bounds(sampling)))
    return Robustness(len(truth), start_accuracy, baseline, changes), examples


def advice(result: Robustness, *, linear: bool, augments: bool) -> list[str]:
    """Plain sentences, worst change first. `augments` says whether the model takes the setting `augment`."""
    start, count = result.unchanged.value, result.pictures
    if start <= result.baseline:
        return [f"On these {count:,} pictures the model does not beat the baseline, so it has no lead to lose."]
    remedies = {change.name: change for change in CHANGES}
    sentences: list[str] = []
    unclear: list[str] = []
    holding: list[str] = []
    for change in sorted(result.changes, key=lambda change: sum(level.value for level in change.levels)):
        name, verdicts = change.name, [level.verdict for level in change.levels]
        if "breaks" not in verdicts:
            if "unclear" in verdicts:
                unclear.append(name)
            else:
                holding.append(name)
            continue
        level, remedy = change.levels[verdicts.index("breaks")], remedies[name]
        flag = f', or train with --augment "{remedy.augmentation}"' if augments and remedy.augmentation else ""
        sentences.append(
            f"{name.capitalize()} breaks it: accuracy falls from {start:.0%} to {level.value:.0%} "
            f"({level.description}). If that happens in use, add {remedy.examples} to the training data{flag}."
        )
    if sentences and linear:
        sentences.append("A linear model keeps one template of pixels a class. Try --model fastnet or pretrained.")
    if count < FEWEST_TO_JUDGE:
        worst = f" The model lost the most under {_joined(unclear[:2])}." if unclear else ""
        return [*sentences, f"{count} pictures are a glimpse, too few to judge by.{worst}"]
    if unclear:
        sentences.append(f"It may break under {_joined(unclear)}, but {count:,} pictures are too few to be sure.")
    if holding and count >= _FEWEST_TO_REASSURE:
        sentences.append(f"It holds up under {_joined(holding)}.")
    elif holding:
        sentences.append(f"These {count:,} pictures show no large fall under {_joined(holding)}.")
    return sentences


def _class_codes(truth: np.ndarray) -> np.ndarray:
    return pd.factorize(truth if truth.ndim == 1 else sample_digests(truth))[0]


def _accuracy(truth: np.ndarray, predicted: np.ndarray) -> Share:
    return Share("accuracy", (truth == predicted).reshape(len(truth), -1).all(axis=1), None)


def _verdict(unchanged: Share, changed: Share, baseline: float, sampling: Sampling) -> str | None:
    lead, fall = unchanged.value - baseline, paired_test(unchanged, changed, sampling)
    if lead <= 0:
        return None
    if fall.difference <= _BREAKING_LOSS * lead:
        return "holds"
    return "breaks" if fall.p_value < 1 - sampling.level else "unclear"


def _telling_row(unchanged: Share, scores: list[Share], turn: int) -> int:
    """A picture that was right at first and, if there is one, wrong at the end. `turn` varies the choice."""
    rank = 2 * unchanged.terms + ~scores[-1].terms
    rows = np.flatnonzero(rank == rank.max())
    return int(rows[turn * len(rows) // len(CHANGES)])


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

"""Features of a recording from random dilated convolutions.

The kernels of nine fixed weights, and thresholds from quantiles of their output, are MiniRocket's (Dempster, Schmidt
and Webb). Reading the differences between steps too, and pooling in a second way, follow MultiRocket (Tan and others).
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import combinations

import numpy as np

from thetakit.core.jit import kernel
from thetakit.core.seeds import generator
from thetakit.core.threads import parallel_map, spans, thread_count

TAPS, THRESHOLDS = 9, 4
FEATURES_A_KERNEL = 2 * THRESHOLDS
# A step counts as above a threshold gradually, over this share of the output's spread. With a sharp edge, a flat
# stretch that lies on the threshold would count or not by rounding, and so differently on each processor.
RAMP = 0.02

_MOST_CHANNELS_MIXED, _DILATIONS, _SAMPLED_STEPS = 4, 24, 32
# Three taps of 2 and six of −1, in each of the 84 ways. They are blind to levels, so some kernels are averages instead.
_SHAPES = np.array([[2 if tap in high else -1 for tap in range(TAPS)] for high in combinations(range(TAPS), 3)])
_AVERAGING_SHARE = 1 / 8
# Of every 12 kernels, the last 4 read the differences.
_ROUND, _DIFFERENCED = 12, 4
_VECTOR = 16
# The output past the end of a recording, which is above no threshold.
_FAR_BELOW = np.float32(-1e30)


@dataclass(frozen=True, eq=False)
class Convolutions:
    """Each array has a row for each kernel. Its inputs are the channels, followed by their differences."""

    # Which inputs are added up before the convolution, and with what factors. Unused places have the factor 0.
    inputs: np.ndarray
    factors: np.ndarray
    weights: np.ndarray
    dilations: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def drawn(cls, recordings: Sequence[np.ndarray], count: int, seed: int) -> "Convolutions":
        """For standardised recordings of steps × channels. A smaller `count` gives the first of the same kernels."""

        def uniform(name: str, *shape: int) -> np.ndarray:
            return generator(seed, "convolutions", name).random((count, *shape))

        channels, lengths = recordings[0].shape[1], np.array([len(recording) for recording in recordings])
        most = min(channels, _MOST_CHANNELS_MIXED)
        differenced = np.arange(count) % _ROUND >= _ROUND - _DIFFERENCED
        inputs = uniform("inputs", channels).argsort(axis=1)[:, :most] + channels * differenced[:, None]
        signs = np.where((uniform("signs", most) < 0.5) & (np.arange(most) > 0), -1.0, 1.0)
        factors = signs * (np.arange(most) <= (most + 1) ** uniform("mixed", 1) - 1)
        weights = _SHAPES[(uniform("shapes") * len(_SHAPES)).astype(int)]
        weights[uniform("averaging") < _AVERAGING_SHARE] = 1
        widest = max((np.median(lengths) - 1) / (TAPS - 1), 1)
        dilations = (widest ** (np.floor(uniform("dilations") * _DILATIONS) / (_DILATIONS - 1))).astype(np.int64)

        # Each kernel's output at a few random steps gives its spread and its thresholds.
        sampled = (uniform("recordings", _SAMPLED_STEPS) * len(recordings)).astype(int)
        steps = (uniform("steps", _SAMPLED_STEPS) * lengths[sampled]).astype(int)
        values, firsts = _laid_out(recordings)
        outputs = _outputs_at(values, firsts, sampled, steps, inputs, factors, weights.astype(float), dilations)
        spread = outputs.std(axis=1, keepdims=True).clip(1e-3)
        ranks = (np.arange(THRESHOLDS) + uniform("quantiles", 1)) * (_SAMPLED_STEPS / THRESHOLDS)
        thresholds = np.take_along_axis(np.sort(outputs / spread, axis=1), ranks.astype(int), axis=1)
        weights = (weights / spread).astype(np.float32)
        return cls(inputs, factors.astype(np.float32), weights, dilations, thresholds.astype(np.float32))

    def __len__(self) -> int:
        return len(self.dilations)

    def first(self, count: int) -> "Convolutions":
        return Convolutions(*(array[:count] for array in self._arrays()))

    def features(self, recordings: Sequence[np.ndarray]) -> np.ndarray:
        """For each kernel and threshold: the share of the steps above it, and their mean excess over it."""
        features = np.empty((len(recordings), len(self), FEATURES_A_KERNEL), np.float32)

        def pool(span: tuple[int, int]) -> None:
            part = slice(*span)
            _pool(*_laid_out(recordings[part]), *self._arrays(), features[part])

        parallel_map(pool, spans(len(recordings), 4 * thread_count()))
        return features.reshape(len(recordings), -1)

    def _arrays(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]


def _laid_out(recordings: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Inputs × the steps of all recordings, and where each recording begins. A first step has no difference."""
    firsts = np.cumsum([0, *map(len, recordings)])
    values = np.concatenate(recordings).T
    differences = np.diff(values, axis=1, prepend=0)
    differences[:, firsts[:-1]] = 0
    return np.ascontiguousarray(np.concatenate([values, differences]), np.float32), firsts


@kernel()
def _outputs_at(
    values: np.ndarray,
    firsts: np.ndarray,
    recordings: np.ndarray,
    steps: np.ndarray,
    inputs: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    dilations: np.ndarray,
) -> np.ndarray:
    outputs = np.zeros(steps.shape)
    for k in range(len(steps)):
        for sample in range(steps.shape[1]):
            first, end = firsts[recordings[k, sample]], firsts[recordings[k, sample] + 1]
            for tap in range(TAPS):
                step = first + steps[k, sample] + (tap - TAPS // 2) * dilations[k]
                if first <= step < end:
                    for place in range(inputs.shape[1]):
                        outputs[k, sample] += weights[k, tap] * factors[k, place] * values[inputs[k, place], step]
    return outputs


@kernel(fastmath=True)
def _pool(
    values: np.ndarray,
    firsts: np.ndarray,
    inputs: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    dilations: np.ndarray,
    thresholds: np.ndarray,
    features: np.ndarray,
) -> None:
    """output[t] = Σⱼ weight[j] · mixed[t + (j − 4) · dilation], where `mixed` is 0 outside the recording.

    The four thresholds are written out, so that one pass keeps their sums in registers. Indices are unsigned,
    because Numba's check for negative ones keeps a loop from being vectorised.
    """
    margin, zero, ramp = (TAPS // 2) * dilations.max(), np.float32(0), np.float32(RAMP)
    for row in range(len(features)):
        first, length = firsts[row], firsts[row + 1] - firsts[row]
        # Loops run over whole vectors of the processor, since finishing one step by step costs as much as the rest.
        rounded = -(-length // _VECTOR) * _VECTOR
        padded = np.zeros((len(values), 2 * margin + rounded), np.float32)
        padded[:, margin : margin + length] = values[:, first : first + length]
        mixed = np.zeros(padded.shape[1], np.float32)
        for k in range(len(dilations)):
            # Neighbouring kernels often read the same single input, which is then not copied again.
            if k == 0 or inputs.shape[1] > 1 or inputs[k, 0] != inputs[k - 1, 0]:
                for place in range(inputs.shape[1]):
                    source, factor, kept = inputs[k, place], factors[k, place], np.float32(place > 0)
                    if factor != 0:
                        for t in range(rounded):
                            at = np.uint64(margin + t)
                            mixed[at] = kept * mixed[at] + factor * padded[source, at]
            dilation = dilations[k]
            origin = margin - (TAPS // 2) * dilation
            first_level, second_level, third_level, fourth_level = thresholds[k]
            above1 = above2 = above3 = above4 = excess1 = excess2 = excess3 = excess4 = zero
            for t in range(rounded):
                output = zero if np.int32(t) < np.int32(length) else _FAR_BELOW
                for tap in range(TAPS):
                    output += weights[k, tap] * mixed[np.uint64(origin + t + tap * dilation)]
                above1, excess1 = _added(above1, excess1, output - first_level)
                above2, excess2 = _added(above2, excess2, output - second_level)
                above3, excess3 = _added(above3, excess3, output - third_level)
                above4, excess4 = _added(above4, excess4, output - fourth_level)
            for level, above in enumerate((above1, above2, above3, above4)):
                features[row, k, level] = above / (ramp * np.float32(length))
            for level, excess in enumerate((excess1, excess2, excess3, excess4)):
                features[row, k, THRESHOLDS + level] = excess / np.float32(length)


@kernel(fastmath=True, inline=True)
def _added(above: np.float32, excess: np.float32, over: np.float32) -> tuple[np.float32, np.float32]:
    over = over if over > np.float32(0) else np.float32(0)
    return above + (over if over < np.float32(RAMP) else np.float32(RAMP)), excess + over

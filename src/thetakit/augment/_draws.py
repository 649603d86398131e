"""Random numbers that are a pure function of seed, epoch, sample and operation."""

import numpy as np

_GOLDEN = 0x9E3779B97F4A7C15
_BLOCK = 8


def _scramble(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    keys = (keys ^ (keys >> 30)) * 0xBF58476D1CE4E5B9
    keys = (keys ^ (keys >> 27)) * 0x94D049BB133111EB
    return keys ^ (keys >> 31)


def _branch(keys: np.ndarray, names: np.ndarray | int) -> np.ndarray:
    return _scramble(keys + (np.array(names, np.uint64, ndmin=1) + 1) * _GOLDEN)


def sample_keys(seed: int, epoch: int, samples: np.ndarray) -> np.ndarray:
    return _branch(_branch(_branch(np.zeros(1, np.uint64), seed), epoch), samples)


class Draws:
    """The stream of the operation at `position`. Each call gives the next number for every sample."""

    def __init__(self, keys: np.ndarray, position: int) -> None:
        self._keys, self._position, self._used = keys, position, 0

    def uniform(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        if self._used % _BLOCK == 0:
            names = (self._position << 32) + self._used + np.arange(_BLOCK)
            self._block = (_branch(self._keys, names[:, None]) >> 11).astype(np.int64) * 2.0**-53
        unit = self._block[self._used % _BLOCK]
        self._used += 1
        return low + (high - low) * unit

    def below(self, stop: np.ndarray | int) -> np.ndarray:
        """Whole numbers from 0 to stop − 1."""
        return np.floor(self.uniform() * stop)

    def chance(self, p: float) -> np.ndarray:
        return self.uniform() < p

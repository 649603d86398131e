"""Independent random streams from one seed."""

import zlib

import numpy as np

from thetakit.core.errors import InputError

MAX_SEED = 2**32 - 1


def resolve_seed(random_state: int | np.random.RandomState | None) -> int:
    """An integer seed from anything that scikit-learn accepts as `random_state`."""
    if random_state is None:
        return int(np.random.default_rng().integers(MAX_SEED))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if not isinstance(random_state, int | np.integer) or not 0 <= random_state <= MAX_SEED:
        raise InputError(f"The seed must be a whole number from 0 to {MAX_SEED}, not {random_state!r}.")
    return int(random_state)


def generator(seed: int, *stream: str | int) -> np.random.Generator:
    """The stream named by `stream`, such as ("shuffle", epoch); other names give independent draws."""
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in stream]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))

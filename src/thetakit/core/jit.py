"""The decorator for Numba kernels.

Numba's cache does not notice a change to a helper in another file, so keep a kernel with its helpers.
"""

from collections.abc import Callable
from typing import Any

import numba

# Enough freedom to vectorise sums, while NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(*, fastmath: bool = False, inline: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a serial function that releases the GIL, and cache it on disk where that is possible."""
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": _FAST_MATH if fastmath else False,
        "inline": "always" if inline else "never",
    }

    def compile_lazily(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No writable folder for the cache.
            return numba.njit(**options)(function)

    return compile_lazily

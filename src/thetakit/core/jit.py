"""The decorator for Numba kernels.

Numba's cache does not notice a change to a helper in another file, so keep a kernel with its helpers.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Enough freedom to vectorise sums, while NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


class _OptionalCache(FunctionCache):
    """Numba's own lets every error through, though a kernel can always be compiled again."""

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)
        # Unpickling a file that a crash cut short raises many kinds of error.
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: object, data: object) -> None:
        # The disk may be full, or the index still damaged.
        with suppress(Exception):
            super().save_overload(sig, data)


def kernel(*, fastmath: bool = False, inline: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a serial function that releases the GIL, and cache it on disk where that is possible."""
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": _FAST_MATH if fastmath else False,
        "inline": "always" if inline else "never",
    }

    def compile_lazily(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = numba.njit(**options)(function)
        with suppress(RuntimeError):  # No writable folder for the cache.
            compiled._cache = _OptionalCache(function)
        return compiled

    return compile_lazily

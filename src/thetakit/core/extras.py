"""What needs the extra `torch` says so in one line, before any work. No default depends on whether it is there."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from thetakit.core.errors import InputError

_PACKAGES = ("torch", "timm")


def require_torch(what: str) -> None:
    """`what` is the subject of the message, such as "The model gru"."""
    if not all(map(find_spec, _PACKAGES)):
        raise _not_installed(what)


@contextmanager
def importing(what: str) -> Iterator[None]:
    """Around the import of a module that may need the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _PACKAGES:
            raise
        raise _not_installed(what) from None


def _not_installed(what: str) -> InputError:
    return InputError(f'{what} needs PyTorch. To add it, run this in the folder of thetakit: pip install ".[torch]"')

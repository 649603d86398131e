"""What needs the extra `torch` says so before any work."""

from importlib.util import find_spec

from thetakit.core.errors import InputError


def require_torch(what: str) -> None:
    """`what` is the subject of the message, such as "The model gru". Never choose a default by what is installed."""
    if find_spec("torch") is None or find_spec("timm") is None:
        raise InputError(f'{what} needs PyTorch. Add it with: pip install ".[torch]", in thetakit\'s folder.')

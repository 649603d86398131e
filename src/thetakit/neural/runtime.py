"""Where and how torch runs, for the other packages that use it."""

from thetakit.neural._device import pick_device
from thetakit.neural._training.session import torch_session

__all__ = ["pick_device", "torch_session"]

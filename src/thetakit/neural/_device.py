"""Where torch computes."""

import torch

from thetakit._runtime.checks import check_choice
from thetakit._runtime.errors import InputError


def pick_device(name: str = "auto") -> torch.device:
    """The device called auto, cpu, cuda or mps. `auto` is a GPU if there is one; an absent one is refused."""
    present = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available, "cpu": lambda: True}
    check_choice("device", name, ["auto", *present])
    if name == "auto":
        return torch.device(next(kind for kind, is_present in present.items() if is_present()))
    if not present[name]():
        raise InputError(f"PyTorch finds no {name} device on this machine. Use --device cpu or --device auto.")
    return torch.device(name)

"""Where torch computes."""

import re

import torch

from thetakit.core import ranks
from thetakit.core.checks import check_choice
from thetakit.core.errors import InputError
from thetakit.core.launch import on_this_host

CPU = torch.device("cpu")


def pick_device(name: str = "auto") -> torch.device:
    """The device called auto, cpu, cuda or mps. `auto` is a GPU if there is one; an absent one is refused."""
    check_choice("device", name, ["auto", "cpu", "cuda", "mps"])
    if name == "cpu":
        return CPU
    present = {"cuda": _cuda_can_compute(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, is_present in present.items() if is_present))
    if name == "cuda" and torch.cuda.is_available() and not present[name]:
        raise InputError(
            "This build of PyTorch has no kernels for so old a GPU. Install one that has, or use --device cpu."
        )
    if not present[name]:
        raise InputError(f"PyTorch finds no {name} device on this machine. Use --device cpu or --device auto.")
    return torch.device(name)


def _cuda_can_compute() -> bool:
    """A card that is older than every architecture that torch was built for counts as available, and then fails."""
    if not torch.cuda.is_available():
        return False
    built_for = [int(number) for name in torch.cuda.get_arch_list() for number in re.findall(r"^sm_(\d+)", name)]
    if not built_for:  # As with ROCm.
        return True
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor >= min(built_for)


def training_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU or else the CPU. Each of a host's ranks takes a GPU of its own."""
    device = pick_device(name)
    if device.type == "mps" and name == "auto":
        return CPU
    number, count = on_this_host() if ranks.size() > 1 else (0, 1)
    if device.type == "cpu" or count == 1:
        return device
    if device.type == "mps" or count > torch.cuda.device_count():
        raise InputError(f"This host has {count} ranks and fewer GPUs. Start one rank a GPU, or use --device cpu.")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)

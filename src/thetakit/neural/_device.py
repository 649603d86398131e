"""Where torch computes. A GPU is taken only once it has given the CPU's answer to a small problem."""

import re
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from thetakit.core import ranks
from thetakit.core.checks import check_choice
from thetakit.core.errors import InputError
from thetakit.core.launch import on_this_host
from thetakit.core.progress import say

CPU = torch.device("cpu")

# CUDA convolves in TF32, which keeps three digits.
_LARGEST_RELATIVE_ERROR = 0.01
# Every fold of a job asks for its device anew.
_say_once = cache(say)


def pick_device(name: str = "auto") -> torch.device:
    """The device called auto, cpu, cuda or mps. `auto` is a GPU if one works; naming one that does not is refused."""
    check_choice("device", name, ["auto", "cpu", "cuda", "mps"])
    if name == "auto":
        return _first_that_works("cuda", "mps")
    if name == "cpu":
        return CPU
    if not _is_present(name):
        raise InputError(f"PyTorch finds no {name} device on this machine. Use --device cpu or --device auto.")
    if fault := _fault_of(name):
        raise InputError(f"The {name} device cannot be used: {fault}. Use --device cpu.")
    return torch.device(name)


def training_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU or else the CPU. Each of a host's ranks takes a GPU of its own."""
    if ranks.size() == 1:
        return _first_that_works("cuda") if name == "auto" else pick_device(name)
    if name == "auto":
        # A rank whose GPU fails may not turn to the CPU, where the others would wait for its gradients in vain.
        name = "cuda" if _is_present("cuda") and _has_kernels_for_the_card() else "cpu"
    number, count = on_this_host()
    if count == 1 or name not in ("cuda", "mps") or not _is_present(name):
        return pick_device(name)
    if name == "mps" or count > torch.cuda.device_count():
        raise InputError(f"This host has {count} ranks and fewer GPUs. Start one rank a GPU, or use --device cpu.")
    # Before the check, which would otherwise take memory on the first GPU for every rank.
    torch.cuda.set_device(number)
    return torch.device(pick_device(name).type, number)


def _first_that_works(*kinds: str) -> torch.device:
    for kind in filter(_is_present, kinds):
        if not (fault := _fault_of(kind)):
            return torch.device(kind)
        _say_once(f"The {kind} device is not used: {fault}.")
    return CPU


def _is_present(kind: str) -> bool:
    return torch.cuda.is_available() if kind == "cuda" else torch.backends.mps.is_available()


def _fault_of(kind: str) -> str | None:
    """Why a device that torch calls available is of no use, if it is not."""
    try:
        if kind == "cuda" and not _has_kernels_for_the_card():
            return "this build of PyTorch has no kernels for so old a GPU"
        found = _small_problem(torch.device(kind))
    except RuntimeError as error:  # A driver that does not match, a GPU that is full or held by another process.
        cause = str(error).strip().partition("\n")[0][:160]
        return f"a small test on it failed ({cause})"
    pairs = zip(found, _small_problem(CPU), strict=True)
    agrees = all((theirs - ours).norm() <= _LARGEST_RELATIVE_ERROR * ours.norm() for theirs, ours in pairs)
    return None if agrees else "a small test on it gave other numbers than the CPU"


def _has_kernels_for_the_card() -> bool:
    built_for = [int(number) for name in torch.cuda.get_arch_list() for number in re.findall(r"^sm_(\d+)", name)]
    if not built_for:  # As with ROCm.
        return True
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor >= min(built_for)


@torch.inference_mode(False)
@torch.enable_grad()
def _small_problem(device: torch.device) -> list[Tensor]:
    """A convolution and a matrix product, forwards and backwards."""
    generator = torch.Generator().manual_seed(0)
    pictures, filters = (
        torch.randn(shape, generator=generator, dtype=torch.float32, device=CPU).to(device).requires_grad_()
        for shape in ((2, 3, 16, 16), (8, 3, 3, 3))
    )
    features = functional.conv2d(pictures, filters).div(5).tanh().flatten(2)
    gram = features @ features.mT
    gradients = torch.autograd.grad(gram.square().sum(), (pictures, filters))
    return [tensor.detach().cpu() for tensor in (gram, *gradients)]

"""The choice of a device, with GPUs that the CPU plays."""

import pytest
import torch

from thetakit import InputError
from thetakit.core import ranks
from thetakit.neural._device import training_device
from thetakit.neural.runtime import pick_device


def busy(tensor):
    raise RuntimeError("CUDA error: all CUDA-capable devices are busy or unavailable\nFor debugging consider ...")


FAULTS = {"busy": busy, "wrong": lambda tensor: tensor.roll(1), "NaN": lambda tensor: tensor * torch.nan}


@pytest.fixture
def gpu(monkeypatch):
    """Pretend that there is a GPU of some kind, which does `on_arrival` to the tensors that it is sent."""
    move = torch.Tensor.to

    def install(kind, on_arrival=torch.clone, capability=(8, 9)):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: kind == "cuda")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(
            torch.Tensor, "to", lambda tensor, to: on_arrival(tensor) if to.type == kind else move(tensor, to)
        )

    return install


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_auto_takes_a_gpu_that_agrees_with_the_cpu_up_to_rounding(gpu, kind):
    gpu(kind, lambda tensor: tensor.half().float())
    state = torch.get_rng_state()
    with torch.inference_mode():
        assert pick_device("auto").type == pick_device(kind).type == kind
    assert training_device("auto").type == ("cuda" if kind == "cuda" else "cpu")
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_gpu_that_fails_the_check_is_passed_over_or_refused(gpu, kind, fault):
    gpu(kind, FAULTS[fault])
    assert pick_device("auto").type == training_device("auto").type == "cpu"
    with pytest.raises(InputError, match="busy or unavailable\\)" if fault == "busy" else "other numbers"):
        pick_device(kind)


def test_a_device_that_is_absent_or_too_old_is_passed_over_or_refused(gpu):
    gpu(None)
    assert pick_device("auto").type == "cpu"
    for name in ("cuda", "mps", "tpu"):
        with pytest.raises(InputError, match=name):
            pick_device(name)
    gpu("cuda", capability=(6, 1))
    assert pick_device("auto").type == "cpu"
    with pytest.raises(InputError, match="no kernels"):
        pick_device("cuda")


def test_each_rank_checks_its_own_gpu_and_none_turns_to_the_cpu_alone(gpu, monkeypatch):
    events = []
    gpu("cuda", lambda tensor: events.append("check") or tensor)
    monkeypatch.setattr(ranks, "size", lambda: 2)
    monkeypatch.setattr("thetakit.neural._device.on_this_host", lambda: (1, 2))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", events.append)
    assert training_device("auto") == torch.device("cuda", 1) and events[:2] == [1, "check"]
    gpu("cuda", busy)
    with pytest.raises(InputError, match="busy"):
        training_device("auto")

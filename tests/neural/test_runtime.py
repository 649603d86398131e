import pytest
import torch

from thetakit import InputError
from thetakit.neural.runtime import pick_device


@pytest.fixture
def card(monkeypatch):
    """Pretend that there is a CUDA card of some architecture, or none."""

    def install(capability):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)

    return install


@pytest.mark.parametrize(("capability", "expected"), [((8, 9), "cuda"), ((6, 1), "cpu"), (None, "cpu")])
def test_auto_takes_a_gpu_that_torch_has_kernels_for(card, capability, expected):
    card(capability)
    assert pick_device("auto").type == expected


def test_a_device_that_is_absent_or_too_old_is_refused(card):
    card(None)
    for name in ("cuda", "mps", "tpu"):
        with pytest.raises(InputError, match=name):
            pick_device(name)
    card((6, 1))
    with pytest.raises(InputError, match="no kernels"):
        pick_device("cuda")

"""What is done differently on a GPU, tried with tensors that stay on the CPU and say that they are on one."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch.torch_version import TorchVersion

from thetakit import InputError
from thetakit.core import ranks
from thetakit.neural import GRU
from thetakit.neural._recurrent.cells import unroll
from thetakit.neural._training.loop import _seed_step
from thetakit.neural._training.placement import on_device, to_device_of
from thetakit.neural.runtime import torch_session
from thetakit.style._objective import _MeanAndGram


class OnMps(torch.Tensor):
    is_mps = True


class OnCuda(torch.Tensor):
    is_cuda = True


@pytest.mark.parametrize(("kind", "unawaited"), [("cuda", True), ("mps", False)])
def test_only_cuda_gets_copies_that_are_not_waited_for(kind, unawaited):
    to_device_of(SimpleNamespace(device=torch.device(kind)), tensor := Mock())
    assert tensor.to.call_args.kwargs["non_blocking"] == unawaited


def test_no_product_on_mps_sums_over_32767_terms(monkeypatch):
    features, terms = torch.rand(49_000, 3, dtype=torch.float64), []
    monkeypatch.setattr(OnMps, "__matmul__", lambda left, right: terms.append(len(right)) or left.mm(right))
    gram = _MeanAndGram.apply(features.as_subclass(OnMps))[1]
    assert sum(terms) == 49_000 and max(terms) < 32_767
    assert torch.allclose(gram, features.T @ features / 49_000)


def test_the_gru_is_refused_on_mps_where_torch_would_lose_its_recurrent_term(monkeypatch):
    gru, inputs = GRU(2, 3), torch.rand(4, 1, 2)
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.9.1"))
    with pytest.raises(InputError, match="reset_after"):
        gru(inputs.as_subclass(OnMps))
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.14.0"))
    assert torch.equal(gru(inputs.as_subclass(OnMps))[0], gru(inputs)[0])


@pytest.mark.parametrize(("steps", "with_cudnn"), [(65_535, True), (65_536, False)])
def test_cudnn_gets_no_sequence_that_is_too_long_for_it(steps, with_cudnn, monkeypatch):
    seen = []
    monkeypatch.setattr(torch, "lstm", lambda inputs, *rest: seen.append(torch.backends.cudnn.enabled) or [inputs])
    unroll(torch.nn.LSTM(1, 1), torch.zeros(steps, 1, 1).as_subclass(OnCuda))
    assert seen == [with_cudnn] and torch.backends.cudnn.enabled


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_gpus_draws_follow_the_step_and_rank_and_the_callers_state_returns(kind, monkeypatch):
    device, states = torch.device(kind), ["the caller's"]
    monkeypatch.setattr(f"torch.{kind}.manual_seed", states.append)
    monkeypatch.setattr(f"torch.{kind}.get_rng_state", lambda device: states[-1])
    monkeypatch.setattr(f"torch.{kind}.set_rng_state", lambda state, device: states.append(state))
    with torch_session(seed=1), on_device(torch.nn.Dropout(), device), monkeypatch.context() as patch:
        patch.setattr(ranks, "size", lambda: 2)
        for step, rank in ((0, 0), (0, 1), (1, 0), (1, 1), (1, 0)):
            patch.setattr(ranks, "rank", Mock(return_value=rank))
            _seed_step(1, step, device)
    first, *seeds, resumed, last = states
    assert len(set(seeds)) == 4 and resumed == seeds[2] and last == first

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence, pad_sequence

from thetakit.neural import GRU
from thetakit.neural._recurrent.cells import make_cell, unroll


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def onnx_gru(gru, inputs, lengths, initial):
    """One bidirectional layer in ONNX Runtime, whose gates are stacked z, r, c."""
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

    def reordered(position):
        gates = [weights[position].detach().chunk(3) for weights in gru.all_weights]
        return np.stack([torch.cat([z, r, c]).numpy() for r, z, c in gates])

    feeds = {"X": inputs.numpy(), "W": reordered(0), "R": reordered(1), "B": np.hstack([reordered(2), reordered(3)])}
    feeds |= {"lengths": np.array(lengths, np.int32), "initial": initial.numpy()}
    helper = onnx.helper
    form = {"hidden_size": gru.hidden_size, "direction": "bidirectional", "linear_before_reset": int(gru.reset_after)}
    graph = helper.make_graph(
        [helper.make_node("GRU", list(feeds), ["Y", "last"], **form)],
        "gru",
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feeds.items()],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("Y", "last")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    states, last = runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(
        [], feeds
    )
    return torch.from_numpy(states).transpose(1, 2).flatten(2), torch.from_numpy(last)


@pytest.mark.parametrize("reset_after", [False, True])
def test_both_forms_match_onnx_runtime(reset_after):
    gru, lengths = GRU(3, 5, bidirectional=True, reset_after=reset_after), [4, 9, 1, 7]
    inputs, initial = torch.randn(9, 4, 3), torch.randn(2, 4, 5)
    packed, last = gru(pack_padded_sequence(inputs, lengths, enforce_sorted=False), initial)
    torch.testing.assert_close((pad_packed_sequence(packed)[0], last), onnx_gru(gru, inputs, lengths, initial))


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("bias", [True, False])
def test_reset_before_passes_gradcheck(steps, bias):
    gru = GRU(2, 2, num_layers=2, bidirectional=True, bias=bias).double()
    inputs, initial = (torch.randn(size, 2, 2, dtype=torch.double, requires_grad=True) for size in (steps, 4))
    # gradcheck nudges the parameters in place, where the module sees them.
    assert torch.autograd.gradcheck(lambda x, h, *_: gru(x, h), (inputs, initial, *gru.parameters()))


def test_only_reset_after_gives_the_numbers_of_torch():
    shape = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    reference, after, before = nn.GRU(3, 4, **shape), GRU(3, 4, reset_after=True, **shape), GRU(3, 4, **shape)
    after.load_state_dict(reference.state_dict())
    before.load_state_dict(reference.state_dict())
    inputs = torch.randn(5, 6, 3)
    torch.testing.assert_close(after(inputs), reference(inputs))
    assert (before(inputs)[0] - reference(inputs)[0]).abs().max() > 0.01
    assert [part.shape for part in before(inputs)] == [part.shape for part in reference(inputs)]
    torch.testing.assert_close(before(inputs[2])[0], before(inputs)[0][2])


@pytest.mark.parametrize("name", ["rnn", "gru", "lstm"])
def test_unrolling_padded_sequences_equals_torch_on_packed_ones(name):
    cell = make_cell(name, 3, 4, layers=2, bidirectional=True, dropout=0.5, reset_after=True).eval()
    sequences = [torch.randn(length, 3) for length in (3, 8, 1)]
    lengths = torch.tensor([3, 8, 1])
    packed, last = cell(pack_sequence(sequences, enforce_sorted=False))
    states, finals = unroll(cell, pad_sequence(sequences, padding_value=99), lengths)
    torch.testing.assert_close(finals, last[0] if name == "lstm" else last)
    torch.testing.assert_close(pack_padded_sequence(states, lengths, enforce_sorted=False).data, packed.data)


@given(st.lists(st.integers(1, 50), min_size=2, max_size=4), st.booleans())
def test_padding_changes_no_state_and_gets_no_gradient(lengths, bidirectional):
    gru = GRU(2, 3, num_layers=2, bidirectional=bidirectional)
    padded = pad_sequence([torch.randn(length, 2) for length in lengths], padding_value=1e3).requires_grad_()
    states, finals = unroll(gru, padded, torch.tensor(lengths))
    alone = gru(padded[: lengths[0], 0])
    torch.testing.assert_close((states[: lengths[0], 0], finals[:, 0]), alone)
    finals.sum().backward()
    assert not padded.grad[lengths[0] :, 0].any()


def test_dropout_acts_between_layers_in_training_only():
    gru, inputs = GRU(3, 8, num_layers=2, dropout=0.5), torch.randn(4, 2, 3)
    first, second = gru(inputs)[1], gru(inputs)[1]
    assert torch.equal(first[0], second[0]) and not torch.equal(first[1], second[1])
    assert torch.equal(gru.eval()(inputs)[0], gru(inputs)[0])


def test_an_open_update_gate_carries_the_gradient_over_100_steps():
    def reaching_the_first_step(cell):
        inputs = torch.randn(100, 8, 4, dtype=torch.double, requires_grad=True)
        cell.double()(inputs)[0][-1].sum().backward()
        return inputs.grad[0].norm()

    gru = GRU(4, 16)
    nn.init.constant_(gru.bias_ih_l0[16:32], 5)
    assert reaching_the_first_step(gru) > 1e6 * reaching_the_first_step(nn.RNN(4, 16))


def test_what_backward_keeps_grows_linearly_with_length():
    def kept(steps):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.numel()), lambda _: None):
            GRU(4, 8)(torch.randn(steps, 2, 4))
        return sum(sizes)

    assert kept(300) - kept(200) == kept(200) - kept(100) > 0

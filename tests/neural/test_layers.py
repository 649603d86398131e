import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from thetakit import InputError, neural

BORDERS = {
    "constant": neural.ZeroPad,
    "edge": neural.ReplicatePad,
    "reflect": neural.ReflectPad,
    "wrap": neural.CircularPad,
}


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(height=st.integers(1, 4), width=st.integers(1, 4), mode=st.sampled_from(["valid", "same", "full"]))
def test_convolution_flips_the_filter_and_cross_correlation_does_not(height, width, mode):
    image = randn(1, 2, 6, 7)
    pad = (
        neural.ValidPad()
        if mode == "valid"
        else {"same": neural.SamePad, "full": neural.FullPad}[mode]((height, width))
    )
    for kind, reference in ((neural.Convolution, signal.convolve2d), (neural.CrossCorrelation, signal.correlate2d)):
        layer = kind(2, 1, (height, width), padding=mode, bias=False).requires_grad_(False)
        expected = sum(reference(x, w, "valid") for x, w in zip(pad(image)[0], layer.weight[0], strict=True))
        assert expected.shape == reference(image[0, 0], layer.weight[0, 0], mode).shape
        np.testing.assert_allclose(layer(image)[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize("name", BORDERS)
def test_borders_match_numpy(name):
    image = randn(1, 1, 4, 5)
    expected = np.pad(image[0, 0], 2, name)
    np.testing.assert_array_equal(BORDERS[name](2)(image)[0, 0], expected)
    layer = neural.CrossCorrelation(1, 1, 3, padding=BORDERS[name], amount=2, bias=False).requires_grad_(False)
    np.testing.assert_allclose(layer(image)[0, 0], signal.correlate2d(expected, layer.weight[0, 0], "valid"), atol=1e-5)


def test_poolings_of_one_window():
    window = torch.tensor([[[[1.0, -2.0], [0.0, 5.0]]]])
    expected = {
        neural.MaxPool(2): 5,
        neural.AveragePool(2): 1,
        neural.GlobalAveragePool(): 1,
        neural.GlobalMaxPool(): 5,
        neural.LpPool(2): 30**0.5,
        neural.LpPool(2, p=3): 134 ** (1 / 3),
        neural.StochasticPool(2).eval(): (1 - 4 + 25) / 8,
    }
    for pool, value in expected.items():
        assert pool(window).item() == pytest.approx(value)


def test_stochastic_pooling_draws_in_proportion_to_size():
    torch.manual_seed(0)
    windows = torch.tensor([[1.0, -2.0], [0.0, 5.0]]).repeat(20_000, 1, 1, 1).requires_grad_()
    neural.StochasticPool(2)(windows).sum().backward()
    np.testing.assert_allclose(windows.grad.mean(dim=0).ravel(), [1 / 8, 2 / 8, 0, 5 / 8], atol=0.01)


@pytest.mark.parametrize("pool", [neural.LpPool(3, 2), neural.StochasticPool(3, 2), neural.StochasticPool(3, 2).eval()])
def test_windows_of_zeros_give_zeros_and_finite_gradients(pool):
    zeros = torch.zeros(2, 3, 7, 9, requires_grad=True)
    pooled = pool(zeros)
    pooled.sum().backward()
    assert torch.equal(pooled, torch.zeros(2, 3, 3, 4))
    assert zeros.grad.isfinite().all()


def test_padding_that_sets_its_own_width_refuses_another():
    with pytest.raises(InputError, match="sets its own width"):
        neural.CrossCorrelation(1, 1, 3, padding="same", amount=2)

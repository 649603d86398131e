import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from thetakit import InputError
from thetakit.style import content_loss, gram_matrix, style_loss

F, IDENTITY = [[1, 2], [3, 4]], [[1, 0], [0, 1]]


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor, lambda rows: torch.tensor(rows).half()])
def test_worked_example(kind):
    assert gram_matrix(kind(F)).tolist() == [[5, 11], [11, 25]]
    assert float(style_loss(kind(F), kind(IDENTITY))) == 13.03125
    assert float(style_loss(kind(F), np.eye(2))) == 13.03125
    assert float(content_loss(kind(F), kind(IDENTITY))) == (0 + 4 + 9 + 9) / 2


def test_layers_are_summed_with_their_weights():
    assert style_loss([F, F], [IDENTITY, IDENTITY]) == 2 * 13.03125
    assert style_loss([F, F, F], [IDENTITY, F, IDENTITY], weights=[0.5, 7, 2]) == 2.5 * 13.03125


def test_bytes_do_not_wrap_round():
    assert gram_matrix(np.full((1, 2), 200, np.uint8)) == 80_000
    assert content_loss(torch.zeros(1, dtype=torch.uint8), torch.full((1,), 200, dtype=torch.uint8)) == 20_000


@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 4), st.integers(0, 99))
def test_style_loss_follows_the_formula_whatever_the_layout_or_size(channels, height, width, seed):
    ours, theirs = np.random.default_rng(seed).normal(size=(2, channels, height, width))
    grams = [np.einsum("ihw,jhw->ij", maps, maps) for maps in (ours, theirs)]
    expected = pytest.approx(((grams[0] - grams[1]) ** 2).sum() / (4 * channels**2 * (height * width) ** 2))
    assert gram_matrix(ours[None])[0] == pytest.approx(grams[0])
    assert style_loss(ours, theirs) == expected
    assert style_loss(ours[None], np.tile(theirs[:, ::-1], (1, 2, 3))) == expected


def test_tensors_can_be_differentiated():
    generator = torch.Generator().manual_seed(0)
    ours, theirs = torch.rand(2, 3, 4, dtype=torch.float64, generator=generator)
    assert torch.autograd.gradcheck(lambda x: style_loss(x, theirs) + content_loss(x, theirs), ours.requires_grad_())


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: gram_matrix([1, 2]), "N×M"),
        (lambda: gram_matrix("photo.png"), "numbers"),
        (lambda: content_loss(F, [1, 2]), "equal shapes"),
        (lambda: style_loss(F, [[1, 2]]), "channels"),
        (lambda: style_loss([F, F], [F, F], weights=[1]), "as many"),
        (lambda: style_loss(F, F, weights=[-1]), "at least 0"),
    ],
)
def test_mismatches_are_refused_not_broadcast(call, phrase):
    with pytest.raises(InputError, match=phrase):
        call()

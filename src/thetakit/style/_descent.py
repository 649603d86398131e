"""The optimiser: momentum on steps of a set length, shaped like the changes that a painting needs.

ReLU and max-pooling make the loss rough, which holds L-BFGS to short steps. Steps of a set length pass over that
roughness, and do not depend on the scale of the loss.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from thetakit.core.errors import InputError
from thetakit.style._objective import Losses, Moments, Objective
from thetakit.style._pictures import matrix_power, mix_colours

FIRST_RATE, LAST_RATE = 0.05, 0.0001
# Rising momentum averages over more of the roughness as the steps shorten.
FIRST_MOMENTUM, LAST_MOMENTUM, MEMORY = 0.85, 0.95, 0.9
# A wave of frequency f (cycles a pixel) is favoured by (f² + BROADEST²) ^ −TILT.
TILT, BROADEST = 0.35, 0.03
_MARGIN = 16


class Step(NamedTuple):
    picture: Tensor
    total: float
    losses: Losses


def descend(objective: Objective, picture: Tensor, colours: Moments, steps: int) -> Iterator[Step]:
    """Yield the starting picture and then the picture after each step, with their losses."""
    shape = _StepShape(picture, colours)
    velocity, power = torch.zeros_like(picture), torch.zeros_like(picture)
    for step in range(steps + 1):
        with torch.enable_grad():
            variable = picture.detach().requires_grad_()
            total, losses = objective(variable)
        if not total.isfinite():
            raise InputError("The backbone's features overflow, so its weights are unusable. Choose another one.")
        yield Step(picture, total.item(), losses)
        if step == steps:
            return
        gradient = _unit(shape(torch.autograd.grad(total, variable)[0]))
        power.lerp_(gradient.square(), 1 - MEMORY)
        momentum = FIRST_MOMENTUM + (LAST_MOMENTUM - FIRST_MOMENTUM) * step / steps
        velocity.lerp_(_unit(shape(gradient * (power + 1e-12).rsqrt_())), 1 - momentum)
        rate = FIRST_RATE + (LAST_RATE - FIRST_RATE) * step / steps
        picture = picture.add(velocity, alpha=-rate).clamp_(0, 1)


def _unit(values: Tensor) -> Tensor:
    """Scaled to a root mean square of 1."""
    return values / (values.square().mean().sqrt() + 1e-20)


class _StepShape:
    """Favours broad changes over single pixels, and the colours in which the style varies."""

    def __init__(self, picture: Tensor, colours: Moments) -> None:
        # The margin keeps one edge of the picture from bleeding into the opposite one.
        self.padded = height, width = [next_fast_len(side + _MARGIN, real=True) for side in picture.shape[2:]]
        squared_frequency = torch.fft.fftfreq(height)[:, None] ** 2 + torch.fft.rfftfreq(width) ** 2
        self.gain = ((squared_frequency + BROADEST**2) ** -TILT).to(picture)
        spread = colours.covariance
        self.mixing = matrix_power(spread / (spread.trace() + 1e-6), 1, ridge=0.5).to(picture)

    def __call__(self, change: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(change, s=self.padded) * self.gain
        height, width = change.shape[2:]
        return mix_colours(self.mixing, torch.fft.irfft2(spectrum, s=self.padded)[..., :height, :width])

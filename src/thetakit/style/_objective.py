"""The loss of a picture at one size: content + λ · style + smoothness · roughness.

A few channels of a ResNet are far larger than the rest and would be all that a Gram matrix sees. So the losses are
taken on standardised features, (F − centre) · scale, which also lets one λ suit any picture, layer and size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from thetakit.style._losses import content_loss, gram_distance
from thetakit.style._network import FeatureNetwork

# Keep a nearly silent channel, or a blank picture, from being magnified without bound.
_QUIET_CHANNEL, _LEAST_VARIANCE = 0.1, 0.02
# On Apple's M1 and M2, some versions of torch read past the operands of a product that sums 32,767 terms or more.
_MOST_TERMS_ON_MPS = 16_384


class Losses(NamedTuple):
    content: float
    style: float
    roughness: float


@dataclass(frozen=True)
class Moments:
    """The mean (N) of a layer's features and their Gram matrix (N×N) divided by M."""

    mean: Tensor
    gram: Tensor

    @classmethod
    def of(cls, features: Tensor) -> "Moments":
        return cls(*_MeanAndGram.apply(features))

    @classmethod
    def blend(cls, several: Sequence["Moments"], shares: Sequence[float]) -> "Moments":
        """A weighted sum of style losses differs only by a constant from the loss against this blend."""
        pairs = list(zip(several, shares, strict=True))
        mean = torch.stack([share * moments.mean for moments, share in pairs]).sum(0)
        return cls(mean, torch.stack([share * moments.gram for moments, share in pairs]).sum(0))

    def about(self, centre: Tensor) -> Tensor:
        """The Gram matrix of F − centre, divided by M, without another pass over F."""
        offset = self.mean - centre
        return self.gram - torch.outer(self.mean, self.mean) + torch.outer(offset, offset)

    @property
    def covariance(self) -> Tensor:
        return self.about(self.mean)


@dataclass(frozen=True)
class StyleTarget:
    centre: Tensor
    scale: Tensor
    gram: Tensor


class Objective:
    """Holds the targets, which are computed once."""

    def __init__(
        self,
        network: FeatureNetwork,
        content: Tensor,
        styles: Sequence[Tensor],
        style_shares: Sequence[float],
        style_weight: float,
        smoothness: float,
    ) -> None:
        self.network = network
        # Shares of one, so that no λ overflows float32.
        self.shares = [weight / (1 + style_weight + smoothness) for weight in (1, style_weight, smoothness)]
        features = network(content)
        by_style = [{name: Moments.of(layer) for name, layer in network(style).items()} for style in styles]
        self.style_targets = {}
        for name, layer in features.items():
            photo, style = Moments.of(layer), Moments.blend([moments[name] for moments in by_style], style_shares)
            power = (photo.gram.diagonal() + style.gram.diagonal()) / 2
            level = (power + _QUIET_CHANNEL * power.mean() + 1e-12).rsqrt()
            if name == network.content_layer:
                self.content_scale = level * (2 / (layer.numel() * _variance(photo, level))).sqrt()
                self.content_target = layer * self.content_scale
            if name in network.layer_weights:
                scale = level * ((4 * len(level)) ** 0.5 / _variance(style, level)).sqrt()
                self.style_targets[name] = StyleTarget(style.mean, scale, style.covariance * torch.outer(scale, scale))

    def __call__(self, picture: Tensor) -> tuple[Tensor, Losses]:
        """The total divided by 1 + λ + smoothness, and its unweighted parts."""
        features = self.network(picture)
        scaled = features[self.network.content_layer] * self.content_scale
        content = torch.as_tensor(content_loss(scaled, self.content_target))
        style = torch.zeros_like(content)
        for name, target in self.style_targets.items():
            gram = Moments.of(features[name]).about(target.centre) * torch.outer(target.scale, target.scale)
            style = style + self.network.layer_weights[name] * gram_distance(gram, target.gram)
        parts = torch.stack([content, style, roughness(picture)])
        return parts @ parts.new_tensor(self.shares), Losses(*parts.tolist())


def roughness(picture: Tensor) -> Tensor:
    """The mean squared difference between neighbouring pixels, down plus across."""
    return picture.diff(dim=2).square().mean() + picture.diff(dim=3).square().mean()


def _variance(moments: Moments, level: Tensor) -> Tensor:
    return (moments.covariance.diagonal() * level**2).mean().clamp_min(_LEAST_VARIANCE)


class _MeanAndGram(torch.autograd.Function):
    """The gradient takes one matrix product, where autograd would take two and add three large arrays."""

    @staticmethod
    def forward(context: Any, features: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(features)
        if features.is_mps:
            gram = torch.stack([part.T @ part for part in features.split(_MOST_TERMS_ON_MPS)]).sum(0)
        else:
            gram = features.T @ features
        return features.mean(0), gram / len(features)

    @staticmethod
    def backward(context: Any, by_mean: Tensor, by_gram: Tensor) -> Tensor:
        (features,) = context.saved_tensors
        return torch.addmm(by_mean / len(features), features, (by_gram + by_gram.T) / len(features))

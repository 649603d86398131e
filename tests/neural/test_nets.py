import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from thetakit import InputError, neural
from thetakit.neural import VGG16, AlexNet, LeNet5

POOLINGS = [
    neural.MaxPool,
    neural.AveragePool,
    neural.GlobalAveragePool,
    neural.GlobalMaxPool,
    neural.LpPool,
    neural.StochasticPool,
]
SHAPES = {
    LeNet5: "6×28×28 6×14×14 16×10×10 16×5×5 120×1×1 84 10",
    AlexNet: "96×55×55 96×27×27 256×27×27 256×13×13 384×13×13 384×13×13 256×13×13 256×6×6 4096 4096 1000",
    VGG16: "64×224×224 64×224×224 64×112×112 128×112×112 128×112×112 128×56×56 256×56×56 256×56×56 256×56×56 "
    "256×28×28 512×28×28 512×28×28 512×28×28 512×14×14 512×14×14 512×14×14 512×14×14 512×7×7 4096 4096 1000",
}


@pytest.mark.parametrize(("kind", "parameters"), [(LeNet5, 61_706), (AlexNet, 62_378_344), (VGG16, 138_357_544)])
def test_defaults_have_the_published_shapes_and_parameters(kind, parameters):
    with torch.device("meta"):
        network = kind()
        values, shapes = torch.empty(1, *network.input_shape), []
    for layer in (*network.features, *network.classifier):
        values = layer(values)
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d | nn.Linear):
            shapes.append("×".join(map(str, values.shape[1:])))
    assert " ".join(shapes) == SHAPES[kind]
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


@given(
    kind=st.sampled_from(list(SHAPES)),
    size=st.tuples(st.integers(8, 80), st.integers(8, 80)),
    channels=st.integers(1, 4),
    padding=st.sampled_from([None, "zero", "same", "full", "replicate"]),
    pooling=st.sampled_from([None, *POOLINGS]),
    batch_norm=st.booleans(),
)
def test_one_image_of_any_size_trains_with_any_layers(kind, size, channels, padding, pooling, batch_norm):
    network = kind(3, channels, size, padding=padding, pooling=pooling, batch_norm=batch_norm, width=0.03)
    scores = network(torch.randn(1, channels, *size))
    scores.sum().backward()
    assert scores.shape == (1, 3)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert pooling is None or any(isinstance(layer, pooling) for layer in network.features)


def test_options_take_the_public_classes():
    network = LeNet5(padding=neural.CircularPad, activation=nn.Sigmoid, pooling=neural.LpPool, flip_filters=True)
    assert [type(layer) for layer in network.features[:3]] == [neural.Convolution, nn.Sigmoid, neural.LpPool]
    assert network.features[0].padding_mode == "circular"


def test_the_signal_survives_all_of_vgg_without_batch_norm():
    torch.manual_seed(0)
    assert 0.1 < VGG16(10, 3, 32).features(torch.randn(8, 3, 32, 32)).std() < 10


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: AlexNet(image_size=(7, 50)), "7×50 are too small for AlexNet"),
        (lambda: VGG16(image_size=32, padding="valid"), "too small for VGG16.*'valid' padding"),
        (lambda: LeNet5(pooling="median"), "no pooling 'median'"),
        (lambda: LeNet5(dropout=1), "dropout must be"),
        (lambda: LeNet5(width=0), "width multiplies"),
        (lambda: LeNet5()(torch.zeros(1, 3, 32, 32)), "N×1×32×32, not 1×3×32×32"),
    ],
)
def test_bad_options_and_sizes_are_explained(build, message):
    with pytest.raises(InputError, match=message):
        build()

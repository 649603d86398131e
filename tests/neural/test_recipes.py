import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits
from torch import nn

from tests.samples import coloured_images
from thetakit import InputError
from thetakit.neural import ImageClassifier, LeNet5, LpPool, ReflectPad

DIGITS, LABELS = (15 * load_digits().images).astype(np.uint8), load_digits().target
COLOURED = coloured_images(48, side=8)


class Own(nn.Module):
    """Written as tutorials do, with `view` and one ReLU for all layers."""

    def __init__(self, classes=10):
        super().__init__()
        self.filters, self.relu, self.head = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Linear(8 * 6 * 6, classes)

    def forward(self, images):
        return self.head(self.relu(self.filters(images)).view(len(images), -1))


def digits_accuracy(estimator):
    return estimator.fit(DIGITS[::2], LABELS[::2]).score(DIGITS[1::2], LABELS[1::2])


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("mlp", {}),
        ("lenet5", {}),
        ("lenet5", {"activation": "tanh", "pooling": "average", "optimiser": "sgd"}),
        ("lenet5", {"activation": "sigmoid", "batch_norm": True}),
        ("lenet5", {"loss": "hinge", "optimiser": "adamw"}),
        ("alexnet", {"width": 0.08}),
        ("vgg16", {"width": 0.08}),
    ],
)
def test_the_recipes_converge_from_the_expected_first_loss(model, settings):
    estimator = ImageClassifier(model, batch_size=32, steps=400, **settings)
    assert digits_accuracy(estimator) > 0.8
    expected = 9 if "loss" in settings else math.log(10)
    assert estimator.first_loss_ == pytest.approx({"value": expected, "expected": expected})


def test_layer_classes_are_options_and_are_saved_by_name():
    estimator = ImageClassifier("lenet5", padding=ReflectPad, pooling=LpPool, flip_filters=True, steps=3).fit(*COLOURED)
    assert estimator.layout_["arguments"].items() >= {"padding": "reflect", "pooling": "lp"}.items()
    restored = ImageClassifier("lenet5")
    restored.restore_state(estimator.saved_state())
    assert np.array_equal(restored.predict_proba(COLOURED[0]), estimator.predict_proba(COLOURED[0]))


def test_class_weights_move_the_odds_as_the_mathematics_says():
    pixels, y = np.zeros((80, 8, 8), np.uint8), np.arange(80) < 8
    for class_weight, chance in ((None, 0.1), ("balanced", 0.5)):
        own = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
        estimator = ImageClassifier(own, class_weight=class_weight, batch_size=80, steps=120, learning_rate=0.05)
        assert estimator.fit(pixels, y).predict_proba(pixels)[0, 1] == pytest.approx(chance, abs=0.01)


@pytest.mark.parametrize(("count", "batch_size"), [(65, 64), (33, 11), (5, 64)])
@pytest.mark.parametrize("loss", ["cross_entropy", "hinge"])
def test_odd_batches_train_with_mixed_labels_and_batch_norm(count, batch_size, loss):
    pixels, y = coloured_images(count, side=8)
    settings = {"batch_size": batch_size, "loss": loss, "class_weight": "balanced", "augment": "mixup, cutmix"}
    estimator = ImageClassifier("lenet5", batch_norm=True, steps=25, **settings).fit(pixels, y)
    assert np.mean(estimator.predict(pixels) == y) > 0.75


def test_a_copy_of_ones_own_module_is_trained():
    torch.manual_seed(0)
    module = Own()
    before = deepcopy(module.state_dict())
    assert digits_accuracy(clone(ImageClassifier(module, steps=150))) > 0.9
    assert digits_accuracy(ImageClassifier(module, steps=150, optimiser="muon", augment="noise")) > 0.9
    assert all(torch.equal(before[name], tensor) for name, tensor in module.state_dict().items())


@pytest.mark.parametrize(
    "build", [lambda: LeNet5(3, 3, 8), lambda: nn.Sequential(nn.LazyConv2d(4, 3), nn.Flatten(), nn.LazyLinear(3))]
)
def test_published_and_lazy_modules_serve_as_ones_own(build):
    torch.manual_seed(0)
    assert ImageClassifier(build(), steps=40).fit(*COLOURED).score(*COLOURED) > 0.9


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Own(), "Own cannot take a batch of N×3×8×8"),
        (LeNet5(10, 3, 8), "must give N×3 scores, one a class, but gives N×10"),
        (nn.Sequential(LeNet5(3, 3, 8), nn.Softmax(1)), "Remove its final softmax"),
        (LeNet5(3, 3, 8).requires_grad_(False), "nothing to train"),
        (LeNet5, "Give an instance"),
    ],
)
def test_an_unsuitable_module_is_explained(module, message):
    with pytest.raises(InputError, match=message):
        ImageClassifier(module).fit(*COLOURED)


@pytest.mark.parametrize(
    ("model", "settings", "pixels", "message"),
    [
        ("lenet5", {"augment": "crop(9)"}, COLOURED[0], "a crop of 9×9 is larger than the image, 8×8"),
        ("lenet5", {"augment": "center_crop(6)"}, COLOURED[0], "a size that prediction would never see"),
        ("lenet5", {"augment": "normalize"}, COLOURED[0], "normalises its own input"),
        ("vgg16", {}, COLOURED[0][:, :6], "6×8 are too small for VGG16"),
        ("vgg16", {"padding": "valid"}, COLOURED[0], "too little is left"),
        ("mlp", {}, COLOURED[0] * np.nan, "NaN|finite|missing"),
        ("mlp", {"pooling": "max"}, COLOURED[0], "pooling does not apply to mlp"),
        ("lenet5", {"batch_norm": "maybe"}, COLOURED[0], "true or false"),
    ],
)
def test_bad_input_is_refused_before_any_step(model, settings, pixels, message, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "backward", lambda *arguments: pytest.fail("training started"))
    with pytest.raises(InputError, match=message):
        ImageClassifier(model, **settings).fit(pixels, COLOURED[1])

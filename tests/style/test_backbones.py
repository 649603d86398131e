import json

import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.models.vgg import cfgs

from thetakit import InputError
from thetakit.style import content_loss, style_loss, stylize
from thetakit.style._network import FeatureNetwork
from thetakit.style._objective import Objective, roughness
from thetakit.style._weights import load_pretrained

MEAN, STD = (torch.tensor(values).view(3, 1, 1) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))


def random_picture(height, width):
    return torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(height))


def assert_same_features(ours, maps):
    torch.testing.assert_close(ours.T, maps[0].flatten(1), rtol=1e-3, atol=1e-4 * maps.max().item())


def backbone_folder(folder, weights, config):
    (folder / "model.safetensors").symlink_to(weights)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.mark.parametrize("size", [(32, 48), (37, 45)])
def test_rearranged_resnet_gives_timms_features(resnet, weights, size):
    picture, names = random_picture(*size), ["stem", "layer1", "layer2", "layer3"]
    network = FeatureNetwork(*load_pretrained(str(weights)), "stem", names)
    expected = resnet.forward_intermediates((picture - MEAN) / STD, indices=[0, 1, 2, 3], intermediates_only=True)
    for name, maps in zip(names, expected, strict=True):
        assert_same_features(network(picture)[name], maps)
    assert max(len(parameter) for parameter in network.parameters()) == 256, "layer4 is cut off"


def test_a_folders_own_preprocessing_is_used(weights, tmp_path):
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    network = FeatureNetwork(*load_pretrained(backbone_folder(tmp_path, weights, config)))
    assert network(torch.ones(1, 3, 16, 16))["pixels"].unique().tolist() == [2]


@pytest.mark.parametrize(("name", "relu4_2"), [("vgg16", 20), ("vgg19", 22)])
def test_vgg_from_a_file(name, relu4_2, tmp_path, photo, painting):
    torch.manual_seed(0)
    features = timm.models.VGG(cfgs[name], mlp_ratio=0.001).features.requires_grad_(False)
    path, picture = tmp_path / "weights.pth", random_picture(32, 32)
    torch.save({**features.state_dict(prefix="features."), "classifier.0.bias": torch.zeros(3)}, path)
    ours = FeatureNetwork(*load_pretrained(str(path)))(picture)
    assert_same_features(ours["relu4_2"], features[: relu4_2 + 1]((picture - MEAN) / STD))
    both = FeatureNetwork(*load_pretrained(str(path)), "conv4_2", ["relu4_2"])(picture)
    assert_same_features(both["conv4_2"], features[:relu4_2]((picture - MEAN) / STD))
    assert both["conv4_2"].min() < 0 == both["relu4_2"].min()
    assert stylize(photo, painting, backbone=path, size=32, steps=1).size == (32, 24)


def standardised_style_loss(objective, picture, style):
    network, targets = objective.network, objective.style_targets

    def standardised(image):
        layers = network(image)
        return [((layers[name] - targets[name].centre) * targets[name].scale).T for name in network.layer_weights]

    return style_loss(standardised(picture), standardised(style), list(network.layer_weights.values()))


def test_the_objective_and_its_gradient_are_the_public_losses(weights):
    network = FeatureNetwork(*load_pretrained(str(weights))).double()
    photo, style = random_picture(32, 40).double(), random_picture(48, 36).double() ** 3
    picture = (1 - photo).requires_grad_()
    objective = Objective(network, photo, [style], [1], style_weight=3, smoothness=2)
    total, losses = objective(picture)

    content = content_loss(*(network(image)["layer2"] * objective.content_scale for image in (picture, photo)))
    style = standardised_style_loss(objective, picture, style)
    expected = (content + 3 * style + 2 * roughness(picture)) / 6
    assert (losses.content, losses.style) == pytest.approx((content.item(), style.item()))
    torch.testing.assert_close(*(torch.autograd.grad(loss, picture)[0] for loss in (total, expected)))


def test_a_blend_descends_as_the_weighted_sum_of_its_style_losses(weights):
    network = FeatureNetwork(*load_pretrained(str(weights))).double()
    photo = random_picture(32, 40).double()
    styles, shares = [random_picture(48, 36).double() ** 3, random_picture(40, 40).double() ** 0.5], [0.75, 0.25]
    picture = (1 - photo).requires_grad_()
    objective = Objective(network, photo, styles, shares, style_weight=1, smoothness=0)
    objective.shares = [0.0, 1.0, 0.0]

    expected = sum(
        share * standardised_style_loss(objective, picture, style) for share, style in zip(shares, styles, strict=True)
    )
    torch.testing.assert_close(*(torch.autograd.grad(loss, picture)[0] for loss in (objective(picture)[0], expected)))


def test_unusable_weights_are_refused_never_replaced(resnet, weights, tmp_path):
    state = resnet.state_dict()
    save_file({"conv1.weight": state["conv1.weight"]}, tmp_path / "part.safetensors")
    save_file({"conv1.weight": state["conv1.weight"] * torch.nan}, tmp_path / "nan.safetensors")
    torch.save(torch.nn.ReLU(), tmp_path / "module.pt")
    (tmp_path / "cut.safetensors").write_bytes(weights.read_bytes()[:1000])
    for backbone, phrase in {
        tmp_path / "part.safetensors": "do not fit",
        tmp_path / "nan.safetensors": "NaN",
        tmp_path / "module.pt": "cannot be read",
        tmp_path / "cut.safetensors": "cannot be read",
        tmp_path / "absent.pth": "no weights file",
        backbone_folder(tmp_path, weights, {"model_type": "dinov2"}): "VGG or a ResNet",
        "vit_tiny_patch16_224": "VGG or a ResNet",
        "resnet81": "resnet81",
    }.items():
        with pytest.raises(InputError, match=phrase):
            load_pretrained(str(backbone))

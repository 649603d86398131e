import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file


@pytest.fixture(scope="session")
def resnet():
    """Random weights, with BatchNorm statistics that folding could get wrong."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = timm.create_model("resnet18", zero_init_last=False).eval().requires_grad_(False)
        for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            for values in (norm.weight, norm.running_var):
                values.uniform_(0.5, 1.5)
            for values in (norm.bias, norm.running_mean):
                values.normal_(0, 0.1)
    return model


@pytest.fixture(scope="session")
def weights(resnet, tmp_path_factory):
    path = tmp_path_factory.mktemp("backbone") / "model.safetensors"
    save_file(resnet.state_dict(), path)
    return path


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """A folder with timm's smallest ResNet, for the tests that paint."""
    folder = tmp_path_factory.mktemp("tiny")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text('{"architecture": "test_resnet"}')
    return folder


@pytest.fixture
def photo():
    """A bright red disc on dark red."""
    rows, columns = np.mgrid[:60, :80]
    disc = np.hypot(rows - 30, columns - 40) < 18
    return Image.fromarray(np.where(disc[..., None], (240, 150, 130), (120, 40, 30)).astype(np.uint8))


@pytest.fixture
def painting():
    """Blue diagonal stripes."""
    wave = np.sin(np.mgrid[:70, :70].sum(0) / 1.5)[..., None]
    return Image.fromarray((np.array([60, 100, 190]) + 50 * wave).astype(np.uint8))

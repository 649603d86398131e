import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import thetakit
from tests.samples import coloured_images, write_class_folders, write_tiny_dinov2
from thetakit import InputError
from thetakit.neural import ImageClassifier
from thetakit.neural._backbones.backbone import Backbone, load_backbone

IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def test_dinov2_agrees_with_timms_transformer(tmp_path):
    published = load_file(write_tiny_dinov2(tmp_path, depth=2) / "model.safetensors")
    reference = timm.models.VisionTransformer(12, 4, num_classes=0, embed_dim=8, depth=2, num_heads=2, init_values=1)
    renames = {
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.": "",
        "encoder.layer": "blocks",
        "attention.output.dense": "attn.proj",
        "attention.attention.query": "attn.qkv",
        "layer_scale": "ls",
        "lambda1": "gamma",
        "layernorm": "norm",
    }
    weights = {}
    for name, tensor in published.items():
        if "query" in name:
            tensor = torch.cat([published[name.replace("query", part)] for part in ("query", "key", "value")])
        for old, new in renames.items():
            name = name.replace(old, new)
        weights[name] = tensor
    reference.load_state_dict({name: weights[name] for name in reference.state_dict()})
    pixels = coloured_images(4, side=12)[0]
    images = torch.from_numpy((pixels / np.float32(255) - IMAGENET[0]) / IMAGENET[1]).permute(0, 3, 1, 2)
    tokens = reference.eval().forward_features(images).detach().numpy()
    expected = np.c_[tokens[:, 0], tokens[:, 1:].mean(axis=1)]
    assert load_backbone(tmp_path, 12).embed(pixels) == pytest.approx(expected, abs=1e-4)


def test_a_timm_folder_keeps_its_own_preprocessing_and_the_run_needs_it_no_more(tmp_path):
    arguments = {"channels": [4, 4, 4, 4], "layers": [1, 1, 1, 1]}
    reference = timm.create_model("resnet18", **arguments).eval()
    (folder := tmp_path / "backbone").mkdir()
    save_file(reference.state_dict(), folder / "model.safetensors")
    preprocessing = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "resnet18", "model_args": arguments, "pretrained_cfg": preprocessing}
    (folder / "config.json").write_text(json.dumps(config))
    pixels = coloured_images(4, side=32)[0]
    reference.reset_classifier(0)
    expected = reference((torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25).detach().numpy()
    assert load_backbone(folder, 32).embed(pixels) == pytest.approx(expected, abs=1e-4)

    photos = write_class_folders(tmp_path / "photos", 30)
    run = thetakit.train_images(photos, model="pretrained", settings={"backbone": str(folder)}, out=tmp_path / "run")
    before = run.predict(photos)
    shutil.rmtree(folder)
    assert thetakit.load(run.path).predict(photos).equals(before)
    assert str(tmp_path) not in (run.path / "run.json").read_text()


def test_each_image_is_embedded_once_over_all_folds(tmp_path, monkeypatch):
    embedded, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda self, pixels: embedded.append(len(pixels)) or forward(self, pixels))
    X, y = coloured_images(30)
    model = ImageClassifier("pretrained", backbone=str(write_tiny_dinov2(tmp_path)))
    for fold in range(3):
        held = np.arange(30) // 10 == fold
        assert model.fit(X[~held], y[~held]).score(X[held], y[held]) > 0.6
    assert sum(embedded) == 30


def test_missing_weights_are_never_replaced_by_random_ones(tmp_path):
    weights = load_file(file := write_tiny_dinov2(tmp_path) / "model.safetensors")
    del weights["layernorm.bias"]
    save_file(weights, file)
    with pytest.raises(InputError, match=r"does not match.*layernorm\.bias"):
        load_backbone(tmp_path, 12)


def test_an_unreachable_hub_names_the_alternatives(tmp_path):
    photos = write_class_folders(tmp_path / "photos", 12, side=80)
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{bound_but_not_listening.getsockname()[1]}"
        hub = {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": str(tmp_path / "empty"), "no_proxy": "127.0.0.1"}
        command = [sys.executable, "-m", "thetakit", "train", "images", photos]
        done = subprocess.run(command, env=os.environ | hub, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "--model fastnet" in done.stderr
    assert "backbone=FOLDER" in done.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.hub
@pytest.mark.realdata
def test_flowers(real_data, cli):
    result = cli("train", "images", real_data / "photos/flowers", "--json").json
    assert result["model"] == "pretrained"
    assert result["metrics"]["accuracy"]["value"] >= 0.9

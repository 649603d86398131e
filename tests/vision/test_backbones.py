import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import thetakit
from tests.samples import coloured_images, write_class_folders, write_tiny_dinov2, write_tiny_siglip
from thetakit import InputError
from thetakit.neural import ImageClassifier, ImageEmbedder
from thetakit.vision.transformer_weights import dequantised, quantised

IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
PIXELS, CLASSES = coloured_images(30, side=12)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Wide enough to run in 8-bit arithmetic, as the default backbone does."""
    return str(write_tiny_dinov2(tmp_path_factory.mktemp("wide"), width=128, depth=2))


def vectors_by_timm(folder, pixels, patch=4, **architecture):
    published = load_file(f"{folder}/model.safetensors")
    reference = timm.models.VisionTransformer(pixels.shape[1], patch, num_classes=0, init_values=1, **architecture)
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
    grid = [pixels.shape[1] // patch] * 2
    weights["pos_embed"] = timm.layers.resample_abs_pos_embed(weights["pos_embed"], grid, antialias=False)
    reference.load_state_dict({name: weights[name] for name in reference.state_dict()})
    images = torch.from_numpy((pixels / np.float32(255) - IMAGENET[0]) / IMAGENET[1]).permute(0, 3, 1, 2)
    with torch.no_grad():
        tokens = reference.eval().forward_features(images).numpy()
    return np.c_[tokens[:, 0], tokens[:, 1:].mean(axis=1)]


def relative_errors(found, expected):
    return np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)


def test_dinov2_agrees_with_timms_transformer_at_another_size_than_its_own(tmp_path):
    folder, pixels = write_tiny_dinov2(tmp_path, depth=2, grid=11), coloured_images(4, side=32)[0]
    found = ImageEmbedder(str(folder), image_size=32).transform(pixels)
    assert relative_errors(found, vectors_by_timm(folder, pixels, embed_dim=8, depth=2, num_heads=2)).max() < 0.01


@pytest.mark.hub
def test_the_default_backbone_in_8_bits_agrees_with_timms_transformer():
    from huggingface_hub import hf_hub_download
    from sklearn.datasets import load_sample_images

    pixels = np.array([Image.fromarray(photo).resize((196, 196)) for photo in load_sample_images().images])
    found = ImageEmbedder().fit_transform(pixels)
    folder = os.path.dirname(hf_hub_download("facebook/dinov2-small", "model.safetensors"))  # noqa: PTH120
    expected = vectors_by_timm(folder, pixels, patch=14, embed_dim=384, depth=12, num_heads=6)
    assert found.shape == (2, 768)
    assert relative_errors(found, expected).max() < 0.15


def vectors_by_timms_siglip(folder, pixels, patch, **architecture):
    published = {
        name.removeprefix("vision_model."): it for name, it in load_file(f"{folder}/model.safetensors").items()
    }
    options = {"class_token": False, "global_pool": "map", "act_layer": "gelu_tanh", "num_classes": 0}
    reference = timm.models.VisionTransformer(pixels.shape[1], patch, **options, **architecture)
    renames = {
        "embeddings.patch_embedding": "patch_embed.proj",
        "encoder.layers": "blocks",
        "self_attn.out_proj": "attn.proj",
        "self_attn.q_proj": "attn.qkv",
        "post_layernorm|layer_?norm": "norm",
        "attention.out_proj": "proj",
        "head.probe": "head.latent",
        "^head": "attn_pool",
    }
    weights = {"pos_embed": published["embeddings.position_embedding.weight"][None]}
    for name, tensor in published.items():
        if "q_proj" in name:
            tensor = torch.cat([published[name.replace("q_proj", f"{part}_proj")] for part in "qkv"])
        for old, new in renames.items():
            name = re.sub(old, new, name)
        weights[name] = tensor
    for kind in ("weight", "bias"):
        query, *others = weights[f"attn_pool.attention.in_proj_{kind}"].chunk(3)
        weights |= {f"attn_pool.q.{kind}": query, f"attn_pool.kv.{kind}": torch.cat(others)}
    reference.load_state_dict({name: weights[name] for name in reference.state_dict()})
    with torch.no_grad():
        tokens = reference.eval().forward_features(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1)
        return np.c_[reference.attn_pool(tokens), tokens.mean(dim=1)]


@pytest.mark.parametrize(("width", "error"), [(8, 0.01), (128, 0.03)], ids=["float", "integer"])
def test_siglip_agrees_with_timms(width, error, tmp_path):
    folder, pixels = write_tiny_siglip(tmp_path, width), coloured_images(4, side=16)[0]
    expected = vectors_by_timms_siglip(folder, pixels, 4, embed_dim=width, depth=2, num_heads=2, mlp_ratio=2)
    assert relative_errors(ImageEmbedder(str(folder)).transform(pixels), expected).max() < error


def test_one_huge_token_does_not_round_siglips_others_away(tmp_path):
    weights = load_file(file := write_tiny_siglip(tmp_path, 128) / "model.safetensors")
    # The first patch points one way, and one neuron answers to that alone, as in the published network.
    direction = torch.tensor([1.0, -1.0] * 64)
    weights["vision_model.embeddings.position_embedding.weight"][0] = 100 * direction
    layer = "vision_model.encoder.layers.0.mlp"
    weights[f"{layer}.fc1.weight"][0], weights[f"{layer}.fc1.bias"][0] = 20 * direction, -1500
    weights[f"{layer}.fc2.weight"][:, 0] = 0
    save_file(weights, file)
    pixels = coloured_images(4, side=16)[0]
    expected = vectors_by_timms_siglip(tmp_path, pixels, 4, embed_dim=128, depth=2, num_heads=2, mlp_ratio=2)
    assert relative_errors(ImageEmbedder(str(tmp_path)).transform(pixels), expected).max() < 0.05


def test_the_pooled_features_and_tokens_are_the_same_in_torch(tmp_path):
    from thetakit.neural.backbones import runner
    from thetakit.vision.encoder import load_encoder

    encoder, pixels = load_encoder(write_tiny_dinov2(tmp_path, depth=4)), coloured_images(1, side=20)[0][:, :12]
    ours, theirs = encoder.engine(12, 20).run(pixels), runner(encoder.layout, encoder.weights, 12, 20, "cpu")(pixels)
    assert ours.pooled.shape == (1, 4 * 5 * 8) and ours.pooled == pytest.approx(theirs.pooled, abs=1e-4)
    assert ours.tokens.shape == (1, 15, 8) and ours.tokens == pytest.approx(theirs.tokens, abs=1e-3)


def test_an_engine_that_multiplies_wrongly_is_found_out_and_not_used(tmp_path, monkeypatch):
    folder, run = write_tiny_dinov2(tmp_path, width=128), onnxruntime.InferenceSession.run

    def faulty(session, names, feed):
        results = run(session, names, feed)
        multiplies_integers = any(output.name.endswith(".output") for output in session.get_outputs())
        return [
            -it if multiplies_integers and "input" not in name else it for name, it in zip(names, results, strict=True)
        ]

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", faulty)
    with pytest.warns(thetakit.ThetakitWarning, match="8-bit products give wrong answers"):
        found = ImageEmbedder(str(folder)).transform(PIXELS[:2])
    assert relative_errors(found, vectors_by_timm(folder, PIXELS[:2], embed_dim=128, depth=1, num_heads=2)).max() < 0.1


def test_a_backbone_scales_its_pixels_as_its_preprocessor_says(tmp_path):
    folder, dark = write_tiny_dinov2(tmp_path / "own"), PIXELS[:3] // 2
    preprocessing = {"image_mean": (IMAGENET[0] / 2).tolist(), "image_std": (IMAGENET[1] / 2).tolist()}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    expected = ImageEmbedder(str(write_tiny_dinov2(tmp_path / "usual"))).transform(2 * dark)
    assert ImageEmbedder(str(folder)).transform(dark) == pytest.approx(expected, abs=1e-4)


def test_a_fine_tuned_classifier_in_bfloat16_serves_as_a_backbone(tmp_path):
    expected = ImageEmbedder(str(write_tiny_dinov2(tmp_path / "plain"))).transform(PIXELS[:3])
    weights = load_file(file := write_tiny_dinov2(tmp_path / "tuned") / "model.safetensors")
    save_file(
        {f"dinov2.{name}": it.bfloat16() for name, it in weights.items()} | {"classifier.bias": torch.ones(2)}, file
    )
    assert relative_errors(ImageEmbedder(str(tmp_path / "tuned")).transform(PIXELS[:3]), expected).max() < 0.02


def test_a_vector_depends_on_neither_the_batch_nor_the_form_of_its_picture(wide, tmp_path, monkeypatch):
    monkeypatch.setenv("THETAKIT_CACHE_LIMIT", "0")
    embedder, pixels = ImageEmbedder(wide), coloured_images(5, side=20)[0]
    Image.fromarray(pixels[3]).save(file := tmp_path / "one.png")
    expected = embedder.transform(pixels)[3]
    with file.open("rb") as opened:
        forms = [file, str(file), file.read_bytes(), opened, Image.open(file), pixels[3], pixels[3].transpose(2, 0, 1)]
        assert all(np.array_equal(vector, expected) for vector in embedder.transform(forms))
        assert all(np.array_equal(embedder.transform(form), [expected]) for form in forms)


def test_the_embedder_is_a_step_of_a_pipeline(wide):
    pipeline = make_pipeline(ImageEmbedder(wide), LogisticRegression()).fit(PIXELS[:21], CLASSES[:21])
    assert pickle.loads(pickle.dumps(pipeline)).score(PIXELS[21:], CLASSES[21:]) == 1
    assert len(pipeline[0].get_feature_names_out()) == pipeline[1].n_features_in_ == 256


@given(st.integers(0, 1000), st.integers(2, 41), st.sampled_from([0.0, 1.0, -5.0]))
def test_no_pair_of_weights_can_saturate_a_sum_of_16_bits(seed, inputs, mean):
    matrix = np.random.default_rng(seed).normal(mean, size=(5, inputs)).astype(np.float32)
    rounded = quantised({"blocks.0.qkv.weight": matrix})
    whole = rounded["blocks.0.qkv.weight"].astype(int)
    for one_sign in (whole.clip(0), (-whole).clip(0)):
        assert 255 * np.add.reduceat(one_sign, np.arange(0, inputs, 2), axis=1).max() < 2**15
    error = np.abs(dequantised(rounded)["blocks.0.qkv.weight"] - matrix)
    assert (error <= 1.001 * np.abs(matrix).max(axis=1, keepdims=True) / 127).all()


def test_rounding_does_not_decide_a_close_call(wide):
    """Between two classes, 8-bit noise would flip the answer back and forth, and otherwise on another processor."""
    model = ImageClassifier("pretrained", backbone=wide).fit(PIXELS, CLASSES)

    def in_float32(pixels):
        return replace(model.pretrained_, exact=True).scores_of_pixels(pixels).argmax(axis=1)

    def blends(shares):
        return np.array([np.rint((1 - share) * PIXELS[0] + share * PIXELS[1]) for share in shares], np.uint8)

    coarse = np.linspace(0, 1, 51)
    turn = coarse[np.flatnonzero(np.diff(in_float32(blends(coarse))))[0]]
    pixels = blends(np.linspace(turn - 0.01, turn + 0.03, 60))
    assert len(set(expected := in_float32(pixels))) == 2
    assert np.array_equal(model.predict(pixels), expected)


def test_a_timm_folder_keeps_its_own_preprocessing_and_the_run_needs_it_no_more(tmp_path, no_reports):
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
    assert ImageEmbedder(str(folder)).transform(pixels) == pytest.approx(expected, abs=1e-4)

    photos = write_class_folders(tmp_path / "photos", 30)
    run = thetakit.train_images(photos, model="pretrained", settings={"backbone": str(folder)}, out=tmp_path / "run")
    before = run.predict(photos)
    shutil.rmtree(folder)
    assert thetakit.load(run.path).predict(photos).equals(before)
    assert str(tmp_path) not in (run.path / "run.json").read_text()
    assert run.export(tmp_path / "model.onnx")["largest_difference"] < 1e-4


def write_timm_folder(folder, network, architecture, side, **arguments):
    folder.mkdir(exist_ok=True)
    save_file(network.state_dict(), folder / "model.safetensors")
    preprocessing = {"input_size": [3, side, side], "mean": [0] * 3, "std": [1] * 3}
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": preprocessing}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def vectors_at(network, pixels, side):
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    return network.eval()(torch.nn.functional.interpolate(images, side, mode="bicubic")).detach().numpy()


@pytest.mark.parametrize(
    ("architecture", "arguments", "published", "taken"),
    [
        ("dla46_c", {}, 224, 128),
        ("vit_tiny_patch16_224", {"depth": 1, "embed_dim": 12, "img_size": 112}, 112, 112),
        ("resnet18", {"channels": [4, 4, 4, 4]}, 224, 100),
    ],
    ids=["whole strides", "one size only", "any size"],
)
def test_a_timm_network_gets_a_size_that_it_takes(architecture, arguments, published, taken, tmp_path):
    network, pixels = timm.create_model(architecture, num_classes=0, **arguments), coloured_images(2, side=100)[0]
    write_timm_folder(tmp_path, network, architecture, published, **arguments)
    found = ImageEmbedder(str(tmp_path), image_size=100).transform(pixels)
    assert relative_errors(found, vectors_at(network, pixels, taken)).max() < 1e-4


@pytest.mark.parametrize("tag", ["", ".openai"])
def test_a_timm_name_outranks_the_config_of_a_repository_that_it_shares(tag, tmp_path, monkeypatch):
    name, arguments = "vit_base_patch32_clip_quickgelu_224", {"depth": 1, "embed_dim": 24, "img_size": 32}
    network, pixels = timm.create_model(name, num_classes=0, **arguments), coloured_images(2, side=32)[0]
    torch.nn.init.normal_(network.blocks[0].mlp.fc1.weight)
    write_timm_folder(tmp_path, network, "vit_base_patch32_clip_224", 32, **arguments)

    def cached(repository, file, revision):
        assert repository.startswith("timm/vit_base_patch32_clip_224.")
        return str(tmp_path / file)

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", cached)
    expected = vectors_at(network, pixels, 32)
    assert relative_errors(ImageEmbedder(name + tag).transform(pixels), expected).max() < 1e-5
    assert relative_errors(ImageEmbedder(str(tmp_path)).transform(pixels), expected).max() > 1e-4


def test_missing_weights_are_never_replaced_by_random_ones(tmp_path):
    weights = load_file(file := write_tiny_dinov2(tmp_path) / "model.safetensors")
    del weights["layernorm.bias"]
    save_file(weights, file)
    with pytest.raises(InputError, match=r"does not match.*layernorm\.bias"):
        ImageEmbedder(str(tmp_path)).transform(PIXELS)


def test_without_the_hub_auto_takes_fastnet_and_pretrained_names_the_alternatives(cli, tmp_path, monkeypatch):
    from huggingface_hub import constants

    photos = write_class_folders(tmp_path / "photos", 15, side=32)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert cli("train", "images", photos, "--model", "pretrained").refused("--model fastnet", "backbone=FOLDER")
    assert not (tmp_path / "runs").exists()
    result = cli("train", "images", photos, "--time-budget", 0.2, "--json").json
    assert result["model"] == "fastnet"
    assert "no-backbone" in [warning["code"] for warning in result["warnings"]]


@pytest.mark.hub
def test_a_default_run_on_photos_and_its_predictions_need_no_torch(tmp_path):
    write_class_folders(tmp_path / "photos", 12, side=64)
    script = (
        "import sys, thetakit; run = thetakit.train_images('photos'); table = run.predict('photos');"
        "print(run.model, 'torch' in sys.modules, (table.prediction == table.id.str.split('/').str[0]).mean() > 0.8)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["pretrained", "False", "True"], done.stderr
    assert thetakit.load(tmp_path / "runs/photos").export(tmp_path / "model.onnx")["bytes"] < 30e6


@pytest.mark.hub
@pytest.mark.realdata
def test_flowers(real_data, cli, no_reports):
    result = cli("train", "images", real_data / "photos/flowers", "--json").json
    assert result["model"] == "pretrained"
    assert result["metrics"]["accuracy"]["value"] >= 0.9

"""Small made-up data that a model can learn in a moment."""

import json

import numpy as np
import pandas as pd
from PIL import Image

COLOURS = ("red", "green", "blue")


def coloured_images(count=60, side=16, classes=3, seed=0):
    """Random blotches in which one channel, the class, is brighter."""
    rng = np.random.default_rng(seed)
    codes = np.arange(count) % classes
    coarse = rng.integers(0, 150, (count, 4, 4, 3), dtype=np.uint8)
    coarse[np.arange(count), ..., codes] += 100
    return np.array([np.asarray(Image.fromarray(image).resize((side, side))) for image in coarse]), codes


def write_class_folders(root, count=60, side=16, names=COLOURS, seed=0):
    for number, (image, code) in enumerate(zip(*coloured_images(count, side, len(names), seed), strict=True)):
        (root / names[code]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[code] / f"{number:03}.png")
    return root


def write_tiny_dinov2(folder, width=8, depth=1, grid=3, patch=4):
    """Random weights under the names that Hugging Face's transformers gives them."""
    from safetensors.numpy import save_file

    layers = {"embeddings.patch_embeddings.projection": (width, 3, patch, patch), "layernorm": (width,)}
    shapes = {"embeddings.cls_token": (1, 1, width), "embeddings.position_embeddings": (1, 1 + grid**2, width)}
    for layer in (f"encoder.layer.{number}" for number in range(depth)):
        attention = ("attention.query", "attention.key", "attention.value", "output.dense")
        layers |= {f"{layer}.attention.{name}": (width, width) for name in attention}
        layers |= {f"{layer}.mlp.fc1": (4 * width, width), f"{layer}.mlp.fc2": (width, 4 * width)}
        layers |= {f"{layer}.norm{half}": (width,) for half in (1, 2)}
        shapes |= {f"{layer}.layer_scale{half}.lambda1": (width,) for half in (1, 2)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal("norm" in name, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    config = {"model_type": "dinov2", "hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": 2}
    config |= {"mlp_ratio": 4, "patch_size": patch, "image_size": grid * patch, "layer_norm_eps": 1e-6}
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_tiny_siglip(folder, width=8, depth=2, side=16, patch=4):
    """Random weights under the names of Hugging Face's transformers, with a trace of the text network."""
    from safetensors.numpy import save_file

    def mlp(layer):
        return {f"{layer}.mlp.fc1": (2 * width, width), f"{layer}.mlp.fc2": (width, 2 * width)}

    layers = {"embeddings.patch_embedding": (width, 3, patch, patch), "post_layernorm": (width,)}
    layers |= {"head.attention.out_proj": (width, width), "head.layernorm": (width,), **mlp("head")}
    for layer in (f"encoder.layers.{number}" for number in range(depth)):
        layers |= {f"{layer}.self_attn.{name}_proj": (width, width) for name in ("q", "k", "v", "out")}
        layers |= {f"{layer}.layer_norm{half}": (width,) for half in (1, 2)} | mlp(layer)
    shapes = {"embeddings.position_embedding.weight": ((side // patch) ** 2, width), "head.probe": (1, 1, width)}
    shapes |= {"head.attention.in_proj_weight": (3 * width, width), "head.attention.in_proj_bias": (3 * width,)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng, size = np.random.default_rng(0), 0.6 / width**0.5
    weights = {f"vision_model.{name}": rng.normal("norm" in name, size, shape) for name, shape in shapes.items()}
    weights["text_model.head.weight"] = np.zeros((2, 2))
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": depth, "num_attention_heads": 2}
    config = {"model_type": "siglip", "vision_config": sizes | {"image_size": side, "patch_size": patch}}
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: array.astype(np.float32) for name, array in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def policies(count=5000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "power": rng.normal(3000, 2, count),
            "age": np.where(rng.random(count) < 0.03, np.nan, rng.integers(18, 90, count)),
            "region": rng.choice(["east", "north", "south", "west"], count),
            "years": rng.uniform(0.2, 2, count),
        }
    )
    risk = np.exp(0.2 * (frame["power"] - 3000) + 0.5 * (frame["region"] == "west"))
    renewed = np.where(rng.random(count) < 1 / (1 + risk), "yes", "no")
    return frame.assign(claims=rng.poisson(risk * frame["years"]) + 0.0, cost=rng.gamma(3, risk), renewed=renewed)


def write_parquet_parts(frame, folder, ends=(1000, 4000)):
    folder.mkdir()
    for number, rows in enumerate(np.split(np.arange(len(frame)), ends)):
        frame.iloc[rows].to_parquet(folder / f"{number}.parquet")
    return folder

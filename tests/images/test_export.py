import json

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy import special

import thetakit
from tests.conftest import reports_skipped
from tests.samples import coloured_images, write_tiny_dinov2
from thetakit.export.graph import Graph
from thetakit.export.resizing import resized
from thetakit.io.images.picture import Shape

PIXELS, CLASSES = coloured_images(30, side=40)


def run_onnx(model, pixels):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"pixels": pixels})


def prepared(picture, height, width, channels, resize):
    image, size = Image.fromarray(picture), (width, height)
    image = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}[resize](image, size)
    return (
        np.asarray(image.convert("RGB" if channels == 3 else "L"), np.float32)
        .reshape(1, *size[::-1], -1)
        .transpose(0, 3, 1, 2)
        .copy()
    )


@given(st.integers(3, 45), st.integers(3, 45), st.sampled_from(["crop", "stretch"]), st.sampled_from([1, 3]))
def test_the_graph_resizes_as_pillow_does(height, width, rule, channels):
    pixels = np.random.default_rng(height * width).integers(64, 192, size=(1, height, width, 3), dtype=np.uint8)
    graph = Graph()
    given = graph.input("pixels", np.uint8, "height", "width", "channels")
    graph.output("resized", resized(graph, given, Shape(9, 12, channels, rule)), np.uint8, 9, 12, channels)
    picture = Image.fromarray(pixels[0])
    expected = ImageOps.fit(picture, (12, 9)) if rule == "crop" else picture.resize((12, 9))
    expected = np.asarray(expected.convert("RGB" if channels == 3 else "L"), int).reshape(1, 9, 12, channels)
    # Pillow rounds after each axis, and chooses which comes first.
    assert np.abs(run_onnx(graph.serialised(), pixels)[0] - expected).max() <= 1


@pytest.mark.parametrize(
    "options",
    [
        {"model": "hinge", "resize": "pad", "positive": "1", "threshold": 0.2},
        {"model": "fastnet", "image_size": 12, "settings": {"steps": 5}},
        {"model": "pretrained", "image_size": 256},
        {"model": "pretrained", "settings": {"views": "32x28+40x40-mirrored"}},
    ],
    ids=str,
)
def test_both_forms_of_an_export_agree_with_predict(options, tmp_path):
    if options["model"] == "pretrained":
        backbone = str(write_tiny_dinov2(tmp_path / "backbone", grid=10))
        options = options | {"settings": options.get("settings", {}) | {"backbone": backbone}}
    with reports_skipped():
        run = thetakit.train_images((PIXELS, CLASSES), out=tmp_path / "run", **options)
    run.export(file := tmp_path / "model.onnx")
    for pixels in (PIXELS[:3, :17], PIXELS[:3, :, :25].repeat(2, axis=1), PIXELS[:3, ..., :1]):
        labels, probabilities, unfamiliar = run_onnx(str(file), np.ascontiguousarray(pixels))
        table = run.predict(pixels)
        assert labels.tolist() == table["prediction"].astype(str).tolist()
        assert probabilities == pytest.approx(table.filter(like="p_").to_numpy(), abs=1e-3)
        assert unfamiliar.tolist() == table["unfamiliar"].tolist()

    facts, cv2 = run.export(file, portable=True, overwrite=True), pytest.importorskip("cv2")
    session, network = onnxruntime.InferenceSession(file), cv2.dnn.readNetFromONNX(str(file))
    metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["threshold"] == options.get("threshold") and facts["different_labels"] == 0
    pictures = [*PIXELS[:3], np.full_like(PIXELS[0], 255)]
    table = run.predict(pictures)
    assert set(table["unfamiliar"]) == {False, True}
    for picture, (_, row) in zip(pictures, table.iterrows(), strict=True):
        feed = {name: prepared(picture, **form) for name, form in metadata["preparation"]["inputs"].items()}
        for name, blob in feed.items():
            network.setInput(blob, name)
        for label, probabilities, unfamiliar in (session.run(None, feed), network.forward(facts["outputs"])):
            assert metadata["classes"][int(label.item())] == str(row["prediction"])
            assert probabilities[0] == pytest.approx(row.filter(like="p_").to_numpy(float), abs=1e-3)
            assert unfamiliar.item() == row["unfamiliar"]


def test_predict_and_the_file_fall_on_one_side_of_any_threshold(tmp_path, no_reports):
    settings, labels = {"backbone": str(write_tiny_dinov2(tmp_path / "backbone", width=128, depth=2))}, CLASSES == 0
    run = thetakit.train_images((PIXELS, labels), image_size=12, settings=settings, out=tmp_path / "run")
    facts = run.export(file := tmp_path / "model.onnx")
    pixels = PIXELS[:6, :12, :12].copy()
    chances = run_onnx(str(file), pixels)[1][:, 1].astype(float)
    rounding = np.abs(chances - run.predict(pixels)["p_True"]).max()
    assert rounding > 1e-5 and rounding / 30 < facts["largest_difference"] < 0.1
    for picture, log_odds in zip(pixels, special.logit(chances), strict=True):
        below, above = (run.predict(picture, threshold=special.expit(log_odds + step)) for step in (-1e-3, 1e-3))
        assert (below["prediction"].item(), above["prediction"].item()) == (True, False)


def test_views_share_one_copy_of_the_backbone(tmp_path, no_reports):
    backbone, sizes = str(write_tiny_dinov2(tmp_path / "backbone", width=128, depth=2)), []
    for views in ("12x12", "12x12+12x12-mirrored"):
        run = thetakit.train_images(
            (PIXELS, CLASSES), out=tmp_path / views, settings={"backbone": backbone, "views": views}
        )
        sizes.append(run.export(tmp_path / f"{views}.onnx")["bytes"])
    # The two blocks have 393,216 weights of a byte each. A second view adds only its own heads and positions.
    assert sizes[1] - sizes[0] < 393_216 / 2
    assert sizes[0] < (tmp_path / "backbone/model.safetensors").stat().st_size / 2


def test_a_torch_without_the_tracing_exporter_is_named(tmp_path, no_reports, monkeypatch):
    options = {"model": "fastnet", "image_size": 8, "settings": {"steps": 1}}
    run = thetakit.train_images((PIXELS, CLASSES), out=tmp_path / "run", **options)
    monkeypatch.setattr("torch.onnx.export", lambda model, args, f: None)
    with pytest.raises(thetakit.InputError, match=r"PyTorch 2\S+ cannot write this network as ONNX.*dynamo"):
        run.export(tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()

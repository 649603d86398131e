import numpy as np
import pytest
from PIL import Image

import thetakit
from tests.samples import write_class_folders
from thetakit.core import memory
from thetakit.io.images import source as image_source
from thetakit.io.images.layouts import open_images
from thetakit.io.images.picture import Shape


@pytest.fixture
def scarce_memory(monkeypatch, tmp_path):
    monkeypatch.setenv("THETAKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(memory, "_BYTES_A_COPY", 2000)
    monkeypatch.setattr(memory, "_SHARE_FOR_ONE_COPY", 0)


def test_only_changed_files_are_decoded_again(scarce_memory, tmp_path, monkeypatch):
    root, decoded, read = write_class_folders(tmp_path / "photos", 12), [], image_source.read_picture
    monkeypatch.setattr(
        image_source, "read_picture", lambda path, *size: decoded.append(path.name) or read(path, *size)
    )

    def load():
        decoded.clear()
        dataset = open_images(root).load(Shape(16, 16), cache=True)
        for name, pixels in zip(dataset.ids, dataset.inputs, strict=True):
            assert np.array_equal(pixels, Image.open(root / name))
        return len(dataset), sorted(decoded)

    assert len(load()[1]) == 12
    assert load() == (12, [])
    Image.new("RGB", (16, 16), "white").save(root / "red" / "003.png")
    Image.new("RGB", (16, 16), "black").save(root / "red" / "new.png")
    (root / "green" / "001.png").unlink()
    assert load() == (12, ["003.png", "new.png"])
    next((tmp_path / "cache").rglob("pixels")).write_bytes(b"cut short")
    assert len(load()[1]) == 12


@pytest.mark.parametrize("options", [{"model": "hinge"}, {"model": "fastnet", "settings": {"steps": 4}}])
def test_images_on_disk_train_the_same_model(options, tmp_path, request):
    root = write_class_folders(tmp_path / "photos")
    (root / "red" / "empty.png").touch()
    usual = thetakit.train_images(root, out=tmp_path / "usual", **options)
    request.getfixturevalue("scarce_memory")
    for name in ("decoded", "cached"):
        run = thetakit.train_images(root, out=tmp_path / name, **options)
        assert (run.path / "model.safetensors").read_bytes() == (usual.path / "model.safetensors").read_bytes()
        assert run.summary()["warnings"] == usual.summary()["warnings"]


def test_pictures_are_predicted_in_batches(tmp_path, monkeypatch):
    root = write_class_folders(tmp_path / "photos")
    run = thetakit.train_images(root, model="hinge", out=tmp_path / "run")
    whole = run.predict(root)
    monkeypatch.setattr(image_source, "_BYTES_A_BATCH", 1)
    assert [len(batch) for batch in run.predict_batches(root)] == [16, 16, 16, 12]
    np.testing.assert_allclose(run.predict(root)["confidence"], whole["confidence"])

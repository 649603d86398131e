import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import thetakit
from tests.samples import coloured_images, write_class_folders, write_tiny_dinov2
from thetakit.core import memory
from thetakit.io.images import source as image_source
from thetakit.io.images.layouts import open_images
from thetakit.io.images.picture import Shape
from thetakit.neural import ImageEmbedder

PIXELS = coloured_images(40, side=12)[0]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("THETAKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return str(write_tiny_dinov2(tmp_path_factory.mktemp("backbone"), width=64))


@pytest.fixture
def passes(monkeypatch):
    """A function that tells how many pictures went through ONNX Runtime since it was last asked."""
    # The scale of a run's maps takes passes of its own, whose results no cache holds.
    monkeypatch.setattr("thetakit.kinds.images.review.examples.map_scale", lambda source, inspected: 1.0)
    seen, run = [], onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: seen.append(given[1]) or run(*given))

    def since_last():
        count = sum(names[0] == "pooled" for names in seen)
        seen.clear()
        return count

    return since_last


@pytest.fixture
def scarce_memory(monkeypatch):
    monkeypatch.setattr(memory, "_BYTES_A_COPY", 2000)
    monkeypatch.setattr(memory, "_SHARE_FOR_ONE_COPY", 0)


def test_a_picture_is_embedded_once_over_folds_runs_commands_and_names(backbone, passes, tmp_path, no_reports):
    photos, options = write_class_folders(tmp_path / "photos", 30), {"settings": {"backbone": backbone}}
    search = {"cv": 2, "final": "average", "search": {"alpha": [0.1, 0.01]}}
    run = thetakit.train_images(photos, out=tmp_path / "first", **options, **search)
    assert passes() == 30
    run.predict(photos)
    (photos / "red/000.png").rename(photos / "green/moved.png")
    Image.new("RGB", (16, 16), "red").save(photos / "red/003.png")
    thetakit.train_images(photos, out=tmp_path / "second", **options)
    assert passes() == 1


def test_other_weights_and_other_preprocessing_have_their_own_vectors(backbone, passes, tmp_path):
    wide = PIXELS[:3, :6]
    usual = ImageEmbedder(backbone).transform(wide)
    assert not np.allclose(ImageEmbedder(backbone, resize="pad").transform(wide), usual)
    assert not np.allclose(ImageEmbedder(str(write_tiny_dinov2(tmp_path, width=64, depth=2))).transform(wide), usual)
    assert passes() == thetakit.cache().vectors == 9


@pytest.mark.parametrize("damage", ["a vector", "the header", "cut short", "the schema's text", "a column's name"])
def test_a_damaged_entry_is_made_again(backbone, passes, cache, damage):
    embedder = ImageEmbedder(backbone)
    expected, file = embedder.transform(PIXELS), next(cache.glob("*.sqlite"))
    content = file.read_bytes()
    damaged = {
        "a vector": content.replace(expected[5, :4].tobytes(), bytes(16)),
        "the header": b"?" * 100 + content[100:],
        "the schema's text": content.replace(b"CREATE TABLE vectors", b"CREATE TA\xffLE vectors"),
        "a column's name": content.replace(b"checksum", b"checksun"),
        "cut short": content[: len(content) // 2],
    }[damage]
    assert damaged != content
    file.write_bytes(damaged)
    passes()
    assert np.array_equal(embedder.transform(PIXELS), expected)
    assert passes() == 1 or damage != "a vector"
    embedder.transform(PIXELS)
    assert passes() <= 2


def test_without_a_cache_a_job_still_embeds_each_picture_once(
    backbone, passes, cache, tmp_path, monkeypatch, no_reports
):
    monkeypatch.setenv("THETAKIT_CACHE_LIMIT", "0")
    thetakit.train_images(
        write_class_folders(tmp_path / "photos", 15), out=tmp_path / "run", settings={"backbone": backbone}
    )
    assert passes() == 15 and not list(cache.glob("*.sqlite"))


def test_tokens_have_a_limit_of_their_own_and_leave_their_vectors_behind(backbone, passes, monkeypatch):
    monkeypatch.setattr("thetakit.io.images.vector_cache.MOST_TOKEN_BYTES", 10 * 9 * 64 * 4)
    ImageEmbedder(backbone).transform(PIXELS)
    with closing(sqlite3.connect(next(thetakit.cache().folder.glob("*.sqlite")))) as connection:
        assert connection.execute("SELECT count(*) FROM tokens").fetchall() == [(10,)]
    ImageEmbedder(backbone).transform(PIXELS)
    assert passes() == 40


def test_a_cache_that_cannot_be_written_only_costs_time(backbone, cache):
    expected = ImageEmbedder(backbone).transform(PIXELS[:3])
    thetakit.cache(clear=True)
    cache.rmdir()
    cache.write_text("a file, where the folder should be")
    assert np.array_equal(ImageEmbedder(backbone).transform(PIXELS[:3]), expected)


def test_the_least_recently_used_leave_first(backbone, passes, scarce_memory, tmp_path, monkeypatch):
    embedder = ImageEmbedder(backbone)
    open_images(write_class_folders(tmp_path / "photos", 12)).load(Shape(16, 16), cache=True)
    embedder.transform(PIXELS[:30])
    embedder.transform(PIXELS[:10])
    before = thetakit.cache()
    assert before.decoded_bytes > 0
    monkeypatch.setenv("THETAKIT_CACHE_LIMIT", f"{before.vector_bytes / 1000}kB")
    embedder.transform(PIXELS[30:])
    after = thetakit.cache()
    assert after.total_bytes <= after.limit and after.decoded_bytes == 0
    passes()
    embedder.transform(np.concatenate([PIXELS[:10], PIXELS[30:]]))
    assert passes() == 0


def test_clearing_removes_only_what_thetakit_put_there(cli, backbone, scarce_memory, cache, tmp_path, monkeypatch):
    own = write_class_folders(cache / "images", 12)
    open_images(own).load(Shape(16, 16), cache=True)
    ImageEmbedder(backbone).transform(PIXELS)
    assert "40 vectors" in cli("cache").stdout
    assert cli("cache", "--clear", "--json").json["total_bytes"] == 0
    assert [file.suffix for file in cache.rglob("*") if file.is_file()] == [".png"] * 12
    monkeypatch.setenv("THETAKIT_CACHE_LIMIT", "plenty")
    assert cli("cache").refused("THETAKIT_CACHE_LIMIT", "500MB")


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_two_jobs_fill_it_at_once_and_a_killed_one_loses_nothing(backbone, passes, cache, tmp_path):
    np.save(tmp_path / "pixels.npy", pixels := coloured_images(200, side=12)[0])
    script = f"""
import os, signal, numpy, onnxruntime
from thetakit.neural import ImageEmbedder
pixels, run, calls = numpy.load("pixels.npy"), onnxruntime.InferenceSession.run, []
def run_until_killed(*given):
    calls.append(1)
    if len(calls) > 60:
        os.kill(os.getpid(), signal.SIGKILL)
    return run(*given)
if os.fork() == 0:
    ImageEmbedder({backbone!r}).transform(pixels[:100])
    os._exit(0)
onnxruntime.InferenceSession.run = run_until_killed
ImageEmbedder({backbone!r}).transform(pixels[100:])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    with closing(sqlite3.connect(next(cache.glob("*.sqlite")))) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    ImageEmbedder(backbone).transform(pixels)
    # Each other thread may have had one picture under way.
    assert 40 <= passes() < 40 + os.cpu_count()


def test_only_changed_or_damaged_files_are_decoded_again(scarce_memory, cache, tmp_path, monkeypatch):
    root, decoded, read = write_class_folders(tmp_path / "photos", 12), [], image_source.read_pixels
    monkeypatch.setattr(image_source, "read_pixels", lambda path, *how: decoded.append(path.name) or read(path, *how))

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
    file = next(cache.rglob("pixels-*"))
    file.write_bytes(b"damage" + file.read_bytes()[6:])
    assert len(load()[1]) == 1
    next(cache.rglob("pixels-*")).write_bytes(b"cut short")
    assert len(load()[1]) == 12


def test_it_fills_where_a_mapped_file_cannot_be_renamed_or_deleted(scarce_memory, cache, tmp_path, monkeypatch):
    """As on Windows."""
    root = write_class_folders(tmp_path / "photos", 12)

    def unless_pixels(change):
        def refusing(path, *given, **named):
            if os.path.getsize(path) >= 12 * 16 * 16 * 3:  # noqa: PTH202
                raise PermissionError
            change(path, *given, **named)

        return refusing

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, unless_pixels(getattr(os, name)))
        open_images(root).load(Shape(16, 16), cache=True)
        Image.new("RGB", (16, 16), "white").save(root / "red" / "003.png")
        changed = open_images(root).load(Shape(16, 16), cache=True).inputs
    monkeypatch.setattr(image_source, "read_pixels", lambda *given: pytest.fail("it was decoded again"))
    assert np.array_equal(open_images(root).load(Shape(16, 16), cache=True).inputs, changed)
    assert (changed == 255).all(axis=(1, 2, 3)).sum() == 1 and len(list(cache.rglob("pixels-*"))) == 1


@pytest.mark.parametrize("options", [{"model": "hinge"}, {"model": "fastnet", "settings": {"steps": 4}}])
def test_images_on_disk_train_the_same_model(options, tmp_path, request, no_reports):
    root = write_class_folders(tmp_path / "photos")
    (root / "red" / "empty.png").touch()
    usual = thetakit.train_images(root, out=tmp_path / "usual", **options)
    request.getfixturevalue("scarce_memory")
    for name in ("decoded", "cached"):
        run = thetakit.train_images(root, out=tmp_path / name, **options)
        assert (run.path / "model.safetensors").read_bytes() == (usual.path / "model.safetensors").read_bytes()
        assert run.summary()["warnings"] == usual.summary()["warnings"]

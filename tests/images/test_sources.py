import gzip
import hashlib
import pickle
import struct
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from tests.samples import COLOURS, coloured_images, write_class_folders
from thetakit import InputError, ThetakitWarning
from thetakit.data.dataset import TEST, TRAIN
from thetakit.io.images import downloads
from thetakit.io.images.layouts import open_images
from thetakit.io.images.request import Request

PIXELS, CODES = coloured_images(9, side=32)
PARTS = [TRAIN] * 6 + [TEST] * 3


def read(data):
    source = open_images(data)
    return source.load(source.natural_shape())


def write_cifar(folder, protocol=None):
    folder.mkdir(exist_ok=True)
    planes = PIXELS.transpose(0, 3, 1, 2).reshape(9, -1)
    for name, rows in (("data_batch_1", slice(3)), ("data_batch_2", slice(3, 6)), ("test_batch", slice(6, 9))):
        if protocol is None:
            (folder / f"{name}.bin").write_bytes(np.c_[CODES[rows], planes[rows]].astype(np.uint8).tobytes())
        else:
            (folder / name).write_bytes(
                pickle.dumps({b"data": planes[rows], b"labels": CODES[rows].tolist()}, protocol)
            )
    return folder


def write_idx(folder, suffix):
    folder.mkdir(exist_ok=True)
    for prefix, rows in (("train", slice(6)), ("t10k", slice(6, 9))):
        for kind, array in (("images-idx3", PIXELS[rows, ..., 0]), ("labels-idx1", CODES[rows].astype(np.uint8))):
            content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
            (folder / f"{prefix}-{kind}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    return folder


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
@pytest.mark.parametrize("packed", [False, True])
def test_cifar_batches(tmp_path, protocol, packed):
    data = write_cifar(tmp_path / "batches", protocol)
    if packed:
        with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
            archive.add(data, "batches")
        data = tmp_path / "cifar.tar.gz"
    dataset = read(data)
    assert np.array_equal(dataset.inputs, PIXELS)
    assert dataset.y[:3].tolist() == ["airplane", "automobile", "bird"]
    assert dataset.parts.tolist() == PARTS


def test_cifar_pixels_are_held_once(tmp_path):
    source = open_images(write_cifar(tmp_path / "batches", None))
    assert np.shares_memory(source.load(source.natural_shape()).inputs, source.found.inputs)


def test_a_pickle_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({b"data": Touch()}))
    with pytest.raises(InputError, match="refused"):
        read(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files(tmp_path, suffix):
    dataset = read(write_idx(tmp_path, suffix))
    assert np.array_equal(dataset.inputs, PIXELS[..., :1])
    assert dataset.y.tolist() == list("012012012")
    assert dataset.parts.tolist() == PARTS


@pytest.mark.parametrize("write", [write_cifar, partial(write_idx, suffix=""), partial(write_idx, suffix=".gz")])
def test_a_file_cut_short_is_named(tmp_path, write):
    file = max(write(tmp_path).iterdir(), key=lambda path: path.stat().st_size)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match=file.name):
        read(tmp_path)


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": PIXELS, "y": CODES},
        {"images": PIXELS.transpose(0, 3, 1, 2) / 255, "labels": CODES[:, None].astype(float)},
        {"arr_0": PIXELS, "arr_1": np.eye(3)[CODES]},
        {"x_test": PIXELS[6:], "y_test": CODES[6:], "x_train": PIXELS[:6], "y_train": CODES[:6]},
    ],
)
def test_npz(tmp_path, arrays):
    np.savez(tmp_path / "set.npz", **arrays)
    dataset = read(tmp_path / "set.npz")
    assert np.array_equal(dataset.inputs, PIXELS)
    assert dataset.y.tolist() == list("012012012")
    assert (dataset.parts == TEST).sum() == 3 * ("x_test" in arrays)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS / 100 - 1, "y": CODES}, "range is unclear"),
        ({"x": PIXELS, "y": CODES[:5]}, "9 images beside 5 labels"),
        ({"x": PIXELS, "y": CODES.astype(object)}, "cannot be read"),
        ({"x": PIXELS}, "no labels"),
    ],
)
def test_bad_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "set.npz")


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("path,label\n", "{0},{1}\n"),
        ("\ufeffLabel;File Name\r\n", "{1};{0}\r\n;\r\n"),
        ("My photos\n\nimage\tclass\n", " {0} \t{1} \n"),
        ("", "{0},{1}\n"),
    ],
)
def test_a_table_of_paths_reads_like_the_folders(tmp_path, head, row):
    folders = read(write_class_folders(tmp_path, 9))
    rows = (row.format(path, label) for path, label in zip(folders.ids, folders.y, strict=True))
    (tmp_path / "list.csv").write_bytes((head + "".join(rows)).encode())
    table = read(tmp_path / "list.csv")
    assert table.y.tolist() == folders.y.tolist()
    assert np.array_equal(table.inputs, folders.inputs)


def test_labels_that_differ_in_case_are_merged_aloud(tmp_path):
    ids = read(write_class_folders(tmp_path, 9)).ids
    labels = ["Red", *(path.split("/")[0] for path in ids[1:])]
    (tmp_path / "list.csv").write_text("path,label\n" + "".join(map("{},{}\n".format, ids, labels)))
    with pytest.warns(ThetakitWarning, match="'Red'"):
        assert set(read(tmp_path / "list.csv").y) == set(COLOURS)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server with small stand-ins for Fashion-MNIST's files; gives its folder and the requests it got."""
    folder, requests = write_idx(tmp_path / "served", ".gz"), []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            requests.append(self.path)

    checksums = {file.name: hashlib.md5(file.read_bytes()).hexdigest() for file in folder.iterdir()}
    monkeypatch.setitem(
        downloads.PUBLIC_SETS,
        "fashion-mnist",
        replace(downloads.PUBLIC_SETS["fashion-mnist"], url="", md5_of_file=checksums),
    )
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        monkeypatch.setenv("THETAKIT_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("THETAKIT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, requests
        server.shutdown()


def test_a_named_set_downloads_once(mirror):
    assert read("fashion-mnist").y[:2].tolist() == ["T-shirt/top", "Trouser"]
    assert len(read("Fashion-MNIST")) == 9
    assert len(mirror[1]) == 4


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror, tmp_path):
    (mirror[0] / "train-labels-idx1-ubyte.gz").write_bytes(b"something else")
    with pytest.raises(InputError, match="wrong checksum"):
        read("fashion-mnist")
    assert not list((tmp_path / "cache").rglob("*train-labels*"))


def test_a_failed_download_says_what_to_do(mirror):
    (mirror[0] / "t10k-images-idx3-ubyte.gz").unlink()
    with pytest.raises(InputError, match=r"Cannot download.*THETAKIT_MIRROR"):
        read("fashion-mnist")


def test_a_mirror_must_be_a_web_address(tmp_path, monkeypatch):
    monkeypatch.setenv("THETAKIT_CACHE", str(tmp_path))
    monkeypatch.setenv("THETAKIT_MIRROR", str(tmp_path))
    with pytest.raises(InputError, match="must start with https"):
        read("cifar10")


def test_emnist_is_turned_upright(tmp_path):
    for file in list(write_idx(tmp_path, "").iterdir()):
        file.rename(file.with_name(f"emnist-letters-{file.name}"))
    assert np.array_equal(read(tmp_path).inputs, PIXELS[..., :1].transpose(0, 2, 1, 3))
    stored = open_images(tmp_path, Request(turn_emnist=False))
    assert np.array_equal(stored.found.inputs, PIXELS[..., :1])


def test_a_damaged_pickle_reserves_no_memory(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(b"\x80\x02}r\xff\xff\xff\x7f.")
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path)

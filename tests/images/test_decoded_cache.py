"""No damage to the cache of decoded pictures changes a pixel, or ends a job."""

import numpy as np

import thetakit
from tests.samples import write_class_folders
from thetakit.io.images.layouts import open_images
from thetakit.io.images.picture import Shape


def test_any_damaged_byte_of_the_index_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("THETAKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("thetakit.io.images.cache._FEWEST_FILES", 1)
    source = open_images(write_class_folders(tmp_path / "photos", 3))
    expected = source.read(Shape(4, 4), cache=True)
    (index,) = tmp_path.rglob("index")
    for place in range(index.stat().st_size):
        content = bytearray(index.read_bytes())
        # F64 and U64 become I64, which still parses.
        content[place] = ord("I") if content[place] in b"FU" else content[place] ^ (1, 128)[place % 2]
        index.write_bytes(content)
        again = source.read(Shape(4, 4), cache=True)
        assert np.array_equal(again.dataset.inputs, expected.dataset.inputs)
        assert np.array_equal(again.aspects, expected.aspects)
    assert thetakit.cache().decoded_bytes > 0

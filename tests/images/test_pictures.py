import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from thetakit import InputError, ThetakitWarning
from thetakit.io.images.layouts import open_images
from thetakit.io.images.picture import RESIZE_RULES, Shape, fit_picture
from thetakit.io.images.request import Request

TURNS = Image.Transpose
STORED_AS = dict(
    enumerate(
        [
            *(TURNS.FLIP_LEFT_RIGHT, TURNS.ROTATE_180, TURNS.FLIP_TOP_BOTTOM, TURNS.TRANSPOSE),
            *(TURNS.ROTATE_90, TURNS.TRANSVERSE, TURNS.ROTATE_270),
        ],
        start=2,
    )
)


def loaded(path, shape):
    return open_images(path, Request(labelled=False)).load(shape)


def test_every_way_of_saving_a_picture_loads_alike(tmp_path):
    pixels = np.full((40, 56, 3), 255, np.uint8)
    pixels[:8, :24], pixels[24:, 40:] = (200, 0, 0), (0, 0, 200)
    image = Image.fromarray(pixels)
    for orientation, turn in STORED_AS.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        for suffix, options in (("jpg", {"quality": 98, "subsampling": 0}), ("png", {}), ("tiff", {})):
            image.transpose(turn).save(tmp_path / f"turned-{orientation}.{suffix}", exif=exif, **options)
    image.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=98)
    image.quantize(4).save(tmp_path / "palette.gif")
    image.save(tmp_path / "照片.WEBP", lossless=True)
    image.save(tmp_path / "really-png.jpg", format="PNG")
    image.save(tmp_path / "no-extension", format="PNG")
    clear = np.dstack([pixels, np.full((40, 56), 255, np.uint8)])
    clear[(pixels == 255).all(axis=2)] = (0, 90, 0, 0)
    Image.fromarray(clear).save(tmp_path / "transparent.png")
    dataset = loaded(tmp_path, Shape(40, 56))
    assert len(dataset) == len(list(tmp_path.iterdir()))
    errors = np.abs(dataset.inputs.astype(int) - pixels).mean(axis=(1, 2, 3))
    assert dataset.ids[errors > 1].tolist() == []


@pytest.mark.parametrize("name", ["deep.png", "deep.tiff", "deep.pgm"])
def test_sixteen_bits_give_the_same_ramp(tmp_path, name):
    ramp = np.tile(np.arange(256, dtype=np.uint16), (4, 1))
    Image.fromarray(ramp * 257).save(tmp_path / name)
    assert np.array_equal(loaded(tmp_path / name, Shape(4, 256, 1)).inputs[0, ..., 0], ramp)


def test_tall_pictures_keep_their_top_unless_cropped(tmp_path):
    tall = np.zeros((120, 30, 3), np.uint8)
    tall[:20] = 255
    Image.fromarray(tall).save(tmp_path / "tall.png")
    with pytest.warns(ThetakitWarning, match="discards about 75%"):
        assert loaded(tmp_path, Shape(24, 24, resize="crop")).inputs.max() == 0
    assert loaded(tmp_path, Shape(24, 24, resize="stretch")).inputs[0, 0].min() == 255
    assert loaded(tmp_path, Shape(24, 24, resize="pad")).inputs[0, 0, [0, 12], 0].tolist() == [128, 255]


@given(*[st.integers(1, 90)] * 4, st.sampled_from(RESIZE_RULES))
def test_any_picture_fits_any_shape(width, height, new_width, new_height, rule):
    fitted = fit_picture(Image.new("RGB", (width, height), (9, 99, 199)), Shape(new_height, new_width, 3, rule))
    assert fitted.shape == (new_height, new_width, 3)
    assert (fitted == (9, 99, 199)).all(axis=2).any()


def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path):
    Image.new("L", (1, 1)).save(path := tmp_path / "huge.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 13_000, 13_000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="limit of 150,000,000 pixels"):
        loaded(path, Shape(8, 8))

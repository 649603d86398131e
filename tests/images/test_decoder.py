import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from thetakit import InputError
from thetakit.core.pixels import as_pixels, pixel_range_of
from thetakit.io.images.picture import (
    PLAIN_DECODING,
    Decoding,
    Shape,
    as_picture,
    as_pictures,
    content_key,
    decoding_for,
    read_header,
    read_picture,
    read_pixels,
)

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
RAMP = np.tile(np.arange(256, dtype=np.uint16), (6, 1))


def shown(value, decoding=Decoding()):  # noqa: B008
    return np.asarray(read_picture(as_picture(value), decoding=decoding))


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def sideways():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def loaded(path):
    image = Image.open(path)
    image.load()
    return image


@pytest.mark.parametrize("kind", ["turned", "transparent", "deep", "palette", "cmyk"])
def test_every_form_of_a_picture_gives_the_same_pixels(tmp_path, kind):
    image = Image.fromarray(PIXELS)
    content = {
        "turned": saved(image, "JPEG", exif=sideways()),
        "transparent": saved(Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])), "PNG"),
        "deep": saved(Image.fromarray(RAMP * 257), "PNG"),
        "palette": saved(image.quantize(16), "GIF"),
        "cmyk": saved(image.convert("CMYK"), "JPEG"),
    }[kind]
    (path := tmp_path / "picture").write_bytes(content)
    expected = shown(path)
    with path.open("rb") as file:
        for form in (str(path), content, file, file, Image.open(path), Image.open(io.BytesIO(content)), loaded(path)):
            assert np.array_equal(shown(form), expected)
    for form in (
        expected,
        expected.transpose(2, 0, 1),
        expected / 255,
        expected.astype(int),
        Image.fromarray(expected),
    ):
        assert np.array_equal(shown(form), expected)
    assert np.array_equal(shown(read_picture(path)), expected)
    assert content_key(path) == content_key(content) != content_key(content + b" ")


def test_three_axes_are_one_colour_picture_or_several_grey_ones():
    planes = PIXELS.transpose(2, 0, 1)
    assert as_pictures(planes).shape == as_pictures(planes, Shape(8, 8)).shape == (1, 12, 20, 3)
    assert as_pictures(planes, Shape(12, 20, 1)).shape == (3, 12, 20, 1)
    assert len(as_pictures(planes[[0, 0, 0]], Shape(12, 20, 1))) == 1
    assert len(as_pictures([planes, PIXELS[:5]])) == 2


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("block", [b"Exif\0\0garbage!", b"Exif\0\0II*\0", b"Exif\0\0MM\0*\0\0\0\x08\0\x09"])
def test_a_damaged_exif_block_is_passed_over(format, block):
    content = saved(Image.fromarray(PIXELS), format, exif=block)
    assert shown(content).shape == PIXELS.shape
    assert read_header(content).width == 20


def test_a_tag_of_the_wrong_type_does_not_stop_the_turn():
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    block = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert np.array_equal(shown(saved(Image.fromarray(PIXELS), "PNG", exif=block)), np.rot90(PIXELS, -1))


def test_an_uncompressed_grey_tiff_is_turned(tmp_path):
    Image.fromarray(PIXELS[..., 0]).save(path := tmp_path / "scan.tif", exif=sideways())
    for form in (path, Image.open(path)):
        assert np.array_equal(shown(form)[..., 0], np.rot90(PIXELS[..., 0], -1))
    assert (read_header(path).height, read_header(path).width) == (20, 12)


def test_a_colour_profile_is_applied_unless_the_run_predates_that():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "wide".encode("utf-16-be"))
    content = saved(Image.fromarray(PIXELS), "PNG", icc_profile=swapped)
    assert np.abs(shown(content).astype(int) - PIXELS[..., ::-1]).max() <= 1
    assert np.array_equal(shown(content, PLAIN_DECODING), PIXELS)
    assert np.array_equal(shown(saved(Image.fromarray(PIXELS), "PNG", icc_profile=b"damaged")), PIXELS)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_set_of_deep_pictures_has_one_range(bits):
    bright = np.rint(RAMP / 255 * (2**bits - 1)).astype(np.uint16)
    pictures = as_pictures([saved(Image.fromarray(values), "TIFF") for values in (bright, bright // 8)])
    decoding = decoding_for(pictures)
    assert decoding.pixel_range[:2] == (0, 2**bits - 1)
    assert np.abs(shown(pictures[0], decoding)[..., 0] - RAMP.astype(int)).max() <= 1
    assert np.abs(shown(pictures[1], decoding)[..., 0] - RAMP / 8).max() <= 1
    assert np.array_equal(shown(pictures[0], PLAIN_DECODING)[..., 0], bright >> 8)


def test_twelve_bit_colour_keeps_its_low_bits():
    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    rows = b"".join(b"\0" + row.tobytes() for row in (PIXELS.astype(np.uint16) * 16).astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 20, 12, 16, 2, 0, 0, 0))
    content = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    assert np.array_equal(shown(content, decoding_for(as_pictures(content))), PIXELS)


@given(st.integers(0, 99), st.sampled_from(["uint16", "int32", "float32"]), st.booleans())
def test_a_picture_does_not_depend_on_its_batch(seed, dtype, trained):
    rng = np.random.default_rng(seed)
    batch = (rng.integers(0, 256, (4, 5, 5)) // rng.choice([1, 20, 200], (4, 1, 1))).astype(dtype)
    batch[0, 0, 0] = 255
    known = pixel_range_of(batch) if trained else None
    together = as_pixels(batch, known)
    assert np.array_equal(together, np.concatenate([as_pixels(picture[None], known) for picture in batch]))
    if trained:
        assert np.array_equal(together[..., 0], batch)


def test_floats_in_a_unit_of_their_own():
    degrees = (RAMP / 255 * 49.9 - 9.95).astype(np.float32)[None]
    assert pixel_range_of(degrees) == (-10, 40, False)
    assert np.abs(as_pixels(degrees, pixel_range_of(degrees))[0, ..., 0] - RAMP.astype(int)).max() <= 1
    with pytest.raises(InputError, match="pixel_range"):
        as_pixels(degrees)
    with pytest.raises(InputError, match="far from the model's range of -10 to 40"):
        as_pixels(degrees + 273, pixel_range_of(degrees))


@pytest.mark.parametrize("count", [2, 3, 5])
def test_pages_as_channels(count):
    pages = [Image.fromarray(PIXELS[..., number % 3]) for number in range(count)]
    content = saved(pages[0], "TIFF", save_all=True, append_images=[*pages[1:], pages[0].reduce(4)])
    assert read_header(content).pages == count
    assert np.array_equal(read_pixels(content, Shape(12, 20, count), Decoding(pages="channels"))[0], np.dstack(pages))
    assert np.array_equal(shown(content)[..., 1], pages[0])


def test_heic():
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.new("RGB", (64, 48), (200, 30, 90))).save(file := io.BytesIO(), quality=90)
    assert shown(file).shape == (48, 64, 3)
    assert np.abs(shown(file).astype(int) - (200, 30, 90)).max() < 6

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import AvifImagePlugin, Image, ImageCms, PngImagePlugin

import thetakit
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


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def as_trained(content, decoding=Decoding()):  # noqa: B008
    return shown(content, decoding_for(as_pictures(content), decoding))


INFRARED = 255 - PIXELS[..., 0]


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize(("dtype", "factor"), [("u1", 1), ("<u2", 16), (">u2", 257), ("f4", 1 / 255), ("f8", 1 / 255)])
def test_scientific_tiffs_show_their_first_three_bands(compression, planes, photometric, dtype, factor):
    for bands in (PIXELS, np.dstack([PIXELS, INFRARED]), np.dstack([PIXELS, INFRARED, INFRARED])):
        values = (bands.astype(float) * factor).astype(dtype)
        values = values.transpose(2, 0, 1) if planes == "separate" else values
        content = tiff(values, compression=compression, planarconfig=planes, photometric=photometric)
        assert np.array_equal(as_trained(content), PIXELS)
    assert (read_header(content).width, read_header(content).pages) == (20, 5)
    decoding = decoding_for(as_pictures(content), Decoding(pages="channels"))
    assert np.array_equal(read_pixels(content, Shape(12, 20, 5), decoding)[0], bands)


@pytest.mark.parametrize("bands", [3, 4])
def test_deep_tiffs_in_lzw_as_opencv_writes_them(bands):
    cv2 = pytest.importorskip("cv2")
    values = np.dstack([PIXELS[..., ::-1], INFRARED])[..., :bands].astype(np.uint16) * 16
    content = cv2.imencode(".tif", values, [cv2.IMWRITE_TIFF_ROWSPERSTRIP, 5])[1].tobytes()
    assert tifffile.TiffFile(io.BytesIO(content)).pages.first.compression == tifffile.COMPRESSION.LZW
    assert np.array_equal(as_trained(content), PIXELS)


@pytest.mark.parametrize("format", ["TIFF", "PNG"])
def test_twelve_bit_colour_with_real_transparency(format):
    cv2 = pytest.importorskip("cv2")
    opaque = np.tri(12, 20, dtype=bool)
    values = np.dstack([PIXELS[..., ::-1].astype(np.uint16) * 16, opaque * np.uint16(65535)])
    content = cv2.imencode(f".{format}", values)[1].tobytes()
    assert np.array_equal(as_trained(content), np.where(opaque[..., None], PIXELS, 255))


@pytest.mark.parametrize("order", "<>")
def test_white_as_zero_is_honoured_at_any_depth(order):
    deep = tiff(65535 - RAMP * 257, photometric="miniswhite", byteorder=order)
    assert np.array_equal(as_trained(deep), shown(tiff((255 - RAMP).astype(np.uint8), photometric="miniswhite")))
    assert np.array_equal(as_trained(deep, Decoding(tone_curves=False))[..., 0], 255 - RAMP)


def test_a_preview_is_never_taken_for_the_picture(tmp_path):
    def after_a_preview(values, **options):
        with tifffile.TiffWriter(file := io.BytesIO()) as writer:
            writer.write(PIXELS[::4, ::4], subfiletype=1, subifds=1)
            writer.write(values, **options)
        return file.getvalue()

    assert np.array_equal(shown(after_a_preview(PIXELS)), PIXELS)
    (named := tmp_path / "photo.NEF").write_bytes(tiff(PIXELS))
    for raw in (after_a_preview(RAMP, photometric="cfa"), named):
        with pytest.raises(InputError, match="a camera's raw file"):
            shown(raw)


def profile_with_gamma(gamma, *, grey):
    """sRGB's profile, under its own name, with another tone curve."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    curve = profile.index(b"para")
    profile[curve : curve + 16] = b"para" + bytes(8) + struct.pack(">i", round(gamma * 65536))
    return bytes(profile.replace(b"RGB XYZ", b"GRAYXYZ").replace(b"rTRC", b"kTRC") if grey else profile)


@pytest.mark.parametrize(("mode", "gamma", "stored"), [("RGB", 1, 55), ("L", 1.8, 109), ("LA", 1.8, 109)])
def test_linear_and_grey_profiles(mode, gamma, stored):
    image = Image.new("L", (4, 4), stored).convert(mode)
    content = saved(image, "PNG", icc_profile=profile_with_gamma(gamma, grey=mode != "RGB"))
    assert np.abs(shown(content).astype(int) - 128).max() <= 1
    assert (shown(content, Decoding(tone_curves=False)) == stored).all()


@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "expected"),
    # The reference levels of ITU-R BT.2408 for a grey card, which is 26 of 203 cd/m², and sRGB's red in Display P3.
    [(9, 18, (97,) * 3, (100,) * 3), (9, 16, (97,) * 3, (100,) * 3), (12, 13, (234, 51, 35), (255, 0, 0))],
)
def test_a_heif_states_its_colours_by_code_points(primaries, transfer, stored, expected):
    pillow_heif = pytest.importorskip("pillow_heif")
    heif = pillow_heif.from_pillow(Image.new("RGB", (64, 64), stored))
    heif.save(file := io.BytesIO(), quality=100, color_primaries=primaries, transfer_characteristics=transfer)
    assert np.abs(shown(file).astype(int) - expected).max() <= 8
    assert np.abs(shown(file, Decoding(tone_curves=False)).astype(int) - stored).max() <= 2


def test_an_avif_states_its_colours_by_code_points():
    content = saved(Image.new("RGB", (64, 64), (97,) * 3), "AVIF", quality=100)
    assert np.abs(shown(content).astype(int) - 97).max() <= 2
    linear = content.replace(b"nclx\0\x01\0\x0d", b"nclx\0\x01\0\x08")
    assert np.abs(shown(linear).astype(int) - 166).max() <= 2


@pytest.mark.parametrize("code", ["-9999", "-3.4028234663852886e+38", "nan"])
@pytest.mark.parametrize("bands", [1, 3])
def test_a_geotiffs_code_for_no_data_is_no_brightness(code, bands):
    values = np.dstack([RAMP / 255] * bands).astype(np.float32).squeeze()
    values[:, 0] = values[:, 1]
    marked = values.copy()
    marked[:, 0] = float(code)
    photometric = "rgb" if bands == 3 else "minisblack"
    tifffile.imwrite(file := io.BytesIO(), marked, photometric=photometric, extratags=[(42113, "s", 0, code, True)])
    assert np.array_equal(shown(file, decoding_for(as_pictures(file))), shown(values))


def test_floats_in_which_zero_is_white():
    tifffile.imwrite(file := io.BytesIO(), (1 - RAMP / 255).astype(np.float32), photometric="miniswhite")
    assert np.array_equal(shown(file)[..., 0], RAMP)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_mark_but_no_pixels(progressive):
    content = saved(Image.fromarray(PIXELS), "JPEG", progressive=progressive)
    for lacking in (1, 2):
        assert np.array_equal(shown(content[:-lacking]), shown(content))
    with pytest.raises(InputError, match="truncated"):
        shown(content[:-20])


def test_a_png_may_hold_megabytes_of_text():
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "history " * 300_000, zip=True)
    content = saved(Image.fromarray(PIXELS), "PNG", pnginfo=text)
    assert np.array_equal(shown(content), PIXELS)
    assert read_header(content).width == 20


def test_an_avif_is_decoded_on_one_thread(monkeypatch):
    content, threads, decoder = saved(Image.fromarray(PIXELS), "AVIF"), [], AvifImagePlugin._avif.AvifDecoder
    monkeypatch.setattr(
        AvifImagePlugin._avif, "AvifDecoder", lambda *given: threads.append(given[2]) or decoder(*given)
    )
    assert (shown(content).shape, threads, AvifImagePlugin.DEFAULT_MAX_THREADS) == (PIXELS.shape, [1], 0)


@pytest.mark.parametrize("model", ["pretrained", "logistic"])
def test_a_run_of_format_2_gets_its_grey_levels_as_they_are_stored(model):
    run = thetakit.load(Path(__file__).parents[1] / f"saved_runs/format-2/images-{model}-classification/run")
    grey = Image.fromarray(PIXELS[..., 0])
    tagged = saved(grey, "PNG", icc_profile=profile_with_gamma(1, grey=True))
    assert run.predict([tagged]).equals(run.predict([saved(grey, "PNG")]))

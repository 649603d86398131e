import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy import sparse
from sklearn.datasets import load_digits

from thetakit.data.duplicates import image_copies, row_copies, sketched_before, sketches


def as_jpeg(picture, quality=85):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality)
    return Image.open(file)


def resized(picture, factor=0.75):
    return picture.resize((round(picture.width * factor), round(picture.height * factor)))


def batch(pictures, size):
    return np.stack([np.atleast_3d(ImageOps.fit(picture, (size, size))) for picture in pictures])


def assert_only_the_copies_are_found(originals, size):
    changes = [Image.Image.copy, as_jpeg, resized, lambda picture: as_jpeg(resized(picture, 2))]
    copies = [changes[number % 4](picture) for number, picture in enumerate(originals[:20])]
    assert image_copies(batch(originals + copies, size)).tolist() == [*range(len(originals)), *range(20)]
    known = batch(originals[:200], size)
    found = sketched_before(batch(copies + originals[200:], size), sketches(known, np.arange(200)))
    assert found[:20].all() and not found[20:].any()


@pytest.mark.parametrize(("size", "grain", "mode"), [(32, 4, "RGB"), (28, 8, "L"), (96, 12, "RGB"), (32, 32, "RGB")])
def test_renamed_reencoded_and_resized_copies_are_found(size, grain, mode):
    coarse = np.random.default_rng(0).integers(0, 110, (300, grain, grain, 3), dtype=np.uint8) + np.uint8([140, 0, 0])
    assert_only_the_copies_are_found(
        [Image.fromarray(cells).resize((size, size)).convert(mode) for cells in coarse], size
    )


@pytest.mark.realdata
@pytest.mark.parametrize("size", [32, 128])
def test_flowers(real_data, size):
    paths = sorted(real_data.glob("photos/flowers/*/*.jpg"))
    assert_only_the_copies_are_found([Image.open(path).convert("RGB") for path in paths], size)


@pytest.mark.parametrize("scale", [1, 15])
def test_handwritten_digits_are_all_different(scale):
    digits = (load_digits().images * scale).astype(np.uint8)[..., None]
    assert image_copies(digits).max() == len(digits) - 1
    assert not sketched_before(digits[1::2], sketches(digits, np.arange(0, len(digits), 2))).any()


@pytest.mark.parametrize(("size", "noise", "count"), [(16, 10, 8), (32, 3, 8), (32, 20, 200), (128, 8, 30)])
@pytest.mark.parametrize("bar", [0, 120])
def test_one_pattern_under_different_noise_is_not_a_copy(size, noise, count, bar):
    pictures = np.random.default_rng(0).normal((100, 60, 60), noise, (count, size, size, 3))
    pictures[:, : size // 3] += bar
    pictures = pictures.clip(0, 255).astype(np.uint8)
    assert image_copies(pictures).max() == count - 1
    assert not sketched_before(pictures[1::2], sketches(pictures, np.arange(0, count, 2))).any()


def test_flat_colours_match_only_exactly():
    shades = np.uint8([10, 11, 12, 11, 200, 0, 0])
    assert image_copies(np.broadcast_to(shades[:, None, None, None], (7, 9, 5, 3))).tolist() == [0, 1, 2, 1, 3, 4, 4]


def test_a_slow_fade_does_not_chain_into_one_group():
    ends = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3))
    assert np.bincount(image_copies(np.linspace(*ends, 300).astype(np.uint8))).max() <= 12


@pytest.mark.parametrize("shape", [(0, 8, 8, 3), (1, 8, 8, 3), (2, 1, 1, 1), (3, 2, 40, 4)])
def test_odd_shapes(shape):
    assert image_copies(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)).tolist() == [
        *range(shape[0])
    ]


@given(st.lists(st.tuples(*[st.sampled_from([0.0, -0.0, 1.0, None])] * 3), min_size=1))
def test_identical_rows(rows):
    seen = {}
    expected = [seen.setdefault(row, len(seen)) for row in rows]
    array = np.array(rows, float)
    frame = pd.DataFrame(array).assign(text="same").astype({0: "category"})
    for table in (array, frame, sparse.csr_matrix(array)):
        assert row_copies(table).tolist() == expected

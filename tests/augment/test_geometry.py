import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from thetakit.augment import Affine, CenterCrop, Compose, Flip, RandomCrop, Rotation, Translation, Zoom

SCIPY_MODES = {
    "constant": "grid-constant",
    "edge": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "grid-wrap",
}


def apply(image, *operations):
    return Compose(operations)(image[None])[0].astype(int)


@pytest.mark.parametrize("mode", SCIPY_MODES)
def test_random_crops_are_all_the_windows_of_the_padded_image(picture, mode):
    image = picture[:5, :4]
    fill = {"constant_values": 7} if mode == "constant" else {}
    padded = np.pad(image, ((2, 0), (1, 5), (0, 0)), mode, **fill)
    windows = {padded[y : y + 4, x : x + 6].tobytes() for y in range(4) for x in range(5)}
    crops = Compose(RandomCrop((4, 6), (1, 2, 5, 0), fill=7, padding_mode=mode))(np.stack([image] * 400))
    assert {crop.tobytes() for crop in crops} == windows


def test_pad_if_needed_keeps_the_whole_image(picture):
    assert apply(picture, RandomCrop(40, pad_if_needed=True)).sum() == picture.sum()


def test_centre_crop_and_flips_match_pillow(picture):
    image = Image.fromarray(picture)
    assert np.array_equal(apply(picture, CenterCrop((10, 20))), image.crop((5, 7, 25, 17)))
    assert np.array_equal(apply(picture, Flip(1)), image.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    assert np.array_equal(apply(picture, Flip(1, "vertical")), image.transpose(Image.Transpose.FLIP_TOP_BOTTOM))


@pytest.mark.parametrize("degrees", [-170, 24, 90])
def test_rotation_matches_pillow(picture, degrees):
    image = Image.fromarray(picture)
    nearest = apply(picture, Rotation((degrees, degrees), interpolation="nearest", fill=(9, 8, 7)))
    assert np.array_equal(nearest, image.rotate(degrees, fillcolor=(9, 8, 7)))
    difference = apply(picture, Rotation((degrees, degrees))) - image.rotate(degrees, Image.Resampling.BILINEAR)
    assert abs(difference[5:-5, 8:-8]).max() <= 1


def test_zoom_and_translation_match_pillow(picture):
    image = Image.fromarray(picture)
    doubled = image.resize((60, 48), Image.Resampling.BILINEAR).crop((15, 12, 45, 36))
    assert abs(apply(picture, Zoom(2)) - doubled).max() <= 1
    assert np.array_equal(apply(picture, Translation(((0.1, 0.1), (-0.25, -0.25)))), image.rotate(0, translate=(3, -6)))


@given(
    degrees=st.floats(-180, 180),
    scale=st.floats(0.3, 3),
    shear=st.tuples(st.floats(-40, 40), st.floats(-40, 40)),
    mode=st.sampled_from(list(SCIPY_MODES)),
    shape=st.tuples(st.integers(5, 12), st.integers(2, 12), st.integers(1, 6)),
)
def test_affine_matches_scipy_in_every_border_mode(degrees, scale, shear, mode, shape):
    image = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    cos, sin, (tan_x, tan_y) = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.tan(np.radians(shear))
    forward = scale * np.array([[cos, sin], [-sin, cos]]) @ [[1, 0], [-tan_y, 1]] @ [[1, -tan_x], [0, 1]]
    inverse, centre = np.linalg.inv(forward)[::-1, ::-1], (np.array(shape[:2]) - 1) / 2
    planes = [
        ndimage.affine_transform(plane, inverse, centre - inverse @ centre, order=1, mode=SCIPY_MODES[mode], cval=50)
        for plane in image.transpose(2, 0, 1).astype(float)
    ]
    affine = Affine((degrees, degrees), None, scale, tuple(np.repeat(shear, 2)), padding_mode=mode, fill=50)
    assert abs(apply(image, affine) - np.stack(planes, axis=2)).max() < 0.51


def test_warps_in_a_row_resample_once(picture):
    assert np.array_equal(apply(picture, Rotation((30, 30)), Rotation((-30, -30))), picture)
    assert np.array_equal(apply(picture, Rotation((20, 20)), Zoom(1.5)), apply(picture, Affine((20, 20), scale=1.5)))


def test_a_warp_does_not_bring_back_what_a_crop_removed(picture):
    for before in ([], [Rotation((10, 10))]):
        cropped = apply(picture, *before, CenterCrop(12)).astype(np.uint8)
        assert abs(apply(picture, *before, CenterCrop(12), Zoom(0.5)) - apply(cropped, Zoom(0.5))).max() <= 1

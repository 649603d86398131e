import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from PIL import Image, ImageEnhance
from scipy import ndimage, stats

from thetakit.augment import (
    ColorJitter,
    Compose,
    Cutout,
    GaussianBlur,
    GaussianNoise,
    Grayscale,
    MotionBlur,
    Normalize,
    RandomErasing,
)

ENHANCERS = {"brightness": ImageEnhance.Brightness, "contrast": ImageEnhance.Contrast, "saturation": ImageEnhance.Color}
WHITE = np.full((300, 24, 30, 1), 255, np.uint8)


def apply(image, *operations):
    return Compose(operations)(image[None])[0].astype(float)


@given(name=st.sampled_from(list(ENHANCERS)), factor=st.floats(0, 2))
def test_jitter_matches_pillow(picture, name, factor):
    expected = ENHANCERS[name](Image.fromarray(picture)).enhance(factor)
    assert abs(apply(picture, ColorJitter(**{name: (factor, factor)})) - expected).max() <= 1


@given(turns=st.floats(-0.5, 0.5))
def test_hue_turns_the_hue_of_hsv(picture, turns):
    hsv = rgb_to_hsv(picture / 255)
    hsv[..., 0] = (hsv[..., 0] + turns) % 1
    assert abs(apply(picture, ColorJitter(hue=(turns, turns))) - 255 * hsv_to_rgb(hsv)).max() < 0.51


def test_jitter_of_strength_zero_changes_nothing(batch):
    assert np.array_equal(Compose(ColorJitter(0, 0, 0, 0))(batch), batch)


def test_grey_matches_pillow_and_keeps_three_channels(picture):
    assert abs(apply(picture, Grayscale()) - Image.fromarray(picture).convert("L").convert("RGB")).max() <= 1


def test_gaussian_blur_matches_scipy(picture):
    expected = ndimage.gaussian_filter(picture.astype(float), 1.3, radius=(1, 3), axes=(0, 1), mode="mirror")
    assert abs(apply(picture, GaussianBlur((7, 3), 1.3)) - expected).max() < 0.51


def test_motion_blur_averages_along_its_line(picture):
    for degrees, axis in ((0, 1), (90, 0)):
        expected = ndimage.uniform_filter1d(picture.astype(float), 5, axis, mode="mirror")
        assert abs(apply(picture, MotionBlur(5, (degrees, degrees))) - expected).max() < 0.51
    dot = np.zeros((7, 7, 1), np.uint8)
    dot[3, 3] = 255
    assert np.array_equal(apply(dot, MotionBlur(3, (45, 45)))[2:5, 2:5, 0], 85 * np.eye(3)[::-1])


def test_noise_is_normal_independent_and_clipped():
    noise = Compose(GaussianNoise(0.02, 0.05))(np.full((50, 24, 30, 3), 100, np.uint8)) - 100.0
    assert (noise.mean(), noise.std()) == pytest.approx((5.1, 12.75), abs=0.1)
    assert abs(stats.kurtosis(noise, axis=None)) < 0.1
    for axis in range(4):
        assert abs(np.corrcoef(noise.ravel(), np.roll(noise, 1, axis).ravel())[0, 1]) < 0.015
    assert Compose(GaussianNoise(sigma=0.05))(WHITE).min() > 200


def test_erasing_fills_one_box_of_the_stated_area():
    erased = Compose(RandomErasing(1, (0.5, 0.5), value=3))(WHITE)[..., 0] == 3
    assert np.array_equal(erased.sum(axis=(1, 2)), erased.any(axis=1).sum(axis=1) * erased.any(axis=2).sum(axis=1))
    assert abs(erased.mean(axis=(1, 2)) - 0.5).max() < 0.03
    assert Compose(RandomErasing(1, 1, value="random"))(WHITE).std() == pytest.approx(61, abs=2)


def test_cutout_may_cross_an_edge():
    areas = (Compose(Cutout(8))(WHITE) == 0).sum(axis=(1, 2, 3))
    assert areas.max() == 64
    assert 16 <= areas.min() < 40


def test_normalise_uses_torchvisions_units(batch):
    mean, std = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
    result = Compose(Normalize(mean, std))(batch)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, (batch / 255 - mean) / std, atol=1e-5)
    assert (Compose([Normalize(), RandomErasing(1, 1, value=-1)])(batch) == -1).all()

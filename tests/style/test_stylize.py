import inspect
from dataclasses import asdict
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import thetakit
from thetakit.cli.stylize import stylize as command
from thetakit.style import _descent, stylize
from thetakit.style._objective import Objective
from thetakit.style.transfer import Settings, StyleTransfer


@pytest.fixture
def quick(tiny_backbone):
    return {"backbone": tiny_backbone, "size": 48, "steps": 8}


@pytest.fixture
def paint(quick):
    return lambda content, style, **options: np.asarray(stylize(content, style, **quick | options), dtype=float)


@pytest.fixture
def run(cli, photo, painting, tiny_backbone):
    photo.save("photo.png")
    painting.save("painting.png")
    return partial(cli, "stylize", "--backbone", tiny_backbone, "--size", 48, "--steps", 4, "--out", "out.png")


def correlation(one, other):
    return np.corrcoef(np.ravel(one.convert("L")), np.ravel(other.resize(one.size).convert("L")))[0, 1]


def mean_colour(picture):
    return np.asarray(picture).mean((0, 1))


def test_the_result_has_the_subject_of_one_and_the_palette_of_the_other(photo, painting, quick):
    steps = [step for _, step in StyleTransfer(photo, painting, Settings(**quick | {"steps": 30})).best_so_far()]
    assert steps[-1].losses.style < steps[0].losses.style / 3
    result = stylize(photo, painting, **quick)
    assert correlation(result, photo) > 0.6
    assert mean_colour(result) == pytest.approx(mean_colour(painting), abs=12)


def test_keep_colors(photo, painting, paint):
    assert mean_colour(paint(photo, painting, keep_colors=True)) == pytest.approx(mean_colour(photo), abs=12)


def test_styles_are_blended_by_weight(photo, painting, paint, quick):
    green = Image.fromarray(np.asarray(painting)[..., [0, 2, 1]])
    expected = 0.75 * mean_colour(painting) + 0.25 * mean_colour(green)
    _, start, _ = StyleTransfer(photo, [painting, green], Settings(**quick, blend=[3, 1])).prepare(1)
    assert 255 * start.mean((0, 2, 3)).numpy() == pytest.approx(expected, abs=2)
    # The loss matches Gram matrices, so the result's mean colour follows the weights in order, not in proportion.
    blends = [1, 0], [3, 1], [1, 3], [0, 1]
    greens = [mean_colour(paint(photo, [painting, green], blend=blend))[1] for blend in blends]
    assert np.all(np.diff(greens) > 0)
    assert np.array_equal(paint(photo, [green, painting], blend=[0, 2]), paint(photo, painting))


def test_every_option_changes_the_picture(photo, painting, paint):
    usual = paint(photo, painting)
    for option in (
        {"style_weight": 0.1},
        {"content_layer": "layer1"},
        {"style_layers": {"stem": 1, "layer2": 3}},
        {"style_scale": 2},
        {"start": "noise"},
        {"start": "style"},
        {"start": photo},
        {"seed": 1},
    ):
        assert not np.array_equal(paint(photo, painting, **option), usual), option
    assert np.diff(paint(photo, painting, smoothness=1e6), axis=0).std() < np.diff(usual, axis=0).std()


def test_every_form_of_a_picture_gives_the_same_result(photo, painting, paint, tmp_path):
    usual, pixels = paint(photo, painting, steps=2), np.asarray(photo)
    turned = photo.transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[0x0112] = 6
    photo.save(path := tmp_path / "photo.png")
    tensor = torch.tensor(pixels.transpose(2, 0, 1)[None] / 255, requires_grad=True)
    for same in (pixels, tensor, photo.convert("RGBA"), turned, path, path.read_bytes()):
        assert np.array_equal(paint(same, painting, steps=2), usual)


def test_blank_pictures_stay_finite(paint, photo):
    grey = np.full((40, 40), 128, np.uint8)
    for content in (photo, grey):
        assert mean_colour(paint(content, grey)) == pytest.approx([128] * 3, abs=6)


@pytest.mark.parametrize("style_weight", [1e12, 1e308])
def test_a_huge_style_weight_still_lowers_the_style_loss(photo, painting, quick, style_weight):
    steps = [
        step for _, step in StyleTransfer(photo, painting, Settings(**quick, style_weight=style_weight)).best_so_far()
    ]
    assert steps[-1].picture.isfinite().all()
    assert steps[-1].losses.style < steps[0].losses.style


def test_the_best_picture_is_kept_when_steps_go_wrong(photo, painting, paint, monkeypatch):
    monkeypatch.setattr(_descent, "FIRST_RATE", 1e3)
    start = photo.resize((48, 36))
    assert np.array_equal(paint(photo, painting, start=start, steps=2), start)


@pytest.mark.parametrize("steps", [1, 4, 200])
def test_stages_grow_to_full_size_and_spend_the_steps_asked_for(photo, painting, tiny_backbone, steps):
    factors, counts = zip(
        *StyleTransfer(photo, painting, Settings(backbone=tiny_backbone, steps=steps)).stages(), strict=True
    )
    assert factors == ((0.25, 0.5, 1) if steps == 200 else (1,))
    assert sum(counts) == steps


def test_the_three_entry_points_share_their_defaults():
    for function in (stylize, command):
        parameters = inspect.signature(function).parameters
        assert {name: parameters[name].default for name in asdict(Settings())} == asdict(Settings())


def test_the_command_and_both_functions_agree(run, photo, painting, quick):
    flags = "--style-layers", "stem=2, layer1", "--blend", "1,3", "--start", "painting.png"
    assert run("photo.png", "painting.png", "photo.png", *flags, "--snapshot-every", 2, "--json").json["steps"] == 4
    options = quick | {"steps": 4, "style_layers": {"stem": 2, "layer1": 1}, "blend": [1, 3]}
    thetakit.stylize("photo.png", ["painting.png", "photo.png"], "call.png", start="painting.png", **options)
    expected = stylize(photo, [painting, photo], start=painting, **options)
    for name in ("out.png", "out-4.png", "call.png"):
        assert np.array_equal(Image.open(name), expected)
    assert Image.open("out-2.png").size == expected.size


@pytest.mark.parametrize(("size", "working"), [((3000, 4000), (72, 96)), ((850, 272), (96, 31))])
def test_the_working_size_is_stated_and_keeps_the_aspect(run, photo, size, working):
    photo.resize(size, Image.Resampling.NEAREST).save("other.jpg")
    outcome = run("other.jpg", "painting.png", "--size", 96)
    assert "{}×{}".format(*working) in outcome.stderr
    assert Image.open("out.png").size == working


def test_ctrl_c_in_a_coarse_stage_saves_a_full_size_picture(run, photo, monkeypatch):
    evaluate, allowed = Objective.__call__, iter(range(3))

    def interrupted(self, picture):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return evaluate(self, picture)

    monkeypatch.setattr(Objective, "__call__", interrupted)
    outcome = run("photo.png", "painting.png", "--size", 200, "--steps", 100)
    assert outcome.code == 130
    assert "after 2 of 100 steps" in outcome.stderr
    assert Image.open("out.png").size == (200, 150)
    assert correlation(Image.open("out.png"), photo) > 0.6


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--out", "taken-2.png"], "already exists"),
        (["--out", "painting.png", "--overwrite"], "is an input"),
        (["--out", "photo.png/out.png"], "not a writable folder"),
        (["--out", "out.txt"], "picture format"),
        (["--out", "taken.png", "--snapshot-every", 2], "taken-2.png already exists"),
        (["--snapshot-every", 5], "at most 4"),
        (["absent.png"], "absent.png"),
        (["thin.png"], "narrow"),
        (["--size", 100_000], "at most 2,048"),
        (["--size", 2048, "--style-scale", 4], "limit"),
        (["--steps", 0], "--steps"),
        (["--style-weight", "nan"], "--style-weight"),
        (["--blend", "1,2"], "one weight for each"),
        (["--blend", "0"], "above 0"),
        (["--style-layers", "stem=much"], "not a number"),
        (["--style-layers", "stem,stem=2"], "twice"),
        (["--content-layer", "relu4_2"], "'layer2'"),
        (["--start", "nosie"], "noise"),
    ],
)
def test_bad_input_is_refused_before_the_work(run, photo, tmp_path, flags, phrase):
    photo.save("taken-2.png")
    photo.resize((900, 5)).save("thin.png")
    outcome = run("photo.png", "painting.png", *flags)
    assert outcome.refused(phrase), outcome.stderr
    assert "Painting" not in outcome.stderr
    assert not (tmp_path / "out.png").exists()


@pytest.mark.hub
@pytest.mark.realdata
def test_the_default_backbone_keeps_the_subject_and_leaves_no_grid(real_data):
    photo, painting = (Image.open(real_data / "style" / name) for name in ("chelsea.png", "starry_night.jpg"))
    result = stylize(photo, painting, size=192, steps=50)
    assert correlation(result, photo) > 0.5
    gap, gap_before = (np.linalg.norm(mean_colour(it) - mean_colour(painting)) for it in (result, photo))
    assert gap < gap_before / 2
    # A stride's grid would show as a mean brightness that depends on the position within an 8×8 cell.
    grey = np.asarray(result.convert("L"), dtype=float)[8:120, 8:184]
    assert grey.reshape(14, 8, 22, 8).mean((0, 2)).std() < 0.1 * grey.std()


@pytest.mark.hub
@pytest.mark.realdata
def test_vgg16_paints_with_the_layers_that_gatys_names(real_data):
    photo, painting = (Image.open(real_data / "style" / name) for name in ("chelsea.png", "starry_night.jpg"))
    layers = {"content_layer": "conv4_2", "style_layers": [f"conv{block}_1" for block in range(1, 6)]}
    result = stylize(photo, painting, backbone="vgg16.tv_in1k", size=96, steps=20, **layers)
    assert correlation(result, photo) > 0.4
    gap, gap_before = (np.linalg.norm(mean_colour(it) - mean_colour(painting)) for it in (result, photo))
    assert gap < gap_before / 2

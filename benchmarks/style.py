"""Style transfer at 512 px beside plain full-size L-BFGS on the same backbone, loss and starting picture."""

import tempfile
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.harness import data_path, peer, run_python, show, timed
from thetakit.style import content_loss
from thetakit.style._objective import roughness
from thetakit.style._pictures import to_tensor
from thetakit.style._weights import load_pretrained
from thetakit.style.transfer import Settings, StyleTransfer

PEER_STEPS = 300
PAINTING = "style/starry_night.jpg"


def _plain_loss(transfer, objective):
    """Our total loss on timm's own modules. The peer too stops at the last layer used and computes targets once."""
    model, preprocessing = load_pretrained(transfer.settings.backbone)
    mean, std = (torch.tensor(preprocessing[name]).view(3, 1, 1) for name in ("mean", "std"))
    targets, weights = objective.style_targets, transfer.network.layer_weights

    def features(picture):
        maps = {"pixels": (picture - mean) / std}
        maps["stem"] = model.act1(model.bn1(model.conv1(maps["pixels"])))
        maps["layer1.0"] = model.layer1[0](model.maxpool(maps["stem"]))
        maps["layer1"] = model.layer1[1](maps["layer1.0"])
        maps["layer2"] = model.layer2(maps["layer1"])
        maps["layer3"] = model.layer3(maps["layer2"])
        return {name: layer.flatten(0, 1).flatten(1) for name, layer in maps.items()}

    def standardised(layers):
        return [(layers[name] - targets[name].centre[:, None]) * targets[name].scale[:, None] for name in weights]

    painting = standardised(features(to_tensor(transfer.styles[0], transfer.style_sizes[0], transfer.device)))
    grams = [layer @ layer.T / layer.shape[1] for layer in painting]
    wanted = objective.content_target.T.contiguous()

    def loss(picture):
        layers = features(picture)
        content = content_loss(layers["layer2"] * objective.content_scale[:, None], wanted)
        style = sum(
            weight * (layer @ layer.T / layer.shape[1] - gram).square().sum() / (4 * len(layer) ** 2)
            for weight, layer, gram in zip(weights.values(), standardised(layers), grams, strict=True)
        )
        return content + transfer.settings.style_weight * style + transfer.settings.smoothness * roughness(picture)

    return loss


def _plain_lbfgs(loss, start):
    picture = start.contiguous().clone().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [picture], max_iter=PEER_STEPS, max_eval=PEER_STEPS + 1, tolerance_grad=0, tolerance_change=0
    )

    def closure():
        optimiser.zero_grad()
        # A penalty holds pixels in range without upsetting the curvature estimates, as clamping would.
        total = loss(picture) + 100 * (picture - picture.clamp(0, 1)).square().mean()
        # L-BFGS drops curvature pairs below a fixed 1e-10, so the loss must not be small.
        (total * 1e4).backward()
        return total.detach() * 1e4

    optimiser.step(closure)
    return picture.detach().clamp(0, 1)


def _race(photo):
    transfer = StyleTransfer(data_path(f"style/{photo}"), data_path(PAINTING), Settings(device="cpu"))
    objective, start, _ = transfer.prepare(1.0)
    loss = _plain_loss(transfer, objective)
    loss(start.contiguous().clone().requires_grad_()).backward()
    started = time.perf_counter()
    theirs = _plain_lbfgs(loss, start)
    their_seconds, goal = time.perf_counter() - started, loss(theirs).item()

    tries = []
    # The steps shorten over the whole run, so each length is a run of its own.
    for steps in (200, 300, 400, 600):
        transfer.settings = replace(transfer.settings, steps=steps)
        seconds, (_, best) = timed(lambda: deque(transfer.best_so_far(), 1)[0])
        final = loss(best.picture).item()
        assert abs(final * objective.shares[0] / best.total - 1) < 1e-3, "the two sides must minimise one loss"
        tries.append(f"{final:.3f} after {steps} steps in {seconds:.1f} s")
        if final <= goal:
            break
    ratio = their_seconds / seconds if final <= goal else 0
    measured = (
        f"{peer('torch')} L-BFGS has loss {goal:.3f} after {PEER_STEPS} steps in {their_seconds:.1f} s; "
        f"{', '.join(tries)}; {ratio:.1f}×"
    )
    show(f"Style transfer, {photo}", measured, "4× sooner", ratio >= 4)


def rocket():
    _race("rocket.jpg")


def cat():
    _race("chelsea.png")


def command():
    with tempfile.TemporaryDirectory() as folder:
        files = data_path("style/rocket.jpg"), data_path(PAINTING), "--out", Path(folder, "result.png")
        seconds, peak, _ = run_python(["-m", "thetakit", "stylize", *files, "--device", "cpu"])
    show("thetakit stylize", f"{seconds:.1f} s, {peak:.0f} MB", "about a minute, 2 GB", seconds <= 60 and peak < 2000)


BENCHMARKS = [rocket, cat, command]

"""Image classifiers beside scikit-learn, a plain PyTorch recipe and fastai. Scores are on test images."""

import json
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import data_path, image_set, image_set_source, peer, run_python, show, timed

PLAIN_SECONDS = 120


def hinge():
    from sklearn.linear_model import SGDClassifier

    from thetakit.linear import HingeClassifier

    train, test = image_set("cifar10")
    ours, model = timed(lambda: HingeClassifier().fit(train.inputs, train.y), repeats=3)
    accuracy = model.score(test.inputs, test.y)

    # The peer gets its input ready-made, with averaging and a strong penalty, which suit it best on validation data.
    X, X_test = (part.inputs.reshape(len(part), -1).astype(np.float32) for part in (train, test))
    centre, scale = X.mean(axis=0), X[:5000].std()
    for pixels in (X, X_test):
        pixels -= centre
        pixels /= scale
    for name, step in (("its own step", {}), ("a tuned constant step", {"learning_rate": "constant", "eta0": 3e-4})):
        sgd = SGDClassifier("hinge", alpha=0.01, average=True, max_iter=5, tol=None, n_jobs=2, random_state=0, **step)
        theirs, _ = timed(partial(sgd.fit, X, train.y))
        their_accuracy = sgd.score(X_test, test.y)
        show(
            "hinge, CIFAR-10",
            f"{accuracy:.2%} in {ours:.2f} s; {peer('scikit-learn')} with {name} {their_accuracy:.2%} in "
            f"{theirs:.2f} s; {theirs / ours:.1f}×",
            "39.5%, and 6× at no lower accuracy",
            accuracy >= max(0.395, their_accuracy) and theirs / ours >= 6,
        )


def hinge_command():
    seconds, megabytes, result = _train(image_set_source("cifar10"), "--model", "hinge")
    measured = f"{_accuracy(result):.2%}, {seconds:.1f} s, {megabytes:.0f} MB"
    show(
        "hinge, CIFAR-10, whole command", measured, "39.5%, under 1 GB", megabytes < 1000 and _accuracy(result) >= 0.395
    )


def fastnet_short():
    from thetakit.neural import ImageClassifier

    train, test = image_set("cifar10")
    their_accuracy = _plain_recipe(train, test)
    ours, model = timed(lambda: ImageClassifier("fastnet", 5.3).fit(train.inputs, train.y))
    accuracy = model.score(test.inputs, test.y)
    show(
        "fastnet, CIFAR-10, short",
        f"{accuracy:.2%} in {ours:.1f} s; plain {peer('torch')} {their_accuracy:.2%} in {PLAIN_SECONDS} s",
        "the plain recipe's accuracy in 1/20 of its time",
        accuracy >= their_accuracy and ours <= PLAIN_SECONDS / 20,
    )


def fastnet_cifar():
    _fastnet_command("cifar10", 120, 0.82)


def fastnet_fashion():
    _fastnet_command("fashion-mnist", 60, 0.92)


def flowers():
    """Both sides go from the files to test predictions, with libraries imported and weights downloaded."""
    import thetakit
    import thetakit.neural
    from thetakit.neural.pretrained.hub import DEFAULT_BACKBONE, locate

    locate(DEFAULT_BACKBONE)
    root, train_images = data_path("photos/flowers"), thetakit.train_images
    with tempfile.TemporaryDirectory() as folder:
        ours, run = timed(lambda: train_images(root, out=Path(folder, "run")))
        held = set(np.loadtxt(run.path / "predictions.csv", str, delimiter=",", skiprows=1, usecols=0))
        accuracy, fit_seconds = _accuracy(run.summary()), run.summary()["fit_seconds"]
    theirs, their_accuracy = _fastai(root, held)
    show(
        f"auto ({run.model}), flowers",
        f"{accuracy:.1%} in {ours:.1f} s with the report ({fit_seconds:.1f} s to fit); "
        f"{peer('fastai')} {their_accuracy:.1%} in {theirs:.1f} s; {theirs / ours:.1f}×",
        "90%, and 5×",
        accuracy >= 0.9 and theirs / ours >= 5,
    )


def help_time():
    bare, ours = (min(run_python(words)[0] for _ in range(7)) for words in (["-c", ""], ["-m", "thetakit", "--help"]))
    show("thetakit --help", f"{ours:.2f} s; bare interpreter {bare:.2f} s", "within 0.3 s", ours - bare <= 0.3)


def _train(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "thetakit", "train", "images", *arguments, "--json", "--out", Path(folder, "run")]
        seconds, megabytes, output = run_python(command)
    return seconds, megabytes, json.loads(output)


def _accuracy(result):
    return result["metrics"]["accuracy"]["value"]


def _fastnet_command(name, budget, target):
    seconds, megabytes, result = _train(image_set_source(name), "--model", "fastnet", "--time-budget", budget)
    show(
        f"fastnet, {name}",
        f"{_accuracy(result):.2%} in {result['fit_seconds']:.1f} s, {result['steps']:,} steps "
        f"(whole command {seconds:.0f} s, {megabytes:.0f} MB)",
        f"{target:.0%} in {budget} s",
        _accuracy(result) >= target and result["fit_seconds"] <= 1.02 * budget,
    )


def _plain_recipe(train, test):
    """Conv 32-64-128 with BatchNorm, Adam, and torchvision's crop and flip on each image."""
    import torch
    from PIL import Image
    from torch import nn
    from torchvision import transforms

    classes, codes = np.unique(train.y, return_inverse=True)
    plain = [transforms.ToTensor(), transforms.Normalize(0.47, 0.25)]
    augmented = transforms.Compose([transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), *plain])
    torch.manual_seed(0)
    network = nn.Sequential()
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        network.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)])
    network.extend([nn.Flatten(), nn.Linear(128 * 4 * 4, len(classes))])
    optimiser = torch.optim.Adam(network.parameters())

    def batch(pixels, transform):
        return torch.stack([transform(Image.fromarray(image)) for image in pixels])

    started = time.perf_counter()
    while time.perf_counter() - started < PLAIN_SECONDS:
        for rows in torch.randperm(len(train)).split(128):
            if time.perf_counter() - started >= PLAIN_SECONDS:
                break
            optimiser.zero_grad()
            scores = network(batch(train.inputs[rows], augmented))
            nn.functional.cross_entropy(scores, torch.from_numpy(codes[rows])).backward()
            optimiser.step()
    network.eval()
    with torch.no_grad():
        scores = [network(batch(part, transforms.Compose(plain))) for part in np.array_split(test.inputs, 80)]
    return np.mean(classes[torch.cat(scores).argmax(dim=1)] == test.y)


def _fastai(root, held):
    """Seconds and accuracy of fastai's first inputs: ResNet-18 at 224 pixels, fine_tune(1), on the same split."""
    import pandas as pd
    from fastai.vision.all import ImageDataLoaders, Resize, accuracy, set_seed, vision_learner

    paths = sorted(path.relative_to(root).as_posix() for path in root.glob("*/*.jpg"))
    table = pd.DataFrame({"path": paths, "label": [path.split("/")[0] for path in paths]})
    table["held"] = table["path"].isin(held)
    set_seed(0)

    def learner():
        loaders = ImageDataLoaders.from_df(table, root, valid_col="held", item_tfms=Resize(224), bs=32, num_workers=0)
        return vision_learner(loaders, "resnet18.a1_in1k", metrics=accuracy)

    def fit():
        learn = learner()
        with learn.no_bar(), learn.no_logging():
            learn.fine_tune(1)
        return learn.recorder.values[-1][-1]

    with warnings.catch_warnings(action="ignore"):
        learner()  # Downloads the weights.
        return timed(fit)


BENCHMARKS = [hinge, hinge_command, fastnet_short, fastnet_cifar, fastnet_fashion, flowers, help_time]

"""The networks that learn from scratch: their accuracy, their speed beside peers, and what augmentation is worth."""

import time
from functools import cache, partial
from itertools import count

import numpy as np
import torch
from sklearn import neural_network
from threadpoolctl import threadpool_limits
from torch import nn
from torch.nn import functional

from benchmarks.harness import image_set, peer, show, timed
from thetakit import metrics
from thetakit.neural import ImageClassifier, MLPClassifier

images = cache(image_set)
PLAIN_SECONDS = 120


def on_one_core(function):
    """The processor seconds that `function` takes on one thread, and its result. Other jobs hardly change them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            started = time.process_time()
            result = function()
            return time.process_time() - started, result
    finally:
        torch.set_num_threads(threads)


def measure(estimator, name, most=None):
    """Seconds for `fit`, test accuracy, and the two in words. The epoch is picked on training images held out."""
    train, test = images(name)
    seconds, _ = timed(lambda: estimator.fit(train.inputs[:most], train.y[:most]))
    predicted = estimator.predict(test.inputs)
    accuracy, (low, high) = np.mean(predicted == test.y), metrics.interval("accuracy", test.y, predicted)
    validation = np.nanmax(estimator.history_["validation_accuracy"])
    words = f"{accuracy:.1%} ({low:.1%} to {high:.1%}; validation {validation:.1%}) in {seconds:.1f} s"
    return seconds, accuracy, words


def reach(model, name, target, limit=None, **settings):
    seconds, accuracy, words = measure(ImageClassifier(model, **settings), name)
    wanted = f"{target:.1%}" + (f" in {limit} s" if limit else "")
    show(f"{model} {settings or ''} on {name}", words, wanted, accuracy >= target and seconds <= (limit or seconds))


def mlp_fashion():
    reach("mlp", "fashion-mnist", 0.895)


def mlp_against_scikit_learn():
    """Both get the same float32 rows and 256 hidden units.

    The peer stops early, and is charged only for the epochs up to its best one, as if it had known which that was.
    """
    train, test = images("fashion-mnist")
    X, X_test = (part.inputs.reshape(len(part), -1) / np.float32(255) for part in (train, test))
    y, y_test = (np.unique(part.y, return_inverse=True)[1] for part in (train, test))
    theirs = neural_network.MLPClassifier(
        (256,), batch_size=256, early_stopping=True, n_iter_no_change=5, random_state=0
    )
    their_seconds, _ = on_one_core(lambda: theirs.fit(X, y))
    their_accuracy, best_epoch = theirs.score(X_test, y_test), int(np.argmax(theirs.validation_scores_)) + 1
    their_seconds *= best_epoch / theirs.n_iter_
    ours = MLPClassifier((256,), dropout=0, epochs=6)
    seconds, _ = on_one_core(lambda: ours.fit(X, y))
    accuracy, ratio = ours.score(X_test, y_test), their_seconds / seconds
    measured = (
        f"{accuracy:.2%} in {seconds:.1f} s; {peer('scikit-learn')} {their_accuracy:.2%} in {their_seconds:.1f} s "
        f"({best_epoch} epochs); {ratio:.1f}×"
    )
    show(
        "MLPClassifier on fashion-mnist, one core",
        measured,
        "its accuracy 3× sooner",
        accuracy >= their_accuracy and ratio >= 3,
    )


def fastnet_against_plain_cnn():
    """fastnet trains for longer and longer, until it is as accurate as the peer is after two minutes."""
    train, test = images("cifar10")
    _, their_accuracy = on_one_core(partial(plain_cnn, train, test, PLAIN_SECONDS))
    print(f"       plain {peer('torch')}: {their_accuracy:.2%} in {PLAIN_SECONDS} s", flush=True)
    for size, steps in (("small", 250), ("medium", 400), ("medium", 600), ("medium", 900), ("medium", 1400)):
        model = ImageClassifier("fastnet", size=size, steps=steps, validation_fraction=0)
        seconds, _ = on_one_core(partial(model.fit, train.inputs, train.y))
        accuracy = model.score(test.inputs, test.y)
        print(f"       fastnet, {size}, {steps} steps: {accuracy:.2%} in {seconds:.1f} s", flush=True)
        if accuracy >= their_accuracy:
            break
    measured = f"{accuracy:.2%} against {their_accuracy:.2%}, {PLAIN_SECONDS / seconds:.1f}× sooner"
    met = accuracy >= their_accuracy and seconds <= PLAIN_SECONDS / 20
    show("fastnet on cifar10, one core", measured, "the plain CNN's accuracy in 1/20 of its time", met)


def plain_cnn(train, test, seconds, peak_rate=1e-2):
    """The accuracy of convolutions of 32, 64 and 128 filters with BatchNorm, after a cycle of AdamW of `seconds`."""
    classes, codes = np.unique(train.y, return_inverse=True)
    torch.manual_seed(0)
    network = nn.Sequential()
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        # Pooling first leaves BatchNorm and ReLU a quarter of the values.
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        network.extend([convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
    network.extend([nn.Flatten(), nn.Linear(128 * 4 * 4, len(classes))])
    network.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    padded = torch.from_numpy(np.pad(train.inputs, ((0, 0), (2, 2), (2, 2), (0, 0)), "reflect"))
    targets = torch.from_numpy(codes)

    def standardised(pixels):
        return (pixels.permute(0, 3, 1, 2) / 255 - 0.47) / 0.25

    def augmented(rows):
        top, left = torch.randint(5, (2,)).tolist()
        batch = padded[rows, top : top + 32, left : left + 32]
        return torch.cat([batch[: len(rows) // 2].flip(2), batch[len(rows) // 2 :]])

    started = time.process_time()
    for rows in (rows for _ in count() for rows in torch.randperm(len(train)).split(128)):
        if (progress := (time.process_time() - started) / seconds) >= 1:
            break
        optimiser.param_groups[0]["lr"] = peak_rate * float(np.interp(progress, [0, 0.25, 1], [0.04, 1, 0]))
        optimiser.zero_grad()
        functional.cross_entropy(network(standardised(augmented(rows))), targets[rows]).backward()
        optimiser.step()
    network.eval()
    with torch.no_grad():
        scores = torch.cat([network(standardised(part)) for part in torch.tensor(test.inputs).split(128)])
    return np.mean(classes[scores.argmax(dim=1)] == test.y)


def mlp_cifar():
    reach("mlp", "cifar10", 0.53, 120, epochs=12)


def lenet5_fashion():
    reach("lenet5", "fashion-mnist", 0.90, 120, epochs=8)


def lenet5_cifar():
    reach("lenet5", "cifar10", 0.68, 300)


def alexnet():
    reach("alexnet", "fashion-mnist", 0.88, epochs=1)


def vgg16():
    reach("vgg16", "fashion-mnist", 0.88, epochs=1)


def augmentation():
    """fastnet on 5,000 CIFAR-10 images, for the same number of steps each time."""
    accuracies = {}
    for augment in ("none", "light", "light, flip", "strong, flip"):
        estimator = ImageClassifier("fastnet", augment=augment, epochs=20)
        _, accuracies[augment], words = measure(estimator, "cifar10", 5000)
        if augment == "none":
            print(f"       augment='none': {words}", flush=True)
        else:
            gain = 100 * (accuracies[augment] - accuracies["none"])
            show(f"augment={augment!r}", f"{words}, {gain:+.1f} points", "better than none", gain > 0)


BENCHMARKS = (
    mlp_fashion,
    mlp_against_scikit_learn,
    fastnet_against_plain_cnn,
    mlp_cifar,
    lenet5_fashion,
    lenet5_cifar,
    alexnet,
    vgg16,
    augmentation,
)

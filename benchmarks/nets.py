"""The accuracy of the classic networks, the perceptron beside scikit-learn's, and what augmentation is worth."""

from functools import cache

import numpy as np
from sklearn import neural_network

from benchmarks.harness import image_set, peer, show, timed
from thetakit import metrics
from thetakit.neural import ImageClassifier, MLPClassifier

images = cache(image_set)


def measure(estimator, name, count=None):
    """Seconds for `fit`, test accuracy, and the two in words. The epoch is picked on training images held out."""
    train, test = images(name)
    seconds, _ = timed(lambda: estimator.fit(train.inputs[:count], train.y[:count]))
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
    """Both get the same float32 rows. The peer stops early, which is several times quicker than its default."""
    train, test = images("fashion-mnist")
    X, X_test = (part.inputs.reshape(len(part), -1) / np.float32(255) for part in (train, test))
    y, y_test = (np.unique(part.y, return_inverse=True)[1] for part in (train, test))
    theirs = neural_network.MLPClassifier(early_stopping=True, random_state=0)
    their_seconds, _ = timed(lambda: theirs.fit(X, y))
    their_accuracy = theirs.score(X_test, y_test)
    ours = MLPClassifier((256,), dropout=0, epochs=6)
    seconds, _ = timed(lambda: ours.fit(X, y))
    accuracy, ratio = ours.score(X_test, y_test), their_seconds / seconds
    measured = (
        f"{accuracy:.2%} in {seconds:.1f} s; {peer('scikit-learn')} {their_accuracy:.2%} in {their_seconds:.1f} s "
        f"({theirs.n_iter_} epochs); {ratio:.1f}×"
    )
    show(
        "MLPClassifier on fashion-mnist", measured, "its accuracy 3× sooner", accuracy >= their_accuracy and ratio >= 3
    )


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
        gain = 100 * (accuracies[augment] - accuracies["none"])
        show(f"augment={augment!r}", f"{words}, {gain:+.1f} points", "measured", True)


BENCHMARKS = (
    mlp_fashion,
    mlp_against_scikit_learn,
    mlp_cifar,
    lenet5_fashion,
    lenet5_cifar,
    alexnet,
    vgg16,
    augmentation,
)

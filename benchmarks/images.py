"""Image classifiers on CIFAR-10 and Fashion-MNIST. `photos` has the default model for photos."""

from functools import partial

import numpy as np

from benchmarks._commands import accuracy_of, train_images
from benchmarks.harness import image_set, image_set_source, peer, run_python, show, timed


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
    seconds, megabytes, result = train_images(image_set_source("cifar10"), "--model", "hinge")
    measured = f"{accuracy_of(result):.2%}, {seconds:.1f} s, {megabytes:.0f} MB"
    show(
        "hinge, CIFAR-10, whole command",
        measured,
        "39.5%, under 1 GB",
        megabytes < 1000 and accuracy_of(result) >= 0.395,
    )


def fastnet_cifar():
    _fastnet_command("cifar10", 120, 0.82)


def fastnet_fashion():
    _fastnet_command("fashion-mnist", 60, 0.92)


def auto_cifar():
    seconds, megabytes, result = train_images(image_set_source("cifar10"), "--time-budget", 120)
    show(
        f"auto ({result['model']}), CIFAR-10",
        f"{accuracy_of(result):.2%} on {result['rows']['test']:,} pictures, "
        f"from {result['repeat'].get('max_pictures')} (whole command {seconds:.0f} s, {megabytes:.0f} MB)",
        "91% with a budget of 120 s",
        accuracy_of(result) >= 0.91 and result["fit_seconds"] <= 1.02 * 120,
    )


def help_time():
    bare, ours = (min(run_python(words)[0] for _ in range(7)) for words in (["-c", ""], ["-m", "thetakit", "--help"]))
    show("thetakit --help", f"{ours:.2f} s; bare interpreter {bare:.2f} s", "within 0.3 s", ours - bare <= 0.3)


def _fastnet_command(name, budget, target):
    seconds, megabytes, result = train_images(image_set_source(name), "--model", "fastnet", "--time-budget", budget)
    show(
        f"fastnet, {name}",
        f"{accuracy_of(result):.2%} in {result['fit_seconds']:.1f} s, {result['steps']:,} steps "
        f"(whole command {seconds:.0f} s, {megabytes:.0f} MB)",
        f"{target:.0%} in {budget} s",
        accuracy_of(result) >= target and result["fit_seconds"] <= 1.02 * budget,
    )


BENCHMARKS = [hinge, hinge_command, fastnet_cifar, fastnet_fashion, auto_cifar, help_time]

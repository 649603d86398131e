"""aeon's MiniRocket with its ridge classifier: `python _minirocket.py DATA.npz SEEDS` prints accuracy and seconds.

It imports nothing of thetakit, because aeon may need an environment of its own.
"""

import statistics
import sys
import time

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier

data, seeds = np.load(sys.argv[1]), int(sys.argv[2])
# Sequences × channels × steps. It takes only equal lengths, so shorter ones are padded with zeros.
train, test = (np.ascontiguousarray(np.nan_to_num(data[name]).transpose(0, 2, 1)) for name in ("train", "test"))


def run(seed, jobs):
    started = time.perf_counter()
    predicted = MiniRocketClassifier(random_state=seed, n_jobs=jobs).fit(train, data["labels"]).predict(test)
    return np.mean(predicted == data["truth"]), time.perf_counter() - started


MiniRocketClassifier(n_kernels=84).fit(train[:: len(train) // 15], data["labels"][:: len(train) // 15]).predict(
    test[:2]
)
jobs = min((1, -1), key=lambda jobs: run(0, jobs)[1])
accuracies, seconds = zip(*(run(seed, jobs) for seed in range(seeds)), strict=True)
print(np.mean(accuracies), statistics.median(seconds))

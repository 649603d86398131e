"""Refusing a job that differs from one rank to another, or from the job that it resumes."""

import pandas as pd

from thetakit._version import __version__
from thetakit.core import ranks
from thetakit.core.errors import InputError
from thetakit.data.dataset import Dataset
from thetakit.data.fingerprint import digest_of
from thetakit.pipeline.options import TrainOptions
from thetakit.pipeline.selection import Search
from thetakit.runs.codec import as_json
from thetakit.runs.portable import without_folders
from thetakit.runs.unfinished import Unfinished

# --set is compared setting by setting.
_FREE_TO_CHANGE = ("threads", "device", "settings")


def begin_fitting(
    dataset: Dataset, search: Search, options: TrainOptions, fingerprint: str, store: Unfinished | None
) -> None:
    identity = _identity(dataset, search, options, fingerprint)
    first, *others = ranks.gather(identity)
    for rank, other in enumerate(others, start=1):
        for name in (name for name in first if first[name] != other.get(name)):
            raise InputError(f"On rank {rank}, {name} differs from rank 0's. Give every host the same files and flags.")
    with ranks.failing_together():
        if store:
            store.begin(identity, options.resume)


def _identity(dataset: Dataset, search: Search, options: TrainOptions, fingerprint: str) -> dict[str, object]:
    """Everything that decides the result, under the names that a message would use."""
    split = search.split
    columns = [*dataset.extras.values(), dataset.groups, dataset.times, split.train, split.validation, split.test]
    identity: dict[str, object] = {"thetakit's version": __version__}
    for name, value in as_json(options.recorded()).items():
        if name not in _FREE_TO_CHANGE:
            identity[f"--{name.replace('_', '-')}"] = value
    identity["the model"] = " or ".join(candidate.spec.name for candidate in search.candidates)
    for name, value in search.candidates[0].estimator.get_params(deep=False).items():
        if name not in _FREE_TO_CHANGE and not (name == "time_budget" and options.time_budget):
            text = digest_of(value) if isinstance(value, pd.DataFrame) else str(without_folders(value))
            identity[f"the setting {name}"] = text
    identity["the data"] = fingerprint + "".join(digest_of(column) for column in columns if column is not None)
    identity["the metric"] = search.evaluator.selection_metric
    return identity

"""Fitting one estimator, with whatever its declared abilities let it take."""

import copy
from dataclasses import dataclass, replace
from typing import Protocol, cast

import numpy as np

from thetakit.core import ranks
from thetakit.core.checkpoints import Checkpoints
from thetakit.core.errors import InputError, warn
from thetakit.core.state import Estimator
from thetakit.data.dataset import Dataset, Rows
from thetakit.data.split import Splitter
from thetakit.evaluation.models import ModelSpec
from thetakit.pipeline.options import TrainOptions


class CrossValidates(Protocol):
    out_of_fold_: np.ndarray | None


class Refits(Protocol):
    def refit(self, X: object, y: np.ndarray, /) -> Estimator: ...


@dataclass(frozen=True, eq=False)
class Candidate:
    spec: ModelSpec
    # Unfitted, with the person's settings and the kind's own. The pipeline adds the seed, the device and the budget.
    estimator: Estimator
    # Why `auto` would take it.
    reason: str | None = None
    # What tells it from other candidates of the same model, such as "pretrained at 280×280".
    label: str | None = None
    # Its own inputs for every sample, where it does not take those of the data set.
    inputs: Rows | None = None
    # To replace a simpler model, it must improve that one's score by this share, with this p-value or less. By
    # default that is a lead of about one standard error.
    least_gain: float = 0.0
    p_value: float = 0.32

    @property
    def name(self) -> str:
        return self.label or self.spec.name

    def inputs_of(self, dataset: Dataset) -> Dataset:
        return dataset if self.inputs is None else replace(dataset, inputs=self.inputs)


@dataclass(frozen=True, eq=False)
class Fitter:
    """Fits to rows of one data set. Every hold-out and fold that an estimator gets comes from the one splitter."""

    dataset: Dataset
    splitter: Splitter

    def fit(
        self,
        spec: ModelSpec,
        estimator: Estimator,
        rows: np.ndarray,
        validation_rows: np.ndarray | None,
        checkpoints: Checkpoints,
    ) -> Dataset:
        """Returns the training samples."""
        abilities, train = spec.abilities, self.dataset.take(rows)
        arguments: dict[str, object] = dict(train.extras)
        if abilities.validation and validation_rows is not None and len(validation_rows):
            validation = self.dataset.take(validation_rows)
            offered = {"X": validation.inputs, "y": validation.y, **validation.extras}
            arguments |= {f"{name}_val": value for name, value in offered.items()}
        if abilities.groups and self.splitter.groups is not None:
            arguments["groups"] = self.splitter.groups[rows]
        if abilities.folds:
            arguments["folds"] = self.splitter.tuning_folds(rows, abilities.folds)
        if abilities.checkpoints:
            arguments["checkpoints"] = checkpoints
        estimator.fit(train.inputs, train.y, **arguments)
        return train

    def refitted(self, estimator: Estimator, rows: np.ndarray) -> Estimator:
        """A copy of a fitted estimator with the ability `refit`, which has learnt from `rows`."""
        samples = self.dataset.take(rows)
        return cast(Refits, copy.copy(estimator)).refit(samples.inputs, samples.y)


def own_out_of_fold(spec: ModelSpec, estimator: Estimator) -> tuple[np.ndarray, np.ndarray] | None:
    """The positions of the training samples that the estimator's own folds held out, and its output for them."""
    output = cast(CrossValidates, estimator).out_of_fold_ if spec.abilities.out_of_fold else None
    if output is None:
        return None
    held = np.flatnonzero(~np.isnan(output.reshape(len(output), -1)).any(axis=1))
    return (held, output[held]) if len(held) else None


def check_abilities(spec: ModelSpec, options: TrainOptions, dataset: Dataset, *, streamed: bool) -> None:
    """Refuse whatever was asked for that the model would have to ignore."""
    abilities, given = spec.abilities, (*options.settings, *options.search)
    if "sample_weight" in dataset.extras and not abilities.weights:
        raise InputError(f"{spec.name} cannot use --weight. Leave it out, or choose another --model.")
    if "offset" in dataset.extras and not abilities.offset:
        raise InputError(f"{spec.name} cannot use --exposure or --offset. Leave it out, or choose another --model.")
    if "device" in given and options.device != "auto":
        raise InputError("The device is given twice. Use only --device.")
    if not abilities.device and options.device not in ("auto", "cpu"):
        raise InputError(f"{spec.name} runs on the CPU only; a GPU is for networks. Leave out --device.")
    if options.time_budget is not None and not abilities.budget:
        raise InputError(f"{spec.name} runs until it converges and cannot keep a --time-budget. Leave it out.")
    if options.time_budget is not None and "time_budget" in given:
        raise InputError("The time budget is given twice. Use only --time-budget.")
    if options.final == "average" and not abilities.averaging:
        raise InputError(
            f"--final average cannot apply to {spec.name}: a mean of parameters is a good model only "
            "for a convex model in one shared feature space. Use --final refit."
        )
    if ranks.size() > 1 and abilities.ranks == "refused":
        raise InputError(
            f"{spec.name} cannot be distributed: only networks, GLMs and logistic regression can. "
            "Run it without torchrun, where it uses every core."
        )
    if ranks.size() > 1 and abilities.ranks == "streamed" and not streamed:
        warn(
            "not-distributed",
            f"Every rank fits {spec.name} to all the data, so torchrun gains nothing. Ranks share the work only for a "
            "folder of Parquet files, with the options that streaming takes.",
        )


def configure(spec: ModelSpec, estimator: Estimator, options: TrainOptions, time_budget: float | None) -> None:
    """Hand the seed, the device and one fit's share of the time to the estimator."""
    if "random_state" in estimator.get_params(deep=False) and "random_state" not in options.settings:
        estimator.set_params(random_state=options.seed)
    if spec.abilities.device and options.device != "auto":
        estimator.set_params(device=options.device)
    if time_budget is not None:
        estimator.set_params(time_budget=time_budget)

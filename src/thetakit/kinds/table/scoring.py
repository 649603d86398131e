"""Scoring predictions for a table, beside a baseline that allows for each row's exposure."""

from dataclasses import replace
from typing import Any

import numpy as np

from thetakit.core.errors import InputError
from thetakit.data.dataset import Dataset
from thetakit.evaluation.evaluator import Evaluator
from thetakit.evaluation.models import Model
from thetakit.evaluation.numbers import NumberEvaluator
from thetakit.evaluation.predictions import HeldOut, Predictions
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.table import read_like, to_dataset
from thetakit.kinds.table.choice import check_support
from thetakit.kinds.table.copies import learnt_rows
from thetakit.kinds.table.exhibits import family_of, with_pictures
from thetakit.kinds.table.record import Baseline, OpenTableRun, SavedTableRun, TableDetails
from thetakit.linear.families import Bernoulli, Family, Gaussian
from thetakit.pipeline.scoring import class_evaluator, rescore
from thetakit.runs.record import RunRecord


class TargetEvaluator(NumberEvaluator):
    def __init__(self, baseline: Baseline) -> None:
        super().__init__(baseline.headline)
        self.baseline = baseline

    def hold_out(self, model: Model, samples: Dataset, learnt: Dataset | None) -> HeldOut:
        offset, baseline = samples.extras.get("offset", np.zeros(len(samples))), self.baseline
        guess = baseline.constant * np.exp(offset) if baseline.multiplies else baseline.constant + offset
        name = "one rate for every row" if "offset" in samples.extras and baseline.multiplies else "always the mean"
        return replace(self.beside_truth(samples, model), baselines={name: Predictions(guess)})


def fit_baseline(development: Dataset, family: Family | None) -> Baseline:
    y, weights = development.y, development.extras.get("sample_weight")
    if weights is not None and not weights.any():
        raise InputError("Every training row has a weight of zero. Check the column given to --weight.")
    offset, mean = development.extras.get("offset", np.zeros(len(y))), np.average(y, weights=weights)
    headline = "poisson_deviance" if family and family.name == "poisson" else "rmse"
    if family is None or isinstance(family, Gaussian | Bernoulli):
        return Baseline(float(mean - np.average(offset, weights=weights)), False, headline)
    return Baseline(float(mean / np.average(np.exp(offset), weights=weights)), True, headline)


def evaluator_of(record: RunRecord[TableDetails]) -> Evaluator:
    baseline = record.details.baseline
    return class_evaluator(record) if baseline is None else TargetEvaluator(baseline)


def evaluate(run: OpenTableRun, data: Any, reading: ReadOptions, *, report: bool) -> SavedTableRun:
    schema = run.details.schema
    source = read_like(data, schema, reading)
    dataset = to_dataset(source, schema, labelled=True)
    if family := family_of(run.model):
        check_support(family, dataset, source)
    leaked = learnt_rows(run, source, dataset)
    scored = rescore(run, evaluator_of(run.record), dataset, leaked)
    if not report:
        return scored
    shown = dataset if leaked.all() else dataset.take(np.flatnonzero(~leaked))
    return replace(scored, artefacts=with_pictures(scored.artefacts, run.model, schema, shown))

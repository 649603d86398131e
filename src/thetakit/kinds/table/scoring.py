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
from thetakit.io.tabular.table import read_like
from thetakit.kinds.table.copies import learnt_rows
from thetakit.kinds.table.effects import family_of
from thetakit.kinds.table.findings import with_pictures
from thetakit.kinds.table.groups import labelled_rows
from thetakit.kinds.table.record import Baseline, OpenTableRun, SavedTableRun, TableDetails
from thetakit.kinds.table.target import check_support
from thetakit.linear.families import Family, Tweedie
from thetakit.metrics.statistics import Statistic, gini_index, mean_gamma_deviance, mean_tweedie_deviance
from thetakit.pipeline.scoring import class_evaluator, in_training_groups, rescore
from thetakit.runs.record import RunRecord

# The negative binomial's own deviance depends on its theta, and so could not be compared between runs.
_HEADLINES = {
    "poisson": "poisson_deviance",
    "negative-binomial": "poisson_deviance",
    "gamma": "gamma_deviance",
    "tweedie": "tweedie_deviance",
}


class TargetEvaluator(NumberEvaluator):
    def __init__(self, baseline: Baseline) -> None:
        super().__init__(baseline.headline)
        self.baseline = baseline

    def metric_names(self, held: HeldOut) -> list[str]:
        names = super().metric_names(held)
        return ["gini", *names] if self.baseline.has_rates else names

    def statistic(self, metric: str, held: HeldOut) -> Statistic:
        truth, predicted = held.truth, held.predictions.predicted
        if metric.endswith("deviance") and predicted.min() <= 0 < truth.mean():
            # A deviance needs predictions above zero, which a rival with the identity link need not give.
            held = replace(held, predictions=Predictions(predicted := np.maximum(predicted, 0.01 * truth.mean())))
        if metric == "gini":
            exposure = np.exp(held.extras["offset"]) if "offset" in held.extras else None
            return gini_index(truth, predicted, exposure, held.weights)
        if metric == "gamma_deviance":
            return mean_gamma_deviance(truth, predicted, held.weights)
        if metric == "tweedie_deviance":
            return mean_tweedie_deviance(truth, predicted, self.baseline.power, held.weights)
        return super().statistic(metric, held)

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
    headline = _HEADLINES.get(family.name, "rmse") if family else "rmse"
    power = family.base.power if family and isinstance(family.base, Tweedie) else Tweedie().power
    if family is None or family.link_name != "log":
        return Baseline(float(mean - np.average(offset, weights=weights)), False, headline, power)
    constant = float(mean / np.average(np.exp(offset), weights=weights))
    return Baseline(constant, True, headline, power, has_rates=headline != "rmse")


def evaluator_of(record: RunRecord[TableDetails]) -> Evaluator:
    baseline = record.details.baseline
    return class_evaluator(record) if baseline is None else TargetEvaluator(baseline)


def evaluate(run: OpenTableRun, data: Any, reading: ReadOptions, *, report: bool) -> SavedTableRun:
    schema = run.details.schema
    source = read_like(data, schema, reading)
    dataset = labelled_rows(source, schema, run.record.grouping)
    # The gamma family cannot give a zero, but only its deviance cannot score one.
    family, baseline = family_of(run.model), run.details.baseline
    if family and baseline and baseline.headline == _HEADLINES.get(family.name, "rmse"):
        check_support(family, dataset, source)
    leaked = learnt_rows(run, source, dataset) | in_training_groups(run, dataset)
    scored = rescore(run, evaluator_of(run.record), dataset, leaked)
    if not report:
        return scored
    shown = dataset if leaked.all() else dataset.take(np.flatnonzero(~leaked))
    return replace(scored, artefacts=with_pictures(scored.artefacts, run.model, run.details, shown))

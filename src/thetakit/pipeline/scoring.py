"""Scoring a run: on its test set after training, or later on other labelled data."""

from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core.errors import ignoring, listing, warn
from thetakit.core.wording import metric_value
from thetakit.data.dataset import Dataset
from thetakit.data.fingerprint import keys_of_groups, numbered, sample_digests
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.evaluator import Evaluator, estimate, sampling_of
from thetakit.evaluation.predictions import HeldOut
from thetakit.evaluation.scores import Estimate, Scores
from thetakit.pipeline.kind import OpenRun
from thetakit.runs.record import AnyRecord, Artefacts, Details, SavedRun

# A few copies among many samples hardly narrow an interval, and the methods for single samples are more exact.
_MOST_UNITS_TO_GROUP = 0.95


def with_resampling_groups(dataset: Dataset, units: np.ndarray) -> Dataset:
    """The data with what cannot be parted, such as pictures of one object, as the groups that intervals resample."""
    if dataset.groups is None and units.max() + 1 > _MOST_UNITS_TO_GROUP * len(units):
        return dataset
    return replace(dataset, groups=units)


def class_evaluator(record: AnyRecord) -> ClassEvaluator:
    """For a saved classifier."""
    multilabel, rule = record.task == "multilabel", record.options.threshold_rule
    return ClassEvaluator(record.decision.positive, multilabel, rule, class_order=record.class_order)


def with_scores(
    run: SavedRun[Details, Artefacts], evaluator: Evaluator, held: HeldOut, learnt: Dataset | None
) -> SavedRun[Details, Artefacts]:
    scores = evaluator.score(held, learnt, run.record.options.seed)
    return replace(run, record=replace(run.record, scores=scores), samples=replace(run.samples, test=held))


def seen_in_training(run: OpenRun[Details, Artefacts], digests: np.ndarray) -> np.ndarray:
    known = run.saved.samples.training_digests
    return np.zeros(len(digests), bool) if known is None else np.isin(digests, known)


def in_training_groups(run: OpenRun[Details, Artefacts], dataset: Dataset) -> np.ndarray:
    """Which samples belong to a group that the model learnt from, and so say nothing of new groups."""
    known, grouping = run.saved.samples.training_groups, run.record.grouping
    if dataset.groups is None and grouping is not None and grouping.by in ("column", "content"):
        warn(
            "unknown-groups",
            f"Training kept together the samples that share {grouping}, which this data does not give. If it holds "
            "individuals that the model learnt from, the scores are too good. Add the column to have them left out.",
        )
    if known is None or dataset.groups is None:
        return np.zeros(len(dataset), bool)
    return np.isin(keys_of_groups(dataset.groups), known)


def rescore(
    run: OpenRun[Details, Artefacts], evaluator: Evaluator, dataset: Dataset, leaked: np.ndarray | None = None
) -> SavedRun[Details, Artefacts]:
    """The run with the samples of `dataset` that are not `leaked` as its test set, in their order."""
    keys = sample_digests(dataset.inputs) if dataset.keys is None else dataset.keys
    held = evaluator.hold_out(run.model, replace(dataset, keys=numbered(keys)), None)
    return rescore_predictions(run, evaluator, held, leaked)


def rescore_predictions(
    run: OpenRun[Details, Artefacts], evaluator: Evaluator, held: HeldOut, leaked: np.ndarray | None = None
) -> SavedRun[Details, Artefacts]:
    """`rescore` for predictions that are made already. `leaked` marks those that the model has learnt from."""
    clean = held if leaked is None or not leaked.any() else held.take(np.flatnonzero(~leaked))
    record = replace(run.record, rows=replace(run.record.rows, test=len(clean)), decision=run.model.decision)
    # These were about the training file.
    record = replace(record, latest=None, cross_validated=None)
    saved = replace(run.saved, record=record)
    if clean is held:
        return with_scores(saved, evaluator, held, None)
    with ignoring("undefined-metric"):
        names, sampling = [*evaluator.metric_names(held), evaluator.headline], sampling_of(held, record.options.seed)
        with_leaks = {name: estimate(evaluator.statistic(name, held), sampling) for name in names}
    ids, headline = pd.unique(held.ids[leaked]), evaluator.headline
    if len(clean):
        saved = with_scores(saved, evaluator, clean, None)
        scores, consequence = saved.record.scores, "They are left out of the scores."
    else:
        nothing = Estimate(None, reason="no sample is new to the model")
        scores = Scores(dict.fromkeys(with_leaks, nothing), headline, "none", {})
        saved = replace(saved, samples=replace(saved.samples, test=None))
        consequence = "Nothing is left to score: evaluate on other data."
    assert scores is not None
    how = "also occur in" if record.grouping is None else f"occur in, or share {record.grouping} with,"
    warn(
        "leak",
        f"{len(held) - len(clean):,} of {len(held):,} samples {how} the data that the model learnt from: "
        f"{listing(ids, most=3)}. {consequence} With them, {headline} would be "
        f"{metric_value(headline, with_leaks[headline].value)}.",
        ids=ids.tolist(),
    )
    return replace(saved, record=replace(saved.record, scores=replace(scores, with_leaks=with_leaks)))

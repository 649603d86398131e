"""Labelled sequences: training on them, and scoring a run on more of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from thetakit.core import ranks
from thetakit.core.errors import InputError, listing
from thetakit.core.progress import say
from thetakit.data.dataset import TEST, TRAIN, Dataset, Grouping, with_test_set
from thetakit.data.fingerprint import sample_digests
from thetakit.data.groups import check_test_groups
from thetakit.data.labels import known_class, names_in
from thetakit.data.sequences import is_text
from thetakit.data.split import Split
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.decision import ThresholdRule
from thetakit.evaluation.evaluator import Evaluator
from thetakit.evaluation.models import ModelSpec
from thetakit.evaluation.predictions import HeldOut
from thetakit.evaluation.recordings import RecordingEvaluator
from thetakit.io.options import ReadOptions
from thetakit.io.sequences.layouts import SequenceData, read_new_sequences, read_sequences
from thetakit.io.sequences.table import SequenceSchema
from thetakit.kinds.sequences.record import (
    Mistake,
    OpenSequenceRun,
    SavedSequenceRun,
    SequenceArtefacts,
    SequenceDetails,
    SequenceRequest,
)
from thetakit.pipeline.job import Candidate, Job, Plan, Trained
from thetakit.pipeline.options import TrainOptions
from thetakit.pipeline.scoring import class_evaluator, in_training_groups, rescore, seen_in_training

_MOST_MISTAKES, _MOST_CHARACTERS = 15, 200


@dataclass(eq=False, kw_only=True)
class SequenceJob(Job[SequenceDetails, SequenceArtefacts]):
    candidate: Candidate
    schema: SequenceSchema
    positive: str | None
    rule: ThresholdRule | None

    def plan(self, split: Split) -> Plan[SequenceDetails, SequenceArtefacts]:
        evaluator = ClassEvaluator.for_training(self.dataset.y[split.development], self.positive, self.rule)
        return Plan([self.candidate], evaluator, SequenceDetails(self.schema), SequenceArtefacts())

    def fit_companions(
        self, trained: Trained[SequenceDetails, SequenceArtefacts], evaluator: Evaluator
    ) -> tuple[SequenceArtefacts, Evaluator]:
        # Only the test set is worth a search for neighbours.
        if not is_text(self.dataset.inputs):
            targets = self.dataset.y[trained.split.development]
            evaluator = RecordingEvaluator.for_training(targets, self.positive, self.rule)
        return trained.run.artefacts, evaluator

    def finish(self, trained: Trained[SequenceDetails, SequenceArtefacts]) -> tuple[SequenceDetails, SequenceArtefacts]:
        mistakes = _mistakes(trained.run.samples.test, trained.dataset.inputs[trained.split.test])
        return trained.run.record.details, SequenceArtefacts(mistakes)


def read_job(
    data: SequenceData, request: SequenceRequest, options: TrainOptions, find_model: Callable[[str], ModelSpec]
) -> SequenceJob:
    reading, candidate = options.reading, None
    if options.model != "auto":
        candidate = _candidate(find_model(options.model), options)
    dataset, schema = read_sequences(data, request.roles, reading)
    names = names_in(dataset.y if dataset.parts is None else dataset.y[dataset.parts == TRAIN])
    say(f"Read {_description(dataset)} in {len(names):,} classes.")
    if options.test is not None:
        test = _held_out(options.test, schema, names, reading, dataset.grouping)
        check_test_groups(test, dataset.grouping)
        _check_alike(dataset, test, options.test)
        dataset = with_test_set(dataset, test)
    return SequenceJob(
        task="classification",
        dataset=dataset,
        copies=pd.factorize(sample_digests(dataset.inputs))[0],
        candidate=candidate or _usual_candidate(dataset, options, find_model),
        schema=schema,
        positive=None if request.positive is None else known_class(str(request.positive), names),
        rule=options.threshold_rule,
    )


def _candidate(spec: ModelSpec, options: TrainOptions, reason: str | None = None) -> Candidate:
    return Candidate(spec, spec.build("classification", options.settings), reason)


def _usual_candidate(dataset: Dataset, options: TrainOptions, find_model: Callable[[str], ModelSpec]) -> Candidate:
    name, reason = "rocket", "the sequences are recordings of numbers."
    if is_text(dataset.inputs):
        name, reason = "ngrams", "the sequences are texts."
    given, known = {*options.settings, *options.search}, set(find_model(name).setting_names("classification"))
    if given - known and not (given & known) - {"random_state", "time_budget", "letter_case", "class_weight"}:
        name, reason = "gru", f"{name} has no setting {listing(sorted(given - known))}."
    elif options.device not in ("auto", "cpu") or ranks.size() > 1:
        name, reason = "gru", "only a network can use a GPU or several processes."
    elif options.time_budget is not None and not find_model(name).abilities.budget:
        name, reason = "gru", f"{name} runs until it converges, and cannot keep a time budget."
    say(f"Model: {name}, because {reason}")
    return _candidate(find_model(name), options, reason)


def evaluate(run: OpenSequenceRun, data: SequenceData, reading: ReadOptions) -> SavedSequenceRun:
    """Score the test part of `data` if it has one, else all of it."""
    dataset = _held_out(data, run.details.schema, run.model.classes, reading, run.record.grouping)
    leaked = seen_in_training(run, sample_digests(dataset.inputs)) | in_training_groups(run, dataset)
    scored = rescore(run, class_evaluator(run.record), dataset, leaked)
    return replace(scored, artefacts=SequenceArtefacts(_mistakes(scored.samples.test, dataset.inputs[~leaked])))


def _held_out(
    data: SequenceData, schema: SequenceSchema, classes: list[str], reading: ReadOptions, grouping: Grouping | None
) -> Dataset:
    dataset = read_new_sequences(data, schema, reading, classes=classes, grouping=grouping)
    if dataset.parts is not None and (dataset.parts == TEST).any():
        dataset = dataset.take(np.flatnonzero(dataset.parts == TEST))
    if not set(dataset.y) & set(classes):
        raise InputError(
            f"None of the held-out classes ({listing(names_in(dataset.y))}) is a training class ({listing(classes)}). "
            "Use the same class names in both."
        )
    return dataset


def _check_alike(dataset: Dataset, test: Dataset, source: object) -> None:
    if _content(dataset) != _content(test):
        raise InputError(
            f"{source if isinstance(source, str) else 'The test data'} has {_content(test)} where the training data "
            f"has {_content(dataset)}. Give both the same channels."
        )


def _content(dataset: Dataset) -> str:
    return "text" if is_text(dataset.inputs) else f"{dataset.inputs[0].shape[1]:,} channel(s)"


def _description(dataset: Dataset) -> str:
    lengths = [len(sequence) for sequence in dataset.inputs]
    span = f"{min(lengths):,} to {max(lengths):,}" if max(lengths) > min(lengths) else f"{max(lengths):,}"
    if is_text(dataset.inputs):
        return f"{len(dataset):,} texts of {span} characters"
    return f"{len(dataset):,} sequences of {span} steps and {_content(dataset)}"


def _mistakes(test: HeldOut | None, sequences: np.ndarray) -> list[Mistake]:
    if test is None:
        return []
    predicted, confidence = test.predictions.predicted, test.predictions.confidence()
    wrong = np.flatnonzero(predicted != test.truth)
    mistakes = []
    for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:_MOST_MISTAKES]]:
        content = sequences[row][:_MOST_CHARACTERS] if is_text(sequences) else f"{len(sequences[row]):,} steps"
        mistakes.append(Mistake(str(test.ids[row]), content, test.truth[row], predicted[row], float(confidence[row])))
    return mistakes

"""The one way through: read, split, select and fit, calibrate, score once, save."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic

import numpy as np

from thetakit.core import ranks
from thetakit.core.checkpoints import Checkpoints
from thetakit.core.errors import InputError, recorded_warnings, warn
from thetakit.core.progress import say
from thetakit.core.severity import grouped_warnings
from thetakit.core.threads import thread_budget
from thetakit.data.dataset import Dataset
from thetakit.data.fingerprint import fingerprint, keys_of_groups, numbered, sample_digests
from thetakit.data.split import Split, Splitter
from thetakit.evaluation.evaluator import Evaluator
from thetakit.evaluation.models import Model
from thetakit.evaluation.predictions import HeldOut
from thetakit.pipeline import saving
from thetakit.pipeline.fitting import check_abilities, configure
from thetakit.pipeline.job import Job, Plan, Trained
from thetakit.pipeline.kind import Kind, Request
from thetakit.pipeline.latest import score_latest
from thetakit.pipeline.options import MAX_FITS, TrainOptions
from thetakit.pipeline.out_of_fold import cross_validated, is_cross_fitted, with_out_of_fold
from thetakit.pipeline.resuming import begin_fitting
from thetakit.pipeline.scoring import with_resampling_groups, with_scores
from thetakit.pipeline.selection import Search, Selected, select
from thetakit.pipeline.splitting import set_test_aside, set_validation_aside
from thetakit.runs.folder import check_destination
from thetakit.runs.portable import without_folders
from thetakit.runs.record import SIDE_NAMES, Artefacts, Details, Provenance, RowCounts, RunRecord, Samples, SavedRun
from thetakit.runs.unfinished import Unfinished, reserved


@dataclass(frozen=True, eq=False)
class FinishedRun(Generic[Details, Artefacts]):
    folder: Path
    run: SavedRun[Details, Artefacts]
    model: Model


def train(
    kind: Kind[Request, Details, Artefacts], data: object, request: Request, options: TrainOptions
) -> FinishedRun[Details, Artefacts]:
    """Under torchrun every rank takes these steps, and rank 0 writes the run."""
    options.reading.refuse_all_but(kind.reading_options, kind.name)
    with ranks.joined(), ExitStack() as stack:
        folder, store = ranks.broadcast(options.destination(data)), None
        with ranks.failing_together():
            if ranks.rank() == 0:
                check_destination(folder, options.overwrite, inputs=[data, options.test])
                store = stack.enter_context(reserved(folder, resume=options.resume, overwrite=options.overwrite))
        with thread_budget(options.threads), recorded_warnings() as warnings:
            with grouped_warnings():
                job = kind.read(data, request, options)
            trained, plan = _fit(kind.name, job, options, store, saving.provenance(data))
            if store:
                store.trained = True
            trained, failure = _score_and_finish(job, plan, trained)
        run = saving.with_warnings(trained.run, warnings, [data, options.test])
        with ranks.failing_together():
            if store:
                failure = saving.save(kind, run, folder, options.overwrite, failure)
    if failure is not None:
        raise failure
    return FinishedRun(folder, run, trained.saved_model)


def _fit(
    kind: str,
    job: Job[Details, Artefacts],
    options: TrainOptions,
    store: Unfinished | None,
    provenance: Provenance,
) -> tuple[Trained[Details, Artefacts], Plan[Details, Artefacts]]:
    """Everything up to a fitted model. Whatever can be refused is refused before the first fit."""
    dataset = job.dataset
    keys = sample_digests(dataset.inputs) if dataset.keys is None else dataset.keys
    strata = dataset.y if job.task == "classification" else None
    splitter = Splitter(keys, options.seed, strata, dataset.groups, job.copies, dataset.times)
    with grouped_warnings():
        split = set_test_aside(dataset, splitter, 0 if job.test_is_drawn else options.test_fraction, job.test_fraction)
        plan = job.plan(split)
        dataset = with_resampling_groups(replace(dataset, keys=numbered(keys)), splitter.units)
        if plan.inputs is not None:
            dataset = replace(dataset, inputs=plan.inputs)
        search = _search(job, plan, dataset, split, options)
        _configure(job, search, options)
    split, digests = search.split, sample_digests(dataset.inputs) if job.digests is None else job.digests
    rows = _counts(job, split)
    say(f"Samples: {rows}.")
    provenance = replace(provenance, fingerprint=fingerprint(dataset.y, digests))
    begin_fitting(job.dataset, search, options, str(provenance.fingerprint), store)

    started = time.perf_counter()
    # A budget of its own, because building the estimator may have loaded torch.
    with thread_budget(options.threads), grouped_warnings():
        selected = _select(job, search, dataset, Checkpoints(store))
        if (plan.saves_model and job.keeps_out_of_fold) or options.threshold is not None:
            selected = with_out_of_fold(selected, search, selected.candidate.inputs_of(dataset))
    had_rivals = len(plan.candidates) > 1 or plan.challenge is not None
    plan = job.narrowed(plan, selected.candidate)
    (winner,) = plan.candidates
    spec, estimator, dataset = winner.spec, selected.estimator, winner.inputs_of(dataset)
    if had_rivals and winner.reason:
        say(f"Model: {winner.name}, because {winner.reason}")
    decision = plan.evaluator.fit_decision(selected.out_of_fold, calibrate=not spec.abilities.calibrated)
    is_nested = plan.nested_folds and not len(search.folds[0][1])
    record = RunRecord(
        kind=kind,
        task=job.task,
        model=spec.name,
        reason=winner.reason,
        settings=without_folders({**estimator.get_params(deep=False), **plan.recorded_settings}),
        options=options.recorded(),
        rows=rows,
        fit_seconds=plan.seconds_spent + time.perf_counter() - started,
        fit=selected.fit,
        decision=decision,
        details=plan.details,
        provenance=provenance,
        label_type=dataset.label_type,
        grouping=dataset.grouping,
        class_order=plan.evaluator.class_order,
        selection=selected.table,
        cross_validated=cross_validated(selected, plan.evaluator, decision, options.seed) if is_nested else None,
        holds_model=plan.saves_model,
    )
    samples = Samples(
        out_of_fold=selected.out_of_fold and plan.evaluator.decided(selected.out_of_fold, decision),
        ids=None if job.stream else dataset.ids,
        sides=None if job.stream else _sides(split, len(dataset)),
        training_digests=np.unique(digests[split.development]),
        training_groups=_training_groups(job, split),
    )
    run = SavedRun(record, estimator.saved_state(), samples, plan.artefacts)
    model = Model(spec, job.task, estimator, decision)
    return Trained(run, model, model, dataset, split, selected.rows, selected.out_of_fold_rows), plan


def _score_and_finish(
    job: Job[Details, Artefacts], plan: Plan[Details, Artefacts], trained: Trained[Details, Artefacts]
) -> tuple[Trained[Details, Artefacts], BaseException | None]:
    """The run as far as it gets, and what stopped it. A fitted model is never lost to a later step."""
    try:
        with grouped_warnings():
            started = time.perf_counter()
            artefacts, evaluator = job.fit_companions(trained, plan.evaluator)
            fit_seconds = trained.run.record.fit_seconds + time.perf_counter() - started
            trained = _changed(trained, artefacts, fit_seconds=fit_seconds)
            if job.held_by_companion is not None and trained.run.samples.out_of_fold is None:
                trained = _decided_on(trained, job.held_by_companion, evaluator)
            if len(trained.split.test):
                test, learnt = trained.dataset.take(trained.split.test), trained.dataset.take(trained.learnt)
                held = evaluator.hold_out(trained.model, test, learnt)
                trained = replace(trained, run=with_scores(trained.run, evaluator, held, learnt))
                can_fit_again = job.stream is None and trained.run.record.options.time_budget is None
                if can_fit_again and job.dataset.times is None and (dates := job.dates()):
                    trained = _changed(trained, artefacts, latest=score_latest(trained, evaluator, *dates))
            if job.refits_on_all:
                model = replace(trained.model, estimator=job.refitted_on_all(trained))
                run = replace(trained.run, state=model.estimator.saved_state())
                trained = _changed(replace(trained, run=run, saved_model=model), artefacts, refitted_on_all=True)
            details, artefacts = job.finish(trained)
            trained = _changed(trained, artefacts, details=details)
    except (Exception, KeyboardInterrupt) as failure:
        warn(
            "unfinished", "The job stopped after its model was fitted, so the run lacks scores or parts of its report."
        )
        return trained, failure
    return trained, None


def _decided_on(
    trained: Trained[Details, Artefacts], held: HeldOut, evaluator: Evaluator
) -> Trained[Details, Artefacts]:
    """With `held` as the run's out-of-fold predictions, and the decision that follows from them."""
    decision = evaluator.fit_decision(held, calibrate=not trained.model.spec.abilities.calibrated)
    model, run = replace(trained.model, decision=decision), trained.run
    run = replace(run, record=replace(run.record, decision=decision), samples=replace(run.samples, out_of_fold=held))
    return replace(trained, run=run, model=model, saved_model=model)


def _changed(trained: Trained[Details, Artefacts], artefacts: Artefacts, **record: Any) -> Trained[Details, Artefacts]:
    run = trained.run
    return replace(trained, run=replace(run, record=replace(run.record, **record), artefacts=artefacts))


def _search(
    job: Job[Details, Artefacts], plan: Plan[Details, Artefacts], dataset: Dataset, split: Split, options: TrainOptions
) -> Search:
    """Which rows validate, and how the final model is made."""
    rule, several = options.threshold_rule, len(plan.candidates) > 1 or plan.challenge is not None
    k = options.cv
    if k is None and several and options.validation_fraction is None and _has_room_for(plan.folds, split):
        k = plan.folds
    if k:
        folds = split.splitter.cross_validation(split.development, k, options.repeats)
    else:
        needed = (several and not plan.own_folds) or bool(options.search) or _needs_validation(job, plan)
        split = set_validation_aside(
            job.dataset, split, options.validation_fraction, plan.validation_fraction, needed=needed
        )
        folds = [(split.train, split.validation)]
    if options.search and not len(folds[0][1]):
        raise InputError("--search needs validation data, and there is none. Add --cv 5 or --validation-fraction.")
    candidates, challenge = plan.candidates, plan.challenge
    if not len(folds[0][1]) and not plan.own_folds:
        candidates, challenge = candidates[:1], None
    if rule is not None:
        first = candidates[0].spec
        holds_all_out = k or first.abilities.out_of_fold or is_cross_fitted(first, job.task)
        held = split.development if holds_all_out else split.validation
        plan.evaluator.check_threshold(rule, dataset.y[split.development], dataset.y[held])
    final = options.final or ("refit" if k or (several and not plan.own_folds) or plan.refit else None)
    if not k and not len(split.validation):
        # The one fit has seen everything already.
        final = None
    budget = plan.time_budget or options.time_budget
    return Search(job.task, candidates, options, plan.evaluator, split, folds, bool(k), final, challenge, budget)


def _has_room_for(k: int | None, split: Split) -> bool:
    try:
        return k is not None and bool(split.splitter.cross_validation(split.development, k, 1))
    except InputError:
        return False


def _needs_validation(job: Job[Details, Artefacts], plan: Plan[Details, Artefacts]) -> bool:
    """Whether a candidate needs validation data to pick its epoch or its temperature."""
    classifies = job.task in ("classification", "multilabel")
    # A rival of a candidate with folds of its own gets one of those folds.
    candidates = plan.candidates[:1] if plan.own_folds else plan.candidates
    return any(
        abilities.validation or (classifies and not abilities.out_of_fold and not abilities.calibrated)
        for abilities in (candidate.spec.abilities for candidate in candidates)
    )


def _configure(job: Job[Details, Artefacts], search: Search, options: TrainOptions) -> None:
    if search.fits > MAX_FITS:
        raise InputError(f"That is {search.fits:,} fits, past the limit of {MAX_FITS:,}. Search fewer values or folds.")
    fits, budget = search.fits + job.refits_on_all, search.time_budget
    for candidate in search.candidates:
        candidate.spec.check_settings(job.task, options.search)
        check_abilities(candidate.spec, options, job.dataset, streamed=job.stream is not None)
        configure(candidate.spec, candidate.estimator, options, budget and budget / fits)
    if budget and fits > 1:
        say(f"The time budget is shared among {fits} fits: {budget / fits:.3g} s each.")


def _select(job: Job[Details, Artefacts], search: Search, dataset: Dataset, checkpoints: Checkpoints) -> Selected:
    if job.stream is None:
        return select(search, dataset, checkpoints)
    candidate = search.candidates[0]
    estimator = job.stream.fit(candidate.estimator)
    return Selected(candidate, estimator, estimator.fit_summary(), search.split.train)


def _counts(job: Job[Details, Artefacts], split: Split) -> RowCounts:
    train, validation, test = len(split.train), len(split.validation), len(split.test)
    left_out = len(job.dataset) - train - validation - test
    return RowCounts(job.stream.rows if job.stream else train, validation, test, left_out)


def _training_groups(job: Job[Details, Artefacts], split: Split) -> np.ndarray | None:
    if (groups := split.splitter.groups) is None:
        return None
    return job.stream.group_keys if job.stream else np.unique(keys_of_groups(groups[split.development]))


def _sides(split: Split, length: int) -> np.ndarray:
    sides = np.full(length, SIDE_NAMES.index("left out"), np.uint8)
    for name, rows in (("train", split.train), ("validation", split.validation), ("test", split.test)):
        sides[rows] = SIDE_NAMES.index(name)
    return sides

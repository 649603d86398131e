"""The two jobs on a log: predicting ratings, with a ranker beside them, and ranking items for clicks or purchases."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from sklearn.base import clone

from thetakit.core.errors import ignoring
from thetakit.core.state import Estimator
from thetakit.data.dataset import Dataset
from thetakit.data.id_codes import encode
from thetakit.data.split import Split
from thetakit.evaluation.evaluator import Evaluator
from thetakit.factor.blend import Blend, rating_strengths
from thetakit.factor.id_model import IdModel
from thetakit.factor.ranker import Ranker
from thetakit.factor.recommender import Recommender
from thetakit.kinds.ratings.evaluators import ListEvaluator, RatingEvaluator, fit_biases
from thetakit.kinds.ratings.models import MODELS
from thetakit.kinds.ratings.record import RatingsArtefacts, RatingsDetails, SavedRanker, Titles, Unlearnt
from thetakit.kinds.ratings.scoring import neighbours, with_test_findings
from thetakit.pipeline.job import Candidate, Job, Plan, Trained
from thetakit.pipeline.options import TrainOptions

TrainedLog = Trained[RatingsDetails, RatingsArtefacts]

# The ranker beside a model of ratings should not take much longer than that model does.
_LARGEST_EASE_FOR_RATINGS = 4000
_QUICK_ALS = {"rank": 64, "confidence": 3.0, "sweeps": 5}
_SHARE_TO_TUNE_ON = 0.1
_MOST_ERRORS = 20_000


@dataclass(eq=False, kw_only=True)
class LogJob(Job[RatingsDetails, RatingsArtefacts]):
    candidate: Candidate
    details: RatingsDetails
    titles: Titles | None
    # When each row of the training file happened. The data set's own times serve only to split it.
    times: np.ndarray | None
    options: TrainOptions
    # A model of part of the log would take nearly as long to fit again, and errs otherwise.
    keeps_out_of_fold: bool = False

    def plan(self, split: Split) -> Plan[RatingsDetails, RatingsArtefacts]:
        # These models pick their own epoch, so no rows are lost to validation unless that is asked for.
        refit = self.options.validation_fraction is None or self.task == "ranking"
        evaluator = ListEvaluator() if self.task == "ranking" else RatingEvaluator()
        return Plan(
            [self.candidate],
            evaluator,
            self.details,
            RatingsArtefacts(self.titles),
            refit=refit,
            recorded_settings=dict.fromkeys(self.details.features),
        )

    def finish(self, trained: TrainedLog) -> tuple[RatingsDetails, RatingsArtefacts]:
        model = cast(IdModel, trained.model.estimator)
        artefacts = replace(trained.run.artefacts, neighbours=neighbours(model, self.titles))
        if (held := trained.run.samples.test) is not None:
            artefacts = with_test_findings(artefacts, held)
        return self.details, artefacts


@dataclass(eq=False, kw_only=True)
class EventsJob(LogJob):
    def refitted_on_all(self, trained: TrainedLog) -> Estimator:
        """The latest rows hold the new items and the trends, which lists cannot do without."""
        scored, dataset = cast(Ranker, trained.model.estimator), trained.dataset
        return (
            clone(scored)
            .set_params(**scored.fit_summary().refit_settings)
            .fit(dataset.inputs, dataset.y, times=self.times)
        )


@dataclass(eq=False, kw_only=True)
class RatingsJob(LogJob):
    def fit_companions(self, trained: TrainedLog, evaluator: Evaluator) -> tuple[RatingsArtefacts, Evaluator]:
        """A rating tells how much a user would like an item, but not whether they would pick it. A ranker does."""
        model, dataset = cast(Recommender, trained.model.estimator), trained.dataset
        name, blend = self._fit_blend(model, trained)
        unlearnt = np.delete(np.arange(len(dataset)), trained.learnt)
        artefacts = replace(
            trained.run.artefacts,
            ranker=SavedRanker(name, blend.ranker.saved_state(), blend.weight),
            biases=fit_biases(model, dataset.take(trained.learnt)),
            unlearnt=_unlearnt(dataset.take(unlearnt)) if len(unlearnt) else None,
        )
        # Unknown ids in a split of our own are newcomers, and no mistake in a file.
        own_split = self.options.test is None
        return artefacts, RatingEvaluator(biases=artefacts.biases, lists=blend, expects_newcomers=own_split)

    def _fit_blend(self, model: Recommender, trained: TrainedLog) -> tuple[str, Blend]:
        small = min(len(model.users_), len(model.items_)) <= _LARGEST_EASE_FOR_RATINGS
        name, settings = ("ease", {}) if small else ("als", _QUICK_ALS)
        ranker, dataset = cast(Ranker, MODELS[name].build("ranking", settings)), trained.dataset
        ranker.set_params(strength_power=1.0, random_state=self.options.seed)

        def fitted(ranker: Ranker, rows: np.ndarray, liked: Dataset | None = None) -> Ranker:
            part, times = dataset.take(rows), None if self.times is None else self.times[rows]
            validation = None if liked is None else liked.inputs
            return ranker.fit(part.inputs, rating_strengths(model, part.y), times=times, X_val=validation)

        train, held = trained.split.splitter.hold_out(trained.learnt, _SHARE_TO_TUNE_ON, "lists")
        liked = dataset.take(held[dataset.y[held] > dataset.y[train].mean()])
        if not len(liked):
            return name, Blend(model, fitted(ranker, trained.learnt))
        trial_model, part = clone(model).set_params(**model.fit_summary().refit_settings), dataset.take(train)
        with ignoring("not-converged", "learning-rate", "missing-features"):
            trial = Blend(trial_model.fit(part.inputs, part.y), fitted(clone(ranker), train, liked))
        # Its errors give the prediction intervals.
        scored = dataset.take(held[:: -(-len(held) // _MOST_ERRORS)])
        with ignoring("unknown-ids"):
            self.held_by_companion = RatingEvaluator().hold_out(
                replace(trained.model, estimator=trial_model), scored, None
            )
        weight = trial.tuned(liked.inputs, self.options.seed).weight
        return name, Blend(
            model, fitted(ranker.set_params(**trial.ranker.fit_summary().refit_settings), trained.learnt), weight
        )


def _unlearnt(rows: Dataset) -> Unlearnt:
    (user_codes, users), (item_codes, items) = (encode(rows.inputs[role], role) for role in ("user", "item"))
    return Unlearnt(users, items, user_codes, item_codes, rows.y)

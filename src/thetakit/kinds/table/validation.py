"""What the flags leave open is settled by the pipeline's selection: the family, curves, text and interactions.

The simplest model is scored first, and each of the others must show a gain to replace it. On a large table, whatever
is costly is tried on a sample before it is fitted to every row.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from thetakit.core import ranks
from thetakit.core.errors import listing
from thetakit.core.wording import metric_value
from thetakit.data.split import default_validation_fraction
from thetakit.kinds.table.choice import FEWEST_ROWS_TO_CHOOSE, LINEAR, TableModels, is_about_coefficients
from thetakit.linear.families import Family
from thetakit.pipeline.fitting import Candidate
from thetakit.pipeline.selection import Attempt, Selector

_MOST_CLASSES, _MANY_COLUMNS = 30, 500
_ROWS_FOR_A_NETWORK, _MOST_NETWORK_INPUTS = 1000, 1000
# A sample is a tenth of the rows, within these bounds.
_SAMPLE_ROWS = (6000, 40_000)
_ROWS_FOR_ONE_VALIDATION_SET, _FEWEST_EVENTS, _FOLDS = 6000, 200, 3
# To replace a simpler model, one must take this share off its loss, with this p-value. A network gives up the effects.
_LEAST_GAIN, _P_VALUE = 0.001, 0.1
_LEAST_GAIN_OF_A_NETWORK, _P_VALUE_OF_A_NETWORK = 0.03, 0.05
_P_VALUE_TO_GO_ON = 0.32
_FEW_VALUES = 20
# A lead of this share of the loss spares the fit of a costly rival.
_OUT_OF_REACH = 0.15


class Validation:
    """One job's candidates, and why the winner won."""

    def __init__(self, models: TableModels, *, streamed: bool = False) -> None:
        self.models, self.streamed, self.first = models, streamed, models.first()
        # "auto" stands for the linear model of whichever family.
        self._first_model = (
            "auto" if models.asked == "auto" and self.first.spec.name in LINEAR else self.first.spec.name
        )
        self._family_of = {self.first: models.family}
        self._challengers = [model for model in ("gam", "ngrams", "network") if self._may_challenge(model)]
        self._families = [] if self._why_nothing_is_tried() else models.rival_families
        # Both scores of the comparison that a network has won, in words.
        self._network_lead = ""
        self._why_not_compared: str | None = "no rows could be held out to compare it with others."
        # A network does not read text, and could not make up so much.
        self._text_is_far_ahead = False

    @property
    def has_choices(self) -> bool:
        return bool(self._challengers or self._families)

    @property
    def weighs_families(self) -> bool:
        return bool(self._families)

    @property
    def uses_own_folds(self) -> bool:
        """Whether the folds on which the models tune themselves can also compare them, so that each is fitted once."""
        options, settings = self.models.options, self.first.estimator.get_params(deep=False)
        tunes_itself = self.first.spec.abilities.out_of_fold and settings.get("alpha", "auto") == "auto"
        return tunes_itself and options.validation_fraction is None and not (options.search or options.final)

    @property
    def folds(self) -> int | None:
        """None where one validation set can choose between two models. With rare events, that takes many rows."""
        rows = len(self.models.development)
        events = rows - pd.Series(self.models.development.y).value_counts().max()
        enough = rows >= _ROWS_FOR_ONE_VALIDATION_SET and events * default_validation_fraction(rows) >= _FEWEST_EVENTS
        return None if enough else _FOLDS

    def family_of(self, candidate: Candidate) -> Family | None:
        return self._family_of[candidate]

    def challenge(self, selector: Selector) -> None:
        """Enter the others, once `first` has been scored."""
        held, rows = selector.leader.held, len(self.models.development)
        if (
            held is not None
            and self.models.task == "classification"
            and (held.truth == held.predictions.predicted).all()
        ):
            # Another model could only be surer of the same answers.
            self._why_not_compared = "it got every held-out row right, so no other model was tried."
            return
        self._why_not_compared = None
        size = int(np.clip(rows / 10, *_SAMPLE_ROWS))
        if 2 * size > rows:
            self._challenge_on_all_rows(selector)
        else:
            self._challenge_after_a_sample(selector, selector.sample(size))

    def reason_for(self, winner: Candidate) -> str | None:
        """It follows "because", and says only what was tried."""
        if self.has_choices and self._why_not_compared:
            return self._why_not_compared
        text = " ".join(filter(None, [self._about_target(winner), *self._about_model(winner.spec.name)]))
        return text[0].lower() + text[1:] if text else None

    def _challenge_on_all_rows(self, selector: Selector) -> None:
        for family in self._families:
            self._enter(selector, self._first_model, family)
        for model in (model for model in self._challengers if model != "network"):
            tried = self.family_of(selector.leader.candidate)
            # The family that suits straight lines need not be the one that suits curves.
            if self._enter(selector, model, tried) and self._families:
                for other in (other for other in (self.models.family, *self._families) if other != tried):
                    self._enter(selector, model, other)
        if "network" in self._challengers:
            self._enter(selector, "network", self.family_of(selector.leader.candidate))

    def _challenge_after_a_sample(self, selector: Selector, sample: np.ndarray) -> None:
        family, models = self.models.family, [model for model in self._challengers if model != "network"]
        if self._families or "network" in self._challengers:
            best = self._best_family(selector, "gam" if "gam" in models else self._first_model, sample)
            if (family := self.family_of(best.candidate)) != self.models.family:
                self._enter(selector, self._first_model, family)
        if "network" in self._challengers:
            # A network gains more from further rows than its rival does, so a small lead is enough to go on.
            trial = selector.screen(self._build("network", family, p_value=_P_VALUE_TO_GO_ON), sample)
            if selector.shows_a_gain(trial, best):
                if models != ["gam"] or not _is_far_ahead(selector, trial, best):
                    models.append("network")
                elif self._enter(selector, "network", family):
                    self._network_lead = f"On a sample, {_lead(selector, trial, best)}"
                    return
        for model in models:
            self._enter(selector, model, family)

    def _best_family(self, selector: Selector, model: str, sample: np.ndarray) -> Attempt:
        best = selector.screen(self._build(model, self.models.family), sample)
        for family in self._families:
            trial = selector.screen(self._build(model, family), sample)
            if selector.shows_a_gain(trial, best):
                best = trial
        return best

    def _enter(self, selector: Selector, model: str, family: Family | None) -> bool:
        """Whether it takes the lead."""
        leader, is_network = selector.leader, model == "network" and model in self._challengers
        if is_network and self._text_is_far_ahead:
            return False
        hurdle = (_LEAST_GAIN_OF_A_NETWORK, _P_VALUE_OF_A_NETWORK) if is_network else ()
        attempt = selector.enter(self._build(model, family, *hurdle))
        if selector.leader is not attempt:
            return False
        if is_network:
            self._network_lead = f"In validation, {_lead(selector, attempt, leader)}"
        if model == "ngrams" and _is_far_ahead(selector, attempt, leader):
            self._text_is_far_ahead = True
        return True

    def _build(
        self, model: str, family: Family | None, least_gain: float = _LEAST_GAIN, p_value: float = _P_VALUE
    ) -> Candidate:
        candidate = replace(self.models.build(model, family), least_gain=least_gain, p_value=p_value)
        self._family_of[candidate] = family
        return candidate

    def _may_challenge(self, model: str) -> bool:
        models, rows = self.models, len(self.models.development)
        if self._first_model != "auto" or self._why_nothing_is_tried():
            return False
        if model == "ngrams":
            return bool(models.schema.names_of("text"))
        if model == "gam":
            return self._may_be_curved(model) and not self._why_no_curves()
        inputs = sum(max(1, len(column.levels)) for column in models.schema.features if column.kind != "text")
        has_room = rows >= _ROWS_FOR_A_NETWORK and 1 < inputs <= min(_MOST_NETWORK_INPUTS, rows / 10)
        return self._may_be_curved(model) and has_room

    def _may_be_curved(self, model: str) -> bool:
        """False where the flags ask `auto` for a linear model, or the table admits no other."""
        models = self.models
        if is_about_coefficients(models.request, models.options) or not models.takes_the_settings(model):
            return False
        return not models.schema.sparse_width and len(models.development) >= FEWEST_ROWS_TO_CHOOSE

    def _why_nothing_is_tried(self) -> str | None:
        options = self.models.options
        if self.streamed or ranks.size() > 1:
            return "the rows are streamed or shared among ranks"
        if options.validation_fraction == 0 and not options.cv:
            return "no validation data is left to judge them"
        return "there are few rows" if len(self.models.development) < FEWEST_ROWS_TO_CHOOSE else None

    def _why_no_curves(self) -> str | None:
        schema = self.models.schema
        if len(schema.target.levels) > _MOST_CLASSES:
            return "there are many classes"
        if len(schema.features) > max(_MANY_COLUMNS, len(self.models.development) / 5):
            return "there are many columns for the rows"
        return self._why_nothing_is_tried()

    def _about_target(self, winner: Candidate) -> str | None:
        holds, family, usual = self.models.describe_target(), self.family_of(winner), self.models.family
        if holds is None or family is None or usual is None:
            return holds and f"{holds}."
        if family != usual:
            sentence = f"{holds}, and in validation the {family.name} family did better than the {usual.name}."
        elif self._families:
            sentence = f"{holds}, and in validation no other family clearly beat the {family.name}."
        else:
            sentence = f"{holds}, so the family is {family.name}."
        schema = self.models.schema
        if "exposure" not in schema.roles and len(np.unique(self.models.development.y)) <= _FEW_VALUES:
            sentence += f" If they are classes, add --categorical {schema.target.name}."
        return sentence

    def _about_model(self, model: str) -> Iterator[str]:
        texts = listing(self.models.schema.names_of("text"))
        if model == "ngrams" and "ngrams" in self._challengers:
            yield f"In validation, the words of {texts} helped."
        elif model == "ngrams" and self.models.options.model != "ngrams":
            yield f"It reads the words of {texts}."
        elif model == "network" and self._network_lead:
            yield self._network_lead
            yield "A network has no effects to read, and `explain` cannot take it apart; --model gam keeps both."
        elif model == "gam" and "gam" in self._challengers:
            yield "In validation, curves and pairs did better than straight lines."
        elif "gam" in self._challengers:
            yield "In validation, curves and pairs did not clearly beat straight lines."
        elif self._first_model == "auto" and self._may_be_curved("gam"):
            yield f"Curves were not tried, since {self._why_no_curves()}; --model gam fits them."
        if model != "ngrams" and "ngrams" in self._challengers:
            yield f"The words of {texts} did not clearly help, and are not used."


def _is_far_ahead(selector: Selector, attempt: Attempt, rival: Attempt) -> bool:
    ours, theirs = selector.scores_of(attempt, rival)
    return ours < (1 - _OUT_OF_REACH) * theirs


def _lead(selector: Selector, network: Attempt, rival: Attempt) -> str:
    metric = selector.search.evaluator.selection_metric
    ours, theirs = (metric_value(metric, score) for score in selector.scores_of(network, rival))
    return f"a network with all interactions beat {rival.candidate.spec.name}: {metric} {ours} against {theirs}."

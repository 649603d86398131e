"""Growing the model in steps, each of which is kept only if it predicts held-out rows better."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from thetakit.core.progress import progress
from thetakit.linear._additive.fitting import FINE, AdditiveFit, FittedTerm
from thetakit.linear._additive.main_terms import Role, Term, main_terms
from thetakit.linear._additive.pairs import Margin, margin_of, most_screened, pair_term, promising_pairs
from thetakit.linear._additive.smoothing import fit_part
from thetakit.linear._additive.uncertainty import effects_of, widened_for_groups
from thetakit.linear._objective import Likelihood
from thetakit.linear._tuning import HeldScores
from thetakit.linear.correlated import Correlated, joint_effects
from thetakit.linear.effects import DATE_CYCLES, Columns, Effect, Knots, by_strength
from thetakit.linear.encoding import Encoder
from thetakit.linear.inputs import Folds
from thetakit.linear.terms import TermSpec

_MOST_MAIN_TERMS = 300
# Folds are used, from the last, until they hold out this many rows, and this many that lack the commonest target.
_ENOUGH_HELD_OUT, _ENOUGH_EVENTS = 2000, 200
# Beyond two folds, rows × outputs × columns × folds stays below this.
_MOST_WORK = 1_000_000
_PAIRS_A_ROUND = (4, 8, 12, 16, 20)
# The share of the held-out deviance that a round of pairs must remove to be worth reading.
_WORTHWHILE = 5e-4
_MOST_ADJUSTMENTS = 4
# Stands in for a deviance that is not finite.
_HOPELESS = 1e100


@dataclass(frozen=True)
class Specification:
    encoder: Encoder
    dates: set[str]
    by_hand: list[TermSpec]
    # The most pairs to find, beside those asked for by hand.
    most_pairs: int


class Builder:
    """The steps by which a model of some rows can grow."""

    def __init__(self, columns: Columns, likelihood: Likelihood, specification: Specification) -> None:
        self.columns, self.likelihood, self.specification = columns, likelihood, specification
        self._margins: dict[Term, Margin] = {}

    def start(self) -> AdditiveFit:
        """Slopes and levels, with the terms that were asked for."""
        asked = self.specification
        terms = main_terms(self.columns, asked.encoder, asked.dates, asked.by_hand)
        own = {term.axes[0].column: term for term in terms if not _is_date_cycle(term)}
        paired = {frozenset(spec.columns): spec.columns for spec in asked.by_hand if spec.shape == "pair"}
        pairs = [
            pair_term(self._margin(own[first]), self._margin(own[second]), required=True)
            for first, second in paired.values()
            if first in own and second in own
        ]
        if len(terms) > _MOST_MAIN_TERMS:
            terms = self._most_telling(terms)
        return AdditiveFit.start(self.likelihood, [*terms, *pairs]).improved().improved()

    def with_curves(self, fit: AdditiveFit, caution: float) -> AdditiveFit:
        return replace(fit, roles=fit.roles | {Role.CURVE}, caution=caution).improved().improved()

    def with_trend(self, fit: AdditiveFit) -> AdditiveFit:
        return replace(fit, roles=fit.roles | {Role.TREND}).improved()

    def with_detail(self, fit: AdditiveFit) -> AdditiveFit:
        return replace(fit, roles=fit.roles | {Role.CURVE, Role.SPIKES}).improved()

    def with_pairs(self, fit: AdditiveFit, count: int) -> AdditiveFit:
        shaped = {spec.columns[0] for spec in self.specification.by_hand if spec.shape not in ("pair", "spline")}
        mains = [each for each in fit.terms if len(each.term.axes) == 1 and each.term.axes[0].column not in shaped]
        mains.sort(key=lambda each: -sum(max(block.evidence, 0) for block in each.kept))
        screened = {each.term for each in mains[: most_screened(self.likelihood.rows, self.likelihood.outputs)]}
        margins = [self._margin(each.term) for each in fit.terms if each.term in screened]
        pairs = promising_pairs(fit, margins, count)
        if not pairs:
            return fit
        return replace(fit, terms=(*fit.terms, *map(FittedTerm.empty, pairs))).improved()

    def with_caution(self, fit: AdditiveFit, factor: float) -> AdditiveFit:
        return replace(fit, caution=fit.caution * factor).improved()

    def _margin(self, term: Term) -> Margin:
        if term not in self._margins:
            self._margins[term] = margin_of(term, self.columns)
        return self._margins[term]

    def _most_telling(self, terms: list[Term]) -> list[Term]:
        """Of very many columns, those asked for and those that say most about the target by themselves."""
        empty = AdditiveFit.start(self.likelihood, terms)
        prior = replace(empty.prior, hurdle=0, plain_variance=0)
        asked = {column for spec in self.specification.by_hand for column in spec.columns}

        def merit(term: Term) -> float:
            if term.axes[0].column in asked:
                return np.inf
            sums = empty.parabola.by_cell(term.cells, term.size)
            blocks = [fit_part(part, *sums, prior) for part in term.parts if part.role is not Role.SPIKES]
            return sum(block.evidence for block in blocks if block)

        kept = set(sorted(terms, key=merit, reverse=True)[: max(_MOST_MAIN_TERMS, len(asked))])
        return [term for term in terms if term in kept]


Step = Callable[[Builder, AdditiveFit], AdditiveFit]


@dataclass(frozen=True)
class GrownModel:
    intercepts: np.ndarray
    # The strongest first.
    effects: list[Effect]
    correlated: list[Correlated]
    joint_effects: list[Effect]
    # Each step that was tried, with its held-out deviance a row and whether it was kept.
    trials: dict[str, list[str | float | bool]]
    held: HeldScores | None


class _Validation:
    """The same model grown on each fold, and the steps that have been kept."""

    def __init__(self, whole: Builder, folds: Folds) -> None:
        def part(rows: np.ndarray) -> tuple[Columns, Likelihood]:
            return {name: values[rows] for name, values in whole.columns.items()}, whole.likelihood.take(rows)

        self.builders = [Builder(*part(train), whole.specification) for train, _ in folds]
        self.held_rows = np.concatenate([held for _, held in folds])
        self.held = [part(held) for _, held in folds]
        self.fits = [builder.start() for builder in self.builders]
        weights = np.concatenate([held.row_weights for _, held in self.held])
        self.shares, self.losses = weights / weights.sum(), self._losses(self.fits)
        self.steps: list[Step] = []
        self.trials: dict[str, list[str | float | bool]] = {
            "step": ["slopes and levels"],
            "deviance": [float(self.shares @ self.losses)],
            "kept": [True],
        }

    def attempt(self, name: str, step: Step, least_gain: float = 0.0, *, clearly: bool = False) -> bool:
        """Keep `step` if it removes that share of the deviance; if `clearly`, also more than one standard error."""
        fits = [step(builder, fit) for builder, fit in zip(self.builders, self.fits, strict=True)]
        losses = self._losses(fits)
        gains = self.losses - losses
        gain = self.shares @ gains
        kept = bool(gain > least_gain * (self.shares @ self.losses))
        if clearly and gain <= np.linalg.norm(self.shares * (gains - gain)):
            kept = False
        for key, value in (("step", name), ("deviance", float(self.shares @ losses)), ("kept", kept)):
            self.trials[key].append(value)
        if kept:
            self.fits, self.losses = fits, losses
            self.steps.append(step)
        return kept

    def held_scores(self) -> HeldScores:
        return HeldScores(self.held_rows, np.hstack(self._scores(self.fits)))

    def _scores(self, fits: list[AdditiveFit]) -> list[np.ndarray]:
        scores = []
        for fit, (columns, held) in zip(fits, self.held, strict=True):
            intercepts, effects = effects_of(fit, with_errors=False)
            scores.append(held.scores(intercepts) + sum(effect.contributions(columns) for effect in effects))
        return scores

    def _losses(self, fits: list[AdditiveFit]) -> np.ndarray:
        """The deviance of each held-out row."""
        by_fold = zip(self.held, self._scores(fits), strict=True)
        with np.errstate(all="ignore"):
            losses = [held.loss.deviance(held.y, scores).ravel() for (_, held), scores in by_fold]
        return np.nan_to_num(np.concatenate(losses), nan=_HOPELESS, posinf=_HOPELESS)


def grow(
    columns: Columns, likelihood: Likelihood, specification: Specification, folds: Folds, groups: np.ndarray | None
) -> GrownModel:
    """Find on `folds` which steps pay, then take those steps on all rows. Without folds, take the first few."""
    whole, trials, held = Builder(columns, likelihood, specification), {}, None
    with progress("Fitting the additive model", 5) as advance:
        if folds:
            validation = _Validation(whole, _folds_needed(folds, likelihood, len(columns)))
            _try_steps(validation, specification, advance)
            steps, trials, held = validation.steps, validation.trials, validation.held_scores()
        else:
            steps = [partial(Builder.with_curves, caution=1.0)]
            if specification.dates:
                steps.append(Builder.with_trend)
            if count := min(_PAIRS_A_ROUND[0], specification.most_pairs):
                steps.append(partial(Builder.with_pairs, count=count))
        fit = whole.start()
        for step in steps:
            fit = step(whole, fit)
        fit = fit.improved(FINE)
        advance()
    intercepts, effects = effects_of(fit, with_errors=True)
    precisions = fit.parabola.curvatures * min(fit.caution, 1)
    correlated, joint, effects = joint_effects(by_strength(effects), columns, specification.dates, precisions)
    if groups is not None:
        effects, joint = ([widened_for_groups(each, fit, columns, groups) for each in own] for own in (effects, joint))
    return GrownModel(intercepts, effects, correlated, joint, trials, held)


def _folds_needed(folds: Folds, likelihood: Likelihood, columns: int) -> Folds:
    held = np.cumsum([len(held) for _, held in reversed(folds)])
    share_of_events = 1 - np.unique(likelihood.y, return_counts=True)[1].max() / likelihood.rows
    enough = max(_ENOUGH_HELD_OUT, _ENOUGH_EVENTS / max(share_of_events, 1 / likelihood.rows))
    affordable = max(2, _MOST_WORK // (likelihood.rows * likelihood.outputs * columns))
    return folds[-min(1 + int(np.searchsorted(held[:-1], enough)), affordable) :]


def _try_steps(validation: _Validation, specification: Specification, advance: Callable[[], None]) -> None:
    # Curves that fail at first may have learnt groups of rows by heart, and pay once the data count for less.
    if not validation.attempt("curves", partial(Builder.with_curves, caution=1.0), -_WORTHWHILE):
        validation.attempt("cautious curves", partial(Builder.with_curves, caution=8.0))
    if specification.dates:
        validation.attempt("trend", Builder.with_trend)
    advance()
    detailed = validation.attempt("detail", Builder.with_detail, _WORTHWHILE)
    steps_before_pairs = len(validation.steps)
    advance()
    most_pairs = specification.most_pairs
    for count in _PAIRS_A_ROUND:
        count = min(count, most_pairs)
        if not count or not validation.attempt(f"{count} pairs", partial(Builder.with_pairs, count=count), _WORTHWHILE):
            break
        most_pairs -= count
    advance()
    # A strong pair hides finer things until it is in the model.
    if not detailed and len(validation.steps) > steps_before_pairs:
        validation.attempt("detail", Builder.with_detail, _WORTHWHILE)
    # Judged one at a time, terms that overlap each seem to matter less than they do.
    for name, factor in (("weaker penalties", 0.6), ("stronger penalties", 2.0)):
        step, taken = partial(Builder.with_caution, factor=factor), 0
        while taken < _MOST_ADJUSTMENTS and validation.attempt(
            f"{name} again" if taken else name, step, _WORTHWHILE, clearly=True
        ):
            taken += 1
        if taken:
            break
    advance()


def _is_date_cycle(term: Term) -> bool:
    return isinstance(axis := term.axes[0], Knots) and axis.variable.form in DATE_CYCLES

"""A penalised linear model of the phrases in some columns of text, beside curves and levels of the other columns."""

from collections.abc import Sequence
from typing import ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, unknown_name, warn
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import Stateful, Tree
from thetakit.core.threads import serial_blas
from thetakit.data.words import are_prose, case_matters, joined
from thetakit.linear import _diagnostics
from thetakit.linear._design import FactoredDesign
from thetakit.linear._features import contributions_table
from thetakit.linear._objective import Solution
from thetakit.linear._predictors import FamilyRegressor, LogOddsClassifier, Targets
from thetakit.linear._problem import Problem
from thetakit.linear._solvers.plain import Descent
from thetakit.linear._tuning import choose_alpha
from thetakit.linear.encoding import Encoder, one_hot
from thetakit.linear.families import Family
from thetakit.linear.inputs import ClassWeight, Folds, read_folds
from thetakit.linear.ngrams import Phrases, Vocabulary
from thetakit.linear.summary import INTERCEPT, readable

# Texts alone, or a table with some columns of text.
Texts: TypeAlias = pd.DataFrame | Sequence[str] | np.ndarray

_MOST_PARAMETERS, _MOST_FEATURES = 3_000_000, (10_000, 400_000)
_RAMPS = 8
# The most that a further step may move a score, for the fit to count as converged.
_TOLERANCE = 3e-3
_MOST_TELLING, _FEWEST_TEXTS_TO_TELL = 100, 3
_MOST_IN_A_ROW = 5


class _NgramModel(Stateful, BaseEstimator):
    saved_attributes: ClassVar[tuple[str, ...]] = (
        *("intercepts_", "column_weights_", "text_weights_", "corners_", "average_parts_"),
        *("alpha_", "tuning_", "phrases_"),
    )

    text: Sequence[str] | str
    alpha: float | str
    letter_case: str
    random_state: int | None

    # Of the columns that are not text, if there are any. A number's curve runs straight between its `corners_`.
    encoder_: Encoder | None
    corners_: list[np.ndarray]
    vocabularies_: dict[str, Vocabulary]
    intercepts_: np.ndarray
    # Outputs × features: the ramps, the indicators of missing numbers and the levels; and for each column of text.
    column_weights_: np.ndarray
    text_weights_: dict[str, np.ndarray]
    # What each column that is not text adds to the scores of an average training row.
    average_parts_: dict[str, np.ndarray]
    alpha_: float
    phrases_: dict[str, np.ndarray]
    # What the folds that chose the penalty predicted for each row that they held out.
    out_of_fold_: np.ndarray | None = None

    def phrases(self) -> pd.DataFrame:
        """The most telling phrases of each column of text, for each class or for higher and lower numbers.

        `effect` is what a phrase adds toward what it `speaks_for`, on average over the training `texts` that have
        it, and on the scale of the score. Phrases are ranked by their effect times the logarithm of that count.
        """
        check_is_fitted(self)
        return pd.DataFrame(self.phrases_)

    def contributions(self, X: Texts) -> pd.DataFrame:
        """What each column adds to each row's score. With the intercept's, they sum to the score without any offset.

        A text is measured from an empty one, and another column from its average. With more than two classes, the
        columns are (class, term).
        """
        frame = self._as_frame(X)
        parts = self._parts(frame)
        for name, average in self.average_parts_.items():
            parts[INTERCEPT] += average[:, None]
            parts[name] -= average[:, None]
        classes = self.classes_ if len(self.intercepts_) > 1 else None
        return contributions_table(list(parts), list(parts.values()), frame.index, classes)

    def strongest_phrases(self, X: Texts, *, negated: bool = False) -> list[pd.DataFrame]:
        """For each output and column of text, the phrases that move each row's score most, as "late (+0.7); …"."""
        frame = self._as_frame(X)
        tables = [pd.DataFrame(index=frame.index) for _ in self.intercepts_]
        for name, vocabulary in self.vocabularies_.items():
            found = Phrases.of(frame[name], keep_case=vocabulary.keeps_case)
            shares, vectors = vocabulary.factors(found)
            effects, names = vectors @ self.text_weights_[name].T * (-1 if negated else 1), _as_written(found.names)
            for table, own in zip(tables, effects.T, strict=True):
                added = np.split(shares.data * own[shares.indices], shares.indptr[1:-1])
                phrases = np.split(names[shares.indices], shares.indptr[1:-1])
                table[f"{name} (phrases)"] = list(map(_strongest, phrases, added))
        return tables

    def _sides(self) -> list[tuple[str, int, int]]:
        """What a phrase can speak for, each with the output and the sign that say so."""
        raise NotImplementedError

    def _fit(self, X: Texts, targets: Targets, folds: Folds | None) -> None:
        if self.alpha != "auto":
            check_number("alpha", self.alpha, above=0)
        frame = self._as_frame(X)
        found = {
            name: Phrases.of(frame[name], keep_case=self._keeps_case(frame[name], targets.y))
            for name in self._text_columns(frame)
        }
        outputs, others = targets.likelihood().outputs, frame.drop(columns=list(found))
        most = int(np.clip(_MOST_PARAMETERS / outputs / len(found), *_MOST_FEATURES))
        self.vocabularies_ = {name: Vocabulary.fit(phrases, most) for name, phrases in found.items()}
        factors = {name: self.vocabularies_[name].factors(phrases) for name, phrases in found.items()}

        self.encoder_, self.corners_ = None, []
        numbers, levels = np.empty((len(frame), 0)), sparse.csr_array((len(frame), 0))
        if others.shape[1]:
            self.encoder_ = Encoder.fit(others, targets.weights)
            values, codes = self.encoder_.encode(others, quiet=True)
            self.corners_ = [_corners(own) for own in values[: len(self.encoder_.numeric)]]
            numbers = np.hstack([numbers, *self._number_features(values)])
            levels = one_hot(codes, [len(own) for own in self.encoder_.levels])
        design = FactoredDesign(
            numbers,
            sparse.hstack([levels, *(shares for shares, _ in factors.values())], format="csr"),
            sparse.block_diag([sparse.eye_array(levels.shape[1]), *(its for _, its in factors.values())], format="csr"),
        )
        if design.width == 1:
            raise InputError(
                "No word or part of a word comes in two training texts, so there is nothing to learn from."
            )
        # Long vectors are multiplied one at a time, which threads would only slow down.
        with serial_blas():
            weights = self._solve(targets, design, folds)

        widths = [1, numbers.shape[1] + levels.shape[1], *(len(own.scales) for own in self.vocabularies_.values())]
        intercepts, self.column_weights_, *of_texts = np.split(weights, np.cumsum(widths)[:-1], axis=1)
        self.intercepts_, self.text_weights_ = intercepts[:, 0], dict(zip(found, of_texts, strict=True))
        self.average_parts_ = {name: part.mean(axis=1) for name, part in self._column_parts(frame, quiet=True).items()}
        telling = pd.concat(
            _most_telling(found[name], shares, vectors @ self.text_weights_[name].T, self._sides()).assign(column=name)
            for name, (shares, vectors) in factors.items()
        )
        self.phrases_ = {
            name: telling[name].to_numpy() for name in ("column", "speaks_for", "phrase", "effect", "texts")
        }

    def _solve(self, targets: Targets, design: FactoredDesign, folds: Folds | None) -> np.ndarray:
        """Outputs × the design's columns."""
        likelihood = targets.likelihood(design)
        problem = Problem(
            likelihood,
            encoder=None,
            centres=np.zeros(design.width),
            intercept=True,
            l1_ratio=0.0,
            scales=np.ones(design.width),
            solver="lbfgs",
            firth=False,
            tol=_TOLERANCE,
            max_iter=None,
            descent=Descent(None, None, resolve_seed(self.random_state)),
        )
        self.tuning_, self.out_of_fold_, start = None, None, None
        if self.alpha == "auto":
            choice = choose_alpha(problem, read_folds(folds, design.rows))
            self.alpha_, self.tuning_ = choice.alpha, choice.trials
            if choice.theta is not None and choice.held is not None:
                # With far more features than texts, the score is sensitive to the penalty.
                self.alpha_ = choice.interpolated_alpha()
                every_row = np.ones(design.rows, bool)
                self.out_of_fold_ = choice.held.out_of_fold(targets.loss, every_row, classifies=is_classifier(self))
                start = Solution(choice.theta, likelihood.at(choice.theta), converged=False)
        else:
            self.alpha_ = float(self.alpha)
        fit = problem.solve(self.alpha_, start)
        _diagnostics.warn_unless_converged(fit)
        return fit.weights

    def _scores(self, X: Texts) -> np.ndarray:
        return np.sum(list(self._parts(self._as_frame(X)).values()), axis=0)

    def _parts(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Outputs × rows, for the intercept and each column."""
        check_is_fitted(self)
        parts = {INTERCEPT: np.repeat(self.intercepts_[:, None], len(frame), axis=1)}
        for name, vocabulary in self.vocabularies_.items():
            if name not in frame:
                raise unknown_name("column", name, frame.columns)
            shares, vectors = vocabulary.factors(Phrases.of(frame[name], keep_case=vocabulary.keeps_case))
            parts[name] = (shares @ (vectors @ self.text_weights_[name].T)).T
            if count := np.count_nonzero((shares.sum(axis=1) > 0) & (shares @ vectors.sum(axis=1) == 0)):
                message = f"{count:,} text(s) of {name!r} hold nothing that the model knows, and count as empty."
                warn("unknown-text", message, column=name, count=int(count))
        return parts | self._column_parts(frame, quiet=False)

    def _column_parts(self, frame: pd.DataFrame, *, quiet: bool) -> dict[str, np.ndarray]:
        if (encoder := self.encoder_) is None:
            return {}
        values, codes = encoder.encode(frame, quiet=quiet)
        parts, first = {name: np.zeros((len(self.intercepts_), len(frame))) for name in encoder.columns}, 0
        for name, features in zip(
            [*encoder.numeric, *encoder.with_missing], self._number_features(values), strict=True
        ):
            parts[name] += self.column_weights_[:, first : first + features.shape[1]] @ features.T
            first += features.shape[1]
        for name, shares, column in zip(encoder.categorical, encoder.shares, codes, strict=True):
            effects = self.column_weights_[:, first : first + len(shares)]
            parts[name] += np.column_stack([effects, effects @ shares])[:, column]
            first += len(shares)
        return parts

    def _number_features(self, values: np.ndarray) -> list[np.ndarray]:
        """Rows × features for each of the encoder's numbers: ramps that each rise from 0 to 1, or an indicator."""
        ramps = [
            np.clip((own[:, None] - corners[:-1]) / np.diff(corners), 0, 1)
            for own, corners in zip(values, self.corners_, strict=False)
        ]
        return [*ramps, *values[len(ramps) :, :, None]]

    def _as_frame(self, X: Texts) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            return X.rename(columns=str)
        if isinstance(X, str) or not all(isinstance(text, str) for text in X):
            raise InputError(
                "ngrams takes texts, or a table with a column of text. For recordings, use --model rocket."
            )
        return pd.DataFrame({"text": list(X)}, dtype=object)

    def _keeps_case(self, texts: pd.Series, y: np.ndarray) -> bool:
        check_choice("letter_case", self.letter_case, ("auto", "keep", "ignore"))
        if self.letter_case != "auto":
            return self.letter_case == "keep"
        known = texts.notna().to_numpy()
        spelt = texts[known].astype(str).to_numpy(object)
        return case_matters(spelt, y[known], are_codes=not are_prose(spelt.tolist()))

    def _text_columns(self, frame: pd.DataFrame) -> list[str]:
        names = [self.text] if isinstance(self.text, str) else list(self.text)
        if not names and frame.shape[1] > 1:
            raise InputError("ngrams needs a column of text, and none was recognised. Name it with --text.")
        for name in names:
            if name not in frame:
                raise unknown_name("column of text", name, frame.columns)
        return names or list(frame.columns)

    def saved_state(self) -> Tree:
        vocabularies = {name: vars(vocabulary) for name, vocabulary in self.vocabularies_.items()}
        return super().saved_state() | {
            "encoder_": self.encoder_ and self.encoder_.state(),
            "vocabularies_": vocabularies,
        }

    def restore_state(self, state: Tree) -> None:
        super().restore_state(state)
        self.encoder_ = state["encoder_"] and Encoder.from_state(state["encoder_"])
        self.vocabularies_ = {name: Vocabulary(**own) for name, own in state["vocabularies_"].items()}


class NgramRegressor(FamilyRegressor, _NgramModel):
    """`link(E[y])` is a sum over the words, pairs of words and parts of words in a text, and over the other columns.

    family, power, theta, link: as for `GLM`.
    text: the columns of text, where X is a table of several columns. X may also be a list of texts.
    alpha: the ridge penalty, or "auto" to choose it on held-out rows.
    letter_case: "keep" or "ignore". "auto" keeps it in codes of mixed case, and where it alone tells targets apart.
    """

    def __init__(
        self,
        family: Family | str = "gaussian",
        *,
        power: float | None = None,
        theta: float | None = None,
        link: str | None = None,
        text: Sequence[str] | str = (),
        alpha: float | str = "auto",
        letter_case: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.family = family
        self.power = power
        self.theta = theta
        self.link = link
        self.text = text
        self.alpha = alpha
        self.letter_case = letter_case
        self.random_state = random_state

    def fit(
        self,
        X: Texts,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        folds: Folds | None = None,
    ) -> Self:
        """`folds` are the rows on which alpha="auto" is chosen."""
        frame = self._as_frame(X)
        self.family_, targets = self._read_targets(frame, y, sample_weight, offset)
        self._fit(frame, targets, folds)
        return self

    def _sides(self) -> list[tuple[str, int, int]]:
        rising = -1 if self.family_.link_name == "inverse" else 1
        return [("higher", 0, rising), ("lower", 0, -rising)]


class NgramClassifier(LogOddsClassifier, _NgramModel):
    """Logistic regression on the words, pairs of words and parts of words in a text, and on the other columns.

    class_weight: "balanced", or a weight for each class.

    The other settings are those of `NgramRegressor`.
    """

    def __init__(
        self,
        *,
        text: Sequence[str] | str = (),
        alpha: float | str = "auto",
        letter_case: str = "auto",
        class_weight: ClassWeight = None,
        random_state: int | None = 0,
    ) -> None:
        self.text = text
        self.alpha = alpha
        self.letter_case = letter_case
        self.class_weight = class_weight
        self.random_state = random_state

    def fit(
        self,
        X: Texts,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        folds: Folds | None = None,
    ) -> Self:
        """`folds` are the rows on which alpha="auto" is chosen."""
        frame = self._as_frame(X)
        self.classes_, targets = self._read_targets(frame, y, sample_weight, offset)
        self._fit(frame, targets, folds)
        return self

    def _sides(self) -> list[tuple[str, int, int]]:
        if len(self.classes_) == 2:
            return [(str(self.classes_[0]), 0, -1), (str(self.classes_[1]), 0, 1)]
        return [(str(name), output, 1) for output, name in enumerate(self.classes_)]


def _corners(values: np.ndarray) -> np.ndarray:
    """Half by the values' ranks and half by the distinct values', so that a crowd of equal ones does not take all."""
    shares = np.linspace(0, 1, _RAMPS // 2 + 1)
    return np.unique([np.quantile(values, shares), np.quantile(np.unique(values), shares)])


def _as_written(phrases: np.ndarray) -> np.ndarray:
    return np.array([joined(*phrase.split(" ")) if " " in phrase else phrase for phrase in phrases], object)


def _most_telling(
    found: Phrases, shares: sparse.csr_array, effects: np.ndarray, sides: list[tuple[str, int, int]]
) -> pd.DataFrame:
    """`effects` are phrases × outputs, for a share of 1."""
    texts, tables = found.text_counts(), []
    common = np.flatnonzero(texts >= _FEWEST_TEXTS_TO_TELL)
    means = effects[common] * (shares.sum(axis=0)[common] / texts[common])[:, None]
    for side, output, sign in sides:
        # A rare phrase's effect is partly chance, and the logarithm keeps "the" from leading by its numbers alone.
        merits = sign * means[:, output] * np.log(texts[common])
        best = np.argsort(-merits, kind="stable")[: min(_MOST_TELLING, np.count_nonzero(merits > 0))]
        columns = {"phrase": _as_written(found.names[common[best]]), "effect": sign * means[best, output]}
        tables.append(pd.DataFrame({"speaks_for": side, **columns, "texts": texts[common[best]]}))
    return pd.concat(tables)


def _strongest(phrases: np.ndarray, added: np.ndarray) -> str:
    order = np.argsort(-np.abs(added), kind="stable")[:_MOST_IN_A_ROW]
    return "; ".join(
        f"{phrases[at]} ({'+' if added[at] > 0 else ''}{readable(added[at], 2)})" for at in order if added[at]
    )

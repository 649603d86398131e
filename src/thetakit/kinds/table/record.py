"""What a person asks of a job on a table, and what its run keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetakit.data.schema import Schema
from thetakit.evaluation.decision_regions import Regions
from thetakit.evaluation.rates import ActualAndExpected
from thetakit.evaluation.residuals import ObservedAndPredicted
from thetakit.io.tabular.table import ColumnOptions
from thetakit.linear.correlated import Correlated
from thetakit.pipeline.kind import OpenRun
from thetakit.runs.record import SavedRun


@dataclass(frozen=True)
class TableRequest:
    columns: ColumnOptions
    positive: str | None = None
    frequency_weights: bool = False
    # A scikit-learn estimator of the person's own, in place of a model's name.
    estimator: Any = None
    terms: Sequence[str] = ()


@dataclass(frozen=True)
class Baseline:
    """The constant that, with each row's offset, gives the training rows' mean."""

    constant: float
    # Whether the offset is on the scale of the logarithm.
    multiplies: bool
    # The metric that suits the family.
    headline: str
    # Of the Tweedie deviance.
    power: float = 1.5
    # Whether the target is a count or an amount, whose rates can be ranked.
    has_rates: bool = False


@dataclass(frozen=True)
class TableDetails:
    schema: Schema
    # Of a target that is a number.
    baseline: Baseline | None = None
    # Whether two equal rows are copies, and not different cases that agree by chance.
    finds_copies: bool = False
    # Whether rows that differ only in the --time column count as equal.
    copies_ignore_time: bool = False
    # The share of the training file's rows that equal another. New rows that match far more often are copies too.
    twin_share: float | None = None
    # False where the rows were streamed, and the run can know only a sample of them again.
    knows_every_row: bool = True
    # A linear model's table, a row a term, and the figures beneath it.
    coefficients: Sequence[Mapping[str, Any]] | None = None
    statistics: Mapping[str, Any] | None = None
    # Columns whose effects are shown together, since the data cannot tell them apart.
    correlated: Sequence[Correlated] = ()


@dataclass(frozen=True, eq=False)
class CoefficientTable:
    """The coefficients as they are printed."""

    # What a coefficient is a change in.
    scale: str
    headings: Sequence[str]
    # The cells, row after row.
    cells: np.ndarray
    remarks: Sequence[str]
    # Terms × (estimate, low, high), for a level or for one standard deviation of a number.
    effects: np.ndarray
    # The terms' positions, the surest large effect first.
    clearest: np.ndarray

    def rows(self) -> list[list[str]]:
        return self.cells.reshape(-1, len(self.headings)).tolist()


@dataclass(frozen=True, eq=False)
class EffectTable:
    """Each array has an entry for each level of each term."""

    # What the effects add to, or their logarithms if they multiply.
    scale: str
    multiplies: bool
    # Whether they are for the first of two classes, and so the opposite of the estimator's.
    flipped: bool
    terms: np.ndarray
    levels: np.ndarray
    classes: np.ndarray | None
    # Entries × (effect, low, high).
    values: np.ndarray
    rows: np.ndarray
    # The joint effect of correlated columns that the entry is part of, or empty. None if there is no such effect.
    part_of: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class TableArtefacts:
    # Digests of the training rows' inputs alone, for a file that lacks the columns that were left out.
    input_digests: np.ndarray | None = None
    # The levels of each category that training rows had. The schema has those of the test rows too.
    training_levels: Mapping[str, np.ndarray] | None = None
    coefficients: CoefficientTable | None = None
    fit: ObservedAndPredicted | None = None
    regions: Regions | None = None
    effects: EffectTable | None = None
    lift: ActualAndExpected | None = None
    by_factor: Sequence[ActualAndExpected] = ()


SavedTableRun = SavedRun[TableDetails, TableArtefacts]
OpenTableRun = OpenRun[TableDetails, TableArtefacts]

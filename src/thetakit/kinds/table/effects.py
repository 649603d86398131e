"""The table of effects that a run writes as effects.csv, for the additive model and for linear ones."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from thetakit.core.errors import listing
from thetakit.data.dataset import Dataset
from thetakit.evaluation.models import Model
from thetakit.kinds.table.record import EffectTable, TableDetails
from thetakit.linear import GLM, GAMClassifier, GAMRegressor, LogisticRegression, NetworkRegressor, NgramRegressor
from thetakit.linear.correlated import Correlated, correlated_columns, joint_slope
from thetakit.linear.encoding import Encoder
from thetakit.linear.families import Family
from thetakit.linear.summary import readable

_PER_UNIT = "per unit"
_MOST_SUMMED_UP = 15
_ENOUGH_ROWS = 20
_WITH_FAMILY = GLM | GAMRegressor | NetworkRegressor | NgramRegressor
_SCALES = {
    "identity": "{}",
    "log": "the log of mean {}",
    "logit": "the log odds of {}",
    "sqrt": "the square root of mean {}",
    "inverse": "1 / mean {}",
}


def family_of(model: Model) -> Family | None:
    return model.estimator.family_ if isinstance(model.estimator, _WITH_FAMILY) else None


def scale_of_link(link: str, target: str) -> str:
    return _SCALES.get(link, f"the {link} of {{}}").format(target)


def scale_of(model: Model, target: str, flipped: bool) -> str:
    """What the model's score is. `flipped` says that it is given for the first of two classes."""
    if family := family_of(model):
        return scale_of_link(family.link_name, target)
    if len(model.classes) == 2:
        return f"the log odds that {target} is {model.classes[not flipped]!r}"
    return f"the log odds of each class of {target}"


def correlated_in(model: Model, learnt: Dataset) -> list[Correlated]:
    """The columns whose separate effects in this model would mislead."""
    estimator = model.estimator
    if isinstance(estimator, GAMClassifier | GAMRegressor):
        return estimator.correlated_
    if isinstance(estimator, GLM | LogisticRegression) and estimator.encoder_:
        return correlated_columns({name: learnt.inputs[name].to_numpy(float) for name in estimator.encoder_.numeric})
    return []


def describe_correlated(group: Correlated) -> str:
    first, *others = group.columns
    return (
        f"{listing(others)} {'move' if len(others) > 1 else 'moves'} with {first!r} (rank correlation "
        f"{np.floor(100 * group.correlation) / 100:.2f}{' or more' if len(others) > 1 else ''}), so their separate "
        f"effects can cancel and mislead. {group.name!r} is their joint effect, along {first!r}."
    )


def effect_table(
    model: Model, details: TableDetails, learnt: Dataset, flipped: bool, every_row: bool
) -> EffectTable | None:
    """`learnt` holds the training rows, or unless `every_row` a sample of them."""
    estimator, family = model.estimator, family_of(model)
    multiplies = family is not None and family.link_name == "log"
    if isinstance(estimator, GAMClassifier | GAMRegressor):
        table = estimator.effects()
    elif isinstance(estimator, GLM | LogisticRegression) and estimator.encoder_:
        table = _of_linear_model(estimator, estimator.encoder_, learnt, details.correlated, multiplies, every_row)
    else:
        return None
    values = table[["effect", "low", "high"]].to_numpy(float)
    return EffectTable(
        scale=scale_of(model, details.schema.target.name, flipped),
        multiplies=multiplies,
        flipped=flipped,
        terms=table["term"].to_numpy(object),
        levels=table["level"].to_numpy(object),
        classes=table["class"].astype(str).to_numpy(object) if "class" in table else None,
        values=-values[:, [0, 2, 1]] if flipped else values,
        rows=table["rows"].to_numpy(np.int64),
        part_of=table["part_of"].to_numpy(object) if "part_of" in table else None,
    )


def as_frame(table: EffectTable) -> pd.DataFrame:
    frame = pd.DataFrame({"term": table.terms, "level": table.levels})
    frame[["effect", "low", "high"]] = table.values
    frame["rows"] = table.rows
    for name, column in (("class", table.classes), ("part_of", table.part_of)):
        if column is not None:
            frame[name] = column
    return frame


def overview(table: EffectTable) -> tuple[list[str], list[list[str]], int]:
    """Headings, and for the strongest terms where each is lowest and highest; then the number of terms."""
    frame, rows = as_frame(table), []
    if table.part_of is not None:
        frame = frame[frame["part_of"] == ""]
    terms = frame.groupby("term", sort=False)
    for term, own in list(terms)[:_MOST_SUMMED_UP]:
        cells = [str(term)]
        for end in (own.loc[own["effect"].idxmin()], own.loc[own["effect"].idxmax()]):
            notes = [] if table.classes is None else [end["class"]]
            if end["rows"] < _ENOUGH_ROWS:
                notes.append(f"{end['rows']} row{'s' if end['rows'] > 1 else ''}")
            cells += [_size(end["effect"], table), f"{end['level']} ({', '.join(notes)})" if notes else end["level"]]
        rows.append(cells)
    return ["Term", "Lowest", "Lowest at", "Highest", "Highest at"], rows, terms.ngroups


def joint_slopes(table: EffectTable, groups: Sequence[Correlated]) -> list[str]:
    """For a linear model: a sentence or two on each group of correlated columns."""
    remarks = []
    for group in groups[:_MOST_SUMMED_UP]:
        sizes = table.values[table.terms == group.name, 0]
        figure = f"It is {_size(sizes[0], table)} for one more unit." if len(sizes) == 1 else "effects.csv has it."
        remarks.append(f"{describe_correlated(group)} {figure}")
    return remarks


def _size(effect: float, table: EffectTable) -> str:
    return f"×{readable(effect, 3)}" if table.multiplies else readable(effect, 3)


def _of_linear_model(
    estimator: GLM | LogisticRegression,
    encoder: Encoder,
    learnt: Dataset,
    groups: Sequence[Correlated],
    multiplies: bool,
    every_row: bool,
) -> pd.DataFrame:
    """A number's effect is that of one more unit, and a level's is against the reference, if there is one."""
    summary = estimator.summary()
    place = {name: at for at, name in enumerate(encoder.columns)}
    terms = pd.DataFrame(encoder.terms(), columns=["term", "level"], index=encoder.term_names())
    terms["level"] = terms["level"].fillna(_PER_UNIT)
    terms["rows"] = _rows_of_terms(encoder, learnt.inputs)
    if not every_row and np.isfinite(summary.observations):
        terms["rows"] = (terms["rows"] * summary.observations / len(learnt)).round()
    terms = terms.sort_values("term", key=lambda names: names.map(place), kind="stable")
    coefficients = summary.coefficients[["estimate", "low", "high"]].rename(columns={"estimate": "effect"})
    by_class = {None: coefficients}
    if coefficients.index.nlevels > 1:
        by_class = {name: own.droplevel("class") for name, own in coefficients.groupby(level="class", sort=False)}
    tables = []
    for name, own in by_class.items():
        values = own[~own.index.duplicated()].reindex(terms.index, fill_value=0.0).to_numpy()
        table = terms.reset_index(drop=True)
        table[["effect", "low", "high"]] = values
        if groups:
            table = _with_joint_slopes(table, groups, learnt.inputs)
        if multiplies:
            with np.errstate(over="ignore"):
                table[["effect", "low", "high"]] = np.exp(table[["effect", "low", "high"]])
        tables.append(table if name is None else table.assign(**{"class": name}))
    return pd.concat(tables, ignore_index=True)


def _with_joint_slopes(table: pd.DataFrame, groups: Sequence[Correlated], inputs: pd.DataFrame) -> pd.DataFrame:
    is_slope = table["level"] == _PER_UNIT
    slopes = table[is_slope].set_index("term")
    joint = pd.DataFrame(
        {
            "term": group.name,
            "level": f"{_PER_UNIT} of {group.columns[0]}",
            # An aliased column has no coefficient.
            "effect": joint_slope(group, inputs, slopes["effect"].fillna(0)),
            "rows": slopes["rows"][group.columns[0]],
        }
        for group in groups
    )
    part_of = table["term"].map({name: group.name for group in groups for name in group.columns}).where(is_slope)
    return pd.concat([table.assign(part_of=part_of), joint], ignore_index=True).fillna({"part_of": ""})


def _rows_of_terms(encoder: Encoder, inputs: pd.DataFrame) -> np.ndarray:
    numbers, codes = encoder.encode(inputs, quiet=True)
    missing = dict(zip(encoder.with_missing, numbers[len(encoder.numeric) :].sum(axis=1), strict=True))
    known = [len(inputs) - missing.get(name, 0) for name in encoder.numeric]
    levels = [
        np.bincount(own[own >= 0], minlength=len(names)) for own, names in zip(codes, encoder.levels, strict=True)
    ]
    return np.concatenate([known, list(missing.values()), *levels])

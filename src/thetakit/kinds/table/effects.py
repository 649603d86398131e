"""The table of effects that a run writes as effects.csv, for the additive model and for linear ones."""

import numpy as np
import pandas as pd

from thetakit.data.dataset import Dataset
from thetakit.evaluation.models import Model
from thetakit.kinds.table.record import EffectTable
from thetakit.linear import GLM, GAMClassifier, GAMRegressor, LogisticRegression
from thetakit.linear.encoding import Encoder
from thetakit.linear.families import Family
from thetakit.linear.summary import readable

_PER_UNIT = "per unit"
_MOST_SUMMED_UP, _LONGEST_LEVEL = 15, 36
_ENOUGH_ROWS = 20
_SCALES = {
    "identity": "{}",
    "log": "the log of mean {}",
    "logit": "the log odds of {}",
    "sqrt": "the square root of mean {}",
    "inverse": "1 / mean {}",
}


def family_of(model: Model) -> Family | None:
    return model.estimator.family_ if isinstance(model.estimator, GLM | GAMRegressor) else None


def scale_of(model: Model, target: str, flipped: bool) -> str:
    """What the model's score is. `flipped` says that it is given for the first of two classes."""
    if family := family_of(model):
        return _SCALES.get(family.link_name, f"the {family.link_name} of {{}}").format(target)
    if len(model.classes) == 2:
        return f"the log odds that {target} is {model.classes[not flipped]!r}"
    return f"the log odds of each class of {target}"


def effect_table(model: Model, target: str, learnt: Dataset, flipped: bool, every_row: bool) -> EffectTable | None:
    """`learnt` holds the training rows, or unless `every_row` a sample of them."""
    estimator, family = model.estimator, family_of(model)
    multiplies = family is not None and family.link_name == "log"
    if isinstance(estimator, GAMClassifier | GAMRegressor):
        table = estimator.effects()
    elif isinstance(estimator, GLM | LogisticRegression) and estimator.encoder_:
        table = _of_linear_model(estimator, estimator.encoder_, learnt, multiplies, every_row)
    else:
        return None
    values = table[["effect", "low", "high"]].to_numpy(float)
    return EffectTable(
        scale=scale_of(model, target, flipped),
        multiplies=multiplies,
        flipped=flipped,
        terms=table["term"].to_numpy(object),
        levels=table["level"].to_numpy(object),
        classes=table["class"].astype(str).to_numpy(object) if "class" in table else None,
        values=-values[:, [0, 2, 1]] if flipped else values,
        rows=table["rows"].to_numpy(np.int64),
    )


def as_frame(table: EffectTable) -> pd.DataFrame:
    frame = pd.DataFrame({"term": table.terms, "level": table.levels})
    frame[["effect", "low", "high"]] = table.values
    frame["rows"] = table.rows
    return frame if table.classes is None else frame.assign(**{"class": table.classes})


def overview(table: EffectTable) -> tuple[list[str], list[list[str]], int]:
    """Headings, and for the strongest terms where each is lowest and highest; then the number of terms."""
    frame, rows = as_frame(table), []
    terms = frame.groupby("term", sort=False)
    for term, own in list(terms)[:_MOST_SUMMED_UP]:
        # The extremes of a handful of rows say little.
        common = own[own["rows"] >= min(own["rows"].quantile(0.25), _ENOUGH_ROWS)]
        cells = [str(term)]
        for end in (common.loc[common["effect"].idxmin()], common.loc[common["effect"].idxmax()]):
            where = end["level"] if table.classes is None else f"{end['level']} ({end['class']})"
            size = f"×{readable(end['effect'], 3)}" if table.multiplies else readable(end["effect"], 3)
            cells += [size, where if len(where) <= _LONGEST_LEVEL else f"{where[: _LONGEST_LEVEL - 1]}…"]
        rows.append(cells)
    return ["Term", "Lowest", "at", "Highest", "at"], rows, terms.ngroups


def _of_linear_model(
    estimator: GLM | LogisticRegression, encoder: Encoder, learnt: Dataset, multiplies: bool, every_row: bool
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
        with np.errstate(over="ignore"):
            table[["effect", "low", "high"]] = np.exp(values) if multiplies else values
        tables.append(table if name is None else table.assign(**{"class": name}))
    return pd.concat(tables, ignore_index=True)


def _rows_of_terms(encoder: Encoder, inputs: pd.DataFrame) -> np.ndarray:
    numbers, codes = encoder.encode(inputs, quiet=True)
    missing = dict(zip(encoder.with_missing, numbers[len(encoder.numeric) :].sum(axis=1), strict=True))
    known = [len(inputs) - missing.get(name, 0) for name in encoder.numeric]
    levels = [
        np.bincount(own[own >= 0], minlength=len(names)) for own, names in zip(codes, encoder.levels, strict=True)
    ]
    return np.concatenate([known, list(missing.values()), *levels])

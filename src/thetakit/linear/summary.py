"""The coefficient table and the statistics beneath it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from thetakit.core.progress import printable

INTERCEPT = "(Intercept)"


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What R's `summary.glm` gives. An undefined figure is NaN; printing shows the table.

    `coefficients` has one row a term and the columns estimate, std_error, z or t, p_value, low, high (a Wald
    interval), for a logit or log link also ratio, ratio_low and ratio_high, and a note that explains any NaN.
    """

    coefficients: pd.DataFrame
    family: str
    # "odds ratio", "rate ratio" or None.
    ratio: str | None
    level: float
    alpha: float
    covariance: str | None
    observations: float
    # Under a ridge penalty, their effective number.
    parameters: float
    deviance: float
    residual_df: float
    null_deviance: float
    null_df: float
    dispersion: float
    pearson_ratio: float
    log_likelihood: float
    aic: float
    iterations: int
    # The link, if it is not the family's usual one, and the negative binomial's theta.
    link: str | None = None
    theta: float | None = None
    # How many groups cluster-robust errors rest on.
    groups: int | None = None

    def negated(self) -> "Summary":
        """The summary for the other of two classes."""
        table = self.coefficients.copy()
        table[["estimate", "low", "high"]] = -table[["estimate", "high", "low"]].to_numpy()
        table[table.columns[2]] *= -1
        with np.errstate(divide="ignore"):
            table[["ratio", "ratio_low", "ratio_high"]] = 1 / table[["ratio", "ratio_high", "ratio_low"]].to_numpy()
        return replace(self, coefficients=table)

    def remarks(self) -> list[str]:
        """The sentences under the table."""
        deviances = [("Null", self.null_deviance, self.null_df), ("residual", self.deviance, self.residual_df)]
        parts = [
            f"{name} deviance {_figure(deviance)}" + (f" on {df:,.0f} df" if np.isfinite(df) else "")
            for name, deviance, df in deviances
            if np.isfinite(deviance)
        ]
        if np.isfinite(self.aic):
            parts.append(f"AIC {_figure(self.aic)}")
        if np.isfinite(self.dispersion) and self.dispersion != 1:
            parts.append(f"dispersion {readable(self.dispersion, 6)}")
        if self.theta:
            parts.append(f"theta {readable(self.theta, 5)}")
        if self.link:
            parts.append(f"{self.link} link")
        remarks = ["; ".join(parts) + "."] if parts else []
        if self.alpha:
            caveat = "; intervals show their spread but not that bias" if self.covariance else ""
            remarks.append(
                f"A penalty (alpha {self.alpha:.3g}) shrinks the estimates, so there are no p-values{caveat}."
            )
        if self.covariance in ("robust", "quasi"):
            remarks.append(
                f"Standard errors are {'robust (HC0)' if self.covariance == 'robust' else 'quasi-likelihood'}."
            )
        if self.groups:
            remarks.append(f"Standard errors allow for the rows' {self.groups:,} groups (cluster-robust).")
        return remarks

    def cells(self) -> pd.DataFrame:
        """The table as text, without the columns that are empty."""
        table = self.coefficients.drop(columns=["ratio_low", "ratio_high"], errors="ignore")
        table = table.loc[:, table.notna().any() & (table != "").any() | (table.columns == "estimate")]
        formats: dict[str, Callable[[Any], str]] = {"z": "{:.3f}".format, "t": "{:.3f}".format, "note": str}
        formats |= dict.fromkeys(("estimate", "std_error"), partial(readable, digits=7))
        formats |= dict.fromkeys(("low", "high", "ratio"), partial(readable, digits=4)) | {"p_value": "{:.3g}".format}
        text = pd.DataFrame(index=table.index)
        for name, column in table.items():
            text[name] = ["–" if pd.isna(value) else formats[name](value) for value in column]
        if "p_value" in table:
            text.loc[table["p_value"] < 2e-16, "p_value"] = "<2e-16"
        tail = 50 * (1 - self.level)
        headings = {"std_error": "std. error", "p_value": "p", "low": f"{tail:g}%", "high": f"{100 - tail:g}%"}
        return text.rename(columns=headings | {"ratio": self.ratio, "note": ""})

    def __repr__(self) -> str:
        return printable("\n".join([self.cells().to_string(index_names=False), *self.remarks()]))


def readable(value: float, digits: int) -> str:
    """To that many significant digits, but 70,051 and never 7.005e+04. Only extreme numbers keep an exponent."""
    short = f"{value:,.{digits}g}"
    return f"{value:,.0f}" if "e+" in short and abs(value) < 1e15 else short


def _figure(value: float) -> str:
    return f"{value:,.2f}" if value >= 100 else f"{value:.5g}"


def coefficient_table(
    index: pd.Index, estimates: np.ndarray, errors: np.ndarray, *, df: float | None, tested: bool, level: float
) -> pd.DataFrame:
    """Wald tests and intervals: by Student's t on `df` degrees of freedom, or by the normal law if `df` is None."""
    with np.errstate(all="ignore"):
        statistic = np.where(tested & (errors > 0), estimates / errors, np.nan)
    tail = (1 - level) / 2
    p_value = 2 * (special.ndtr(-np.abs(statistic)) if df is None else special.stdtr(df, -np.abs(statistic)))
    reach = errors * -(special.ndtri(tail) if df is None else special.stdtrit(df, tail))
    columns = {"estimate": estimates, "std_error": errors, "z" if df is None else "t": statistic, "p_value": p_value}
    return pd.DataFrame(columns | {"low": estimates - reach, "high": estimates + reach}, index=index)

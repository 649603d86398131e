"""Forecasting: from a dated table to a run, and from a run to the series' continuation and to scores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from thetakit import catalog
from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.data.calendar import Calendar, time_text
from thetakit.data.dataset import TEST, TRAIN, Dataset
from thetakit.data.series import series_of_tree, series_tree
from thetakit.data.split import DEFAULT_TEST_FRACTION
from thetakit.evaluation.backtest import score_backtest
from thetakit.io.tabular.series import SeriesColumns, find_series_columns, read_series
from thetakit.io.tabular.timed_columns import source_of, table_of
from thetakit.neural._recurrent.forecaster import MAX_HORIZON
from thetakit.runs.folder import SavedRun
from thetakit.workflow.options import TrainOptions
from thetakit.workflow.run import Run, unscored
from thetakit.workflow.saving import train_and_save
from thetakit.workflow.training import Job, fit_and_score

_SHORTEST_WINDOW = 2


def train_forecast(
    data: Any,
    target: str | None = None,
    *,
    horizon: int,
    time: str | None = None,
    covariate: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
    **options: Any,
) -> Run:
    """Train a forecaster, score it from a rolling origin on the series' end, and save the run with its report.

    `data` is a table file, a DataFrame or a Series.
    Every keyword is the flag of the same name; `settings={...}` is `--set` and `search={...}` is `--search`.
    """
    chosen = TrainOptions(**options)
    _check_options(chosen, horizon)
    model = "gru" if chosen.model == "auto" else chosen.model
    estimator = catalog.build("forecast", model, "regression", {**chosen.settings, "horizon": horizon})
    covariates, dropped = ([names] if isinstance(names, str) else names for names in (covariate, drop))

    def train() -> SavedRun:
        estimator._check_settings()
        cells = table_of(data, encoding, sheet)
        columns = find_series_columns(cells, target, time, covariates, dropped)
        series = read_series(cells, columns)
        given = len(series)
        if chosen.test is not None:
            series = _with_test_series(series, table_of(chosen.test, encoding, sheet), columns)
        with _about(cells):
            tested = _test_rows(series, given, chosen, estimator)
            _describe(series)
        rows = np.arange(len(series))
        parts = np.where(rows < len(series) - tested, TRAIN, TEST)
        dataset = Dataset(series.iloc[:, 1:], rows, series.iloc[:, 0].to_numpy(), parts, times=rows)

        def rolling_error(fitted: Any, held: Dataset) -> float:
            backtest = fitted._backtest(series.iloc[: held.ids[-1] + 1], held.ids[0], whole_horizons=False)
            return float(np.nanmean(np.abs(backtest["predicted"] - backtest["truth"])))

        job = Job(
            "forecast", "regression", model, estimator, dataset, asdict(columns), metric="mae", own_score=rolling_error
        )
        # The test rows are marked above, so that they hold at least one horizon.
        trained = fit_and_score(job, replace(chosen, test_fraction=0, test=None))
        run = trained.run
        run.record |= {"options": chosen.as_record(), "steps": trained.estimator.steps_}
        run.evidence = {"series": series_tree(series), "learnt": len(series) - tested}
        if trained.estimator.best_epoch_ == 0:
            warn(
                "linear-only",
                f"The {model} gave no steady gain over the linear autoregression on the validation data, so it is "
                "switched off and the forecasts are the linear ones.",
            )
        if tested:
            _record_scores(run, trained.estimator, series, len(series) - tested)
        return run

    return train_and_save(data, chosen, train, _held_out_table)


def predict(run: Run, data: Any, *, encoding: str | None = None, sheet: str | None = None) -> pd.DataFrame:
    """Continue the series in `data`; with None, the series that the run was given, test part included."""
    if data is None:
        forecast = run.estimator.forecast(series_of_tree(run._saved.evidence["series"]))
    else:
        cells = table_of(data, encoding, sheet)
        series = read_series(cells, SeriesColumns(**run._saved.record["preprocessing"]))
        with _about(cells):
            forecast = run.estimator.forecast(series)
            _warn_of_gaps(series.iloc[-run.estimator.windows_.size :], run.estimator.calendar_)
    return forecast.rename(columns={"step": "id"})


def evaluate(run: Run, data: Any, *, encoding: str | None = None, sheet: str | None = None) -> SavedRun:
    """Score forecasts of whatever part of `data` the model has not learnt from."""
    cells, estimator, evidence = table_of(data, encoding, sheet), run.estimator, run._saved.evidence
    series, saved = (
        read_series(cells, SeriesColumns(**run._saved.record["preprocessing"])),
        series_of_tree(evidence["series"]),
    )
    with _about(cells):
        _warn_of_gaps(series, estimator.calendar_)
        known = _rows_learnt(series, saved.iloc[: evidence["learnt"]])
        if known == len(series):
            message = "The model learnt from this very series, so the scores flatter it. Evaluate on later data."
            warn("leak", message, ids=[time_text(time) for time in series.index])
            known = 0
        elif known:
            say(f"The model learnt from the first {known:,} rows, so only what follows them is scored.")
        elif past := _rows_before(series, saved, estimator.calendar_):
            say("The data continues the series that the run was given, whose end serves as the first window.")
            series, known = pd.concat([saved.iloc[:past], series]), past
        scored = unscored(run, len(series) - known)
        scored.evidence["series"] = series_tree(series)
        _record_scores(scored, estimator, series, known)
    return scored


@contextmanager
def _about(cells: pd.DataFrame) -> Iterator[None]:
    """Name the file in errors from code that knows nothing of files."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source_of(cells)}: {error.message}") from None


def _check_options(options: TrainOptions, horizon: int) -> None:
    check_number("--horizon", horizon, at_least=1, at_most=MAX_HORIZON, whole=True)
    if "horizon" in (*options.settings, *options.search):
        raise InputError("The horizon is given twice. Use only --horizon.")
    if options.validation_fraction == 0:
        raise InputError("The prediction bands come from validation data. Give a --validation-fraction above 0.")


def _with_test_series(series: pd.DataFrame, cells: pd.DataFrame, columns: SeriesColumns) -> pd.DataFrame:
    test = read_series(cells, columns)
    if columns.time is None:
        test.index += series.index[-1]
    if not _same_kind_of_times(test, series) or test.index[0] <= series.index[-1]:
        raise InputError(
            f"{source_of(cells)} starts at {time_text(test.index[0])}, which is not after the training data's end, "
            f"{time_text(series.index[-1])}. A forecast is tested on the future: give only later rows as --test."
        )
    return pd.concat([series, test])


def _same_kind_of_times(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    return first.index.dtype == second.index.dtype or {first.index.dtype.kind, second.index.dtype.kind} <= set("if")


def _test_rows(series: pd.DataFrame, given: int, options: TrainOptions, estimator: Any) -> int:
    """How many rows at the end are for testing. Too few on either side are refused before any training."""
    horizon, window = estimator.horizon, estimator.window or _SHORTEST_WINDOW
    fraction = DEFAULT_TEST_FRACTION if options.test_fraction is None else options.test_fraction
    tested = len(series) - given if options.test is not None else round(fraction * given)
    if options.test is None and options.test_fraction is None:
        tested = max(tested, horizon)
    if len(series) - tested <= window + horizon:
        raise InputError(
            f"The series has {len(series):,} row(s), from {_span(series)}. That is too short for a window of "
            f"{window:,} steps plus a horizon of {horizon:,}, with {tested:,} more to test on. "
            "Give a longer series, or lower --horizon or the window."
        )
    if fraction and tested < horizon:
        raise InputError(f"{tested:,} test row(s) are shorter than the horizon of {horizon:,}. Test on more.")
    return tested


def _span(series: pd.DataFrame) -> str:
    return f"{time_text(series.index[0])} to {time_text(series.index[-1])}"


def _describe(series: pd.DataFrame) -> None:
    calendar = Calendar.of(series.index)
    covariates = f"; covariates {listing(series.columns[1:])}" * (series.shape[1] > 1)
    say(
        f"Read {len(series):,} values of {series.columns[0]!r} from {_span(series)} in steps of {calendar}{covariates}."
    )
    _warn_of_gaps(series, calendar)


def _warn_of_gaps(series: pd.DataFrame, calendar: Calendar) -> None:
    missing = np.diff(calendar.positions(series.index)) - 1
    if missing.any():
        warn(
            "gaps",
            f"{missing.sum():,} step(s) have no value; the longest gap is {missing.max():,} after "
            f"{time_text(series.index[missing.argmax()])}. Windows repeat the value before a gap, and gaps are "
            "not scored.",
        )
    if gapped := list(series.columns[series.isna().any()]):
        warn(
            "missing-values", f"The covariate(s) {listing(gapped)} have empty cells, which take the value before them."
        )


def _rows_learnt(series: pd.DataFrame, learnt: pd.DataFrame) -> int:
    """How many leading rows the model learnt from. Another series over the same times has none."""
    if not _same_kind_of_times(series, learnt):
        return 0
    ours, theirs = series.iloc[:, 0].align(learnt.iloc[:, 0], join="inner")
    # Sparse counts agree on their commonest value by chance, so that value is no evidence.
    telling = theirs != learnt.iloc[:, 0].mode()[0]
    if not telling.any() or np.isclose(ours[telling], theirs[telling], rtol=1e-4, atol=0).mean() < 0.8:
        return 0
    return int(series.index.searchsorted(learnt.index[-1], side="right"))


def _rows_before(series: pd.DataFrame, saved: pd.DataFrame, calendar: Calendar) -> int:
    """How many saved rows lead straight up to `series`; 0 unless it starts where they end or repeats what follows."""
    if not _same_kind_of_times(series, saved):
        return 0
    if calendar.after(saved.index, 1)[0] == series.index[0]:
        return len(saved)
    return int(saved.index.searchsorted(series.index[0])) if _rows_learnt(series, saved) else 0


def _record_scores(run: SavedRun, estimator: Any, series: pd.DataFrame, known: int) -> None:
    backtest = estimator._backtest(series, known)
    run.record |= score_backtest(backtest, estimator.coverage)
    run.record["rows"]["test"] = len(np.unique(backtest["rows"][backtest["rows"] >= 0]))
    run.evidence["backtest"] = backtest


def _held_out_table(run: SavedRun) -> pd.DataFrame:
    """One row for each origin and step ahead."""
    backtest = run.evidence["backtest"]
    times = series_of_tree(run.evidence["series"]).index
    origin, ahead = known = np.nonzero(backtest["rows"] >= 0)
    predicted, band = backtest["predicted"][known], backtest["band"][known]
    columns = {"id": times[backtest["rows"][known]], "origin": times[backtest["origins"][origin]], "step": ahead + 1}
    columns |= {
        "truth": backtest["truth"][known],
        "prediction": predicted,
        "low": predicted - band,
        "high": predicted + band,
    }
    return pd.DataFrame(columns | {name: guess[known] for name, guess in backtest["baselines"].items()})

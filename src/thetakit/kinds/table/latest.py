"""For a table with a date: how the same model does on the latest rows, when it has learnt only from earlier ones.

Rows held out at random have neighbours in time among the training rows, which the rows of next month will not have.
"""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from thetakit.core.checkpoints import Checkpoints
from thetakit.core.errors import InputError, ignoring, warn
from thetakit.core.progress import say
from thetakit.core.wording import metric_title, metric_value
from thetakit.data.schema import Schema
from thetakit.data.split import DEFAULT_TEST_FRACTION, default_validation_fraction
from thetakit.evaluation.evaluator import FEWEST_SAMPLES, Evaluator, estimate, sampling_of
from thetakit.evaluation.scores import Scores, higher_is_better
from thetakit.kinds.table.record import LatestScores, TableArtefacts, TableDetails
from thetakit.pipeline.fitting import Fitter
from thetakit.pipeline.job import Trained

# These would be about a model that is thrown away.
_ABOUT_THE_REFIT = (
    *("aliased", "separation", "overdispersion", "not-converged", "unchecked", "perfect-fit"),
    *("missing-values", "unseen-level", "out-of-range", "undefined-metric"),
)
_LEAST_DATED = 0.9
_MUCH_WORSE = 0.2


def score_latest(trained: Trained[TableDetails, TableArtefacts], evaluator: Evaluator) -> LatestScores | None:
    record, split = trained.run.record, trained.split
    column = _date_of_rows(record.details.schema, trained)
    if column is None or record.scores is None or "time" in record.details.schema.roles:
        return None
    days = trained.dataset.inputs[column].to_numpy()
    rows = np.union1d(split.development, split.test)
    splitter = replace(split.splitter, times=days)
    earlier, latest = splitter.hold_out(rows[~np.isnan(days[rows])], DEFAULT_TEST_FRACTION, "test")
    if min(len(earlier), len(latest)) < FEWEST_SAMPLES:
        return None
    say(f"Fitting again without the latest {len(latest):,} rows by {column!r}, to score on those.")
    dataset, spec, validation = replace(trained.dataset, times=days), trained.model.spec, None
    if spec.abilities.validation:
        earlier, validation = splitter.hold_out(earlier, default_validation_fraction(len(earlier)), "validation")
    model = replace(trained.model, estimator=clone(trained.model.estimator))
    try:
        with ignoring(*_ABOUT_THE_REFIT):
            learnt = Fitter(dataset, splitter).fit(spec, model.estimator, earlier, validation, Checkpoints(None))
            held = evaluator.hold_out(model, dataset.take(latest), learnt)
            sampling = sampling_of(held, record.options.seed)
            metrics = {name: estimate(evaluator.statistic(name, held), sampling) for name in record.scores.metrics}
    except InputError as error:
        say(f"The latest rows could not be scored. {error.message}")
        return None
    scores = LatestScores(column, str(np.datetime64(int(np.floor(days[latest].min())), "D")), len(latest), metrics)
    if _is_clearly_worse(scores, record.scores):
        warn("worse-on-latest", describe(scores, record.scores), date=column)
    return scores


def describe(latest: LatestScores, scores: Scores) -> str:
    names = [scores.headline]
    if "rmse" in latest.metrics and scores.headline != "rmse":
        names.append("rmse")
    figures = " and ".join(
        f"{metric_title(name)} {metric_value(name, latest.metrics[name].value)} "
        f"(against {metric_value(name, scores.metrics[name].value)})"
        for name in names
    )
    return (
        f"On the latest {latest.rows:,} rows, from {latest.since} on, a model of the earlier rows has {figures}. "
        f"If you will predict later dates, that is the score to expect: train with --time {latest.column}."
    )


def _date_of_rows(schema: Schema, trained: Trained[TableDetails, TableArtefacts]) -> str | None:
    """Of several dates, such as a birth and a purchase, the latest is when the row came about."""
    names = [column.name for column in schema.features if column.kind == "date"]
    if not names:
        return None
    dates = trained.dataset.inputs[names]
    dates = dates.loc[:, dates.notna().mean() >= _LEAST_DATED]
    return str(dates.median().idxmax()) if dates.shape[1] else None


def _is_clearly_worse(latest: LatestScores, scores: Scores) -> bool:
    """Whether the score lies outside the test set's interval, and is either surely or much worse."""
    ours, usual = latest.metrics[scores.headline], scores.metrics[scores.headline]
    if ours.value is None or usual.value is None or usual.low is None or usual.high is None:
        return False
    is_worse = ours.value < usual.low if higher_is_better(scores.headline) else ours.value > usual.high
    surely = ours.low is not None and ours.high is not None and not ours.low <= usual.value <= ours.high
    return is_worse and (surely or abs(ours.value - usual.value) > _MUCH_WORSE * abs(usual.value))

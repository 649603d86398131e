"""For dated samples: how the same model does on the latest ones, when it has learnt only from earlier ones.

Samples held out at random have neighbours in time among the training samples, which those of next month will not have.
"""

from dataclasses import replace

import numpy as np

from thetakit.core.errors import InputError, ignoring, warn
from thetakit.core.progress import say
from thetakit.data.split import DEFAULT_TEST_FRACTION
from thetakit.evaluation.evaluator import FEWEST_SAMPLES, Evaluator, estimate, sampling_of
from thetakit.evaluation.scores import Scores, higher_is_better
from thetakit.pipeline.fitting import Fitter
from thetakit.pipeline.job import Trained
from thetakit.pipeline.out_of_fold import predicted_by_a_twin
from thetakit.runs.record import Artefacts, Details, LatestScores

_MUCH_WORSE = 0.2


def score_latest(
    trained: Trained[Details, Artefacts], evaluator: Evaluator, column: str, days: np.ndarray
) -> LatestScores | None:
    """`days` since 1970 are each sample's value of `column`. The samples are split as `--time` would split them."""
    record, split = trained.run.record, trained.split
    rows, splitter = np.union1d(split.development, split.test), replace(split.splitter, times=days)
    earlier, latest = splitter.hold_out(rows[~np.isnan(days[rows])], DEFAULT_TEST_FRACTION, "test")
    if record.scores is None or min(len(earlier), len(latest)) < FEWEST_SAMPLES:
        return None
    say(f"Fitting again without the latest {len(latest):,} rows by {column!r}, to score on those.")
    try:
        fitter = Fitter(replace(trained.dataset, times=days), splitter)
        # What validation chose for the model has seen the latest rows, so this one chooses again.
        held = predicted_by_a_twin(trained.model, {}, evaluator, fitter, (earlier, latest))
    except InputError as error:
        say(f"The latest rows could not be scored. {error.message}")
        return None
    with ignoring("undefined-metric"):
        sampling = sampling_of(held, record.options.seed)
        metrics = {name: estimate(evaluator.statistic(name, held), sampling) for name in record.scores.metrics}
    scores = LatestScores(column, str(np.datetime64(int(np.floor(days[latest].min())), "D")), len(latest), metrics)
    if _is_clearly_worse(scores, record.scores):
        warn("worse-on-latest", scores.beside(record.scores), date=column)
    return scores


def _is_clearly_worse(latest: LatestScores, scores: Scores) -> bool:
    """Whether the score lies outside the test set's interval, and is either surely or much worse."""
    ours, usual = latest.metrics[scores.headline], scores.metrics[scores.headline]
    if ours.value is None or usual.value is None or usual.low is None or usual.high is None:
        return False
    is_worse = ours.value < usual.low if higher_is_better(scores.headline) else ours.value > usual.high
    surely = ours.low is not None and ours.high is not None and not ours.low <= usual.value <= ours.high
    return is_worse and (surely or abs(ours.value - usual.value) > _MUCH_WORSE * abs(usual.value))

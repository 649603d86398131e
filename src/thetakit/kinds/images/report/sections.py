"""An image run's report: first what a person can act on, then the measures, then how the model was made."""

from collections.abc import Mapping

from thetakit.kinds.images.record import SavedImageRun
from thetakit.kinds.images.report import pictures, scores, weights
from thetakit.kinds.images.report.robustness import robustness, robustness_table
from thetakit.kinds.images.review.examples import worst_first
from thetakit.kinds.images.review.record import Review
from thetakit.report import classification, curves, network, training
from thetakit.report.blocks import Section, Table
from thetakit.report.errors import errors, prediction_intervals

_UNCORRECTED = "The scores in this report use the labels as you gave them."
# Fewer doubtful labels than this share are not the first thing to see to.
_NOTABLE_SUSPECTS = 0.02
# With fewer mistakes than this share, a better backbone has little to mend.
_NOTABLE_MISTAKES = 0.02


def sections(run: SavedImageRun, facts: Mapping[str, object]) -> list[Section]:
    record, test, review, shape = run.record, run.samples.test, run.artefacts.review, run.record.details.shape
    regression = record.task == "regression"
    shown = []
    if regression:
        shown += [errors(test), prediction_intervals(record.scores, test)]
    else:
        shown += [classification.per_class(record.scores), classification.confusion(test), curves.false_alarms(run)]
    shown += [
        scores.by_column(review),
        pictures.suspect_labels(review.suspects, _UNCORRECTED),
        pictures.mistakes(review, test),
        pictures.evidence(review, shape),
        pictures.confused_pairs(review),
        scores.more_labels(review.learning_curve, regression),
        curves.confidence(record.scores, test),
        curves.ranking(record.scores, test),
    ]
    if not regression and test is not None:
        shown.append(robustness(review, len(test)))
    shown.append(pictures.leaks(review))
    # A path of penalties is no learning curve, and the details give the one that was chosen.
    if "alpha" not in record.fit.history:
        shown.append(training.learning_curves(record))
    classes = run.state.get("classes_", ())
    if test is not None and test.truth.ndim == 2:
        classes = test.predictions.classes
    return [
        *shown,
        weights.templates(run.state.get("weights_"), classes, shape),
        weights.filters(review.filters, record.model),
        network.gradients(run.state),
        training.model_choice(record),
        training.details(record, facts),
    ]


def printed_tables(review: Review) -> list[Table]:
    tables = scores.slice_tables(review)
    if review.robustness is not None:
        tables.append(robustness_table(review.robustness, "\n".join(review.robustness.advice)))
    return tables


def advice(run: SavedImageRun) -> str | None:
    """What to do next: one thing about the labels, and one about the model."""
    review, steps = run.artefacts.review, []
    if review.learning_curve is not None and review.learning_curve.still_falling:
        steps.append("More labels would probably make it better, and thetakit label shows the pictures to label next.")
    if review.suspects is not None and (doubtful := review.suspects.likely):
        which = "the label that looks" if doubtful == 1 else f"the {doubtful:,} labels that look"
        check = f"Next, check {which} wrong, shown below, with thetakit label."
        steps.insert(0 if doubtful >= _NOTABLE_SUSPECTS * len(review.suspects.ids) else len(steps), check)
    steps = steps[:1]
    if run.record.details.quality == "standard" and _leaves_room(run):
        steps.append("To try a second, larger backbone too, train with --quality best.")
    return " ".join(steps) or None


def _leaves_room(run: SavedImageRun) -> bool:
    """By the held-out predictions for the training pictures, so that the test set decides nothing."""
    held = run.samples.out_of_fold
    if held is None or held.predictions.classes is None:
        return held is not None
    return len(worst_first(held)) >= _NOTABLE_MISTAKES * len(held)

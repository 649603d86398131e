"""The sections of a sequence classifier's report."""

from thetakit.kinds.sequences.record import SavedSequenceRun
from thetakit.report import classification, curves, gradients, training
from thetakit.report.blocks import Section, Table, Text
from thetakit.report.phrases import telling_phrases


def sections(run: SavedSequenceRun) -> list[Section]:
    record, test = run.record, run.samples.test
    return [
        training.learning_curves(record),
        telling_phrases(run.state, "the log odds of the class"),
        classification.confusion(test),
        classification.per_class(record.scores),
        _confident_mistakes(run),
        curves.ranking(record.scores, test),
        curves.false_alarms(run),
        curves.confidence(record.scores, test),
        _gradients(run),
        training.model_choice(record),
        training.details(record),
    ]


def _gradients(run: SavedSequenceRun) -> Section:
    if "gradients_" not in run.state:
        return Section("Gradients", [])
    return gradients.through_time(run.state["gradients_"], run.record.model, run.record.settings["pooling"])


def _confident_mistakes(run: SavedSequenceRun) -> Section:
    title, test = "Most confident mistakes", run.samples.test
    if test is None:
        return Section(title, [])
    if not (count := (test.predictions.predicted != test.truth).sum()):
        return Section(title, [Text("The model made no mistake on the held-out sequences.")])
    rows = [[it.id, it.content, it.truth, it.predicted, f"{it.confidence:.0%}"] for it in run.artefacts.mistakes]
    caption = f"{len(rows)} of {count:,}. Wrong labels often turn up here."
    return Section(title, [Table(["Id", "Sequence", "Labelled", "Predicted", "Confidence"], rows, caption, left=4)])

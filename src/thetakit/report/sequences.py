"""The sections of a sequence classifier's report."""

from thetakit.report import classification, curves, gradients, training
from thetakit.report.blocks import Section, Table, Text
from thetakit.runs.folder import SavedRun


def sections(run: SavedRun) -> list[Section]:
    return [
        training.learning_curves(run),
        classification.confusion(run),
        classification.per_class(run),
        _confident_mistakes(run),
        curves.ranking(run),
        curves.confidence(run),
        gradients.through_time(run),
        training.model_choice(run),
        training.details(run),
    ]


def _confident_mistakes(run: SavedRun) -> Section:
    title, mistakes = "Most confident mistakes", run.evidence.get("mistakes")
    if mistakes is None:
        return Section(title, [])
    if not mistakes["count"]:
        return Section(title, [Text("The model made no mistake on the held-out sequences.")])
    test = run.evidence["test"]
    rows = [
        [test["ids"][row], content, test["truth"][row], test["predicted"][row], f"{sureness:.0%}"]
        for row, content, sureness in zip(mistakes["rows"], mistakes["content"], mistakes["confidence"], strict=True)
    ]
    caption = f"{len(rows)} of {mistakes['count']:,}. Wrong labels often turn up here."
    return Section(title, [Table(["Id", "Sequence", "Labelled", "Predicted", "Confidence"], rows, caption, left=4)])

"""The sections of a report on a log. They name items, and no user."""

import numpy as np

from thetakit.core.wording import metric_title, metric_value, settings_text
from thetakit.kinds.ratings.evaluators import BIASES_ONLY
from thetakit.kinds.ratings.ranked_lists import NDCG
from thetakit.kinds.ratings.record import SavedRatingsRun
from thetakit.kinds.ratings.splitting import DESCRIPTIONS
from thetakit.report import training
from thetakit.report.blocks import Section, Table, Text
from thetakit.report.charts import BLUE, GREY, chart, name_ticks, new_axes
from thetakit.report.errors import prediction_intervals

# Each setting of a ranker that needs no knowledge of the model, with what it means when it is above 0.
_FINDINGS = {
    "trend": "Items that have sold well lately are moved up.",
    "recency": "A user's latest items count for more than their earlier ones.",
    "strength_power": "An item counts for more the more of it a user has had.",
    "novelty": "Less popular items are moved up.",
}


def sections(run: SavedRatingsRun) -> list[Section]:
    record, ranks = run.record, run.record.task == "ranking"
    facts = {
        "Columns": ", ".join(f"{role}: {name}" for role, name in record.details.log.columns.named().items()),
        "Chosen settings": settings_text(record.fit.refit_settings) if ranks else None,
        "Ranker for lists": None if run.artefacts.ranker is None else run.artefacts.ranker.model,
    }
    return [
        _meaning(run),
        prediction_intervals(record.scores, run.samples.test),
        _by_activity(run),
        _findings(run) if ranks else training.learning_curves(record),
        _neighbours(run),
        training.model_choice(record),
        training.details(record, facts),
    ]


def _meaning(run: SavedRatingsRun) -> Section:
    details, artefacts, notes = run.record.details, run.artefacts, []
    if (lists := artefacts.lists) is not None and run.record.scores is not None:
        notes.append(f"This run's rule for holding rows out is {details.split}: {DESCRIPTIONS[details.split]}.")
        sought = "the new items that the user went on to pick"
        if artefacts.biases is not None:
            sought = f"the test items that the user rated above the mean of {artefacts.biases.mean:.3g}"
            notes.append(
                "RMSE and MAE measure predicted ratings. “Biases only” knows how generous each user is and how well "
                "each item is liked, but nothing of taste."
            )
        notes.append(
            f"Each of {lists.users:,} users gets a list of ten, chosen among all the items that they had not seen. "
            f"A list should name {sought}. Recall is the share of those that it names. "
            "NDCG also rewards naming them early, and is 1 for "
            "a perfect list. Coverage is the share of all items that some list names."
        )
        rules = "“Popularity” offers everyone the items that most users have."
        if "recent popularity" in run.record.scores.baselines:
            rules += " “Recent popularity” counts the latest rows of the training data most."
        notes.append(rules)
        if lists.new_users:
            notes.append(
                f"The lists of {lists.new_users:,} test users are not scored, since training had not seen them."
            )
    for name, columns in details.features.items():
        notes.append(f"{name.replace('_', ' ').capitalize()}: {', '.join(columns)}.")
    return Section("What was measured", [Text(note) for note in notes])


def _by_activity(run: SavedRatingsRun) -> Section:
    bands, scores = run.artefacts.by_activity, run.record.scores
    if not bands or scores is None:
        return Section("By user activity", [])
    if run.record.task == "ranking":
        title, metric, baseline = "Lists by user activity", NDCG, scores.baseline_name
        headings = ["Items in training", "Test users"]
    else:
        title, metric, baseline = "Error by user activity", "rmse", BIASES_ONLY
        headings = ["Ratings in training", "Test ratings"]
    axes = new_axes(f"The user's {headings[0].lower()} ({headings[1].lower()})", metric_title(metric))
    places = np.arange(len(bands))
    axes.bar(places - 0.2, [band.model for band in bands], 0.4, color=BLUE, label=run.record.model)
    axes.bar(places + 0.2, [band.baseline for band in bands], 0.4, color=GREY, label=baseline)
    name_ticks(axes.xaxis, [f"{band.band} ({band.size:,})" for band in bands])
    axes.xaxis.grid(False)
    rows = [
        [band.band, f"{band.size:,}", metric_value(metric, band.model), metric_value(metric, band.baseline)]
        for band in bands
    ]
    return Section(
        title, [chart(axes, "user_activity"), Table([*headings, metric_title(metric), baseline.capitalize()], rows)]
    )


def _findings(run: SavedRatingsRun) -> Section:
    title, fit = "What helped the lists", run.record.fit
    if not fit.history:
        return Section(title, [])
    trials, ndcg = fit.history.values()
    sentences = [
        f"{len(trials)} settings were tried on a part of the training data, where they took the NDCG of lists of "
        f"twenty from {ndcg[0]:.3f} to {ndcg[-1]:.3f}."
    ]
    sentences += [finding for name, finding in _FINDINGS.items() if fit.refit_settings.get(name, 0) > 0]
    return Section(title, [Text(" ".join(sentences))])


def _neighbours(run: SavedRatingsRun) -> Section:
    rows = [[found.item, " · ".join(found.nearest)] for found in run.artefacts.neighbours]
    shared = "pick" if run.record.task == "ranking" else "like and dislike"
    caption = f"Some popular items, each with those that the same users {shared}, nearest first."
    return Section("Neighbours", [Table(["Item", "Nearest"], rows, caption, left=2)] if rows else [])

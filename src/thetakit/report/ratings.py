"""The sections of a ratings run's report."""

from itertools import zip_longest

import numpy as np

from thetakit.core.wording import metric_value
from thetakit.report import training
from thetakit.report.blocks import BLUE, GREY, Block, Section, Table, Text, chart, new_axes
from thetakit.runs.folder import SavedRun


def sections(run: SavedRun) -> list[Section]:
    return [
        _meaning(run),
        _by_activity(run),
        _examples(run),
        _neighbours(run),
        training.learning_curves(run),
        training.model_choice(run),
        training.details(run),
    ]


def _meaning(run: SavedRun) -> Section:
    notes = []
    if lists := run.evidence.get("lists"):
        notes += [
            "RMSE and MAE measure predicted ratings. “Biases only” knows how generous each user is and how well each "
            "item is liked, but nothing of taste.",
            f"Recall and NDCG ask whether a top 10, chosen among all unseen items, holds the test items that a user "
            f"rated above the mean of {lists['liked_above']:.3g}. They cover {lists['users']:,} users known from "
            f"training, whose lists name {lists['items']:,} different items. “Popularity” offers the most rated ones.",
        ]
    if interval := run.evidence.get("interval"):
        held, width = interval["held"], interval["width"]
        notes.append(f"The 90% intervals hold {held:.1%} of the test ratings, and are {width:.3g} wide on average.")
    for name, columns in run.record.get("features", {}).items():
        notes.append(f"{name.replace('_', ' ').capitalize()}: {', '.join(columns)}.")
    return Section("What was measured", [Text(note) for note in notes])


def _by_activity(run: SavedRun) -> Section:
    title, bands = "Error by user activity", run.evidence.get("by_activity")
    if not bands:
        return Section(title, [])
    axes, places = new_axes("The user's ratings in training", "RMSE", (6.4, 3.2)), np.arange(len(bands))
    axes.bar(places - 0.2, [band["model"] for band in bands], 0.4, color=BLUE, label=run.record["model"])
    axes.bar(places + 0.2, [band["biases"] for band in bands], 0.4, color=GREY, label="biases only")
    axes.set_xticks(places, [band["band"] for band in bands])
    axes.xaxis.grid(False)
    axes.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    rows = [
        [band["band"], f"{band['ratings']:,}", *(metric_value("rmse", band[who]) for who in ("model", "biases"))]
        for band in bands
    ]
    return Section(title, [chart(axes), Table(["Ratings in training", "Test ratings", "RMSE", "Biases only"], rows)])


def _examples(run: SavedRun) -> Section:
    blocks: list[Block] = []
    for example in run.evidence.get("examples", ()):
        liked = [f"{title} ({rating:g})" for title, rating in example["liked"]]
        offered = [[title, f"{prediction:.2f}", f"{count:,}"] for title, prediction, count in example["offered"]]
        rows = [[own or "", *(new or [""] * 3)] for own, new in zip_longest(liked, offered)]
        blocks.append(Text(f"User {example['user']}, with {example['ratings']:,} training rating(s):"))
        blocks.append(Table(["Rated highest", "Recommended", "Predicted", "Times rated"], rows, left=2))
    if blocks:
        blocks.insert(0, Text("Items are ranked by predicted rating, less a margin for those with few ratings."))
    return Section("Example lists", blocks)


def _neighbours(run: SavedRun) -> Section:
    rows = [[title, " · ".join(nearest)] for title, nearest in run.evidence.get("neighbours", ())]
    caption = "Items that the same users like and dislike, nearest first."
    return Section("Neighbours", [Table(["Item", "Nearest"], rows, caption, left=2)] if rows else [])

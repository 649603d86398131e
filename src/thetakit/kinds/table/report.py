"""The sections of a table run's report."""

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from thetakit.core.errors import listing
from thetakit.core.wording import metric_title, metric_value
from thetakit.data.columns import label_text
from thetakit.data.schema import Schema
from thetakit.evaluation.decision_regions import Regions
from thetakit.kinds.table import effect_charts
from thetakit.kinds.table.effects import scale_of_link
from thetakit.kinds.table.record import SavedTableRun
from thetakit.linear.families import as_family
from thetakit.report import classification, curves, network, training
from thetakit.report.blocks import Block, Chart, Section, Table, Text
from thetakit.report.charts import BLUE, GREY, ORANGE, chart, name_ticks, new_axes
from thetakit.report.errors import prediction_intervals
from thetakit.report.phrases import telling_phrases
from thetakit.report.wording import distinct

_MOST_DRAWN = 25
_MOST_LISTED = 300
_MOST_COLOURS = 9


def sections(run: SavedTableRun) -> list[Section]:
    record, test = run.record, run.samples.test
    return [
        _latest(run),
        _coefficients(run),
        effect_charts.effects(run),
        telling_phrases(run.state, _score_of(run)),
        effect_charts.rates(run),
        _fit(run),
        prediction_intervals(record.scores, test),
        _regions(run),
        classification.confusion(test),
        classification.per_class(record.scores),
        curves.ranking(record.scores, test),
        curves.false_alarms(run),
        curves.confidence(record.scores, test),
        _tuning(run),
        network.gradients(run.state),
        training.model_choice(record),
        _columns(record.details.schema),
        training.details(record),
    ]


def _score_of(run: SavedTableRun) -> str:
    if run.record.task == "classification":
        return "the log odds of the class"
    family = run.state.get("family_")
    return scale_of_link(as_family(**family).link_name if family else "identity", run.record.details.schema.target.name)


def _latest(run: SavedTableRun) -> Section:
    latest, scores = run.record.latest, run.record.scores
    if latest is None or scores is None:
        return Section("On the latest rows", [])
    rows = [
        (metric_title(name), metric_value(name, own.value), own.interval_text(name), metric_value(name, usual.value))
        for name, own, usual in ((name, latest.metrics[name], scores.metrics[name]) for name in latest.metrics)
    ]
    table = Table(["Metric", "Latest rows", "95% interval", "Test set"], rows)
    return Section("On the latest rows", [Text(latest.beside(scores)), table])


def _tuning(run: SavedTableRun) -> Section:
    if run.record.model == "gam":
        return effect_charts.steps(run)
    return _penalty(run) if run.artefacts.coefficients else training.learning_curves(run.record)


def _coefficients(run: SavedTableRun) -> Section:
    table = run.artefacts.coefficients
    if not table:
        return Section("Coefficients", [])
    terms, headings = run.record.details.coefficients or (), table.headings
    effects, drawn = table.effects, table.clearest[:_MOST_DRAWN].tolist()
    blocks: list[Block] = [Text(f"Each coefficient is a change in {table.scale}.")]
    if drawn:
        drawn.sort(key=lambda at: effects[at, 0])
        axes = new_axes(
            "Effect of a level, or of one standard deviation of a number", size=(9.6, 1 + 0.23 * len(drawn))
        )
        axes.axvline(0, color=GREY, linewidth=1)
        axes.hlines(range(len(drawn)), effects[drawn, 1], effects[drawn, 2], color=BLUE)
        axes.plot(effects[drawn, 0], range(len(drawn)), "o", color=BLUE, markersize=5)
        names = [" · ".join(str(terms[at][key]) for key in ("class", "term") if key in terms[at]) for at in drawn]
        name_ticks(axes.yaxis, names)
        axes.set_ylim(-0.7, len(drawn) - 0.3)
        which = f"The {len(drawn)} clearest effects" if len(table.clearest) > len(drawn) else "The effects"
        ending = ", with 95% intervals." if np.isfinite(effects[:, 1]).any() else "."
        if run.record.details.correlated:
            ending += " Correlated columns are left out: see below the table."
        blocks.append(chart(axes, "coefficients", which + ending))
    rows = table.rows()
    caption = f"The first {_MOST_LISTED} rows; run.json has the rest." if len(rows) > _MOST_LISTED else ""
    blocks.append(Table(headings, rows[:_MOST_LISTED], caption, left=headings.index("term") + 1))
    return Section("Coefficients", [*blocks, *map(Text, table.remarks)])


def _fit(run: SavedTableRun) -> Section:
    fit = run.artefacts.fit
    if fit is None:
        return Section("Observed and predicted", [])
    sample, event = fit.sample, fit.event
    predicted = f"Predicted chance of {event}" if event else "Predicted"
    residual = "Pearson residual" if fit.pearson else "Observed − predicted"
    # Single rows say nothing where nearly all are 0 or 1.
    singly = not event and np.isin(sample.observed, (0, 1)).mean() < 0.9
    charts: list[Block] = []
    for title, singles, means, errors, slope in (
        ("Observed share" if event else "Observed", sample.observed, fit.means.observed, fit.observed_errors, 1),
        (residual, sample.residual, fit.means.residual, fit.residual_errors, 0),
    ):
        axes, x = new_axes(predicted, title), fit.means.predicted
        if singly:
            axes.plot(sample.predicted, singles, ".", color=BLUE, alpha=0.35, markeredgewidth=0)
        axes.errorbar(x, means, 1.96 * errors, fmt="o", color=ORANGE, markersize=4, linewidth=1)
        if event and slope:
            axes.set_ylim(max(axes.get_ylim()[0], -0.02), min(axes.get_ylim()[1], 1.02))
        axes.axline((x[0], x[0] * slope), slope=slope, color=GREY, linewidth=1)
        charts.append(chart(axes, "observed", "Observed against predicted.") if slope else chart(axes, "residuals"))
    where = "held-out" if run.record.rows.test else "training"
    text = f"On {fit.rows:,} {where} rows. Orange points are the means of equal groups of rows, with 95% intervals"
    if singly:
        text += "; blue points are single rows"
    text += ". A good model keeps them near the grey line."
    return Section("Observed and predicted", [Text(text), *charts])


def _regions(run: SavedTableRun) -> Section:
    regions = run.artefacts.regions
    if not regions:
        return Section("Decision regions", [])
    names, shifts = list(regions.importance)[::-1], list(regions.importance.values())[::-1]
    axes = new_axes("Mean change in probability when shuffled", size=(4.8, 4))
    axes.barh(range(len(names)), shifts, color=BLUE, height=0.6)
    name_ticks(axes.yaxis, names)
    importance = chart(axes, "importance", "How much the model relies on each column.")
    if len(regions.classes) > _MOST_COLOURS:
        # A map would give one colour to several classes.
        return Section("Importance", [importance])
    return Section("Decision regions", [_region_chart(regions), importance])


def _region_chart(regions: Regions) -> Chart:
    features, decided, classes = regions.axes, regions.decided, regions.classes
    across, up, *_ = *(feature.name for feature in features), ""
    axes, rng = new_axes(across, up, size=(4.8, 4)), np.random.default_rng(0)
    colours = np.array([to_rgb(f"C{at}") for at in range(len(classes))])
    extent, points = [], []
    for feature, axis in zip(features, (axes.xaxis, axes.yaxis), strict=False):
        values, where = feature.values, feature.points
        if feature.discrete:
            name_ticks(axis, ["no", "yes"] if feature.kind == "boolean" else map(label_text, values))
            extent += [-0.5, len(values) - 0.5]
            points.append(where + rng.uniform(-0.3, 0.3, len(where)))
        else:
            if feature.kind == "date":
                axis.set_major_locator(MaxNLocator(4))
                axis.set_major_formatter(lambda days, _: str(np.datetime64(int(days), "D")))
            extent += [values[0], values[-1]]
            points.append(where)
    if len(features) == 1:
        extent, points = [*extent, 0, 1], [*points, rng.uniform(0.1, 0.9, len(points[0]))]
        axes.set_yticks([])
    depth = 0.12 + 0.35 * np.clip((regions.confidence - 1 / len(classes)) / (1 - 1 / len(classes)), 0, 1)
    left, right, bottom, top = extent
    axes.imshow(
        np.dstack([colours[decided], depth]),
        extent=(left, right, bottom, top),
        origin="lower",
        aspect="auto",
        interpolation="none",
    )
    known = regions.truth >= 0
    axes.scatter(
        points[0][known],
        points[1][known],
        12 if len(known) > 150 else 28,
        colours[regions.truth[known]],
        edgecolors="white",
        linewidths=0.3,
    )
    axes.set(xlim=extent[:2], ylim=extent[2:])
    axes.grid(False)
    for name, colour in zip(classes, colours, strict=True):
        axes.plot([], [], "o", color=colour, label=name)
    caption = "The background is the decision with every other feature at its typical value, deeper where surer."
    return chart(axes, "decision_regions", f"{caption} Points are rows, coloured by their true class.")


def _penalty(run: SavedTableRun) -> Section:
    trials, alpha = run.state.get("tuning_"), run.state["alpha_"]
    if not trials or not trials["alpha"]:
        return Section("Choosing the penalty", [])
    axes = new_axes("alpha", "Held-out deviance a row")
    axes.semilogx(trials["alpha"], trials["deviance"], "o-", markersize=4)
    if alpha:
        axes.axvline(alpha, color=GREY, linestyle=":")
    chosen = f"alpha {alpha:.3g} was chosen" if alpha else "No penalty is used"
    return Section("Choosing the penalty", [chart(axes, "penalty", f"{chosen}. Only training rows took part.")])


def _columns(schema: Schema) -> Section:
    rows = [(name, "not an input", why) for name, why in schema.ignored.items()]
    for column in (schema.target, *schema.features):
        kind = f"{column.kind} (the target)" if column is schema.target else column.kind
        rows.append((column.name, kind, listing(distinct(column.levels), most=5)))
    place = {name: at for at, name in enumerate(schema.columns)}
    rows.sort(key=lambda row: place.get(row[0], 0))
    return Section("Columns", [Table(["Column", "Read as", ""], rows[:_MOST_LISTED], left=3)])

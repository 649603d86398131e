"""The report's sections on the effects of an additive model, and on actual against expected rates."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator

from thetakit.evaluation.rates import ActualAndExpected
from thetakit.kinds.table.effects import describe_correlated, overview
from thetakit.kinds.table.record import EffectTable, SavedTableRun
from thetakit.linear.effects import Axis, Effect, Knots, Levels, by_strength
from thetakit.linear.summary import readable
from thetakit.report.blocks import Block, Chart, Section, Table, Text
from thetakit.report.charts import BLUE, GREY, HALF, ORANGE, THIRD, chart, colour_scale, name_ticks, new_axes

_MOST_MAIN_EFFECTS, _MOST_PAIRS = 24, 6
_MOST_LEVELS, _MOST_CLASSES = 24, 6
_MOST_CELLS = 33
_REACH = 1.96


def effects(run: SavedTableRun) -> Section:
    table = run.artefacts.effects
    if run.record.model != "gam" or table is None:
        return Section("Effects", [])
    terms = map(Effect.from_state, [*run.state["joint_effects_"], *run.state["effects_"]])
    fitted = [effect for effect in by_strength(terms) if not effect.part_of]
    if not fitted:
        return Section("Effects", [Text("No column showed any effect, so every row gets the same prediction.")])
    classes = [str(name) for name in run.state.get("classes_", ())]
    mains, pairs = ([effect for effect in fitted if len(effect.axes) == count] for count in (1, 2))
    how = "Effects are relativities: they multiply" if table.multiplies else f"Effects add to {table.scale},"
    if table.multiplies:
        how += " the prediction,"
    caveat = "A band ignores that the terms were chosen from the same rows"
    blocks: list[Block] = [
        Text(
            f"{how} and are measured from the average row. The strongest come first, with 95% bands; grey bars show "
            f"where the training rows lie. {caveat}, so it is somewhat narrow. effects.csv has every figure."
        ),
        *(Text(describe_correlated(group)) for group in run.record.details.correlated[:_MOST_MAIN_EFFECTS]),
        *(_main_effect(effect, table, classes) for effect in mains[:_MOST_MAIN_EFFECTS]),
    ]
    if pairs:
        blocks.append(
            Text("A pair is what two columns do together, beyond their own effects. Blank cells had no rows.")
        )
        blocks += [_pair(effect, mains, table, classes) for effect in pairs[:_MOST_PAIRS]]
    headings, rows, count = overview(table)
    caption = f"The {len(rows)} strongest of {count} terms." if count > len(rows) else ""
    return Section("Effects", [*blocks, Table(headings, rows, caption)])


def steps(run: SavedTableRun) -> Section:
    trials = run.state["tuning_"]
    if not trials:
        return Section("Choosing the terms", [])
    rows = [
        (step.capitalize(), readable(deviance, 4), "kept" if kept else "not kept")
        for step, deviance, kept in zip(trials["step"], trials["deviance"], trials["kept"], strict=True)
    ]
    text = (
        "The model grew in steps. Each was tried on rows held out from the training data, and kept if it helped enough."
    )
    return Section("Choosing the terms", [Text(text), Table(["Step", "Held-out deviance a row", ""], rows)])


def rates(run: SavedTableRun) -> Section:
    lift, factors = run.artefacts.lift, run.artefacts.by_factor
    if lift is None:
        return Section("Actual against expected", [])
    schema = run.record.details.schema
    exposure = schema.roles.get("exposure")
    rate = schema.target.name + (f" per {exposure}" if exposure else "")
    where = "held-out" if run.record.rows.test else "training"
    text = (
        f"On the {where} rows. Orange points are what happened, with 95% intervals, and blue is what the model "
        f"expected. Grey bars show the {'exposure' if exposure else 'number of rows'}."
    )
    axes = _actual_and_expected(lift, "Tenths, from the lowest predicted rate to the highest", rate, HALF)
    blocks: list[Block] = [
        Text(text),
        chart(axes, "lift", "The lift chart: a steeper line tells the risks apart better."),
    ]
    if factors:
        blocks.append(Text("By factor. Points that stray from the blue show where the model is too high or too low."))
        blocks += [chart(_actual_and_expected(each, each.name, rate, THIRD), f"rate:{each.name}") for each in factors]
    return Section("Actual against expected", blocks)


def _actual_and_expected(sums: ActualAndExpected, xlabel: str, ylabel: str, size: tuple[float, float]) -> Axes:
    axes, places = new_axes(xlabel, ylabel, size), np.arange(len(sums.labels))
    axes.plot(places, sums.expected, "_-", color=BLUE, linewidth=1.2, markersize=8)
    reach = _REACH * sums.errors
    axes.errorbar(
        places, sums.actual, [np.minimum(reach, sums.actual), reach], fmt="o", color=ORANGE, markersize=3, linewidth=1
    )
    axes.set_ylim(bottom=0)
    _density(axes, places - 0.4, places + 0.4, sums.exposure)
    name_ticks(axes.xaxis, sums.labels)
    return axes


def _main_effect(effect: Effect, table: EffectTable, classes: list[str]) -> Chart:
    axis, axes = effect.axes[0], new_axes(_title(effect.axes[0]), size=THIRD)
    outputs = np.sort(np.argsort(-(np.square(effect.totals) @ effect.rows), kind="stable")[:_MOST_CLASSES])
    totals, margins = (-1 if table.flipped else 1) * effect.totals[outputs], _REACH * effect.errors[outputs]
    lines = [(total, total - margin, total + margin) for total, margin in zip(totals, margins, strict=False)]
    if table.multiplies:
        lines = [(np.exp(total), np.exp(low), np.exp(high)) for total, low, high in lines]
    axes.axhline(int(table.multiplies), color=GREY, linewidth=0.8)
    caption = ""
    if isinstance(axis, Knots) and len(axis.knots) > 2 and axis.variable.form != "weekday":
        if hidden := _draw_curve(axes, axis, lines, effect.rows[:-1]):
            caption = f"Not drawn: {hidden:,} outlying row(s)."
        if effect.rows[-1]:
            sizes = ", ".join(readable(line[0][-1], 3) for line in lines)
            caption += f" Where it is missing ({effect.rows[-1]:,} rows): {sizes}."
    else:
        cells = _commonest(effect.rows)
        if isinstance(axis, Levels):
            cells = cells[np.argsort(totals[0, cells], kind="stable")]
        places, labels = np.arange(len(cells)), axis.labels()
        for at, (total, low, high) in enumerate(lines):
            shifted, colour = places + 0.5 * ((at + 0.5) / len(lines) - 0.5), _colour(at, len(lines))
            axes.vlines(shifted, low[cells], high[cells], color=colour, linewidth=1)
            axes.plot(shifted, total[cells], "o", color=colour, markersize=3.5)
        _density(axes, places - 0.4, places + 0.4, effect.rows[cells])
        name_ticks(axes.xaxis, [labels[cell] for cell in cells])
        if len(cells) < np.count_nonzero(effect.rows):
            caption = f"The {len(cells)} commonest of {np.count_nonzero(effect.rows):,} levels."
    if len(lines) > 1:
        for line, output in zip(axes.get_lines()[1:], outputs, strict=False):
            line.set_label(classes[output])
    if len(outputs) < len(effect.totals):
        caption += f" The {len(outputs)} classes that it affects most."
    return chart(axes, f"effect:{effect.name}", caption.strip())


def _draw_curve(axes: Axes, axis: Knots, lines: Sequence[tuple[np.ndarray, ...]], counts: np.ndarray) -> int:
    """Returns the number of rows that lie beyond what is drawn."""
    x = axis.variable.in_own_units(axis.knots)
    shares = np.cumsum(counts) / counts.sum()
    # A few far values would squeeze all the others into a corner.
    first, last = np.searchsorted(shares, [0.002, 0.998])
    shown = slice(first, last + 1) if last > first + 1 and np.ptp(x) > 2 * (x[last] - x[first]) else slice(len(x))
    hidden = int(counts.sum() - counts[shown].sum())
    x, counts = x[shown], counts[shown]
    for at, (total, low, high) in enumerate(lines):
        colour = _colour(at, len(lines))
        axes.fill_between(x, low[shown], high[shown], color=colour, alpha=0.2, linewidth=0)
        axes.plot(x, total[shown], color=colour, linewidth=1.3 if len(x) < 300 else 0.7)
    # Where there are hardly any rows, the band can be so wide that the curve would look flat. It may run off there.
    usual = slice(first, last + 1)
    seen = np.concatenate([part for total, low, high in lines for part in (total[shown], low[usual], high[usual])])
    bottom, top = axes.get_ylim()
    if 0 < (span := np.ptp(seen)) < (top - bottom) / 2:
        axes.set_ylim(seen.min() - 0.1 * span, seen.max() + 0.1 * span)
    if len(x) <= 40:
        half = 0.4 * max(np.diff(x).min(), np.ptp(x) / 80)
        _density(axes, x - half, x + half, counts)
    else:
        heights, edges = np.histogram(x, 30, weights=counts)
        _density(axes, edges[:-1], edges[1:], heights)
    if axis.variable.form == "date":
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.xaxis.set_major_formatter(lambda value, _: axis.variable.label(round(value)))
    return hidden


def _pair(effect: Effect, mains: list[Effect], table: EffectTable, classes: list[str]) -> Chart:
    shape = [axis.size for axis in effect.axes]
    output = int(np.argmax(np.square(effect.values) @ effect.rows))
    values, rows = effect.values[output].reshape(shape), effect.rows.reshape(shape)
    across = _ordered(effect.axes[0], _commonest(rows.sum(axis=1), _MOST_CELLS), mains)
    up = _ordered(effect.axes[1], _commonest(rows.sum(axis=0), _MOST_CELLS), mains)
    values = np.ma.masked_where(rows == 0, -values if table.flipped else values)[np.ix_(across, up)]
    axes = new_axes(_title(effect.axes[0]), _title(effect.axes[1]))
    reach = float(np.quantile(np.abs(values.compressed()), 0.99)) or 1.0
    image = axes.imshow(
        values.T, cmap="RdBu_r", norm=CenteredNorm(0, reach), origin="lower", aspect="auto", interpolation="none"
    )
    colour_scale(image, math.exp if table.multiplies else float)
    for axis, cells, own in zip((axes.xaxis, axes.yaxis), (across, up), effect.axes, strict=True):
        labels = [label.removeprefix("from ").replace(" to under ", " to ") for label in own.labels()]
        name_ticks(axis, [labels[cell] for cell in cells])
    axes.grid(False)
    return chart(axes, f"effect:{effect.name}", f"For the class {classes[output]!r}." if len(effect.values) > 1 else "")


def _title(axis: Axis) -> str:
    """A joint effect is laid out along one of its columns."""
    return (
        f"{axis.column}, for {axis.name.strip('()')} jointly"
        if not isinstance(axis, Levels) and axis.variable.title
        else axis.name
    )


def _ordered(axis: Axis, cells: np.ndarray, mains: list[Effect]) -> np.ndarray:
    """Levels in the order of their own effects, which for grades is usually their natural order."""
    own = next((main for main in mains if main.axes[0].name == axis.name), None)
    if not isinstance(axis, Levels) or own is None:
        return cells
    effect_of = dict(zip(own.axes[0].labels(), own.totals[0], strict=True))
    return cells[np.argsort([effect_of.get(axis.labels()[cell], np.inf) for cell in cells], kind="stable")]


def _commonest(counts: np.ndarray, most: int = _MOST_LEVELS) -> np.ndarray:
    """In their own order."""
    return np.sort(np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))])


def _colour(at: int, count: int) -> str:
    return BLUE if count == 1 else f"C{at}"


def _density(axes: Axes, lefts: np.ndarray, rights: np.ndarray, heights: np.ndarray) -> None:
    """Bars along the bottom fifth, drawn as one shape."""
    x = np.column_stack([lefts, lefts, rights, rights]).ravel()
    tops = np.outer(0.2 * heights / heights.max(), [0, 1, 1, 0]).ravel()
    limits = axes.get_ylim()
    axes.fill_between(x, tops, transform=axes.get_xaxis_transform(), color=GREY, alpha=0.25, linewidth=0, zorder=0)
    axes.set_ylim(limits)

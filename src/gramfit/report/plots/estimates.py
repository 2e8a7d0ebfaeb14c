"""Coefficients with their intervals, and the correlation matrix. Neither needs the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gramfit.design.names import Names
from gramfit.inference.quadratic import Quadratic
from gramfit.inference.statistics import Statistics
from gramfit.report.plots import canvas
from gramfit.report.plots.canvas import BLUE, GREY, Axes, Figure, plt, short
from gramfit.report.plots.subject import Subject, highest
from gramfit.sources.arguments import as_names
from gramfit.support.array_types import Floats
from gramfit.support.spelling import level_name
from gramfit.support.tables import number, percent, width

MAX_BARS = 40
MAX_TERM_PANELS = 6
MAX_PATH_TICKS = 15
MAX_CORRELATED, MAX_PRINTED = 30, 16


def draw_coefficients(subject: Subject, ax: Any) -> Figure:
    model = subject.fit
    intervals = (
        "" if model.record.penalty else f"bars: {percent(subject.level)} confidence intervals"
    )
    chosen = _chosen(subject)
    if subject.key_names:
        return _draw_by_group(subject, ax, intervals, chosen or range(len(model.terms)))
    design = subject.design
    paths = [
        list(range(design.intercept + span.start, design.intercept + span.stop))
        for term, span in zip(design.terms, design.spans, strict=True)
        if len(term.categories) == 1
    ]
    if chosen and chosen in paths:
        return _draw_path(subject, ax, intervals, chosen)
    # The intercept is in other units than the slopes, and would often dwarf them.
    offered = chosen or list(
        range(subject.design.intercept and len(model.terms) > 1, len(model.terms))
    )
    estimates, names = _estimates(subject, model)[offered], [model.terms[at] for at in offered]
    strength = np.abs(model.coef if model.record.penalty else model.tvalues)
    shown = highest(subject.of_response(strength)[offered], MAX_BARS)
    caption = [intervals]
    if len(shown) < len(names):
        caption.append(f"the {len(shown)} strongest of {len(names):,} terms")
    widest = max(width(short(names[at])) for at in shown)
    [ax] = canvas.panels(ax, 1, (7.8 + 0.08 * widest, _height(len(shown))))
    _bars(ax, [names[at] for at in shown], estimates[shown])
    margin = ax.secondary_yaxis("right")
    canvas.set_names(margin.yaxis, [_in_words(*row) for row in estimates[shown]], color=GREY)
    margin.tick_params(length=0)
    margin.spines[:].set_visible(False)
    x_name = f"Change in {short(subject.y_name, 28)} for one unit of the term"
    canvas.label(ax, "Coefficients", caption, x=x_name)
    return canvas.figure_of(ax)


def _chosen(subject: Subject) -> list[int]:
    """The coefficients that `terms` names, by their own names or their terms'."""
    if subject.terms is None:
        return []
    design = subject.design
    positions = {name: [at] for at, name in enumerate(design.names)}
    for term, span in zip(design.terms, design.spans, strict=True):
        positions[term.name] = list(
            range(design.intercept + span.start, design.intercept + span.stop)
        )
    names = Names(list(positions), "term")
    asked = [names.names[names.find(str(name))] for name in as_names(subject.terms, "terms")]
    return list(dict.fromkeys(at for name in asked for at in positions[name]))


def _draw_path(subject: Subject, ax: Any, intervals: str, chosen: list[int]) -> Figure:
    """One term's coefficients along the levels of its category. The reference has none: it is 0."""
    design = subject.design
    columns = [design.columns[at - design.intercept] for at in chosen]
    [name] = columns[0].term.categories
    levels, cells = design.levels[name], [column.cell[0] for column in columns]
    estimates = np.zeros((len(levels), 3))
    estimates[cells] = _estimates(subject, subject.fit)[chosen]
    is_numeric = all(type(level) in (int, float) for level in levels)
    places = np.array(levels) if is_numeric else np.arange(len(levels))
    [ax] = canvas.panels(ax)
    ax.axhline(0, color=GREY, linewidth=1, linestyle=":")
    ax.vlines(places[cells], *estimates[cells, 1:].T, color=BLUE, linewidth=2)
    ax.plot(places, estimates[:, 0], "o-", color=BLUE, linewidth=1)
    caption = [intervals]
    for base in set(range(len(levels))).difference(cells):
        ax.plot(places[base], 0, "o", color=BLUE, markerfacecolor="white")
        caption.append(f"measured from {short(name, 20)} = {short(level_name(levels[base]), 20)}")
    step = -(-len(levels) // MAX_PATH_TICKS)
    labels = [short(level_name(level), 20) for level in levels[::step]]
    slant = {"rotation": 45, "ha": "right"} if max(map(width, labels)) > 4 else {}
    ax.set_xticks(places[::step], labels, **slant, **canvas.as_text("".join(labels)))
    y_name = f"Change in {short(subject.y_name, 28)}"
    canvas.label(ax, short(columns[0].term.name), caption, x=short(name), y=y_name)
    return canvas.figure_of(ax)


def _draw_by_group(subject: Subject, ax: Any, intervals: str, chosen: Sequence[int]) -> Figure:
    """A panel for each term, with a bar for each group."""
    series = subject.largest_groups(MAX_BARS)
    terms = [subject.fit.terms[at] for at in chosen]
    estimates = np.array([_estimates(subject, model)[chosen] for model, _ in series])
    shown = terms[:MAX_TERM_PANELS]
    axes = canvas.panels(ax, len(shown), (4.8, _height(len(series))))
    caption = [intervals, subject.omitted(len(series))]
    caption += [f"the first {len(shown)} of {len(terms):,} terms"] * (len(shown) < len(terms))
    for at, panel in enumerate(axes):
        _bars(panel, [short(one.label, 20) for one in series], estimates[:, at])
        by = short(", ".join(subject.key_names), 20)
        canvas.label(panel, short(terms[at], 30), caption, x="Coefficient", y=by)
    return canvas.figure_of(axes[0])


def _estimates(subject: Subject, model: Statistics) -> Floats:
    """For each term: the coefficient, and its lower and upper limit."""
    coef, limits = map(subject.of_response, (model.coef, model.conf_int(subject.level)))
    return np.column_stack([coef, limits])


def _bars(ax: Axes, names: list[str], estimates: Floats) -> None:
    places, (coef, lower, upper) = np.arange(len(names)), estimates.T
    ax.axvline(0, color=GREY, linewidth=1, linestyle=":")
    ax.hlines(places, lower, upper, color=BLUE, linewidth=2)
    ax.plot(coef, places, "o", color=BLUE)
    canvas.set_names(ax.yaxis, [short(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    ax.locator_params(axis="x", nbins=5)


def _in_words(coef: float, lower: float, upper: float) -> str:
    if np.isnan(coef):
        return "aliased"
    limits = "" if np.isnan(lower) else f"  [{number(lower, 3)}, {number(upper, 3)}]"
    return canvas.minus(number(coef, 4) + limits)


def _height(n_bars: int) -> float:
    return 1.7 + 0.26 * max(n_bars, 3)


def draw_correlation(subject: Subject, ax: Any) -> Figure:
    names = [short(column.name, 30) for column in subject.design.columns]
    names.append(short(subject.y_name, 30))
    n_shown = min(len(names), MAX_CORRELATED)
    side = 1.6 + min(0.5 * max(n_shown, 5), 7.5) + 0.07 * max(map(width, names))
    axes = canvas.panels(ax, len(subject.series), (side + 0.9, side))
    for panel, series in zip(axes, subject.series, strict=True):
        moments = Quadratic.of(series.model.record, subject.response, with_aliased=True)
        varies = moments.norm > 0
        corr = np.where(np.outer(varies, varies), moments.corr, np.nan)
        shown = np.append(highest(np.abs(corr[-1, :-1]), n_shown - 1), len(names) - 1)
        _heat_map(panel, [names[at] for at in shown], corr[np.ix_(shown, shown)])
        caption = [f"{series.model.n:,} rows", subject.omitted(len(axes))]
        if n_shown < len(names):
            caption.append(f"the {n_shown - 1} of {len(names) - 1:,} terms nearest to the response")
        title = f"Correlations: {short(series.label, 24)}" if series.key else "Correlations"
        canvas.label(panel, title, caption)
    return canvas.figure_of(axes[0])


def _heat_map(ax: Axes, names: list[str], corr: Floats) -> None:
    colours = plt.get_cmap("RdBu_r").with_extremes(bad="0.75")
    image = ax.imshow(corr, cmap=colours, vmin=-1, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Correlation", shrink=0.8)
    canvas.set_names(ax.xaxis, names, rotation=45, ha="right", rotation_mode="anchor")
    canvas.set_names(ax.yaxis, names)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(corr if len(names) <= MAX_PRINTED else []):
        text = "" if np.isnan(value) else canvas.minus(f"{value:z.2f}")
        colour = "white" if abs(value) > 0.6 else "black"
        ax.text(column, row, text, ha="center", va="center", color=colour, size="small")

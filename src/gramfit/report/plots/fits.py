"""The points with their line or plane, and the mean of y beside the line."""

import warnings
from typing import Any

import numpy as np

from gramfit.errors import GramfitError, GramfitWarning
from gramfit.inference.prediction import predict
from gramfit.inference.quadratic import Quadratic
from gramfit.inference.statistics import Statistics
from gramfit.report.plots import canvas
from gramfit.report.plots.canvas import COLOURS, GREY, VERMILION, Axes, Figure, plt, short
from gramfit.report.plots.sampling import Means, Sample
from gramfit.report.plots.subject import Subject
from gramfit.support.array_types import Floats
from gramfit.support.tables import number, percent, signed_sum, width

MAX_TITLE_WIDTH = 64
MAX_LINES = 200


def draw_fit(subject: Subject, ax: Any) -> Figure:
    if curves := subject.along_one_variable():
        return _draw_curves(curves, ax)
    is_numeric_model = not (
        subject.design.categories or subject.design.by or subject.design.absorbed
    )
    if is_numeric_model and len(subject.variables) == 2 and not subject.fit.aliased:
        return _draw_plane(subject, ax)
    return _draw_observed(subject, ax)


def draw_means(subject: Subject, ax: Any) -> Figure:
    curves = subject.along_one_variable()
    subject = curves or subject
    means = Means(subject, "x0" if curves else "fitted")
    [ax] = canvas.panels(ax)
    most = max(bins["count"].max() for bins in means.points.values())
    for at, bins in means.points.items():
        style = canvas.dots(1, at) | {"s": 14 + 86 * bins["count"] / most, "zorder": 3}
        ax.scatter(bins["x"], bins["y"], **style)
        if curves:
            _curve(ax, subject, at, bins["x"], band=False)
    y_name = short(subject.y_name)
    x_name = short(subject.variables[0]) if curves else f"Fitted {y_name}"
    if not curves:
        _diagonal(ax)
    elif subject.is_date(subject.variables[0]):
        _as_dates(ax)
    where = "in bins of about equal count" if means.binned else "at each value"
    caption = [
        f"all {means.n_rows:,} rows, averaged {where}",
        "a larger dot holds more rows",
        subject.omitted(len(subject.series)),
    ]
    canvas.label(ax, "The fit estimates the mean, E[Y|X]", caption, x=x_name, y=f"Mean {y_name}")
    line = plt.Line2D([], [], color=VERMILION if curves else GREY)
    entries = [(canvas.swatch(0), "Mean of the rows"), (line, "Fit")]
    _legend(ax, subject, list(means.points), entries, lines=bool(curves))
    return canvas.figure_of(ax)


def _draw_curves(subject: Subject, ax: Any) -> Figure:
    sample = Sample(subject)
    [ax] = canvas.panels(ax, 1, canvas.SIZE if len(sample.points) < 5 else (7.5, 6.5))
    banded = False
    for at, points in sample.points.items():
        ax.scatter(points["x0"], points["y"], **canvas.dots(sample.n_shown, at))
        line, band = _curve(ax, subject, at, points["x0"], band=True)
        banded |= band is not None
    [variable] = subject.variables
    if subject.is_date(variable):
        _as_dates(ax)
    bands = f"{percent(subject.level)} confidence band"
    caption = [sample.caption, subject.omitted(len(subject.series)), _other_lines(ax, subject)]
    caption += ["dates count as days since 1970"] * subject.is_date(variable)
    caption += [f"shaded: {bands}s"] if banded and subject.key_names else [_r2(sample)]
    canvas.label(ax, _title(subject), caption, x=short(variable), y=short(subject.y_name))
    entries = [(canvas.swatch(0), "Observed"), (line, "Fit"), *[(band, bands)] * banded]
    _legend(ax, subject, list(sample.points), entries, lines=True)
    return canvas.figure_of(ax)


def _curve(ax: Axes, subject: Subject, at: int, x: Floats, band: bool) -> tuple[Any, Any]:
    """Draw one series' fit over the range of x. Gives the line, and the band if it has one."""
    model, key = subject.series[at]
    grid = np.linspace(x.min(), x.max(), 200)
    data = {name: [value] * len(grid) for name, value in key.items()} | {subject.variables[0]: grid}
    colour = COLOURS[at] if key else VERMILION
    fit = _predicted(subject, model, data)
    [line] = ax.plot(grid, fit, color=colour, linewidth=2, zorder=2.5)
    if not band or model.record.penalty or not model.df_resid:
        return line, None
    limits = _predicted(subject, model, data, "confidence")
    return line, ax.fill_between(grid, *limits.T[1:], color=colour, alpha=0.2, lw=0, zorder=0.5)


def _other_lines(ax: Axes, subject: Subject) -> str:
    """Groups without a colour get a grey line, from their moments. Gives words for the caption."""
    if subject.n_fits <= len(subject.series) or not subject.design.is_plain:
        return ""
    coloured = [series.key for series in subject.series]
    others = [model for model, key in subject.largest_groups(MAX_LINES) if key not in coloured]
    for model in others:
        moments = Quadratic.of(model.record, subject.response, with_aliased=True)
        x = moments.mean[0] + moments.std[0] * np.array([-1, 1])
        y = _predicted(subject, model, {subject.variables[0]: x})
        ax.plot(x, y, color="0.65", linewidth=0.8, zorder=0.4)
    return f"grey: the lines of {len(others):,} more"


def _draw_plane(subject: Subject, ax: Any) -> Figure:
    if ax is not None and getattr(ax, "name", None) != "3d":
        raise GramfitError('a plane needs axes made with projection="3d"')
    sample = Sample(subject)
    [points] = sample.points.values()
    grid = np.meshgrid(*(np.linspace(points[x].min(), points[x].max(), 13) for x in ("x0", "x1")))
    data = {name: values.ravel() for name, values in zip(subject.variables, grid, strict=True)}
    heights = _predicted(subject, subject.fit, data).reshape(grid[0].shape)

    ax = ax or canvas.new_figure((7.5, 7)).add_subplot(projection="3d")
    ax.computed_zorder = False  # so that the plane lies between the points under and over it
    above = points["y"] > points["fitted"]
    for side, zorder, colour in ((~above, 1, COLOURS[5]), (above, 3, COLOURS[0])):
        style = canvas.dots(sample.n_shown)
        style.update(color=colour, depthshade=False, alpha=max(style["alpha"], 0.55))
        ax.scatter(*(points[name][side] for name in ("x0", "x1", "y")), zorder=zorder, **style)
    mesh = {"edgecolor": (VERMILION, 0.7), "linewidth": 0.5, "shade": False, "zorder": 2}
    ax.plot_surface(*grid, heights, color=(COLOURS[4], 0.25), **mesh)
    ax.view_init(elev=20, azim=_facing(heights))
    names = [short(x) + " (days since 1970)" * subject.is_date(x) for x in subject.variables]
    names.append(short(subject.y_name))
    canvas.label_3d(ax, _title(subject), [sample.caption, _r2(sample)], *names)
    entries = [(canvas.swatch(0), "Above the fit"), (canvas.swatch(0), "Below the fit")]
    entries[1][0].set_color(COLOURS[5])
    canvas.legend(ax, entries, loc="upper right")
    return canvas.figure_of(ax)


def _facing(heights: Floats) -> float:
    """A direction of view from which the plane rises away and to the side, never edge-on."""
    along_x = np.mean(heights[:, -1] - heights[:, 0])
    along_y = np.mean(heights[-1] - heights[0])
    downhill = np.degrees(np.arctan2(-along_y, -along_x))
    corners = np.array([-150, -120, -60, -30, 30, 60, 120, 150])
    turn = np.abs((corners - downhill + 180) % 360 - 180)
    # About 60° from downhill, and from the front of the box if that is nearly as good.
    return float(corners[np.argmin(np.abs(turn - 60) + 20 * (corners > 0))])


def _draw_observed(subject: Subject, ax: Any) -> Figure:
    sample = Sample(subject)
    [ax] = canvas.panels(ax)
    for at, points in sample.points.items():
        ax.scatter(points["fitted"], points["y"], **canvas.dots(sample.n_shown, at))
    name = short(subject.y_name)
    caption = [sample.caption, subject.omitted(len(subject.series)), _r2(sample)]
    canvas.label(ax, "Observed against fitted", caption, x=f"Fitted {name}", y=f"Observed {name}")
    entries = [(canvas.swatch(0), "Rows"), (_diagonal(ax), "Observed = fitted")]
    _legend(ax, subject, list(sample.points), entries, lines=False)
    return canvas.figure_of(ax)


def _diagonal(ax: Axes) -> Any:
    centre = float(np.mean(ax.get_xlim()))
    return ax.axline((centre, centre), slope=1, color=GREY, linewidth=1.5)


def _legend(ax: Axes, subject: Subject, drawn: list[int], entries: list[Any], lines: bool) -> None:
    """The names of the series that were drawn or, with only one model, these entries."""
    if subject.key_names:
        canvas.series_legend(ax, subject, drawn, lines)
    else:
        canvas.legend(ax, entries)


def _as_dates(ax: Axes) -> None:
    """Dates are read as days since 1970, which is how matplotlib counts them too."""
    from matplotlib.dates import ConciseDateFormatter

    ax.xaxis_date()
    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))


def _title(subject: Subject) -> str:
    """The fitted equation if it is short, and otherwise what is fitted on what."""
    y = short(subject.y_name, 28)
    if not subject.key_names:
        symbols = [""] * subject.design.intercept + [f" × {c.name}" for c in subject.design.columns]
        terms = [
            (value, number(abs(value), 4) + symbol)
            for value, symbol in zip(subject.of_response(subject.fit.coef), symbols, strict=True)
            if not np.isnan(value)
        ]
        equation = f"{y} = {signed_sum(terms)}"
        if terms and width(equation) <= MAX_TITLE_WIDTH:
            return short(equation, MAX_TITLE_WIDTH)
    limit = 28 // len(subject.variables)
    return f"{y} on {' and '.join(short(name, limit) for name in subject.variables)}"


def _r2(sample: Sample) -> str:
    return "" if np.isnan(sample.r2) else canvas.minus(f"R² = {sample.r2:.3f}")


def _predicted(subject: Subject, model: Statistics, data: Any, interval: str | None = None) -> Any:
    record = model.record._replace(design=model.record.design._replace(dates=None))  # as days
    with warnings.catch_warnings():  # a line that the fit does not determine is simply not drawn
        warnings.simplefilter("ignore", GramfitWarning)
        return subject.of_response(predict(record, data, interval, subject.level))

"""The four residual diagnostics, as R draws them for `lm`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.errors import GramfitError
from gramfit.report.plots import canvas
from gramfit.report.plots.canvas import GREY, VERMILION, Axes, Figure, short
from gramfit.report.plots.sampling import Points, Sample, pooled
from gramfit.report.plots.subject import Subject
from gramfit.support.array_types import Floats

# Each panel's title, and the names of its axes.
PANELS = {
    "residuals": ("Residuals against fitted", "Fitted {}", "Residual"),
    "qq": ("Normal Q-Q", "Normal quantile", "Standardised residual"),
    "scale": ("Scale and location", "Fitted {}", "√|standardised residual|"),
    "leverage": ("Residuals against leverage", "Leverage", "Standardised residual"),
}
N_NAMED = 3
ROWS_PER_TREND_BIN, MAX_TREND_BINS = 15, 20
COOKS_CONTOURS = (0.5, 1.0)
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--"}


def draw(names: list[str], subject: Subject, ax: Any) -> Figure:
    if subject.fit.record.penalty and names != ["residuals"]:
        raise GramfitError(
            'a penalised fit has no standardised residuals; draw the kind "residuals"'
        )
    sample = Sample(subject, influence=True)
    axes = canvas.panels(ax, len(names), canvas.SIZE if len(names) == 1 else (5.6, 4.2))
    for name, panel in zip(names, axes, strict=True):
        _draw_panel(panel, name, subject, sample)
    if subject.key_names:
        for panel in axes[-2:]:
            canvas.series_legend(panel, subject, list(sample.points), lines=False)
    return canvas.figure_of(axes[0])


def _draw_panel(ax: Axes, name: str, subject: Subject, sample: Sample) -> None:
    caption = [sample.caption, subject.omitted(len(subject.series))]
    if name == "qq":
        caption[0] = caption[0].removesuffix(", and the most influential")
    ax.locator_params(axis="x", nbins=6)
    drawn = False
    for at, points in sample.points.items():
        x, y = _coordinates(name, points)
        ax.scatter(x, y, **canvas.dots(sample.n_shown, at))
        drawn |= bool(np.isfinite(y).any())
        if not subject.key_names:
            caption.append(_guides(ax, name, subject, points, x, y))
    if not drawn:
        reason = "Undefined: the fit leaves no residual variation"
        ax.text(0.5, 0.5, reason, ha="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
    elif name == "qq":
        ax.axline((0, 0), slope=1, **GUIDE)
    elif name != "scale":
        ax.axhline(0, color=GREY, linewidth=1, linestyle=":")
    title, x_name, y_name = PANELS[name]
    if name == "residuals" and subject.design.weights is not None:
        y_name = "Residual × √weight"
    canvas.label(ax, title, caption, x=x_name.format(short(subject.y_name)), y=y_name)


def _coordinates(name: str, points: Points) -> tuple[Floats, Floats]:
    standardised = points["standardised"]
    if name == "residuals":
        return points["fitted"], points["residual"]
    if name == "scale":
        return points["fitted"], np.sqrt(np.abs(standardised))
    if name == "leverage":
        return points["leverage"], standardised
    from scipy.special import ndtri

    ranked = np.flatnonzero(points["random"] & np.isfinite(standardised))
    quantiles = np.full(len(standardised), np.nan)
    shares = (np.arange(len(ranked)) + 0.5) / max(len(ranked), 1)
    quantiles[ranked[np.argsort(standardised[ranked])]] = ndtri(shares)
    return quantiles, standardised


def _guides(ax: Axes, name: str, subject: Subject, points: Points, x: Floats, y: Floats) -> str:
    """Number the most extreme rows and add the panel's curves. Gives words that explain them."""
    shown = np.isfinite(x) & np.isfinite(y)
    if not shown.any():
        return ""
    ax.margins(0.08)
    words = []
    if name == "leverage":
        words += _cooks_contours(ax, subject.fit.rank)
    elif name != "qq":
        typical = shown & points["random"]
        n_bins = min(int(typical.sum()) // ROWS_PER_TREND_BIN, MAX_TREND_BINS)
        if n_bins >= 3:
            ones = np.ones(typical.sum())
            trend = pooled(n_bins, x[typical], y[typical], weight=ones, count=ones)
            ax.plot(trend["x"], trend["y"], color=VERMILION, linewidth=2)
            words.append("line: local mean")
    extremity = np.where(shown, points["cook"] if name == "leverage" else np.abs(y), 0)
    n_named = min(N_NAMED, np.count_nonzero(extremity > 0))
    _number_rows(ax, x, y, points["row"], np.argsort(-extremity)[:n_named])
    return "; ".join([*words, "rows are numbered from 0"])


def _number_rows(ax: Axes, x: Floats, y: Floats, rows: NDArray[Any], chosen: NDArray[Any]) -> None:
    """Label these points, each towards the centre, unless the label would cover another."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    taken: list[Any] = []
    for at in chosen:
        across, up = (x[at] - left) / (right - left), (y[at] - bottom) / (top - bottom)
        if all(abs(across - a) > 0.2 or abs(up - b) > 0.045 for a, b in taken):
            taken.append((across, up))
            offset, side = ((-5, 0), "right") if across > 0.5 else ((5, 0), "left")
            style: dict[str, Any] = {"va": "center", "size": "small", "textcoords": "offset points"}
            ax.annotate(f"{rows[at]:,}", (x[at], y[at]), offset, ha=side, **style)


def _cooks_contours(ax: Axes, rank: int) -> list[str]:
    (_, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    leverage = np.linspace(0, min(max(right, 0), 1), 201)[1:]
    visible = []
    for distance in COOKS_CONTOURS if right > 0 else ():
        residual = np.sqrt(distance * rank * (1 - leverage) / leverage)
        if residual[-1] < max(top, -bottom):
            ax.plot(leverage, residual, leverage, -residual, **GUIDE)
            visible.append(f"{distance:g}")
    ax.set(xlim=(0, right), ylim=(bottom, top))
    return [f"dashed: Cook's distance {' and '.join(visible)}"] if visible else []

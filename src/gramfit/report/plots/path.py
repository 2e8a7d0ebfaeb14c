"""A path of penalties: the slopes, and the cross-validated error."""

from typing import Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.report.plots import canvas
from gramfit.report.plots.canvas import BLUE, COLOURS, GREY, Figure, short
from gramfit.support.tables import number

GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 1}


def draw_path(path: Any, ax: Any) -> Figure:
    """`path` is a `gramfit.PathFit`."""
    shown = path.alphas > 0
    if not shown.any():
        raise GramfitError("alpha is drawn in logarithms, so the path needs one above zero")
    of_slopes, of_errors = canvas.panels(ax, 2, (5.6, 4.8))
    alphas, record = path.alphas[shown], path.best.record
    slopes = path.slopes[shown] * record.sums.std[:-1]
    names = path.terms[record.design.intercept :]
    order = np.argsort(-np.abs(slopes).max(axis=0), kind="stable")
    named, others = order[: len(COLOURS)], order[len(COLOURS) :]
    if len(others):
        of_slopes.plot(alphas, slopes[:, others], color="#BBBBBB", linewidth=0.7)
    entries = [
        (of_slopes.plot(alphas, slopes[:, at], color=colour)[0], short(names[at], 24))
        for at, colour in zip(named, COLOURS, strict=False)
    ]
    caption = [f"{len(others):,} smaller slopes in grey"] * bool(len(others))
    y_name = "Slope × its column's standard deviation"
    canvas.label(of_slopes, short(path.title, 60), caption, x="alpha", y=y_name)
    if entries:
        canvas.legend(of_slopes, entries)

    mse, stderr = path.cv_mse[shown], path.cv_stderr[shown]
    of_errors.fill_between(alphas, mse - stderr, mse + stderr, color=BLUE, alpha=0.2, linewidth=0)
    of_errors.plot(alphas, mse, color=BLUE)
    caption = [f"{path.fold_mse.shape[1]:,} folds", "band: one standard error"]
    canvas.label(of_errors, "Cross-validated error", caption, x="alpha", y="Mean squared error")
    entries = []
    for name, alpha, style in [("best", path.alpha, "--"), ("1 se", path.alpha_1se, ":")]:
        of_slopes.axvline(alpha, linestyle=style, **GUIDE)
        line = of_errors.axvline(alpha, linestyle=style, **GUIDE)
        entries.append((line, f"{name}: {number(alpha, 3)}"))
    canvas.legend(of_errors, entries)
    for panel in (of_slopes, of_errors):
        panel.set_xscale("log")
    return canvas.figure_of(of_slopes)

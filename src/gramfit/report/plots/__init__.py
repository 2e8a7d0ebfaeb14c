"""Pictures of a fit, drawn with matplotlib.

subject      what is drawn: one model, or a model for each group, and its rows
sampling     one pass over the rows, which keeps a sample or their means
canvas       matplotlib itself; figures, colours, and text that shows users' names as they are
fits         points with their line or plane, and the means of y
residuals    the four diagnostics
estimates    coefficients and correlations
cost         the cost surface, and a descent on it
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from gramfit.errors import GramfitError
from gramfit.report.plots import cost, estimates, fits, residuals
from gramfit.report.plots.canvas import Figure
from gramfit.report.plots.subject import Subject

KINDS: dict[str, Callable[[Subject, Any], Figure]] = {
    "fit": fits.draw_fit,
    "means": fits.draw_means,
    "diagnostics": partial(residuals.draw, list(residuals.PANELS)),
    **{panel: partial(residuals.draw, [panel]) for panel in residuals.PANELS},
    "coefficients": estimates.draw_coefficients,
    "correlation": estimates.draw_correlation,
    "cost": cost.draw_cost,
}


def draw(subject: Subject, kind: str, ax: Any) -> Figure:
    if not isinstance(kind, str) or kind not in KINDS:
        raise GramfitError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    if subject.terms is not None and kind != "coefficients":
        raise GramfitError('terms applies only to kind="coefficients"')
    if kind not in ("fit", "means", "coefficients"):
        subject.fit.record.require_least_squares(f'kind="{kind}"')
    return KINDS[kind](subject, ax)

"""The cost as a surface over two coefficients, and the path of a descent on it."""

from typing import Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.inference.quadratic import Quadratic
from gramfit.inference.statistics import Statistics
from gramfit.report.plots import canvas
from gramfit.report.plots.canvas import BLUE, GREY, VERMILION, Axes, Figure, mpl, plt, short
from gramfit.report.plots.subject import Subject
from gramfit.support.array_types import Floats
from gramfit.support.tables import number

N_CONTOURS = 9
MAX_DOTS = 60
# A valley with a length of this many widths is drawn as little more than a line.
MAX_NARROWNESS = 20
# Of a descent that runs away, the steps shown: enough to see it leave, with the bowl still in view.
MAX_RUNAWAY_RISE = 30
# From dark at the bottom of the bowl to pale at its rim.
SHADES = mpl.colors.LinearSegmentedColormap.from_list("cost", ["#08457E", "#56A4D9", "#DCECF7"])
STAR: dict[str, Any] = {"marker": "*", "markersize": 15, "linestyle": "", "zorder": 5}
STAR |= {"markerfacecolor": "#F0E442", "markeredgecolor": "black"}


class _Bowl:
    """The cost over intercept and slope, or over the first two slopes with the rest optimal.

    Where x lies far from zero, as years do, the fit at the mean of x stands in for the intercept.
    """

    def __init__(self, model: Statistics, response: int = 0) -> None:
        model.record.require_factor("the picture of the cost")
        solution, intercept = model.record.solution, model.record.design.intercept
        coef = solution.coef[:, response]
        kept = np.flatnonzero(~np.isnan(coef))
        if not len(kept):
            raise GramfitError("there is no cost to draw: every term is aliased")
        self.positions = kept[1:3] if intercept and len(kept) > 2 else kept[:2]
        self.names = [
            "Slope of " * (at >= intercept) + short(model.terms[at], 30)
            for at in self.positions.tolist()
        ]
        self._centre = 0.0
        penalty = model.ridge and model.ridge * np.nansum(coef[intercept:] ** 2)
        self.lowest = (solution.rss[response] + penalty) / model.n
        self.cost_name = "Mean squared error" + " + penalty" * bool(model.ridge)
        self.caption = "the other coefficients are at their best" * (len(kept) > 2)
        # Moving the coefficients by u @ _root raises the cost by |u|².
        unwhiten = solution.unwhiten[self.positions] * np.sqrt(model.n)
        if intercept and len(kept) == 2:
            moments = Quadratic.of(model.record, response)
            if abs(moments.mean[0]) > MAX_NARROWNESS * moments.std[0]:
                self._centre = moments.mean[0]
                self.names[0] = f"Fit at the mean of {short(model.terms[kept[1]], 24)}"
                unwhiten[0, 1:] = 0  # which is independent of the slope
        self.best = self.place(coef)
        self._root: Floats = np.asarray(np.linalg.qr(unwhiten.T, mode="r"))
        # A rise by the whole variance of y, which keeps a slope of zero in view.
        self.reach = np.sqrt(solution.tss[response] / model.n) or 1.0
        if not np.isfinite(self.reach):
            raise GramfitError("the cost is too large for float64; give y in larger units")

    def place(self, coef: Floats) -> Floats:
        """Where coefficients, along the last axis, lie in the picture."""
        points = coef[..., self.positions]
        points[..., 0] += self._centre * points[..., -1]
        return points

    def rise(self, points: Floats) -> Floats:
        """The cost above the minimum, for coefficients along the last axis."""
        return np.square((points - self.best) @ np.linalg.inv(self._root)).sum(axis=-1)

    def ring(self, radii: Floats, n_points: int) -> Floats:
        """For each radius, the closed curve on which the cost is radius² above the minimum."""
        angles = np.linspace(0, 2 * np.pi, n_points)
        circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, : len(self.best)]
        return self.best + radii[:, None, None] * (circle @ self._root)

    @property
    def is_narrow(self) -> bool:
        """Whether the two coefficients can all but stand in for each other."""
        return bool(abs(self._root[0, 1]) > MAX_NARROWNESS * abs(self._root[1, 1]))

    @property
    def valley_falls(self) -> bool:
        """Whether one coefficient falls along the valley as the other rises."""
        return bool((self._root[0, 0] < 0) != (self._root[0, 1] < 0))

    @property
    def minimum(self) -> str:
        where = ", ".join(number(value, 4) for value in self.best)
        return canvas.minus(f"Minimum {number(self.lowest, 4)} at ({where})")


def draw_cost(subject: Subject, ax: Any) -> Figure:
    bowls = [_Bowl(series.model, subject.response) for series in subject.series]
    if not subject.key_names and len(bowls[0].best) == 2:
        if getattr(ax, "name", None) == "3d":
            return _surface(ax, bowls[0])
        if ax is None:
            figure = canvas.new_figure((12.5, 6))
            _surface(figure.add_subplot(1, 2, 1, projection="3d"), bowls[0])
            ax = figure.add_subplot(1, 2, 2)
    axes = canvas.panels(ax, len(bowls), (5.6, 4.8))
    for panel, bowl, series in zip(axes, bowls, subject.series, strict=True):
        title = f"Cost: {short(series.label, 30)}" if series.key else "Contours of the cost"
        star = _contours(panel, bowl, bowl.reach, title, subject.omitted(len(bowls)))
        canvas.legend(panel, [(star, bowl.minimum)])
    return canvas.figure_of(axes[0])


def draw_descent(descent: Any, ax: Any) -> Figure:
    """The picture of a `Descent`."""
    bowl = _Bowl(descent.model)
    axes = canvas.panels(ax, 2 if ax is None else 1, (6, 5.2))
    path, cost = bowl.place(descent.path), descent.cost
    in_view = cost <= MAX_RUNAWAY_RISE * cost[0]
    in_view[:2] = np.isfinite(cost[:2])
    path = path[in_view]
    rise = bowl.rise(path)
    reach = 1.1 * np.sqrt(rise.max()) or bowl.reach
    star = _contours(axes[0], bowl, reach, "The path of gradient descent")
    x, y = path.T if path.shape[1] == 2 else (path[:, 0], bowl.lowest + rise)
    dotted = list(range(min(len(x), MAX_DOTS)))
    [steps] = axes[0].plot(x, y, "o-", color=VERMILION, markersize=4, markevery=dotted, zorder=4)
    [start] = axes[0].plot(x[0], y[0], "s", color="black", zorder=4)
    canvas.legend(axes[0], [(start, "Start"), (steps, "Steps"), (star, "Minimum")])
    if ax is None:
        _history(axes[1], descent)
    return canvas.figure_of(axes[0])


def _history(ax: Axes, descent: Any) -> None:
    cost = descent.cost[np.isfinite(descent.cost)]
    [line] = ax.plot(cost, color=VERMILION, marker="o" * (len(cost) <= MAX_DOTS), markersize=4)
    floor = ax.axhline(descent.model.mse, color=GREY, linestyle="--", linewidth=1)
    if 0 < descent.model.mse < cost.max() / 100:
        ax.set_yscale("log")
    if descent.converged and len(cost) > 200:  # nearly all of the fall is in the first steps
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(left=0)
    else:
        ax.locator_params(axis="x", integer=True)
    caption = [descent.status, f"{descent.n_steps:,} steps of size {number(descent.step, 3)}"]
    canvas.label(ax, "The cost at each step", caption, x="Step", y="Mean squared error")
    canvas.legend(ax, [(line, "Descent"), (floor, f"Minimum, {number(descent.model.mse, 4)}")])


def _contours(ax: Axes, bowl: _Bowl, reach: float, title: str, omitted: str = "") -> Any:
    """The bowl from above, or from the side if it has one coefficient. Gives the minimum's mark.

    The contours are drawn as the ellipses they are, which no grid could do for a narrow valley.
    """
    if len(bowl.best) == 1:
        right, left, _ = bowl.ring(np.array([reach]), 3)[0]
        grid = np.linspace(left, right, 200)
        ax.plot(grid, bowl.lowest + bowl.rise(grid), color=BLUE)
        canvas.label(ax, "The cost", [omitted], x=bowl.names[0], y=bowl.cost_name)
        return ax.plot(bowl.best, bowl.lowest, **STAR)[0]
    radii = np.linspace(0, reach, N_CONTOURS + 1)
    shades = SHADES(np.linspace(0, 1, N_CONTOURS))
    for ring, shade in zip(bowl.ring(radii[:0:-1], 361), shades[::-1], strict=True):
        edge, thickness = (shade, 3) if bowl.is_narrow else ("white", 0.4)
        ax.fill(*ring.T, facecolor=shade, edgecolor=edge, linewidth=thickness)
    steps = np.arange(N_CONTOURS + 1)
    key = plt.cm.ScalarMappable(plt.Normalize(0, N_CONTOURS), mpl.colors.ListedColormap(shades))
    bar = ax.figure.colorbar(key, ax=ax, label=bowl.cost_name)
    bar.set_ticks(steps.tolist(), labels=[number(v, 4) for v in bowl.lowest + radii**2])
    ax.locator_params(nbins=6)
    canvas.label(ax, title, [bowl.caption, omitted], x=bowl.names[0], y=bowl.names[1])
    return ax.plot(*bowl.best, **STAR)[0]


def _surface(ax: Any, bowl: _Bowl) -> Figure:
    radii = np.linspace(0, bowl.reach, 2 * N_CONTOURS + 1)
    x, y = np.moveaxis(bowl.ring(radii, 49), -1, 0)
    height = np.broadcast_to(bowl.lowest + radii[:, None] ** 2, x.shape)
    shades = SHADES(np.broadcast_to(radii[:, None] / bowl.reach, x.shape))
    ax.computed_zorder = False
    ax.plot_surface(x, y, height, facecolors=shades, shade=False, alpha=0.6, linewidth=0.4)
    ax.plot(*bowl.best, bowl.lowest, **STAR)
    # Seen across its valley, and not along it, the bowl is at its widest.
    ax.view_init(elev=25, azim=-125 if bowl.valley_falls else -55)
    canvas.label_3d(ax, "The cost surface", [bowl.caption], *[*bowl.names, bowl.cost_name])
    return canvas.figure_of(ax)

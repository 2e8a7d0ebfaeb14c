"""Gradient descent on the mean squared error, from the moments: a step costs columns²."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import counted
from gramfit.errors import GramfitError, warn
from gramfit.inference.quadratic import Quadratic
from gramfit.inference.tables import Result
from gramfit.support.frozen import json_ready
from gramfit.support.tables import Part, Report, TextTable, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from gramfit.results.model import Model
    from gramfit.support.array_types import Floats


# The default step, as a share of the longest that converges. Below a half it never overshoots.
SAFE_SHARE = 0.4
# A gradient that has grown by this factor will never shrink again.
RUNAWAY = 1e3


class Descent(Result):
    """The course of a gradient descent that started with every coefficient at zero.

    Attributes:
        model: The exact fit, which the descent should reach.
        path: The coefficients before the first step and after each, as rows; in the data's units.
        cost: The mean squared error at each row of `path`.
        step: The step size, on standardised columns.
        step_limit: Any step shorter than this converges.
        status: "converged", "not converged" or "diverged".
    """

    model: Model
    path: Floats
    cost: Floats
    step: float
    step_limit: float
    status: str

    @property
    def terms(self) -> list[str]:
        return self.model.terms

    @property
    def coef(self) -> Floats:
        """Where the descent stopped."""
        return self.path[-1]

    @property
    def n_steps(self) -> int:
        return len(self.path) - 1

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def message(self) -> str:
        """How the descent ended and, if badly, what to do."""
        steps = f"{counted(self.n_steps, 'step')} of size {number(self.step, 4)}"
        if self.converged:
            return f"gradient descent converged in {steps}"
        if self.status == "diverged":
            limit = number(self.step_limit, 4)
            return f"gradient descent diverged within {steps}; give a step below {limit}"
        return (
            f"gradient descent has not converged after {steps}: the cost is still "
            f"{number(self.cost[-1] - self.model.mse, 3)} above its minimum; raise max_steps=, "
            f"or give a step nearer to {number(self.step_limit, 4)}"
        )

    def summary(self) -> Report:
        """Where the descent stopped, beside the exact answer."""
        return Report(*self.parts())

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The path on the cost surface and, unless `ax` is given, the cost at each step."""
        from gramfit.report.plots.cost import draw_descent

        return draw_descent(self, ax)

    def to_dict(self) -> dict[str, Any]:
        names = ("terms", "coef", "status", "n_steps", "step", "step_limit", "path", "cost")
        return {name: json_ready(getattr(self, name)) for name in names}

    def parts(self) -> list[Part]:
        rows = [*zip(self.terms, self.coef, self.model.coef, strict=True)]
        rows.append(("Mean squared error", self.cost[-1], self.model.mse))
        return [self.message.capitalize(), TextTable(["", "Descent", "Exact"], rows)]


def descend(model: Model, step: float | None, max_steps: int, tolerance: float) -> Descent:
    _check(model, step, max_steps, tolerance)
    problem = _Standardised(model)
    curvatures = 2 * np.linalg.eigvalsh(problem.gram)
    limit = float(2 / curvatures[-1])
    step = SAFE_SHARE * limit if step is None else float(step)
    # A gradient this small puts the minimum within `tolerance`, however flat the valley.
    small = tolerance * max(curvatures[0], 0)

    hessian, right_side = 2 * problem.gram, 2 * problem.target
    points, gradient = [np.zeros(len(right_side))], -right_side
    runaway = RUNAWAY * (size := math.sqrt(gradient @ gradient))
    with np.errstate(over="ignore", invalid="ignore"):
        while small < size < runaway and len(points) <= max_steps:
            points.append(points[-1] - step * gradient)
            gradient = hessian @ points[-1] - right_side
            if model.record.design.intercept and abs(gradient[0]) < 1e-15 * abs(right_side[0]):
                gradient[0] = 0  # a large mean of y has been matched to its last digit
            size = math.sqrt(gradient @ gradient)
        path = np.array(points)
        cost, path = problem.cost(path), problem.in_data_units(path)

    status = "converged" if size <= small else "diverged" if step >= limit else "not converged"
    descent = Descent(model=model, path=path, cost=cost, step=step, step_limit=limit, status=status)
    if not descent.converged:
        warn(descent.message)
    return descent


class _Standardised:
    """The fit with every column, and the response, centred and scaled to a mean square of 1.

    The response keeps its mean, for the intercept to find. The gradient at θ is
    2 (gram θ − target).
    """

    def __init__(self, model: Model) -> None:
        self._model, self._first = model, int(model.record.design.intercept)
        moments = Quadratic.of(model.record)
        self._moments = moments = moments if self._first else moments.about_zero()
        self._norms = np.append([math.sqrt(moments.weight)] * self._first, moments.norm[:-1])
        self._y_norm = moments.norm[-1] or math.sqrt(moments.weight)
        self.gram = np.eye(len(self._norms))
        self.gram[self._first :, self._first :] = moments.corr[:-1, :-1]
        mean_y = moments.mean[-1:] * math.sqrt(moments.weight) / self._y_norm
        self.target = np.append(mean_y[: self._first], moments.corr[:-1, -1])
        self._positions = np.append(np.zeros(self._first, int), moments.kept + self._first)

    def cost(self, points: Floats) -> Floats:
        """Measured up from the minimum, because the expanded square would cancel near it."""
        best = self._model.coef[self._positions] * (self._norms / self._y_norm)
        best[: self._first] = self.target[: self._first]
        # A root of `gram`, from the exact fit: `gram` itself cannot resolve a very flat valley.
        root, kept, first = np.eye(len(best)), self._moments.kept, self._first
        root[first:, first:] = self._model.record.solution.triangle[np.ix_(kept, kept)]
        root[first:, first:] /= self._norms[first:]
        excess = np.square((points - best) @ root.T).sum(axis=1)
        return self._model.mse + excess * (self._y_norm**2 / self._model.n)

    def in_data_units(self, points: Floats) -> Floats:
        coef = points * (self._y_norm / self._norms)
        if self._first:
            coef[:, 0] -= coef[:, 1:] @ self._moments.mean[:-1]
        path = np.full((len(points), len(self._model.coef)), np.nan)
        path[:, self._positions] = coef
        return path


def _check(model: Model, step: Any, max_steps: Any, tolerance: Any) -> None:
    if not model.rank:
        raise GramfitError("there is nothing to descend on: every term is aliased")
    for name, value in (("step", 1 if step is None else step), ("tolerance", tolerance)):
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise GramfitError(f"{name} must be a finite number above zero, not {value!r}")
    if not isinstance(max_steps, Integral) or max_steps < 1:
        raise GramfitError(f"max_steps must be a whole number, 1 or more, not {max_steps!r}")

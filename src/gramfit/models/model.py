"""A fitted model and what can be done with it. Each feature loads on first use."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

from gramfit.design.names import counted, listed
from gramfit.errors import GramfitError, warn
from gramfit.estimators.solution import solve
from gramfit.models.figures import NONE_MISSING, Figures
from gramfit.models.remarks import MAX_CONDITION, describe_dropped
from gramfit.support.frozen import json_ready

if TYPE_CHECKING:
    import os

    from matplotlib.figure import Figure

    from gramfit.design import Design
    from gramfit.inference.diagnosis import Diagnosis
    from gramfit.inference.f_tests import Anova, Comparison, FTest
    from gramfit.inference.inflation import Inflation
    from gramfit.report.typeset import Explanation
    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Floats
    from gramfit.support.tables import Report


_REPORTED = (
    *("responses", "terms", "coef", "stderr", "tvalues", "pvalues", "conf_int", "cov"),
    *("intercept", "slopes", "aliased", "reference_levels", "rank", "n", "n_dropped", "missing"),
    *("df_model", "df_resid", "rss", "mse", "sigma", "r2", "adj_r2", "fvalue", "f_pvalue"),
    *("loglik", "aic", "bic", "weights", "ridge", "se", "cluster", "n_clusters", "lags", "notes"),
)


class Model(Figures):
    """A fitted linear model. It holds no rows, cannot be changed, and computes figures on demand.

    With several responses, every figure that depends on the response gains a last axis for them.
    A figure that is not defined is NaN.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self._design, self._sums, self._solution
        return Model, (*parts, self.ridge, self.missing, self._notes, self._sandwich)

    def __repr__(self) -> str:
        responses, columns = listed(self.responses), counted(len(self.terms), "term")
        return f"<Model of {responses}: {columns}, {counted(self.n, 'row')}>"

    def predict(
        self, data: Any, interval: str | None = None, level: float = 0.95, weights: Any = None
    ) -> Floats:
        """The fitted value of each row, or NaN where a value is missing.

        Columns are matched by name, or by position if the data or the model have no names.

        Args:
            data: Anything that `fit` accepts.
            interval: "confidence" for the mean response, or "prediction" for a new observation.
                The result then has the columns fit, lower and upper.
            level: The interval's coverage.
            weights: The precision of each new observation, for a prediction interval: a column's
                name, an array or one number. By default, a weighted model's own column.
        """
        import gramfit.models.prediction  # "from" would add a third to a small call

        return gramfit.models.prediction.predict(self, data, interval, level, weights)

    def anova(self) -> Anova:
        """The sequential (type I) analysis of variance: what each term adds to those before it."""
        from gramfit.inference.f_tests import anova

        return anova(self)

    def test(self, hypothesis: Any, values: Any = None) -> FTest:
        """The F test of a linear hypothesis, with the model's kind of standard error.

        Args:
            hypothesis: Equations in the terms, such as "a = b, c = 0", or a matrix with a row for
                each restriction and a column for each term.
            values: What `matrix @ coef` is tested against; by default, zeros.
        """
        from gramfit.inference.f_tests import linear_test

        return linear_test(self, hypothesis, values)

    def compare(self, other: Model) -> Comparison:
        """The F test between two nested models of the same rows, with the larger one's errors."""
        from gramfit.inference.f_tests import compare

        return compare(self, other)

    def vif(self) -> Inflation:
        """The variance inflation factor of each coefficient, and the GVIF of each term."""
        from gramfit.inference.inflation import inflation

        return inflation(self)

    def diagnose(
        self, data: Any, y: Any = None, *, weights: Any = None, cluster: Any = None
    ) -> Diagnosis:
        """Each row's residual, leverage and influence, with Durbin-Watson and Breusch-Pagan tests.

        Args:
            data: The rows that were fitted.
            y, weights, cluster: Their values, if the data do not hold them, as after `fit(X, y)`.
        """
        from gramfit.inference.diagnosis import diagnose

        return diagnose(self, data, y, weights, cluster)

    def summary(self, level: float = 0.95, *, notes: bool = True) -> Report:
        """The coefficients and the quality of the fit, to print or to show in a notebook."""
        from gramfit.report.summary import summarise

        return summarise(self, level, notes)

    def explain(self) -> Explanation:
        """The derivation of the coefficients in this model's numbers, as text or as LaTeX."""
        from gramfit.report.derivation import explain

        return explain(self)

    def plot(
        self,
        data: Any = None,
        y: Any = None,
        *,
        kind: str = "fit",
        ax: Any = None,
        level: float = 0.95,
        weights: Any = None,
        cluster: Any = None,
        response: str | None = None,
        threads: int | None = None,
    ) -> Figure:
        """Draw the model with matplotlib. Large data are sampled or binned in one pass.

        Args:
            data: The rows to show. "coefficients", "correlation" and "cost" need none.
            y, weights, cluster: Their values, if the data do not hold them, as after `fit(X, y)`.
            kind: "fit", "means", "diagnostics" or one of its panels ("residuals", "qq", "scale",
                "leverage"), "coefficients", "correlation" or "cost".
            ax: Where to draw, in place of a new figure. "diagnostics" takes four axes.
            level: The coverage of bands and intervals.
            response: Which to show, if there are several.
        """
        from gramfit.report.plots import Subject, draw

        given = {"y": y, "weights": weights, "cluster": cluster}
        return draw(Subject.of_model(self, data, given, level, response, threads), kind, ax)

    def to_dict(self) -> dict[str, Any]:
        """Every figure under its attribute's name, ready for strict JSON: None where not finite."""
        values = {name: getattr(self, name) for name in _REPORTED} | {"conf_int": self.conf_int()}
        return {name: json_ready(value) for name, value in values.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, from which `gramfit.load` restores it bit for bit."""
        from gramfit.models.saving import save

        save(self, path)


def solved(
    design: Design,
    sums: Sums,
    ridge: float = 0.0,
    missing: Mapping[str, int] = NONE_MISSING,
    notes: tuple[str, ...] = (),
    threads: int | None = None,
) -> Model:
    """Solve the sums of `design.columns` and the responses, and warn of what the solve found."""
    if not sums.n:
        cause = (
            describe_dropped(sums.n_dropped, missing) if sums.n_dropped else "the data have no rows"
        )
        if design.weights is not None:
            cause += ", or their weights are zero" if not sums.n_dropped else "; any others weigh 0"
        raise GramfitError(f"no usable rows: {cause}")
    if not design.terms and not design.intercept:
        raise GramfitError("there is nothing to fit: the model has no regressor and no intercept")
    solution = solve(sums, len(design.responses), design.intercept, ridge, design.dtypes, threads)
    model = Model(design, sums, solution, ridge, missing, notes)
    if design.levels or solution.condition > MAX_CONDITION or solution.rank < len(solution.coef):
        for caution in model._cautions():
            warn(caution)
    return model


def check_ridge(ridge: Any) -> float:
    if not isinstance(ridge, Real) or not 0 <= float(ridge) < math.inf:
        raise GramfitError(f"ridge must be a finite number, zero or more, not {ridge!r}")
    return float(ridge)

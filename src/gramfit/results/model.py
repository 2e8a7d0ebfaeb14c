"""A fitted model and what can be done with it. Each feature loads on first use."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

from gramfit.design.names import counted, listed
from gramfit.inference.remarks import notes_of_model
from gramfit.inference.statistics import Statistics

if TYPE_CHECKING:
    import os

    from matplotlib.figure import Figure

    from gramfit.inference.diagnosis import Diagnosis
    from gramfit.inference.f_tests import Anova, Comparison, FTest
    from gramfit.inference.inflation import Inflation
    from gramfit.inference.instruments import InstrumentTests
    from gramfit.report.typeset import Explanation
    from gramfit.support.array_types import Floats
    from gramfit.support.tables import Report


class Model(Statistics):
    """A fitted linear model. It holds no rows and cannot be changed.

    With several responses, every statistic that depends on the response gains a last axis for them.
    """

    @property
    def notes(self) -> list[str]:
        return [*super().notes, *notes_of_model(self.record)]

    @cached_property
    def _fvalue(self) -> Floats:
        from gramfit.estimators.arrowhead import ArrowheadSolution
        from gramfit.inference.arrowhead import overall_f

        record = self.record
        if record.covariance.exists and isinstance(record.solution, ArrowheadSolution):
            return overall_f(record.covariance, record.solution, self.df_model)
        return super()._fvalue

    def __repr__(self) -> str:
        responses = listed(self.record.design.responses, lambda factor: repr(factor.name))
        columns = counted(len(self.terms), "term")
        return f"<Model of {responses}: {columns}, {counted(self.n, 'row')}>"

    def predict(
        self,
        data: Any,
        interval: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        *,
        absorb: Any = None,
    ) -> Floats:
        """The fitted value of each row, or NaN if a value is missing or the fit cannot tell.

        Columns are matched by name, or by position if the data or the model have no names.
        Dask data give a lazy Dask result.

        Args:
            data: Anything that `fit` accepts.
            interval: "confidence" for the mean response, or "prediction" for a new observation.
                The result then has the columns fit, lower and upper.
            level: The interval's coverage.
            weights: The precision of each new observation, for a prediction interval: a column's
                name, an array or one number. By default, a weighted model's own column.
            absorb: The rows' levels, if they were passed to `fit` as arrays.
        """
        if interval is weights is None and (fit := self._short_way(data)) is not None:
            return fit
        from gramfit.inference.prediction import predict

        return predict(self.record, data, interval, level, weights, absorb=absorb)

    @cached_property
    def _short_way(self) -> Callable[[Any], Floats | None]:
        from gramfit.inference.prediction import short_way

        return short_way(self.record)

    def residuals(self, data: Any, y: Any = None, *, absorb: Any = None) -> Floats:
        """Each row's response less its fitted value. `y` holds the responses if the data do not."""
        from gramfit.inference.prediction import residuals

        return residuals(self.record, data, y, absorb=absorb)

    @cached_property
    def effects(self) -> dict[str, dict[Any, Any]]:
        """For each absorbed factor, a mapping from level to effect.

        The first factor's hold the constant; each other's are measured from its first level.
        """
        from gramfit.inference.effects import named_effects

        return named_effects(self.record)

    @property
    def first_stage(self) -> dict[str, Model]:
        """For each endogenous regressor, its fit on the exogenous ones and the instruments."""
        stages = self.record.instrumented.first_stages if self.record.instrumented else ()
        return dict(zip(self.endogenous, map(Model, stages), strict=True))

    @property
    def iv_tests(self) -> InstrumentTests | None:
        """The first stages' Wald tests, Wu-Hausman's and Sargan's; None without instruments."""
        from gramfit.inference.instruments import instrument_tests

        return instrument_tests(self.record)

    def to_dict(self) -> dict[str, Any]:
        tests = self.iv_tests
        return super().to_dict() | {"iv_tests": tests and tests.to_dict()}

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
        terms: Any = None,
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
            terms: For "coefficients", the terms or coefficients to show. One term with a category
                is drawn as a path along its levels, with the reference level at zero.
        """
        from gramfit.report.plots import draw
        from gramfit.report.plots.subject import Subject

        given = {"y": y, "weights": weights, "cluster": cluster}
        return draw(Subject(self, data, given, level, response, threads, terms), kind, ax)

    def save(self, path: str | os.PathLike[str] | IO[Any]) -> None:
        """Write the model as JSON, from which `gramfit.load` restores it bit for bit."""
        from gramfit.saving.files import save

        save(self.record, path)

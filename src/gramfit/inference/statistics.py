"""The statistics of a fit, which follow R's `lm`. They are written once, for one fit or a stack."""

from __future__ import annotations

import math
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core.t_tails import two_sided
from gramfit.errors import GramfitError
from gramfit.inference.covariance import per_fit
from gramfit.inference.remarks import notes_of_effects
from gramfit.support.frozen import Frozen, json_ready, read_only

if TYPE_CHECKING:
    from gramfit.inference.record import FitRecord
    from gramfit.sources.levels import Level
    from gramfit.support.array_types import Floats

# SciPy's p-values for many responses would take ten times as long as their fit. Ours keep 11 digits
# up to these degrees of freedom.
MANY_STATISTICS, MAX_VECTOR_DF = 1000, 2048


class Estimates(Frozen):
    """What every kind of fit has, computed on demand. A statistic that is not defined is NaN."""

    record: FitRecord
    _REPORTED: tuple[str, ...] = (
        *("responses", "terms", "coef", "stderr", "tvalues", "pvalues", "intercept", "slopes"),
        *("reference_levels", "rank", "n", "n_dropped", "missing", "df_model", "df_resid", "rss"),
        *("mse", "sigma", "r2", "adj_r2", "weights", "where", "unidentified", "notes"),
        *("ridge", "lasso", "positive", "standardize"),
    )

    def __init__(self, record: FitRecord) -> None:
        self.__dict__["record"] = record

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.record,)

    def to_dict(self) -> dict[str, Any]:
        """Every statistic under its name, ready for strict JSON: None where it is not finite."""
        values = {name: getattr(self, name) for name in self._REPORTED}
        if not self.record.has_products:
            values["cov"] = None  # undefined, and perhaps too large to list
        return json_ready(values | {"conf_int": self.conf_int()})

    # What was fitted

    @property
    def terms(self) -> list[str]:
        """The name of each coefficient."""
        return list(self.record.design.names)

    @property
    def responses(self) -> list[str]:
        return [factor.name for factor in self.record.design.responses]

    @property
    def weights(self) -> str | None:
        """The name of the column of weights."""
        return self.record.design.weights

    @property
    def ridge(self) -> Any:
        """A number, or a tuple with one for each response."""
        return self.record.penalty.ridge

    @property
    def lasso(self) -> float:
        return self.record.penalty.lasso

    @property
    def positive(self) -> bool:
        return self.record.penalty.positive

    @property
    def standardize(self) -> bool:
        return self.record.penalty.standardize

    @property
    def where(self) -> str | None:
        """The condition that the rows met."""
        return self.record.design.where

    @property
    def reference_levels(self) -> dict[str, Level]:
        """For each category, the level that its coefficients are measured from."""
        return dict(self.record.design.reference_levels)

    @property
    def n(self) -> Any:
        """The rows used: those with nothing missing and a weight above zero."""
        return _count(self.record.n)

    @property
    def n_dropped(self) -> int:
        """The rows left out for missing values."""
        return self.record.counts.dropped

    @property
    def missing(self) -> dict[str, int]:
        """How many values were missing, for each column that lacked any."""
        return dict(self.record.counts.missing)

    @property
    def rank(self) -> Any:
        """How many terms have a coefficient."""
        return _count(self.record.solution.rank)

    @property
    def df_model(self) -> Any:
        return self.rank - (self.rank > 0) * self.record.design.intercept

    @property
    def df_resid(self) -> Any:
        return self.record.solution.df_resid

    @property
    def notes(self) -> list[str]:
        """What was skipped, dropped or aliased, and anything else that bears on the result."""
        record = self.record
        return [
            *record.counts.notes,
            *record.counts.left_out,
            *notes_of_effects(record),
            *record.cautions,
        ]

    @property
    def unidentified(self) -> list[str]:
        """The terms whose effect the data cannot tell from a category's. They have no errors."""
        is_void = self.record.unidentified
        return [] if is_void is None else self.record.design.names_of(is_void)

    # Coefficients

    @cached_property
    def coef(self) -> Floats:
        return self.record.shaped(self.record.solution.coef)

    @property
    def intercept(self) -> Any:
        """The constant term; 0 in a model without one."""
        first = self.record.solution.coef[..., 0, :]
        return self.record.shaped(first if self.record.design.intercept else np.zeros_like(first))

    @property
    def slopes(self) -> Floats:
        """`coef` without the intercept."""
        return self.record.shaped(self.record.solution.coef[..., self.record.design.intercept :, :])

    @property
    def stderr(self) -> Floats:
        return self.record.shaped(self._stderr)

    @property
    def tvalues(self) -> Floats:
        return self.record.shaped(self._tvalues)

    @cached_property
    def pvalues(self) -> Floats:
        """Two-sided, for the hypothesis that a coefficient is zero."""
        from scipy.special import beta, stdtr

        df = df_of_tests(self.record)[..., None]
        if df.size == 1 and df.item() <= MAX_VECTOR_DF and self._tvalues.size >= MANY_STATISTICS:
            tvalues, nu = np.ascontiguousarray(self._tvalues), int(df.item())
            return self.record.shaped(two_sided(tvalues, nu, beta(nu / 2, 0.5)))
        return self.record.shaped(2 * stdtr(df, -np.abs(self._tvalues)))

    def conf_int(self, level: float = 0.95) -> Floats:
        """The lower and upper confidence limit of each coefficient, as two columns."""
        coef = self.record.solution.coef
        with np.errstate(invalid="ignore", over="ignore"):
            margin = critical_t(self.record, level)[..., None] * self._stderr
            return self.record.shaped(np.stack([coef - margin, coef + margin], axis=-2))

    # The fit as a whole

    @property
    def rss(self) -> Any:
        """The weighted sum of squared residuals."""
        return self.record.shaped(self.record.solution.rss)

    @property
    def mse(self) -> Any:
        """rss / n."""
        return self.record.shaped(self.record.solution.rss / per_fit(self.n))

    @property
    def sigma(self) -> Any:
        """The residual standard deviation, √(rss / df_resid)."""
        return self.record.shaped(self.record.solution.sigma)

    @property
    def r2(self) -> Any:
        """The share of variation explained: about the mean, or about zero without an intercept."""
        return self.record.shaped(self._r2)

    @property
    def adj_r2(self) -> Any:
        inflation = per_fit(self.n - self.record.design.has_constant) / per_fit(self.df_resid)
        return self.record.shaped(1 - (1 - self._r2) * inflation)

    @property
    def _r2(self) -> Floats:
        effects = self.record.effects
        return (
            self._r2_against(self.record.by_fit(effects.root_tss)) if effects else self._r2_within
        )

    @property
    def _r2_within(self) -> Floats:
        instrumented = self.record.instrumented
        return self._r2_against(instrumented.root_tss) if instrumented else self.record.solution.r2

    def _r2_against(self, root_tss: Floats) -> Floats:
        solution = self.record.solution  # roots, because the squares may be beyond float64
        root_rss = np.ldexp(np.sqrt(solution.scaled_rss), solution.response_units)
        return 1 - np.square(root_rss / np.where(root_tss > 0, root_tss, np.nan))

    @cached_property
    def _stderr(self) -> Floats:
        stderr = self.record.covariance.stderr(self.record.solution)
        is_void = self.record.unidentified
        return stderr if is_void is None else np.where(is_void[..., None], np.nan, stderr)

    @cached_property
    def _tvalues(self) -> Floats:
        solution = self.record.solution
        with np.errstate(all="ignore"):  # r2 is NaN for a response that does not vary
            tvalues = solution.coef / self._stderr
        np.copyto(tvalues, np.nan, where=np.isnan(solution.r2)[..., None, :])
        return tvalues


class Statistics(Estimates):
    """With those that need a fit's sums, which windows do not keep."""

    _REPORTED = (
        *Estimates._REPORTED,
        *("cov", "fvalue", "f_pvalue", "loglik", "aic", "bic", "se", "cluster", "n_clusters"),
        *("lags", "aliased", "absorbed", "n_singletons", "r2_within", "endogenous", "instruments"),
    )

    @property
    def se(self) -> str:
        """The kind of standard error: "classic", "HC0" to "HC3", "HAC" or "cluster"."""
        return self.record.covariance.se

    @property
    def cluster(self) -> str | list[str] | None:
        """The name of the column of clusters, or a list of several."""
        names = self.record.design.clusters
        return list(names) if len(names) > 1 else next(iter(names), None)

    @property
    def n_clusters(self) -> Any:
        """With several dimensions, the count in the one that has fewest."""
        return _count(self.record.covariance.n_clusters)

    @property
    def absorbed(self) -> dict[str, Any]:
        """The count of levels in each absorbed factor, without those of singletons."""
        if (effects := self.record.effects) is None:
            return {}
        counts = (_count(self.record.by_fit(column)) for column in effects.n_levels.T)
        return dict(zip(self.record.design.absorbed_names, counts, strict=True))

    @property
    def n_singletons(self) -> Any:
        """The rows left out because each was alone in an absorbed level."""
        effects = self.record.effects
        return _count(self.record.by_fit(effects.n_singletons)) if effects else 0

    @property
    def r2_within(self) -> Any:
        """The share explained of what the absorbed effects leave; None without any."""
        return self.record.shaped(self._r2_within) if self.record.effects else None

    @property
    def endogenous(self) -> list[str]:
        design = self.record.design
        return list(design.names[len(design.names) - design.n_endogenous :])

    @property
    def instruments(self) -> list[str]:
        """The names of the columns that instrument the endogenous regressors."""
        if self.record.instrumented is None:
            return []
        design = self.record.instrumented.design
        return [column.name for column in design.columns[design.instrument_columns]]

    @property
    def lags(self) -> Any:
        """How many lags HAC errors allow for."""
        return _count(self.record.covariance.lags)

    @property
    def aliased(self) -> list[str]:
        """The terms that earlier ones determine, in any fit. Their coefficients are NaN there."""
        has_rows = np.greater(self.n, 0)[..., None]
        return self.record.design.names_of(np.isnan(self.record.solution.coef[..., 0]) & has_rows)

    @cached_property
    def cov(self) -> Floats:
        """The covariance matrix of `coef`."""
        solution = self.record.solution
        if not self.record.covariance.exists:
            *fits, k, m = solution.coef.shape
            return self.record.shaped(np.broadcast_to(np.nan, (*fits, k, k, m)))
        with np.errstate(all="ignore"):
            roots = self.record.covariance.roots(solution, solution.unwhiten)
            cov = np.moveaxis(roots @ np.swapaxes(roots, -1, -2), -3, -1)
        undefined = np.isnan(self._stderr)
        undefined = undefined[..., None, :] | undefined[..., None, :, :]
        return self.record.shaped(np.where(undefined, np.nan, cov))

    @property
    def fvalue(self) -> Any:
        """The F statistic for the hypothesis that every slope is zero."""
        return self.record.shaped(self._fvalue)

    @property
    def f_pvalue(self) -> Any:
        from scipy.special import fdtrc

        pvalue = fdtrc(per_fit(self.df_model), df_of_tests(self.record), self._fvalue)
        return self.record.shaped(pvalue)

    @property
    def loglik(self) -> Any:
        """The Gaussian log-likelihood."""
        return self.record.shaped(self._loglik)

    @property
    def aic(self) -> Any:
        return self._criterion(2)

    @property
    def bic(self) -> Any:
        return self._criterion(np.log(per_fit(self.n)))

    @cached_property
    def _fvalue(self) -> Floats:
        solution = self.record.solution
        if not self.record.covariance.exists:
            return np.full_like(solution.sigma, np.nan)
        slopes = np.arange(solution.intercept, len(self.record.design.names))
        return self.record.covariance.wald(solution, solution.effects, slopes, self.df_model)

    @property
    def _loglik(self) -> Floats:
        n = per_fit(self.n * (self.record.instrumented is None))  # two stages maximise none
        deviance = n * (np.log(2 * math.pi / n) + 1 + self.record.solution.log_rss)
        return (np.asarray(self.record.sums.log_weights)[..., None] - deviance) / 2

    def _criterion(self, penalty: Any) -> Any:
        effects = self.record.by_fit(self.record.effects.n_parameters) if self.record.effects else 0
        # Sigma counts as one.
        n_parameters = per_fit(0 if self.record.penalty else self.rank + effects + 1)
        return self.record.shaped(penalty * n_parameters - 2 * self._loglik)


def df_of_tests(record: FitRecord) -> Floats:
    """The degrees of freedom of t and of F's denominator, with an axis for the responses."""
    return per_fit(record.covariance.df(record.solution))


def critical_t(record: FitRecord, level: float) -> Floats:
    from scipy.special import stdtrit

    if not isinstance(level, Real) or not 0 < level < 1:
        raise GramfitError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    df = df_of_tests(record)
    if df.size == 1:
        return -stdtrit(df, (1 - level) / 2)
    distinct, positions = np.unique(df, return_inverse=True)  # each takes microseconds
    return -stdtrit(distinct, (1 - level) / 2)[positions].reshape(df.shape)


def _count(value: Any) -> Any:
    return read_only(value) if isinstance(value, np.ndarray) else value

"""The figures of a fit, which follow R's `lm`. `Model` adds what can be done with one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import counted, listed
from gramfit.errors import GramfitError
from gramfit.estimators.solution import Solution, lengths
from gramfit.models.remarks import describe_condition, describe_dropped
from gramfit.support.frozen import Frozen, read_only

if TYPE_CHECKING:
    from gramfit.design import Design
    from gramfit.models.sandwich import Sandwich
    from gramfit.sources.levels import Level
    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Floats


NONE_MISSING: Mapping[str, int] = MappingProxyType({})


class Figures(Frozen):
    """A design and its solution, from which figures are computed on demand."""

    _design: Design
    # Of `_design.columns`, then the responses.
    _sums: Sums
    _solution: Solution
    _missing: Mapping[str, int]
    _notes: tuple[str, ...]
    # None for classical errors.
    _sandwich: Sandwich | None
    ridge: float

    def __init__(
        self,
        design: Design,
        sums: Sums,
        solution: Solution,
        ridge: float = 0.0,
        missing: Mapping[str, int] = NONE_MISSING,
        notes: tuple[str, ...] = (),
        sandwich: Sandwich | None = None,
    ) -> None:
        self.__dict__.update(
            _design=design,
            _sums=sums,
            _solution=solution,
            ridge=ridge,
            _missing=missing,
            _notes=notes,
            _sandwich=sandwich,
        )

    # What was fitted

    @property
    def terms(self) -> list[str]:
        """The name of each coefficient."""
        return list(self._design.names)

    @property
    def responses(self) -> list[str]:
        return [factor.name for factor in self._design.responses]

    @property
    def weights(self) -> str | None:
        """The name of the column of weights."""
        return self._design.weights

    @property
    def se(self) -> str:
        """The kind of standard error: "classic", "HC0" to "HC3", "HAC" or "cluster"."""
        return self._sandwich.se if self._sandwich else "classic"

    @property
    def cluster(self) -> str | None:
        """The name of the column of clusters."""
        return self._sandwich.cluster if self._sandwich else None

    @property
    def n_clusters(self) -> int | None:
        return self._sandwich.n_clusters if self._sandwich else None

    @property
    def lags(self) -> int | None:
        """How many lags HAC errors allow for."""
        return self._sandwich.lags if self._sandwich else None

    @property
    def reference_levels(self) -> dict[str, Level]:
        """For each category, the level that its coefficients are measured from."""
        return dict(self._design.reference_levels)

    @property
    def aliased(self) -> list[str]:
        """The terms that earlier ones determine. Their coefficients are NaN."""
        return [self._design.columns[at].name for at in np.flatnonzero(~self._solution.kept)]

    @property
    def n(self) -> int:
        """The rows used: those with nothing missing and a weight above zero."""
        return self._sums.n

    @property
    def n_dropped(self) -> int:
        """The rows left out for missing values."""
        return self._sums.n_dropped

    @property
    def missing(self) -> dict[str, int]:
        """How many values were missing, for each column that lacked any."""
        return dict(self._missing)

    @property
    def rank(self) -> int:
        return self._solution.rank

    @property
    def df_model(self) -> int:
        return self.rank - self._design.intercept

    @property
    def df_resid(self) -> int:
        return self._solution.df_resid

    @property
    def notes(self) -> list[str]:
        """What was skipped, dropped or aliased, and anything else that bears on the result."""
        notes = list(self._notes)
        if self.n_dropped:
            notes.append(describe_dropped(self.n_dropped, self._missing))
        notes += self._cautions()
        residual, _, total = self._solution.squares
        for name, is_zero, varies in zip(self.responses, residual == 0, total > 0, strict=True):
            if not varies:
                notes.append(f"{name!r} does not vary, so R² and p-values are undefined")
            elif is_zero:
                notes.append(f"perfect fit: the residuals of {name!r} are zero")
        if not self.df_resid:
            notes.append("no residual degrees of freedom, so standard errors are undefined")
        return notes

    # Coefficients

    @cached_property
    def coef(self) -> Floats:
        return self._shaped(self._solution.coef)

    @property
    def intercept(self) -> Any:
        """The constant term; 0 in a model without one."""
        coef = self._solution.coef
        return self._shaped(coef[0] if self._design.intercept else np.zeros(coef.shape[1]))

    @property
    def slopes(self) -> Floats:
        """`coef` without the intercept."""
        return self.coef[self._design.intercept :]

    @cached_property
    def cov(self) -> Floats:
        """The covariance matrix of `coef`."""
        with np.errstate(all="ignore"):
            roots, sandwich = self._solution.unwhiten, self._sandwich
            roots = roots @ sandwich.roots if sandwich else roots * self._sigma[:, None, None]
            cov = (roots @ roots.transpose(0, 2, 1)).transpose(1, 2, 0)
        undefined = np.isnan(self._solution.coef)
        return self._shaped(np.where(undefined | undefined[:, None], np.nan, cov))

    @property
    def stderr(self) -> Floats:
        return self._shaped(self._stderr)

    @property
    def tvalues(self) -> Floats:
        return self._shaped(self._tvalues)

    @cached_property
    def pvalues(self) -> Floats:
        """Two-sided, for the hypothesis that a coefficient is zero."""
        from scipy.special import stdtr

        return self._shaped(2 * stdtr(self._df_tests, -np.abs(self._tvalues)))

    def conf_int(self, level: float = 0.95) -> Floats:
        """The lower and upper confidence limit of each coefficient, as two columns."""
        coef, margin = self._solution.coef, self._critical_t(level) * self._stderr
        with np.errstate(invalid="ignore", over="ignore"):
            return self._shaped(np.stack([coef - margin, coef + margin], axis=1))

    # The fit as a whole

    @property
    def rss(self) -> Any:
        """The weighted sum of squared residuals."""
        return self._shaped(self._solution.rss)

    @property
    def mse(self) -> Any:
        """rss / n."""
        return self._shaped(self._solution.rss / self.n)

    @property
    def sigma(self) -> Any:
        """The residual standard deviation, √(rss / df_resid)."""
        return self._shaped(self._solution.sigma)

    @property
    def r2(self) -> Any:
        """The share of variation explained: about the mean, or about zero without an intercept."""
        return self._shaped(self._solution.r2)

    @property
    def adj_r2(self) -> Any:
        residual, _, total = self._solution.squares
        with np.errstate(all="ignore"):
            return self._shaped(1 - residual / total * (self.n - self._design.intercept) / self._df)

    @property
    def fvalue(self) -> Any:
        """The F statistic for the hypothesis that every slope is zero."""
        return self._shaped(self._fvalue)

    @property
    def f_pvalue(self) -> Any:
        from scipy.special import fdtrc

        return self._shaped(fdtrc(self.df_model, self._df_tests, self._fvalue))

    @property
    def loglik(self) -> Any:
        """The Gaussian log-likelihood."""
        return self._shaped(self._loglik)

    @property
    def aic(self) -> Any:
        return self._criterion(2)

    @property
    def bic(self) -> Any:
        return self._criterion(math.log(self.n))

    # Below, figures keep their axis for responses.

    def _shaped(self, values: Floats) -> Any:
        if not self._design.flat:
            return read_only(values)
        return values.item() if values.ndim == 1 else read_only(values[..., 0])

    @property
    def _df(self) -> float:
        return self.df_resid or math.nan

    @property
    def _df_tests(self) -> float:
        """The degrees of freedom of t, and of the denominator of F."""
        return self.n_clusters - 1 if self.n_clusters else self._df

    @property
    def _sigma(self) -> Floats:
        """The scale of the coefficients' errors. The classical formulas fail under a penalty."""
        return self._solution.sigma * (math.nan if self.ridge else 1)

    @property
    def _stderr(self) -> Floats:
        solution = self._solution
        if self._sandwich:
            return np.where(np.isnan(solution.coef), np.nan, self._errors_of(solution.unwhiten))
        return np.full_like(solution.coef, np.nan) if self.ridge else solution.stderr

    def _errors_of(self, whitened: Floats) -> Floats:
        """The standard error of each whitened combination of the coefficients."""
        if not self._sandwich:
            return np.outer(lengths(whitened), self._sigma)
        return np.column_stack([lengths(whitened @ root) for root in self._sandwich.roots])

    @property
    def _tvalues(self) -> Floats:
        with np.errstate(all="ignore"):
            tvalues = self._solution.coef / self._stderr
        return np.where(self._solution.squares[2] > 0, tvalues, np.nan)

    @property
    def _fvalue(self) -> Floats:
        if self._sandwich and self.df_model:
            from gramfit.inference.f_tests import f_of_effects

            return f_of_effects(self, np.flatnonzero(self._solution.kept), self._solution.effects)
        residual, explained, _ = self._solution.squares
        df_model = math.nan if self.ridge or not self.df_model else self.df_model
        with np.errstate(all="ignore"):
            return (explained / df_model) / (residual / self._df)

    @property
    def _loglik(self) -> Floats:
        deviance = self.n * (math.log(2 * math.pi / self.n) + 1 + self._solution.log_rss)
        return (self._sums.log_weights - deviance) / 2

    def _criterion(self, penalty: float) -> Any:
        n_parameters = math.nan if self.ridge else self.rank + 1  # sigma counts as one
        return self._shaped(penalty * n_parameters - 2 * self._loglik)

    def _critical_t(self, level: float) -> float:
        from scipy.special import stdtrit

        if not isinstance(level, Real) or not 0 < level < 1:
            raise GramfitError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
        return -float(stdtrit(self._df_tests, (1 - level) / 2))

    def _cautions(self) -> list[str]:
        """The notes that are also warnings."""
        cautions = [
            f"column {name!r} has only the level {levels[0]!r} in the rows used"
            for name, levels in self._design.levels.items()
            if len(levels) == 1
        ]
        if aliased := self.aliased:
            cautions.append(
                f"{counted(len(aliased), 'term')} aliased (determined by earlier terms), "
                f"so left without a coefficient: {listed(aliased)}"
            )
        return cautions + describe_condition(self._solution.condition)

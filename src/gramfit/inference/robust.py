"""Robust standard errors: which kind the arguments ask for, and the second pass that gives them."""

from __future__ import annotations

from numbers import Integral
from operator import mul
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import counted
from gramfit.errors import GramfitError
from gramfit.inference.arrowhead import SparseSandwich
from gramfit.inference.clusters import SumByCluster
from gramfit.inference.covariance import KINDS, Sandwich, per_fit
from gramfit.inference.residuals import OtherRows
from gramfit.inference.reweighting import Reweight
from gramfit.inference.scores import SumLaggedScores, SumScores

if TYPE_CHECKING:
    from gramfit.inference.record import FitRecord
    from gramfit.passes.run import Settings
    from gramfit.sources.protocol import Source

_KIND_NAMED = {kind.lower(): kind for kind in KINDS}
LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}
# Why a fit that has residual degrees of freedom may still have no errors of some kind.
_UNDEFINED = dict.fromkeys(
    LEVERAGE_POWERS,
    'a row has a leverage of 1, as the only row of a level does; use se="HC1", or leave it out',
) | {"cluster": "there is only one cluster", "HAC": "there are no more rows than lags"}
REPAIRED = (
    "the covariance clustered in several dimensions was not positive definite, so its negative "
    "eigenvalues were set to zero; a dimension may have too few clusters"
)


def kind_of_errors(se: Any, cluster: Any, lags: Any) -> str:
    kind = _KIND_NAMED.get(str(se).lower())
    if kind is None:
        choices = ", ".join(f'"{kind}"' for kind in KINDS[:-1])
        raise GramfitError(f"se must be one of {choices}, not {se!r}")
    if lags is not None:
        if kind != "HAC":
            raise GramfitError('lags applies only to se="HAC"')
        if not isinstance(lags, Integral) or isinstance(lags, bool) or int(lags) < 0:
            raise GramfitError(f"lags must be a whole number, zero or more, not {lags!r}")
    if cluster is None:
        if kind == "cluster":
            raise GramfitError("clustered errors need cluster=, the column that names the clusters")
        return kind
    if kind not in ("classic", "HC1", "cluster"):
        raise GramfitError(f'cluster= gives CR1 errors, which do not go with se="{kind}"')
    return "cluster"


def with_robust_errors(
    record: FitRecord, se: str, lags: int | None, source: Source, settings: Settings
) -> FitRecord:
    if se in LEVERAGE_POWERS:
        record.require_least_squares(f'se="{se}"')
    if found := record.instrumented:
        stages = (
            with_robust_errors(stage, se, lags, source, settings) for stage in found.first_stages
        )
        record = record._replace(instrumented=found._replace(first_stages=tuple(stages)))
    try:
        sandwich, cautions = _sandwich(record, se, lags, source, settings)
    except OtherRows as difference:
        raise GramfitError(
            f"the data changed between the two passes that robust errors take: {difference}; "
            "fit a copy that nothing is writing to"
        ) from None
    cautions = record.cautions + cautions
    is_undefined = sandwich.is_undefined & (record.solution.df_resid > 0)
    if count := int(np.count_nonzero(is_undefined)):
        where = f" in {counted(count, 'group')}" * bool(record.design.by)
        cautions += (f"{se} errors are undefined{where}, because {_UNDEFINED[se]}",)
    return record._replace(covariance=sandwich, cautions=cautions)


def _sandwich(
    record: FitRecord, se: str, given_lags: int | None, source: Source, settings: Settings
) -> tuple[Sandwich, tuple[str, ...]]:
    solution = record.solution
    n, df = per_fit(record.n), per_fit(solution.df_resid)
    lags = _lags_for(record.n, given_lags) if se == "HAC" else None
    second: Any
    if se == "cluster":
        second = SumByCluster(record)
    elif lags is not None and np.any(lags):
        second = SumLaggedScores(record, lags)
    elif se in LEVERAGE_POWERS or not (second := Reweight.if_accurate(record)):
        second = SumScores(record, LEVERAGE_POWERS.get(se, 0))
    roots = second.meat_roots(source, settings)

    correction, n_clusters, cautions = n / df if se == "HC1" else 1, None, tuple[str, ...]()
    if se == "cluster":
        if np.max(n_clusters := second.n_clusters) < 2:
            within = " in each group" * bool(record.design.by)
            cause = f"{second.fewest!r} has one value{within}"
            raise GramfitError(f"clustered errors need at least two clusters, but {cause}")
        df = per_fit(solution.df_resid + second.n_nested) * np.sign(df)
        cautions += (REPAIRED,) * second.was_repaired
        correction = per_fit(n_clusters) / per_fit(n_clusters - 1) * (n - 1) / df
    elif given_lags:
        correction = np.where(given_lags < n, 1, np.nan)
    # A perfect fit's residuals are only rounding, and without degrees of freedom sigma is NaN.
    scales = np.sqrt(correction) * second.map.units * np.sign(solution.sigma)
    if isinstance(roots, list):
        roots = list(map(mul, roots, np.nan_to_num(scales)))
        return SparseSandwich(se, roots, n_clusters), cautions
    roots = np.ascontiguousarray(roots * scales[..., None, None])
    return Sandwich(se, roots, n_clusters, lags), cautions


def _lags_for(n: Any, given: int | None) -> Any:
    if given is not None and given >= np.max(n):
        raise GramfitError(f"lags must be below the {counted(np.max(n), 'row')} used, not {given}")
    wanted = 4 * (n / 100) ** (2 / 9) if given is None else given  # Newey and West's rule of thumb
    lags = np.clip(n - 1, 0, wanted).astype(np.int64)
    return lags if lags.ndim else int(lags)

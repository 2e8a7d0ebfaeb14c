"""Robust standard errors: which kind the arguments of `fit` ask for, and the two passes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design import Design, Reader
from gramfit.design.names import counted
from gramfit.errors import GramfitError, warn
from gramfit.inference.clusters import cluster_roots
from gramfit.inference.residuals import OtherRows, SecondPass
from gramfit.inference.reweighting import can_reweight, reweighted_roots
from gramfit.inference.scores import score_roots
from gramfit.inference.screening import Screened, screened_by
from gramfit.models.model import Model
from gramfit.models.sandwich import KINDS, Sandwich
from gramfit.sources.protocol import PartitionedSource
from gramfit.sums.gathering import gather, refuses_missing
from gramfit.sums.named import NamedSums
from gramfit.support.parallel import thread_count

if TYPE_CHECKING:
    from gramfit.sources.protocol import Source

LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}


class RobustFit:
    """The steps that `fit` adds for errors other than classical ones."""

    def __init__(self, data: Any, se: Any, cluster: Any, lags: Any, ridge: float) -> None:
        self.se, self._cluster, self._lags = _kind(se, cluster, lags), cluster, lags
        self._clustered: Screened | None = None
        if self.se == "classic":
            return
        if ridge:
            raise GramfitError("a ridge fit has no standard errors; leave out se and cluster")
        # Merely opening these would use up their beginning.
        is_file = hasattr(data, "read")
        if not getattr(data, "seekable", bool)() if is_file else isinstance(data, Iterator):
            raise self._single_use()

    def gather(
        self, source: Source, design: Design, missing: str, threads: int | None
    ) -> NamedSums:
        """The first pass, which leaves out the rows that have no cluster."""
        if self.se != "classic" and isinstance(source, PartitionedSource):
            raise GramfitError(
                "robust errors are not available for Dask data; pass its files instead"
            )
        if self.se != "classic" and not source.rereadable:
            raise self._single_use()
        if self.se != "cluster":
            return gather(source, design, missing, threads)
        clustered = screened_by(source, "cluster", self._cluster, refuses_missing(missing))
        self._clustered = clustered
        design, sums, found = gather(clustered, design, missing, threads)
        counts = dict(found)
        if clustered.n_missing:
            counts[Reader(design, source).numbers[0]] -= clustered.n_hidden
            counts[clustered.name] = clustered.n_missing
        return NamedSums(design, sums, {name: count for name, count in counts.items() if count})

    def finish(self, model: Model, source: Source, threads: int | None) -> Model:
        """The second pass: the model, with its errors."""
        if self.se == "classic":
            return model
        try:
            sandwich = self._sandwich(model, source, thread_count(threads))
        except OtherRows as difference:
            raise GramfitError(
                f"the data changed between the two passes that robust errors take: {difference}; "
                "fit a copy that nothing is writing to"
            ) from None
        notes = model._notes
        if model.df_resid and np.isnan(sandwich.roots).any():
            caution = (
                f"{self.se} errors are undefined, because a row has a leverage of 1, as the only "
                'row of a level does; use se="HC1", or leave the row out'
            )
            warn(caution)
            notes += (caution,)
        parts = model._design, model._sums, model._solution
        return Model(*parts, model.ridge, model._missing, notes, sandwich)

    def _sandwich(self, model: Model, source: Source, threads: int) -> Sandwich:
        n, df = model.n, model.df_resid or math.nan
        name = n_clusters = lags = None
        if clustered := self._clustered:
            second = SecondPass(model, Reader(model._design, clustered, labels=[clustered.label]))
            name, (roots, n_clusters) = clustered.name, cluster_roots(second, threads)
            if n_clusters < 2:
                raise GramfitError(
                    f"clustered errors need at least two clusters, but {name!r} has one value"
                )
            correction = n_clusters / (n_clusters - 1) * (n - 1) / df
        else:
            lags = self._lags_for(n) if self.se == "HAC" else None
            second = SecondPass(model, Reader(model._design, source))
            power = LEVERAGE_POWERS.get(self.se, 0)
            if can_reweight(second) and not (lags or power):
                roots = reweighted_roots(second, threads)
            else:
                roots = score_roots(second, lags or 0, power, threads)
            correction = n / df if self.se == "HC1" else 1
        # A perfect fit's residuals are only rounding, and without degrees of freedom sigma is NaN.
        scales = math.sqrt(correction) * second.units * np.sign(model._solution.sigma)
        roots = np.ascontiguousarray(roots * scales[:, None, None])
        return Sandwich(self.se, roots, name, n_clusters, lags)

    def _lags_for(self, n: int) -> int:
        if self._lags is None:  # Newey and West's rule of thumb
            return min(int(4 * (n / 100) ** (2 / 9)), n - 1)
        if self._lags >= n:
            raise GramfitError(f"lags must be below the {counted(n, 'row')} used, not {self._lags}")
        return int(self._lags)

    def _single_use(self) -> GramfitError:
        asked = "cluster=" if self.se == "cluster" else f'se="{self.se}"'
        return GramfitError(
            f"{asked} takes a second pass over the data, but a pipe, an iterator or a stream can "
            "be read only once; pass a file, a table or a list of tables"
        )


def _kind(se: Any, cluster: Any, lags: Any) -> str:
    kind = next((kind for kind in KINDS if kind.lower() == str(se).lower()), None)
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

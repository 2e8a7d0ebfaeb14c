"""Robust errors and the overall F of an `ArrowheadSolution`, without a levels × levels meat.

The whitened scores of the clusters, side by side, are themselves a root of the meat. They are
sparse, because a cluster has a score only for the levels that it holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.estimators.affine import lengths
from gramfit.estimators.arrowhead import ArrowheadSolution
from gramfit.estimators.solution import root_of
from gramfit.inference.covariance import SINGULAR, Covariance, Sandwich
from gramfit.sums.dense import accumulate

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from scipy.sparse import csr_array

    from gramfit.support.array_types import Floats

# A variance below this share of the terms that make it up is found again, as a length.
MIN_VARIANCE_SHARE = 1e-4
VALUES_PER_STEP = 1 << 20
# LSQR leaves the overall F to the singular values past these limits.
LSQR_LIMITS = {"atol": 1e-14, "btol": 1e-14, "conlim": 1e6, "iter_lim": 2000}
LSQR_SOLVED, LSQR_INCONSISTENT = (0, 1, 4), (2, 5)


class Entries(NamedTuple):
    """Some entries of a matrix that has a row for each cluster and a column for each term."""

    clusters: NDArray[Any]
    terms: NDArray[Any]
    # (entries, 2), as high and low parts.
    values: Floats


def max_scores(solution: ArrowheadSolution) -> int:
    """A sparse root with this many entries costs about what a square one does."""
    return 2 * len(solution.coef) ** 2


def sparse_root(
    solution: ArrowheadSolution, totals: Floats, terms: Sequence[int], more: Entries
) -> csr_array:
    """The whitened scores, (terms, clusters). `totals` is (clusters, 2, some of the `terms`)."""
    from scipy.sparse import csr_array, vstack

    level_terms, border_terms = solution.level_terms, solution.border_terms
    position = np.argsort(np.append(border_terms, level_terms))
    # The border's terms have negative rows, which count from its end.
    clusters, rows, values = more.clusters, position[more.terms] - len(border_terms), more.values
    border, is_level = np.zeros((len(totals), 2, len(border_terms))), rows >= 0
    border[..., position[terms]] = totals
    border[clusters[~is_level], :, rows[~is_level]] = values[~is_level]
    levels = csr_array(
        (values[is_level, 0], (rows[is_level], clusters[is_level])), (len(level_terms), len(totals))
    )
    whitened = solution.border.combinations.whiten(border[:, 0], border[:, 1])
    whitened -= levels.T @ solution.whitened_means
    levels = levels * (1 / solution.root_weights[:, None])
    root = csr_array(vstack([csr_array(whitened.T), levels], format="csr"))[position]
    return root.sorted_indices()  # as a saved one is, for the same order of sums


class SparseSandwich(Sandwich):
    """`sparse_roots` has, for each response, L such that the covariance is L Lᵀ."""

    is_undefined = np.False_

    def __init__(self, se: str, sparse_roots: list[csr_array], n_clusters: Any) -> None:
        self.se, self.sparse_roots, self.n_clusters = se, sparse_roots, n_clusters

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseSandwich, (self.se, self.sparse_roots, self.n_clusters)

    @cached_property
    def meat_roots(self) -> Floats:  # type: ignore[override]
        return np.array([_square_root(root) for root in self.sparse_roots])

    def stderr(self, solution: ArrowheadSolution) -> Floats:
        errors = np.column_stack([_stderr(solution, root) for root in self.sparse_roots])
        return np.where(np.isnan(solution.coef * solution.sigma), np.nan, errors)

    def roots(self, solution: ArrowheadSolution, whitened: Floats) -> Floats:
        if len(whitened) * self.sparse_roots[0].shape[1] > max_scores(solution):
            return super().roots(solution, whitened)
        roots = np.array([whitened @ root for root in self.sparse_roots])
        return roots if solution.df_resid else roots * np.nan

    def errors(self, solution: ArrowheadSolution, whitened: Floats) -> Floats:
        errors = np.column_stack([_lengths_through(whitened, root) for root in self.sparse_roots])
        return errors if solution.df_resid else errors * np.nan


def overall_f(covariance: Covariance, solution: ArrowheadSolution, count: int) -> Floats:
    """F for the hypothesis that every slope is zero."""
    gaps, sigma = solution.whitened_slopes, solution.sigma
    classical = Covariance.wald(covariance, solution, lengths(gaps.T)[None], gaps, count)
    if not isinstance(covariance, Sandwich) or not (sigma > 0).any():
        return classical
    if count >= (covariance.n_clusters or np.inf):  # G clusters span G - 1 directions
        return np.where(sigma > 0, np.nan, classical)
    terms = np.flatnonzero(~np.isnan(solution.coef[:, 0]))
    ones = solution.whitened_ones[terms] if solution.intercept else None
    if isinstance(covariance, SparseSandwich):
        found = [
            _wald(root[terms] / scale, gap[terms] / scale, ones) if scale else np.nan
            for root, gap, scale in zip(covariance.sparse_roots, gaps.T, sigma, strict=True)
        ]
        if None not in found:
            return np.where(sigma > 0, np.array(found) / count, classical)
    directions = np.eye(len(gaps))[terms]
    if ones is not None:  # a Householder reflection turns the others away from the constant
        axis = solution.whitened_ones / solution.root_weight + directions[0]
        directions = directions[1:] - np.outer(axis[terms[1:]], axis / axis[0])
    return covariance.wald(solution, directions @ gaps, directions, count)


def _wald(root: csr_array, gaps: Floats, ones: Floats | None) -> float | None:
    """Wald's statistic, as the least |v|² with `root` v = `gaps` plus any multiple of `ones`.

    NaN if the covariance is singular, and None if LSQR cannot tell.
    """
    from scipy.sparse.linalg import LinearOperator, lsqr

    sizes = np.sqrt(root.power(2).sum(axis=1))
    floor, pivot, shares = SINGULAR * max(sizes.max(), 1), 0, np.zeros(len(gaps))
    if ones is not None:  # one equation fixes the multiple, and the weakest is the best to lose
        pivot = int(np.where(ones > 0, sizes, np.inf).argmin())
        shares, sizes[pivot] = ones / ones[pivot], np.inf
    if sizes.min() <= floor:
        return np.nan

    def reduced(values: Floats) -> Floats:
        return (values - shares * values[pivot]) / sizes

    def transposed(values: Floats) -> Floats:
        values = values / sizes
        values[pivot] -= shares @ values
        return values @ root

    operator = LinearOperator(root.shape, lambda v: reduced(root @ v), transposed, dtype=float)
    # A singular system may happen to have a solution for the gaps, but not for random ones.
    for sides in (np.random.default_rng(0).normal(size=len(gaps)), gaps):
        shortest, stop, *_ = lsqr(operator, reduced(sides), **LSQR_LIMITS)
        if stop not in LSQR_SOLVED:
            return np.nan if stop in LSQR_INCONSISTENT else None
    return float(np.square(shortest).sum())


def _stderr(solution: ArrowheadSolution, root: csr_array) -> Floats:
    """The lengths of the rows of T L. A level's is |e - g U|, from |e|², e Uᵀ and the root of U."""
    terms, means = solution.level_terms, solution.whitened_means
    levels, border = root[terms], root[solution.border_terms].toarray()
    triangle = np.asarray(np.linalg.qr(border.T, mode="r")).T
    weights = np.square(solution.root_weights)
    squares = levels.power(2).sum(axis=1) / weights + np.square(lengths(means @ triangle))
    variances = squares - 2 * np.einsum("ij,ij->i", levels @ border.T, means) / np.sqrt(weights)
    errors = np.empty(len(solution.coef))
    errors[solution.border_terms] = lengths(solution.border.unwhiten @ triangle)
    errors[terms] = np.sqrt(np.maximum(variances, 0))
    cancelled = np.flatnonzero(variances < MIN_VARIANCE_SHARE * squares)
    for some in _steps(len(cancelled), root.shape[1]):
        at = cancelled[some]
        own = levels[at].toarray() / solution.root_weights[at, None]
        errors[terms[at]] = lengths(own - means[at] @ border)
    return errors


def _lengths_through(rows: Floats, root: csr_array) -> Floats:
    parts = [lengths(rows[some] @ root) for some in _steps(len(rows), root.shape[1])]
    return np.concatenate([np.empty(0), *parts])


def _square_root(root: csr_array) -> Floats:
    """A root of the same meat with only as many columns as rows."""
    columns = root.T.tocsr()
    n_columns, n_terms = columns.shape
    parts = (columns[some].toarray() for some in _steps(n_columns, n_terms, least=n_terms))
    sums = (accumulate([part], n_responses=0, cross_responses=True) for part in parts)
    return root_of(reduce(add, sums), is_whitened=True)


def _steps(n_rows: int, width: int, least: int = 1) -> list[slice]:
    step = max(VALUES_PER_STEP // width, least)
    return [slice(start, start + step) for start in range(0, n_rows, step)]

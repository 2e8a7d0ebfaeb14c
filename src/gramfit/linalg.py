"""`lstsq`: NumPy's least-squares interface on gramfit's arithmetic, for one problem or a stack."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import groups
from gramfit.errors import GramfitError
from gramfit.estimators.dependence import combinations, least_norm
from gramfit.estimators.solution import SUMS_ROUNDING, roundings_of, solve
from gramfit.estimators.stacked import solve_stack
from gramfit.sums.dense import BadValue, Sums, accumulate, merged, plan
from gramfit.sums.stacked import MANY_VALUES, MAX_LANE_WIDTH, SumsStack, sum_runs
from gramfit.support.parallel import even_slices, ordered_map, thread_count

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from gramfit.support.array_types import Floats

    Array = NDArray[Any]
    # The solution, the residual sums of squares, the rank and the singular values.
    Answer = tuple[Array, Array, Any, Array]

# Up to this many values a problem is one block; a task of a stack has about as many.
BLOCK_VALUES = 1 << 18
# Up to this many columns, Jacobi's rotations find one problem's singular values before LAPACK does.
MAX_JACOBI_COLUMNS = 8
# An aliased column hides a singular value that may be this share of the largest.
LEAST_RESOLVED_RCOND = 1e-8
# A column is aliased to within the rounding of the multiples of others that make it up. Where those
# are this many times its own size, several such columns may between them hide a real direction.
MAX_CANCELLATION = 1e3

FLOAT64 = np.dtype(np.float64)
# What NumPy is given in place of half and extended precision, which it refuses.
LAPACK_TYPES = {"e": "d", "g": "d", "G": "D"}


class LstsqError(GramfitError, np.linalg.LinAlgError):
    """Also the error that NumPy raises, so that code written for NumPy catches it."""


def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> Answer:
    """Minimise ‖b - a @ x‖, and among equally good x, ‖x‖: a drop-in for `numpy.linalg.lstsq`.

    Args:
        a: (m, n), or a stack (..., m, n).
        b: (m,) or (m, k). For a stack, (m,) or one axis fewer than `a` is vectors; anything else is
            (..., m, k). Stacks broadcast.
        rcond: Singular values up to this share of the largest count as zero. By default the rank
            is decided as in `fit`, whatever the columns' units.

    Returns:
        x, the residual sums of squares, the rank, and the singular values of `a`. Where the rank is
        below n or m is at most n, the sums of squares are empty, or NaN in a stack.
    """
    is_matrix = isinstance(b, np.matrix)
    a, b = _as_numbers(a, "a"), _as_numbers(b, "b")
    if rcond is not None and not isinstance(np.asarray(rcond, object)[()], Real):
        raise LstsqError(f"rcond must be a number or None, not {rcond!r}")
    is_vector = b.ndim == 1 or b.ndim == a.ndim - 1
    if a.ndim < 2 or not b.ndim or a.shape[-2] != b.shape[-1 if is_vector else -2]:
        raise LstsqError(
            f"a must be (m, n) and b (m,) or (m, k), or stacks of these, "
            f"but their shapes are {a.shape} and {b.shape}"
        )
    if is_vector:
        b = b[..., None]
    x, rss, rank, s = (
        _solve_one(a, b, rcond) if a.ndim == b.ndim == 2 else _solve_stack(a, b, rcond)
    )
    if a.dtype.type is b.dtype.type is np.float32:
        x, rss, s = x.astype(np.float32), rss.astype(np.float32), s.astype(np.float32)
    if is_matrix and a.ndim == 2:
        x, rss = x.view(np.matrix), rss.view(np.matrix)
    return x[..., 0] if is_vector else x, rss, rank, s


def _as_numbers(given: ArrayLike, name: str) -> Array:
    if type(given) is np.ndarray and given.dtype is FLOAT64:
        return given
    try:
        values = np.asanyarray(given)
    except ValueError as error:
        raise LstsqError(f"the rows of {name} must be equally long: {error}") from None
    if values.dtype.kind not in "cfiub":
        raise LstsqError(
            f"{name} must be an array of numbers, not of {values.dtype}; convert it with "
            "astype(float), or use gramfit.fit, which takes text as categories"
        )
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        raise LstsqError(f"{name} has masked values; gramfit.fit leaves such rows out")
    return np.asarray(values)


def _is_ours(a: Array, b: Array) -> bool:
    """Wide, complex and empty problems go to NumPy."""
    real = a.dtype.kind != "c" != b.dtype.kind
    return real and a.shape[-2] >= a.shape[-1] > 0 and b.shape[-1] > 0


def _by_numpy(a: Array, b: Array, rcond: float | None) -> Answer:
    _refuse_non_finite(a, b)
    a, b = (
        part.astype(LAPACK_TYPES.get(part.dtype.char, part.dtype), copy=False) for part in (a, b)
    )
    return np.linalg.lstsq(a, b, rcond)


def _refuse_non_finite(a: Array, b: Array) -> None:
    for name, values in [("a", a), ("b", b)]:
        if not (finite := np.isfinite(values)).all():
            place = np.unravel_index(finite.argmin(), values.shape)
            shown = place[:-1] if name == "b" and values.shape[-1] == 1 else place
            raise LstsqError(
                f"{name}[{', '.join(map(str, shown))}] is {values[place]}; "
                "to leave out rows with missing values, use gramfit.fit"
            )


def _not_finite(a: Array, b: Array) -> LstsqError:
    _refuse_non_finite(a, b)
    return LstsqError("a value is too large for float64")


def _solve_one(a: Array, b: Array, rcond: float | None) -> Answer:
    if not _is_ours(a, b):
        return _by_numpy(a, b, rcond)
    (m, n), k = a.shape, b.shape[1]
    try:
        sums = accumulate([a, b], None, k) if m * (n + k) <= BLOCK_VALUES else _sum_blocks(a, b)
    except BadValue:
        raise _not_finite(a, b) from None
    if sums.n_dropped:
        raise _not_finite(a, b)
    is_coarse = rcond is None and a.dtype != FLOAT64
    found = solve(sums, k, False, 0.0, [a.dtype] * n if is_coarse else None)
    x, factor, rss = found.coef, found.factor[0], found.scaled_rss
    if np.count_nonzero(sums.exponents):  # otherwise those are in the data's units already
        factor, rss = np.hstack([found.triangle, found.effects]), found.rss
    rank = np.count_nonzero(factor.diagonal())
    if n <= MAX_JACOBI_COLUMNS:
        s = groups.singular_values(factor[..., None])[0]
    else:
        s = np.linalg.svd(factor[:, :n], compute_uv=False)
    if rank < n or rcond is not None:
        ranks, unsure = _decide_ranks(factor[None], x[None], s[None], rcond, a.dtype)
        rank = ranks[0]
        if unsure[0] and rcond is None:  # a column that is only rounding has zeros in the factor
            a = a * factor[:, :n].any(axis=0)
        if unsure[0] and (answer := _by_svd(a, b, rcond, rank)):
            return answer
    return x, rss if rank == n < m else np.empty(0), np.int32(rank), s


def _by_svd(a: Array, b: Array, rcond: float | None, rank: int) -> Answer | None:
    """NumPy's answer, unless the rank is ours to decide and NumPy finds no more than we did."""
    rounding = np.finfo(a.dtype if a.dtype.kind == "f" and a.itemsize < 8 else FLOAT64).eps
    cutoff = min(float(rounding) * len(a), 0.5) if rcond is None else rcond
    answer = np.linalg.lstsq(np.asarray(a, FLOAT64), np.asarray(b, FLOAT64), cutoff)
    return answer if rcond is not None or answer[2] > rank else None


def _sum_blocks(a: Array, b: Array) -> Sums:
    min_rows, across, within = plan(a.shape[1] + b.shape[1], len(a), thread_count())
    count = max(1, len(a) // min_rows)
    count += count % 2 if count > 1 else 0
    blocks = even_slices(0, len(a), count)

    def sum_block(rows: slice) -> Sums:
        return accumulate([a[rows], b[rows]], None, b.shape[1], False, within)

    sums = merged(ordered_map(sum_block, blocks, min(across, count)))
    assert sums is not None
    return sums


def _solve_stack(a: Array, b: Array, rcond: float | None) -> Answer:
    try:
        shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise LstsqError(f"the stacks {a.shape[:-2]} and {b.shape[:-2]} do not broadcast") from None
    (m, n), k, count = a.shape[-2:], b.shape[-1], math.prod(shape)
    all_a, all_b = np.broadcast_to(a, (*shape, m, n)), np.broadcast_to(b, (*shape, m, k))
    kinds = a.dtype.kind + b.dtype.kind
    dtype: np.dtype[Any] = FLOAT64
    if "c" in kinds:  # NumPy takes any integer as a double
        dtype = np.result_type(a, b) if set(kinds) <= {"c", "f"} else np.dtype(np.complex128)
    real = np.finfo(dtype).dtype
    x, rss = np.empty((count, n, k), dtype), np.full((count, k), np.nan, real)
    rank, s = np.empty(count, np.int32), np.empty((count, min(m, n)), real)
    in_lanes = _is_ours(a, b) and 1 + n + k <= MAX_LANE_WIDTH and m * (1 + n + k) < MANY_VALUES
    step = max(8, BLOCK_VALUES // (m * (n + k))) if in_lanes else 1

    def solve_some(start: int) -> None:
        part = slice(start, min(start + step, count))
        singly: Any = [start]
        if in_lanes:
            where = part if len(shape) == 1 else np.unravel_index(range(count)[part], shape)
            (x[part], rss[part], rank[part], s[part]), unsure = _solve_lanes(
                all_a[where], all_b[where], rcond
            )
            singly = start + np.flatnonzero(unsure)
        for at in singly:
            where = np.unravel_index(at, shape)
            x[at], squares, rank[at], s[at] = _solve_one(all_a[where], all_b[where], rcond)
            rss[at] = squares if len(squares) else np.nan

    threads = thread_count() if count > step and m * (n + k) <= BLOCK_VALUES else 1
    try:
        list(ordered_map(solve_some, range(0, count, step), threads))
    except (BadValue, LstsqError):
        raise _not_finite(a, b) from None
    x, rss, rank, s = (part.reshape(*shape, *part.shape[1:]) for part in (x, rss, rank, s))
    return x, rss, rank, s


def _solve_lanes(a: Array, b: Array, rcond: float | None) -> tuple[Answer, NDArray[np.bool_]]:
    """The answers for a 3-D stack, and which problems need NumPy to decide their rank."""
    (count, m, n), k = a.shape, b.shape[2]
    stack = SumsStack.zeros(1 + n + k, count)
    if sum_runs([a.reshape(-1, n), b.reshape(-1, k)], None, m, stack):
        raise _not_finite(a, b)
    factors = np.empty((n, n + k, count))
    dtypes = [a.dtype] * n if rcond is None else None
    found = solve_stack(stack, k, False, 0.0, dtypes, factors=factors)
    x, s = found.coef, groups.singular_values(factors)
    ranks, unsure = _decide_ranks(factors.transpose(2, 0, 1), x, s, rcond, a.dtype)
    with np.errstate(over="ignore"):
        rss = np.where(ranks[:, None] == n, found.sigma**2 * (m - n), np.nan)
    return (x, rss, ranks, s), unsure


def _decide_ranks(
    factors: Floats, x: Floats, s: Floats, rcond: float | None, dtype: np.dtype[Any]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Decide the ranks of a stack of [R | effects], and give `x` the least norm where they are low.

    `x` comes with NaN for aliased columns. Also returns which ranks are in doubt.
    """
    n = x.shape[1]
    kept = ~np.isnan(x[..., 0])
    ranks = own_ranks = kept.sum(axis=1)
    unsure = np.zeros(len(x), bool)
    if rcond is not None:
        cutoff = rcond if 0 < rcond < 1 else np.finfo(float).eps / 2  # as LAPACK reads it
        ranks = np.minimum(own_ranks, (s > cutoff * s[:, :1]).sum(axis=1))
        if cutoff < LEAST_RESOLVED_RCOND:
            unsure = own_ranks < n
    for rank in set(own_ranks.tolist()) - {n}:
        some = own_ranks == rank
        triangles = factors[some, :, :n]
        sizes = np.abs(triangles).max(axis=1)
        rounding = SUMS_ROUNDING + (roundings_of([dtype]) if rcond is None else 0)
        combined = combinations(triangles, sizes, rounding * sizes)
        if 0 < rank < n - 1:
            terms = np.abs(combined) * sizes[kept[some]].reshape(-1, rank, 1)
            unsure[some] |= (terms.max(axis=1) / MAX_CANCELLATION > sizes).any(axis=1)
        x[some] = least_norm(combined, x[some], kept[some])
        s[some, rank:] = 0
    if rcond is not None and (cut := ranks < own_ranks).any():
        x[cut] = _truncated(factors[cut], ranks[cut])
    return ranks, unsure


def _truncated(factors: Floats, ranks: NDArray[np.intp]) -> Floats:
    """The solutions from the largest singular values alone."""
    n = factors.shape[1]
    u, s, vt = np.linalg.svd(factors[..., :n])
    s[np.arange(n) >= ranks[:, None]] = np.inf
    return vt.swapaxes(1, 2) @ (u.swapaxes(1, 2) @ factors[..., n:] / s[..., None])

"""`lstsq`: NumPy's least-squares interface on gramfit's arithmetic, for one problem or a stack."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import groups
from gramfit._core.dependence import shorten
from gramfit._core.precision import rounded_columns
from gramfit.errors import GramfitError
from gramfit.estimators.dependence import roundings_of
from gramfit.estimators.dual import Dual
from gramfit.estimators.near_square import MIN_SQUARE_COLUMNS, solve_near_square
from gramfit.estimators.solution import solve
from gramfit.estimators.stacked import solve_stack
from gramfit.sums.dense import BadValue, Sums, accumulate_whole
from gramfit.sums.responses import MANY_RESPONSES, accumulate_responses
from gramfit.sums.stacked import MANY_VALUES, MAX_LANE_WIDTH, SumsStack, sum_runs
from gramfit.support.parallel import ordered_map, thread_count

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from gramfit.estimators.dependence import Dtypes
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
# LAPACK is quicker for a smaller wide problem, and up to this condition number keeps the promise.
MIN_DUAL_VALUES, MAX_LAPACK_CONDITION = 2048, 1e3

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
    """Complex and empty problems go to NumPy."""
    real = a.dtype.kind != "c" != b.dtype.kind
    return real and a.shape[-2] > 0 < a.shape[-1] and b.shape[-1] > 0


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
    (m, n), k, s = a.shape, b.shape[1], None
    if m < n:
        return _solve_wide(a, b, rcond)
    dtypes = None if a.dtype is FLOAT64 or rcond is not None else _stored_types(a)
    if n >= MIN_SQUARE_COLUMNS and m < 2 * n:
        _refuse_non_finite(a, b)
        attempt = solve_near_square(a, b, rcond, dtypes)
        if attempt.x is not None:
            return attempt.x, attempt.rss, np.int32(attempt.rank), attempt.singular_values
        s = attempt.singular_values
    try:
        sums = _sum_rows(a, b)
    except BadValue:
        raise _not_finite(a, b) from None
    if sums.n_dropped:
        raise _not_finite(a, b)
    found = solve(sums, k, False, 0.0, dtypes, None if k >= MANY_RESPONSES else 1)
    x, factor, rss = found.coef, found.factor[0], found.scaled_rss
    if np.count_nonzero(sums.exponents):  # otherwise those are in the data's units already
        factor, rss = np.hstack([found.triangle, found.effects]), found.rss
    rank = int(np.count_nonzero(factor.diagonal()))
    if s is None:
        s = _singular_values(factor, rank)
    is_unsure = False
    if rank < n:
        cancellation = shorten(factor, x[None], roundings_of(dtypes) if dtypes else None)
        is_unsure, s[rank:] = cancellation.item() > MAX_CANCELLATION, 0
    if rcond is not None:
        ranks, unresolved = _cut_ranks(factor[None], x[None], s[None], np.array([rank]), rcond)
        rank, is_unsure = ranks[0], is_unsure or unresolved[0]
    if is_unsure and (answer := _by_svd(a, b, rcond, dtypes, factor)):
        return answer
    return x, rss if rank == n < m else np.empty(0), np.int32(rank), s


def _solve_wide(a: Array, b: Array, rcond: float | None) -> Answer:
    if a.size < MIN_DUAL_VALUES:
        *_, s = answer = _by_numpy(a, b, rcond)
        if rcond is not None or s[0] < MAX_LAPACK_CONDITION * float(s[-1]):
            return answer
    try:
        dual = Dual(a, b, None, False, None)
    except BadValue:
        raise _not_finite(a, b) from None
    s = dual.singular_values()
    if rcond is not None and not s[-1] > max(_cutoff(rcond), LEAST_RESOLVED_RCOND) * s[0]:
        return _by_numpy(a, b, rcond)
    x, _, rank = dual.fit(0.0)
    s[rank:] = 0
    return x, np.empty(0), np.int32(rank), s


def _cutoff(rcond: float) -> float:
    """As LAPACK reads it."""
    return rcond if 0 < rcond < 1 else float(np.finfo(float).eps) / 2


def _stored_types(a: Array) -> Dtypes:
    """For each column, its type if it holds rounded values, or else float64. None if none does."""
    if a.dtype.kind != "f" or a.itemsize >= 8 or not (marks := rounded_columns(a)).any():
        return None
    return [a.dtype if is_rounded else FLOAT64 for is_rounded in marks.tolist()]


def _singular_values(factor: Floats, rank: int) -> Floats:
    n = len(factor)
    if n <= MAX_JACOBI_COLUMNS:
        return groups.singular_values(factor[..., None])[0]
    if rank == n:
        return np.asarray(np.linalg.svd(factor[:, :n], compute_uv=False))
    s = np.zeros(n)
    s[:rank] = np.linalg.svd(factor[factor.diagonal() != 0, :n].T, compute_uv=False)
    return s


def _by_svd(
    a: Array, b: Array, rcond: float | None, dtypes: Dtypes, factor: Floats
) -> Answer | None:
    """NumPy's answer, unless the rank is ours to decide and NumPy finds no more than we did."""
    cutoff = rcond
    if rcond is None:
        cutoff = min(float(np.finfo(a.dtype if dtypes else FLOAT64).eps) * len(a), 0.5)
        a = a * factor[:, : len(factor)].any(axis=0)  # a column of rounding has zeros there
    answer = np.linalg.lstsq(np.asarray(a, FLOAT64), np.asarray(b, FLOAT64), cutoff)
    return answer if rcond is not None or answer[2] > np.count_nonzero(factor.diagonal()) else None


def _sum_rows(a: Array, b: Array) -> Sums:
    if b.shape[1] >= MANY_RESPONSES and a.size + b.size > BLOCK_VALUES:
        return accumulate_responses([a], b, None, thread_count())
    return accumulate_whole(a, b, None, cross_responses=False, threads=None)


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
    in_lanes &= m >= n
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
    """The answers for a 3-D stack, and which problems must be solved again by themselves."""
    (count, m, n), k = a.shape, b.shape[2]
    stack, rows = SumsStack.zeros(1 + n + k, count), a.reshape(-1, n)
    if sum_runs([rows, b.reshape(-1, k)], None, m, stack):
        raise _not_finite(a, b)
    factors = np.empty((n, n + k, count))
    dtypes = _stored_types(rows) if rcond is None else None
    found = solve_stack(stack, k, False, 0.0, dtypes, factors=factors)
    x, s, ranks = found.coef, groups.singular_values(factors), found.rank
    factors, unsure = factors.transpose(2, 0, 1), np.zeros(count, bool)
    if len(low := np.flatnonzero(ranks < n)):
        shortest = np.ascontiguousarray(x[low])
        roundings = found.regression.roundings
        cancellations = shorten(np.ascontiguousarray(factors[low]), shortest, roundings)
        x[low], unsure[low] = shortest, cancellations > MAX_CANCELLATION
        s[np.arange(n) >= ranks[:, None]] = 0
        if dtypes:  # a column may be exact here, and rounded only in other problems
            marks = rounded_columns(a[low].swapaxes(0, 1).reshape(m, -1)).reshape(-1, n)
            unsure[low] |= (marks != [dtype != FLOAT64 for dtype in dtypes]).any(axis=1)
    if rcond is not None:
        ranks, unresolved = _cut_ranks(factors, x, s, ranks, rcond)
        unsure |= unresolved
    with np.errstate(over="ignore"):
        rss = np.where(ranks[:, None] == n, found.sigma**2 * (m - n), np.nan)
    return (x, rss, ranks, s), unsure


def _cut_ranks(
    factors: Floats, x: Floats, s: Floats, own_ranks: Array, rcond: float
) -> tuple[Array, NDArray[np.bool_]]:
    """Apply NumPy's rule to a stack of [R | effects], solving again where it lowers the rank.

    Also returns which problems may have singular values above the cutoff that the sums hide.
    """
    n, cutoff = x.shape[1], _cutoff(rcond)
    ranks = np.minimum(own_ranks, (s > cutoff * s[:, :1]).sum(axis=1))
    if (cut := ranks < own_ranks).any():
        u, kept, vt = np.linalg.svd(factors[cut, :, :n])
        kept[np.arange(n) >= ranks[cut, None]] = np.inf
        x[cut] = vt.swapaxes(1, 2) @ (u.swapaxes(1, 2) @ factors[cut, :, n:] / kept[..., None])
    return ranks, (own_ranks < n) & (cutoff < LEAST_RESOLVED_RCOND)

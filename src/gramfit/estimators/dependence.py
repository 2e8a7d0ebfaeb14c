"""How aliased columns depend on the kept ones, and the least-norm solution that follows.

Most arrays have a first axis for a stack of problems of equal rank.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Floats

MAX_MULTIPLE = 30
# A difference below this share of its terms is their rounding.
MIN_REMAINDER = 1e-14
SVD_CUTOFF = 1e-6


def combinations(triangles: Floats, norms: Floats, tolerances: Floats) -> Floats:
    """C (problems, rank, p) such that X = X[:, kept] @ C, from R with zeros in its aliased rows.

    `tolerances` bound each column's rounding, in the units of `norms`. A term that is lost in the
    rounding becomes 0: it would tie together unrelated columns whose units lie far apart.
    """
    kept = triangles.diagonal(axis1=1, axis2=2) != 0
    count, p = kept.shape
    rank = int(kept[0].sum())
    rows = triangles[kept].reshape(count, rank, p)
    square = rows.swapaxes(1, 2)[kept].reshape(count, rank, rank).swapaxes(1, 2)
    found = np.linalg.solve(square, rows)
    sizes = np.abs(found)
    noise = tolerances[:, None] + tolerances[kept].reshape(count, 1, rank) @ sizes
    found[sizes * norms[kept].reshape(count, rank, 1) <= noise] = 0
    found.swapaxes(1, 2)[kept] = np.tile(np.eye(rank), (count, 1))
    return found


def least_norm(combined: Floats, slopes: Floats, kept: NDArray[np.bool_]) -> Floats:
    """The shortest x (problems, p, m) with C x = slopes[kept]: x = Cᵀ (C Cᵀ)⁻¹ slopes[kept]."""
    (count, rank, p), m = combined.shape, slopes.shape[2]
    system = np.concatenate([combined, slopes[kept].reshape(count, rank, m)], axis=2)
    combined, wanted = system[..., :p], system[..., p:]
    # Gauss-Jordan steps put large columns in the place of small ones, until C is well-conditioned.
    while len(some := np.flatnonzero(np.abs(combined).max(axis=(1, 2), initial=0) > MAX_MULTIPLE)):
        rows, columns = np.divmod(np.abs(combined[some]).reshape(len(some), -1).argmax(axis=1), p)
        pivot_rows = system[some, rows] / system[some, rows, columns, None]
        change = system[some, :, columns, None] * pivot_rows[:, None]
        rest = system[some] - change
        system[some] = np.where(np.abs(rest) > MIN_REMAINDER * np.abs(change), rest, 0)
        system[some, rows] = pivot_rows
    transposed = combined.swapaxes(1, 2)
    products, x = combined @ transposed, np.zeros_like(slopes)
    for _ in range(2):  # the second round makes up for the rounding of the first
        x += transposed @ np.linalg.solve(products, wanted - combined @ x)
    return x


def truncated_svd(products: Floats, p: int, noise: float) -> Floats:
    """One problem's slopes, from the cross-products of [X | y].

    Singular values of X count as zero up to `noise`, and up to scikit-learn's share of the largest.
    """
    squares, directions = np.linalg.eigh(products[:p, :p])
    used = squares > max(SVD_CUTOFF**2 * squares[-1], noise**2)
    slopes: Floats = (
        directions[:, used] / squares[used] @ (directions[:, used].T @ products[:p, p:])
    )
    return slopes

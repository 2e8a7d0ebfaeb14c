"""The effects of the smaller factors, once the largest is eliminated: conjugate gradients.

Arrays are (levels, width). Each column is a system of its own, and they share every pass over the
cells. "Energy" is δᵀSδ for an error δ in the effects: it is the error of a sum of squares.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from gramfit._core.laplacian import ApproximateCholesky
from gramfit.errors import GramfitError
from gramfit.support.memory import aligned_empty, aligned_zeros
from gramfit.support.parallel import checkpoint, ordered_map

if TYPE_CHECKING:
    from gramfit._core.schur import Elimination
    from gramfit.sums.effects import CellTable
    from gramfit.support.array_types import Floats

MAX_STEPS = 10_000
# A task has at least this many cells, and several for each level that it must write a sum for.
MIN_TASK_CELLS, CELLS_PER_LEVEL, MAX_TASKS = 1 << 17, 16, 16
# Up to these counts of levels, and of levels × cells, the whole matrix is formed and inverted.
MAX_DIRECT_LEVELS, MAX_DIRECT_WORK = 128, 1 << 22
# If the diagonal has not cut the energy by this much in so many steps, the data are poorly
# connected. Factors of few levels keep it, as each level can cost only one step.
TRIAL_STEPS, TRIAL_GAIN, FEW_LEVELS = 3, 1e-4, 32
# One run of float64 steps can cut the energy by no more than this.
MAX_GAIN = 1e-22
# The smallest eigenvalue that the steps have met may be this far above the true one.
SAFETY = 10


class ReducedSystem:
    """S = the Schur complement. `spans` are each factor's levels, and `weights` their totals."""

    def __init__(
        self,
        elimination: Elimination,
        cells: CellTable,
        spans: list[range],
        weights: Floats,
        threads: int,
    ) -> None:
        self._elimination, self._cells, self._spans = elimination, cells, spans
        self._weights, self._threads, self.n_steps = weights[:, None], threads, 0
        n_cells, n_levels = len(cells.others), len(weights)
        count = n_cells // max(MIN_TASK_CELLS, CELLS_PER_LEVEL * n_levels)
        count = 1 << min(max(count, 1), MAX_TASKS).bit_length() - 1
        edges = np.searchsorted(cells.starts, np.linspace(0, n_cells, count + 1))
        # Runs of the largest factor's levels. They are cut without regard to the threads.
        self.tasks = [range(*ends) for ends in pairwise(edges.tolist())]
        # The preconditioner is the inverse if there is one; else the diagonal, with these factors.
        self._inverse: Floats | None = None
        self._graphs: dict[range, ApproximateCholesky] = {}
        self._is_on_trial = max(map(len, spans)) > FEW_LEVELS
        self._is_direct = n_levels <= MAX_DIRECT_LEVELS and n_levels * n_cells <= MAX_DIRECT_WORK

    def solve(self, residuals: Floats, tolerances: Floats) -> tuple[Floats, Floats]:
        """δ with S δ = residuals, and the energy that is left: if possible, within tolerance."""
        if self._is_direct:
            self._inverse = self._inverted(residuals.shape[1])
            self._is_direct = self._is_on_trial = False
        effects, direction = aligned_zeros(*residuals.shape), aligned_zeros(*residuals.shape)
        sizes: list[Floats] = []  # rᵀ M⁻¹ r, before each step
        gains: list[Floats] = []  # the energy that each step removed
        while True:
            preconditioned = self._precondition(residuals)
            sizes.append(np.maximum(_dots(residuals, preconditioned), 0))
            # Energy is at most the size over the smallest eigenvalue. The gains that followed a
            # step are a lower bound on its energy, and so show how small that eigenvalue is.
            ratios = _ratio(np.cumsum(gains[::-1], axis=0)[::-1], np.array(sizes[:-1]))
            energies = sizes[-1] * (SAFETY * ratios.max(initial=1) if gains else 1 / MAX_GAIN**0.5)
            is_open = (energies > tolerances) & (sizes[-1] > MAX_GAIN * sizes[0])
            if not is_open.any():
                return effects, energies
            if self._is_on_trial and len(gains) == TRIAL_STEPS:
                self._is_on_trial = False
                if (sizes[-1] > TRIAL_GAIN * sizes[0])[is_open].any():
                    self._factor_graphs()
                    rest, energies = self.solve(residuals, tolerances)
                    return effects + rest, energies
            self._count_step()
            direction *= _ratio(sizes[-1], sizes[-2]) if gains else 0
            direction += preconditioned
            product = self._multiply(direction)
            lengths = _ratio(sizes[-1], _dots(direction, product)) * is_open
            effects += lengths * direction
            residuals = residuals - lengths * product
            gains.append(lengths * sizes[-1])

    def _count_step(self) -> None:
        checkpoint()
        self.n_steps += 1
        if self.n_steps > MAX_STEPS:
            raise not_converged()

    def _multiply(self, vector: Floats) -> Floats:
        def part(levels: range) -> Floats:
            out = aligned_zeros(*vector.shape)
            self._elimination.multiply(levels, vector, out)
            return out

        total, *others = ordered_map(part, self.tasks, min(self._threads, len(self.tasks)))
        for other in others:
            total += other
        return total

    def _precondition(self, residuals: Floats) -> Floats:
        if self._inverse is not None:
            return np.einsum("ij,jk->ik", self._inverse, residuals)
        result = np.divide(residuals, self._weights, out=aligned_empty(*residuals.shape))
        for span, factor in self._graphs.items():
            result[span.start : span.stop] = residuals[span.start : span.stop]
            factor.solve(result[span.start : span.stop])
        return result

    def _factor_graphs(self) -> None:
        for at, span in enumerate(self._spans):
            if len(span) > FEW_LEVELS:
                self._graphs[span] = ApproximateCholesky(self._cells, at, span)

    def _inverted(self, width: int) -> Floats:
        """The inverse of S scaled by the weights, with an eigenvalue of 1 for its null space."""
        size, scales = len(self._weights), self._weights**-0.5
        units = (np.eye(size, width, -start) * scales for start in range(0, size, width))
        matrix = np.hstack(list(map(self._multiply, units)))[:, :size] * scales
        values, vectors = np.linalg.eigh(matrix)
        vectors *= scales
        return np.einsum("ik,jk->ij", vectors / np.where(values > 1e-12, values, 1), vectors)


def not_converged() -> GramfitError:
    return GramfitError(
        "the absorbed effects did not converge, so there is no result; the factors are almost "
        "dependent, or the weights extreme: leave a factor out, or make the smallest a category"
    )


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->j", left, right)


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)

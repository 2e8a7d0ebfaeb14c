"""Absorbs factors: from moments and sums by level, to the moments of columns less their effects.

For effects α of any accuracy, with b the sums by level and r = b - DᵀWDα, those cross-products are
XᵀWX - bᵀα - αᵀr, up to an error of second order. This is worked out in double-double, and α is
improved until that error is negligible beside what is left.
"""

from __future__ import annotations

from itertools import accumulate, combinations, pairwise, starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import by_code, level_graph, schur
from gramfit.estimators.dependence import SUMS_ROUNDING
from gramfit.estimators.effects import Effects, groups_of
from gramfit.estimators.reduced import ReducedSystem, not_converged
from gramfit.sums.dense import Sums
from gramfit.support.memory import aligned_empty, aligned_zeros
from gramfit.support.parallel import ordered_map

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.keys import KeyNumbering
    from gramfit.sums.effects import LevelTotals
    from gramfit.support.array_types import Floats, Integers

MAX_ROUNDS = 12
MIN_TASK_LEVELS = 1 << 14
# The error allowed in a sum of squares within levels: as a share of one row's variance, and of the
# smallest variance in any direction.
ROW_TOLERANCE, DIRECTION_TOLERANCE = 1e-9, 1e-13
# Float64 effects can fit a column to this share of its norm. What they leave of it is rounding if
# it is within the second share.
BEST_FIT, ITERATED_ROUNDING = 1e-13, 1e-11
# The witness may leave this much energy, for each unit of a row's weight.
WITNESS_TOLERANCE = 1e-10
# Columns are nearly dependent below this eigenvalue of their correlations.
NEARLY_DEPENDENT = 1e-12


class Absorbed(NamedTuple):
    # For each group. Their means are 0, and their count of rows is less the effects' parameters.
    sums: list[Sums]
    effects: Effects
    # How closely the values of each column can be trusted, as a share of what is left of it.
    roundings: Floats
    # (groups, columns): each one's root total sum of squares, without the singletons.
    root_tss: Floats


def absorb(
    moments: list[Sums],
    totals: LevelTotals,
    levels: list[KeyNumbering],
    n_responses: int,
    roundings: Floats,
    threads: int,
) -> Absorbed:
    """`moments` are each group's, and `roundings` those of the stored columns. Uses `totals` up."""
    system = _EffectSystem(moments, totals, levels, threads)
    products, k = system.solve(), system.n_columns
    within = np.maximum(products[:, :k, 0, :k].diagonal(axis1=1, axis2=2), 0)
    stored = np.hypot(
        np.sqrt(system.squares),
        np.sqrt(system.weights) * system.means[:, 0, :k] * system.scales[:, :k],
    )
    of_solve = ITERATED_ROUNDING if system.reduced else SUMS_ROUNDING
    noise = roundings * stored + of_solve * np.sqrt(system.squares)
    is_explained = np.sqrt(within) <= noise
    within[is_explained] = 0
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.where(is_explained, 0, noise / np.sqrt(within))
    shares[_smallest_eigenvalues(products[:, :k, 0, :k], ~is_explained) > NEARLY_DEPENDENT] = 0

    values = system.effects_with_witness()
    dropped = system.drop_singletons(values)
    scales, weights = system.scales[:, :k], system.weights
    with np.errstate(all="ignore"):
        between = system.squares - within - dropped.squares
        between -= np.square(dropped.sums) / (weights - dropped.weights[:, None])
        root_tss = np.sqrt(within + np.maximum(between, 0)) / scales
        noise = 100 * np.where(is_explained, noise / np.sqrt(weights) / scales, 0)
    system.restore_units(values)
    n = np.array([sums.n for sums in moments]) - dropped.counts
    effects = Effects(
        levels,
        values,
        means=system.means[:, 0].copy(),
        norms=np.sqrt(system.squares) / scales,
        noise=np.nan_to_num(noise),
        root_tss=root_tss[:, k - n_responses :],
        n=n,
        n_singletons=dropped.counts,
        n_levels=dropped.n_levels_left,
    )
    n_free = np.maximum(n - effects.n_parameters, np.sign(n))
    products[:, :k, :, :k] *= ~(is_explained[:, :, None, None] | is_explained[:, None, None, :])
    sums = list(map(_within, moments, products, scales, n_free, dropped.log_weights))
    return Absorbed(sums, effects, np.maximum(roundings, shares.max(axis=0)), root_tss)


class _Singletons(NamedTuple):
    """By group: the rows that were dropped, with their columns' weighted sums about the means."""

    counts: Integers
    weights: Floats
    log_weights: Floats
    sums: Floats
    squares: Floats
    n_levels_left: Integers


class _EffectSystem:
    """The columns are centred, and scaled by a power of two to a variance near 1 in each group.

    The factor with the most levels is `first`. The others' levels stand together, in `spans`.
    """

    def __init__(
        self, moments: list[Sums], totals: LevelTotals, levels: list[KeyNumbering], threads: int
    ) -> None:
        tables = [keyed.stack.sums[: len(keyed)] for keyed in totals.by_level]
        self.n_columns = k = len(moments[0].exponents) - 1
        self._scale(moments, tables[0].shape[2])
        self.groups = list(map(groups_of, levels))
        centred = (
            schur.centre(t, k, g, self.means, self.scales)
            for t, g in zip(tables, self.groups, strict=True)
        )
        self.level_weights, self.level_counts = map(list, zip(*centred, strict=True))
        self.first, self.threads = int(np.argmax(list(map(len, tables)))), threads
        self.others = [at for at in range(len(tables)) if at != self.first]
        edges = accumulate((len(tables[at]) for at in self.others), initial=0)
        self.spans = [range(*ends) for ends in pairwise(edges)]
        self.cells = totals.take_cells(self.first) if self.others else None
        first = tables[self.first], self.level_weights[self.first], self.groups[self.first]
        self.elimination = schur.Elimination(self.cells, *first)
        self.other_sums, self.other_groups = self._of_others(tables), self._of_others(self.groups)
        self.first_effects = aligned_empty(len(first[0]), first[0].shape[2])
        self.other_effects = aligned_zeros(len(self.other_sums), first[0].shape[2])
        self.reduced = None
        if self.cells:
            for at, span in enumerate(self.spans[1:], 1):
                self.cells.others[:, at] += span.start
            weights = self._of_others(self.level_weights)[:, 0]
            self.reduced = ReducedSystem(self.elimination, self.cells, self.spans, weights, threads)

    def _scale(self, moments: list[Sums], width: int) -> None:
        k, n_groups = self.n_columns, len(moments)
        tables, exponents = (
            np.array([getattr(s, n) for s in moments]) for n in ("table", "exponents")
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            variances = tables[:, 0].diagonal(axis1=1, axis2=2)[:, 1:] / tables[:, 0, :1, 0]
        powers = np.frexp(np.sqrt(np.nan_to_num(np.maximum(variances, 0))))[1]
        self.n_rows = np.array([[max(sums.n, 1)] for sums in moments])
        self.weights = np.ldexp(tables[:, 0, :1, 0], 2 * exponents[:, :1])
        self.means, self.scales = np.zeros((n_groups, 2, width)), np.zeros((n_groups, width))
        self.means[:, :, :k] = np.ldexp(tables[:, :, 0, 1:], exponents[:, None, 1:])
        self.scales[:, :k] = np.ldexp(1.0, -powers - exponents[:, 1:])
        # (groups, columns and witness, 2, width): the upper triangles, in high and low parts.
        self.products = np.zeros((n_groups, k + 1, 2, width))
        units = 2 * exponents[:, :1, None, None] - powers[:, :, None, None] - powers[:, None, None]
        self.products[:, :k, :, :k] = np.ldexp(tables[:, :, 1:, 1:].swapaxes(1, 2), units)
        self.squares = np.maximum(self.products[:, :k, 0, :k].diagonal(axis1=1, axis2=2), 0)

    def _of_others(self, by_factor: list[Any]) -> Any:
        return np.concatenate([by_factor[0][:0], *(by_factor[at] for at in self.others)])

    def solve(self) -> Floats:
        """The products of the columns less their effects, laid out as `products`."""
        if not self.reduced:
            return self._evaluate()[0]
        # The witness starts at random and has no sums to fit, so only its null part survives. Its
        # energy is known exactly, which shows whether the steps found even the weakest links.
        k, caution = self.n_columns, 0.1
        self.other_effects[:, k] = np.random.default_rng(0).normal(size=len(self.other_effects))
        errors = np.full(self.other_effects.shape[1], np.inf)
        for _ in range(MAX_ROUNDS):
            products, residuals = self._evaluate()
            tolerances = self._tolerances(products)
            if products[:, k, 0, k].sum() > tolerances[k] and errors[k] <= tolerances[k]:
                caution *= 1e-4
            elif (errors <= tolerances).all():
                return products
            change, errors = self.reduced.solve(residuals, caution * tolerances)
            self.other_effects += change
        raise not_converged()

    def _evaluate(self) -> tuple[Floats, Floats]:
        """The products at the present effects, and the other factors' residuals."""

        def part(levels: range) -> tuple[Floats, Floats]:
            products, residuals = (
                np.zeros_like(self.products),
                aligned_zeros(*self.other_sums.shape),
            )
            effects = self.other_effects, self.first_effects
            self.elimination.solve_first(levels, *effects, residuals, products)
            return products, residuals

        n_levels = len(self.first_effects)
        edges = [*range(0, n_levels, max(MIN_TASK_LEVELS, self.products.size)), n_levels]
        tasks = self.reduced.tasks if self.reduced else list(starmap(range, pairwise(edges)))
        products, residuals = self.products.copy(), self.other_sums.copy()
        for parts in ordered_map(part, tasks, min(self.threads, len(tasks))):
            for total, more in zip((products, residuals), parts, strict=True):
                total, more = (each.reshape(-1, *each.shape[-2:]) for each in (total, more))
                by_code.merge_into(total, np.arange(len(total), dtype=np.int32), more)
        effects = np.stack([self.other_effects, np.zeros_like(self.other_effects)], axis=1)
        schur.subtract_products(products, self.other_groups, self.other_sums, effects)
        schur.subtract_products(products, self.other_groups, effects, residuals)
        return products, residuals[:, 0]

    def _tolerances(self, products: Floats) -> Floats:
        """The energy that each column's error may have: the least that any group allows."""
        k = self.n_columns
        within = np.maximum(products[:, :k, 0, :k].diagonal(axis1=1, axis2=2), 0)
        is_left = within > ITERATED_ROUNDING**2 * self.squares
        smallest = _smallest_eigenvalues(products[:, :k, 0, :k], is_left)[:, None]
        shares = np.minimum(ROW_TOLERANCE / self.n_rows, DIRECTION_TOLERANCE * smallest)
        allowed = np.maximum(shares * within, BEST_FIT**2 * self.squares)
        tolerances = np.full(products.shape[3], np.inf)
        tolerances[:k] = allowed.min(axis=0, where=self.squares > 0, initial=np.inf)
        tolerances[k] = WITNESS_TOLERANCE * self.weights.sum() / self.n_rows.sum()
        return tolerances

    def effects_with_witness(self) -> list[Floats]:
        """For each factor. Each connected group of two factors adds exactly to the witness."""
        values = [self.other_effects[span.start : span.stop] for span in self.spans]
        random, k = np.random.default_rng(0), self.n_columns
        for one, another in combinations(range(-1, len(self.spans)), 2) if self.cells else ():
            assert self.cells is not None
            spans = [self.spans[at] for at in (one, another) if at >= 0]
            n_levels, size = len(self.other_effects), sum(map(len, spans))
            labels = level_graph.connected_groups(self.cells, one, another, n_levels, size)
            shifts = random.uniform(-1e3, 1e3, n_levels)[labels]
            values[another][:, k] += shifts[spans[-1].start : spans[-1].stop]
            if one >= 0:
                values[one][:, k] -= shifts[spans[0].start : spans[0].stop]
            else:
                self.first_effects[:, k] -= shifts[
                    self.cells.others[self.cells.starts[:-1], another]
                ]
        values.insert(self.first, self.first_effects)
        return values

    def restore_units(self, values: list[Floats]) -> None:
        """The first factor's effects also take the low parts of the means."""
        units = 1 / np.where(self.scales, self.scales, 1)
        for at, (table, groups) in enumerate(zip(values, self.groups, strict=True)):
            schur.restore_units(table, groups, units, self.means[:, 1] * (at == self.first))

    def drop_singletons(self, values: list[Floats]) -> _Singletons:
        """Makes the effects of their levels NaN. They were fitted exactly, so no slope changes."""
        counts = np.concatenate([self.level_counts[self.first], self._of_others(self.level_counts)])
        n_first, k, n_groups = len(self.first_effects), self.n_columns, len(self.means)
        levels = np.flatnonzero(counts == 1)
        if self.cells and len(levels):
            cells, levels = level_graph.remove_singletons(self.cells, counts)
            weights = self.cells.weights[:, 0].take(cells, mode="clip")
            fits = self.first_effects[levels, :k] + self.other_effects[
                self.cells.others[cells], :k
            ].sum(axis=1)
        else:
            counts[levels], weights = 0, self.level_weights[self.first][levels, 0]
            fits = self.first_effects[levels, :k]
        left = [counts[n_first + span.start : n_first + span.stop] > 0 for span in self.spans]
        left.insert(self.first, counts[:n_first] > 0)
        for table, is_left in zip(values, left, strict=True):
            table[np.flatnonzero(~is_left)] = np.nan
        groups = self.groups[self.first][levels]

        def by_group(terms: Floats) -> Floats:
            totals = np.zeros((n_groups, *terms.shape[1:]))
            np.add.at(totals, groups, terms)
            return totals

        weighted = weights[:, None] * fits
        n_left = [
            np.bincount(g[is_left], minlength=n_groups) if n_groups > 1 else [is_left.sum()]
            for g, is_left in zip(self.groups, left, strict=True)
        ]
        return _Singletons(
            np.bincount(groups, minlength=n_groups),
            by_group(weights),
            by_group(np.log(weights)),
            by_group(weighted),
            by_group(weighted * fits),
            np.transpose(n_left),
        )


def _smallest_eigenvalues(triangles: Floats, is_used: NDArray[np.bool_]) -> Floats:
    """Of each group's correlations among the columns in use, from their upper triangles."""
    with np.errstate(all="ignore"):
        scales = np.where(is_used, triangles.diagonal(axis1=1, axis2=2) ** -0.5, 0)
    correlations = triangles * scales[:, :, None] * scales[:, None]
    correlations += np.eye(triangles.shape[1]) * ~is_used[:, None]
    return np.maximum(np.linalg.eigvalsh(correlations, "U")[:, 0], 0)


def _within(sums: Sums, products: Floats, scales: Floats, n: int, log_weights: float) -> Sums:
    """The moments with these scaled products in place of their own, and no means."""
    k, exponents, table = len(scales), sums.exponents, np.zeros_like(sums.table)
    powers = 1 - np.frexp(scales)[1] - exponents[1:]
    units = powers[:, None] + powers - 2 * exponents[0]
    table[:, 1:, 1:] = np.triu(np.ldexp(products[:k, :, :k].swapaxes(0, 1), units))
    table[:, 0, 0] = sums.table[:, 0, 0]
    counts = np.concatenate([[n], sums.counts[1:]])
    return Sums(table * (n > 0), exponents, counts, sums.log_weights - log_weights)

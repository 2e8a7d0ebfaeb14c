"""The lasso, the elastic net and non-negative least squares, from cross-products.

With G = XᵀWX and c = XᵀWy, the slopes minimise bᵀGb - 2 cᵀb + Σ ridgeⱼ bⱼ² + 2 Σ lassoⱼ |bⱼ|.
They do so exactly when each *correlation* rⱼ = (c - Gb)ⱼ meets the Karush-Kuhn-Tucker conditions:

    rⱼ = ridgeⱼ bⱼ + lassoⱼ sign(bⱼ)  where bⱼ is not zero,      |rⱼ| ≤ lassoⱼ  where it is.

Coordinate descent guesses the signs. An active-set method then solves the first condition on that
support, drops slopes that would change sign, and adds columns that break the second, until none do.
"""

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from gramfit._core.common.arrays cimport *
from gramfit._core.common.scalar_math cimport *
from gramfit._core.one_fit.cholesky cimport PlainFactor, cholesky_work_size, factorise
from gramfit._core.one_fit.support cimport *
from gramfit._core.one_fit.table cimport *
from gramfit._core.one_fit.team cimport Team, count_work

cnp.import_array()

cdef enum:
    MAX_SWEEPS = 100
    MAX_SWEEPS_BEFORE_LEAPS = 12
    MAX_LEAPS = 4
    MAX_WARM_SWEEPS = 2
    MIN_BLOCKED = 64  # columns, from which to factorise them all at once
    MAX_PLAIN_REFINEMENTS = 3
    STEPS_PER_COLUMN = 100

# The factor stays in float64 while every column keeps this share of its square after the others.
cdef double MIN_PLAIN_PIVOT = 1e-7
# A correction below this share of the slopes leaves an error of about its square.
cdef double FINAL_CORRECTION = 1e-9
# Penalties are known to a few roundings, so a correlation must pass its own by this share.
cdef double PENALTY_ROUNDING = 2e-15
# Dependent columns whose penalties agree to this share are equally good.
cdef double TIE = 1e-11


cdef class ElasticNet:
    """One response's slopes under one penalty after another, each started from the last.

    `products` is a table of moments with its normal equations below row 0, `tolerances` are the
    solver's for aliasing, and regressors that are not `usable` keep a slope of zero.
    """

    cdef DDMatrix gram  # G, with both triangles
    cdef DDVector moments, slopes, correlations  # c, b and r
    cdef DDVector step, gaps  # by position in the support
    cdef dd total  # the response's square
    cdef Support support
    cdef Py_ssize_t p
    cdef bint is_positive
    cdef bint is_tall  # with rows to spare, even a poor guess has independent columns
    cdef double* lasso
    cdef double* ridge
    cdef double* norms
    cdef double* tolerances
    cdef double* signs  # 0 outside the support
    cdef double* change
    cdef unsigned char[::1] usable, is_refused
    cdef Team team
    cdef list keep_alive

    def __init__(
        self, cnp.ndarray products, Py_ssize_t response, cnp.ndarray tolerances, usable,
        bint positive, Py_ssize_t n_rows, checkpoint,
    ):
        cdef Py_ssize_t p = len(tolerances), i, j
        cdef DDMatrix table = table_of(products, np.zeros(products.shape[2], np.int64))
        if not (p < full_rows(&table) and 0 <= response < table.width - 1 - p and len(usable) == p):
            raise ValueError("the table does not hold this regression")
        vectors, columns = np.zeros((15, p + 1)), np.empty(p + 1, np.intp)
        self.keep_alive = [vectors, columns, tolerances, checkpoint]
        self.p, self.is_positive, self.tolerances = p, positive, doubles(tolerances)
        self.usable, self.is_refused = np.array(usable, np.uint8), np.zeros(p, np.uint8)
        self.is_tall = n_rows >= 2 * p
        self.team = Team(<PyObject*> checkpoint, NULL, n_threads=1, member=0, work_done=0)
        self.moments, self.slopes = vector_of(vectors[0:2]), vector_of(vectors[2:4])
        self.correlations = vector_of(vectors[4:6])
        self.step, self.gaps = vector_of(vectors[6:8]), vector_of(vectors[8:10])
        self.lasso, self.ridge = doubles(vectors[10]), doubles(vectors[11])
        self.norms, self.signs = doubles(vectors[12]), doubles(vectors[13])
        self.change = doubles(vectors[14])
        self.gram = self.new_square()
        self.support = Support(self.new_square(), <Py_ssize_t*> cnp.PyArray_DATA(columns), 0, False)
        self.total = get(&table, square_at(&table, 1 + p + response))
        with nogil:
            for i in range(p):
                store(self.moments, i, entry(row_from(&table, 1 + i, 1 + p), response))
                store(self.correlations, i, entry(self.moments, i))
                self.norms[i] = sqrt(max(table.hi[square_at(&table, 1 + i)], 0))
                for j in range(p):
                    store(
                        row_from(&self.gram, i, 0), j,
                        entry(row_from(&table, 1 + min(i, j), 1), max(i, j)),
                    )

    cdef DDMatrix new_square(self) except *:
        cdef Py_ssize_t p = self.p, stride = round_up(p, DOUBLES_PER_LINE)
        cdef double* memory = scratch(self.keep_alive, 2 * p * stride)
        return DDMatrix(memory, memory + p * stride, NULL, p, p, stride)

    def solve(self, const double[:, ::1] lassos, const double[:, ::1] ridges, bint is_refined):
        """For each row of penalties: the slopes, (rows, 2, p), and the residual sum of squares.

        Unless `is_refined`, well-conditioned slopes are left as float64 finds them. Returns
        None if the steps do not end, which only rounding could cause.
        """
        cdef Py_ssize_t count = lassos.shape[0], p = self.p, k, j
        if not (lassos.shape[1] == ridges.shape[1] == p and ridges.shape[0] == count):
            raise ValueError("each regressor needs both penalties")
        cdef double[:, :, ::1] slopes = np.empty((count, 2, p))
        cdef double[::1] rss = np.empty(count)
        cdef Py_ssize_t first_sweeps = MAX_SWEEPS_BEFORE_LEAPS if self.is_tall else MAX_SWEEPS
        cdef bint is_optimal = True
        with nogil:
            for k in range(count):
                for j in range(p):
                    if self.ridge[j] != ridges[k, j]:
                        self.support.size = 0  # the factor includes the ridge
                    self.lasso[j], self.ridge[j] = lassos[k, j], ridges[k, j]
                if not self.support.is_exact:  # among nearly dependent columns it only misleads
                    self.descend(MAX_WARM_SWEEPS if k else first_sweeps)
                self.update_factor()
                if self.is_tall and not k:
                    self.leap()
                is_optimal &= self.optimise(is_refined)
                if self.break_ties():
                    is_optimal &= self.optimise(is_refined)
                for j in range(p):
                    slopes[k, 0, j], slopes[k, 1, j] = self.slopes.hi[j], self.slopes.lo[j]
                rss[k] = self.residual_square()
        return (np.asarray(slopes), np.asarray(rss)) if is_optimal else None

    # Coordinate descent

    cdef int descend(self, Py_ssize_t most_sweeps) except -1 nogil:
        """Sweep until the signs have held for a while: every column, then only the active ones."""
        cdef Py_ssize_t n_sweeps = 0, n_calm = 0
        while n_calm <= n_sweeps // 3 and n_sweeps < most_sweeps:
            n_calm = 0 if self.sweep(only_active=n_sweeps % 2) else n_calm + 1
            n_sweeps += 1
        return 0

    cdef int leap(self) except -1 nogil:
        """Improve a first guess by Newton's steps that ignore the signs, each followed by descent.

        That mends many signs at once, where `optimise` would take a solve for each.
        """
        cdef Py_ssize_t _step, j
        cdef bint has_crossed = True
        for _step in range(MAX_LEAPS):
            if self.support.is_exact or self.support.size < MIN_BLOCKED or not has_crossed:
                break
            self.solve_on_support(keeps_signs=False)
            has_crossed = False
            for j in range(self.p):
                has_crossed |= self.signs[j] * self.slopes.hi[j] < 0
            self.descend(MAX_WARM_SWEEPS)
            self.update_factor()
        return 0

    cdef int sweep(self, bint only_active) except -1 nogil:
        """Minimise along each column in turn, by soft thresholding. True if any sign changed."""
        cdef Py_ssize_t p = self.p, j
        cdef double old, new, square, pull, sign
        cdef bint has_changed = False
        for j in range(p):
            old, square = self.slopes.hi[j], self.gram.hi[j * self.gram.stride + j]
            if not old and (only_active or not self.usable[j]):
                continue
            pull = self.correlations.hi[j] + square * old
            new = max(self.excess(j, pull), 0)
            sign = copysign(1, pull) if new else 0
            new = sign * new / (square + self.ridge[j])
            has_changed |= sign != self.signs[j]
            self.signs[j] = sign
            if new != old:
                store(self.slopes, j, dd_of(new, 0))
                subtract_plain_multiple(
                    self.correlations.hi, new - old, row_from(&self.gram, j, 0).hi, p
                )
        count_work(&self.team, p * p)
        return has_changed

    cdef inline double excess(self, Py_ssize_t j, double correlation) noexcept nogil:
        """By how much a correlation passes column j's penalty."""
        correlation = correlation if self.is_positive else fabs(correlation)
        return correlation - self.lasso[j] * (1 + PENALTY_ROUNDING)

    # The active-set method

    cdef int optimise(self, bint is_refined) except -1 nogil:
        """From any slopes that agree with the support to the optimum. False if that never ends."""
        cdef Py_ssize_t n_refinements = 0, joined = -1, j
        cdef double correction
        for _ in range(STEPS_PER_COLUMN * (self.p + 10)):
            if self.support.is_exact or n_refinements:
                self.correlate_exactly()
            correction = self.solve_on_support()
            if joined >= 0 and self.signs[joined]:  # the cost fell, so others get another try
                for j in range(self.p):
                    self.is_refused[j] = False
            joined = self.worst_outsider()
            if joined >= 0:
                self.is_refused[joined], n_refinements = True, 0
                self.signs[joined] = copysign(1, self.correlations.hi[joined])
                self.join(joined)
            elif self.support.is_exact or not is_refined or (
                n_refinements and correction <= FINAL_CORRECTION
            ):
                for j in range(self.p):
                    self.is_refused[j] = False
                return True
            elif n_refinements < MAX_PLAIN_REFINEMENTS:
                n_refinements += 1
            else:
                self.become_exact()
        return False

    cdef double solve_on_support(self, bint keeps_signs=True) except -1 nogil:
        """Newton's step for fixed signs. A slope that reaches zero on the way leaves the support.

        Returns the size of the move, as a share of all the terms.
        """
        cdef Support* support = &self.support
        cdef Py_ssize_t leaving = 0, i, j
        cdef double moved = 0, length
        cdef dd gap
        for j in range(self.p):
            self.change[j] = 0
        for i in range(support.size):
            j = support.columns[i]
            gap = dd_sub(entry(self.correlations, j), dd_of(self.lasso[j] * self.signs[j], 0))
            store(self.gaps, i, dd_sub_product(gap, dd_of(self.ridge[j], 0), entry(self.slopes, j)))
        while leaving >= 0:
            for i in range(support.size):
                store(self.step, i, entry(self.gaps, i))
            substitute_forward(support, self.step)
            substitute_back(support, self.step)
            length = 1
            leaving = self.first_to_reach_zero(1, &length) if keeps_signs else -1
            self.move(length)
            if leaving >= 0:
                self.leave(leaving)
                for i in range(support.size):  # the rest of the way
                    gap = entry(self.gaps, i + (i >= leaving))
                    store(self.gaps, i, dd_mul(gap, two_sum(1, -length)))
            count_work(&self.team, self.p * self.p)
        for j in range(self.p):
            moved += fabs(self.change[j]) * self.norms[j]
        self.update_correlations()
        return moved / self.size_of_terms() if moved else 0

    cdef Py_ssize_t first_to_reach_zero(self, double direction, double* length) noexcept nogil:
        """The position of the slope that does so within `length` steps, which is cut; else -1."""
        cdef Py_ssize_t first = -1, i, j
        cdef double fall
        for i in range(self.support.size):
            j = self.support.columns[i]
            fall = -self.signs[j] * direction * self.step.hi[i]
            if fall > 0 and self.signs[j] * self.slopes.hi[j] <= length[0] * fall:
                first, length[0] = i, max(self.signs[j] * self.slopes.hi[j], 0) / fall
        return first

    cdef void move(self, double length) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef dd move
        for i in range(self.support.size):
            j, move = self.support.columns[i], dd_mul(entry(self.step, i), dd_of(length, 0))
            store(self.slopes, j, dd_add(entry(self.slopes, j), move))
            self.change[j] += move.hi

    cdef Py_ssize_t worst_outsider(self) noexcept nogil:
        """The column outside the support that breaks its condition most, or -1."""
        cdef double worst = ZERO_RESOLUTION * self.size_of_terms(), excess
        cdef Py_ssize_t found = -1, j
        for j in range(self.p):
            if self.usable[j] and not (self.signs[j] or self.is_refused[j]):
                excess = self.excess(j, self.correlations.hi[j])
                if excess > worst * self.norms[j]:
                    found, worst = j, excess / self.norms[j]
        return found

    cdef int break_ties(self) except -1 nogil:
        """Of dependent columns that are equally good, prefer the earlier. True if any was tried."""
        cdef Py_ssize_t last = self.p - 1, j
        cdef double size = self.size_of_terms(), margin
        cdef bint has_tried = False
        while last >= 0 and not self.signs[last]:
            last -= 1
        for j in range(last):
            if self.usable[j] and not (self.signs[j] or self.ridge[j]):
                margin = TIE * self.lasso[j] + self.tolerances[j] * size
                if self.excess(j, self.correlations.hi[j]) >= -margin:
                    self.signs[j] = 1 if self.is_positive else copysign(1, self.correlations.hi[j])
                    self.join(j, only_by_exchange=True)
                    has_tried = True
        return has_tried

    # The support

    cdef int update_factor(self) except -1 nogil:
        """Bring the factor into line with `signs`."""
        cdef Support* support = &self.support
        cdef Py_ssize_t n_active = 0, i, j
        for j in range(self.p):
            n_active += self.signs[j] != 0
        if not support.is_exact and n_active >= max(2 * support.size, <Py_ssize_t> MIN_BLOCKED):
            self.factorise_afresh(n_active)
        for i in reversed(range(support.size)):
            if not self.signs[support.columns[i]]:
                remove(support, i)
        for j in range(self.p):
            if self.signs[j] and not self.is_in_factor(j):
                self.join(j)
        return 0

    cdef int factorise_afresh(self, Py_ssize_t count) except -1 with gil:
        """By the blocked Cholesky. The support ends before any column that `join` must judge."""
        cdef Support* support = &self.support
        cdef Py_ssize_t* columns = support.columns
        cdef Py_ssize_t width = count + 1, n_found = 0, i, j
        keep_alive = []
        cdef DDMatrix table = DDMatrix(NULL, NULL, NULL, width, width, width)
        table.hi = scratch(keep_alive, 2 * width * width)
        table.lo = table.hi + width * width
        cdef PlainFactor factor = PlainFactor(
            scratch(keep_alive, count * count), count, count, scratch(keep_alive, count),
            scratch(keep_alive, cholesky_work_size(count, count)),
        )
        cdef const double* row
        with nogil:
            memset(table.hi, 0, 2 * width * width * sizeof(double))
            for j in range(self.p):
                columns[n_found] = j
                n_found += self.signs[j] != 0
            for i in range(count):
                row = row_from(&self.gram, columns[i], 0).hi
                for j in range(i + 1, count):
                    table.hi[(1 + i) * width + 1 + j] = row[columns[j]]
                factor.squares[i] = row[columns[i]] + self.ridge[columns[i]]
                table.hi[(1 + i) * (width + 1)] = factor.squares[i]
            support.size = 0
            for i in range(count if factorise(&factor, &table, False, &self.team) else 0):
                row = factor.entries + i * (count + 1)
                if self.is_doubtful(columns[i], row[0] * row[0], factor.squares[i]):
                    break
                memcpy(row_from(&support.factor, i, i).hi, row, (count - i) * sizeof(double))
                support.size += 1
        return 0

    cdef inline bint is_doubtful(self, Py_ssize_t j, double left, double square) noexcept nogil:
        """Whether so little is left of column j's square that float64 cannot judge it."""
        return left <= MIN_PLAIN_PIVOT * square + 100 * self.tolerances[j] ** 2

    cdef inline bint is_in_factor(self, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t i
        cdef bint is_found = False
        for i in range(self.support.size):
            is_found |= self.support.columns[i] == j
        return is_found

    cdef int become_exact(self) except -1 nogil:
        """Factorise the same columns again in double-double."""
        cdef Py_ssize_t count = self.support.size, i
        self.support.size, self.support.is_exact = 0, True
        for i in range(count):
            self.join(self.support.columns[i])
        return 0

    cdef int join(self, Py_ssize_t j, bint only_by_exchange=False) except -1 nogil:
        """Add column j, whose sign is set, to the factor.

        If the support determines it, it takes the place of another column, or stays out at zero.
        """
        cdef Support* support = &self.support
        cdef DDVector products = row_from(&self.gram, j, 0), above = self.gaps
        cdef dd square = dd_add(entry(products, j), dd_of(self.ridge[j], 0)), left
        cdef double noise
        cdef Py_ssize_t i
        while self.signs[j]:
            for i in range(support.size):
                store(above, i, entry(products, support.columns[i]))
            substitute_forward(support, above)
            left = dd_sub(square, inner_product(above, above, support.size))
            count_work(&self.team, support.size * support.size)
            if self.is_doubtful(j, left.hi, square.hi):
                if not support.is_exact:
                    self.become_exact()
                    continue
                noise = self.regress_on_support(j, above)
                if left.hi <= noise * noise:
                    only_by_exchange &= not self.exchange(j)
                    continue
            if only_by_exchange:
                self.signs[j] = 0
            else:
                append(support, j, above, left)
            break
        return 0

    cdef double regress_on_support(self, Py_ssize_t j, DDVector above) noexcept nogil:
        """Put column j's slopes on the support in `step`. Returns the residual of mere rounding."""
        cdef const Py_ssize_t* columns = self.support.columns
        cdef double noise = self.tolerances[j]
        cdef Py_ssize_t i
        for i in range(self.support.size):
            store(self.step, i, entry(above, i))
        substitute_back(&self.support, self.step)
        for i in range(self.support.size):
            noise += fabs(self.step.hi[i]) * self.tolerances[columns[i]]
        for i in range(self.support.size):
            if fabs(self.step.hi[i]) * self.norms[columns[i]] <= 10 * noise:
                store(self.step, i, dd_of(0, 0))
        return noise

    cdef bint exchange(self, Py_ssize_t j) noexcept nogil:
        """Trade slope between column j and the combination of the support that equals it.

        The fit stays, so the trade goes the way that lowers the penalty, until some slope is zero.
        Returns whether that slope was another column's.
        """
        cdef const Py_ssize_t* columns = self.support.columns
        cdef double sign = self.signs[j], saving = -self.lasso[j], length = INFINITY
        cdef double tie = TIE * self.lasso[j] + self.tolerances[j] / self.norms[j] * self.lasso[j]
        cdef Py_ssize_t i
        for i in range(self.support.size):
            saving += self.lasso[columns[i]] * self.signs[columns[i]] * sign * self.step.hi[i]
        cdef Py_ssize_t leaving = self.first_to_reach_zero(-sign, &length)
        if leaving < 0 or saving < -tie or (saving <= tie and columns[leaving] < j):
            sign, length = -sign, fabs(self.slopes.hi[j])  # column j gives its slope away
            leaving = self.first_to_reach_zero(-sign, &length) if length else -1
        self.move(-sign * length)
        if leaving < 0:
            store(self.slopes, j, dd_of(0, 0))
            self.signs[j] = 0
        else:
            store(self.slopes, j, dd_add(entry(self.slopes, j), dd_of(sign * length, 0)))
            self.leave(leaving)
        return leaving >= 0

    cdef void leave(self, Py_ssize_t position) noexcept nogil:
        cdef Py_ssize_t j = self.support.columns[position]
        store(self.slopes, j, dd_of(0, 0))
        self.signs[j] = 0
        remove(&self.support, position)

    # Sums over the slopes

    cdef void correlate_exactly(self) noexcept nogil:
        cdef DDVector correlations = self.correlations, row
        cdef Py_ssize_t j
        for j in range(self.p):
            store(correlations, j, entry(self.moments, j))
        for j in range(self.p):
            if self.signs[j]:
                row = row_from(&self.gram, j, 0)
                subtract_multiple(
                    correlations.hi, correlations.lo, entry(self.slopes, j), row.hi, row.lo, self.p
                )

    cdef void update_correlations(self) noexcept nogil:
        """Allow for `change`. In float64 its error is a share of the change, so soon negligible."""
        cdef double* shift = self.step.hi
        cdef Py_ssize_t p = self.p, j
        if self.support.is_exact:
            self.correlate_exactly()
            return
        for j in range(p):
            shift[j] = 0
        for j in range(p):
            if self.change[j]:
                subtract_plain_multiple(shift, self.change[j], row_from(&self.gram, j, 0).hi, p)
        for j in range(p):
            store(self.correlations, j, dd_add(entry(self.correlations, j), dd_of(shift[j], 0)))

    cdef double size_of_terms(self) noexcept nogil:
        cdef double size = sqrt(max(self.total.hi, 0))
        cdef Py_ssize_t j
        for j in range(self.p):
            size += fabs(self.slopes.hi[j]) * self.norms[j]
        return size

    cdef double residual_square(self) noexcept nogil:
        """yᵀWy - bᵀ(c + r)."""
        cdef dd left = dd_sub(self.total, inner_product(self.slopes, self.moments, self.p))
        return max(dd_sub(left, inner_product(self.slopes, self.correlations, self.p)).hi, 0)


cdef DDVector vector_of(cnp.ndarray planes) except *:
    return DDVector(doubles(planes), doubles(planes) + planes.shape[1])

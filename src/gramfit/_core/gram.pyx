"""Rows to moments: means and centred cross-products in double-double, in one pass.

A chunk of rows is summed in plain float64. If an error bound shows that the rounding could matter,
it is summed again while it is still in memory: in shorter running sums, or else compensated.
"""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from gramfit._core.common.arrays cimport *
from gramfit._core.common.scalar_math cimport *
from gramfit._core.vector cimport *

include "common/pack.pxi"
include "one_fit/table.pxi"
include "one_fit/tiles.pxi"
include "one_fit/cholesky.pxi"
include "one_fit/error_bound.pxi"
include "one_fit/screen.pxi"
include "one_fit/plain_pass.pxi"
include "one_fit/refinement.pxi"
include "one_fit/close_fit.pxi"
include "one_fit/exact_pass.pxi"

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 65536  # the most that are summed in vain before they are judged
    MIN_TRIAL_ROWS = 4096
    SMALL_JOB = 200_000  # rows × columns²: so little work that it may as well be exact
    MAX_LANE_STEPS = 128  # a longer running sum would round too much for ordinary data


@cython.final
cdef class Verdict:
    """What is to be done with the plain sums of a wide chunk."""

    cdef readonly bint stands
    cdef readonly Py_ssize_t pack_rows  # if not, the rows of a pack that would do; 0 if none would
    cdef readonly object factor  # if it can be kept
    cdef readonly object fits  # if the RSS must be taken from their residuals


cdef inline Py_ssize_t choose_pack_rows(Py_ssize_t width) noexcept nogil:
    """Long columns pay for a tile's last step; short ones let a dozen of them stay in L1."""
    cdef Py_ssize_t n_rows = PACK_ROWS // (1 if width > 16 else 4 if width >= 8 else 2)
    return min(n_rows, <Py_ssize_t> MAX_LANE_STEPS * LANES)


@cython.final
cdef class Accumulator:
    """Sums the rows of some arrays. An instance serves one thread.

    Column 0 of a table stands for the ones; the arrays' columns follow, regressors first.
    Long sums call `checkpoint` now and then, and stop if it raises.
    """

    cdef PackLoader loader
    cdef Frame frame
    cdef list keep_alive
    cdef object checkpoint
    cdef readonly list columns
    cdef readonly object weights
    cdef readonly Py_ssize_t n_regressors, n_responses, height, width
    cdef Py_ssize_t plain_rows  # in a pack of the next plain sum; 0 once those have failed
    cdef Tolerance tolerance  # of the last plain sum
    cdef double* fits  # for close fits, once one is met
    cdef double* squares
    cdef double* work

    def __cinit__(
        self, list columns, weights, checkpoint, *, Py_ssize_t n_responses, bint cross_responses
    ):
        cdef PackLoader* loader = &self.loader
        self.columns, self.weights, self.keep_alive = columns, weights, []
        self.checkpoint, loader.checkpoint = checkpoint, <PyObject*> checkpoint
        describe(columns, &loader.columns, self.keep_alive)
        if weights is not None:
            describe([weights], &loader.weights, self.keep_alive)
            if loader.weights.n_columns != 1 or loader.weights.n_rows != loader.columns.n_rows:
                raise ValueError("expected one weight for each row")
        if not 0 <= n_responses <= loader.columns.n_columns:
            raise ValueError("more responses than columns")
        self.width = 1 + loader.columns.n_columns
        self.n_regressors, self.n_responses = loader.columns.n_columns - n_responses, n_responses
        self.height = self.width if cross_responses else min(self.width, self.n_regressors + 2)
        loader.pack_rows = choose_pack_rows(self.width)
        self.allocate()

    cdef int allocate(self) except -1:
        cdef PackLoader* loader = &self.loader
        cdef Py_ssize_t row = round_up(self.width + MISSING, DOUBLES_PER_LINE)
        cdef Py_ssize_t pack_size = self.width * PACK_STRIDE
        cdef Py_ssize_t work_size = max(4 * row, cholesky_work_size(self.n_regressors, row))
        cdef Py_ssize_t n_small_rows = 5 + 2 * LANES + MAX_STRIPS_PER_COLUMN
        cdef Py_ssize_t size = 2 * pack_size + work_size + n_small_rows * row
        loader.pack.values = scratch(self.keep_alive, size)
        loader.pack.low_parts = loader.pack.values + pack_size
        self.work = loader.pack.low_parts + pack_size
        self.squares = self.work + work_size
        loader.pack.bounds = self.squares + row
        self.frame.shift = loader.pack.bounds + row
        self.frame.zeros = self.frame.shift + row
        self.frame.least = self.frame.zeros + row
        self.frame.most = self.frame.least + LANES * row
        loader.counts = <int64_t*> (self.frame.most + LANES * row)
        loader.strips = <const char**> (loader.counts + row)
        memset(self.frame.zeros, 0, row * sizeof(double))
        reset_counts(loader)
        return 0

    def sum_all(self, *, bint exact):
        """(table, exponents, counts, log_weights, factor), or the range that holds a bad value."""
        cdef PackLoader* loader = &self.loader
        cdef Py_ssize_t n_rows = loader.columns.n_rows, start = 0, stop, j
        exact |= n_rows <= SMALL_JOB // (self.width * self.width) or n_rows <= self.n_regressors
        # A short first chunk finds ill-conditioned data before much work is spent on them.
        stop = min(n_rows, <Py_ssize_t> CHUNK_ROWS)
        if not exact and stop >= 4 * max(<Py_ssize_t> MIN_TRIAL_ROWS, 32 * self.width):
            stop = max(<Py_ssize_t> MIN_TRIAL_ROWS, 32 * self.width)

        entries, exponents = new_zeros(3, 2, self.height, self.width), new_integers(self.width)
        counts = new_integers(MISSING + self.width)
        factor = None if exact else new_zeros(3, 1, self.n_regressors, self.width - 1)
        cdef DDMatrix total = table_of(entries, exponents), chunk = total
        if stop < n_rows:
            chunk.hi = scratch(self.keep_alive, (2 * self.height + 1) * self.width)
            chunk.lo = chunk.hi + self.height * self.width
            chunk.exponents = <int64_t*> (chunk.lo + self.height * self.width)
        cdef double* factor_data = NULL if exact else doubles(factor)
        cdef int64_t* total_counts = integers(counts)
        cdef double log_weights = 0
        self.plain_rows = 0 if exact else choose_pack_rows(self.width)

        with nogil:
            while start < n_rows:
                if not self.sum_chunk(start, stop, &chunk, factor_data):
                    break
                if chunk.hi != total.hi:
                    merge_into(&total, &chunk, self.work)
                for j in range(MISSING + self.width):
                    total_counts[j] += loader.counts[j]
                log_weights += loader.log_weights
                start, stop = stop, min(stop + CHUNK_ROWS, n_rows)
        if start < n_rows:
            return range(start, stop)
        if not self.plain_rows or chunk.hi != total.hi or not self.tolerance.covers_solve:
            factor = None
        return entries, exponents, counts, log_weights, factor

    cdef int sum_chunk(
        self, Py_ssize_t start, Py_ssize_t stop, DDMatrix* table, double* factor
    ) except -1 nogil:
        """Sum by the quickest way that is accurate enough. False if there is a bad value."""
        cdef PackLoader* loader = &self.loader
        cdef double* shift = self.frame.shift
        cdef Py_ssize_t n_roundings
        while self.plain_rows:
            loader.pack_rows = self.plain_rows
            n_roundings = roundings_with_carries(self.plain_rows)
            memset(table.hi, 0, 2 * table.height * table.width * sizeof(double))
            memset(table.exponents, 0, table.width * sizeof(int64_t))
            sample_shift(loader, start, stop, shift)
            if not plain_pass(loader, start, stop, shift, table):
                break
            judge_plain(
                table, self.n_regressors, shift, n_roundings,
                self.squares, factor, self.work, NULL, &self.tolerance,
            )
            if n_roundings <= self.tolerance.of_sums:
                if n_roundings > self.tolerance.of_rss:
                    self.mend_close_fit(start, stop, table, factor)
                return True
            self.plain_rows = shorter_pack(self.plain_rows, self.tolerance.of_sums)
        self.plain_rows, loader.pack_rows = 0, choose_pack_rows(self.width)
        return sum_exactly(loader, start, stop, &self.frame, table)

    cdef int mend_close_fit(
        self, Py_ssize_t start, Py_ssize_t stop, DDMatrix* table, const double* factor
    ) except -1 nogil:
        cdef Py_ssize_t p = self.n_regressors
        cdef double* rss = self.squares
        if not self.fits:
            with gil:
                self.fits = scratch(self.keep_alive, self.n_responses * (1 + p))
        find_fits(table, p, self.frame.shift, factor, self.fits)
        sum_residuals(&self.loader, start, stop, self.frame.shift, p, self.fits, rss)
        set_rss(table, p, self.fits, rss, self.work)
        return 0

    # With hundreds of columns, judging a chunk costs too much to do on every thread's share of the
    # rows. The rest are the steps of one plain chunk, for threads to share the summing.

    def part(self, rows):
        if rows == slice(0, self.loader.columns.n_rows):
            return self
        return Accumulator(
            [piece[rows] for piece in self.columns],
            None if self.weights is None else self.weights[rows],
            self.checkpoint,
            n_responses=self.n_responses,
            cross_responses=self.height == self.width,
        )

    def choose_shift(self):
        shift = new_zeros(1, self.width)
        sample_shift(&self.loader, 0, self.loader.columns.n_rows, doubles(shift))
        return shift

    def plain_products(self, cnp.ndarray shift, cnp.ndarray products):
        """(products, counts, log_weights), or None if plain arithmetic will not do.

        `products` is the matrix to fill, or None for a new one.
        """
        cdef Py_ssize_t size = self.height * self.width
        if products is None:
            products = buffer_of(size)[:size].reshape(self.height, self.width)
        elif products.size != size:
            raise ValueError("the matrix does not match the columns")
        cdef DDMatrix table = DDMatrix(
            doubles(products), NULL, NULL, self.height, self.width, self.width
        )
        cdef const double* offsets = doubles(shift)
        cdef bint trusted
        with nogil:
            memset(table.hi, 0, size * sizeof(double))
            trusted = plain_pass(&self.loader, 0, self.loader.columns.n_rows, offsets, &table)
        return (products, self.copy_counts(), self.loader.log_weights) if trusted else None

    def judge(
        self, cnp.ndarray entries, cnp.ndarray exponents, cnp.ndarray shift, spread,
        *, Py_ssize_t n_parts,
    ):
        """Centre the summed products of `n_parts` equal parts in place, and give the `Verdict`."""
        factor = new_zeros(3, 1, self.n_regressors, self.width - 1)
        cdef DDMatrix table = table_of(entries, exponents)
        cdef const double* offsets = doubles(shift)
        cdef double* factor_data = doubles(factor)
        cdef Py_ssize_t part_rows = self.loader.columns.n_rows // n_parts + 1
        cdef Py_ssize_t pack_rows = min(part_rows, self.loader.pack_rows)
        cdef Py_ssize_t n_roundings = count_roundings(pack_rows, part_rows // pack_rows + n_parts)
        n_roundings += CENTRING_ROUNDINGS
        with nogil:
            judge_plain(
                &table, self.n_regressors, offsets, n_roundings,
                self.squares, factor_data, self.work, <PyObject*> spread, &self.tolerance,
            )
        cdef Verdict verdict = Verdict()
        verdict.stands = n_roundings <= self.tolerance.of_sums
        verdict.factor = factor if self.tolerance.covers_solve else None
        if not verdict.stands:
            verdict.pack_rows = shorter_pack(self.loader.pack_rows, self.tolerance.of_sums)
            if not verdict.pack_rows:
                return verdict
            n_roundings = roundings_with_carries(verdict.pack_rows)
        if n_roundings > self.tolerance.of_rss:
            verdict.fits = new_zeros(2, self.n_responses, 1 + self.n_regressors)
            find_fits(&table, self.n_regressors, offsets, factor_data, doubles(verdict.fits))
        return verdict

    def sum_again(self, cnp.ndarray shift, *, Py_ssize_t pack_rows):
        """(table, exponents, counts, log_weights), in packs of the length that `judge` gave."""
        if not 0 < pack_rows <= PACK_ROWS:
            raise ValueError("no pack has this many rows")
        entries, exponents = new_zeros(3, 2, self.height, self.width), new_integers(self.width)
        cdef DDMatrix table = table_of(entries, exponents)
        cdef const double* offsets = doubles(shift)
        self.loader.pack_rows = pack_rows
        with nogil:
            plain_pass(&self.loader, 0, self.loader.columns.n_rows, offsets, &table)
            centre(&table, offsets, True)
        return entries, exponents, self.copy_counts(), self.loader.log_weights

    def sum_residuals(self, cnp.ndarray shift, cnp.ndarray fits):
        """Each response's RSS, for the fits that `judge` gave."""
        rss = new_zeros(1, self.n_responses)
        cdef const double* offsets = doubles(shift)
        cdef const double* fits_data = doubles(fits)
        cdef double* out = doubles(rss)
        cdef Py_ssize_t n_rows = self.loader.columns.n_rows
        with nogil:
            sum_residuals(&self.loader, 0, n_rows, offsets, self.n_regressors, fits_data, out)
        return rss

    def set_rss(
        self, cnp.ndarray entries, cnp.ndarray exponents, cnp.ndarray fits, cnp.ndarray rss
    ):
        """Make the table agree with these fits' RSS."""
        cdef DDMatrix table = table_of(entries, exponents)
        set_rss(&table, self.n_regressors, doubles(fits), doubles(rss), self.work)

    cdef cnp.ndarray copy_counts(self):
        counts = new_integers(MISSING + self.width)
        memcpy(integers(counts), self.loader.counts, (MISSING + self.width) * sizeof(int64_t))
        return counts


def merge(
    cnp.ndarray entries, cnp.ndarray exponents, cnp.ndarray other, cnp.ndarray other_exponents
):
    """Add the rows behind the second table to the first, in place."""
    cdef DDMatrix total = table_of(entries, exponents), part = table_of(other, other_exponents)
    if total.height != part.height or total.width != part.width:
        raise ValueError("the tables differ in shape")
    keep_alive = []
    merge_into(&total, &part, scratch(keep_alive, 4 * total.width))


def take(cnp.ndarray entries, cnp.ndarray exponents, cnp.ndarray positions):
    """The square table of the columns at these positions; -1 is a column of zeros."""
    cdef DDMatrix table = table_of(entries, exponents)
    cdef Py_ssize_t width = positions.shape[0], i, j, at
    cdef const int64_t* source = integers(positions)
    if table.height != table.width or positions.max() >= table.width:
        raise ValueError("the table does not hold these columns")
    result = new_zeros(3, 2, width, width)
    cdef double* taken = doubles(result)
    with nogil:
        for i in range(width):
            if i % 256 == 255:
                check_interrupt()
            for j in range(i, width):
                if source[i] >= 0 and source[j] >= 0:
                    at = min(source[i], source[j]) * table.stride + max(source[i], source[j])
                    taken[i * width + j] = table.hi[at]
                    taken[(width + i) * width + j] = table.lo[at]
    return result

"""Sparse rows to moments, by adding the outer product of each row's stored entries.

Centring would fill the rows, so the columns are taken in two kinds. The *border* has the ones, the
responses and the columns that are often non-zero; the dense kernel has found its moments already.
The other, *thin* columns are mostly zero, so their means are small beside their deviations and can
be taken out at the end without cancelling. With a and b thin, and c in the border:

    S(a, b) = Σ w a b - mean(a) Σ w b        S(a, c) = Σ a · w (c - mean(c))

All sums are in double-double, except that products of whole numbers are exact in float64.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs, ldexp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

cimport gramfit._core.common.vector_math as lanes
from gramfit._core.common.arrays cimport *
from gramfit._core.common.compressed cimport *
from gramfit._core.common.scalar_math cimport *
from gramfit._core.one_fit.table cimport DDMatrix, full_rows, get, put, square_at, table_of
from gramfit._core.vector cimport *

import numpy as np

cnp.import_array()

cdef enum:
    BATCH_ROWS = 32
    PRODUCTS_PER_CHECKPOINT = 1 << 24

cdef struct ColumnSurvey:
    double weight  # of the rows that have an entry in it
    double largest  # magnitude
    double fractions  # 0 if all its values are whole, and NaN if any is not finite

cdef struct Batch:  # some rows, scaled and parted into thin entries and border
    Py_ssize_t n_rows
    Py_ssize_t[BATCH_ROWS + 1] starts
    double[BATCH_ROWS] weights
    int32_t* ranks  # of each entry's column among the thin ones
    double* values
    double* border  # for each row, the border's values and then as many low parts


def survey(rows, cnp.ndarray weights):
    """For each column, a row with the fields of a ColumnSurvey."""
    cdef Compressed x = compressed(rows)
    if weights is not None and weights.size != x.n_rows:
        raise ValueError("the weights do not match the rows")
    cdef const double* row_weights = NULL if weights is None else doubles(weights)
    result = new_zeros(2, x.n_columns, 3)
    cdef ColumnSurvey* found = <ColumnSurvey*> doubles(result)
    cdef ColumnSurvey* column
    cdef double weight, size, no_fractions = ldexp(1, 52)
    cdef Py_ssize_t row, at
    with nogil:
        for row in range(x.n_rows):
            weight = row_weights[row] if row_weights else 1
            for at in range(x.starts[row], x.starts[row + 1]):
                column, size = &found[x.columns[at]], fabs(x.values[at])
                column.weight += weight
                column.largest = max(column.largest, size)
                column.fractions += fabs((size + no_fractions) - no_fractions - size)
    return result


@cython.final
cdef class SparseSummer:
    """The sums of rows that all count: no value is missing, and each weight is above zero.

    `border_table` holds the moments of the columns `in_border` and the responses. `exponents` are
    those of the whole table. `is_whole` promises that Σ w a b is exact in float64.
    """

    cdef Compressed x
    cdef const double* responses
    cdef const double* weights
    cdef DDMatrix border_table
    cdef cnp.ndarray exponents
    cdef bint is_whole
    cdef Py_ssize_t n_responses, n_thin, stride  # `stride` is the border's width in whole vectors
    # For each column of the table: its rank if it is thin, or else ~(its place in the border).
    cdef int32_t* places
    cdef double* scales
    cdef double* means  # of the border, then their low parts; 0 for the ones
    cdef double* pairs  # the upper triangle of Σ w a b, packed by rows; `dd` unless it is whole
    cdef double* crossed  # for each thin column, a row like a batch's border: Σ w a, then S(a, c)
    cdef list keep_alive

    def __init__(
        self, rows, cnp.ndarray responses, cnp.ndarray weights, *, cnp.ndarray in_border,
        cnp.ndarray border_table, cnp.ndarray exponents, bint is_whole,
    ):
        self.x, self.n_responses = compressed(rows), responses.shape[1]
        is_dense = np.concatenate([[True], in_border, np.ones(self.n_responses, bool)])
        if (len(is_dense) != len(exponents) or len(in_border) != self.x.n_columns
                or len(responses) != self.x.n_rows
                or (weights is not None and weights.size != self.x.n_rows)):
            raise ValueError("the arrays do not match the rows")
        places = np.where(is_dense, -is_dense.cumsum(), (~is_dense).cumsum() - 1).astype(np.int32)
        scales, border_exponents = np.ldexp(1.0, -exponents), exponents[is_dense]
        self.keep_alive = [rows, responses, weights, border_table, border_exponents, places, scales]
        self.border_table, self.exponents = table_of(border_table, border_exponents), exponents
        self.responses, self.is_whole = doubles(responses), is_whole
        self.weights = NULL if weights is None else doubles(weights)
        self.places, self.scales = small_integers(places), doubles(scales)
        self.n_thin = len(is_dense) - self.border_table.width
        self.stride = round_up(self.border_table.width, LANES)
        self.pairs = scratch(self.keep_alive, self.pairs_before(self.n_thin))
        self.crossed = scratch(self.keep_alive, 2 * self.stride * self.n_thin)
        self.means = scratch(self.keep_alive, 2 * self.stride)
        memset(self.means, 0, 2 * self.stride * sizeof(double))
        cdef Py_ssize_t j
        for j in range(1, self.border_table.width):
            self.means[j] = self.border_table.hi[j]
            self.means[self.stride + j] = self.border_table.lo[j]

    cdef inline Py_ssize_t pairs_before(self, Py_ssize_t rank) noexcept nogil:
        """How many doubles the earlier rows of `pairs` take."""
        cdef Py_ssize_t twice_the_entries = rank * (2 * self.n_thin + 1 - rank)
        return twice_the_entries >> self.is_whole

    cdef inline double* whole_pairs(self, Py_ssize_t rank) noexcept nogil:
        """A row of `pairs`, to be indexed by the other column's rank."""
        return self.pairs + self.pairs_before(rank) - rank

    cdef inline dd* exact_pairs(self, Py_ssize_t rank) noexcept nogil:
        return <dd*> (self.pairs + self.pairs_before(rank)) - rank

    def sum_band(self, Py_ssize_t first, Py_ssize_t stop, checkpoint):
        """Sum the table's rows for the thin columns of these ranks. Threads may take a band each."""
        if not 0 <= first <= stop <= self.n_thin:
            raise ValueError("the band is outside the table")
        keep_alive = []
        cdef Batch batch
        batch.ranks = <int32_t*> scratch(keep_alive, BATCH_ROWS * self.n_thin)
        batch.values = scratch(keep_alive, BATCH_ROWS * self.n_thin)
        batch.border = scratch(keep_alive, BATCH_ROWS * 2 * self.stride)
        cdef Py_ssize_t start = 0, work = 0, row, n_entries
        cdef Py_ssize_t n_doubles = self.pairs_before(stop) - self.pairs_before(first)
        with nogil:
            memset(self.pairs + self.pairs_before(first), 0, n_doubles * sizeof(double))
            n_doubles = 2 * self.stride * (stop - first)
            memset(self.crossed + 2 * self.stride * first, 0, n_doubles * sizeof(double))
            while start < self.x.n_rows:
                self.load(&batch, start, first)
                self.centre_border(&batch)
                for row in range(batch.n_rows):
                    self.add_row(&batch, row, stop)
                    n_entries = batch.starts[row + 1] - batch.starts[row] + 1
                    work += n_entries * (n_entries + self.stride)
                start += batch.n_rows
                if work > PRODUCTS_PER_CHECKPOINT:
                    work = 0
                    with gil:
                        checkpoint()

    cdef void load(self, Batch* batch, Py_ssize_t start, Py_ssize_t first_rank) noexcept nogil:
        """Fill the batch with the rows from `start`, less the thin columns before `first_rank`."""
        cdef const Compressed* x = &self.x
        cdef const int32_t* places = self.places + 1
        cdef const double* scales = self.scales + 1
        cdef Py_ssize_t m = self.n_responses, first_response = self.border_table.width - m
        cdef Py_ssize_t count = 0, row, at, place
        cdef double* border
        cdef double value
        batch.n_rows, batch.starts[0] = min(x.n_rows - start, <Py_ssize_t> BATCH_ROWS), 0
        memset(batch.border, 0, batch.n_rows * 2 * self.stride * sizeof(double))
        for row in range(batch.n_rows):
            border = batch.border + 2 * self.stride * row
            for at in range(x.starts[start + row], x.starts[start + row + 1]):
                place, value = places[x.columns[at]], x.values[at] * scales[x.columns[at]]
                if place < 0:
                    border[~place] = value
                else:
                    batch.ranks[count], batch.values[count] = place, value
                    count += place >= first_rank
            batch.starts[row + 1], border[0] = count, 1
            for at in range(m):
                value = self.responses[(start + row) * m + at]
                border[first_response + at] = value * scales[x.n_columns + at]
            value = self.weights[start + row] if self.weights else 1
            batch.weights[row] = value * self.scales[0] * self.scales[0]

    cdef void centre_border(self, Batch* batch) noexcept nogil:
        """Turn each value c of the border into w (c - mean(c))."""
        cdef Py_ssize_t stride = self.stride, row, v
        cdef const vec* means = <const vec*> self.means
        cdef const vec* low_means = <const vec*> (self.means + stride)
        cdef vec* highs
        cdef vec* lows
        cdef lanes.dd value
        for row in range(batch.n_rows):
            highs = <vec*> (batch.border + 2 * stride * row)
            lows = highs + stride // LANES
            for v in range(stride // LANES):
                value = lanes.two_sum(highs[v], -means[v])
                value = lanes.two_sum(value.hi, value.lo - low_means[v])
                if self.weights:
                    value = lanes.dd_mul(value, lanes.dd_of(vsplat(batch.weights[row]), vsplat(0)))
                highs[v], lows[v] = value.hi, value.lo

    cdef inline void add_row(
        self, const Batch* batch, Py_ssize_t row, Py_ssize_t stop_rank
    ) noexcept nogil:
        cdef const int32_t* ranks = batch.ranks
        cdef const double* values = batch.values
        cdef Py_ssize_t stride = self.stride, end = batch.starts[row + 1], a, b
        cdef double* whole
        cdef dd* exact
        cdef dd weighted
        for a in range(batch.starts[row], end):
            if ranks[a] >= stop_rank:
                break
            add_multiple(
                self.crossed + 2 * stride * ranks[a], values[a], batch.border + 2 * stride * row,
                stride,
            )
            weighted = two_product(batch.weights[row], values[a])
            if self.is_whole:
                whole = self.whole_pairs(ranks[a])
                for b in range(a, end):
                    whole[ranks[b]] += weighted.hi * values[b]
            else:
                exact = self.exact_pairs(ranks[a])
                for b in range(a, end):
                    exact[ranks[b]] = add_product(exact[ranks[b]], values[b], weighted)

    cdef inline dd crossed_entry(self, Py_ssize_t rank, Py_ssize_t place) noexcept nogil:
        cdef const double* row = self.crossed + 2 * self.stride * rank
        return dd_of(row[place], row[self.stride + place])

    cdef inline dd centred(self, dd mean, Py_ssize_t left, Py_ssize_t right) noexcept nogil:
        """S for the columns with these `places`, of which the left has this mean."""
        if left < 0 and right < 0:
            return get(&self.border_table, square_at(&self.border_table, ~left) + left - right)
        if left < 0 or right < 0:
            return self.crossed_entry(max(left, right), ~min(left, right))
        cdef dd total
        if self.is_whole:
            total = dd_of(self.whole_pairs(left)[right], 0)
        else:
            total = self.exact_pairs(left)[right]
        return dd_sub_product(total, mean, self.crossed_entry(right, 0))

    def write(self, cnp.ndarray entries):
        """Put the moments in a table of zeros, once every band is summed."""
        cdef DDMatrix table = table_of(entries, self.exponents)
        if table.width - table.height != self.border_table.width - self.border_table.height:
            raise ValueError("the table does not match its border")
        cdef dd weight = get(&self.border_table, 0), mean
        cdef Py_ssize_t i, j, place, start
        with nogil:
            put(&table, 0, weight)
            for i in range(1, table.width):
                place, start = self.places[i], square_at(&table, i) - i
                if place < 0:
                    mean = get(&self.border_table, ~place)
                else:
                    mean = dd_div(self.crossed_entry(place, 0), weight)
                put(&table, i, mean)
                for j in range(i, table.width if i < full_rows(&table) else i + 1):
                    put(&table, start + j, self.centred(mean, place, self.places[j]))


cdef inline dd add_product(dd total, double a, dd b) noexcept nogil:
    cdef dd product = two_product(a, b.hi)
    return dd_add(total, dd_of(product.hi, product.lo + a * b.lo))


cdef inline void add_multiple(
    double* totals, double factor, const double* terms, Py_ssize_t stride
) noexcept nogil:
    """totals += factor · terms. Both have `stride` high parts, and then their low parts."""
    cdef Py_ssize_t at = 0
    cdef lanes.dd total, product
    while at < stride:
        product = lanes.two_product(vsplat(factor), vload(terms + at))
        product.lo = vfma(vsplat(factor), vload(terms + stride + at), product.lo)
        total = lanes.dd_add(lanes.dd_of(vload(totals + at), vload(totals + stride + at)), product)
        vstore(totals + at, total.hi)
        vstore(totals + stride + at, total.lo)
        at += LANES

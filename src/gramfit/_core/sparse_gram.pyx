"""Sparse rows to moments, by adding the outer product of each row's stored entries.

Centring would fill the rows, so the columns are taken in two kinds. The *border* has the ones, the
responses and the columns that are often non-zero; the dense kernel has found its moments already.
The other, *thin* columns are mostly zero, so their means are small beside their deviations and can
be taken out at the end without cancelling. With a and b thin, and c in the border:

    S(a, b) = Σ w a b - mean(a) Σ w b        S(a, c) = Σ a · w (c - mean(c))

All sums are in double-double, except that small whole numbers are multiplied and added as int32.
Repeated values round alike, so that even those errors add up with the rows. A thin column's running
sums are therefore carried into a second table after about RUN_ENTRIES of its entries.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs, ldexp
from libc.stdint cimport int32_t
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
    RUN_ENTRIES = 1 << 14
    ROWS_PER_CARRY = 128 * BATCH_ROWS
    MAX_CACHED_BYTES = 8 << 20
    PRODUCTS_PER_CHECKPOINT = 1 << 24

cdef struct ColumnSurvey:
    double weight  # of the rows that have an entry in it
    double largest  # magnitude
    double fractions  # 0 if all its values are whole, and NaN if any is not finite

cdef struct Band:  # the rows of the tables that one thread sums, by rank
    Py_ssize_t first
    Py_ssize_t stop
    Py_ssize_t n_thin
    int32_t* run_lengths  # for each rank, the entries since its sums were last carried

cdef struct Batch:  # some rows, scaled and parted into thin entries and border
    Py_ssize_t n_rows
    Py_ssize_t[BATCH_ROWS + 1] starts
    double[BATCH_ROWS] weights
    const int32_t* ranks  # of each entry's column among the thin ones
    const double* values
    int32_t* whole_values  # room for `values` as integers
    int32_t* rank_buffer  # these two are used where the rows' own arrays will not do
    double* value_buffer
    const int32_t* next_columns  # the next batch's entries, to prefetch
    const double* next_values
    double* border  # for each row, the border's values and then as many low parts

ctypedef fused pair:
    int32_t
    dd


def survey(rows, cnp.ndarray weights):
    """For each column, a row with the fields of a ColumnSurvey."""
    cdef Compressed x = compressed(rows)
    if weights is not None and weights.size != x.n_rows:
        raise ValueError("the weights do not match the rows")
    cdef const double* row_weights = NULL if weights is None else doubles(weights)
    result = new_zeros(2, x.n_columns, 3)
    cdef ColumnSurvey* found = <ColumnSurvey*> doubles(result)
    cdef ColumnSurvey* column
    cdef double weight, size, fraction, no_fractions = ldexp(1, 52)
    cdef Py_ssize_t row, at
    with nogil:
        for row in range(x.n_rows):
            weight = row_weights[row] if row_weights else 1
            for at in range(x.starts[row], x.starts[row + 1]):
                column, size = &found[x.columns[at]], fabs(x.values[at])
                column.weight += weight
                fraction = fabs((size + no_fractions) - no_fractions - size)
                if (size > column.largest) | (fraction != 0):  # seldom, or else nearly always
                    column.largest = max(column.largest, size)
                    column.fractions += fraction
    return result


cdef inline pair* row_of_pairs(pair* pairs, Py_ssize_t n_thin, Py_ssize_t rank) noexcept nogil:
    """A row of a packed triangle, to be indexed by the other column's rank."""
    return pairs + (rank * (2 * n_thin - 1 - rank) >> 1)


cdef inline void add_multiple(
    vec* totals, double factor, const vec* terms, Py_ssize_t n_vectors
) noexcept nogil:
    """totals += factor · terms. Both have `n_vectors` of high parts, and then their low parts."""
    cdef lanes.dd total, product
    cdef Py_ssize_t v
    for v in range(n_vectors):
        product = lanes.two_product(vsplat(factor), terms[v])
        product.lo = vfma(vsplat(factor), terms[n_vectors + v], product.lo)
        total = lanes.dd_add(lanes.dd_of(totals[v], totals[n_vectors + v]), product)
        totals[v], totals[n_vectors + v] = total.hi, total.lo


cdef inline void move_pairs(dd* totals, dd* terms, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        totals[at], terms[at] = dd_add(totals[at], terms[at]), dd_of(0, 0)


cdef inline void add_batch(
    pair* pairs, vec* crossed, Py_ssize_t n_vectors, const Batch* batch, Band band
) noexcept nogil:
    """One loop does both sums, so that the border's arithmetic hides the wait for the pairs."""
    cdef const int32_t* ranks = batch.ranks
    cdef const double* values = batch.values
    cdef const int32_t* next_columns = batch.next_columns
    cdef const double* next_values = batch.next_values
    cdef int32_t* whole_values = batch.whole_values
    cdef const vec* border = <const vec*> batch.border
    cdef pair* totals
    cdef int32_t whole
    cdef dd weighted, product
    cdef double weight
    cdef Py_ssize_t row, end, a, b
    if pair is int32_t:
        for a in range(batch.starts[batch.n_rows]):
            whole_values[a] = <int32_t> values[a]
    for row in range(batch.n_rows):
        weight, end = batch.weights[row], batch.starts[row + 1]
        if band.n_thin * band.n_thin * sizeof(pair) > 2 * MAX_CACHED_BYTES:
            prefetch_pairs(pairs, ranks + batch.starts[row], ranks + end, band)
        for a in range(batch.starts[row], end):
            prefetch(next_columns + a)
            prefetch(next_values + a)
            if not band.first <= ranks[a] < band.stop:
                continue
            add_multiple(crossed + 2 * n_vectors * ranks[a], values[a], border, n_vectors)
            totals = row_of_pairs(pairs, band.n_thin, ranks[a])
            if pair is int32_t:
                whole = <int32_t> weight * whole_values[a]
                for b in range(a, end):
                    totals[ranks[b]] += whole * whole_values[b]
            else:
                band.run_lengths[ranks[a]] += 1
                weighted = two_product(weight, values[a])
                for b in range(a, end):
                    product = two_product(values[b], weighted.hi)
                    product.lo += values[b] * weighted.lo
                    totals[ranks[b]] = dd_add(totals[ranks[b]], product)
        border += 2 * n_vectors


cdef inline void prefetch_pairs(
    pair* pairs, const int32_t* ranks, const int32_t* end, Band band
) noexcept nogil:
    """A loop this light keeps many more loads from memory under way than the sums' own would."""
    cdef Py_ssize_t count = end - ranks, a, b
    for a in range(count):
        for b in range(a, count if band.first <= ranks[a] < band.stop else 0):
            prefetch(row_of_pairs(pairs, band.n_thin, ranks[a]) + ranks[b])


cdef void add_batch_of_any_width(
    pair* pairs, vec* crossed, Py_ssize_t n_vectors, const Batch* batch, Band band
) noexcept nogil:
    if n_vectors == 1:  # a constant saves the border's loop
        add_batch(pairs, crossed, 1, batch, band)
    else:
        add_batch(pairs, crossed, n_vectors, batch, band)


@cython.final
cdef class SparseSummer:
    """The sums of rows that all count: no value is missing, and each weight is above zero.

    `border_table` holds the moments of the columns `in_border` and the responses. `exponents` are
    those of the whole table. `is_whole` promises that each w and a is whole, and that Σ w a² fits
    in an int32.
    """

    cdef Compressed x
    cdef const double* responses
    cdef const double* weights
    cdef DDMatrix border_table
    cdef cnp.ndarray exponents
    cdef bint is_whole
    cdef bint is_ready  # whether the rows are thin and scaled as they stand
    cdef Py_ssize_t n_responses, n_thin, stride  # `stride` is the border's width in whole vectors
    # For each column of the table: its rank if it is thin, or else ~(its place in the border).
    cdef int32_t* places
    cdef double* scales
    cdef double* means  # of the border, then their low parts; 0 for the ones
    cdef char* pairs  # the upper triangle of Σ w a b, packed by rows: int32 if whole, or else `dd`
    cdef Py_ssize_t pair_size
    cdef double* crossed  # for each thin column, a row like a batch's border: Σ w a, then S(a, c)
    cdef dd* carried_pairs  # like `pairs` and `crossed`, but set only in the rows that `is_carried`
    cdef double* carried_crossed
    cdef bint* is_carried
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
        self.is_ready = not in_border.any() and not exponents.any()
        self.pair_size = sizeof(int32_t) if is_whole else sizeof(dd)
        self.pairs = <char*> scratch(self.keep_alive, self.bytes_before(self.n_thin) // 8 + 1)
        self.crossed = scratch(self.keep_alive, 2 * self.stride * self.n_thin)
        n_pairs = 0 if is_whole else self.n_thin * (self.n_thin + 1) // 2
        self.carried_pairs = <dd*> scratch(self.keep_alive, 2 * n_pairs)
        self.carried_crossed = scratch(self.keep_alive, 2 * self.stride * self.n_thin)
        self.is_carried = <bint*> scratch(self.keep_alive, self.n_thin)
        memset(self.is_carried, 0, self.n_thin * sizeof(bint))
        self.means = scratch(self.keep_alive, 2 * self.stride)
        memset(self.means, 0, 2 * self.stride * sizeof(double))
        cdef Py_ssize_t j
        for j in range(1, self.border_table.width):
            self.means[j] = self.border_table.hi[j]
            self.means[self.stride + j] = self.border_table.lo[j]

    cdef inline Py_ssize_t bytes_before(self, Py_ssize_t rank) noexcept nogil:
        """Where a row of `pairs` starts."""
        return rank * (2 * self.n_thin + 1 - rank) // 2 * self.pair_size

    def sum_band(self, Py_ssize_t first, Py_ssize_t stop, checkpoint):
        """Sum the rows for the thin columns of these ranks. Threads may take a band each."""
        if not 0 <= first <= stop <= self.n_thin:
            raise ValueError("the band is outside the table")
        keep_alive = []
        cdef Batch batch
        batch.whole_values = <int32_t*> scratch(keep_alive, BATCH_ROWS * self.n_thin // 2)
        batch.rank_buffer = <int32_t*> scratch(keep_alive, BATCH_ROWS * self.n_thin // 2)
        batch.value_buffer = scratch(keep_alive, BATCH_ROWS * self.n_thin)
        batch.border = scratch(keep_alive, BATCH_ROWS * 2 * self.stride)
        run_lengths = np.zeros(self.n_thin, np.int32)
        cdef Band band = Band(first, stop, self.n_thin, small_integers(run_lengths))
        cdef vec* crossed = <vec*> self.crossed
        cdef Py_ssize_t n_vectors = self.stride // LANES, start = 0, work = 0, size, n_entries
        with nogil:
            size = self.bytes_before(stop) - self.bytes_before(first)
            memset(self.pairs + self.bytes_before(first), 0, size)
            size = 2 * self.stride * (stop - first) * sizeof(double)
            memset(self.crossed + 2 * self.stride * first, 0, size)
            while start < self.x.n_rows:
                self.load(&batch, start)
                self.centre_border(&batch)
                if self.is_whole:
                    add_batch_of_any_width(<int32_t*> self.pairs, crossed, n_vectors, &batch, band)
                else:
                    add_batch_of_any_width(<dd*> self.pairs, crossed, n_vectors, &batch, band)
                start, n_entries = start + batch.n_rows, batch.starts[batch.n_rows] + BATCH_ROWS
                if start % ROWS_PER_CARRY == 0 or start == self.x.n_rows:
                    self.carry(band, start == self.x.n_rows)
                work += n_entries * (n_entries // BATCH_ROWS + self.stride)
                if work > PRODUCTS_PER_CHECKPOINT:
                    work = 0
                    with gil:
                        checkpoint()

    cdef void carry(self, Band band, bint is_last) noexcept nogil:
        """Move long running sums into the second table; or, at the end, all that it holds back."""
        cdef Py_ssize_t width = 2 * self.stride, rank, n_pairs
        cdef vec* crossed
        cdef vec* carried_crossed
        cdef dd* pairs
        cdef dd* carried_pairs
        cdef bint is_due
        for rank in range(band.first, band.stop):
            # Whole pairs need no carrying, and to carry the rest costs less than to count entries.
            is_due = self.is_whole or band.run_lengths[rank] >= RUN_ENTRIES
            if not (self.is_carried[rank] if is_last else is_due):
                continue
            crossed = <vec*> (self.crossed + width * rank)
            carried_crossed = <vec*> (self.carried_crossed + width * rank)
            n_pairs = 0 if self.is_whole else self.n_thin - rank
            pairs = row_of_pairs(<dd*> self.pairs, self.n_thin, rank) + rank
            carried_pairs = row_of_pairs(self.carried_pairs, self.n_thin, rank) + rank
            if not self.is_carried[rank]:
                memset(carried_crossed, 0, width * sizeof(double))
                memset(carried_pairs, 0, n_pairs * sizeof(dd))
            if is_last:
                crossed, carried_crossed = carried_crossed, crossed
                pairs, carried_pairs = carried_pairs, pairs
            add_multiple(carried_crossed, 1, crossed, self.stride // LANES)
            memset(crossed, 0, width * sizeof(double))
            move_pairs(carried_pairs, pairs, n_pairs)
            self.is_carried[rank], band.run_lengths[rank] = True, 0

    cdef void load(self, Batch* batch, Py_ssize_t start) noexcept nogil:
        """Fill the batch with the rows from `start`."""
        cdef const Compressed* x = &self.x
        cdef Py_ssize_t m = self.n_responses, first_response = self.border_table.width - m, row, j
        cdef double* border
        cdef double value
        batch.n_rows, batch.starts[0] = min(x.n_rows - start, <Py_ssize_t> BATCH_ROWS), 0
        memset(batch.border, 0, batch.n_rows * 2 * self.stride * sizeof(double))
        for row in range(batch.n_rows):
            border = batch.border + 2 * self.stride * row
            border[0] = 1
            for j in range(m):
                value = self.responses[(start + row) * m + j]
                border[first_response + j] = value * self.scales[1 + x.n_columns + j]
            value = self.weights[start + row] if self.weights else 1
            batch.weights[row] = value * self.scales[0] * self.scales[0]
            batch.starts[row + 1] = x.starts[start + row + 1] - x.starts[start]
        batch.ranks, batch.values = x.columns + x.starts[start], x.values + x.starts[start]
        batch.next_columns = batch.ranks + batch.starts[batch.n_rows]
        batch.next_values = batch.values + batch.starts[batch.n_rows]
        if not self.is_ready:
            self.part_entries(batch)

    cdef void part_entries(self, Batch* batch) noexcept nogil:
        """Scale the entries, move those of the border there, and turn columns into ranks."""
        cdef const int32_t* places = self.places + 1
        cdef const double* scales = self.scales + 1
        cdef const int32_t* columns = batch.ranks
        cdef const double* values = batch.values
        cdef int32_t* thin_ranks = batch.rank_buffer
        cdef double* thin_values = batch.value_buffer
        cdef double* border
        cdef Py_ssize_t count = 0, start = 0, row, at, place
        cdef double value
        for row in range(batch.n_rows):
            border = batch.border + 2 * self.stride * row
            for at in range(start, batch.starts[row + 1]):
                place, value = places[columns[at]], values[at] * scales[columns[at]]
                if place < 0:
                    border[~place] = value
                else:
                    thin_ranks[count], thin_values[count] = place, value
                    count += 1
            start, batch.starts[row + 1] = batch.starts[row + 1], count
        batch.ranks, batch.values = thin_ranks, thin_values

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
            total = dd_of(row_of_pairs(<int32_t*> self.pairs, self.n_thin, left)[right], 0)
        else:
            total = row_of_pairs(<dd*> self.pairs, self.n_thin, left)[right]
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

"""Rows to moments: means and centred cross-products in double-double, in one pass.

A chunk of rows is summed in plain float64. If an error bound shows that the rounding could matter,
it is summed again while it is still in memory: in shorter running sums, as residuals from a pilot
fit, or else compensated. The chunk's first rows are judged early, so that little is summed in vain.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.math cimport INFINITY, fabs, ldexp, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from gramfit._core.common.arrays cimport *
from gramfit._core.one_fit.cholesky cimport *
from gramfit._core.one_fit.error_bound cimport *
from gramfit._core.one_fit.loader cimport *
from gramfit._core.one_fit.pilot cimport restore_responses
from gramfit._core.one_fit.products cimport *
from gramfit._core.one_fit.scaling cimport choose_scaling, shift_is_too_far
from gramfit._core.one_fit.table cimport *
from gramfit._core.one_fit.team cimport Stages, Team, run_stages
from gramfit._core.one_fit.tiles cimport *
from gramfit._core.one_fit.twins cimport has_twins
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    MIN_CHUNK_ROWS = 65536  # the most that are summed in vain, unless they are narrow
    CHUNK_VALUES = 1 << 19
    ROUND_VALUES = 1 << 19  # in the tables that wait to be merged, unless the threads need more
    SMALL_JOB = 200_000  # rows × columns²: so little work that it may as well be exact
    LONG_PACK_COLUMNS = 250  # from here on, a pack outgrows L2 whatever its length
    MIN_PART_COLUMNS = 64  # for each thread; with fewer, its packing would take most of its time
    MIN_PART_WORK = 1 << 24
    SAMPLE_ROWS = 32  # that choose the shift
    TRIAL_SHARE = 16  # a trial takes at most one row in so many, or judging it would not pay
    MAX_TRIAL_ROWS = 4096  # unless there are so many columns that they need more
    LEADING_COLUMNS = 64  # that stand in for all, in a chunk too short for a trial
    MAX_PILOTS = 2

# Within these magnitudes nothing overflows or underflows, here or in the solver, without scaling.
cdef double MAX_SHIFT = ldexp(1, 150)
cdef double MAX_TOTAL_WEIGHT = ldexp(1, 100)
cdef double MAX_SQUARE = ldexp(1, 400)
# Later rows may be this much better or worse than a trial suggests. A wrong guess costs only time.
cdef double TRIAL_MARGIN = 1.3
# A fit that is closer than this, in RSS / TSS, has its RSS to the absolute error that this allows.
cdef double LEAST_RSS_SHARE = 1e-22
# Residuals are taken from unshifted values, whose terms may be this many times as large as y.
cdef double MAX_PILOT_OFFSET = 1e10

cdef struct Chunk:  # some rows, and what they add up to
    Py_ssize_t start
    Py_ssize_t stop
    DDMatrix table
    int64_t* counts
    double log_weights
    bint is_valid  # false if the rows hold an infinity or a negative weight

cdef struct Round:  # chunks that are summed at the same time
    Chunk* chunks
    PyObject** summers  # a ChunkSummer for each thread

cdef enum Verdict:
    STANDS
    UNKNOWN  # too few rows so far, or values out of range
    NEEDS_SHORTER_RUNS
    NEEDS_PILOT
    NEEDS_EXACT


cdef inline Py_ssize_t choose_pack_rows(const PackLoader* loader, bint exact) noexcept nogil:
    """Short packs alternate reading and arithmetic so quickly that the two overlap. Long ones pay
    better for the start and end of each tile."""
    if exact or loader.width > LONG_PACK_COLUMNS:
        return PACK_ROWS
    if loader.columns.chosen and loader.width <= 128:  # a strip is then not much over a row
        return 128
    return 128 if 4 <= loader.width <= SHORT_PACK_COLUMNS and not loader.columns.is_cached else 256


cdef inline bint is_moderate(double value, double limit) noexcept nogil:
    return value == 0 or 1 / limit <= fabs(value) <= limit


@cython.final
@cython.internal
@cython.no_gc
cdef class ChunkSummer:
    """One thread's working space, in which it sums one chunk after another.

    Column 0 of a table stands for the ones; the arrays' columns follow, regressors first.
    """

    cdef Summation summation
    cdef PackLoader first_loader
    cdef DDMatrix* table  # of the chunk in hand
    cdef PlainFactor factor  # has no entries if all sums are to be compensated
    cdef Tolerance tolerance  # of the last plain sums
    cdef double* pilot  # room for one; NULL where a pilot would not pay
    cdef list keep_alive
    cdef bint is_judged  # false where the caller answers for the rounding of plain sums
    cdef bint has_factor  # whether the last chunk left one that the solver can use
    cdef Py_ssize_t n_rows, width

    cdef int open(
        self, tuple rows, Py_ssize_t n_responses, bint cross_responses, bint exact,
        bint is_judged,
    ) except -1:
        cdef Summation* summation = &self.summation
        self.keep_alive = []
        open_loader(&self.first_loader, rows, self.keep_alive)
        summation.loaders, summation.n_loaders = &self.first_loader, 1
        self.n_rows, self.width = self.first_loader.columns.n_rows, self.first_loader.width
        if not 0 <= n_responses < self.width:
            raise ValueError("more responses than columns")
        cdef Py_ssize_t width = self.width, p = width - 1 - n_responses
        self.table = &summation.products.table
        self.table.width = self.table.stride = width
        self.table.height = width if cross_responses else min(width, p + 2)

        cdef Py_ssize_t work_size = max(4 * width, cholesky_work_size(p, width))
        # A pilot costs more than it saves with many responses, and leaves out their products.
        cdef bint allows_pilot = n_responses <= (1 if cross_responses else 1 + p // 4)
        cdef Py_ssize_t pilot_size = n_responses * p if allows_pilot else 0
        cdef double* work = scratch(self.keep_alive, work_size + 3 * width + pilot_size)
        cdef double* zeros = work + work_size
        memset(zeros, 0, width * sizeof(double))
        summation.zeros, summation.shift, summation.n_regressors = zeros, zeros + width, p
        self.factor = PlainFactor(NULL, p, width - 1, squares=zeros + 2 * width, work=work)
        self.pilot = zeros + 3 * width if pilot_size else NULL
        self.is_judged = is_judged
        if is_judged and not exact and self.n_rows > max(p, SMALL_JOB // (width * width)):
            self.factor.entries = scratch(self.keep_alive, p * (width - 1))
        return 0

    cdef int share_columns(self, tuple rows, Team team) except -1:
        """Open a loader for each of the team's threads that would have enough to do."""
        cdef Summation* summation = &self.summation
        cdef Py_ssize_t height = self.table.height, i
        cdef Py_ssize_t count = min(team.n_threads, height // MIN_PART_COLUMNS)
        summation.team = team
        summation.n_loaders = max(1, min(count, self.n_rows * height * self.width // MIN_PART_WORK))
        if summation.n_loaders > 1:
            count = summation.n_loaders * sizeof(PackLoader) // sizeof(double)
            summation.loaders = <PackLoader*> scratch(self.keep_alive, count)
            summation.loaders[0] = self.first_loader
        for i in range(1, summation.n_loaders):
            open_loader(&summation.loaders[i], rows, self.keep_alive)
        return 0

    cdef int sum_chunk(self, Chunk* chunk) except -1 nogil:
        """Fill the chunk's table, by the quickest way that is accurate enough."""
        cdef const PackLoader* loader = self.summation.loaders
        self.table[0] = chunk.table
        memset(self.table.exponents, 0, self.width * sizeof(int64_t))
        cdef bint tries_plain = self.factor.entries != NULL or not self.is_judged
        cdef bint is_plain = tries_plain and self.sum_plainly(chunk.start, chunk.stop)
        self.has_factor = is_plain and self.is_judged and (
            self.factor.n_regressors >= MIN_ALWAYS_REUSED
            or self.n_roundings() <= self.tolerance.of_solved_slopes
        )
        chunk.is_valid = is_plain or self.sum_exactly(chunk.start, chunk.stop)
        memcpy(chunk.counts, loader.counts, (MISSING + self.width) * sizeof(int64_t))
        chunk.log_weights = sum_of_log_weights(loader)
        return 0

    cdef void restart_from(self, Py_ssize_t column) noexcept nogil:
        """Have the next pass sum the table afresh, from this column on."""
        cdef Py_ssize_t i
        self.summation.first_column, self.summation.starts_afresh = column, True
        for i in range(self.summation.n_loaders):
            reset_loader(&self.summation.loaders[i])

    # Plain sums

    cdef inline Py_ssize_t n_roundings(self) noexcept nogil:
        return count_roundings(self.summation.products.run_rows)

    cdef int sum_plainly(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Fill the table with these rows' moments. False if plain sums will not do."""
        cdef Summation* summation = &self.summation
        cdef Py_ssize_t n_rows = stop - start, p = self.factor.n_regressors, n_pilots = 0
        cdef Py_ssize_t trial_rows = min(n_rows // TRIAL_SHARE, <Py_ssize_t> MAX_TRIAL_ROWS)
        trial_rows = max(trial_rows, 4 * p)
        cdef Py_ssize_t done = start, target = stop
        cdef Verdict verdict = UNKNOWN
        summation.products.arithmetic = ADD
        summation.pilot = NULL
        summation.pack_rows = choose_pack_rows(summation.loaders, False)
        summation.products.run_rows = min(summation.pack_rows, <Py_ssize_t> MAX_RUN_STEPS * LANES)
        if not self.is_judged:
            return self.sum_unjudged(start, stop)
        if n_rows >= max(TRIAL_SHARE * trial_rows, <Py_ssize_t> 4 * MAX_TRIAL_ROWS):
            target = start + round_up(trial_rows, summation.pack_rows)
        elif p >= LONG_PACK_COLUMNS and n_rows > 4 * PACK_ROWS:
            target = start + PACK_ROWS
        self.sample_shift(start, stop, 0)
        self.restart_from(0)
        while True:
            if not sum_products(summation, done, target):
                return False
            done, summation.first_column, summation.starts_afresh = target, 0, False
            verdict = self.judge(done, stop, has_new_pilot=verdict == NEEDS_PILOT)
            if verdict == NEEDS_SHORTER_RUNS:
                self.restart_from(0)
            elif verdict == NEEDS_PILOT and self.pilot and n_pilots < MAX_PILOTS:
                n_pilots += 1
                self.adopt_pilot(start, stop)
            elif target < stop and verdict <= UNKNOWN:
                target = stop
                continue
            else:
                break
            done = start
        if verdict != STANDS:
            return False
        centre(self.table, summation.shift)
        if summation.pilot:
            restore_responses(self.table, p, summation.pilot, self.factor.work)
        return True

    cdef int sum_unjudged(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Without a shift, so that errors are relative to the uncentred norms."""
        memset(self.summation.shift, 0, self.width * sizeof(double))
        self.restart_from(0)
        if not sum_products(&self.summation, start, stop) or not self.is_in_range():
            return False
        centre(self.table, self.summation.shift)
        return True

    cdef void sample_shift(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t kept) noexcept nogil:
        """Shift the columns after `kept` by the value nearest their mean in the first rows in use.

        A value from the data, not the mean itself: constants then cancel, and integers stay whole.
        """
        cdef PackLoader* loader = &self.summation.loaders[0]
        cdef double* shift = self.summation.shift
        cdef double* weights = loader.pack.values
        cdef const double* column
        cdef double total_weight = 0, mean, nearest, distance
        cdef Py_ssize_t n_rows = 0, j, row
        shift[0] = 0
        memset(shift + 1 + kept, 0, (self.width - 1 - kept) * sizeof(double))
        while start < stop and not n_rows:
            if not load_values(&self.summation, loader, start, min(stop - start, SAMPLE_ROWS)):
                break
            start, n_rows = start + SAMPLE_ROWS, loader.pack.n_rows
        for row in range(n_rows):
            weights[row] *= weights[row]
            total_weight += weights[row]
        for j in range(1 + kept, self.width if n_rows else 0):
            column = loader.pack.values + j * PACK_STRIDE
            mean, nearest = dot(weights, column, n_rows) / total_weight, INFINITY
            for row in range(n_rows):
                distance = fabs(column[row] - mean) if weights[row] > 0 else INFINITY
                if distance < nearest:
                    nearest, shift[j] = distance, column[row]

    cdef void adopt_pilot(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Take the fit that was just judged as the pilot. The regressors' own sums stay valid."""
        cdef Py_ssize_t p = self.factor.n_regressors, j
        for j in range(p, self.width - 1):
            regress_column(&self.factor, j, self.pilot + (j - p) * p)
        self.summation.pilot = self.pilot
        self.sample_shift(start, stop, p)
        self.restart_from((1 + p) // TILE_HEIGHT * TILE_HEIGHT)

    cdef bint is_in_range(self) noexcept nogil:
        """Note the squares of the shifted columns. False if any overflowed or underflowed."""
        cdef const PackLoader* loader = self.summation.loaders
        cdef double* squares = self.factor.squares
        cdef Py_ssize_t n_zeros = 0, j
        for j in range(1, self.width):
            squares[j - 1] = self.table.hi[square_at(self.table, j)]
            n_zeros += squares[j - 1] == 0
            if not is_moderate(squares[j - 1], MAX_SQUARE):
                return False
            if not is_moderate(self.summation.shift[j], MAX_SHIFT):
                return False
        for j in range(loader.n_zero_columns):
            n_zeros -= squares[loader.zero_columns[j] - 1] == 0
        return n_zeros == 0 and is_moderate(self.table.hi[0], MAX_TOTAL_WEIGHT)

    cdef Verdict judge(
        self, Py_ssize_t done, Py_ssize_t stop, bint has_new_pilot
    ) except? NEEDS_EXACT nogil:
        """Apply the error bound to the sums so far. Shortens the runs if that is the verdict."""
        cdef Py_ssize_t p = self.factor.n_regressors, n_rows_to_come = stop - done
        cdef Py_ssize_t n_used = self.summation.loaders[0].counts[USED]
        cdef Py_ssize_t run_rows = self.summation.products.run_rows
        cdef double expected, best_case
        if not self.is_in_range():
            return UNKNOWN
        if n_rows_to_come and n_used <= 3 * p:
            expected = self.guess_tolerance(n_used, n_used + n_rows_to_come)
            self.summation.products.run_rows = shorten_run(run_rows, expected / TRIAL_MARGIN)
            if self.n_roundings() > TRIAL_MARGIN * expected:
                return NEEDS_EXACT
            if has_twins(&self.summation, &self.factor, largest_cosine(p), done, stop):
                return NEEDS_EXACT
            return NEEDS_SHORTER_RUNS if self.summation.products.run_rows < run_rows else UNKNOWN
        if has_new_pilot:  # the rows are the same, so the regressors' factor is too
            replace_effects(&self.factor, self.table)
        elif not factorise(&self.factor, self.table, True, &self.summation.team):
            return NEEDS_EXACT
        cdef double pilot_size = self.judge_responses()
        cdef double margin = TRIAL_MARGIN if n_rows_to_come else 1
        cdef Py_ssize_t n_roundings = <Py_ssize_t> (margin * self.n_roundings())
        set_tolerance_of_slopes(&self.tolerance, &self.factor, pilot_size, n_roundings)
        best_case = self.tolerance.of_slopes * margin
        if n_rows_to_come:
            expected = sample_shrinkage(p, n_used + n_rows_to_come) / sample_shrinkage(p, n_used)
            best_case *= expected * sqrt(expected)
        self.summation.products.run_rows = shorten_run(run_rows, self.tolerance.of_slopes / margin)
        if not self.n_roundings() <= best_case:
            return NEEDS_EXACT
        if self.summation.products.run_rows < run_rows:
            return NEEDS_SHORTER_RUNS
        return STANDS if margin * self.n_roundings() <= self.tolerance.of_rss else NEEDS_PILOT

    cdef double guess_tolerance(self, Py_ssize_t n_used, Py_ssize_t n_rows) except? -1 nogil:
        """What the slopes will tolerate after `n_rows`, if all columns are like the first few."""
        cdef PlainFactor leading = self.factor
        cdef Py_ssize_t p = leading.n_regressors
        leading.n_regressors = leading.width = LEADING_COLUMNS
        if min(p, n_used // 3) < LEADING_COLUMNS or n_rows <= p:
            return INFINITY
        if not factorise(&leading, self.table, True, &self.summation.team):
            return INFINITY
        cdef double first = inverse_eigenvalue(&leading, NULL, leading.work)
        cdef double second = inverse_eigenvalue(&leading, leading.work, leading.work + p)
        cdef double growth = sample_shrinkage(LEADING_COLUMNS, n_used) / sample_shrinkage(p, n_rows)
        return allowed_for_slopes(growth * first, growth * second) / alike_factor(p)

    cdef double judge_responses(self) noexcept nogil:
        """Set the tolerance of the RSS, and turn the effects of residuals into those of responses.

        Returns the largest Σ cᵢ² dᵢ² / TSS of a pilot.
        """
        cdef PlainFactor* factor = &self.factor
        cdef Py_ssize_t p = factor.n_regressors, i, j
        cdef const double* pilot
        cdef double weight = self.table.hi[0], largest = 0, rss, tss, offsets, tolerated
        self.tolerance.of_rss = INFINITY
        for j in range(p, factor.width if weight else 0):
            rss = factor.squares[j] - self.table.hi[1 + j] * self.table.hi[1 + j] / weight
            rss = max(rss - regress_column(factor, j, factor.work), 0)
            if self.summation.pilot:
                pilot, tss, offsets = self.summation.pilot + (j - p) * p, rss, 0
                add_effects(factor, j, pilot)
                for i in range(p):
                    tss += factor_row(factor, i)[j] * factor_row(factor, i)[j]
                    offsets += fabs(pilot[i] * self.summation.shift[1 + i])
                if offsets * sqrt(weight) > MAX_PILOT_OFFSET * sqrt(tss):
                    return INFINITY
                if tss:
                    largest = max(largest, scaled_square(pilot, factor.squares, p) / tss)
                rss = max(rss, LEAST_RSS_SHARE * tss)
            tolerated = tolerance_of_rss(factor, j, factor.work, rss)
            if not tolerated >= self.tolerance.of_rss:
                self.tolerance.of_rss = tolerated
        return largest

    # Compensated sums

    cdef int sum_exactly(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Fill the table with these rows' moments. False on an infinity or a negative weight."""
        cdef Summation* summation = &self.summation
        summation.pack_rows = choose_pack_rows(summation.loaders, False)
        summation.pilot = NULL
        if not survey(summation, start, stop):
            return False
        choose_scaling(summation.loaders, summation.n_loaders, self.table, summation.shift)
        self.exact_pass(start, stop, EXACT_SPLIT if is_weighted(summation.loaders) else EXACT)
        if shift_is_too_far(self.table, summation.shift):
            memcpy(summation.shift, self.table.hi, self.width * sizeof(double))
            self.exact_pass(start, stop, EXACT_SPLIT)
        return True

    cdef int exact_pass(self, Py_ssize_t start, Py_ssize_t stop, Arithmetic kind) except -1 nogil:
        cdef Summation* summation = &self.summation
        cdef Py_ssize_t size = self.width * PACK_STRIDE, i
        if kind == EXACT_SPLIT and not summation.loaders[0].pack.low_parts:
            with gil:
                for i in range(summation.n_loaders):
                    summation.loaders[i].pack.low_parts = scratch(self.keep_alive, size)
        summation.products.arithmetic = kind
        summation.pack_rows = choose_pack_rows(summation.loaders, True)
        summation.products.run_rows = summation.pack_rows
        self.restart_from(0)
        sum_products(summation, start, stop)
        centre(self.table, summation.shift)
        return 0


cdef int sum_chunk(void* context, Py_ssize_t _stage, Py_ssize_t task, Team* team) except -1 nogil:
    cdef const Round* round = <const Round*> context
    (<ChunkSummer> round.summers[team.member]).sum_chunk(&round.chunks[task])
    return True


cdef Chunk* new_chunks(Py_ssize_t count, const Chunk* total, list keep_alive) except NULL:
    """`count` chunks with tables like the total's, of which the first is the total."""
    cdef Py_ssize_t width = total.table.width, plane = total.table.height * width, i
    cdef Chunk* chunks = <Chunk*> scratch(keep_alive, count * sizeof(Chunk) // sizeof(double))
    chunks[0] = total[0]
    for i in range(1, count):
        chunks[i].table = total.table
        chunks[i].table.hi = scratch(keep_alive, 2 * plane + 2 * width + MISSING)
        chunks[i].table.lo = chunks[i].table.hi + plane
        chunks[i].table.exponents = <int64_t*> (chunks[i].table.lo + plane)
        chunks[i].counts = chunks[i].table.exponents + width
    return chunks


cdef object sum_chunks(Chunk* total, Py_ssize_t n_chunks, list summers, Team team):
    """Sum equal chunks on threads, and merge them in order. Returns a bad value's range, if any."""
    cdef ChunkSummer first = summers[0]
    cdef Py_ssize_t n_rows = total.stop, width = first.width, done = 0, row = 0, i, j
    cdef Py_ssize_t count = ROUND_VALUES // (2 * first.table.height * width * team.n_threads)
    count = min(max(count, 1) * team.n_threads, n_chunks)
    keep_alive = []
    cdef Chunk* chunks = new_chunks(count + (count < n_chunks), total, keep_alive)
    cdef Round round = Round(chunks, <PyObject**> scratch(keep_alive, len(summers)))
    cdef Chunk* chunk
    for i in range(len(summers)):
        round.summers[i] = <PyObject*> summers[i]
    with nogil:
        while done < n_chunks:
            round.chunks, count = chunks + (done > 0), min(count, n_chunks - done)
            for i in range(count):
                round.chunks[i].start = row
                row += (n_rows - row) // (n_chunks - done - i)
                round.chunks[i].stop = row
            run_stages(&team, Stages(sum_chunk, &round, 1, count, most_threads=count))
            for i in range(count):
                chunk = &round.chunks[i]
                if not chunk.is_valid:
                    with gil:
                        return range(chunk.start, chunk.stop)
                if chunk != chunks:
                    merge_into(&total.table, &chunk.table, first.factor.work)
                    for j in range(MISSING + width):
                        total.counts[j] += chunk.counts[j]
                total.log_weights += chunk.log_weights
            done += count
    return None


def sum_rows(
    list columns, weights, *, Py_ssize_t n_responses, bint cross_responses, checkpoint,
    bint exact=False, bint is_judged=True, Py_ssize_t n_blocks=1, Py_ssize_t threads=1,
    together=None, chosen=None,
):
    """(table, exponents, counts, log_weights, factor), or the range of rows with a bad value.

    The rows are cut into a multiple of `n_blocks` chunks, and threads left over share the columns
    of each. `checkpoint` and `together` are as one_fit/team.pxd describes. Unless `is_judged`,
    plain sums stand whatever their rounding. `chosen` may give the positions of the rows to sum.
    """
    cdef tuple rows = (columns, weights, chosen)
    cdef ChunkSummer first = ChunkSummer.__new__(ChunkSummer), summer
    first.open(rows, n_responses, cross_responses, exact, is_judged)
    cdef Py_ssize_t most_rows = max(<Py_ssize_t> MIN_CHUNK_ROWS, CHUNK_VALUES // first.width)
    cdef Py_ssize_t n_chunks = n_blocks * (first.n_rows // (n_blocks * most_rows) + 1)
    cdef Team team = Team(<PyObject*> checkpoint, <PyObject*> together, threads, 0, 0)
    cdef Team within = team
    team.n_threads = min(threads, n_chunks)
    within.n_threads = threads // team.n_threads
    first.share_columns(rows, within)

    entries, factor = new_planes(2, first.table.height, first.width), None
    exponents, counts = new_integers(first.width), new_integers(MISSING + first.width)
    cdef Chunk total = Chunk(
        0, first.n_rows, table_of(entries, exponents), integers(counts), 0, is_valid=True
    )
    if n_chunks > 1:
        summers = [first]
        while len(summers) < team.n_threads:
            summer = ChunkSummer.__new__(ChunkSummer)
            summer.open(rows, n_responses, cross_responses, exact, is_judged)
            summer.share_columns(rows, within)
            summers.append(summer)
        bad_rows = sum_chunks(&total, n_chunks, summers, team)
    else:
        if first.factor.entries:  # the solver may be able to use it
            factor = new_planes(1, first.factor.n_regressors, first.factor.width)
            first.factor.entries = doubles(factor)
        with nogil:
            first.sum_chunk(&total)
        bad_rows = None if total.is_valid else range(first.n_rows)
    factor = factor if first.has_factor else None
    return bad_rows or (entries, exponents, counts, total.log_weights, factor)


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
                with gil:
                    PyErr_CheckSignals()
            for j in range(i, width):
                if source[i] >= 0 and source[j] >= 0:
                    at = min(source[i], source[j]) * table.stride + max(source[i], source[j])
                    taken[i * width + j] = table.hi[at]
                    taken[(width + i) * width + j] = table.lo[at]
    return result

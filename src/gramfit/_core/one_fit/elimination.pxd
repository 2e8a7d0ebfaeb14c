# Subtracting multiples of finished rows from the other rows of a table: the step that the exact
# factorisation and back-substitution share.
#
# Rows are finished a few at a time, and those few then serve every other row while they are in the
# cache. Each entry takes its terms in a fixed order, however the rows are shared among threads.

from libc.stdint cimport int64_t

from gramfit._core.common.scalar_math cimport *
from gramfit._core.one_fit.table cimport *
from gramfit._core.one_fit.team cimport Stages, Team, count_work, run_stages
from gramfit._core.one_fit.tiles cimport BAND_COLUMNS, count_bands
from gramfit._core.vector cimport *

cdef enum:
    FINISHED_ROWS = 32
    SEGMENT_COLUMNS = 256  # this much of the finished rows stays in L2
    EXACT_STEP_COST = 10  # in plain multiply-adds
    HELD_VECTORS = 4  # and this much of the row that they serve, in registers

cdef enum Shape:  # where the rows have entries
    FULL
    UPPER
    LOWER

cdef struct Elimination:
    DDMatrix* rows  # plain, if it or the factor has no low parts
    Shape shape
    const DDMatrix* factor  # holds the multiple for each pair of rows, above its diagonal
    Py_ssize_t start  # the rows being finished
    Py_ssize_t stop
    Py_ssize_t others_start  # the rows that wait for them
    Py_ssize_t others_stop


cdef inline dd factor_entry(
    const DDMatrix* factor, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    cdef Py_ssize_t at = row * factor.width + column
    return dd_of(factor.hi[at], factor.lo[at] if factor.lo else 0)


cdef inline dd multiple_of(
    const Elimination* job, Py_ssize_t row, Py_ssize_t finished
) noexcept nogil:
    return factor_entry(job.factor, min(row, finished), max(row, finished))


cdef inline void eliminate_held(
    bint exact, const Elimination* job, Py_ssize_t row, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t left,
) noexcept nogil:
    """`eliminate` for HELD_VECTORS vectors. The errors gather in `lo` until the last step."""
    cdef DDMatrix rows = job.rows[0]
    cdef vec[<int> HELD_VECTORS] hi, lo
    cdef vec scale, scale_lo, value, product, error
    cdef Py_ssize_t finished, at = row * rows.width + left, source
    cdef dd multiple
    cdef int v
    for v in range(HELD_VECTORS):
        hi[v] = vload(rows.hi + at + v * LANES)
        lo[v] = vload(rows.lo + at + v * LANES) if exact else hi[v]
    for finished in range(start, stop):
        multiple = multiple_of(job, row, finished)
        scale, scale_lo = vsplat(-multiple.hi), vsplat(-multiple.lo)
        for v in range(HELD_VECTORS):
            source = finished * rows.width + left + v * LANES
            value = vload(rows.hi + source)
            if exact:
                product = scale * value
                error = vfma(scale_lo, value, vproduct_error(scale, value, product))
                error = vfma(scale, vload(rows.lo + source), error)
                lo[v] += error + add_exactly(&hi[v], product)
            else:
                hi[v] = vfma(scale, value, hi[v])
    for v in range(HELD_VECTORS):
        if exact:
            vstore(rows.lo + at + v * LANES, add_exactly(&hi[v], lo[v]))
        vstore(rows.hi + at + v * LANES, hi[v])


cdef inline void eliminate(
    const Elimination* job, Py_ssize_t row, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t left, Py_ssize_t right,
) noexcept nogil:
    """Subtract from one row its multiples of the rows from `start` to `stop`, in some columns."""
    cdef DDMatrix* rows = job.rows
    cdef bint exact = rows.lo != NULL and job.factor.lo != NULL
    cdef Py_ssize_t finished, at, source
    cdef dd multiple
    if job.shape == UPPER:
        left = max(left, row)
    while left + HELD_VECTORS * LANES <= right:
        if exact:
            eliminate_held(True, job, row, start, stop, left)
        else:
            eliminate_held(False, job, row, start, stop, left)
        left += HELD_VECTORS * LANES
    for finished in range(start, stop if left < right else start):
        multiple = multiple_of(job, row, finished)
        at, source = row * rows.width + left, finished * rows.width + left
        if exact:
            subtract_multiple(
                rows.hi + at, rows.lo + at, multiple, rows.hi + source, rows.lo + source,
                right - left,
            )
        else:
            subtract_plain_multiple(rows.hi + at, multiple.hi, rows.hi + source, right - left)


cdef inline int eliminate_band(
    void* context, Py_ssize_t _stage, Py_ssize_t band, Team* team
) except -1 nogil:
    cdef const Elimination* job = <const Elimination*> context
    cdef Py_ssize_t start = job.others_start + band * BAND_COLUMNS, row
    cdef Py_ssize_t stop = min(start + BAND_COLUMNS, job.others_stop)
    cdef Py_ssize_t left = max(start, job.start) if job.shape == UPPER else 0
    cdef Py_ssize_t end = job.stop if job.shape == LOWER else job.rows.width
    cdef int64_t work = EXACT_STEP_COST * (stop - start) * (job.stop - job.start) * (end - left)
    while left < end:
        for row in range(start, stop):
            eliminate(job, row, job.start, job.stop, left, min(left + SEGMENT_COLUMNS, end))
        left += SEGMENT_COLUMNS
    count_work(team, work)
    return True


cdef inline int eliminate_from_others(
    Elimination* job, Py_ssize_t start, Py_ssize_t stop, Team* team
) except -1 nogil:
    job.others_start, job.others_stop = start, stop
    cdef Py_ssize_t n_bands = count_bands(stop - start)
    return run_stages(team, Stages(eliminate_band, job, 1, n_bands, most_threads=n_bands // 2))

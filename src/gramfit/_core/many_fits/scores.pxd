# The meat of each group's sandwich: Σ s sᵀ over its rows, with scores s = w e z / (1 - h)^power.
#
# The sorted rows are cut into runs of one group and at most CHUNK_ROWS rows, and each lane takes a
# run. So a group's map is fetched once for many rows, and a few large groups still fill the lanes.

from libc.stdint cimport int64_t
from libc.string cimport memset

from gramfit._core.common.arrays cimport DOUBLES_PER_LINE, round_up
from gramfit._core.common.vector_math cimport dd, dd_add, dd_of, two_product
from gramfit._core.many_fits.lane_sums cimport (
    CHUNK_ROWS, Summer, bound_of, gather_chunk, multiply_columns, open_summer,
)
from gramfit._core.many_fits.lanes cimport Reading, column_at, gather, vector_scratch
from gramfit._core.many_fits.maps cimport MAX_LINES_AHEAD, MapStack
from gramfit._core.many_fits.staging cimport Stager
from gramfit._core.vector cimport *

cdef struct Scorer:
    const MapStack* maps
    Py_ssize_t n_terms
    Py_ssize_t n_responses
    double leverage_power
    # Read: the groups that occur, the edges of their rows, and the staged rows.
    Py_ssize_t n_groups
    const int64_t* groups
    const int64_t* edges
    const double* rows
    # Written, for each of those groups.
    int64_t* counts
    double* squares
    double* products
    vec leverage  # the largest so far, if `leverage_power` is not 0
    Summer summer  # holds the rows, and then their scores
    vec* map  # high parts, then low parts
    vec* outputs  # CHUNK_ROWS × (a weight, then the map's outputs)
    vec* sums  # the packed products, padded to whole squares of lanes

cdef struct Runs:  # one in each lane
    int count
    Py_ssize_t longest
    int64_t[<int> LANES] places  # among the groups that occur
    int64_t[<int> LANES] starts
    int64_t[<int> LANES] stops


cdef inline int open_scorer(
    Scorer* scorer, const MapStack* maps, const Stager* stager, Py_ssize_t p, list keep_alive
) except -1:
    scorer.maps, scorer.leverage = maps, vsplat(0)
    scorer.n_terms, scorer.n_responses = 1 + p - maps.first_column, maps.n_inputs - 1 - p
    open_summer(&scorer.summer, stager, keep_alive)
    scorer.summer.width = scorer.n_terms
    scorer.map = vector_scratch(keep_alive, 2 * maps.size)
    scorer.outputs = vector_scratch(keep_alive, CHUNK_ROWS * (1 + maps.n_outputs))
    cdef Py_ssize_t size = 2 * round_up(column_at(scorer.n_terms), LANES)
    scorer.sums = vector_scratch(keep_alive, size)
    memset(scorer.sums, 0, size * sizeof(vec))
    return 0


cdef inline vec gather_maps(Scorer* scorer, const Runs* runs) noexcept nogil:
    """Fetch each lane's map, and return which are exact."""
    cdef const MapStack* maps = scorer.maps
    cdef Reading[<int> LANES] sources
    cdef double[<int> LANES] masks
    cdef Py_ssize_t group, line
    cdef int lane
    for lane in range(LANES):
        group = scorer.groups[runs.places[lane]]
        sources[lane], masks[lane] = maps.highs + group * maps.size, maps.is_exact[group]
        group = scorer.groups[min(runs.places[lane] + LANES, scorer.n_groups - 1)]
        for line in range(min(maps.size // DOUBLES_PER_LINE, <Py_ssize_t> MAX_LINES_AHEAD)):
            prefetch(maps.highs + group * maps.size + line * DOUBLES_PER_LINE)
    gather(sources, 0, maps.size, scorer.map)
    if vany(vload(masks)):
        gather(sources, maps.lows - maps.highs, maps.size, scorer.map + maps.size)
    return vload(masks)


cdef inline void map_chunk(
    Scorer* scorer, Py_ssize_t n_rows, vec is_exact, Py_ssize_t first, Py_ssize_t width
) noexcept nogil:
    """Turn the summer's rows into `outputs`. Output j takes the columns up to j of the table."""
    cdef Py_ssize_t row_size = round_up(width, LANES), size = scorer.maps.size, i, j, _
    cdef vec* row = scorer.summer.values
    cdef vec* out = scorer.outputs
    cdef const vec* weights
    cdef vec value
    cdef dd total, term
    for _ in range(n_rows):
        out[0] = vabs(row[0])
        for i in range(1, width):
            row[i] -= scorer.map[i]
        for j in range(first, width):
            weights = scorer.map + (1 + j - first) * row_size
            value = weights[0]
            for i in range(1, j + 1):
                value = vfma(weights[i], row[i], value)
            out[1 + j - first] = value
        for j in range(first, width if vany(is_exact) else 0):
            weights = scorer.map + (1 + j - first) * row_size
            total = dd_of(weights[0], weights[size])
            for i in range(1, j + 1):
                term = two_product(row[i], weights[i])
                total = dd_add(total, dd_of(term.hi, vfma(row[i], weights[size + i], term.lo)))
            out[1 + j - first] = vselect(is_exact, total.hi, out[1 + j - first])
        row += scorer.summer.stride
        out += 1 + width - first


cdef inline vec write_scores(
    Scorer* scorer, Py_ssize_t n_rows, Py_ssize_t response, Py_ssize_t k
) noexcept nogil:
    """Give the summer one response's scores and their bounds. Returns the sum of w e²."""
    cdef const vec* out = scorer.outputs
    cdef vec* scores = scorer.summer.values
    cdef vec* bounds = scorer.summer.bounds
    cdef vec squares = vsplat(0), is_used, residual, factor, leverage
    cdef Py_ssize_t j, _
    for j in range(k):
        bounds[j] = vsplat(0)
    for _ in range(n_rows):
        is_used = vless(vsplat(0), out[0])
        residual = vand(is_used, out[1 + k + response])
        factor = out[0] * residual
        squares = vfma(factor, residual, squares)
        if scorer.leverage_power:
            leverage = vsplat(0)
            for j in range(k):
                leverage = vfma(out[0] * out[1 + j], out[1 + j], leverage)
            scorer.leverage = vmax(vand(is_used, leverage), scorer.leverage)
            leverage = vsplat(1) - leverage
            factor /= leverage if scorer.leverage_power == 1 else vsqrt(leverage)
        for j in range(k):
            scores[j] = vand(is_used, factor * out[1 + j])
            bounds[j] = vfma(scores[j], scores[j], bounds[j])
        out += 1 + scorer.maps.n_outputs
        scores += scorer.summer.stride
    for j in range(k):
        bounds[j] = bound_of(bounds[j])
    return squares


cdef inline void add_products(
    Scorer* scorer, const Runs* runs, double* products, Py_ssize_t n_pairs
) noexcept nogil:
    """Add each lane's sums to those of its group. A group's first run starts them."""
    cdef const dd* sums = <dd*> scorer.sums
    cdef vec[<int> LANES] highs, lows
    cdef Py_ssize_t part
    cdef double* out
    cdef dd total
    cdef int lane, count
    for part in range(round_up(n_pairs, LANES) // LANES):
        count = min(n_pairs - part * LANES, <Py_ssize_t> LANES)
        for lane in range(LANES):
            highs[lane], lows[lane] = sums[part * LANES + lane].hi, sums[part * LANES + lane].lo
        vtranspose(highs)
        vtranspose(lows)
        for lane in range(runs.count):
            out = products + runs.places[lane] * 2 * n_pairs + part * LANES
            total = dd_of(highs[lane], lows[lane])
            if runs.starts[lane] > scorer.edges[runs.places[lane]]:
                total = dd_add(
                    total, dd_of(vload_first(out, count), vload_first(out + n_pairs, count))
                )
            vstore_first(out, total.hi, count)
            vstore_first(out + n_pairs, total.lo, count)


cdef inline void score_runs(
    Scorer* scorer, const Runs* runs, Py_ssize_t first, Py_ssize_t k, Py_ssize_t m
) noexcept nogil:
    cdef Py_ssize_t n_pairs = column_at(k), width = first + k + m, r, i
    cdef const double* ahead = scorer.rows + runs.stops[runs.count - 1] * scorer.maps.row_size
    cdef vec is_exact = gather_maps(scorer, runs), n_used = vsplat(0), squares
    cdef int lane
    gather_chunk(&scorer.summer, scorer.rows, runs.starts, runs.stops, runs.longest, <char*> ahead)
    map_chunk(scorer, runs.longest, is_exact, first, width)
    for i in range(runs.longest):
        n_used += vand(vless(vsplat(0), scorer.outputs[i * (1 + k + m)]), vsplat(1))
    for lane in range(runs.count):
        scorer.counts[runs.places[lane]] += <int64_t> vlane(n_used, lane)
    for r in range(m):
        squares = write_scores(scorer, runs.longest, r, k)
        for lane in range(runs.count):
            scorer.squares[runs.places[lane] * m + r] += vlane(squares, lane)
        multiply_columns(False, &scorer.summer, runs.longest, <dd*> scorer.sums)
        add_products(scorer, runs, scorer.products + r * scorer.n_groups * 2 * n_pairs, n_pairs)


cdef inline void score_any_width(Scorer* scorer, const Runs* runs) noexcept nogil:
    """The loops of a narrow fit are too short to run well unless their lengths are constants."""
    cdef Py_ssize_t first = scorer.maps.first_column, k = scorer.n_terms, m = scorer.n_responses
    if first or m > 1 or not 2 <= k <= 7: score_runs(scorer, runs, first, k, m)
    elif k == 2: score_runs(scorer, runs, 0, 2, 1)
    elif k == 3: score_runs(scorer, runs, 0, 3, 1)
    elif k == 4: score_runs(scorer, runs, 0, 4, 1)
    elif k == 5: score_runs(scorer, runs, 0, 5, 1)
    elif k == 6: score_runs(scorer, runs, 0, 6, 1)
    else: score_runs(scorer, runs, 0, 7, 1)


cdef inline void sum_all_scores(Scorer* scorer) noexcept nogil:
    cdef Py_ssize_t place = 0, row = 0
    cdef Runs runs
    cdef int lane
    while place < scorer.n_groups:
        runs.count = runs.longest = 0
        for lane in range(LANES):
            runs.places[lane], runs.starts[lane] = min(place, scorer.n_groups - 1), row
            if place < scorer.n_groups:
                runs.count += 1
                row = min(row + CHUNK_ROWS, scorer.edges[place + 1])
                place += row == scorer.edges[place + 1]
            runs.stops[lane] = row
            runs.longest = max(runs.longest, row - runs.starts[lane])
        score_any_width(scorer, &runs)

"""Converts the cells that csv_split found into float64, bit for bit as Python's float() would."""

import numpy as np

cimport numpy as cnp
from libc.math cimport NAN, isnan
from libc.stdint cimport int32_t, uint32_t, uint64_t, uint8_t
from libc.string cimport memchr

from gramfit._core.bytes cimport *
from gramfit._core.cells.csv_cell cimport (
    Notation, Span, first_code, is_missing, is_word, read_number, unwrap,
)
from gramfit._core.cells.csv_date cimport read_date, read_patterned_date
from gramfit._core.cells.csv_tile cimport (
    MAX_WORDS, TILE, CellTile, align_on_starts, read_aligned, read_tile,
)
from gramfit._core.vector cimport *

from gramfit._core.cells import csv_cell

cnp.import_array()

UNITS = csv_cell.UNITS

# A column's form is the place of its unit in UNITS, or one of these.
cdef enum:
    ISO_FORM = -1
    PATTERN_FORM = -2

cdef enum:
    # If `align_on_starts` refuses more cells than this, it is not tried for some tiles.
    MAX_REFUSED = 3
    TILES_TO_WAIT = 16

ISO_DATE, PATTERNED_DATE = ISO_FORM, PATTERN_FORM


cdef struct SplitText:
    const uint8_t* text
    const uint32_t* ends
    const uint32_t* rows
    Py_ssize_t n_rows
    Notation notation
    const double* markers  # numbers that mean missing
    Py_ssize_t n_markers


cdef struct Conversion:
    int32_t field
    int32_t form
    bint wrapped  # whether padding or quotes have been met, which are then taken off beforehand
    int tiles_to_wait  # how many of long cells, before `align_on_starts` is tried
    Py_ssize_t first_unread  # the first row that could not be read, or -1
    double* values
    double sums[LANES]


cdef inline Span between(const uint8_t* text, const uint32_t* ends) noexcept nogil:
    return Span(text + ends[0] + 1, text + ends[1])


cdef inline bint read_cell(
    Span cell, const Notation* notation, int form, double* value
) noexcept nogil:
    """Read an unwrapped cell carefully. If it cannot be read, give NaN and return False."""
    cdef int unit
    if is_missing(cell, notation.missing):
        value[0] = NAN
        return True
    if form == ISO_FORM:
        if read_date(cell, value):
            return True
    elif form == PATTERN_FORM:
        if read_patterned_date(cell, notation.date_pattern, value):
            return True
    else:
        unit = read_number(cell, notation.decimal, value)
        if unit == form or unit == 0 and (value[0] == 0 or isnan(value[0])):
            return True
    value[0] = NAN
    return False


cdef void read_carefully(const SplitText* cells, Conversion* column, Py_ssize_t row) noexcept nogil:
    cdef Span written = between(cells.text, cells.ends + cells.rows[row] + column.field)
    cdef Span cell = unwrap(written, cells.notation.quote)
    if not read_cell(cell, &cells.notation, column.form, column.values + row):
        if column.first_unread < 0:
            column.first_unread = row
    elif cell.stop - cell.start < written.stop - written.start and not isnan(column.values[row]):
        column.wrapped = True


cdef inline void place(
    bint with_words, CellTile* tile, Py_ssize_t i, const uint8_t* text, uint64_t bounds
) noexcept nogil:
    tile.bounds[i] = bounds
    if with_words:
        tile.lead[i] = load_word(text + <uint32_t>bounds + 1)
        tile.text[0][i] = load_word(text + (bounds >> 32) - 8)


cdef inline void fill_tile(
    bint with_words, CellTile* tile, const SplitText* cells, const Conversion* column,
    Py_ssize_t first, Py_ssize_t count,
) noexcept nogil:
    cdef const uint8_t* text = cells.text
    cdef const uint32_t* ends = cells.ends + column.field
    cdef const uint32_t* rows = cells.rows + first
    cdef Span cell
    cdef uint64_t bounds
    cdef Py_ssize_t i
    if column.wrapped:
        for i in range(count):
            cell = unwrap(between(text, ends + rows[i]), cells.notation.quote)
            bounds = <uint64_t>(cell.stop - text) << 32 | (cell.start - 1 - text)
            place(with_words, tile, i, text, bounds)
    else:
        for i in range(count):
            place(with_words, tile, i, text, load_word(ends + rows[i]))
    tile.size = (count + LANES - 1) // LANES * LANES
    for i in range(count, tile.size):
        place(with_words, tile, i, text, tile.bounds[0])


cdef inline bint read_quickly(
    CellTile* tile, const SplitText* cells, Conversion* column, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """Convert a tile in the way that suits the column so far. Return whether any cell gave NaN."""
    cdef uint8_t decimal = cells.notation.decimal
    if decimal and column.tiles_to_wait <= 0:
        fill_tile(False, tile, cells, column, first, count)
        if align_on_starts(tile, cells.text, decimal) <= MAX_REFUSED:
            return read_aligned(tile, column.values + first)
        column.tiles_to_wait = TILES_TO_WAIT
    fill_tile(True, tile, cells, column, first, count)
    cdef bint any_nan = read_tile(tile, cells.text, decimal, column.values + first)
    column.tiles_to_wait -= tile.n_words == MAX_WORDS
    return any_nan


cdef inline void read_rows(
    CellTile* tile, const SplitText* cells, Conversion* column, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """Convert up to a tile of one column's cells, and add them to its sums."""
    cdef double* out = column.values + first
    cdef vec values, sums = vload(column.sums)
    cdef Py_ssize_t i, k
    if column.form != 0:
        for i in range(count):
            read_carefully(cells, column, first + i)
    else:
        if read_quickly(tile, cells, column, first, count):
            for i from 0 <= i < count by LANES:
                if wany(~as_words(vequal(vload(out + i), vload(out + i)))):
                    for k in range(i, min(i + LANES, count)):
                        if isnan(out[k]):
                            read_carefully(cells, column, first + k)
    for i in range(count, (count + LANES - 1) // LANES * LANES):
        out[i] = 0
    for k in range(cells.n_markers if column.form >= 0 else 0):
        for i from 0 <= i < count by LANES:
            values = vload(out + i)
            vstore(out + i, vselect(vequal(values, vsplat(cells.markers[k])), vsplat(NAN), values))
    for i from 0 <= i < count by LANES:
        values = vload(out + i)
        sums = sums + vand(values, vequal(values, values))
    vstore(column.sums, sums)


def convert(
    records, uint8_t decimal, bytes date_pattern, cnp.ndarray markers,
    cnp.ndarray fields, cnp.ndarray forms, cnp.ndarray out,
):
    """Write some fields of the records' rows into out[column, row], which has 8 rows to spare.

    Returns each column's sum, and {column: first row} for columns with cells that were left as NaN
    because they could not be read.
    """
    cdef cnp.ndarray buffer = records.buffer, ends = records.ends, rows = records.rows
    cdef bytes missing = records.dialect.missing
    cdef SplitText cells = SplitText(
        <uint8_t*>cnp.PyArray_DATA(buffer), <uint32_t*>cnp.PyArray_DATA(ends),
        <uint32_t*>cnp.PyArray_DATA(rows), len(rows),
        Notation(records.dialect.quote, decimal, missing, date_pattern),
        <double*>cnp.PyArray_DATA(markers), len(markers),
    )
    cdef Py_ssize_t n_columns = len(fields), c, first, count, _
    cdef const uint8_t* ahead
    cdef Py_ssize_t n_tiles = n_columns * (cells.n_rows // TILE + 1) or 1
    cdef Py_ssize_t lines_per_tile = min(cells.ends[len(ends) - 1] // 64 // n_tiles + 1, 32)
    if cnp.PyArray_DIM(out, 0) != n_columns or cnp.PyArray_DIM(out, 1) < cells.n_rows + 8:
        raise ValueError("the output has the wrong shape")
    cdef cnp.ndarray storage = np.zeros(n_columns * sizeof(Conversion), np.uint8)
    cdef cnp.ndarray sums = np.empty(n_columns)
    cdef Conversion* columns = <Conversion*>cnp.PyArray_DATA(storage)
    cdef CellTile room[2]
    cdef CellTile* tile = <CellTile*>(<size_t>&room[1] & ~<size_t>63)  # on a cache line
    for c in range(n_columns):
        columns[c].field = (<int32_t*>cnp.PyArray_DATA(fields))[c]
        columns[c].form = (<int32_t*>cnp.PyArray_DATA(forms))[c]
        columns[c].first_unread, columns[c].tiles_to_wait = -1, 1
        columns[c].values = <double*>cnp.PyArray_GETPTR2(out, c, 0)
    with nogil:
        for first from 0 <= first < cells.n_rows by TILE:
            count = min(<Py_ssize_t>TILE, cells.n_rows - first)
            ahead = cells.text + cells.ends[cells.rows[first + count - 1]]
            for c in range(n_columns):
                for _ in range(lines_per_tile):  # the next rows' text, a share with each column
                    prefetch_near(ahead)
                    ahead += 64
                read_rows(tile, &cells, columns + c, first, count)
    unread = {}
    for c in range(n_columns):
        (<double*>cnp.PyArray_DATA(sums))[c] = vsum(vload(columns[c].sums))
        if columns[c].first_unread >= 0:
            unread[c] = columns[c].first_unread
    return sums, unread


def read(bytes written, dialect, uint8_t decimal, int form):
    """One cell's value as `convert` would give it, or None if it cannot be read."""
    cdef const uint8_t* start = written
    cdef bytes missing = dialect.missing
    cdef uint8_t quote = dialect.quote
    cdef Notation notation = Notation(quote, decimal, missing, b"")
    cdef double value
    if read_cell(unwrap(Span(start, start + len(written)), quote), &notation, form, &value):
        return value
    return None


cdef inline bint has_byte(Span cell, uint8_t byte) noexcept nogil:
    return memchr(cell.start, byte, cell.stop - cell.start) != NULL


cdef char kind_of(Span cell, const uint8_t* missing, uint8_t* unit) noexcept nogil:
    cdef double value
    cdef int with_point, with_comma
    if is_missing(cell, missing):
        return c'?' if cell.start < cell.stop else c'_'
    if is_word(cell, b"true") or is_word(cell, b"false"):
        return c'b'
    with_point = read_number(cell, c'.', &value)
    cdef bint has_mark = has_byte(cell, c'.') or has_byte(cell, c',')
    if with_point >= 0 and not has_mark:
        unit[0] = with_point
        # (1) and RM1 are amounts in a column of amounts, but on their own are likelier labels.
        if cell.start[0] == c'(' and not with_point:
            return c'a'
        if with_point >= first_code and not has_byte(cell, c' ') and not has_byte(cell, 0xA0):
            return c'a'
        return c'?' if isnan(value) else c'w'
    with_comma = read_number(cell, c',', &value)
    if with_point < 0 and with_comma < 0:
        return c'd' if read_date(cell, &value) else c't'
    unit[0] = max(with_point, with_comma)
    return c'p' if with_comma < 0 else c'c' if with_point < 0 else c'e'


def classify(cnp.ndarray buffer, cnp.ndarray ends, cells, uint8_t quote, bytes missing):
    """A letter for each of `cells`, which are places in `ends`, and the place of its unit in UNITS.

    _ blank, ? missing, w whole number, p number if the decimal mark is a point, c if it is a comma,
    e either way, b TRUE or FALSE, a either an amount or a label, d date, t text.
    """
    cdef cnp.ndarray places = np.ascontiguousarray(cells, np.intp)
    cdef Py_ssize_t count = cnp.PyArray_SIZE(places), i
    cdef cnp.ndarray found = np.zeros((2, *np.shape(places)), np.uint8)
    cdef uint8_t* kinds = <uint8_t*>cnp.PyArray_DATA(found)
    cdef const uint8_t* text = <uint8_t*>cnp.PyArray_DATA(buffer)
    cdef const uint32_t* end = <uint32_t*>cnp.PyArray_DATA(ends)
    cdef const Py_ssize_t* cell = <Py_ssize_t*>cnp.PyArray_DATA(places)
    cdef const uint8_t* markers = missing
    cdef Span bare
    with nogil:
        for i in range(count):
            bare = unwrap(between(text, end + cell[i]), quote)
            kinds[i] = kind_of(bare, markers, kinds + count + i)
    return found[0], found[1]

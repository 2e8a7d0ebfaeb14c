# cython: infer_types=False
# (Cython's type inference can loop forever on the methods of Chunks.)
"""Reads memory lent through the Arrow C data interface.

The structs are restated from https://arrow.apache.org/docs/format/CDataInterface.html and
CStreamInterface.html, as their authors intend. What the bytes mean is left to the caller.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

import numpy as np

cnp.import_array()

cdef struct ArrowSchema:
    const char *format
    const char *name
    const char *metadata
    int64_t flags
    int64_t n_children
    ArrowSchema **children
    ArrowSchema *dictionary
    void (*release)(ArrowSchema *) noexcept
    void *private_data

cdef struct ArrowArray:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const void **buffers
    ArrowArray **children
    ArrowArray *dictionary
    void (*release)(ArrowArray *) noexcept
    void *private_data

cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream *, ArrowSchema *) noexcept nogil
    int (*get_next)(ArrowArrayStream *, ArrowArray *) noexcept nogil
    const char *(*get_last_error)(ArrowArrayStream *) noexcept
    void (*release)(ArrowArrayStream *) noexcept
    void *private_data

cdef struct StringView:
    int32_t length
    int32_t prefix  # text of up to INLINE_BYTES starts here and fills the fields below
    int32_t buffer
    int32_t offset

cdef enum:
    VALIDITY = 0  # positions in ArrowArray.buffers
    VALUES = 1
    CHARACTERS = 2
    INLINE_BYTES = 12
    DICTIONARY_ORDERED = 1  # a bit of ArrowSchema.flags

# Consecutive rows within one batch.
cdef struct Run:
    const ArrowArray *array
    int64_t first  # counted from the start of the array's buffers
    int64_t length


cdef class Schema:
    """A copy of one ArrowSchema: the type of a column, or of a table as a column of structs."""

    cdef readonly str format, name
    cdef readonly dict metadata
    cdef readonly list children
    cdef readonly Schema dictionary  # the type of the categories, or None
    cdef readonly bint is_ordered


cdef Schema describe(const ArrowSchema *schema):
    cdef Schema copy = Schema.__new__(Schema)
    copy.format = schema.format.decode()
    copy.name = schema.name.decode() if schema.name else ""
    copy.metadata = read_metadata(schema.metadata)
    copy.children = [describe(schema.children[i]) for i in range(schema.n_children)]
    copy.dictionary = describe(schema.dictionary) if schema.dictionary else None
    copy.is_ordered = schema.flags & DICTIONARY_ORDERED
    return copy


cdef dict read_metadata(const char *at):
    """It is stored as a count of pairs, then each key and each value after its length."""
    cdef dict metadata = {}
    cdef int32_t n_pairs = take_int32(&at) if at else 0
    for _ in range(n_pairs):
        key = take_bytes(&at)
        metadata[key] = take_bytes(&at)
    return metadata


cdef int32_t take_int32(const char **at) noexcept:
    cdef int32_t value
    memcpy(&value, at[0], sizeof(value))  # it need not be aligned
    at[0] += sizeof(value)
    return value


cdef bytes take_bytes(const char **at):
    cdef int32_t length = take_int32(at)
    cdef const char *start = at[0]
    at[0] += length
    return start[:length]


def schema_of(capsule):
    """The contents of an "arrow_schema" capsule."""
    return describe(<ArrowSchema *> PyCapsule_GetPointer(capsule, "arrow_schema"))


cdef class Batch:
    """Owns one array, and hands it back to its producer when no longer needed."""

    cdef ArrowArray array

    def __dealloc__(self):
        if self.array.release:
            self.array.release(&self.array)

    def __len__(self):
        return self.array.length


def batch_of(capsule):
    """Take over the array in an "arrow_array" capsule."""
    cdef ArrowArray *array = <ArrowArray *> PyCapsule_GetPointer(capsule, "arrow_array")
    cdef Batch batch = Batch()
    batch.array, array.release = array[0], NULL
    return batch


cdef class Stream:
    """Iterates over the batches of an "arrow_array_stream" capsule. Failures are OSError."""

    cdef object capsule  # releases the stream
    cdef ArrowArrayStream *stream
    cdef ArrowSchema layout

    def __init__(self, capsule):
        cdef int status
        self.capsule = capsule
        self.stream = <ArrowArrayStream *> PyCapsule_GetPointer(capsule, "arrow_array_stream")
        if not self.stream.release:
            raise OSError("the stream has been consumed")
        with nogil:
            status = self.stream.get_schema(self.stream, &self.layout)
        self.check(status)

    def __dealloc__(self):
        if self.layout.release:
            self.layout.release(&self.layout)

    @property
    def schema(self):
        return describe(&self.layout)

    def close(self):
        """Hand the stream back now. Its producer may refuse other work until then."""
        if self.stream.release:
            self.stream.release(self.stream)
            self.stream.release = NULL

    def __iter__(self):
        return self

    def __next__(self):
        cdef Batch batch = Batch()
        cdef int status
        if not self.stream.release:
            raise OSError("the stream has been closed")
        with nogil:
            status = self.stream.get_next(self.stream, &batch.array)
        self.check(status)
        if not batch.array.release:
            raise StopIteration
        return batch

    cdef check(self, int status):
        cdef const char *message
        if status:
            message = self.stream.get_last_error(self.stream)
            raise OSError(message.decode("utf-8", "replace") if message else f"error {status}")


cdef inline bint bit(const void *bits, int64_t at) noexcept nogil:
    return (<const uint8_t *> bits)[at >> 3] >> (at & 7) & 1


cdef inline bint may_hold_nulls(const ArrowArray *array) noexcept nogil:
    return array.null_count != 0 and array.n_buffers > 0 and array.buffers[VALIDITY] != NULL


# Each byte of a bitmap as eight bools, and as their opposites.
cdef uint8_t BOOLS_OF_BYTE[2][256][8]
cdef int _byte, _bit
for _byte in range(256):
    for _bit in range(8):
        BOOLS_OF_BYTE[False][_byte][_bit] = _byte >> _bit & 1
        BOOLS_OF_BYTE[True][_byte][_bit] = ~_byte >> _bit & 1


cdef void unpack_bits(const void *bits, Run run, bint invert, uint8_t *out) noexcept nogil:
    cdef int64_t row = 0, at
    while row < run.length:
        at = run.first + row
        if at & 7 or run.length - row < 8:
            out[row] = bit(bits, at) ^ invert
            row += 1
        else:
            memcpy(out + row, BOOLS_OF_BYTE[invert][(<const uint8_t *> bits)[at >> 3]], 8)
            row += 8


cdef inline int64_t text_offset(Run run, int64_t row, bint large) noexcept nogil:
    if large:
        return (<const int64_t *> run.array.buffers[VALUES])[run.first + row]
    return (<const int32_t *> run.array.buffers[VALUES])[run.first + row]


cdef int64_t copy_offset_text(
    Run run, bint large, char *out, int64_t used, int64_t *edges
) noexcept nogil:
    """Append a run's text at `out + used`, or only measure it if `out` is NULL."""
    cdef int64_t start = text_offset(run, 0, large), row
    cdef int64_t size = text_offset(run, run.length, large) - start
    if out:
        if size:
            memcpy(out + used, <const char *> run.array.buffers[CHARACTERS] + start, size)
        for row in range(run.length + 1):
            edges[row] = used + text_offset(run, row, large) - start
    return used + size


cdef int64_t copy_view_text(Run run, char *out, int64_t used, int64_t *edges) noexcept nogil:
    """As `copy_offset_text`, for string views. It may write INLINE_BYTES past the text."""
    cdef const StringView *views = <const StringView *> run.array.buffers[VALUES] + run.first
    cdef const void *valid = run.array.buffers[VALIDITY] if may_hold_nulls(run.array) else NULL
    cdef const char *characters
    cdef int64_t row, length
    for row in range(run.length):
        # The view under a null is undefined, so it must not be followed.
        length = views[row].length if not valid or bit(valid, run.first + row) else 0
        if out:
            if length <= INLINE_BYTES:
                memcpy(out + used, <const char *> (views + row) + sizeof(int32_t), INLINE_BYTES)
            else:
                characters = <const char *> run.array.buffers[CHARACTERS + views[row].buffer]
                memcpy(out + used, characters + views[row].offset, length)
            edges[row + 1] = used + length
        used += length
    return used


cdef class Chunks:
    """One column, or a run of its rows, in the batches that hold it."""

    cdef object owner
    cdef cnp.ndarray memory  # of the runs
    cdef Run *runs
    cdef int64_t *starts  # the row at which each run starts
    cdef Py_ssize_t n_runs
    cdef readonly int64_t n_rows

    @staticmethod
    cdef Chunks with_room(owner, cnp.npy_intp n_runs):
        cdef Chunks chunks = Chunks()
        cdef cnp.npy_intp size = n_runs * (sizeof(Run) + sizeof(int64_t))
        chunks.owner, chunks.memory = owner, cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
        chunks.runs = <Run *> cnp.PyArray_DATA(chunks.memory)
        chunks.starts = <int64_t *> (chunks.runs + n_runs)
        return chunks

    cdef void append(self, const ArrowArray *array, int64_t first, int64_t length) noexcept:
        if length:
            self.runs[self.n_runs] = Run(array, first, length)
            self.starts[self.n_runs] = self.n_rows
            self.n_runs += 1
            self.n_rows += length

    @staticmethod
    def of(tuple batches):
        cdef Chunks chunks = Chunks.with_room(batches, len(batches))
        cdef Batch batch
        for batch in batches:
            chunks.append(&batch.array, batch.array.offset, batch.array.length)
        return chunks

    def child(self, Py_ssize_t position):
        """One field of a column of structs, which is how Arrow passes a table."""
        cdef Chunks chunks = Chunks.with_room(self.owner, self.n_runs)
        cdef const ArrowArray *array
        cdef Run run
        for run in self.runs[:self.n_runs]:
            array = run.array.children[position]
            chunks.append(array, array.offset + run.first, run.length)
        return chunks

    def rows(self, int64_t start, int64_t stop):
        cdef Py_ssize_t first = self.runs_before(start + 1) - 1, end = self.runs_before(stop), i
        cdef Chunks chunks = Chunks.with_room(self.owner, end - first)
        cdef int64_t skipped
        for i in range(max(first, 0), end):
            skipped = max(start - self.starts[i], 0)
            chunks.append(
                self.runs[i].array,
                self.runs[i].first + skipped,
                min(self.runs[i].length, stop - self.starts[i]) - skipped,
            )
        return chunks

    cdef Py_ssize_t runs_before(self, int64_t row) noexcept:
        """How many runs start before `row`."""
        cdef Py_ssize_t low = 0, high = self.n_runs, middle
        while low < high:
            middle = (low + high) // 2
            if self.starts[middle] < row:
                low = middle + 1
            else:
                high = middle
        return low

    def run_ends(self):
        cdef Py_ssize_t i
        cdef list ends = []
        for i in range(1, self.n_runs):
            ends.append(self.starts[i])
        return ends + [self.n_rows]

    def dictionaries(self):
        """(rows, identity, dictionary) for each stretch of rows that share a dictionary."""
        cdef Chunks dictionary
        cdef const ArrowArray *array
        cdef Py_ssize_t i
        cdef int64_t start, stop
        cdef list stretches = []
        for i in range(self.n_runs):
            array = self.runs[i].array.dictionary
            addresses = (<const char *> array.buffers)[:array.n_buffers * sizeof(void *)]
            identity = array.offset, array.length, addresses
            start = self.starts[i]
            if stretches and stretches[len(stretches) - 1][1] == identity:
                start = stretches.pop()[0].start
            dictionary = Chunks.with_room(self.owner, 1)
            dictionary.append(array, array.offset, array.length)
            stop = self.starts[i] + self.runs[i].length
            stretches.append((slice(start, stop), identity, dictionary))
        return stretches

    def may_hold_nulls(self):
        cdef Run run
        for run in self.runs[:self.n_runs]:
            if may_hold_nulls(run.array):
                return True
        return False

    def nulls(self):
        """A bool for each row, or None if no row is null."""
        if not self.may_hold_nulls():
            return None
        cdef cnp.ndarray result = np.empty(self.n_rows, np.bool_)
        cdef uint8_t *out = <uint8_t *> cnp.PyArray_DATA(result)
        cdef Run run
        with nogil:
            for run in self.runs[:self.n_runs]:
                if may_hold_nulls(run.array):
                    unpack_bits(run.array.buffers[VALIDITY], run, True, out)
                else:
                    memset(out, 0, run.length)
                out += run.length
        return result

    def bools(self):
        cdef cnp.ndarray result = np.empty(self.n_rows, np.bool_)
        cdef uint8_t *out = <uint8_t *> cnp.PyArray_DATA(result)
        cdef Run run
        with nogil:
            for run in self.runs[:self.n_runs]:
                unpack_bits(run.array.buffers[VALUES], run, False, out)
                out += run.length
        return result

    def values(self, dtype):
        """Values of a fixed width: a view if they lie in one batch, else a copy."""
        cdef cnp.ndarray result
        cdef int64_t width = dtype.itemsize
        cdef cnp.npy_intp size = self.n_rows * width
        cdef char *out
        cdef Run run
        if self.n_runs == 1:
            out = <char *> self.runs[0].array.buffers[VALUES] + self.runs[0].first * width
            result = cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_UINT8, out)
            cnp.PyArray_CLEARFLAGS(result, cnp.NPY_ARRAY_WRITEABLE)
            cnp.set_array_base(result, self)
            return result.view(dtype)
        result = np.empty(self.n_rows, dtype)
        out = cnp.PyArray_BYTES(result)
        with nogil:
            for run in self.runs[:self.n_runs]:
                size = run.length * width
                memcpy(out, <const char *> run.array.buffers[VALUES] + run.first * width, size)
                out += size
        return result

    def text(self, int width):
        """(bytes, edges): row i spells bytes[edges[i]:edges[i + 1]].

        `width` is that of an entry in the column: 4 or 8 for offsets, 16 for views.
        """
        cdef cnp.ndarray edges = np.empty(self.n_rows + 1, np.int64), text
        cdef int64_t *edge = <int64_t *> cnp.PyArray_DATA(edges)
        edge[0] = 0
        text = np.empty(self.copy_text(width, NULL, edge) + INLINE_BYTES, np.uint8)
        self.copy_text(width, cnp.PyArray_BYTES(text), edge)
        return text, edges

    cdef int64_t copy_text(self, int width, char *out, int64_t *edges) noexcept:
        cdef int64_t used = 0
        cdef Run run
        with nogil:
            for run in self.runs[:self.n_runs]:
                if width == sizeof(StringView):
                    used = copy_view_text(run, out, used, edges)
                else:
                    used = copy_offset_text(run, width == sizeof(int64_t), out, used, edges)
                edges += run.length
        return used


def plain_columns(Stream stream):
    """Views, by name, of a table's float64 and int64 columns without nulls; None for the others.

    Empty unless the table is one batch, in which no name repeats.
    """
    cdef Batch batch = next(stream, None)
    cdef const ArrowSchema *column
    cdef const ArrowArray *array
    cdef cnp.npy_intp n_rows
    cdef Py_ssize_t at
    cdef dict columns = {}
    if batch is None or next(stream, None) is not None or may_hold_nulls(&batch.array):
        return columns
    n_rows = batch.array.length
    for at in range(stream.layout.n_children):
        column, array, view = stream.layout.children[at], batch.array.children[at], None
        is_plain = n_rows and not (column.dictionary or column.metadata or may_hold_nulls(array))
        if is_plain and column.format[0] in b"gl" and not column.format[1]:
            view = cnp.PyArray_SimpleNewFromData(
                1, &n_rows, cnp.NPY_FLOAT64 if column.format[0] == c"g" else cnp.NPY_INT64,
                <int64_t *> array.buffers[VALUES] + array.offset + batch.array.offset,
            )
            cnp.PyArray_CLEARFLAGS(view, cnp.NPY_ARRAY_WRITEABLE)
            cnp.set_array_base(view, batch)
        columns[column.name.decode() if column.name else ""] = view
    return columns if len(columns) == stream.layout.n_children else {}

# Each group's fit as a matrix that maps a row to its prediction, residuals or whitened terms.

cdef enum:
    MAX_LINES_AHEAD = 16  # of a map that is prefetched

cdef enum MapKind:
    PREDICTION
    RESIDUALS
    WHITENING
    SCORES  # the whitening's outputs, then the residuals

cdef struct MapStack:
    MapKind kind
    Py_ssize_t n_inputs  # with the leading 1
    Py_ssize_t first_column  # of the table, that the first output is read from
    Py_ssize_t n_outputs
    Py_ssize_t row_size  # n_inputs, rounded up to whole vectors
    Py_ssize_t size  # of a group's map: its centre, then a row for each output
    # Each of these is indexed by group, from -1, whose map gives NaN.
    double* highs
    double* lows  # set only where `is_exact`
    double* is_exact  # a mask

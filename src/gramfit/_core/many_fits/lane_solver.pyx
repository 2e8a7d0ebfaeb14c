"""Setting up the lanes' solver, and its one double-double instance."""

cimport numpy as cnp
from libc.string cimport memset

from gramfit._core.common.arrays cimport doubles
from gramfit._core.many_fits.lanes cimport N_USED, column_at, table_in, vector_scratch
from gramfit._core.many_fits.sweep cimport VECTORS_PER_COLUMN, LaneSolver, place_arrays
from gramfit._core.vector cimport *

cnp.import_array()


cdef int open_solver(LaneSolver* solver, regression, list keep_alive) except -1:
    """`regression` is a gramfit.estimators.stacked.Regression."""
    memset(solver, 0, sizeof(LaneSolver))
    roundings = regression.roundings
    keep_alive.append(roundings)
    solver.intercept, solver.ridge = regression.intercept, regression.ridge
    solver.roundings = doubles(roundings)
    return allocate_solver(solver, len(roundings), regression.n_responses, keep_alive)


cdef int allocate_solver(
    LaneSolver* solver, Py_ssize_t n_regressors, Py_ssize_t n_responses, list keep_alive
) except -1:
    cdef Py_ssize_t width = 1 + n_regressors + n_responses
    solver.n_regressors, solver.width = n_regressors, width
    solver.n_results = FIRST_R2 + 2 * (1 + solver.intercept + n_regressors) * n_responses
    cdef Py_ssize_t trial_size = 4 * column_at(width) + 3 * width
    place_arrays(solver, vector_scratch(keep_alive, VECTORS_PER_COLUMN * width + trial_size), width)
    memset(solver.excluded, 0, width * sizeof(vec))
    solver.trial, solver.triangle = solver.excluded + width, NULL
    return 0


cdef void solve_exactly(LaneSolver* solver, vec* record, vec wanted, vec* results) noexcept nogil:
    solve_lanes(
        True, solver, table_in(record), record[N_USED], wanted, results,
        solver.n_regressors, solver.width,
    )

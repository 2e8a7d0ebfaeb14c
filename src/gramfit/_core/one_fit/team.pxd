# Long work that threads share, and that Ctrl-C can stop.
#
# The work is a series of stages, each of independent tasks. Threads claim the tasks in order, and
# start one only when the stages before it are finished. Which thread runs a task changes no bit.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cdef enum:
    WORK_PER_CHECKPOINT = 1 << 30  # multiply-adds: a fraction of a second on any kernel

cdef struct Team:
    PyObject* checkpoint  # a function that raises if the work should stop
    PyObject* together  # together(work, count) calls work() on that many threads at once
    Py_ssize_t n_threads
    Py_ssize_t member  # which of them this is, from 0
    int64_t work_done  # by this thread, since the last checkpoint

# Does one task, and tells `count_work` of it. False ends the work.
ctypedef int (*Step)(void* context, Py_ssize_t stage, Py_ssize_t task, Team* team) except -1 nogil

cdef struct Stages:
    Step step
    void* context
    Py_ssize_t n_stages
    Py_ssize_t n_tasks  # in each stage
    Py_ssize_t most_threads  # that would have enough to do

cdef int run_stages(Team* team, Stages stages) except -1 nogil


cdef inline int count_work(Team* team, int64_t work) except -1 nogil:
    team.work_done += work
    if team.work_done > WORK_PER_CHECKPOINT:
        team.work_done = 0
        with gil:
            (<object> team.checkpoint)()
    return 0

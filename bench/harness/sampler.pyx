# cython: language_level=3
"""Samples, on a timer's signal, whether the main thread holds the GIL."""

from libc.signal cimport SIGALRM, signal

cdef long n_samples, n_holding


cdef extern from "Python.h":
    int holds_gil "PyGILState_Check"() nogil


cdef void take_sample(int _) noexcept nogil:
    global n_samples, n_holding
    n_samples += 1
    n_holding += holds_gil()


def install():
    """Take a sample at each SIGALRM."""
    signal(SIGALRM, take_sample)


def counts():
    """How many samples have been taken, and how many of them found the GIL held."""
    return n_samples, n_holding

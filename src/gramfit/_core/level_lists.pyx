"""Loops over lists of levels, of which a key column may have millions."""

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint64_t

from gramfit._core.common.arrays cimport integers, new_integers

cnp.import_array()

cdef enum:
    LEADING_CHARACTERS = 7  # of a byte each, in a positive int64
    LAST_BYTE = 255

cdef uint64_t FNV_PRIME = 0x100000001B3


def pick(list levels, cnp.ndarray positions):
    """The levels at these int64 positions."""
    cdef const int64_t* at = integers(positions)
    cdef Py_ssize_t i
    picked = [None] * len(positions)
    for i in range(len(positions)):
        if not 0 <= at[i] < len(levels):
            raise IndexError("there is no such level")
        picked[i] = levels[at[i]]
    return picked


def sort_keys(list levels):
    """An int64 for each level, such that a smaller one means an earlier level. Some may be equal.

    None unless the levels are all text, or all integers of that size.
    """
    return text_keys(levels) if levels and type(levels[0]) is str else integer_keys(levels)


cdef integer_keys(list levels):
    result = new_integers(len(levels))
    cdef int64_t* keys = integers(result)
    cdef int overflow
    cdef Py_ssize_t i
    for i in range(len(levels)):
        if type(levels[i]) is not int:
            return None
        keys[i] = PyLong_AsLongLongAndOverflow(levels[i], &overflow)
        if overflow:
            return None
    return result


cdef text_keys(list levels):
    """The first characters after those that all share, up to one that does not fit in a byte."""
    cdef str first = levels[0], text
    cdef Py_ssize_t n_shared = len(first), i, at
    for level in levels:
        if type(level) is not str:
            return None
        text, at = level, 0
        while at < min(n_shared, len(text)) and text[at] == first[at]:
            at += 1
        n_shared = at
    result = new_integers(len(levels))
    cdef int64_t* keys = integers(result)
    cdef int64_t byte
    for i in range(len(levels)):
        text = levels[i]
        for at in range(min(len(text) - n_shared, <Py_ssize_t> LEADING_CHARACTERS)):
            byte = min(<int64_t> <Py_UCS4> text[n_shared + at], <int64_t> LAST_BYTE)
            keys[i] |= byte << 8 * (LEADING_CHARACTERS - 1 - at)
            if byte == LAST_BYTE:
                break
    return result


def letter_hashes(list levels):
    """A hash of each level's letters and digits, whatever their case; None unless all are ASCII."""
    result = new_integers(len(levels))
    cdef uint64_t* hashes = <uint64_t*> integers(result)
    cdef Py_UCS4 character
    cdef uint64_t lower
    cdef Py_ssize_t i
    for i in range(len(levels)):
        if type(levels[i]) is not str:
            return None
        for character in <str> levels[i]:
            if character > 127:
                return None
            lower = <uint64_t> character | 0x20
            if c"a" <= lower <= c"z" or "0" <= character <= "9":
                hashes[i] = (hashes[i] ^ lower) * FNV_PRIME
    return result

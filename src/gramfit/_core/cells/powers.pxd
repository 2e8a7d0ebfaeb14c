# The powers of ten, as the nearest double and the remainder.

cdef enum:
    MAX_POWER = 270  # far enough from the ends of the range for error terms to be exact
    # The place of 1 in the tables. They have room at both ends, where refused cells may look.
    UNIT_POWER = MAX_POWER + 264

cdef double power_high[2 * UNIT_POWER]
cdef double power_low[2 * UNIT_POWER]

"""Fills the tables of powers of ten, from Python's exact integers."""


cdef void fill_powers_of_ten() except *:
    cdef object top, bottom, ten = 10
    for power in range(-MAX_POWER, MAX_POWER + 1):
        top, bottom = pow(ten, max(power, 0)), pow(ten, max(-power, 0))
        nearest = top / bottom
        numerator, denominator = nearest.as_integer_ratio()
        remainder = (top * denominator - numerator * bottom) / (bottom * denominator)
        power_high[UNIT_POWER + power], power_low[UNIT_POWER + power] = nearest, remainder


fill_powers_of_ten()

# The solver's rules for what counts as zero.
# A template, like double_double.pxi. A .pxd file can define a constant only as an extern's C name.

# A column is aliased when its residual norm, after the kept columns before it, is at most
# Σ |cᵢ| · alias_tolerance(column i), with c its slopes on them and 1 for itself.
cdef extern from *:
    const double FLOAT64_ROUNDING "1e-15"  # a few roundings of each stored value
    const double SUMS_ROUNDING "1e-13"  # well above the square root of the sums' own error

# A residual norm below this share of Σ |cᵢ| ‖xᵢ‖ is the sums' error: the fit is perfect.
cdef extern from *:
    const double RESIDUAL_RESOLUTION "1e-14"

# Singular products of scores gain this share of their diagonal, which is above their own error.
cdef extern from *:
    const double DIAGONAL_LIFT "1e-27"

# A coefficient whose term is below this share of all the terms is the solver's error: it is 0.
cdef extern from *:
    const double ZERO_RESOLUTION "1e-27"


cdef inline real alias_tolerance(real rounding, real stored_norm, real centred_norm) noexcept nogil:
    return rounding * stored_norm + SUMS_ROUNDING * centred_norm


# A column may be nothing but rounding, as sin(πt) is at whole t. It is *negligible* when its root
# mean square is between MIN_ROUNDING_SIZE and `negligible_size`, and is then kept only if it has a
# clear effect. Whatever the other columns, so is one from MIN_ROUNDING_ALONE up to
# MAX_ROUNDING_ALONE, or up to MAX_NEGLIGIBLE_SHARE if it is grainy.
cdef extern from *:
    const double MIN_ROUNDING_SIZE "1e-60"  # anything less comes from extreme units
    const double NEGLIGIBLE_ROUNDINGS "3e5"  # sin(πt) stays below this many up to t = 1e6
    const double MAX_NEGLIGIBLE_SHARE "2e-6"  # float32 has too few digits to allow as many
    const double MIN_ROUNDING_ALONE "1e-18"  # these bound what numbers from 1 to 1,000 leave,
    const double MAX_ROUNDING_ALONE "3e-13"  # and spare units such as pico
    const double GRAIN_RESOLUTION "1e-14"


cdef inline real past_32_bits(real square) noexcept nogil:
    """What rounding to 32 bits takes from a sum of squares, by Veltkamp's splitting.

    A column is *grainy* if that is below GRAIN_RESOLUTION of the sum. Large numbers that cancel
    leave such a column: small whole multiples of their last bit, whose squares add up to few bits.
    The sum must be below 1, or an indicator of rows that weigh little would pass for one.
    """
    cdef real scaled = 2097153.0 * square  # 2 ** 21 + 1
    return square - (scaled - (scaled - square))


cdef inline real negligible_size(double rounding, real largest_up_to_one) noexcept nogil:
    """Given the largest root mean square of any regressor, or 1 if that is less."""
    return min(NEGLIGIBLE_ROUNDINGS * rounding, MAX_NEGLIGIBLE_SHARE) * largest_up_to_one


cdef inline real clear_gain(
    real residual, real df, real n_tests, real centred, real stored
) noexcept nogil:
    """By how much a negligible column must lower a response's residual sum of squares.

    Its t statistic must pass 5 + 100 n_tests^¼ / df², which chance seldom does even with few
    rows. The response's centred and uncentred squares set a floor, for fits that are perfect but
    for rounding. `df` is at least 1.
    """
    cdef real t = 5.0 + 100.0 * real_sqrt(real_sqrt(n_tests)) / (df * df)
    return t * t * residual / df + 1e-18 * centred + 1e-28 * stored

# The solver's rules for what counts as zero, and for when float64 will do.
# `real` is a double or a vector of them.

# A column is aliased when its residual norm, after the kept columns before it, is at most
# Σ |cᵢ| · alias_tolerance(column i), with c its slopes on them and 1 for itself.
cdef double FLOAT64_ROUNDING = 1e-15  # a few roundings of each stored value
cdef double SUMS_ROUNDING = 1e-13  # well above the square root of the sums' own error

# A residual norm below this share of Σ |cᵢ| ‖xᵢ‖ is the sums' error: the fit is perfect.
cdef double RESIDUAL_RESOLUTION = 1e-14
# A coefficient whose term is below this share of all the terms is the solver's error: it is 0.
cdef double ZERO_RESOLUTION = 1e-27

# Plain rounding reaches the slopes divided by the least eigenvalue of XᵀX at unit diagonal,
# and the residual sum of squares likewise with y included. These limits keep 11 and 9 digits.
cdef double MAX_WEAKNESS = 4e3
cdef double MAX_WEAKNESS_WITH_RESPONSE = 1e6


cdef inline real alias_tolerance(real rounding, real stored_norm, real centred_norm) noexcept nogil:
    return rounding * stored_norm + SUMS_ROUNDING * centred_norm

# The primitives of vector.h. Cython is told that `vec` is a double, so that + - * / compile;
# never assign it a plain number, use vsplat.

cdef extern from "vector.h" nogil:
    enum:
        LANES
        REGISTERS
        HAS_FMA

    ctypedef double vec

    vec vsplat(double x)
    vec vload(const double* p)
    vec vhold(vec v)
    vec vload_first(const double* p, int count)
    void vstore(double* p, vec v)
    void vstore_first(double* p, vec v, int count)
    double vlane(vec v, int lane)
    void prefetch(const void* p)
    void prefetch_far(const void* p)

    vec vfma(vec a, vec b, vec c)
    vec vabs(vec v)
    vec vsqrt(vec v)
    vec vmin(vec a, vec b)
    vec vmax(vec a, vec b)
    vec vpower_of_two(vec v)
    vec vexponent(vec v)
    vec vmantissa(vec v)
    vec vproduct_error(vec a, vec b, vec product)
    double product_error(double a, double b, double product)

    vec vless(vec a, vec b)
    vec vequal(vec a, vec b)
    vec vand(vec a, vec b)
    vec vor(vec a, vec b)
    vec vselect(vec mask, vec yes, vec no)
    vec vnot(vec mask)
    bint vany(vec mask)
    bint vall(vec mask)
    int vcount(vec mask)
    vec vfirst(vec v, long long count)

    double vsum(vec v)
    vec vtotals(const vec* vectors, int count)
    void vtranspose(vec* lanes_by_lanes)

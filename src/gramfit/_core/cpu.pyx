"""Asks the processor, and the operating system, which kernels can run."""

cdef extern from *:
    """
    #ifdef __x86_64__
    #define HAS(feature) __builtin_cpu_supports(feature) /* asks the operating system too */
    #else
    #define HAS(feature) 0
    #endif
    #define HAS_AVX2 (HAS("avx2") && HAS("fma") && HAS("bmi2") && HAS("pclmul"))
    #define HAS_AVX512 (HAS("avx512f") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl"))
    """
    bint HAS_AVX2
    bint HAS_AVX512


def supported_kernels():
    """The kernels that this machine can run, slowest first."""
    kernels = ["baseline"]
    if HAS_AVX2:
        kernels.append("avx2")
        if HAS_AVX512:
            kernels.append("avx512")
    return kernels

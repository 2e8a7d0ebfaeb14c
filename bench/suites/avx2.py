"""What a processor without AVX-512 would see: our AVX2 kernel against NumPy held to AVX2."""

from bench.contenders import NUMPY_PEERS, fit
from bench.harness import Case, Faster, Skip, Table
from bench.problems import LAYOUTS, coefficients, regression, shape_name

AVX2_ONLY = {
    "GRAMFIT_KERNEL": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
CLEAR_LEAD = {
    (5_000_000, 4): 2,
    (1_000_000, 10): 2,
    (500_000, 50): 2,
    (200_000, 100): 2,
    (50_000, 500): 1.2,
}


def where_avx2_runs(load):
    def data(store):
        from gramfit._core import KERNELS

        if "avx2" not in KERNELS:
            raise Skip("the AVX2 kernel is not built, or this processor cannot run it")
        return load(store)

    return data


CASES = [
    Case(
        shape_name(rows, columns, order),
        where_avx2_runs(regression(rows, columns, order)),
        fit,
        NUMPY_PEERS,
        coefficients,
        [Faster(lead)],
        env=AVX2_ONLY,
    )
    for (rows, columns), lead in CLEAR_LEAD.items()
    for order in LAYOUTS
]
TABLES = [Table("Fitting arrays with AVX2 only", CASES)]

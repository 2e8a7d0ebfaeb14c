"""Builds the Cython core: each module is translated once and compiled once per kernel.

The builds land in ``gramfit/_core/<kernel>/``; ``gramfit._core`` picks one folder at import.
Set GRAMFIT_BUILD_KERNELS (for example to ``avx2``) to build fewer while developing.
"""

import os
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("src/gramfit/_core")
GENERATED = Path("build/cython")

AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mlzcnt", "-mpopcnt", "-mpclmul"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"]
KERNEL_FLAGS = {"baseline": [], "avx2": AVX2, "avx512": AVX512}

# Error terms are computed on purpose, so the compiler must not fuse or reorder arithmetic.
COMMON_FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
COMMON_FLAGS += ["-Wno-unused-function"]  # a module need not use all that it includes

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
}


def target_kernels():
    if chosen := os.environ.get("GRAMFIT_BUILD_KERNELS"):
        return chosen.split(",")
    target = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
    return list(KERNEL_FLAGS) if target.endswith("x86_64") else ["baseline"]


def translate():
    """Run Cython on every module of the core."""
    modules = [
        Extension(".".join(source.relative_to("src").with_suffix("").parts), [str(source)])
        for source in sorted(CORE.rglob("*.pyx"))
    ]
    return cythonize(
        modules,
        build_dir=str(GENERATED),
        include_path=["src", str(CORE)],
        compiler_directives=DIRECTIVES,
    )


def compile_as(module, name, flags):
    return Extension(
        name,
        module.sources,
        language=module.language,
        depends=[str(header) for header in CORE.glob("*.h")],
        include_dirs=[str(CORE), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=[*COMMON_FLAGS, *flags, *module.extra_compile_args],
    )


def extensions():
    for module in translate():
        inner_name = module.name.removeprefix("gramfit._core.")
        if inner_name == "cpu":  # runs before any kernel is chosen
            yield compile_as(module, module.name, [])
        else:
            for kernel in target_kernels():
                name = f"gramfit._core.{kernel}.{inner_name}"
                yield compile_as(module, name, KERNEL_FLAGS[kernel])


class BuildKernels(build_ext):
    """Gives each build its own object folder, as the kernels share their C sources."""

    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extension(self, extension):
        builder = object.__new__(type(self))
        vars(builder).update(vars(self), build_temp=os.path.join(self.build_temp, extension.name))
        build_ext.build_extension(builder, extension)

    def copy_extensions_to_source(self):
        for extension in self.extensions:
            Path("src", *extension.name.split(".")).parent.mkdir(parents=True, exist_ok=True)
        super().copy_extensions_to_source()


setup(ext_modules=list(extensions()), cmdclass={"build_ext": BuildKernels})

"""Builds the kernels in tctl/_core. Everything else about the package is in pyproject.toml.

TCTL_CHECKED=1 restores Cython's bounds checks, and TCTL_SANITIZED=1 adds AddressSanitizer and UBSan.
TCTL_ABI3=0 builds for this interpreter alone, which coverage and line profilers need.
"""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CHECKED = os.environ.get("TCTL_CHECKED") == "1"
SANITIZED = os.environ.get("TCTL_SANITIZED") == "1"
ABI3 = os.environ.get("TCTL_ABI3") != "0"
WINDOWS = sys.platform == "win32"

# Fused multiply-adds would make results depend on the processor.
GCC_FLAGS = ["-O3", "-g0", "-falign-loops=64", "-ffp-contract=off"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow"] if SANITIZED else []
if SANITIZED:
    # Python's own flags let signed integers wrap, which would hide their overflow.
    GCC_FLAGS += [*SANITIZERS, "-O1", "-g1", "-fno-sanitize-recover=all", "-fno-wrapv", "-fstrict-overflow"]


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self) -> None:
        if not WINDOWS:
            # Some interpreters link extensions with a RUNPATH that exists only on the build machine.
            self.compiler.linker_so = [flag for flag in self.compiler.linker_so if "-rpath" not in flag]
        super().build_extensions()


kernels = [
    Extension(
        f"tctl._core.{source.stem}",
        [source.as_posix()],
        include_dirs=["tctl/_core"],
        depends=[header.as_posix() for header in Path("tctl/_core").glob("*.h")],
        libraries=[] if WINDOWS else ["m"],
        extra_compile_args=[] if WINDOWS else GCC_FLAGS,
        extra_link_args=SANITIZERS,
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if ABI3 else [],
        py_limited_api=ABI3,
    )
    for source in sorted(Path("tctl/_core").glob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        kernels,
        build_dir="build/checked" if CHECKED else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "show_performance_hints": not CHECKED,
            "wraparound": False,
            # Built-in functions are quicker to call than those with signatures, and the stubs have these.
            "binding": False,
            "cdivision": True,
        },
    ),
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if ABI3 else {},
)

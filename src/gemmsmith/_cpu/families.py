"""Kernel families: everything that the generators know about an instruction set."""

import functools
from typing import NamedTuple

from . import hardware


class Family(NamedTuple):
    name: str
    architecture: str | None  # None: any
    needs: tuple[str, ...]  # NumPy's names for the CPU features
    features: str  # LLVM's
    vector_bytes: int
    registers: int
    # Rows by vectors. A dtype's mr x nr follows from how many of it fill a vector. A complex
    # row takes two rows of accumulators.
    real_tile: tuple[int, int]
    complex_tile: tuple[int, int]
    has_fma: bool = False
    has_masks: bool = False  # loads and stores of the first few lanes cost no more than whole ones
    converts_halves: bool = False


_AVX2 = "+avx2,+fma,+f16c,+bmi,+bmi2"
_AVX512 = f"{_AVX2},+avx512f,+avx512vl,+avx512bw,+avx512dq"

# fmt: off
FAMILIES = (
    Family("avx512", "x86_64", ("AVX512_SKX",), _AVX512, 64, 32, (6, 4), (3, 4),
           has_fma=True, has_masks=True, converts_halves=True),
    Family("avx2", "x86_64", ("AVX2", "FMA3", "F16C"), _AVX2, 32, 16, (6, 2), (3, 2),
           has_fma=True, converts_halves=True),
    Family("avx", "x86_64", ("AVX",), "+avx", 32, 16, (5, 2), (2, 2)),
    Family("sse2", "x86_64", ("SSE2",), "+sse2", 16, 16, (3, 3), (1, 4)),
    Family("neon", "aarch64", ("ASIMD",), "+neon", 16, 32, (6, 4), (3, 4),
           has_fma=True, converts_halves=True),
    Family("generic", None, (), "", 16, 16, (2, 4), (1, 4)),
)
# fmt: on


@functools.cache
def runnable_families() -> tuple[Family, ...]:
    """Best first."""
    return tuple(
        family
        for family in FAMILIES
        if family.architecture in (None, hardware.architecture())
        and hardware.features().issuperset(family.needs)
    )

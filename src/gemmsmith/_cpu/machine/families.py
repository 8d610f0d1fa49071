"""Kernel families: everything that the generators know about an instruction set.

A family's widening multiply-add goes in planning/instructions.py and kernels/groupings.py.
"""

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
    masked_bits: int = 128  # the narrowest lanes that it can load and store under a mask
    converts_halves: bool = False
    unroll: int = 4  # steps along k in one turn of the tile's loop, if LLVM then spills nothing

    @property
    def masks_any_lanes(self) -> bool:
        """It then ends a row with a mask. AVX's masks are slower than a few pieces."""
        return self.masked_bits == 8


_AVX2 = "+avx2,+fma,+f16c,+bmi,+bmi2"
_AVX512 = f"{_AVX2},+avx512f,+avx512vl,+avx512bw,+avx512dq"

# fmt: off
FAMILIES = (
    Family("avx512", "x86_64", ("AVX512_SKX",), _AVX512, 64, 32, (6, 4), (3, 4),
           has_fma=True, masked_bits=8, converts_halves=True),
    Family("avx2", "x86_64", ("AVX2", "FMA3", "F16C"), _AVX2, 32, 16, (6, 2), (3, 2),
           has_fma=True, masked_bits=32, converts_halves=True),
    Family("avx", "x86_64", ("AVX",), "+avx", 32, 16, (4, 2), (2, 2), masked_bits=32),
    Family("sse2", "x86_64", ("SSE2",), "+sse2", 16, 16, (2, 4), (1, 4)),
    Family("neon", "aarch64", ("ASIMD",), "+neon", 16, 32, (6, 4), (3, 4),
           has_fma=True, converts_halves=True, unroll=1),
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

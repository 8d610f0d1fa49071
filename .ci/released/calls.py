"""Calls that the release and this tree both make, through public names alone."""

import contextlib
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gemmsmith as gs

# Comparing a version with itself would prove nothing.
assert Path(gs.__file__).resolve().is_relative_to(Path(sys.argv[1]).resolve()), gs.__file__


def whole(shape, dtype):
    """Small whole numbers, for which every order of summation gives the same result."""
    real, imaginary = np.random.default_rng(shape).integers(-3, 4, (2, *shape), np.int8)
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


class Call(NamedTuple):
    function: str
    dtype: str
    # A letter for each operand: N row-major, T column-major, F stack innermost, P packed,
    # Q quantised, and R quantised with the other factor rounded too.
    layout: str
    shapes: list
    subscripts: str = ""  # of an einsum
    is_normwise: bool = False

    def arrays(self):
        return [whole(shape, self.dtype) for shape in self.shapes]

    def arguments(self):
        forms = {
            "N": np.asarray,
            "T": lambda x: x.mT.copy().mT,
            "F": np.asfortranarray,
            "P": gs.pack,
            "Q": lambda x: gs.quantize(x),
            "R": lambda x: gs.quantize(x, activations=True),
        }
        return self._with_subscripts(
            forms[letter](x) for letter, x in zip(self.layout, self.arrays(), strict=True)
        )

    def _with_subscripts(self, operands):
        return [self.subscripts, *operands] if self.subscripts else [*operands]

    def options(self):
        return gs.options(accuracy="normwise") if self.is_normwise else contextlib.nullcontext()

    def run(self):
        return getattr(gs, self.function)(*self.arguments())

    def expected(self):
        wide = np.promote_types(self.dtype, np.float32)  # NumPy is slow at integer products
        result = getattr(np, self.function)(
            *self._with_subscripts(x.astype(wide) for x in self.arrays())
        )
        return (result.astype(int) if "int" in self.dtype else result).astype(self.dtype)


def wrapped():
    """Each kind of Packed and View, beside the array that it stands for."""
    for dtype in ("float64", "float32", "int8"):
        x = whole((70, 90), dtype)
        yield gs.pack(x), x
    z = whole((70, 90), "complex128")
    yield gs.pack(z), z
    yield gs.conj(z), z.conj()
    yield gs.adjoint(z), z.conj().T
    yield gs.matrix_transpose(z), z.T

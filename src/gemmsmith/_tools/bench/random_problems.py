"""Calls that nobody chose, to find those that lose.

Sizes are log-uniform, in every layout. Five kinds take turns: a product in one of BLAS's dtypes,
and then in any dtype a shorter product, a sum, a stack, and an einsum of two or three operands. In
half of the shorter products, sums and stacks, one input is padded, strided or reversed.
"""

import importlib.util
import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..einsum_shapes import EinsumShape
from ..shapes import Shape
from ..words import Sizes
from .cases import Case, case_for
from .comparison import Effort, Result, Track, compare
from .odd_strides import STRIDES, strided_case

T = TypeVar("T")

LARGEST = 4000
LOSS = 0.95
BLAS_DTYPES = ("float32", "float64", "complex64", "complex128")
_INTEGERS = [f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)]
_MAX_ELEMENTS = 1 << 22
_MAX_TERMS = 1 << 26  # NumPy may have only a plain loop for them


def every_dtype() -> list[str]:
    has_bfloat16 = importlib.util.find_spec("ml_dtypes") is not None
    return [*BLAS_DTYPES, "float16", *_INTEGERS, "bool", *["bfloat16"] * has_bfloat16]


class _Draws:
    def __init__(self, seed: int | str, dtypes: Sequence[str]) -> None:
        self._draw = random.Random(seed).random  # the one method that every Python keeps the same
        self._dtypes = dtypes

    def one_of(self, choices: Sequence[T]) -> T:
        return choices[int(self._draw() * len(choices))]

    def _sizes(self, count: int, fits: Callable[[Sizes], bool]) -> Sizes:
        """Log-uniform, but drawn again until they fit."""
        while True:
            sizes = tuple(int(math.exp(self._draw() * math.log(LARGEST + 1))) for _ in range(count))
            if fits(sizes):
                return sizes

    def _form(self, inputs: int = 2, results: Sequence[str] = ("", "T")) -> tuple[str, str]:
        """A dtype and a layout."""
        dtype = self.one_of(self._dtypes)
        letters = "NTC" if "complex" in dtype else "NT"
        return dtype, "".join(self.one_of(letters) for _ in range(inputs)) + self.one_of(results)

    def product(self) -> Shape:
        m, n, k = self._sizes(3, lambda _: True)
        return Shape.product(m, n, k, *self._form())

    def short_product(self, stack_axes: int = 0) -> Shape:
        def fits(sizes: Sizes) -> bool:
            terms = math.prod(sizes)
            return terms <= _MAX_TERMS and terms <= _MAX_ELEMENTS * min(sizes[-3:])

        *batch, m, n, k = self._sizes(3 + stack_axes, fits)
        return Shape.product(m, n, k, *self._form(), tuple(batch))

    def stack(self) -> Shape:
        shape = self.short_product(stack_axes=1)
        return self.one_of([shape, shape, shape._replace(b=shape.b[1:])])

    def sum(self) -> Shape:
        a = self._sizes(self.one_of((2, 3)), lambda x: math.prod(x) <= _MAX_ELEMENTS)
        return Shape("add", a, self.one_of([a, a, (1, a[-1]), (*a[:-1], 1)]), *self._form())

    def contraction(self) -> EinsumShape:
        """Each label joins two or three of the terms, the last of which is the result."""
        count, letters = self.one_of((2, 2, 3)), "ijklm"
        places = [x for size in (2, 3) for x in itertools.combinations(range(count + 1), size)]
        terms = [""]
        while not all(terms):
            terms = [""] * (count + 1)
            for letter in letters:
                for place in self.one_of(places):
                    cut = self.one_of(range(len(terms[place]) + 1))
                    terms[place] = terms[place][:cut] + letter + terms[place][cut:]
        lengths = self._sizes(len(letters), lambda x: math.prod(x) <= _MAX_ELEMENTS)
        subscripts = f"{','.join(terms[:-1])}->{terms[-1]}"
        named = tuple(zip(letters, lengths, strict=True))
        return EinsumShape(subscripts, named, *self._form(count, [""]))

    def at_any_strides(self, shape: Shape) -> Case:
        if self.one_of((True, False)):
            return case_for(shape, "random")
        return strided_case(shape, "random", self.one_of((0, 1)), self.one_of(list(STRIDES)))


def shapes(count: int, seed: int, dtypes: Sequence[str] = BLAS_DTYPES) -> list[Shape]:
    """Plain products. A longer list begins with the shorter one."""
    draws = _Draws(seed, dtypes)
    return [draws.product() for _ in range(count)]


def cases(count: int, seed: int, dtype: str | None = None) -> list[Case]:
    """The kinds take turns. A longer list begins with the shorter one."""
    products = _Draws(seed, [dtype] if dtype else BLAS_DTYPES)
    others = _Draws(f"others {seed}", [dtype] if dtype else every_dtype())
    kinds: list[Callable[[], Case]] = [
        lambda: case_for(products.product(), "random"),
        lambda: others.at_any_strides(others.short_product()),
        lambda: others.at_any_strides(others.sum()),
        lambda: others.at_any_strides(others.stack()),
        lambda: case_for(others.contraction(), "random"),
    ]
    return [kind() for kind in itertools.islice(itertools.cycle(kinds), count)]


def run(chosen: list[Case], effort: Effort, track: Track) -> list[Result]:
    """Worst first. Each is timed once, and all alike."""
    results = [compare(x, effort, with_torch=False) for x in track(chosen, lambda x: x.name)]
    return sorted(results, key=lambda x: (x.agrees, x.speedup()))

"""The keys under which the tuning file holds results for this CPU."""

import functools
import re
from collections.abc import Iterator, Mapping

from ..._core import tuning_file
from ..._core.contraction.network import Network, Term
from ..._core.contraction.subscripts import spelled
from ..._core.problem import Operand, Problem
from ..._core.tuning_file import Choice
from ..machine import hardware
from .request import Request


@functools.cache
def hardware_key() -> str:
    l1, l2, l3 = (size >> 10 for size in hardware.caches())
    return f"{hardware.cpu_name()}; L1 {l1} KiB, L2 {l2} KiB, L3 {l3} KiB"


def problem_key(problem: Problem, request: Request) -> str:
    """Leaves out threads, addresses and overlap, which a result's bits must not follow.

    Scalars and what follows a product are left out too, so that `gemm` shares `matmul`'s entry.
    """
    inputs: tuple[Operand | None, ...]
    if problem.b:
        kind = "symmetric product" if problem.is_symmetric else "product"
        sizes, inputs = (problem.m, problem.n, problem.k), (problem.a, problem.b, problem.weights)
    else:
        kind, sizes, inputs = "sum", (problem.m, problem.n, 0), (problem.a, problem.c)
    shape = "x".join(map(str, (*problem.batch, *(size for size in sizes if size))))
    operands = ", ".join(_described(x) for x in inputs if x)
    # An `out` that overlaps an input is replaced by a compact one, which keeps only its order.
    order = "N" if abs(problem.out.row) >= abs(problem.out.col) else "T"
    return (
        f"{_kernels_of(request)}: {problem.dtype} {kind} {shape} of {operands} "
        f"into {problem.out.dtype} {order}"
    )


def tuned_products() -> Iterator[tuple[int, ...]]:
    """The sizes in each saved product's key: the stack's, then m, n and k."""
    for key in choices():
        if found := re.search(r" product ([\dx]+) of ", key):
            yield tuple(map(int, found[1].split("x")))


def network_key(network: Network, request: Request) -> str:
    """Of a contraction. Like a product's, it has the order of the axes but not their strides."""

    def described(term: Term) -> str:
        return f"{term.dtype} {spelled(term.by_stride(term.strides))}"

    sizes = " ".join(f"{spelled([label])}={size}" for label, size in sorted(network.sizes.items()))
    out = described(network.out) if network.out else "any layout"
    inputs = ", ".join(map(described, network.terms))
    return (
        f"{_kernels_of(request)}: {network.dtype} {network.equation} {sizes} of {inputs} into {out}"
    )


def _kernels_of(request: Request) -> str:
    return request.machine.family.name + " normwise" * request.is_normwise


def _described(x: Operand) -> str:
    layout = "N" if x.has_dense_rows else "T" if x.has_dense_columns else "strided"
    traits = {"conjugated": x.is_conjugated, "packed": x.is_packed, "shared": 0 in x.batch}
    traits["quantised"] = bool(x.storage and x.storage.is_quantized)
    traits["in groups"] = bool(x.storage and x.storage.is_grouped)
    return " ".join([str(x.dtype), layout, *(name for name, holds in traits.items() if holds)])


def choices() -> Mapping[str, Choice]:
    """By `problem_key` or `network_key`."""
    return tuning_file.choices(hardware_key)

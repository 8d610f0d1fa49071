"""The keys under which the tuning file holds results for this CPU."""

import functools
from collections.abc import Iterator, Mapping

from ..._core import tuning_file
from ..._core.contraction.network import Network, Term
from ..._core.contraction.pairs import Node
from ..._core.contraction.subscripts import spelled
from ..._core.problem import Operand, Problem
from ..._core.tuning_file import Choice
from ..._core.tuning_key import Key, OperandKey
from ..machine import hardware
from .request import Request


@functools.cache
def hardware_key() -> str:
    l1, l2, l3 = (size >> 10 for size in hardware.caches())
    return f"{hardware.cpu_name()}; L1 {l1} KiB, L2 {l2} KiB, L3 {l3} KiB"


def problem_key(problem: Problem, request: Request) -> Key:
    """Leaves out threads, addresses and overlap, which a result's bits must not follow.

    Scalars and what follows a product are left out too, so that `gemm` shares `matmul`'s entry.
    """
    sizes = (*problem.batch, problem.m, problem.n)
    inputs: tuple[Operand | None, ...]
    if problem.b:
        kind = "symmetric product" if problem.is_symmetric else "product"
        sizes, inputs = (*sizes, problem.k), (problem.a, problem.b, problem.weights)
    else:
        kind, inputs = "sum", (problem.a, problem.c)
    # An `out` that overlaps an input is replaced by a compact one, which keeps only its order.
    order = "N" if abs(problem.out.row) >= abs(problem.out.col) else "T"
    out = OperandKey(str(problem.out.dtype), order)
    operands = tuple(_operand_key(x) for x in inputs if x)
    return _for_kernels_of(request, Key(kind, str(problem.dtype), sizes, operands, out))


def tuned_products() -> Iterator[tuple[int, ...]]:
    """The sizes in each saved product's key: the stack's, then m, n and k."""
    return (x.sizes for x in choices() if x.kind in ("product", "symmetric product") and x.sizes)


def network_key(network: Network, root: Node, request: Request) -> Key:
    """Of a contraction. Like a product's, it has the order of the axes but not their strides."""

    def term_key(term: Term) -> OperandKey:
        return OperandKey(str(term.dtype), spelled(term.by_stride(term.strides)))

    key = Key.of_network(network, term_key)._replace(last_step=str(root))
    return _for_kernels_of(request, key)


def _for_kernels_of(request: Request, key: Key) -> Key:
    options = ("normwise",) * request.is_normwise
    return key._replace(family=request.machine.family.name, options=options)


def _operand_key(x: Operand) -> OperandKey:
    layout = "N" if x.has_dense_rows else "T" if x.has_dense_columns else "strided"
    traits = {"conjugated": x.is_conjugated, "packed": x.is_packed, "shared": 0 in x.batch}
    traits["quantised"] = bool(x.storage and x.storage.is_quantized)
    traits["grouped"] = bool(x.storage and x.storage.is_grouped)
    return OperandKey(str(x.dtype), layout, tuple(name for name, holds in traits.items() if holds))


def choices() -> Mapping[Key, Choice]:
    """By `problem_key` or `network_key`."""
    return tuning_file.choices(hardware_key)

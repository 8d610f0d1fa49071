"""The key of a saved tuning result. The fields' names are those in the tuning file."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from .contraction.subscripts import spelled

if TYPE_CHECKING:
    from .contraction.network import Network, Term


class OperandKey(NamedTuple):
    dtype: str = ""  # none for an absent operand, or for a result that the planner lays out
    # Of a matrix on a CPU: "N", "T" or "strided". Of a contraction's term: its labels, which on a
    # CPU go from the largest stride to the smallest.
    layout: str = ""
    traits: tuple[str, ...] = ()  # such as "conjugated" and "packed"
    strides: tuple[int, ...] = ()  # on a GPU


class Key(NamedTuple):
    """The calls that a result applies to."""

    kind: str  # "product", "symmetric product", "sum" or "contraction"
    dtype: str = ""
    sizes: tuple[int, ...] = ()  # the stack's, then m, n and a product's k; or one for each label
    inputs: tuple[OperandKey, ...] = ()
    out: OperandKey = OperandKey()
    options: tuple[str, ...] = ()  # "normwise" or "tf32"
    family: str = ""  # of a CPU's kernels
    alignments: tuple[int, ...] = ()  # of the operands' addresses on a GPU
    # Of a contraction, in einsum's notation.
    subscripts: str = ""
    labels: str = ""
    last_step: str = ""  # on a CPU
    steps: tuple[tuple[int, ...], ...] = ()  # on a GPU: the operands that have gone into each
    text: str = ""  # of a key of kind "unknown", which matches no call but is kept

    @classmethod
    def of_network(cls, network: "Network", term_key: Callable[["Term"], OperandKey]) -> "Key":
        labels = sorted(network.sizes)
        return cls(
            "contraction",
            str(network.dtype),
            tuple(network.sizes[x] for x in labels),
            tuple(map(term_key, network.terms)),
            term_key(network.out) if network.out else OperandKey(),
            subscripts=str(network.equation),
            labels=spelled(labels),
        )

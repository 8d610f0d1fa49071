"""Runs a contraction's pairs through another einsum, for arrays that no kernel reads directly."""

import functools
import string
from collections.abc import Callable, Sequence
from typing import TypeVar

from .network import Network
from .pairs import Node
from .subscripts import Equation, Labels, spelled
from .walker import NodeMethod, Walker, at_operands

_Array = TypeVar("_Array")


def pair_by_pair(
    network: Network,
    root: Node,
    operands: Sequence[_Array],
    contract: Callable[[Equation, Sequence[_Array], bool], _Array],
) -> _Array:
    """`contract` takes a step's equation, its inputs, and whether it is the last."""
    output = network.equation.output

    def step(node: Node, given: list[tuple[_Array, Labels]]) -> tuple[_Array, Labels]:
        values, inputs = zip(*given, strict=True)
        # A node leaves out labels of length one, but the result needs its own.
        carried = (x for x in output if x not in node.labels and any(x in y for y in inputs))
        labels = output if node is root else (*node.labels, *carried)
        return contract(Equation(inputs, labels), values, node is root), labels

    def methods(node: Node) -> list[NodeMethod[tuple[_Array, Labels]]]:
        return [NodeMethod(node.inputs, functools.partial(step, node))]

    given = at_operands(list(zip(operands, network.equation.inputs, strict=True)))
    return Walker[None]().walk(root, given, methods)[0]


def in_letters(equation: Equation) -> str:
    """Subscripts that any einsum reads, whatever numbers the labels have."""
    labels = list(dict.fromkeys(label for own in equation.inputs for label in own))
    if len(labels) > len(string.ascii_letters):
        raise ValueError(f"einsum: the step {equation} has more labels than there are letters")
    *inputs, output = (
        spelled([labels.index(x) for x in own]) for own in (*equation.inputs, equation.output)
    )
    return f"{','.join(inputs)}->{output}"

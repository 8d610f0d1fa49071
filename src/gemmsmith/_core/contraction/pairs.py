"""The order in which a network's terms are contracted, two at a time."""

from typing import Any, NamedTuple

from .network import Network
from .paths import Path, quick_path, thorough_path
from .subscripts import Label, Labels, spelled


class Node(NamedTuple):
    """One of the operands, or the contraction of other nodes down to these labels."""

    labels: Labels
    operand: int | None = None
    # Two are multiplied. One is summed over some labels, or just copied.
    factors: tuple["Node", ...] = ()
    weights: "Node | None" = None  # real, and constant along the labels that one factor alone has

    @property
    def inputs(self) -> tuple["Node", ...]:
        return (*self.factors, self.weights) if self.weights else self.factors

    def __str__(self) -> str:
        return f"{','.join(spelled(x.labels) for x in self.inputs)}->{spelled(self.labels)}"


def tree_of(network: Network, optimize: Any) -> Node:
    """Its root makes the result. Raises ValueError or TypeError for a bad `optimize`."""
    nodes = [Node(tuple(term.strides), index) for index, term in enumerate(network.terms)]
    path = _path(network, optimize)

    def contracted(factors: list[Node], others: list[Node]) -> Node:
        needed = {*network.kept, *(label for node in others for label in node.labels)}
        labels = dict.fromkeys(label for node in factors for label in node.labels)
        return Node(tuple(label for label in labels if label in needed), factors=tuple(factors))

    # A label that one operand alone has is summed first, which shortens every later step.
    for index, node in enumerate(nodes if len(nodes) > 1 else ()):
        alone = contracted([node], nodes[:index] + nodes[index + 1 :])
        nodes[index] = node if alone.labels == node.labels else alone
    for step in path:
        taken = [nodes[index] for index in step]
        nodes = [node for index, node in enumerate(nodes) if index not in step]
        while len(taken) > 1:
            taken[:2] = [_with_weights(contracted(taken[:2], nodes + taken[2:]), network)]
        nodes += taken
    [root] = nodes
    root = root if root.factors else Node((), factors=(root,))
    return root._replace(labels=network.kept)


def _with_weights(node: Node, network: Network) -> Node:
    """Moves a scaling along k into the product that follows it, which applies it while packing."""
    for scaled, other in (node.factors, node.factors[::-1]):
        is_pure = set(scaled.labels) == {label for x in scaled.factors for label in x.labels}
        if len(scaled.factors) != 2 or scaled.weights or not is_pure:
            continue
        for weights, factor in (scaled.factors, scaled.factors[::-1]):
            one_sided: set[Label] = set(factor.labels) ^ set(other.labels)
            summed = {*scaled.labels, *other.labels} - set(node.labels)
            is_real = (
                weights.operand is not None
                and network.terms[weights.operand].dtype.kind not in "cO"
            )
            # A label of its own would have the factors read again for each of its values.
            is_along_k = set(weights.labels) <= set(factor.labels) - one_sided
            if is_real and is_along_k and summed:
                return node._replace(factors=(factor, other), weights=weights)
    return node


def _path(network: Network, optimize: Any) -> Path:
    """As NumPy spells one: a step names places in the list of what is left, and joins its end."""
    count = len(network.terms)
    if isinstance(optimize, tuple) and optimize[:1] == ("einsum_path",):
        return _checked(optimize[1:], count)
    if isinstance(optimize, tuple) and len(optimize) == 2 and isinstance(optimize[1], int | float):
        optimize = optimize[0]  # a limit on memory could only force a slower path
    if optimize in (None, False):
        return [range(count)]
    if optimize not in (True, "greedy", "optimal"):
        raise TypeError(
            f"einsum: optimize must be a bool, 'greedy', 'optimal' or a path, not {optimize!r}"
        )
    if count < 3:
        return [range(count)]
    # Integers hash alike in every process, unlike letters, so a tie is always broken alike.
    inputs = [frozenset(term.strides) for term in network.terms]
    output = frozenset(network.kept) & frozenset().union(*inputs)
    return (thorough_path if optimize == "optimal" else quick_path)(inputs, output, network.sizes)


def _checked(path: tuple[Any, ...], count: int) -> Path:
    for step in path:
        places = step if isinstance(step, tuple) else ()
        if not places or len(set(places) & set(range(count))) != len(places):
            raise ValueError(f"einsum: the path's step {step!r} does not fit {count} operand(s)")
        count -= len(places) - 1
    if count != 1:
        raise ValueError(f"einsum: the path leaves {count} operands, and should leave one")
    return path

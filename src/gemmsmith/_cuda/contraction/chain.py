"""The products, copies and other passes that make up a contraction, in order."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..._core.call import DType
from ..._core.contraction.labels import ordered_like_largest, summed_labels
from ..._core.contraction.network import Network, Term, volume
from ..._core.contraction.pairs import Node
from ..._core.contraction.walker import NodeMethod, Walker, at_operands
from ..._core.operands import OUT, Operands
from ..._core.problem import Problem
from ..arguments import NOWHERE, Base, Relative, operand_address
from ..commands import SCRATCH_ALIGNMENT
from ..nests.nest import Tree
from .arrangements import Terms, all_stack, arranged, sum_of

_NO_ADDRESSES = Operands.filled(NOWHERE)


class PlacedTerm(NamedTuple):
    term: Term
    address: Relative


class _Target(NamedTuple):
    """Where a result must go. None leaves that part free."""

    layout: Term | None = None
    address: Relative | None = None


_ANYWHERE = _Target()


class DeviceLink(NamedTuple):
    """One step: a product, a nest, or an element-wise pass such as a copy."""

    title: str
    problem: Problem
    addresses: Operands[Relative]  # of the problem's slots
    makes_one: bool = False  # stores a one, for a sum to multiply by
    multiplies_by_one: bool = False
    tree: Tree | None = None  # for a nest, whose problem has every axis in its stack


class DeviceChain:
    """Its intermediate results take the first `scratch_bytes` of the scratch memory.

    Each node is computed in the way whose links have the least `cost`. With `is_apart`, the result
    is written only after every operand has been read.
    """

    def __init__(
        self,
        network: Network,
        root: Node,
        aliases: tuple[int, ...],
        cost: Callable[[DeviceLink], float],
        is_apart: bool = False,
    ) -> None:
        self._network, self._sizes = network, network.sizes
        self._walker: Walker[DeviceLink] = Walker(SCRATCH_ALIGNMENT, functools.cache(cost))
        address = operand_address(len(network.terms))
        out = network.out
        if 0 in self._sizes.values():
            self.result = out or Term.dense(network.dtype, network.kept, self._sizes)
            if 0 not in network.shape:
                self._add_pass("zeros, for an empty sum", None, PlacedTerm(self.result, address))
        elif is_apart and out:
            self.result = out
            self._add_pass("a copy into out", self._walk(root, aliases), PlacedTerm(out, address))
        else:
            self.result = self._walk(root, aliases, _Target(out, address)).term
        self.links, self.scratch_bytes = self._walker.steps, self._walker.workspace.size

    def _walk(
        self, root: Node, aliases: tuple[int, ...], target: _Target = _ANYWHERE
    ) -> PlacedTerm:
        def methods(node: Node) -> Iterator[NodeMethod[PlacedTerm]]:
            own, leaves = target if node is root else _ANYWHERE, tuple(_leaves(node))
            yield NodeMethod(node.inputs, functools.partial(self._by_matrices, node, own))
            # A nest's kernel has only so many slots for operands.
            for reads in dict.fromkeys([node.inputs, leaves]):
                if len(reads) <= OUT:
                    yield NodeMethod(reads, functools.partial(self._by_nest, node, own, reads))

        operands = list(map(PlacedTerm, self._network.terms, map(operand_address, aliases)))
        return self._walker.walk(root, at_operands(operands), methods)

    def _by_nest(
        self, node: Node, target: _Target, reads: tuple[Node, ...], inputs: list[PlacedTerm]
    ) -> PlacedTerm:
        """One kernel does all that lies between the nodes that it reads and this one."""
        roles = {x: role for role, x in enumerate(reads)}

        def tree_of(x: Node) -> Tree:
            factors = tuple(roles[y] if y in roles else tree_of(y) for y in x.inputs)
            return Tree(factors[:-1], factors[-1]) if x.weights else Tree(factors)

        dtype, terms = self._network.dtype, [x.term for x in inputs]
        labels = ordered_like_largest(node.labels, terms, self._sizes)
        layout = target.layout or Term.dense(dtype, labels, self._sizes)
        out = self._place(layout, target.address, node)
        absent = [NOWHERE] * (OUT - len(inputs))
        addresses = Operands.of([*(x.address for x in inputs), *absent, out.address])
        problem = all_stack(terms, out.term, self._sizes, dtype)
        title = str(node._replace(factors=reads, weights=None))
        self._walker.steps.append(DeviceLink(title, problem, addresses, tree=tree_of(node)))
        return out

    def _by_matrices(self, node: Node, target: _Target, inputs: list[PlacedTerm]) -> PlacedTerm:
        factors, weights = (inputs[:-1], inputs[-1]) if node.weights else (inputs, None)
        if summed_labels((x.term for x in factors), node.labels):
            return self._product(node, target, factors, weights)
        a, *others = sorted(factors, key=lambda x: -volume(x.term.strides, self._sizes))
        labels = a.term.by_stride(node.labels)
        layout = target.layout or Term.dense(self._network.dtype, labels, self._sizes)
        out = self._place(layout, target.address, node)
        self._add_pass(str(node), a, out, weights=others[0] if others else None)
        return out

    def _product(
        self, node: Node, target: _Target, factors: list[PlacedTerm], weights: PlacedTerm | None
    ) -> PlacedTerm:
        dtype, (layout, address) = self._network.dtype, target
        real_type = np.empty(0, dtype).real.dtype
        a, b = factors if len(factors) == 2 else (*factors, self._one(real_type))
        given = Terms(a.term, b.term, weights and weights.term, layout)
        terms, problem = arranged(given, node.labels, self._sizes, dtype)
        assert terms.out
        a, b = self._laid_out(a, terms.a), self._laid_out(b, terms.b)
        weights = weights and terms.weights and self._laid_out(weights, terms.weights)
        is_direct = layout is None or terms.out is layout
        out = self._place(terms.out, address if is_direct else None, node)
        addresses = _NO_ADDRESSES._replace(
            a=a.address,
            b=b.address,
            weights=weights.address if weights else NOWHERE,
            out=out.address,
        )
        problem = problem._replace(a_is_b=a.address == b.address)
        self._walker.steps.append(
            DeviceLink(str(node), problem, addresses, multiplies_by_one=len(factors) == 1)
        )
        return out if layout is None else self._laid_out(out, layout, address)

    def _one(self, dtype: DType) -> PlacedTerm:
        one = self._place(Term(dtype, {}))
        problem = sum_of(None, None, one.term, self._sizes, dtype)
        addresses = _NO_ADDRESSES._replace(out=one.address)
        self._walker.steps.append(
            DeviceLink("a one, to sum with", problem, addresses, makes_one=True)
        )
        return one

    def _laid_out(
        self, given: PlacedTerm, layout: Term, address: Relative | None = None
    ) -> PlacedTerm:
        if layout is given.term:
            return given
        copy = self._place(layout, address)
        # A factor that keeps its type, as int8 does, is not converted there and back.
        dtype = layout.dtype if layout.dtype == given.term.dtype else None
        self._add_pass("a copy in another layout", given, copy, dtype=dtype)
        return copy

    def _place(
        self, term: Term, address: Relative | None = None, owner: Node | None = None
    ) -> PlacedTerm:
        """In the workspace, unless there is an address."""
        if address is None:
            size = volume(term.strides, self._sizes) * term.dtype.itemsize
            address = Relative(Base.SCRATCH, self._walker.workspace.take(size, owner))
        return PlacedTerm(term, address)

    def _add_pass(
        self,
        title: str,
        a: PlacedTerm | None,
        out: PlacedTerm,
        weights: PlacedTerm | None = None,
        dtype: DType | None = None,
    ) -> None:
        dtype = self._network.dtype if dtype is None else dtype
        problem = sum_of(a and a.term, weights and weights.term, out.term, self._sizes, dtype)
        given = {"a": a, "weights": weights, "out": out}
        addresses = _NO_ADDRESSES._replace(**{name: x.address for name, x in given.items() if x})
        self._walker.steps.append(DeviceLink(title, problem, addresses))


def _leaves(node: Node) -> Iterator[Node]:
    if node.operand is not None:
        yield node
    for x in node.inputs:
        yield from _leaves(x)

"""The products, copies and other passes that make up a contraction, in order."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..._core.call import DType
from ..._core.contraction.network import Network, Term, volume
from ..._core.contraction.pairs import Node
from ..._core.operands import OUT, Operands
from ..._core.problem import Problem
from ..draft import SCRATCH_ALIGNMENT, round_up
from ..nests.nest import Tree
from ..words import NOWHERE, Base, Word, operand_address
from .arrangements import Terms, all_stack, arranged, laid_out_like, sum_of

_NO_ADDRESSES = Operands.filled(NOWHERE)


class Stored(NamedTuple):
    term: Term
    address: Word


Given = Mapping[Node, Stored]


class Link(NamedTuple):
    title: str
    problem: Problem
    addresses: Operands[Word]  # of the problem's slots
    makes_one: bool = False  # stores a one, for a sum to multiply by
    multiplies_by_one: bool = False
    tree: Tree | None = None  # then the problem is all stack, and runs as a nest


class _Progress(NamedTuple):
    links: tuple[Link, ...]
    scratch_bytes: int


class Chain:
    """Its intermediate results take the first `scratch_bytes` of the scratch memory.

    Each node is computed in the way whose links have the least `cost`. With `is_apart`, the result
    is written only after every operand has been read.
    """

    def __init__(
        self,
        network: Network,
        root: Node,
        twins: tuple[int, ...],
        cost: Callable[[Link], float],
        is_apart: bool = False,
    ) -> None:
        self._network, self._sizes, self._cost = network, network.sizes, functools.cache(cost)
        self._inputs = list(map(Stored, network.terms, map(operand_address, twins)))
        self.links: list[Link] = []
        self.scratch_bytes = 0
        address = operand_address(len(network.terms))
        if 0 in self._sizes.values():
            self.result = network.out or Term.dense(network.dtype, network.kept, self._sizes)
            if 0 not in network.shape:
                self._add_pass("zeros, for an empty sum", None, Stored(self.result, address))
        elif is_apart and network.out:
            self.result = network.out
            self._add_pass("a copy into out", self._value(root), Stored(self.result, address))
        else:
            self.result = self._value(root, network.out, address).term

    def _value(self, node: Node, layout: Term | None = None, address: Word | None = None) -> Stored:
        """Computes a node, with this layout and at this address if they are given."""
        if node.operand is not None:
            return self._inputs[node.operand]
        before = self._progress()
        inputs = {x: self._value(x) for x in node.inputs}
        after_inputs = self._progress()
        ways = [(after_inputs, self._by_matrices, inputs), (after_inputs, self._by_nest, inputs)]
        leaves = {x: self._inputs[index] for x, index in _leaves(node)}
        if len(leaves) <= OUT and leaves.keys() != inputs.keys():
            ways.append((before, self._by_nest, leaves))
        outcomes = []
        for start, way, given in ways:
            self._resume(start)
            outcomes.append((way(node, given, layout, address), self._progress()))
        result, best = min(outcomes, key=lambda x: sum(map(self._cost, x[1].links)))
        self._resume(best)
        return result

    def _progress(self) -> _Progress:
        return _Progress(tuple(self.links), self.scratch_bytes)

    def _resume(self, progress: _Progress) -> None:
        self.links, self.scratch_bytes = list(progress.links), progress.scratch_bytes

    def _by_nest(
        self, node: Node, given: Given, layout: Term | None, address: Word | None
    ) -> Stored:
        """One kernel does all that lies between the given nodes and this one."""
        roles = {x: role for role, x in enumerate(given)}

        def tree_of(x: Node) -> Tree:
            factors = tuple(roles[y] if y in roles else tree_of(y) for y in x.inputs)
            return Tree(factors[:-1], factors[-1]) if x.weights else Tree(factors)

        dtype, terms = self._network.dtype, [x.term for x in given.values()]
        out = self._place(layout or laid_out_like(terms, node.labels, self._sizes, dtype), address)
        absent = [NOWHERE] * (OUT - len(given))
        addresses = Operands.of([*(x.address for x in given.values()), *absent, out.address])
        problem = all_stack(terms, out.term, self._sizes, dtype)
        title = str(node._replace(factors=tuple(given), weights=None))
        self.links.append(Link(title, problem, addresses, tree=tree_of(node)))
        return out

    def _by_matrices(
        self, node: Node, given: Given, layout: Term | None, address: Word | None
    ) -> Stored:
        factors = [given[x] for x in node.factors]
        if any(label not in node.labels for x in factors for label in x.term.strides):
            return self._product(node, given, layout, address)
        a, *others = sorted(factors, key=lambda x: -volume(x.term.strides, self._sizes))
        labels = a.term.by_stride(node.labels)
        out = self._place(layout or Term.dense(self._network.dtype, labels, self._sizes), address)
        self._add_pass(str(node), a, out, weights=others[0] if others else None)
        return out

    def _product(
        self, node: Node, inputs: Given, layout: Term | None, address: Word | None
    ) -> Stored:
        dtype, factors = self._network.dtype, [inputs[x] for x in node.factors]
        real_type = np.empty(0, dtype).real.dtype
        a, b = factors if len(factors) == 2 else (*factors, self._one(real_type))
        weights = node.weights and inputs[node.weights]
        given = Terms(a.term, b.term, weights and weights.term, layout)
        terms, problem = arranged(given, node.labels, self._sizes, dtype)
        assert terms.out
        a, b = self._laid_out(a, terms.a), self._laid_out(b, terms.b)
        weights = weights and terms.weights and self._laid_out(weights, terms.weights)
        is_direct = layout is None or terms.out is layout
        out = self._place(terms.out, address if is_direct else None)
        addresses = _NO_ADDRESSES._replace(
            a=a.address,
            b=b.address,
            weights=weights.address if weights else NOWHERE,
            out=out.address,
        )
        problem = problem._replace(a_is_b=a.address == b.address)
        self.links.append(Link(str(node), problem, addresses, multiplies_by_one=len(factors) == 1))
        return out if layout is None else self._laid_out(out, layout, address)

    def _one(self, dtype: DType) -> Stored:
        one = self._place(Term(dtype, {}))
        problem = sum_of(None, None, one.term, self._sizes, dtype)
        addresses = _NO_ADDRESSES._replace(out=one.address)
        self.links.append(Link("a one, to sum with", problem, addresses, makes_one=True))
        return one

    def _laid_out(self, given: Stored, layout: Term, address: Word | None = None) -> Stored:
        if layout is given.term:
            return given
        copy = self._place(layout, address)
        # A factor that keeps its type, as int8 does, is not converted there and back.
        dtype = layout.dtype if layout.dtype == given.term.dtype else None
        self._add_pass("a copy in another layout", given, copy, dtype=dtype)
        return copy

    def _place(self, term: Term, address: Word | None = None) -> Stored:
        if address is None:
            address = Word(Base.SCRATCH, self.scratch_bytes)
            size = volume(term.strides, self._sizes) * term.dtype.itemsize
            self.scratch_bytes += round_up(size, SCRATCH_ALIGNMENT)
        return Stored(term, address)

    def _add_pass(
        self,
        title: str,
        a: Stored | None,
        out: Stored,
        weights: Stored | None = None,
        dtype: DType | None = None,
    ) -> None:
        dtype = self._network.dtype if dtype is None else dtype
        problem = sum_of(a and a.term, weights and weights.term, out.term, self._sizes, dtype)
        given = {"a": a, "weights": weights, "out": out}
        addresses = _NO_ADDRESSES._replace(**{name: x.address for name, x in given.items() if x})
        self.links.append(Link(title, problem, addresses))


def _leaves(node: Node) -> Iterator[tuple[Node, int]]:
    if node.operand is not None:
        yield node, node.operand
    for x in node.inputs:
        yield from _leaves(x)

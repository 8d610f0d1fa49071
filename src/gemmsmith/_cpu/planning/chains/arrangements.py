"""The ways to see one step of a contraction as a stack of matrix products, or as a sum.

A label of both factors and the result belongs to the stack, and a summed one to k. The others
make m and n, either whole, as a group of axes, or by their best run, with the rest in the stack.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...._core.axes import merged_group, with_groups
from ...._core.call import DType
from ...._core.contraction.labels import (
    merging_runs,
    ordered_like_largest,
    own_labels,
    summed_labels,
)
from ...._core.contraction.network import Sizes, Term, volume
from ...._core.contraction.subscripts import Label, Labels, spelled
from ...._core.operands import OUT, WEIGHTS, A, B, C
from ...._core.problem import Group, Operand, Problem
from ...machine.hardware import LINE

_MAX_COPY_BYTES = 32 << 20


class Link(NamedTuple):
    """One step: `out = a * b * weights`, summed over the labels that are not kept."""

    a: Term | None  # None: the result is zero
    b: Term | None
    weights: Term | None
    kept: Labels
    sizes: Sizes
    dtype: DType
    out_dtype: DType
    out: Term | None  # None: any dense layout will do
    out_sizes: Sizes  # larger than `sizes` if the step fills a slice of its result
    accumulates: bool = False

    @property
    def inputs(self) -> list[Term]:
        return [term for term in (self.a, self.b, self.weights) if term]

    @property
    def summed(self) -> list[Label]:
        return summed_labels(self.inputs, self.kept)


class Arrangement(NamedTuple):
    name: str  # tuning saves it
    problem: Problem
    out: Term


class Reordering(NamedTuple):
    """Copies the smaller factor first, so that the labels of both lie in one order."""

    slot: int
    size: int  # of the copy, in bytes
    copying: Link
    product: Link


class _LabelPart(NamedTuple):
    """A label, or a part of one: `length` steps of `scale` elements each."""

    label: Label
    length: int
    scale: int = 1


def arrangements(link: Link) -> Iterator[Arrangement]:
    """The plainest come first."""
    if not link.summed:
        yield _elementwise(link)
    if link.a and link.b:
        yield from _products(link, (A, link.a), (B, link.b))
        if link.out is None:
            yield from _products(link, (B, link.b), (A, link.a))


def reordering(link: Link) -> Reordering | None:
    """None if the factors agree already, or if the copy would be large."""
    if not (link.a and link.b):
        return None
    factors, sizes = {A: link.a, B: link.b}, link.sizes
    slot, other = sorted(factors, key=lambda x: volume(factors[x].strides, sizes))
    dtype, strides, is_conjugated = factors[slot]
    own_order = factors[slot].by_stride(strides)
    labels = tuple(ordered_like_largest(own_order, [factors[other]], sizes))
    size = volume(labels, sizes) * dtype.itemsize
    if list(labels) == own_order or size > _MAX_COPY_BYTES:
        return None
    native = dtype if dtype.isnative else dtype.newbyteorder()
    copy = Term.dense(native, labels, sizes)
    copying = Link(Term(dtype, strides), None, None, labels, sizes, native, native, copy, sizes)
    factors[slot] = copy._replace(is_conjugated=is_conjugated)
    return Reordering(slot, size, copying, link._replace(a=factors[A], b=factors[B]))


def _elementwise(link: Link) -> Arrangement:
    labels = ordered_like_largest(link.kept, link.inputs, link.sizes)
    out = link.out or Term.dense(link.out_dtype, labels, link.out_sizes)
    # The epilogue scales a by the other, and a real factor must not be made complex first.
    terms = [(slot, term) for slot, term in ((A, link.a), (B, link.b)) if term]
    terms.sort(key=lambda x: x[1].dtype.kind != "c")
    a, weights = (*(_operand(*x, labels, [], []) for x in terms), None, None)[:2]
    problem = _problem(link, _operand(OUT, out, labels, [], []), labels, 1, 1)
    return Arrangement("elementwise", problem._replace(a=a, weights=weights), out)


def _products(link: Link, left: tuple[int, Term], right: tuple[int, Term]) -> Iterator[Arrangement]:
    a, b, sizes = left[1], right[1], link.sizes
    only_a, only_b = own_labels(a, b, link.kept), own_labels(b, a, link.kept)
    if not (link.summed or (only_a and only_b)):
        return
    choices = _sides(only_a, a, link), _sides(only_b, b, link), _depths(link, a, b)
    for m, n, k in itertools.product(*choices):
        others = [x for x in link.kept if x not in m and x not in n]
        stack = ordered_like_largest(others, link.inputs, sizes)
        layouts = {"": [*stack, *m, *n]}
        is_stack_dense = any(x.strides.get(y) == x.dtype.itemsize for x in (a, b) for y in stack)
        if is_stack_dense and (m or n) and not link.out:
            layouts[" last"] = [*m, *n, *stack]
        rows, cols = ([_LabelPart(label, sizes[label]) for label in side] for side in (m, n))
        for mark, layout in layouts.items():
            out = link.out or Term.dense(link.out_dtype, layout, link.out_sizes)
            result = _operand(OUT, out, stack, rows, cols)
            problem = _problem(link, result, stack, volume(m, sizes), volume(n, sizes))._replace(
                a=_operand(*left, stack, rows, k),
                b=_operand(*right, stack, k, cols),
                weights=link.weights and _operand(WEIGHTS, link.weights, stack, k, []),
                k=math.prod(piece.length for piece in k),
            )
            parts = {"stack": stack, "m": m, "n": n, "k": [piece.label for piece in k]}
            phrases = [
                f"{name} = {spelled(x)}{mark * (x is stack)}" for name, x in parts.items() if x
            ]
            yield Arrangement("; ".join(phrases), problem, out)


def _sides(labels: list[Label], factor: Term, link: Link) -> list[Labels]:
    """What m or n could be, from the labels that this factor alone gives the result."""
    terms, found = [factor, link.out] if link.out else [factor], []
    for leader in terms:
        order = leader.by_stride(labels)
        runs = merging_runs(order, terms, link.sizes)
        longest = max(runs, key=lambda run: volume(run, link.sizes), default=[])
        found += [*runs[-1:], longest, order]
    return list(dict.fromkeys(map(tuple, found)))


def _depths(link: Link, a: Term, b: Term) -> list[list[_LabelPart]]:
    """The orders in which the summed labels could make k."""
    orders = [
        [_LabelPart(x, link.sizes[x]) for x in term.by_stride(link.summed)] for term in (a, b)
    ]
    pairs = zip(orders, (a, b), strict=True)
    dense = [k[-1] for k, x in pairs if k and x.strides.get(k[-1].label) == x.dtype.itemsize]
    if len(set(dense)) == 2:
        # Each factor is dense along another label. A cache line's worth of one then goes inside
        # the other, so that a block of k uses whole lines of both.
        for index, (term, own, other) in enumerate(zip((a, b), dense, dense[::-1], strict=True)):
            line = math.gcd(own.length, max(LINE // term.dtype.itemsize, 1))
            inner = line if line * term.dtype.itemsize >= LINE // 2 else own.length
            outer = [x for x in orders[index] if x not in dense]
            outer += [_LabelPart(own.label, own.length // inner, inner)] * (inner < own.length)
            orders[index] = [*outer, other, _LabelPart(own.label, inner)]
    merges = [k for k in orders if all(len(merged_group(_group(x, k))) < 2 for x in (a, b))]
    return merges[:1] or (orders[:1] if orders[0] == orders[1] else orders)


def _group(term: Term, pieces: list[_LabelPart]) -> Group:
    return tuple((x.length, x.scale * term.strides.get(x.label, 0)) for x in pieces)


def _operand(
    slot: int, term: Term, stack: Sequence[Label], rows: list[_LabelPart], cols: list[_LabelPart]
) -> Operand:
    batch = tuple(term.strides.get(label, 0) for label in stack)
    operand = Operand(slot, term.dtype, batch, 0, 0, term.is_conjugated)
    return with_groups(operand, _group(term, rows), _group(term, cols))


def _problem(link: Link, out: Operand, stack: Sequence[Label], m: int, n: int) -> Problem:
    """Without its inputs, but for `out` itself if it accumulates."""
    problem = Problem.step(out, tuple(link.sizes[label] for label in stack), m, n, link.dtype)
    return (
        problem._replace(c=out._replace(slot=C), overwritten=1 << C)
        if link.accumulates
        else problem
    )

"""A loop nest, with no more of its sizes and strides than its kernel's code depends on."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._core.axes import with_merged_batch
from ..._core.call import DType
from ..._core.operands import BIAS, OUT, WEIGHTS, A, B, C, Operands
from ..._core.problem import Operand, Problem
from ..commands import accumulator
from ..launches import VECTOR_BYTES, sizes_of, steps_of

# A longer axis is always cut, so its size is not compiled in.
MAX_WHOLE = 128
# Stands for the size of the batch axis, so that a new batch size gets the same kernel.
LONG = 1 << 24
_MAX_SMALL_ITEM = 4096  # elements


class Tree(NamedTuple):
    """The order of the multiplications. A number is an operand's role."""

    factors: tuple["int | Tree", ...]  # one or two
    weights: "int | Tree | None" = None  # multiplies the last factor

    @property
    def inputs(self) -> tuple["int | Tree", ...]:
        return self.factors if self.weights is None else (*self.factors, self.weights)

    @property
    def roles(self) -> list[int]:
        return [y for x in self.inputs for y in (x.roles if isinstance(x, Tree) else [x])]


class Tensor(NamedTuple):
    """An operand, or an intermediate result, which never leaves shared memory."""

    role: int  # past OUT for an intermediate result
    itemsize: int
    axes: tuple[int, ...]  # those that it varies along, fastest first
    # For each of them, whether it starts where the one before ends. The first does if it is dense.
    continues: tuple[bool, ...] = ()
    alignments: tuple[int, ...] = ()  # of each one's stride
    alignment: int = VECTOR_BYTES  # of the first element
    is_conjugated: bool = False

    @property
    def is_intermediate(self) -> bool:
        return self.role > OUT


class NestStage(NamedTuple):
    """One multiplication, and the sum over the axes that nothing later needs."""

    factors: tuple[Tensor, ...]
    weights: Tensor | None
    result: Tensor
    summed: tuple[int, ...]

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (*self.factors, self.weights) if self.weights else self.factors


class Nest(NamedTuple):
    sizes: tuple[int, ...]
    stages: tuple[NestStage, ...]
    addends: tuple[Tensor, ...]  # c and the bias, which join the last stage's sums
    sum_type: DType

    @property
    def out(self) -> Tensor:
        return self.stages[-1].result

    @property
    def inputs(self) -> list[Tensor]:
        """Of the stages, intermediate results included."""
        return [x for stage in self.stages for x in stage.inputs]

    @property
    def operands(self) -> list[Tensor]:
        return [x for x in (*self.inputs, *self.addends, self.out) if not x.is_intermediate]

    @property
    def depth_axis(self) -> int | None:
        """The one summed axis that a block may walk in several turns."""
        stage, *others = self.stages
        return None if others else max(stage.summed, key=self.sizes.__getitem__, default=None)


def flattened(problem: Problem) -> tuple[Problem, Tree]:
    """Takes a product or a sum that has an `a`. Its rows, columns and depth join the stack."""

    def steps(x: Operand | None, role: int) -> Operand | None:
        if not x:
            return None
        along_k = {A: (x.row, 0, x.col), B: (0, x.col, x.row), WEIGHTS: (0, 0, x.row)}
        own = along_k[role] if problem.b and role in along_k else (x.row, x.col, 0)
        return x._replace(batch=(*x.batch, *own), row=0, col=0)

    operands = problem.operands.map(steps, range(OUT + 1))
    batch = (*problem.batch, problem.m, problem.n, problem.k or 1)
    tree = Tree((A, B) if problem.b else (A,), WEIGHTS if problem.weights else None)
    return with_merged_batch(problem.with_operands(operands, batch=batch, m=1, n=1, k=0)), tree


def nest_of(problem: Problem, tree: Tree, alignment: Callable[[Operand], int]) -> Nest:
    """Takes a problem whose axes are all in its stack. Those that `out` lacks are summed."""
    sizes = list(sizes_of(problem))
    given = Operands.of(
        x and _tensor(role, x, sizes, alignment(x)) for role, x in enumerate(problem.operands)
    )
    tensors = {role: x for role, x in enumerate(given) if x}
    out, sum_type = tensors[OUT], accumulator(problem.dtype)
    if (batch := _batch_axis(out, sizes)) is not None:
        sizes[batch] = LONG

    addends = tuple(tensors[x] for x in (C, BIAS) if x in tensors and x not in tree.roles)
    stages: list[NestStage] = []
    numbers = itertools.count(OUT + 1)

    def value(node: int | Tree) -> Tensor:
        if not isinstance(node, Tree):
            return tensors[node]
        inputs = [value(x) for x in node.inputs]
        largest_first = sorted(inputs, key=lambda x: -math.prod(sizes[axis] for axis in x.axes))
        axes = dict.fromkeys(axis for x in largest_first for axis in x.axes)
        if node is tree:
            # A summed axis along which no operand moves still repeats the sum's terms.
            done = {axis for stage in stages for axis in stage.summed}
            axes |= dict.fromkeys(i for i, x in enumerate(sizes) if x > 1 and i not in done)
            result = out
        else:
            needed = {axis for x in tensors.values() if x.role not in node.roles for axis in x.axes}
            kept = tuple(axis for axis in axes if axis in needed)
            result = Tensor(next(numbers), sum_type.itemsize, kept)
        weights = None if node.weights is None else inputs.pop()
        summed = tuple(axis for axis in axes if axis not in result.axes)
        stages.append(NestStage(tuple(inputs), weights, result, summed))
        return result

    value(tree)
    return Nest(tuple(sizes), tuple(stages), addends, sum_type)


def _batch_axis(out: Tensor, sizes: list[int]) -> int | None:
    """The one whose size is likely to change: a long one, or the slowest of a small result."""
    if not out.axes:
        return None
    if sizes[longest := max(out.axes, key=sizes.__getitem__)] > MAX_WHOLE:
        return longest
    *faster, slowest = out.axes
    return slowest if math.prod(sizes[axis] for axis in faster) <= _MAX_SMALL_ITEM else None


def _tensor(role: int, operand: Operand, sizes: list[int], alignment: int) -> Tensor:
    steps, itemsize = steps_of(operand), operand.dtype.itemsize
    moving = (axis for axis, size in enumerate(sizes) if size > 1 and steps[axis])
    axes = tuple(sorted(moving, key=lambda axis: abs(steps[axis])))

    def continuations() -> Iterator[bool]:
        end = itemsize
        for axis in axes:
            yield steps[axis] == end
            end = steps[axis] * sizes[axis]

    alignments = tuple(math.gcd(VECTOR_BYTES, steps[axis]) for axis in axes)
    return Tensor(
        role, itemsize, axes, tuple(continuations()), alignments, alignment, operand.is_conjugated
    )

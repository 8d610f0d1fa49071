"""einsum and tensordot for Dask arrays."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import dask.array as da

from .. import _runtime
from .._core.call import DType
from .._core.contraction.pairs import tree_of
from .._core.contraction.spec import Spec
from .._core.contraction.stepwise import in_letters, pair_by_pair
from .._core.contraction.subscripts import Equation, Label
from .._interop.conversion import as_dtype
from . import _blocks
from ._chunks import aligned
from ._graph import Graph, block_function, block_of, unrounded
from ._operands import lazy, network_for


def einsum(*args: Any, dtype: Any = None, casting: str = "safe", optimize: Any = True) -> da.Array:
    """`gs.einsum`, lazily. Partial results along the summed labels are added as a tree."""
    dtype = None if dtype is None else as_dtype(dtype)
    return _contracted("einsum", *args, dtype=dtype, casting=casting, optimize=optimize)


def tensordot(a: Any, b: Any, /, axes: Any = 2) -> da.Array:
    """`gs.tensordot`, lazily."""
    return _contracted("tensordot", a, b, axes)


def _contracted(function: str, *args: Any, **keywords: Any) -> da.Array:
    raw, given, _ = _runtime.bind_contraction(function, *args, **keywords)
    spec, operands = Spec.from_runtime(raw), [lazy(x) for x in given]
    network = network_for(spec, operands)
    equation, root = network.equation, tree_of(network, spec.optimize)
    labels = {label for own in equation.inputs for label in own}
    if len(operands) == 1 and labels == set(equation.output):  # a view, which keeps its dtype
        return _step(equation, operands, operands[0].dtype)
    if function == "tensordot":
        return _step(equation, operands, network.dtype, inner=labels - set(equation.output))
    if len(operands) < 3 or _has_a_task_for_each_block(equation, operands):
        return _step(equation, operands, network.dtype, spec.optimize)

    def contract(step: Equation, inputs: Sequence[da.Array], is_last: bool) -> da.Array:
        return _step(step, inputs, network.dtype if is_last else unrounded(network.dtype))

    return pair_by_pair(network, root, operands, contract)


def _has_a_task_for_each_block(equation: Equation, operands: list[da.Array]) -> bool:
    """Whether one array is cut along every label that any is. If not, whole chains repeat work."""
    pairs = zip(operands, equation.inputs, strict=True)
    cut = {label for x, own in pairs for label, n in zip(own, x.numblocks, strict=True) if n > 1}
    return any(cut <= set(own) for own in equation.inputs)


def _step(
    equation: Equation,
    operands: Sequence[da.Array],
    dtype: DType,
    optimize: Any = True,
    inner: Collection[Label] = (),
) -> da.Array:
    """One task for each combination of blocks."""
    inputs, output = equation
    if not output:  # so that every partial result is an array
        extra = 1 + max((label for own in inputs for label in own), default=0)
        wider = Equation(((extra, *inputs[0]), *inputs[1:]), (extra,))
        return _step(wider, [operands[0][None], *operands[1:]], dtype, optimize, inner)[0]
    chunks, arrays, unchecked = aligned(*zip(operands, inputs, strict=True), inner=inner)
    summed = [label for label in chunks if label not in output]
    counts = [len(chunks[label]) for label in summed]

    text = in_letters(equation)
    graph = Graph(
        "einsum", arrays, [chunks[x] for x in output], math.prod(counts), dtype, text, optimize
    )
    contract = block_function(
        _blocks.contract, unchecked, subscripts=text, dtype=graph.term_dtype, optimize=optimize
    )
    for index in graph.indices():
        terms = []
        for along in itertools.product(*map(range, counts)):
            at = dict(zip([*output, *summed], [*index, *along], strict=True))
            places = (tuple(at[label] for label in own) for own in inputs)
            terms.append((contract, *map(block_of, arrays, places)))
        graph.set_block(index, terms)
    return graph.array()

"""Puts one contraction of two terms as a stack of matrix products, with as few copies as pay.

The summed labels must merge into one axis. Of the labels that one factor alone has, one run that
merges becomes the rows or the columns, and the rest join the stack, along which the other factor is
broadcast.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._core.axes import simplify_product, with_merged_batch
from ..._core.call import DType
from ..._core.contraction.labels import merging_runs, own_labels, summed_labels
from ..._core.contraction.network import Sizes, Term, volume
from ..._core.contraction.subscripts import Label, Labels
from ..._core.operands import OUT, SLOT_NAMES, WEIGHTS, A, B
from ..._core.problem import Operand, Problem
from ..algorithms import cublaslt, dot
from ..costs import pass_seconds

_SlowestFirst = Sequence[Label]


class Terms(NamedTuple):
    a: Term
    b: Term
    weights: Term | None
    out: Term | None  # None if any layout will do


def arranged(given: Terms, kept: Labels, sizes: Sizes, dtype: DType) -> tuple[Terms, Problem]:
    """The cheapest product, and its terms. A term that is not the given object is a copy.

    `kept` are the result's labels. Among ways that cost as much, the one that copies least wins.
    """

    def cost_of_copies(terms: Terms) -> float:
        copies = (x for x, old in zip(terms, given, strict=True) if x and old and x is not old)
        return sum(pass_seconds(2 * x.dtype.itemsize * volume(x.strides, sizes)) for x in copies)

    best: tuple[float, Terms, Problem] | None = None
    layouts = sorted(_layouts(given, kept, sizes, dtype), key=lambda x: cost_of_copies(x[0]))
    costs: dict[Problem, float] = {}
    for terms, depth in layouts:
        copies = cost_of_copies(terms)
        if best and copies >= best[0]:
            break
        for problem in _products(terms, kept, depth, sizes, dtype):
            costs[problem] = costs.get(problem) or _cost(problem)
            if not best or copies + costs[problem] < best[0]:
                best = copies + costs[problem], terms, problem
    assert best
    return best[1:]


def sum_of(a: Term | None, weights: Term | None, out: Term, sizes: Sizes, dtype: DType) -> Problem:
    """out = a * weights, element by element."""
    stack, batch = list(out.strides), tuple(sizes[x] for x in out.strides)
    return Problem.step(_operand(OUT, out, stack), batch, 1, 1, dtype)._replace(
        a=a and _operand(A, a, stack), weights=weights and _operand(WEIGHTS, weights, stack)
    )


def all_stack(inputs: Sequence[Term], out: Term, sizes: Sizes, dtype: DType) -> Problem:
    """With an axis of the stack for every label, as a nest takes it. `inputs` are by role."""
    largest_first = sorted(inputs, key=lambda x: -volume(x.strides, sizes))
    labels = (label for x in (out, *largest_first) for label in x.by_stride(x.strides))
    stack = list(dict.fromkeys(labels))
    problem = Problem.step(_operand(OUT, out, stack), tuple(sizes[x] for x in stack), 1, 1, dtype)
    operands = {SLOT_NAMES[role]: _operand(role, x, stack) for role, x in enumerate(inputs)}
    return with_merged_batch(problem.with_operands(problem.operands._replace(**operands)))


def _layouts(
    given: Terms, kept: Labels, sizes: Sizes, dtype: DType
) -> Iterator[tuple[Terms, _SlowestFirst]]:
    """Each choice of terms to copy in which the summed labels merge, with those labels."""
    a, b, weights, out = given
    summed = summed_labels((a, b), kept)
    rows, cols = own_labels(a, b, kept), own_labels(b, a, kept)
    stack = [x for x in kept if x not in rows and x not in cols]
    # Two int8 or half factors stay so, for the tensor cores. Others are converted on the way.
    copy_type = a.dtype if a.dtype == b.dtype else dtype
    depths = dict.fromkeys(tuple(x.by_stride(summed)) for x in (a, b))
    for depth, keeps_a, keeps_b, keeps_out in itertools.product(depths, *[(True, False)] * 3):
        fixed = [x for x, keeps in ((a, keeps_a), (b, keeps_b)) if keeps]
        if (keeps_out and not out) or len(merging_runs(depth, fixed, sizes)) > 1:
            continue
        # A copy's labels follow those of a term that stays, so that they merge in both.
        result = out if out and keeps_out else None
        own_rows = (a if keeps_a else result or a).by_stride(rows)
        own_cols = (b if keeps_b else result or b).by_stride(cols)
        shared = next(iter(fixed), result or a).by_stride(stack)
        scales = weights
        if weights and len(merging_runs(depth, [weights], sizes)) > 1:
            scales = _dense_like(weights, weights.dtype, shared, (), depth, sizes)
        terms = Terms(
            a if keeps_a else _dense_like(a, copy_type, shared, own_rows, depth, sizes),
            b if keeps_b else _dense_like(b, copy_type, shared, own_cols, depth, sizes),
            scales,
            result or Term.dense(dtype, [*shared, *own_rows, *own_cols], sizes),
        )
        yield terms, depth


def _dense_like(
    term: Term,
    dtype: DType,
    stack: _SlowestFirst,
    own: _SlowestFirst,
    depth: _SlowestFirst,
    sizes: Sizes,
) -> Term:
    """The term's fastest group stays so, which spares the copy a transposition."""
    is_deep = not own or term.by_stride([*own, *depth])[-1] in depth
    matrix = [*own, *depth] if is_deep else [*depth, *own]
    return Term.dense(dtype, [*(x for x in stack if x in term.strides), *matrix], sizes)


def _products(
    terms: Terms, kept: Labels, depth: _SlowestFirst, sizes: Sizes, dtype: DType
) -> Iterator[Problem]:
    a, b, weights, out = terms
    assert out
    row_runs, col_runs = (
        merging_runs(out.by_stride(own_labels(x, other, kept)), [x, out], sizes) or [[]]
        for x, other in ((a, b), (b, a))
    )
    for rows, cols in itertools.product(row_runs, col_runs):
        stack = [x for x in kept if x not in rows and x not in cols]
        m, n = volume(rows, sizes), volume(cols, sizes)
        result = _operand(OUT, out, stack, rows, cols)
        yield Problem.step(result, tuple(sizes[x] for x in stack), m, n, dtype)._replace(
            a=_operand(A, a, stack, rows, depth),
            b=_operand(B, b, stack, depth, cols),
            weights=weights and _operand(WEIGHTS, weights, stack, depth),
            k=volume(depth, sizes),
        )


def _cost(problem: Problem) -> float:
    problem = simplify_product(problem)
    return min(dot.seconds(problem), cublaslt.min_seconds(problem))


def _stride(term: Term, run: _SlowestFirst) -> int:
    return term.strides.get(run[-1], 0) if run else 0


def _operand(
    slot: int, term: Term, stack: _SlowestFirst, rows: _SlowestFirst = (), cols: _SlowestFirst = ()
) -> Operand:
    batch = tuple(_stride(term, [label]) for label in stack)
    row, col = _stride(term, rows), _stride(term, cols)
    return Operand(slot, term.dtype, batch, row, col, is_conjugated=term.is_conjugated)

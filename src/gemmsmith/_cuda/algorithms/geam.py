"""The sum of two matrices, each plain, transposed or adjoint, by cuBLAS geam."""

import functools
import math

from ..._core.axes import simplify_sum
from ..._core.call import Activation, Scale
from ..._core.operands import A, C
from ..._core.problem import Operand, Problem
from .. import costs, cublas, estimates
from ..arguments import STREAM, Base, scalar_arguments
from ..commands import Candidate, CommandList, DeviceRequest, OnFailure
from ..cublas import BlasMatrix, Operation
from ..layouts import as_matrix, as_plain

NAME = "geam"
VARIANTS = ()


def candidate(problem: Problem, _request: DeviceRequest) -> Candidate | None:
    present = [x for x in problem.operands if x]
    if (
        problem.b
        or problem.bias
        or problem.weights
        or problem.activation is not Activation.NONE
        or not (problem.a or problem.c)
        or 0 in problem.result.shape
        or problem.dtype.name not in cublas.GEAM_PREFIXES
        or any(x.dtype != problem.dtype for x in present)
    ):
        return None
    # A stack qualifies if its strides make it one matrix.
    flat = simplify_sum(problem) if problem.batch else problem
    for oriented in (flat, flat.T) if not flat.batch else ():
        if found := _in_column_order(oriented):
            return found
    return None


def _in_column_order(problem: Problem) -> Candidate | None:
    m, n = problem.m, problem.n
    # An absent term is the other one again, with a zero scalar.
    first, second = problem.a or problem.c, problem.c or problem.a
    assert first and second
    x, y = as_matrix(first, (), m, n), as_matrix(second, (), m, n)
    out = as_plain(problem.out, (), m, n)
    if not (x and y and out):
        return None
    terms = (first, x), (second, y)
    idle = max(1, estimates.CUBLAS_TILE / m) * max(1, estimates.CUBLAS_TILE / n)
    moving = costs.seconds_to_move(costs.moved_bytes(problem) * estimates.GEAM_BYTE_COST * idle)
    # It multiplies by 1+0j, which turns an infinity into NaN, so it runs only if asked for by name.
    spoils_infinities = problem.dtype.kind == "c"
    return Candidate(
        NAME,
        seconds=math.inf if spoils_infinities else estimates.CUBLAS_CALL_SECONDS + moving,
        reason="cuBLAS geam reads each matrix in its own storage order.",
        build=lambda commands: _build(commands, problem, terms, out),
        late_readers=(A, C),
        # A conjugated vector is laid out like `out`, and yet goes to geam as an adjoint.
        in_place=[role for role, z in ((A, x), (C, y)) if z.operation is Operation.PLAIN],
    )


def _build(
    commands: CommandList,
    problem: Problem,
    terms: tuple[tuple[Operand, BlasMatrix], ...],
    out: BlasMatrix,
) -> None:
    (first, x), (second, y) = terms
    handles, dtype = commands.handles, problem.dtype
    alpha = scalar_arguments(Base.ALPHA, problem.alpha if problem.a else Scale.ZERO)
    beta = scalar_arguments(Base.BETA, problem.beta if problem.c else Scale.ZERO)
    arguments = (
        handles.classic, x.operation, y.operation, problem.m, problem.n,
        alpha.as_type(dtype), commands.address(first), x.ld,
        beta.as_type(dtype), commands.address(second), y.ld,
        commands.address(problem.out), out.ld,
    )  # fmt: skip
    geam = getattr(cublas.api(), f"cublas{cublas.GEAM_PREFIXES[dtype.name]}geam_64")
    on_failure = OnFailure(functools.partial(cublas.check, action="launch a sum"))
    commands.lock = handles.classic_lock
    commands.add_call(cublas.api().cublasSetStream_v2, (handles.classic, STREAM), on_failure)
    commands.add_call(geam, arguments, on_failure)

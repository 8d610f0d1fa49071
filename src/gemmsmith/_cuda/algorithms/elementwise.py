"""Any sum, and any product that has nothing to multiply, by a kernel of our own."""

from ..._core.operands import BIAS, A, C
from ..._core.problem import Problem
from ..commands import Candidate, CommandList, DeviceRequest
from ..passes import add_sum, sum_seconds

NAME = "elementwise"
VARIANTS = ()


def candidate(problem: Problem, _request: DeviceRequest) -> Candidate | None:
    is_empty = 0 in problem.result.shape
    if problem.b and not is_empty:
        return None

    def build(commands: CommandList) -> None:
        if is_empty:
            commands.notes.append("The result is empty, so nothing is launched.")
        else:
            commands.notes.append(add_sum(commands, problem))

    reason = "One pass of gemmsmith's own kernel, which takes any dtype, strides and stack."
    seconds = 0 if is_empty else sum_seconds(problem)
    return Candidate(NAME, seconds, reason, build, (A, C, BIAS), (A, C, BIAS))

"""Any sum, and any product that has nothing to multiply, by a kernel of our own."""

from ..._core.operands import BIAS, A, C
from ..._core.problem import Problem
from ..draft import Candidate, Draft, Request
from ..passes import add_sum, sum_seconds

NAME = "elementwise"
VARIANTS = ()


def candidate(problem: Problem, _request: Request) -> Candidate | None:
    is_empty = 0 in problem.result.shape
    if problem.b and not is_empty:
        return None

    def build(draft: Draft) -> None:
        if is_empty:
            draft.notes.append("The result is empty, so nothing is launched.")
        else:
            draft.notes.append(add_sum(draft, problem))

    reason = "One pass of gemmsmith's own kernel, which takes any dtype, strides and stack."
    seconds = 0 if is_empty else sum_seconds(problem)
    return Candidate(NAME, seconds, reason, build, (A, C, BIAS), (A, C, BIAS))

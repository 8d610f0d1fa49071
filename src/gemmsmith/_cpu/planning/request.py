"""What the planner is asked for, and what it offers in return."""

from collections.abc import Callable
from typing import NamedTuple

from ..._core.call import SizeClass
from ..._core.problem import Problem
from ..machine.model import Machine
from ..schedule.assembly import Fallback, Image, Work, assemble
from ..schedule.strategy import Rule


class Request(NamedTuple):
    machine: Machine
    threads: int = 1
    size_class: SizeClass = SizeClass.LARGE
    is_hot: bool = False  # it has run long enough to be worth compiling sizes in
    is_for_class: bool = False  # asks for the template of a coarse bucket
    is_upper_bound: bool = False  # of a fine bucket, whose members may be half as large
    is_exploring: bool = False  # offer other tiles and block sizes too, for tuning
    may_specialise: bool = True  # False once the process holds too many kernels
    is_normwise: bool = False  # a large product may trade elementwise accuracy for speed
    saves_memory: bool = False  # a contraction runs in slices even where that is slower

    @property
    def is_small(self) -> bool:
        """Then any plan must add each sum's terms in the order of its class's program."""
        return self.size_class is not SizeClass.LARGE


class Candidate(NamedTuple):
    """One way to run a problem. Nothing is compiled until its image is linked."""

    name: str
    problem: Problem  # as it is run, so perhaps transposed
    cycles: float  # an estimate for one thread, so the choice cannot follow the thread count
    work: Callable[[], Work]
    explain: Callable[[], list[str]]
    variant: str = ""  # tells an algorithm's candidates apart when exploring; "" is its default
    rule: Rule = Rule()
    calls_until_hot: int = 0  # then it is planned again; 0 for never
    is_template: bool = False
    fallback: Fallback | None = None

    @property
    def rank(self) -> float:
        return self.cycles * self.rule.weight

    def image(self) -> Image:
        return assemble(
            self.problem,
            self.work(),
            is_template=self.is_template,
            calls_until_hot=self.calls_until_hot,
            fallback=self.fallback,
        )


def handed_to(fallback: Fallback, problem: Problem, name: str, reason: str) -> Candidate:
    """A call that a Python function finishes."""
    return Candidate(name, problem, 1, Work, lambda: [reason], fallback=fallback)

"""Asks each algorithm what it would cost."""

from .._problem import Problem
from .program import Candidate, Request


def candidates(problem: Problem, request: Request) -> list[Candidate]:
    """Best first."""
    raise NotImplementedError("no CPU algorithm is written yet")

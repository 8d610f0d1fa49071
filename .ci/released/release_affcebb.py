"""The release's private names will never change, so they are used in place of timing."""

from gemmsmith._cpu.families import runnable_families
from gemmsmith._cpu.program import Request
from gemmsmith._lowering import lower
from gemmsmith._plan import bind
from gemmsmith._planning import explored
from gemmsmith._tuning import saved

import gemmsmith as gs
from gemmsmith import _call, _runtime

CALLS, CONTRACTIONS = [], []
record = saved.record


def write_more_shapes():
    """It has only the version that `run --save-shapes` writes."""


def offered(call):
    """The call's key in the tuning file, and what tuning could save under it."""
    arguments = bind(getattr(gs, call.function), *call.arguments())
    description, is_small = _runtime.describe(arguments)
    described = _call.Call.from_runtime(description)
    problem, family = lower(described), runnable_families()[described.kernel]
    candidates = explored(problem, Request(family, 1, is_small, True))
    return saved.problem_key(problem, family), [saved.Choice(x.name, x.variant) for x in candidates]

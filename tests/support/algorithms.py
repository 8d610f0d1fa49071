"""Runs one call in every way that the planner could."""

import numpy as np
import pytest

import gemmsmith as gs
from gemmsmith import _runtime
from gemmsmith._api.cpu_programs import candidates_for, request_for
from gemmsmith._api.plans.binding import bind
from gemmsmith._api.plans.cpu import unbucketed
from gemmsmith._core.call import Call, Heat
from gemmsmith._core.lowering import lower
from gemmsmith._core.settings import own_settings
from gemmsmith._cpu.planning import planner
from gemmsmith._interop.operands import on_host

from .guards import Guarded
from .oracle import assert_same, expected


def problem_of(function, *args, **kwargs):
    return lower(Call.of(bind(function, *args, **kwargs)))


def algorithms_for(function, *args, **kwargs):
    with pytest.raises(ValueError, match="these do: ") as refusal:
        gs.plan(function, *args, algorithm="?", **kwargs)
    return str(refusal.value).split("these do: ")[1].split(", ")


def cold_plan(function, *args, algorithm=None, **kwargs):
    """Like gs.plan, but with the general kernels, which serve every size."""

    def plan(description, _):
        call = Call.from_runtime(description)
        candidates = list(candidates_for(unbucketed(call) if algorithm else call, Heat.WARM))
        # An overlap is resolved by a second call, to which the algorithm need not apply.
        chosen = next((x for x in candidates if x.name == algorithm), candidates[0])
        return chosen.image().link()

    arguments = on_host(bind(function, *args, **kwargs))
    return _runtime.Plan(arguments, own_settings(plan, Call.of(arguments)))


def _cold_candidates(function, args, kwargs):
    return candidates_for(unbucketed(Call.of(on_host(bind(function, *args, **kwargs)))), Heat.WARM)


def blockings(function, *args, **kwargs):
    """The blocks into which each algorithm would cut the call."""
    call = unbucketed(Call.of(on_host(bind(function, *args, **kwargs))))
    return [x.blocking for x in planner.ranked(lower(call), request_for(call, False))]


def runners(function, *args, hot=False, **kwargs):
    """The function itself, then each algorithm; with `hot`, also with its sizes compiled in."""
    yield "the planner's choice", function
    for name in dict.fromkeys(x.name for x in _cold_candidates(function, args, kwargs)):
        yield name, cold_plan(function, *args, algorithm=name, **kwargs)
    for name in algorithms_for(function, *args, **kwargs) if hot else ():
        yield f"{name}, hot", gs.plan(function, *args, algorithm=name, **kwargs)


def results(function, *args, hot=False, **kwargs):
    """Each runner's result. `out` is put back before each run, and so is any input within it."""
    out = kwargs.get("out")
    before = None if out is None else out.copy()
    for name, runner in runners(function, *args, hot=hot, **kwargs):
        print(f"running {function.__name__} by {name}")  # pytest shows it after a failure
        if out is not None:
            np.copyto(out, before)
        result = runner(*args, **kwargs)
        assert out is None or result is out
        yield result


def check_exact(function, *args, hot=False, **kwargs):
    """For operands whose result does not depend on the order of summation."""
    wanted = expected(function, *args, **kwargs)
    for result in results(function, *args, hot=hot, **kwargs):
        assert_same(result, wanted)


def check_guarded(function, *args, hot=False, only=None, **kwargs):
    """Through every algorithm, or `only` that one. Returns their names."""
    wanted = expected(function, *args, **kwargs)
    arrays = {name: x for name, x in kwargs.items() if isinstance(x, np.ndarray)}
    placings = []
    for end in "low", "high":
        guards = {name: Guarded(x, end, is_writable=name == "out") for name, x in arrays.items()}
        inputs = [Guarded(x, end).array for x in args]
        placings.append((inputs, kwargs | {x: guards[x].array for x in guards}, guards["out"]))
    ways = dict(runners(function, *placings[0][0], hot=hot, **placings[0][1]))
    for name in [only] if only else ways:
        print(function.__name__, name, [(x.shape, x.strides) for x in (*args, *arrays.values())])
        for inputs, keywords, out in placings:
            out.array[...] = kwargs["out"]
            assert_same(ways[name](*inputs, **keywords), wanted)
            assert out.stray_bytes() == 0
    return set(ways)

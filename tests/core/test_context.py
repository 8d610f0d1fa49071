"""Contexts, the plan cache, resources and options."""

import asyncio
import gc
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.marks import posix_only
from support.processes import PATIENCE, in_child, python_functions_run_by

import gemmsmith as gs


def square(n):
    assert gs.matmul(np.ones((n, n)), np.ones((n, n)))[-1, -1] == n


def on_a_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_the_cache_counts_and_clears():
    with gs.Context() as context:
        for n in 3, 4, 3, 3:
            square(n)
    info = context.cache_info()
    assert (info.hits, info.misses, info.maxsize, info.currsize) == (2, 2, 1024, 2)
    context.cache_clear()
    assert context.cache_info() == (0, 0, 1024, 0)


def test_the_least_recently_used_plan_goes_first():
    def is_hit(n):
        before = context.cache_info().hits
        square(n)
        return context.cache_info().hits > before

    recent = []
    with gs.Context(cache_size=7) as context:
        for n in np.random.default_rng(0).integers(2, 16, 2000):
            assert is_hit(n) == (n in recent)
            recent = [*(x for x in recent if x != n), n][-7:]
    assert context.cache_info().currsize == 7


def test_a_cache_of_no_plans():
    with gs.Context(cache_size=0) as context:
        square(3)
        square(3)
    assert context.cache_info() == (0, 2, 0, 0)


def test_a_cached_call_runs_no_python():
    a, large = np.ones((5, 5)), np.ones((300, 300))
    calls = [
        (gs.matmul, (large, large.copy()), {}),
        (gs.gemm, (a, a.copy()), {"c": a, "alpha": 2.5, "out": np.empty_like(a)}),
        (gs.add, (gs.adjoint(a), a), {}),
        (gs.matmul, (a, gs.pack(a)), {}),
    ]
    with gs.Context():
        for function, args, kwargs in calls:
            assert python_functions_run_by(function, *args, **kwargs)
            assert not python_functions_run_by(function, *args, **kwargs)


def test_a_new_small_shape_runs_no_python():
    with gs.Context():
        square(5)
        for m, n, k in (2, 3, 4), (40, 39, 38), (7, 33, 2):
            assert not python_functions_run_by(gs.matmul, np.ones((m, k)), np.ones((k, n)))


def test_contexts_and_options_nest_and_inherit():
    default, outer, inner, threads = (
        gs.current_context(),
        gs.Context(),
        gs.Context(),
        gs.num_threads(),
    )
    with outer, gs.options(threads=5, kernel="generic"):
        with inner, outer, gs.options():
            assert (gs.current_context(), gs.num_threads()) == (outer, 5)
        with pytest.raises(KeyError), inner, gs.options(threads=7):
            assert (gs.current_context(), gs.num_threads()) == (inner, 7)
            assert gs.plan(gs.add, 1.0, 1.0).kernel == "generic"
            raise KeyError
        assert (gs.current_context(), gs.num_threads()) == (outer, 5)
    assert (gs.current_context(), gs.num_threads()) == (default, threads)


def test_a_new_thread_starts_from_the_default():
    def settings():
        return gs.current_context(), gs.num_threads()

    default = settings()
    with gs.Context(), gs.options(threads=default[1] + 1):
        assert on_a_new_thread(settings) == default


def test_each_task_has_its_own_options():
    async def task(threads):
        with gs.Context() as context, gs.options(threads=threads):
            await asyncio.sleep(0)
            return gs.current_context() is context and gs.num_threads()

    async def both():
        return await asyncio.gather(task(3), task(4))

    assert asyncio.run(both()) == [3, 4]


def test_each_family_has_its_own_plans():
    with gs.Context() as context:
        square(3)
        with gs.options(kernel="generic"):
            square(3)
    assert context.cache_info().misses == 2
    assert gs.kernels()[-1] == "generic"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"threads": 0}, ValueError, "threads must be at least 1"),
        ({"threads": 1.5}, TypeError, "threads must be an integer"),
        ({"threads": "2"}, TypeError, "threads must be an integer"),
        ({"kernel": "mmx"}, ValueError, "'mmx'.*generic"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message), gs.options(**options):
        pass


def test_bad_cache_sizes_and_pickling():
    with pytest.raises(ValueError, match="cache_size"):
        gs.Context(cache_size=-1)
    with pytest.raises(TypeError, match="cache_size"):
        gs.Context(cache_size=None)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(gs.Context())


def test_huge_limits_cost_nothing():
    with gs.Context(cache_size=10**30), gs.options(threads=10**30):
        square(3)


def test_a_resource_is_made_once_however_many_threads_ask():
    context, made = gs.Context(), []

    def factory():
        made.append(object())
        time.sleep(0.02)
        return made[-1]

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: context.resource("key", factory), range(8)))
    context.cache_clear()
    assert [*found, context.resource("key", factory)] == made * 9
    assert gs.Context().resource("key", list) == []


def test_a_factory_may_ask_for_other_resources_but_not_its_own():
    context = gs.Context()
    assert context.resource("outer", lambda: context.resource("inner", lambda: 1) + 1) == 2
    with pytest.raises(ValueError, match="'loop'"):
        context.resource("loop", lambda: context.resource("loop", list))
    assert context.resource("loop", lambda: None) is None
    assert context.resource("loop", list) is None


@posix_only
def test_a_child_forked_during_a_factory_makes_its_own_resource():
    context, started, may_end = gs.Context(), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        made = pool.submit(context.resource, "key", lambda: started.set() or may_end.wait(PATIENCE))
        started.wait(PATIENCE)
        try:
            in_child(lambda: context.resource("key", list).append(1))
        finally:
            may_end.set()
    assert made.result() is True


def test_resources_go_with_their_context():
    with gs.Context() as context:
        square(3)
        resource = weakref.ref(context.resource("key", set))
    assert resource() is not None
    del context
    gc.collect()
    assert resource() is None

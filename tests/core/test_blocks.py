"""`options`, `Context` and `accelerate` around generators and coroutines."""

import asyncio
import contextlib
import inspect
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmsmith as gs


def holding(*blocks):
    """A generator that is suspended inside the blocks."""

    def hold(block, *others):
        with block:
            yield from hold(*others) if others else [None]

    next(generator := hold(*blocks))
    return generator


def in_force():
    return gs.current_context(), gs.num_threads(), gs.plan(gs.add, 1.0, 1.0).kernel


def test_a_generator_closed_inside_another_block():
    before = context, _, kernel = in_force()
    generator = holding(gs.Context(), gs.options(threads=77, kernel="generic"))
    with gs.options(threads=5):
        generator.close()
        assert in_force() == (context, 5, kernel)
    assert in_force() == before


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_blocks_may_end_in_any_order(order):
    default, threads, _ = in_force()
    twice = gs.Context()
    contexts = [twice, gs.Context(), twice, gs.Context()]
    held = {i: holding(x, gs.options(threads=70 + i)) for i, x in enumerate(contexts)}
    for i in order:
        held.pop(i).close()
        wanted = (contexts[max(held)], 70 + max(held)) if held else (default, threads)
        assert in_force()[:2] == wanted


def test_a_generator_that_outlives_the_block_around_it():
    before = in_force()
    with gs.Context(), gs.options(threads=5):
        generator = holding(gs.options(kernel="generic"))
    generator.close()
    assert in_force() == before


def test_a_generator_closed_by_another_thread():
    def close():
        with gs.options(threads=5):
            generator.close()
            return gs.num_threads()

    before, context = in_force(), gs.Context()
    generator = holding(context, gs.options(threads=77))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(close).result() == 5
    assert in_force() == before
    gs.add(np.ones(3), np.ones(3))
    assert context.cache_info().misses == 0


def test_a_context_in_an_exit_stack():
    before, context = in_force(), gs.Context()
    with contextlib.ExitStack() as stack:
        for block in context, gs.Context(), context:
            assert stack.enter_context(block) is gs.current_context()
    assert in_force() == before


def test_a_task_keeps_the_options_that_it_was_started_in():
    async def threads():
        return gs.num_threads()

    async def main():
        with gs.options(threads=77):
            task = asyncio.create_task(threads())
        return await task

    assert asyncio.run(main()) == 77


def is_accelerated():
    with gs.Context() as context:
        np.ones((0, 2)) @ np.ones((2, 2))
    return context.cache_info().misses == 1


both_decorators = pytest.mark.parametrize(
    ("decorator", "holds"),
    [(gs.accelerate(), is_accelerated), (gs.options(threads=77), lambda: gs.num_threads() == 77)],
    ids=["accelerate", "options"],
)


@both_decorators
def test_a_decorated_function_and_coroutine(decorator, holds):
    @decorator
    async def coroutine():
        await asyncio.sleep(0)
        return holds()

    assert inspect.iscoroutinefunction(coroutine)
    assert asyncio.run(coroutine()) and decorator(holds)() and not holds()


@both_decorators
def test_a_decorated_generator(decorator, holds):
    seen = []

    @decorator
    def echo():
        try:
            seen.append((yield holds()))
            with contextlib.suppress(KeyError):
                yield holds()
            yield holds()
            return "result"
        finally:
            seen.append(holds())

    generator = echo()
    assert next(generator) and not holds()
    assert generator.send("sent") and generator.throw(KeyError()) and not holds()
    with pytest.raises(StopIteration, match="result"):
        next(generator)
    next(generator := echo())
    generator.close()
    assert seen == ["sent", True, True] and not holds()


@both_decorators
def test_a_decorated_async_generator(decorator, holds):
    seen = []

    @decorator
    async def echo():
        try:
            seen.append((yield holds()))
            with contextlib.suppress(KeyError):
                yield holds()
            yield holds()
        finally:
            await asyncio.sleep(0)
            seen.append(holds())

    async def main():
        generator = echo()
        assert await anext(generator) and not holds()
        assert await generator.asend("sent") and await generator.athrow(KeyError())
        assert [x async for x in generator] == []
        await anext(abandoned)

    abandoned = echo()
    asyncio.run(main())
    assert seen == ["sent", True, True] and not holds()


def test_a_decorated_generator_keeps_its_own_blocks_and_follows_its_consumer():
    @gs.options(threads=77)
    def report():
        with gs.options(threads=5):
            while True:
                yield in_force()[:2]

    before, generator = in_force(), report()
    for _ in range(2):
        with gs.Context() as context:
            assert next(generator) == (context, 5)
            assert in_force()[:2] == (context, before[1])
    generator.close()
    assert in_force() == before

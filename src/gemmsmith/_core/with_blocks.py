"""`with` blocks that also decorate functions, coroutines and generators."""

import contextlib
import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, cast

_P = ParamSpec("_P")
_Function = TypeVar("_Function", bound=Callable[..., Any])
# Lifts an open block for as long as a decorated generator is suspended.
Pause = Callable[[], AbstractContextManager[None]]
_Open = Callable[[], AbstractContextManager[Pause]]


class Block:
    """As a decorator it holds while the function's body runs, which may be long after the call."""

    def __init__(self, open_block: _Open) -> None:
        self._open = open_block
        self._entered: list[AbstractContextManager[Pause]] = []

    def __enter__(self) -> None:
        manager = self._open()
        manager.__enter__()
        self._entered.append(manager)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._entered.pop().__exit__(kind, error, traceback)

    def __call__(self, function: _Function) -> _Function:
        wrap = _around_function
        if inspect.iscoroutinefunction(function):
            wrap = _around_coroutine
        elif inspect.isgeneratorfunction(function):
            wrap = _around_generator
        elif inspect.isasyncgenfunction(function):
            wrap = _around_async_generator
        return cast(_Function, functools.wraps(function)(wrap(function, self._open)))


def block(body: Callable[_P, Iterator[Pause]]) -> Callable[_P, Block]:
    """As `contextlib.contextmanager`, for a generator that yields its Pause."""
    manager = contextlib.contextmanager(body)

    @functools.wraps(body)
    def make(*args: _P.args, **kwargs: _P.kwargs) -> Block:
        body(*args, **kwargs)  # runs nothing, but a misspelt argument raises here
        return Block(functools.partial(manager, *args, **kwargs))

    return make


def _around_function(function: Any, open_block: _Open) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with open_block():
            return function(*args, **kwargs)

    return call


def _around_coroutine(function: Any, open_block: _Open) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        with open_block():
            return await function(*args, **kwargs)

    return call


def _around_generator(function: Any, open_block: _Open) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with open_block() as pause:
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    item = resume(sent)
                except StopIteration as end:
                    return end.value
                with pause():
                    try:
                        resume, sent = generator.send, (yield item)
                    except BaseException as error:  # GeneratorExit too
                        resume, sent = generator.throw, error

    return call


def _around_async_generator(function: Any, open_block: _Open) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with open_block() as pause:
            generator = function(*args, **kwargs)
            step = _first_step(generator)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                with pause():
                    try:
                        step = generator.asend((yield item))
                    except BaseException as error:  # GeneratorExit too
                        step = generator.athrow(error)

    return call


def _first_step(generator: AsyncGenerator[Any, Any]) -> Any:
    """Hides the generator from the event loop, which would close it beside its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)

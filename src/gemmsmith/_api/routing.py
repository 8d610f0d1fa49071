"""Sends a call that the C entry cannot read to its device, or to NumPy."""

import functools
from types import ModuleType
from typing import Any

from .. import _runtime
from .._core.call import Arguments
from .._interop import tensors
from .._interop.conversion import (
    is_tensor,
)
from .._interop.operands import input_tensors, is_for_gpu, on_host, with_out_unpacked
from . import by_torch
from .deferring import deferred, needs_the_rule, require_agreement, require_plain_scalars
from .hermitian import with_hermitian_c
from .matmul_keywords import has_keywords, run_with_keywords


def run_foreign(raw: tuple[Any, ...], plan: Any) -> Any:
    arguments = Arguments._make(raw)
    if arguments.out is not None:
        arguments = with_out_unpacked(arguments)
    if type(arguments.alpha) is not int or type(arguments.beta) is not int:
        require_plain_scalars(arguments)
    if needs_the_rule(arguments):
        if plan is not None:
            require_agreement(arguments)
        elif (result := deferred(arguments)) is not NotImplemented:
            return result
    if has_keywords(arguments):
        return run_with_keywords(arguments, functools.partial(_run_on_its_device, plan=plan))
    return _run_on_its_device(arguments, plan)


def _run_on_its_device(arguments: Arguments, plan: Any) -> Any:
    if by_torch.is_needed(arguments.operands):
        return by_torch.run(arguments)
    if plan is None:
        run = gpu().run if is_for_gpu(arguments) else run_on_host
    else:
        run = getattr(plan, "_run_on_gpu", None) or functools.partial(_run_host_plan, plan)
    return tensors.run_into(arguments, run) if is_tensor(arguments.out) else run(arguments)


@functools.cache
def gpu() -> ModuleType:
    """The CUDA back end's entry. Importing CuPy takes a second, so it waits for a GPU operand."""
    try:
        from .._cuda import dispatch
    except ModuleNotFoundError as error:
        raise ImportError(
            f"GPU operands need the package {error.name}; "
            "install gemmsmith with its cuda12 or cuda13 extra"
        ) from error
    return dispatch


def run_on_host(arguments: Arguments, plan: _runtime.Plan | None = None) -> Any:
    shared = tensors.share_plain(arguments)
    result = _runtime.run(shared or with_hermitian_c(on_host(arguments)), plan)
    if arguments.out is not None:
        return arguments.out
    return tensors.from_array(result) if shared or input_tensors(arguments) else result


def _run_host_plan(plan: _runtime.Plan, arguments: Arguments) -> Any:
    if is_for_gpu(arguments):
        raise ValueError("these inputs do not fit the plan: it is for the CPU, not for a GPU")
    return run_on_host(arguments, plan)

"""Matches the arguments of `gs.plan` and `gs.tune` to the function that they name."""

from collections.abc import Callable
from typing import Any

from ... import _runtime
from ..._core.call import Arguments, Function
from ..._interop.operands import with_out_unpacked
from ..deferring import require_agreement, require_plain_scalars
from ..matmul_keywords import has_keywords, without_keywords


def bind(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Arguments:
    """The call that the kernels would get. matmul's keywords stay, as a plan's defaults."""
    arguments = _parsed(function, args, kwargs)
    require_plain_scalars(arguments)
    require_agreement(arguments)
    if not has_keywords(arguments):
        return arguments
    keywords = {name: getattr(arguments, name) for name in ("axes", "order", "casting")}
    return without_keywords(arguments)._replace(**keywords)


def _parsed(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Arguments:
    for known in Function:
        if function is getattr(_runtime, str(known)):
            return with_out_unpacked(Arguments(*_runtime.bind(known, *args, **kwargs)))
    names = ", ".join(f"gs.{known}" for known in (*Function, "einsum", "tensordot"))
    raise TypeError(f"cannot plan {function!r}; the function must be one of {names}")

"""Makes code that can be put into another library's function, in exchange for its own.

The function keeps its identity, so names that were imported earlier are reached too.
"""

import types
from collections.abc import Callable
from typing import Any

# A warning's `stacklevel` does not count a frame whose file has these words in its name. So SciPy's
# warnings still name the program's line, and meet the filters for its module.
_UNCOUNTED_FILE = "<gemmsmith's hook, which warnings skip as they do importlib._bootstrap>"


def copy_of(x: Any) -> types.FunctionType:
    copy = types.FunctionType(x.__code__, x.__globals__, x.__name__, x.__defaults__, x.__closure__)
    copy.__kwdefaults__, copy.__dict__ = x.__kwdefaults__, dict(vars(x))
    return copy


def code_calling(
    run: Callable[..., Any], otherwise: Callable[..., Any], model: types.CodeType
) -> types.CodeType:
    """It gives `run(args, kwargs)`, or else, for None, `otherwise(*args, **kwargs)`."""
    callees = {"run": run, "otherwise": otherwise}
    free = ", ".join(model.co_freevars)  # the closure stays, so there must be as many of these
    source = f"""
def outer({free}):
    def {model.co_name}(*args_, **kwargs_):
        if False: ({free})
        result_ = "run".__call__(args_, kwargs_)
        return "otherwise".__call__(*args_, **kwargs_) if result_ is None else result_
"""
    code = compile(source, _UNCOUNTED_FILE, "exec")
    for _ in "outer", "inner":
        code = next(x for x in code.co_consts if isinstance(x, types.CodeType))
    return code.replace(co_consts=tuple(callees.get(x, x) for x in code.co_consts))

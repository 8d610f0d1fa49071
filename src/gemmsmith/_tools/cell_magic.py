"""`%%gemmsmith`, as an IPython extension of its own that `%load_ext gemmsmith` loads."""

import ast
import functools
import threading
from types import CodeType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand, output_can_be_silenced

from .._accelerate.switch import accelerate
from .report.session import Session

_NAME = "gemmsmith"
_in_use = threading.Lock()  # the runtime has one recorder


def load_ipython_extension(shell: Any) -> None:
    def magic(line: str, cell: str) -> Any:
        """Runs the cell on gemmsmith, then reports the time saved and the calls taken and left."""
        __tracebackhide__ = True
        if line.partition("#")[0].strip():
            raise UsageError(f"%%{_NAME} takes no arguments; put code on the lines below it")
        if _in_use.locked():
            raise UsageError(f"%%{_NAME} is already making a report")
        with _in_use:
            return _run_and_report(shell, cell)

    shell.register_magic_function(no_var_expand(output_can_be_silenced(magic)), "cell", _NAME)


def unload_ipython_extension(shell: Any) -> None:
    shell.magics_manager.magics["cell"].pop(_NAME, None)


def _run_and_report(shell: Any, cell: str) -> Any:
    """`shell.run_cell` would swallow an exception, and a notebook would run on past it."""
    __tracebackhide__ = True
    statements, value = _compiled(shell, cell)
    session = Session()
    try:
        with accelerate(), session.measuring():
            exec(statements, shell.user_global_ns, shell.user_ns)
            return eval(value, shell.user_global_ns, shell.user_ns) if value else None
    finally:
        if session.has_ended:
            from .report.printing import print_report

            name_of = functools.partial(_name_of, shell, statements.co_filename)
            print_report(session, "cell", stderr=False, name_of=name_of)


def _compiled(shell: Any, cell: str) -> tuple[CodeType, CodeType | None]:
    """The cell's statements, and the expression that ends it."""
    source = shell.transform_cell(cell)
    # IPython has dropped the magic's own line and any blank ones, which the user still sees.
    source = "\n" * (1 + cell[: len(cell) - len(cell.lstrip())].count("\n")) + source
    name = shell.compile.cache(source, _number_of_cell(shell))
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    value = last and shell.compile(ast.Expression(last.value), name, "eval")
    return shell.compile(tree, name, "exec"), value


def _number_of_cell(shell: Any) -> int:
    """Releases differ in when they advance `execution_count`."""
    return len(shell.user_ns.get("In") or [""]) - 1


def _name_of(shell: Any, this_cell: str, file: str) -> str | None:
    if file == this_cell:
        return "cell"
    kind_and_name = shell.compile.format_code_name(file)
    return str(kind_and_name[1]) if kind_and_name else None

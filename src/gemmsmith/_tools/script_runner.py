"""Runs a script, a module or code as Python would: as `__main__`, until the process ends."""

import builtins
import contextlib
import importlib.machinery
import importlib.util
import linecache
import os
import re
import sys
import textwrap
import types
from typing import Any, Literal

from . import our_modules


class ProgramNotFound(Exception):
    pass


def run_program(target: str, arguments: list[str], kind: Literal["path", "module", "code"]) -> int:
    """Returns 1 after printing an uncaught exception. SystemExit and Ctrl-C pass through.

    Unlike runpy, this leaves `__main__` in place for threads and exit handlers to pickle from.
    """
    sys.argv = [{"module": "-m", "code": "-c"}.get(kind, target), *arguments]
    try:
        main = {"path": _from_path, "module": _from_module, "code": _for_code}[kind](target)
        vars(main)["__builtins__"] = builtins
        if sys.version_info < (3, 14):
            vars(main)["__annotations__"] = {}
        sys.modules["__main__"] = main
        exec(_compiled(target) if kind == "code" else _code_of(main), vars(main))
    except (ProgramNotFound, SystemExit):
        raise
    except BaseException as error:
        theirs = _without_our_frames(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(theirs), theirs)
        if not isinstance(error, KeyboardInterrupt):
            return 1
        # Python must see it, to end by the signal, but would print it again with our frames.
        sys.excepthook = lambda *_: None
        raise
    return 0


def _for_code(_: str) -> types.ModuleType:
    _search_first("")
    main = types.ModuleType("__main__")
    main.__loader__ = importlib.machinery.BuiltinImporter
    return main


def _compiled(source: str) -> types.CodeType:
    """Python shows the code's lines in a traceback from 3.13 on, and dedents it from 3.14 on."""
    if sys.version_info >= (3, 14):
        source = textwrap.dedent(source)
    code = compile(source + "\n", "<string>", "exec", dont_inherit=True)
    if sys.version_info >= (3, 13) and (register := getattr(linecache, "_register_code", None)):
        takes_code = register.__code__.co_varnames[0] == "code"  # which changed within 3.13
        register(code if takes_code else "<string>", source, "<string>")
    return code


def _from_module(name: str) -> types.ModuleType:
    _search_first(os.getcwd())
    spec = _spec_of(name)
    if spec.submodule_search_locations is not None:
        spec = _spec_of(f"{name}.__main__")
    sys.argv[0] = spec.origin or name
    return _as_main(spec)


def _spec_of(name: str) -> importlib.machinery.ModuleSpec:
    try:
        spec = None if name.startswith(".") or not name else importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the package is there, but something that it imports is not
        spec = None
    if spec is None:
        hint = "; leave out -m to run a file" if name.endswith(".py") else ""
        raise ProgramNotFound(f"there is no module named {name!r}{hint}")
    return spec


def _from_path(typed: str) -> types.ModuleType:
    path = os.path.abspath(typed)
    if importer := _importer_of(path):
        _search_first(path, even_if_unsafe=True)
        if not (spec := importer.find_spec("__main__")):
            raise ProgramNotFound(f"{typed} holds no __main__.py")
        return _as_main(spec)
    _search_first(os.path.dirname(os.path.realpath(path)))
    main = types.ModuleType("__main__")
    vars(main).update(__file__=path, __cached__=None)
    return main


def _importer_of(path: str) -> Any:
    """Of a folder or a zip file."""
    for hook in sys.path_hooks:
        with contextlib.suppress(ImportError):
            return hook(path)
    return None


def _as_main(spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
    main = importlib.util.module_from_spec(spec)
    main.__name__ = "__main__"
    return main


def _code_of(main: types.ModuleType) -> types.CodeType:
    if main.__spec__:
        loader: Any = main.__spec__.loader
        code: types.CodeType | None = loader.get_code(main.__spec__.name)
        if code is None:
            raise ProgramNotFound(f"module {main.__spec__.name!r} has no Python code to run")
        return code
    path = str(main.__file__)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        typed = sys.argv[0]
        hint = f"; leave out {typed!r}" if re.fullmatch(r"python[\d.]*", typed) else ""
        raise ProgramNotFound(f"cannot open {typed}: {error.strerror}{hint}") from None
    vars(main)["__loader__"] = importlib.machinery.SourceFileLoader("__main__", path)
    return compile(source, path, "exec", dont_inherit=True)


def _search_first(folder: str, *, even_if_unsafe: bool = False) -> None:
    is_searched = even_if_unsafe or not sys.flags.safe_path
    our_modules.step_aside(folder if is_searched else None)
    if not sys.flags.safe_path:
        sys.path[0] = folder  # in place of the folder that the interpreter put there for us
    elif even_if_unsafe:
        sys.path.insert(0, folder)


def _without_our_frames(traceback: types.TracebackType | None) -> types.TracebackType | None:
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    return traceback

"""Turns a kernel spec into machine code, unless the disk cache has it."""

import dataclasses
import functools
import sys
import time
from collections.abc import Iterable
from typing import Any, Protocol

from ... import _runtime
from ..._core import disk_cache
from ..._core.imports import fork_lock, late_import, version_stamp
from ..._core.stack import on_own_thread
from ..machine import hardware
from ..machine.families import Family
from . import loader
from .builder import Builder
from .object_file import flattened


class Kernel(Protocol):
    """An immutable spec whose repr determines its code."""

    @property
    def family(self) -> Family: ...

    def generate(self, code: Builder) -> None: ...


@dataclasses.dataclass(frozen=True)
class KernelAddress:
    """Stands in a record for a kernel's address, until the program is linked."""

    kernel: Kernel


class Statistics:
    compiled = 0
    compile_seconds = 0.0


_loaded: dict[tuple[type, Kernel], str] = {}
statistics = Statistics()
_NEEDED_FROM_LLVMLITE = (
    "Target",
    "create_context",
    "initialize_native_asmprinter",
    "initialize_native_target",
    "parse_assembly",
)


def load(kernel: Kernel) -> str:
    """Compiles it if need be, and returns the name by which the loader knows it."""
    return _loaded.get((type(kernel), kernel)) or _load_once(kernel)


# Every LLVM call is made under `fork_lock`, on a thread of our own. LLVM needs a large stack, and
# a signal handler's exception, such as KeyboardInterrupt, can make llvmlite free an object twice.
@on_own_thread
def _load_once(kernel: Kernel) -> str:
    name = _name_of(kernel)
    with fork_lock:
        if not loader.load(name):
            loader.install(name, _machine_code(kernel, name))
    _loaded[type(kernel), kernel] = name
    return name


@on_own_thread
def lines_to_compile(kernels: Iterable[Kernel]) -> list[int]:
    """The length of the IR of each that is neither loaded nor on disk."""
    missing = [x for x in kernels if (type(x), x) not in _loaded and not loader.load(_name_of(x))]
    return [_source(kernel, "kernel").count("\n") for kernel in missing]


def has_llvm() -> bool:
    return _llvm.cache_info().currsize > 0


@on_own_thread
def assembly_of(kernel: Kernel) -> str:
    """Compiles for the family's own architecture, whatever the host is."""
    with fork_lock:
        _llvm().initialize_all_targets()
        _llvm().initialize_all_asmprinters()
        return str(_compile(kernel, "kernel", "emit_assembly"))


def _name_of(kernel: Kernel) -> str:
    toolchain = f"{version_stamp('llvmlite')} {sys.platform} {hardware.architecture()}"
    return disk_cache.name_for(type(kernel).__name__, f"{toolchain} {kernel!r}")


def _machine_code(kernel: Kernel, name: str) -> bytes:
    _runtime.require_address_space(32 if has_llvm() else 320)
    _llvm()
    started = time.perf_counter()
    machine_code = flattened(_compile(kernel, name, "emit_object"))
    disk_cache.KERNELS.write(name, machine_code)
    statistics.compiled += 1
    statistics.compile_seconds += time.perf_counter() - started
    return machine_code


def _architecture(kernel: Kernel) -> str:
    return kernel.family.architecture or hardware.architecture()


def _source(kernel: Kernel, name: str) -> str:
    code = Builder(for_windows=sys.platform == "win32" and _architecture(kernel) == "x86_64")
    kernel.generate(code)
    return code.finish(name)


def _compile(kernel: Kernel, name: str, emitter: str) -> Any:
    machine = _target_machine(_architecture(kernel), kernel.family.features)
    # A context of its own, so that the module's types and constants are freed with it.
    with (
        _llvm().create_context() as context,
        _llvm().parse_assembly(_source(kernel, name), context) as module,
    ):
        module.triple = machine.triple
        module.verify()
        return getattr(machine, emitter)(module)


@functools.cache
def _llvm() -> Any:
    llvmlite, llvm = late_import("llvmlite"), late_import("llvmlite.binding")
    if missing := [name for name in _NEEDED_FROM_LLVMLITE if not hasattr(llvm, name)]:
        raise ImportError(
            f"gemmsmith cannot use llvmlite {llvmlite.__version__}, which lacks "
            f"{', '.join(missing)}; upgrade gemmsmith, or install another llvmlite"
        )
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _target_machine(architecture: str, features: str) -> Any:
    """Always as for Linux, so that there is one kind of object file to read. A kernel calls no
    library, so it need only keep the system's calling convention, and its hands off a register
    that macOS and Windows reserve on Arm."""
    if architecture == "aarch64" and sys.platform != "linux":
        features = f"{features},+reserve-x18".lstrip(",")
    return (
        _llvm()
        .Target.from_triple(f"{architecture}-unknown-linux-gnu")
        .create_target_machine(features=features, opt=2, reloc="pic", codemodel="small", jit=True)
    )

"""Turns a kernel spec into machine code in this process, through the disk cache."""

import ctypes
import dataclasses
import functools
import mmap
import os
import sys
import threading
import time
from typing import Any, Protocol

from ..._core import disk_cache
from ..._core.imports import late_import
from ..._core.stack import on_own_thread
from ..machine import hardware
from ..machine.families import Family
from .builder import Builder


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
    loaded = 0
    compile_seconds = 0.0


# Every LLVM call is made under this lock, and a fork waits for it: a child would otherwise
# inherit llvmlite's own lock, held by a thread that no longer exists.
# They are also made on a thread of our own. LLVM needs a large stack, and an exception from a
# signal handler, such as KeyboardInterrupt, can make llvmlite free an object twice.
_lock = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
_addresses: dict[tuple[type, Kernel], int] = {}
statistics = Statistics()
_MAX_KERNELS = 4096
_NEEDED_FROM_LLVMLITE = (
    "ObjectFileRef",
    "Target",
    "check_jit_execution",
    "create_context",
    "create_mcjit_compiler",
    "get_process_triple",
    "initialize_native_asmprinter",
    "initialize_native_target",
    "llvm_version_info",
    "parse_assembly",
)


def has_room() -> bool:
    """Code is never unloaded, so past some thousands of kernels, shapes keep to general ones."""
    return statistics.loaded < _MAX_KERNELS


def address_of(kernel: Kernel) -> int:
    """The kernel's entry point. Code is never unloaded, so it outlives every plan."""
    return _addresses.get((type(kernel), kernel)) or _load_once(kernel)


@on_own_thread
def _load_once(kernel: Kernel) -> int:
    key = type(kernel), kernel
    with _lock:
        if key not in _addresses:
            _addresses[key] = _load(kernel)
        return _addresses[key]


@on_own_thread
def assembly_of(kernel: Kernel) -> str:
    """Compiles for the family's own architecture, whatever the host is."""
    with _lock:
        _llvm().initialize_all_targets()
        _llvm().initialize_all_asmprinters()
        return str(_compile(kernel, "kernel", "emit_assembly"))


def _require_room() -> None:
    """LLVM aborts the process when an allocation fails, so find out first."""
    megabytes = 32 if _llvm.cache_info().currsize else 320
    try:
        mmap.mmap(-1, megabytes << 20, access=mmap.ACCESS_COPY).close()
    except OSError as error:
        raise MemoryError(f"loading a kernel needs {megabytes} MiB of address space") from error


def _require_executable_memory() -> None:
    """LLVM does not say when it is refused. A process may give up the right at any time."""
    llvm = _llvm()
    try:
        llvm.check_jit_execution()
    except OSError as error:
        message = (
            "gemmsmith cannot load its kernels: this process may not make memory executable "
            "(see SELinux's execmem, systemd's MemoryDenyWriteExecute or PR_SET_MDWE)"
        )
        raise OSError(error.errno, message) from error


def _load(kernel: Kernel) -> int:
    _require_room()
    _require_executable_memory()
    name = disk_cache.name_for(type(kernel).__name__, f"{_toolchain()} {kernel!r}")
    machine_code = disk_cache.read(name)
    if machine_code is None:
        started = time.perf_counter()
        machine_code = _compile(kernel, name, "emit_object")
        disk_cache.write(name, machine_code)
        statistics.compiled += 1
        statistics.compile_seconds += time.perf_counter() - started
    statistics.loaded += 1
    engine = _engine()
    engine.add_object_file(_llvm().ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    return int(engine.get_function_address(name))


def _compile(kernel: Kernel, name: str, emitter: str) -> Any:
    code = Builder(for_windows=_is_for_windows(kernel.family.architecture))
    kernel.generate(code)
    machine = _target_machine(kernel.family.architecture, kernel.family.features)
    # A context of its own, so that the module's types and constants are freed with it.
    with (
        _llvm().create_context() as context,
        _llvm().parse_assembly(code.finish(name), context) as module,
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


def _is_for_windows(architecture: str | None) -> bool:
    """Such code is compiled as for Linux, but with Windows' calling convention. Compiled for
    Windows, a large frame would call the system's stack probe, and our loader links no calls."""
    return sys.platform == "win32" and (architecture or hardware.architecture()) == "x86_64"


def _new_target_machine(architecture: str | None, features: str) -> Any:
    triple = f"{architecture or hardware.architecture()}-unknown-linux-gnu"
    if architecture in (None, hardware.architecture()) and not _is_for_windows(architecture):
        triple = _llvm().get_process_triple()
    return (
        _llvm()
        .Target.from_triple(triple)
        .create_target_machine(features=features, opt=2, reloc="pic", codemodel="small", jit=True)
    )


_target_machine = functools.cache(_new_target_machine)


@functools.cache
def _engine() -> Any:
    """One for all kernels: each engine costs most of a megabyte."""
    llvm = _llvm()
    # LLVM's own memory manager may put code and its constants gigabytes apart, and then aborts.
    engine = llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), _new_target_machine(None, ""), use_lmm=True
    )
    # Never freed: a daemon thread may still be inside a kernel when the interpreter exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


@functools.cache
def _toolchain() -> str:
    system = f"{sys.platform} {hardware.architecture()}"
    return f"{late_import('llvmlite').__version__} {_llvm().llvm_version_info} {system}"

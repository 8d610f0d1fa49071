"""Turns a kernel spec into machine code in this process, through the disk cache."""

import functools
import hashlib
import mmap
import os
import threading
import time
from pathlib import Path
from typing import Any, Protocol

from .. import hardware
from ..families import Family
from . import disk_cache
from .builder import Builder


class Kernel(Protocol):
    """An immutable spec whose repr determines its code."""

    @property
    def family(self) -> Family: ...

    def generate(self, code: Builder) -> None: ...


class Statistics:
    compiled = 0
    loaded = 0
    compile_seconds = 0.0


# Every LLVM call is made under this lock, and a fork waits for it: a child would otherwise
# inherit llvmlite's own lock, held by a thread that no longer exists.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_addresses: dict[tuple[type, Kernel], int] = {}
statistics = Statistics()


def address_of(kernel: Kernel) -> int:
    """The kernel's entry point. Code is never unloaded, so it outlives every plan."""
    key = type(kernel), kernel
    if (address := _addresses.get(key)) is None:
        with _lock:
            if (address := _addresses.get(key)) is None:
                address = _addresses[key] = _load(kernel)
    return address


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
        mmap.mmap(-1, megabytes << 20, mmap.MAP_PRIVATE).close()
    except OSError as error:
        raise MemoryError(f"loading a kernel needs {megabytes} MiB of address space") from error


def _load(kernel: Kernel) -> int:
    _require_room()
    digest = hashlib.sha256(_generator_version() + repr(kernel).encode()).hexdigest()[:40]
    name = f"{type(kernel).__name__}_{digest}"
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
    code = Builder()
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
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _new_target_machine(architecture: str | None, features: str) -> Any:
    is_native = architecture in (None, hardware.architecture())
    triple = _llvm().get_process_triple() if is_native else f"{architecture}-unknown-linux-gnu"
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
    # A daemon thread may still be inside a kernel when the interpreter exits.
    engine._dispose = lambda: None
    return engine


@functools.cache
def _generator_version() -> bytes:
    """Changes with anything that could change the code for a spec."""
    import llvmlite

    digest = hashlib.sha256(
        f"{llvmlite.__version__} {os.uname().sysname} {os.uname().machine}".encode()
    )
    for folder in ("jit", "kernels"):
        for source in sorted((Path(__file__).parents[1] / folder).glob("*.py*")):
            digest.update(source.read_bytes())
    return digest.digest()

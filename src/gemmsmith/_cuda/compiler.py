"""From a kernel's description to machine code for a GPU, by way of NVRTC and the disk cache."""

import contextlib
from importlib import resources
from typing import NamedTuple

from cupy.cuda import nvrtc

from .._core import disk_cache
from .._core.call import DType
from .._core.stack import with_roomy_stack

_TYPE_NAMES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "i64",
    "uint64": "u64",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


class Source(NamedTuple):
    """A file under kernels/, and the names that it expects to be defined."""

    file: str
    types: tuple[tuple[str, DType], ...]
    constants: tuple[tuple[str, int], ...]

    def text(self) -> str:
        types = (f"typedef {_TYPE_NAMES[dtype.name]} {name};" for name, dtype in self.types)
        constants = (f"constexpr int {name} = {value:d};" for name, value in self.constants)
        return "\n".join([read("numbers"), *types, *constants, read("operands"), read(self.file)])


def has_kernels(dtype: DType) -> bool:
    return dtype.isnative and dtype.name in _TYPE_NAMES


def read(file: str) -> str:
    return resources.files(__package__).joinpath("kernels", f"{file}.cu").read_text("utf-8")


def nvrtc_version() -> tuple[int, ...]:
    return tuple(nvrtc.getVersion())


def machine_code(source: Source, architecture: int) -> bytes:
    text = source.text()
    name = disk_cache.name_for("cuda", f"{nvrtc_version()} {architecture} {text}")
    if (cubin := disk_cache.read(name)) is None:
        cubin, _ = build(text, architecture)
        disk_cache.write(name, cubin)
    return cubin


@with_roomy_stack
def build(text: str, architecture: int) -> tuple[bytes, str]:
    """The cubin, and the assembler's report of registers and spills."""
    options = [f"--gpu-architecture=sm_{architecture}", "--std=c++17", "--ptxas-options=-v"]
    with contextlib.ExitStack() as cleanup:
        program = nvrtc.createProgram(text, "gemmsmith.cu", [], [])
        cleanup.callback(nvrtc.destroyProgram, program)
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError as error:
            log = nvrtc.getProgramLog(program)
            raise RuntimeError(f"NVRTC cannot build for sm_{architecture}: {log}") from error
        return nvrtc.getCUBIN(program), nvrtc.getProgramLog(program)

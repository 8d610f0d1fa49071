"""From a kernel's description to machine code for a GPU, by way of NVRTC and the disk cache."""

import contextlib
from importlib import resources
from typing import NamedTuple

from cupy.cuda import nvrtc

from .._core import disk_cache
from .._core.call import Activation, DType
from .._core.stack import with_roomy_stack
from .parameters import declarations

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
    """A kernel, in the file of its name under kernels/, and what it expects to be defined."""

    name: str
    types: tuple[tuple[str, DType], ...]
    constants: tuple[tuple[str, int], ...]
    generated: str = ""  # text that follows the file's

    @property
    def threads(self) -> int:
        """In each block."""
        return dict(self.constants)["THREADS"]

    def text(self) -> str:
        activations = ", ".join(f"{x.name} = {x.value}" for x in Activation)
        parts = [
            f"enum Activation {{ {activations} }};",
            read("numbers"),
            *(f"typedef {_TYPE_NAMES[dtype.name]} {name};" for name, dtype in self.types),
            *(
                f"[[maybe_unused]] constexpr int {name} = {value:d};"
                for name, value in self.constants
            ),
            declarations(),
            read("operands"),
            read(self.name),
            self.generated,
        ]
        return "\n".join(parts)


def has_kernels(dtype: DType) -> bool:
    return dtype.isnative and dtype.name in _TYPE_NAMES


def read(file: str) -> str:
    return resources.files(__package__).joinpath("kernels", f"{file}.cu").read_text("utf-8")


def nvrtc_version() -> tuple[int, ...]:
    return tuple(nvrtc.getVersion())


def target_for(architecture: int) -> str:
    """Machine code if NVRTC knows this GPU. For a newer one, PTX, which its driver compiles."""
    known = nvrtc.getSupportedArchs()
    older = [x for x in known if x < architecture]
    return f"compute_{max(older)}" if older and architecture not in known else f"sm_{architecture}"


def loadable_code(source: Source, architecture: int) -> bytes:
    text, target = source.text(), target_for(architecture)
    name = disk_cache.name_for("cuda", f"{nvrtc_version()} {target} {text}")
    if (code := disk_cache.KERNELS.read(name)) is None:
        code, _ = build(text, target)
        disk_cache.KERNELS.write(name, code)
    return code


@with_roomy_stack
def build(text: str, target: str) -> tuple[bytes, str]:
    """The cubin or PTX, and the log, in which the assembler reports registers and spills."""
    is_ptx = target.startswith("compute_")
    options = [
        f"--gpu-architecture={target}",
        "--std=c++17",
        *["--ptxas-options=-v"] * (not is_ptx),
    ]
    with contextlib.ExitStack() as cleanup:
        program = nvrtc.createProgram(text, "gemmsmith.cu", [], [])
        cleanup.callback(nvrtc.destroyProgram, program)
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError as error:
            log = nvrtc.getProgramLog(program)
            raise RuntimeError(f"NVRTC cannot build for {target}: {log}") from error
        code = nvrtc.getPTX(program) if is_ptx else nvrtc.getCUBIN(program)
        # CuPy drops the last byte, a zero, which ends PTX and is part of a cubin's last header.
        return code + b"\0", nvrtc.getProgramLog(program)

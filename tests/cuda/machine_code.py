"""Reads what NVRTC has built, with NVIDIA's disassembler."""

import functools
import importlib.metadata
import re
import subprocess
import tempfile
from typing import NamedTuple

import pytest

_INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)([^;]*);")
_LOAD_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


class Instruction(NamedTuple):
    name: str  # with its modifiers, such as LDG.E.128
    operands: str

    @property
    def bytes_moved(self):
        return next((_LOAD_BYTES[x] for x in self.name.split(".") if x in _LOAD_BYTES), 4)


class MachineCode(NamedTuple):
    registers: int
    instructions: list[Instruction]
    loops: list[list[Instruction]]


def named(instructions, name):
    return [x for x in instructions if x.name.partition(".")[0] == name]


@functools.cache
def _disassembler():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs the package nvidia-cuda-nvdisasm")
    return next(x.locate() for x in files if x.stem == "nvdisasm")


def built(source, architecture):
    """The cubin and its registers. Fails on a warning or a spill."""
    from gemmsmith._cuda import compiler

    cubin, log = compiler.build(source.text(), f"sm_{architecture}")
    assert cubin.startswith(b"\x7fELF") and "warning" not in log, log
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, log
    return cubin, int(re.search(r"Used (\d+) registers", log)[1])


def machine_code(source, architecture):
    cubin, registers = built(source, architecture)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        text = subprocess.check_output([_disassembler(), "--print-code", file.name], text=True)
    instructions, labels, loops = [], {}, []
    for line in text.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(instructions)
        elif (found := _INSTRUCTION.search(line)) and found[1] != "NOP":
            instructions.append(Instruction(*found.groups()))
            target = re.search(r"\.L\w+", found[2])
            if found[1].startswith("BRA") and target and target[0] in labels:
                loops.append(instructions[labels[target[0]] :])
    return MachineCode(registers, instructions, loops)

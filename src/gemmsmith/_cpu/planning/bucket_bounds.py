"""Which calls are small, and where buckets end. The C header is generated from this record."""

from typing import NamedTuple

from ..machine.hardware import LINE
from ..machine.tuned import MemoryTuning


class Bounds(NamedTuple):
    """A volume is in multiply-adds. A line is a row of a or a column of b."""

    # A small problem is over in about the time that planning it would take.
    small_volume: int = 1 << 24
    small_elements: int = 1 << 18  # of each operand
    small_depth: int = 256
    small_swept_bytes: int = 1 << 19  # of a matrix that a vector or two are multiplied by
    tiny_volume: int = 1 << 18  # a few microseconds
    tiny_across_stack_volume: int = 1 << 14  # the same, when the stack's axis is stored last
    store_volume: int = 16  # storing a result costs at least as much as this many terms
    # Dot products win for a few long lines, or some longer ones, that all run along k.
    few_lines: int = 2
    long_dot: int = 16
    some_lines: int = 8
    longer_dot: int = 64
    # They also win, by up to 3 times, for a few lines that must be copied first. The other factor
    # is then at least `min_side` each way, and k is this many times the lines' count squared.
    copied_lines: int = 4
    min_side: int = 32
    depth_per_square: int = 6
    # Rows a multiple of this apart fall into the same cache sets, and get buckets of their own.
    conflicting_stride: int = MemoryTuning().way_bytes // 2
    line_bytes: int = LINE
    # What a compile, a plan and a call cost.
    compile_volume: int = 1 << 29
    plan_volume: int = 1 << 24
    call_volume: int = 1 << 13


BOUNDS = Bounds()

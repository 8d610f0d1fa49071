"""What a pass over a tall matrix settles before it asks for a program. It imports no kernel."""

from typing import NamedTuple

from ..machine.model import Machine
from ..machine.tuned import LONGEST_TASK_CYCLES


class Cut(NamedTuple):
    """How a matrix's rows are shared out. It sets the bits, so the threads have no say."""

    lanes: int
    height: int  # the rows that a lane takes at once
    tasks: int
    max_blocks: int  # of a task

    @classmethod
    def of(cls, machine: Machine, rows: int, cols: int, is_complex: bool) -> "Cut":
        family, tuned = machine.family, machine.tuned.tall
        lanes = family.vector_bytes // 8
        height = family.registers // 4 >> is_complex  # two reflectors and a column stay in them
        # Each block adds rounding to a triangle, and each triangle adds rows to the next pass.
        blocks = max(tuned.max_blocks, tuned.min_shrinking * cols // height)
        blocks = min(
            blocks, max(3 * LONGEST_TASK_CYCLES // (height * cols * cols), 8 * cols // height)
        )
        tasks = 1 << ((rows - 1) // (blocks * height * lanes)).bit_length()
        return cls(lanes, height, tasks, blocks)

    @property
    def block_rows(self) -> int:
        return self.lanes * self.height

"""Plans a factorization of a stack of small matrices, and says whether it should beat LAPACK's."""

import math

from ..._core.call import Array, Call
from ..._core.factorization import Factorization, factorization_of
from ..._core.operands import A
from ..jit.values import F64, Type, ceil_div
from ..kernels.linalg.kernel import Factorize, Tasks
from ..kernels.linalg.transfer import Stored
from ..machine.model import Machine
from ..machine.tuned import LONGEST_TASK_CYCLES
from ..schedule.assembly import Image, Step, Work
from ..schedule.division import useful_threads
from .request import Request

MAX_SIDE = 32  # of the shorter one
MAX_ELEMENTS = 2048  # of any operand or result


def is_supported(problem: Factorization) -> bool:
    is_readable = all(x.dtype.isnative and x.dtype.char != "e" for x in problem.inputs)
    is_small = min(problem.inputs[0].shape) <= MAX_SIDE and problem.max_elements <= MAX_ELEMENTS
    return is_readable and is_small and all(x.dtype.kind in "fci" for x in problem.inputs)


def wins(problem: Factorization, machine: Machine) -> bool:
    """Where our signs may differ from LAPACK's, the stack's length must have no say."""
    tuned, lanes = machine.tuned.linalg, _lanes_of_vector(machine)
    # A vector of matrices takes us as long as so many single ones take LAPACK.
    ratio = tuned.base_ratio + tuned.ratio_per_side * math.sqrt(problem.max_elements)
    ratio *= tuned.complex_ratio if problem.is_complex else 1
    ratio *= tuned.iterative_ratio if problem.gufunc.is_iterative else 1
    if problem.gufunc.has_free_signs:
        return ratio < lanes
    shortest = problem.max_count * 2 // 3 + 1  # of the short stacks in its bucket
    return ratio * ceil_div(shortest, lanes) < shortest


def image_for(call: Call, request: Request) -> Image | None:
    problem, machine = factorization_of(call), request.machine
    if not (problem and is_supported(problem) and wins(problem, machine)):
        return None
    kernel = _kernel(problem, machine)
    groups = ceil_div(problem.max_count, kernel.lanes)
    cycles = problem.max_count * _cycles(problem, machine)
    threads = useful_threads(machine, cycles, min(request.threads, groups))
    tuned = machine.tuned.threads
    each = min(tuned.max_tasks_each, int(cycles / threads / tuned.spare_task_cycles) + 1)
    tasks = max(threads * each if threads > 1 else 1, int(cycles / LONGEST_TASK_CYCLES) + 1)
    work = Work(
        [Step(kernel, tasks, Tasks(tasks))],
        threads=threads,
        private_bytes=kernel.max_scratch_bytes,
        cycles=cycles,
    )
    *others, last = problem.results
    return Image(last, work, in_place=problem.overwrites_input << A, other_results=tuple(others))


def _kernel(problem: Factorization, machine: Machine) -> Factorize:
    tuned, lanes = machine.tuned.linalg, _lanes_of_vector(machine)
    numbers = problem.max_elements * (1 + problem.is_complex)
    # A second vector fills the time that the first waits for divisions and square roots.
    is_paired = problem.max_count > lanes and numbers * lanes * F64.size <= tuned.max_paired_bytes
    max_unrolled = (
        tuned.max_unrolled_iterative if problem.gufunc.is_iterative else tuned.max_unrolled
    )
    return Factorize(
        machine.family,
        problem.name,
        tuple(map(_stored, problem.inputs)),
        tuple(map(_stored, problem.results)),
        problem.overwrites_input,
        lanes=lanes * (1 + is_paired),
        is_unrolled=numbers <= max_unrolled,
    )


def _lanes_of_vector(machine: Machine) -> int:
    return machine.family.vector_bytes // F64.size


def _cycles(problem: Factorization, machine: Machine) -> float:
    """For one matrix, and only good enough to share out the work."""
    tuned, side = machine.tuned.linalg, min(problem.inputs[0].shape)
    fixed, per_side = tuned.iterative_cycles if problem.gufunc.is_iterative else tuned.direct_cycles
    numbers = problem.max_elements * (1 + 2 * problem.is_complex)
    return numbers * (fixed + per_side * side) / _lanes_of_vector(machine)


def _stored(x: Array) -> Stored:
    parts = 2 if x.dtype.kind == "c" else 1
    (rows, cols), (row, col) = (*x.shape, 1, 1)[:2], (*x.strides, 0, 0)[:2]
    number = Type(x.dtype.kind != "i", 8 * x.dtype.itemsize // parts)
    return Stored(number, parts, rows, cols, row, col)

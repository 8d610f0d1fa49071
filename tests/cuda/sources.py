"""The kernels that a call would launch, found without a device."""

import numpy as np
from support.algorithms import problem_of

import gemmsmith as gs
from gemmsmith._core.axes import simplify_sum
from gemmsmith._core.operands import Operands


def _aligned_commands():
    from gemmsmith._cuda.commands import CommandList, DeviceRequest

    return CommandList(
        DeviceRequest(device=None, handles=None, alignments=Operands.filled(16), tf32=False)
    )


def dot_kernel(dtype, m, n=None, order="C", stack=(), weighted=False):
    """And its tiling. Without `n`, for `gram`."""
    from gemmsmith._cuda.algorithms import dot

    a, b = (np.empty((*stack, 8192, width), dtype, order) for width in (m, n or m))
    if n:
        problem = problem_of(gs.matmul, a.mT, b)
    else:
        problem = problem_of(gs.gram, a, weights=a[..., 0].real.copy() if weighted else None)
    return dot.kernel_of(_aligned_commands(), problem)


def nest_kernel(function, *operands, variant=""):
    """Its source, and the bytes that one block moves. Takes a product or a sum."""
    from gemmsmith._core.tuning_file import Choice
    from gemmsmith._cuda.algorithms import nest
    from gemmsmith._cuda.commands import DeviceRequest
    from gemmsmith._cuda.nests.boxes import volume
    from gemmsmith._cuda.nests.nest import flattened

    request = DeviceRequest(
        None, None, Operands.filled(16), tf32=False, choice=Choice("nest", variant)
    )
    boxed = nest.boxed_for(*flattened(problem_of(function, *operands)), request)
    moved = sum(x.itemsize * volume(x.axes, boxed.box) for x in boxed.nest.operands)
    return nest.kernel_of(boxed).source, moved


def sum_kernel(a, b):
    from gemmsmith._cuda import passes

    problem = simplify_sum(problem_of(gs.add, a, b, np.empty(a.shape, a.dtype)))
    if a.strides[-1] > a.itemsize == a.strides[0]:
        return passes.by_tiles(problem)
    return passes.in_order(problem, passes._vector(_aligned_commands(), problem))

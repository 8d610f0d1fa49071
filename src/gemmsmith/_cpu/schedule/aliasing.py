"""Which inputs may be `out` itself, with no temporary."""

from ..._core.operands import A, B, C
from ..kernels.microkernel import Microkernel
from ..machine.model import Machine
from .strategy import Strategy


def safe_in_place(machine: Machine, strategy: Strategy) -> tuple[Strategy, tuple[int, ...]]:
    """The strategy, with any packing that this needs, and the roles that may then lie in `out`.

    An addend may be `out`, since each element is read just before it is written. A factor may be
    if each task copies its whole part of that factor before it writes there.
    """
    problem, blocking, kernel = strategy.problem, strategy.blocking, strategy.kernel
    if problem.b is None:
        swaps = kernel.traits.swaps_transpose
        return strategy, tuple(
            role
            for role, x in ((A, problem.a), (C, problem.c))
            if x and (problem.is_out(x) or (swaps and problem.is_out(x.T)))
        )
    in_place = (C,) if problem.is_out(problem.c) else ()
    is_one_block = problem.k <= blocking.kc and not blocking.slices and not problem.is_symmetric
    if isinstance(kernel, Microkernel) and is_one_block and not problem.has_groups:
        if problem.is_out(problem.a) and problem.n == problem.k:
            mc = min(blocking.mc, machine.tuned.blocked.packed_tiles * kernel.tile.mr)
            copying = blocking._replace(packs_a=True, mc=mc)
            return strategy._replace(blocking=copying), (A, *in_place)
        if problem.is_out(problem.b) and problem.m == problem.k:
            return strategy._replace(blocking=blocking._replace(packs_b=True)), (B, *in_place)
    return strategy, in_place

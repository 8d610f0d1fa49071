"""Plans a contraction on the CPU."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _runtime
from .._core.axes import overlaps_itself
from .._core.call import Call, Heat
from .._core.contraction.network import Network, is_view, network_of
from .._core.contraction.pairs import Node, tree_of
from .._core.contraction.spec import Spec
from .._core.contraction.stepwise import in_letters, pair_by_pair
from .._core.contraction.subscripts import Equation
from .._core.dtypes import is_same_kind_cast, needs_numpy
from .._core.stack import with_roomy_stack
from .._core.tuning_file import Choice
from .._core.tuning_key import Key
from .._cpu.planning import planner, saved
from .._cpu.planning.chains.arrangements import Link
from .._cpu.planning.chains.options import StepOption, options_for
from .._cpu.planning.chains.planner import Override, PlannedChain, plan_chain
from .._cpu.planning.request import Request
from .._cpu.schedule.assembly import Fallback, Image
from .._cpu.schedule.chains import chain_of
from .cpu_programs import request_for
from .overlap import contract_through_copy

_MAX_IN_SHORT_CHAIN = 64  # operands; planning so few comes nowhere near the limit on recursion


class Handover(NamedTuple):
    """A call that a Python function finishes."""

    name: str
    reason: str
    fallback: Fallback


class Planned(NamedTuple):
    call: Call
    network: Network
    way: PlannedChain | Handover
    is_final: bool = True  # it gains nothing from being planned again
    is_tuned: bool = False

    def image(self) -> Image:
        way, network = self.way, self.network
        if isinstance(way, Handover):
            result = network.result(network.terms[0])
            return Image(result, fallback=way.fallback, is_view=way.name == "view")
        chain = chain_of(way.stages(), way.workspace_bytes, network.result(way.result))
        calls = 0 if self.is_final else planner.calls_until_hot(way.cycles)
        return chain._replace(calls_until_hot=calls, keeps_array=self.call.kind != "einsum")


def plan_contraction(call: Call, heat: Heat) -> Image:
    return planned(call, heat is Heat.HOT).image()


def planned(
    call: Call,
    is_hot: bool,
    override: Override | None = None,
    max_workspace: float = math.inf,
) -> Planned:
    """Raises if the call is wrong. Without an override, saved tuning applies.

    Speed is given up to keep within `max_workspace` bytes, which may yet be out of reach.
    """
    try:
        return _planned(call, is_hot, override, max_workspace)
    except RecursionError:
        if len(call.inputs) <= _MAX_IN_SHORT_CHAIN:  # a signal handler's, or the program's depth
            raise
        raise ValueError(
            f"einsum: {len(call.inputs)} operands make a chain too long to plan; split the call"
        ) from None


def _planned(call: Call, is_hot: bool, override: Override | None, max_workspace: float) -> Planned:
    network = network_of(call)
    root = tree_of(network, Spec.from_runtime(call.spec).optimize)
    if handover := _handed_over(call, network, root):
        return Planned(call, network, handover)
    request = request_for(call, is_hot)
    choice = None if override or not saved.choices() else saved.choices().get(tuning_key(call))
    if choice:
        override, request = choosing(choice), request._replace(is_hot=True)
    chain = plan_chain(network, root, request, override)
    if chain.workspace_bytes > max_workspace:
        request = request._replace(saves_memory=True)
        chain = plan_chain(network, root, request, override)
    if not request.is_hot and chain.cycles > planner.COMPILE_CYCLES:
        request = request._replace(is_hot=True)
        chain = plan_chain(network, root, request, override)
    is_tuned = any(choice == choice_of(index, x.option) for index, x in enumerate(chain.steps))
    return Planned(call, network, chain, request.is_hot, is_tuned)


def _handed_over(call: Call, network: Network, root: Node) -> Handover | None:
    dtype, out = network.dtype, call.out
    if is_view(call, network):
        return Handover("view", "There is nothing to sum, so it is NumPy's view.", _by_numpy)
    if needs_numpy(dtype) or any(x and needs_numpy(x.dtype) for x in (*call.inputs, out)):
        reason = "NumPy does the arithmetic: there are no kernels for long double or object."
        is_pair = len(call.inputs) < 3
        in_pairs = functools.partial(_by_numpy_in_pairs, network, root)
        return Handover("numpy", reason, _by_numpy if is_pair else in_pairs)
    if not all(is_same_kind_cast(x.dtype, dtype) for x in call.inputs):
        reason = "An operand is cast to another kind of number, so it is copied first."
        return Handover("through_copy", reason, functools.partial(_with_cast_operands, dtype))
    if out and not is_same_kind_cast(dtype, out.dtype):
        reason = "The result is cast to another kind of number, so it is computed apart."
        uncast = functools.partial(contract_through_copy, dtype=dtype)
        return Handover("through_copy", reason, uncast)
    if out and 0 not in out.shape and overlaps_itself(out):
        reason = "Elements of out may share memory, so the result is computed apart and copied."
        return Handover("through_copy", reason, contract_through_copy)
    return None


def _by_numpy(raw: Any, operands: tuple[Any, ...], out: Any, _settings: Any) -> Any:
    with np.errstate(all="ignore"):
        return call_numpy(Spec.from_runtime(raw), [np.asarray(x) for x in operands], out)


@with_roomy_stack
def _by_numpy_in_pairs(
    network: Network, root: Node, _raw: Any, operands: tuple[Any, ...], out: Any, _settings: Any
) -> Any:
    """NumPy's own paths give each pair its own type, in which it may overflow."""

    def contract(step: Equation, inputs: Sequence[Any], _is_last: bool) -> np.ndarray:
        result = np.einsum(in_letters(step), *inputs, dtype=network.dtype, casting="unsafe")
        if step.output:
            return np.asarray(result)
        boxed = np.empty((), network.dtype)  # an object may itself be a sequence
        boxed[()] = result
        return boxed

    with np.errstate(all="ignore"):
        result = pair_by_pair(network, root, [np.asarray(x) for x in operands], contract)
        if out is not None:
            np.copyto(out, result, "unsafe")
            return out
    if network.out and result.ndim:
        slowest_first = np.argsort(network.result(network.out).strides)[::-1]
        return result.transpose(slowest_first).copy().transpose(np.argsort(slowest_first))
    return result[()]


@with_roomy_stack  # np.einsum alone overflows 32 KiB
def call_numpy(spec: Spec, operands: list[Any], out: Any) -> Any:
    """NumPy's function of the same name. Only the keywords that differ from ours are passed on."""
    if spec.function == "tensordot":
        a, b = operands
        return np.tensordot(a, b, spec.notation)
    args = [spec.notation, *operands]
    if isinstance(spec.notation, tuple):
        lists = [list(x) for x in spec.notation]
        args = [x for pair in zip(operands, lists, strict=False) for x in pair]
        args += lists[len(operands) :]
    given = {"out": out, "dtype": spec.dtype, "order": spec.order, "casting": spec.casting}
    keywords = {name: x for name, x in given.items() if x is not None and not _is_default(x)}
    # Without a path, NumPy's time is the product of all the lengths.
    keywords |= {"optimize": True} if len(operands) > 2 and spec.optimize else {}
    return np.einsum(*args, **keywords)


def _is_default(value: Any) -> bool:
    return isinstance(value, str) and value in Spec._field_defaults.values()


def _with_cast_operands(
    dtype: np.dtype[Any], raw: Any, operands: tuple[Any, ...], out: Any, _settings: Any
) -> Any:
    with np.errstate(all="ignore"):
        cast = (
            x if is_same_kind_cast(x.dtype, dtype) else np.asarray(x).astype(dtype)
            for x in operands
        )
        return _runtime.contract(raw, tuple(cast), out, None)


def tuning_key(call: Call) -> Key:
    network = network_of(call)
    root = tree_of(network, Spec.from_runtime(call.spec).optimize)
    return saved.network_key(network, root, request_for(call, True))


def choice_of(step: int, option: StepOption) -> Choice:
    parts = f"step {step + 1}", option.arrangement.name, option.candidate.variant
    return Choice(option.candidate.name, ", ".join(filter(None, parts)))


def explored(link: Link, request: Request) -> list[StepOption]:
    """All that tuning chooses among."""
    return options_for(link, request._replace(is_hot=True, is_exploring=True))


def choosing(choice: Choice) -> Override:
    def override(step: int, link: Link, request: Request) -> StepOption | None:
        is_its_step = choice.variant.startswith(f"step {step + 1},")
        offered = explored(link, request) if is_its_step else []
        return next((x for x in offered if choice_of(step, x) == choice), None)

    return override

"""The keys under which the tuning file holds results for a model of GPU."""

from .._core import tuning_file
from .._core.contraction.network import Network, Term
from .._core.contraction.pairs import Node
from .._core.contraction.subscripts import spelled
from .._core.operands import OUT
from .._core.problem import Operand, Problem
from .._core.tuning_key import Key, OperandKey
from . import algorithms, cublas
from .commands import DeviceRequest
from .driver import Device


def hardware_key(device: Device) -> str:
    """A choice among cuBLASLt's algorithms holds only for the version that offered them."""
    return f"{device.model}; cuBLAS {cublas.version()}"


def problem_key(problem: Problem, request: DeviceRequest) -> Key:
    def operand_key(x: Operand) -> OperandKey:
        traits = ("conjugated",) * x.is_conjugated
        return OperandKey(str(x.dtype), "", traits, (*x.batch, x.row, x.col))

    kind, sizes = "product" if problem.b else "sum", (*problem.batch, problem.m, problem.n)
    sizes += (problem.k,) if problem.b else ()
    inputs = tuple(operand_key(x) if x else OperandKey() for x in problem.operands[:OUT])
    key = Key(kind, str(problem.dtype), sizes, inputs, operand_key(problem.out))
    return _for_request(request, key)


def network_key(network: Network, root: Node, request: DeviceRequest) -> Key:
    def term_key(x: Term) -> OperandKey:
        traits = ("conjugated",) * x.is_conjugated
        return OperandKey(str(x.dtype), spelled([*x.strides]), traits, (*x.strides.values(),))

    steps: list[tuple[int, ...]] = []

    def operands_in(node: Node) -> tuple[int, ...]:
        if node.operand is not None:
            return (node.operand,)
        steps.append(sum(map(operands_in, node.inputs), ()))
        return steps[-1]

    operands_in(root)
    return _for_request(request, Key.of_network(network, term_key)._replace(steps=tuple(steps)))


def with_saved_choice(request: DeviceRequest, key: Key) -> DeviceRequest:
    if request.is_forced:
        return request
    choice = tuning_file.choices(lambda: hardware_key(request.device)).get(key)
    return request._replace(choice=choice) if choice and choice in algorithms.choices() else request


def _for_request(request: DeviceRequest, key: Key) -> Key:
    return key._replace(alignments=request.alignments, options=("tf32",) * request.tf32)

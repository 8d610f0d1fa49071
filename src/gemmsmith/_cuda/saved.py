"""The keys under which the tuning file holds results for a model of GPU."""

from .._core import tuning_file
from .._core.call import DType
from .._core.contraction.network import Network, Term
from .._core.contraction.pairs import Node
from .._core.contraction.subscripts import spelled
from .._core.operands import SLOT_NAMES
from .._core.problem import Problem
from . import algorithms, cublas
from .commands import DeviceRequest
from .driver import Device


def hardware_key(device: Device) -> str:
    """A choice among cuBLASLt's algorithms holds only for the version that offered them."""
    return f"{device.model}; cuBLAS {cublas.version()}"


def problem_key(problem: Problem, request: DeviceRequest) -> str:
    sizes = "x".join(str(x) for x in (*problem.batch, problem.m, problem.n, problem.k) if x)
    operands = (
        f"{name} {_described(x.dtype, x.is_conjugated)} {[*x.batch, x.row, x.col]}"
        for name, x in zip(SLOT_NAMES, problem.operands, strict=True)
        if x
    )
    return _key(f"{problem.dtype} {sizes} of {', '.join(operands)}", request)


def network_key(network: Network, root: Node, request: DeviceRequest) -> str:
    def described(term: Term) -> str:
        strides = " ".join(f"{spelled([label])}:{x}" for label, x in term.strides.items())
        return f"{_described(term.dtype, term.is_conjugated)} [{strides}]"

    def order(node: Node) -> str:
        return f"({' '.join(map(order, node.inputs))})" if node.factors else str(node.operand)

    sizes = " ".join(f"{spelled([label])}={size}" for label, size in sorted(network.sizes.items()))
    inputs = ", ".join(map(described, network.terms))
    out = described(network.out) if network.out else "any layout"
    call = f"{network.dtype} {network.equation} {sizes} of {inputs} as {order(root)} into {out}"
    return _key(call, request)


def with_saved_choice(request: DeviceRequest, key: str) -> DeviceRequest:
    if request.is_forced:
        return request
    choice = tuning_file.choices(lambda: hardware_key(request.device)).get(key)
    return request._replace(choice=choice) if choice and choice in algorithms.choices() else request


def _described(dtype: DType, is_conjugated: bool) -> str:
    return f"{dtype}{' conjugated' * is_conjugated}"


def _key(call: str, request: DeviceRequest) -> str:
    return f"{call}, aligned to {list(request.alignments)}{', tf32' * request.tf32}"

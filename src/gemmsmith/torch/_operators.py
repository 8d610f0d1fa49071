"""The custom operators: each one's kernel, its result's shape, its cost, and its rule under vmap.

Every result is a new row-major tensor, as the shapes promise to torch.compile.
"""

import math
from collections.abc import Sequence
from typing import Any

import opt_einsum
import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from .. import _runtime
from ._equations import Letters, sums_ellipsis
from ._threads import on_torch_threads

Dims = Sequence[Any]


@torch.library.custom_op("gemmsmith::matmul", mutates_args=())
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return on_torch_threads(_runtime.matmul, a.detach(), b.detach())


@torch.library.custom_op("gemmsmith::linear", mutates_args=())
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias = None if bias is None else bias.detach()
    return on_torch_threads(_runtime.gemm, x.detach(), weight.detach().t(), bias=bias)


@torch.library.custom_op("gemmsmith::einsum", mutates_args=())
def einsum(equation: str, operands: list[Tensor]) -> Tensor:
    if sums_ellipsis(equation):
        equation = str(Letters.of(equation, [x.ndim for x in operands]))
    result = on_torch_threads(_runtime.einsum, equation, *(x.detach() for x in operands), order="C")
    may_be_view = len(operands) == 1
    return result.clone(memory_format=torch.contiguous_format) if may_be_view else result


@matmul.register_fake
def _matmul_result(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty(torch.matmul(a, b).shape)


@linear.register_fake
def _linear_result(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x.new_empty(torch.nn.functional.linear(x, weight, bias).shape)


@einsum.register_fake
def _einsum_result(equation: str, operands: list[Tensor]) -> Tensor:
    letters = Letters.of(equation, [x.ndim for x in operands])
    return operands[0].new_empty(torch.einsum(str(letters), operands).shape)


@register_flop_formula([torch.ops.gemmsmith.matmul, torch.ops.gemmsmith.linear])
def _product_flops(a: Sequence[int], *_others: Any, out_shape: Sequence[int]) -> int:
    return 2 * a[-1] * math.prod(out_shape)


@register_flop_formula(torch.ops.gemmsmith.einsum)
def _einsum_flops(equation: str, shapes: Sequence[Sequence[int]], out_shape: Sequence[int]) -> int:
    letters = Letters.of(equation, list(map(len, shapes)))
    _, path = opt_einsum.contract_path(str(letters), *map(tuple, shapes), shapes=True)
    return int(path.opt_cost)


def _item_ndim(x: Tensor, dim: int | None) -> int:
    ndim: int = x.ndim - (dim is not None)
    return ndim


def _leading(x: Tensor, dim: int | None, ndim: int) -> Tensor:
    """With the batch first, and before the `ndim` axes against which it broadcasts."""
    return x if dim is None else x.movedim(dim, 0)[:, *[None] * (ndim + 1 - x.ndim)]


def _batched_matmul(dims: Dims, a: Tensor, b: Tensor) -> Tensor:
    ndims = _item_ndim(a, dims[0]), _item_ndim(b, dims[1])
    if 0 in ndims:
        raise ValueError("matmul: operands need at least one dimension")
    a, b = _leading(a, dims[0], 0), _leading(b, dims[1], 0)
    a, b = a.unsqueeze(-2) if ndims[0] == 1 else a, b.unsqueeze(-1) if ndims[1] == 1 else b
    a, b = (
        x if dim is None else _leading(x, 0, max(*ndims, 2))
        for x, dim in zip((a, b), dims, strict=False)
    )
    result = matmul(a, b)
    result = result.squeeze(-2) if ndims[0] == 1 else result
    return result.squeeze(-1) if ndims[1] == 1 else result


@matmul.register_vmap
def _matmul_batch(_info: Any, dims: Dims, a: Tensor, b: Tensor) -> tuple[Tensor, int]:
    return _batched_matmul(dims, a, b), 0


@linear.register_vmap
def _linear_batch(
    _info: Any, dims: Dims, x: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, int]:
    if dims[1] is None and dims[2] is None:
        return linear(x.movedim(dims[0], 0), weight, bias), 0
    ndim = _item_ndim(x, dims[0])
    if dims[0] is None and dims[1] is None:
        product = linear(x, weight, None)
    else:
        transposed = _leading(weight, dims[1], 0).mT
        product = _batched_matmul((dims[0], None if dims[1] is None else 0), x, transposed)
    return product if bias is None else product + _leading(bias, dims[2], ndim), 0


@einsum.register_vmap
def _einsum_batch(
    _info: Any, dims: Dims, equation: str, operands: list[Tensor]
) -> tuple[Tensor, int]:
    letters = Letters.of(equation, list(map(_item_ndim, operands, dims[1])))
    return einsum(str(letters.batched(dims[1])), operands), 0

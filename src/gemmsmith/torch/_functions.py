"""The differentiable functions. Their gradients are products too, so they have gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _operators
from ._equations import Letters, spread

Gradients = list[Tensor | None]
Rule = Callable[[str, Sequence[Tensor], Sequence[bool], Tensor], Gradients]


def matmul(a: Tensor, b: Tensor, /) -> Tensor:
    """torch.matmul, on gemmsmith's kernels."""
    if not is_transformed():
        return _operators.matmul(a, b)
    return _Matmul.apply("", a, b) if _takes_our_rules() else torch.matmul(a, b)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch.nn.functional.linear, on gemmsmith's kernels."""
    if weight.ndim not in (1, 2):
        raise ValueError(f"linear: weight must be a matrix, but has shape {tuple(weight.shape)}")
    if weight.ndim == 2 and not is_transformed():
        return _operators.linear(input, weight, bias)
    product = matmul(input, weight.t())
    return product if bias is None else product + bias


def einsum(equation: str, /, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """torch.einsum, on gemmsmith's kernels. The result is never a view."""
    if not isinstance(equation, str):
        raise TypeError(f"einsum: the equation must be a string, not {type(equation).__name__}")
    is_listed = len(operands) == 1 and isinstance(operands[0], (list, tuple))
    tensors = list(operands[0] if is_listed else operands)
    if not is_transformed():
        return _operators.einsum(equation, tensors)
    if _takes_our_rules():
        return _Einsum.apply(equation, *tensors)
    return _einsum_by_torch(equation, tensors)


def is_transformed() -> bool:
    """Whether torch.func or forward mode is in force, which an operator alone cannot serve."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


def _takes_our_rules() -> bool:
    """Neither the compiler nor `functionalize` can transform an autograd.Function."""
    if torch.compiler.is_compiling():
        return False
    transforms = torch._C._functorch.get_interpreter_stack() or ()
    return all(x.key() != torch._C._functorch.TransformType.Functionalize for x in transforms)


def _einsum_by_torch(equation: str, operands: list[Tensor]) -> Tensor:
    result = torch.einsum(equation, operands)
    return result.clone() if len(operands) == 1 else result


def _matmul_gradients(
    _equation: str, operands: Sequence[Tensor], needs: Sequence[bool], grad: Tensor
) -> Gradients:
    a, b = operands
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    grad = grad.unsqueeze(-1) if b.ndim == 1 else grad
    grad = grad.unsqueeze(-2) if a.ndim == 1 else grad

    def gradient(x: Tensor, y: Tensor, like: Tensor) -> Tensor:
        """The stack's axes along which an operand was repeated are summed in the same product."""
        if like.shape[:-2] == grad.shape[:-2]:
            return matmul(x, y)
        letters = Letters.of("...ij,...jk,...ik->...ik", [x.ndim, y.ndim, like.ndim])
        core = letters.for_gradient(2, like.shape).output
        summed = einsum(str(Letters(letters.inputs[:2], core)), x, y)
        return spread(summed, core, letters.inputs[2], like.shape)

    return [
        gradient(grad, right.mH, left).reshape(a.shape) if needs[0] else None,
        gradient(left.mH, grad, right).reshape(b.shape) if needs[1] else None,
    ]


def _einsum_gradients(
    equation: str, operands: Sequence[Tensor], needs: Sequence[bool], grad: Tensor
) -> Gradients:
    letters = Letters.of(equation, [x.ndim for x in operands])

    def gradient(place: int) -> Tensor:
        shape = operands[place].shape
        own = letters.for_gradient(place, shape)
        others = (x.conj() for i, x in enumerate(operands) if i != place)
        return spread(einsum(str(own), grad, *others), own.output, letters.inputs[place], shape)

    return [gradient(place) if is_needed else None for place, is_needed in enumerate(needs)]


def _save_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.bias_shape = inputs[2].shape if len(inputs) > 2 and inputs[2] is not None else None


def _matmul_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return tuple(_matmul_gradients("", ctx.saved_tensors, ctx.needs_input_grad, grad))


def _linear_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
    rows = x.shape[:-1].numel()
    flat_x, flat_grad = x.reshape(rows, x.shape[-1]), grad.reshape(rows, grad.shape[-1])
    return (
        matmul(grad, weight.conj()) if needs[0] else None,
        matmul(flat_grad.t(), flat_x.conj()) if needs[1] else None,
        grad.sum_to_size(ctx.bias_shape) if ctx.bias_shape is not None and needs[2] else None,
    )


def _save_terms(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.equation, operands = inputs
    ctx.save_for_backward(*operands)


def _einsum_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return None, _einsum_gradients(ctx.equation, ctx.saved_tensors, ctx.needs_input_grad[1], grad)


_operators.matmul.register_autograd(_matmul_backward, setup_context=_save_factors)
_operators.linear.register_autograd(_linear_backward, setup_context=_save_factors)
_operators.einsum.register_autograd(_einsum_backward, setup_context=_save_terms)

_library = torch.library.Library("gemmsmith", "FRAGMENT")


def _has_tangent(x: Any) -> bool:
    """The level is named, because a compiled graph enters it without telling `forward_ad`."""
    if isinstance(x, list):
        return any(map(_has_tangent, x))
    is_tracked = isinstance(x, Tensor) and not x.is_inference()
    return is_tracked and torch._unpack_dual(x, level=0).tangent is not None


def _carry_tangents(name: str, by_torch: Callable[..., Tensor], key: str) -> None:
    """A custom operator has no forward mode, and called by itself would drop its tangents."""
    usual = torch.library.get_kernel(f"gemmsmith::{name}", key)

    def kernel(keys: Any, *args: Any) -> Tensor:
        if any(map(_has_tangent, args)):
            return by_torch(*args)
        return usual.call_boxed(keys, *args)

    _library.impl(name, kernel, key, with_keyset=True)


for _key in "AutogradCPU", "AutogradCUDA":
    _carry_tangents("matmul", torch.matmul, _key)
    _carry_tangents("linear", torch.nn.functional.linear, _key)
    _carry_tangents("einsum", _einsum_by_torch, _key)


def _for_transforms(
    operator: Callable[..., Tensor], again: Callable[..., Tensor], rule: Rule
) -> Any:
    """An operator that is linear in each operand, with the forward mode that torch.func needs."""

    class Product(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(equation: str, *operands: Tensor) -> Tensor:
            return operator(equation, list(operands))

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
            ctx.equation, *operands = inputs
            ctx.save_for_backward(*operands)
            ctx.save_for_forward(*operands)

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
            return None, *rule(ctx.equation, ctx.saved_tensors, ctx.needs_input_grad[1:], grad)

        @staticmethod
        def jvp(ctx: Any, _equation: None, *tangents: Tensor) -> Tensor:
            x = ctx.saved_tensors
            terms = ([*x[:i], tangent, *x[i + 1 :]] for i, tangent in enumerate(tangents))
            first, *others = (again(ctx.equation, term) for term in terms)
            return sum(others, first)

    return Product


_Matmul = _for_transforms(
    lambda _, x: _operators.matmul(*x), lambda _, x: matmul(*x), _matmul_gradients
)
_Einsum = _for_transforms(_operators.einsum, einsum, _einsum_gradients)

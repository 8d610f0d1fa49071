"""matmul's `axes`, `order` and `casting`, which come down to views, casts and a choice of `out`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import _runtime
from .._core.call import PACKED, Arguments, DType, Function
from .._core.dtypes import is_same_kind_cast, promote
from .._core.operands import OUT, SLOT_NAMES, A, B
from .._interop import tensors
from .._interop.conversion import as_dtype, as_numpy, is_cupy_array, is_device_array, is_tensor
from .._interop.views import View


def has_keywords(arguments: Arguments) -> bool:
    return not (arguments.axes is arguments.order is arguments.casting is None)


def core_axes(arguments: Arguments, slot: int, ndim: int | None = None) -> tuple[int, ...]:
    """Where `axes` says that an operand's rows and columns are."""
    _require_valid(arguments)
    ndim = np.ndim(arguments.operands[slot]) if ndim is None else ndim
    return normalize_axis_tuple(arguments.axes[min(slot, 2)], ndim)


def run_with_keywords(arguments: Arguments, run: Callable[[Arguments], Any]) -> Any:
    """`run` need not know the three keywords."""
    arguments = _as_arrays(arguments)
    plain = without_keywords(arguments)
    result = run(plain)
    if arguments.out is not None and not _casts_out_unsafely(arguments):
        return arguments.out
    if arguments.axes is not None and np.ndim(result):
        core = core_axes(arguments, OUT, result.ndim)
        result = _transposed(result, np.argsort(_core_last(core, result.ndim)).tolist())
    if arguments.out is None:
        return result
    arguments.out[...] = _cast(result, as_dtype(arguments.out.dtype))
    return arguments.out


def without_keywords(arguments: Arguments) -> Arguments:
    """A call that does the same arithmetic, on matrices in the last two axes."""
    given = arguments = _as_arrays(arguments)
    _require_valid(given)
    if given.casting not in (None, "same_kind"):
        arguments = _with_casts(given)
    if given.axes is not None:
        for slot in (A, B, OUT):
            if (x := arguments.operands[slot]) is not None:
                moved = _transposed(x, _core_last(core_axes(given, slot), x.ndim))
                arguments = arguments._replace(**{SLOT_NAMES[slot]: moved})
    if given.out is None and _wants_columns(given):
        arguments = arguments._replace(out=_column_major_result(arguments))
    return arguments._replace(axes=None, order=None, casting=None)


def _as_arrays(arguments: Arguments) -> Arguments:
    out = arguments.out
    if not (out is None or isinstance(out, np.ndarray) or is_device_array(out)):
        function = Function(arguments.function)
        raise TypeError(f"{function}: out must be a NumPy array, not {type(out).__name__}")
    a, b = (
        x if isinstance(x, _runtime.Wrapper) or is_device_array(x) else as_numpy(x)
        for x in (arguments.a, arguments.b)
    )
    return arguments._replace(a=a, b=b)


def _require_valid(arguments: Arguments) -> None:
    """NumPy judges the keywords, on arrays of one element, so that its errors are ours."""
    a, b, out = (
        None if x is None else np.zeros((1,) * np.ndim(x))
        for x in (arguments.a, arguments.b, arguments.out)
    )
    names = ("axes", "order", "casting")
    keywords = {name: x for name in names if (x := getattr(arguments, name)) is not None}
    np.matmul(a, b, out, **keywords)  # type: ignore[arg-type]


def _core_last(core: tuple[int, ...], ndim: int) -> list[int]:
    return [*(axis for axis in range(ndim) if axis not in core), *core]


def _transposed(x: Any, axes: list[int]) -> Any:
    if axes == sorted(axes):
        return x
    if isinstance(x, View):
        return View(_transposed(x._array, axes), x._flags)
    if isinstance(x, _runtime.Wrapper):
        x = np.asarray(x)
    return x.permute(axes) if is_tensor(x) else x.transpose(axes)


def _computed_in(arguments: Arguments) -> DType:
    if arguments.dtype is not None:
        return np.dtype(as_dtype(arguments.dtype).type)
    return promote(as_dtype(arguments.a.dtype), as_dtype(arguments.b.dtype))


def _casts_out_unsafely(arguments: Arguments) -> bool:
    return (
        arguments.casting == "unsafe"
        and arguments.out is not None
        and not is_same_kind_cast(_computed_in(arguments), as_dtype(arguments.out.dtype))
    )


def _with_casts(arguments: Arguments) -> Arguments:
    """The kernels cast by the same_kind rule. A stricter one is checked; a looser one copies."""
    dtype, casting = _computed_in(arguments), arguments.casting
    casts = {
        "a": (as_dtype(arguments.a.dtype), dtype),
        "b": (as_dtype(arguments.b.dtype), dtype),
    }
    if arguments.out is not None:
        casts["out"] = dtype, as_dtype(arguments.out.dtype)
    for name, (source, target) in casts.items():
        if casting != "unsafe" and not np.can_cast(source, target, casting):
            what = "the result to out" if name == "out" else name
            raise TypeError(
                f"matmul: cannot cast {what} from {source} to {target} "
                f"with casting rule {casting!r}"
            )
        if not is_same_kind_cast(source, target):
            x = getattr(arguments, name)
            copy = _empty(x, tuple(x.shape), dtype) if name == "out" else _cast(x, dtype)
            arguments = arguments._replace(**{name: copy})
    return arguments


def _cast(x: Any, dtype: DType) -> Any:
    if isinstance(x, _runtime.Wrapper):
        # The target is never complex, so a conjugation changes nothing.
        x = np.asarray(x) if x._flags & PACKED else x._array
    with np.errstate(all="ignore"):
        return x.to(tensors.torch_dtype(dtype)) if is_tensor(x) else x.astype(dtype)


def _wants_columns(arguments: Arguments) -> bool:
    order = arguments.order.decode() if isinstance(arguments.order, bytes) else arguments.order
    if order in ("A", "a"):
        return _is_column_major(arguments.a) and _is_column_major(arguments.b)
    return order in ("F", "f")


def _is_column_major(x: Any) -> bool:
    x = x._array if isinstance(x, _runtime.Wrapper) else x
    if is_tensor(x):
        return bool(_reversed(x).is_contiguous())
    return bool(x.flags.f_contiguous)


def _column_major_result(arguments: Arguments) -> Any:
    """As in NumPy, `order` describes the result before `axes` moves its matrices."""
    a, b = tuple(arguments.a.shape), tuple(arguments.b.shape)
    shape = np.broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + b[-1:] * (len(b) > 1)
    if len(shape) < 2:
        return None
    inputs = [x._array if isinstance(x, View) else x for x in (arguments.a, arguments.b)]
    like = next(filter(is_device_array, inputs), None)
    return _reversed(_empty(like, shape[::-1], _computed_in(arguments)))


def _reversed(x: Any) -> Any:
    return _transposed(x, list(reversed(range(x.ndim))))


def _empty(like: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    if is_tensor(like):
        return like.new_empty(shape, dtype=tensors.torch_dtype(dtype))
    if is_cupy_array(like):
        from .._cuda.placing import empty_beside

        return empty_beside(like, shape, dtype)
    return np.empty(shape, dtype)

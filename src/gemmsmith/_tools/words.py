"""Sizes and dtypes, as people type them in any kind of shape."""

import re
import warnings

import numpy as np

from .._core.call import DType

Sizes = tuple[int, ...]

_DTYPE_NAMES = {
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (32, 64)},
    **{"f16": "float16", "fp16": "float16", "bf16": "bfloat16"},
    **{"c64": "complex64", "c128": "complex128", "i32": "int32", "i64": "int64", "i16": "int16"},
}


def parse_size(text: str) -> int:
    text = text.strip()
    if re.fullmatch(r"0|[1-9]\d{0,17}|[1-9]\d{0,2}([,_ ]\d{3}){1,5}", text):
        return int(re.sub(r"\D", "", text))
    if re.fullmatch(r"\d{1,18}\.0", text):  # as pandas writes a column with gaps
        return int(text[:-2])
    if power := re.fullmatch(r"(\d{1,2})\^(\d{1,2})", text):
        return int(int(power[1]) ** int(power[2]))
    if re.fullmatch(r"\d(\.\d{1,6})?e\d{1,2}", text) and float(text).is_integer():
        return int(float(text))
    raise ValueError(f"{text!r} is not a size; write a whole number, such as 4096 or 1e6")


def parse_dtype(text: str) -> DType:
    name = text.strip().lower().rpartition(".")[2]  # np.float32, torch.float32
    name = _DTYPE_NAMES.get(name, name)
    if name == "bfloat16":
        try:
            import ml_dtypes
        except ImportError:
            raise ValueError("bfloat16 needs the ml_dtypes package") from None
        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    # NumPy's one-letter codes are left out: their case matters, and BLAS reads them otherwise.
    if re.fullmatch(r"[a-z][a-z0-9]+", name):
        with warnings.catch_warnings(action="error"):
            try:
                dtype: DType = np.dtype(name)
                if dtype.kind in "biufc":
                    return dtype
            except (TypeError, DeprecationWarning):
                pass
    raise ValueError(f"{text!r} is not a numeric dtype, such as float32, complex128 or int8")

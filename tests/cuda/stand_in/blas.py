"""The cuBLAS calls that need a GPU, done by NumPy under the rules of the cuBLAS manual.

Descriptors are the real library's, and are read back from it. Every number here was taken from the
headers anew, and none from gemmsmith.
"""

import ctypes
import threading
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

import numpy as np
from cuda import pathfinder
from support.operands import BFLOAT16
from support.oracle import activated

F32, F64, F16, I8, C64, C128, I32 = map(np.dtype, ("f4", "f8", "f2", "i1", "c8", "c16", "i4"))
_TYPES = {0: F32, 1: F64, 2: F16, 3: I8, 4: C64, 5: C128, 10: I32, 14: BFLOAT16}
# The factors' and the result's types, then the scale type and the compute types.
_SUPPORTED = {
    **{(half, out): (F32, {68}) for half in (F16, BFLOAT16) for out in (half, F32)},
    **{(x, x): (x, {68, 77}) for x in (F32, C64)},
    **{(x, x): (x, {70}) for x in (F64, C128)},
    (I8, I32): (I32, {72}),
}
_EPILOGUES = {1: None, 2: "relu", 4: None, 6: "relu", 32: "gelu", 36: "gelu"}
_NOT_SUPPORTED = 15
_ALGORITHMS = 3  # that the heuristic offers
_WORKSPACE = 1000
_lt = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublasLt").abs_path)


def _get(kind, descriptor, attribute, width):
    value, written = width(), c_size_t()
    size = c_size_t(ctypes.sizeof(value))
    getter = getattr(_lt, f"cublasLt{kind}GetAttribute")
    assert getter(c_void_p(descriptor), attribute, byref(value), size, byref(written)) == 0
    return value.value or 0


class Layout(NamedTuple):
    dtype: np.dtype
    order: int
    rows: int
    cols: int
    ld: int
    batch: int
    step: int

    @classmethod
    def read(cls, descriptor):
        widths = c_uint32, c_int32, c_uint64, c_uint64, c_int64, c_int32, c_int64
        code, *rest = (_get("MatrixLayout", descriptor, *pair) for pair in enumerate(widths))
        self = cls(_TYPES[code], *rest)
        assert self.order == 0, "only column order has every feature"
        assert 0 < self.rows < 2**31 and 0 < self.cols < 2**31 and self.ld < 2**31, self
        assert 0 < self.batch < 2**16 and self.step >= 0, "some kernels take no longer stack"
        return self

    def shape(self, operation):
        return (self.cols, self.rows) if operation else (self.rows, self.cols)


class Product(NamedTuple):
    compute: int
    scale: np.dtype
    operations: tuple[int, int]
    epilogue: int
    layouts: tuple[Layout, ...]

    @classmethod
    def read(cls, descriptor, layouts):
        compute, scale, mode, *operations = (
            _get("MatmulDesc", descriptor, i, c_int32) for i in range(5)
        )
        epilogue = _get("MatmulDesc", descriptor, 7, c_uint32)
        a, b, c, d = layouts = tuple(map(Layout.read, layouts))
        assert mode == 0 and set(operations) <= {0, 1, 2} and epilogue in _EPILOGUES
        (m, k), (depth, n) = a.shape(operations[0]), b.shape(operations[1])
        assert k == depth and c.shape(0) == d.shape(0) == (m, n)
        assert all(x.ld >= x.rows for x in (a, b, d)) and (c.ld >= c.rows or c.ld == 0)
        assert a.batch == b.batch == c.batch == d.batch
        assert a.dtype == b.dtype and c.dtype == d.dtype
        wanted_scale, computes = _SUPPORTED[a.dtype, d.dtype]
        assert _TYPES[scale] == wanted_scale and compute in computes
        assert epilogue == 1 or d.dtype.kind in "fV"
        return cls(compute, wanted_scale, tuple(operations), epilogue, layouts)


class Choice(NamedTuple):
    product: Product
    alignments: list[int]  # of a, b, c, d and the bias
    workspace: int
    rank: int


def _alignment(address):
    return min(256, address & -address) if address else 256


def _scalar(pointer, dtype):
    assert pointer % dtype.itemsize == 0
    return np.frombuffer(ctypes.string_at(pointer, dtype.itemsize), dtype)[0]


def _applied(x, operation):
    return (x, x.mT, x.mT.conj())[operation]


class Blas:
    def __init__(self, gpu):
        self._gpu = gpu
        self._handles, self._streams = [None], {}
        self.choices = []
        self._numbering = threading.Lock()  # threads may plan at once
        self.used_handles = []  # one for each call that takes a handle
        self.refusal = lambda product: None  # "status", "count" or "state"
        self.launch_status = lambda choice: 0

    def entries(self):
        return {
            "cublasLtCreate": self._create,
            "cublasCreate_v2": self._create,
            "cublasSetStream_v2": self._set_stream,
            "cublasLtMatmulAlgoGetHeuristic": self._heuristic,
            "cublasLtMatmul": self._matmul,
            **{
                f"cublas{prefix}geam_64": lambda *args, dtype=dtype: self._geam(dtype, *args)
                for prefix, dtype in zip("SDCZ", (F32, F64, C64, C128), strict=True)
            },
        }

    def _create(self, target):
        assert not self._gpu.graphs, "a handle was made during capture"
        c_void_p.from_address(target).value = len(self._handles)
        self._handles.append(self._gpu.bound())

    def _require_current(self, handle):
        self.used_handles.append(handle)
        assert self._handles[handle] == self._gpu.bound(), "the handle's device is not current"

    def _set_stream(self, handle, stream):
        self._require_current(handle)
        self._streams[handle] = stream

    def _heuristic(self, handle, descriptor, *rest):
        *layouts, preference, wanted, results, count = rest
        self._require_current(handle)
        product = Product.read(descriptor, layouts)
        alignments = [_get("MatmulPreference", preference, i, c_uint32) for i in (5, 6, 7, 8)]
        alignments.append(_alignment(_get("MatmulDesc", descriptor, 8, c_void_p)))
        assert wanted > 0 and all(x.bit_count() == 1 for x in alignments)
        assert not _get("MatmulPreference", preference, 3, c_uint32) & 5, "may reduce in halves"
        refusal = self.refusal(product)
        a, b, _, d = product.layouts
        if a.dtype == I8:
            sizes = [d.rows, a.rows, *(x.ld for x in product.layouts), *alignments]
            if product.operations != (1, 0) or any(x % 4 for x in sizes):
                refusal = "status"
        # Deep products ask for a workspace, as a split depth would.
        allowed = _get("MatmulPreference", preference, 1, c_uint64)
        is_deep = b.shape(product.operations[1])[0] > 16
        found = c_int32.from_address(count)
        found.value = 0 if refusal == "count" else min(wanted, _ALGORITHMS)
        for rank in range(found.value):
            workspace, result = min(allowed, _WORKSPACE * (1 + rank)) * is_deep, results + 96 * rank
            choice = None if refusal else Choice(product, alignments, workspace, rank)
            with self._numbering:
                number = len(self.choices)
                self.choices.append(choice)
            ctypes.memset(result, 0, 96)
            c_uint64.from_address(result).value = number
            c_size_t.from_address(result + 64).value = workspace
            c_int32.from_address(result + 72).value = _NOT_SUPPORTED * (refusal == "state")
        return _NOT_SUPPORTED * (refusal == "status")

    def _matmul(self, handle, descriptor, alpha, a, in_a, b, in_b, beta, c, in_c, d, in_d, *rest):
        algorithm, workspace, workspace_bytes, stream = rest
        self._require_current(handle)
        product = Product.read(descriptor, (in_a, in_b, in_c, in_d))
        choice = self.choices[c_uint64.from_address(algorithm).value]
        assert choice and choice.product == product, "the algorithm is not this product's"
        bias = _get("MatmulDesc", descriptor, 8, c_void_p) if product.epilogue & 4 else 0
        assert bias % choice.alignments[4] == 0, "the bias is less aligned than was declared"
        for address, x, least in zip(
            (a, b, c, d), product.layouts, choice.alignments, strict=False
        ):
            steps = (address, x.step * x.dtype.itemsize * (x.batch > 1))
            assert all(s % least == 0 for s in steps), "less aligned than was declared"
        assert workspace % 256 == 0 and workspace_bytes >= choice.workspace
        assert c != d or in_c == in_d, "in place, c and d must share a layout"
        if status := self.launch_status(choice):
            return status
        alpha, beta = _scalar(alpha, product.scale), _scalar(beta, product.scale)
        assert product.scale != I32 or {alpha, beta} <= {0, 1}
        device, view = self._gpu.current(), self._gpu.memory.view

        def work():
            x, y, z, result = (
                view(address, x.dtype, (x.batch, x.rows, x.cols), (x.step, 1, x.ld), device)
                for address, x in zip((a, b, c, d), product.layouts, strict=True)
            )
            rows = result.shape[1]
            extra = view(bias, result.dtype, (rows, 1), (1, 0), device) if bias else np.zeros(1)
            for operand in (x, y, extra, z if c != d and beta != 0 else extra):
                assert not np.shares_memory(operand, result), "an input overlaps d"
            if choice.workspace:
                view(workspace, "u1", (choice.workspace,), (1,), device)[:] = 0xEE
            wide = np.result_type(product.scale, np.int64)
            left, right = map(_applied, (x.astype(wide), y.astype(wide)), product.operations)
            total = alpha * (left @ right)
            if bias and choice.workspace:  # a split depth is rounded before the bias joins it
                total = total.astype(result.dtype).astype(wide)
            total = total + extra.astype(wide)
            if beta != 0:
                total += beta * z.astype(wide)
            assert len(result) == 1 or not np.shares_memory(result[0], result[1:])
            # Users report that its ReLU drops NaN. Its GELU may use an approximate tanh.
            if (activation := _EPILOGUES[product.epilogue]) == "relu":
                total = np.fmax(total, 0)
            elif activation:
                total = activated(total, activation) * (1 + 2.0**-12)
            result[...] = total.astype(result.dtype)

        self._gpu.submit("cublasLtMatmul", stream, work)

    def _geam(self, dtype, handle, op_a, op_b, m, n, alpha, a, lda, beta, b, ldb, c, ldc):
        self._require_current(handle)
        terms = (_scalar(alpha, dtype), a, op_a, lda), (_scalar(beta, dtype), b, op_b, ldb)
        assert m > 0 and n > 0 and ldc >= m
        for _, address, operation, ld in terms:
            assert operation in (0, 1, 2) and ld >= (n if operation else m)
            assert address != c or (operation, ld) == (0, ldc), "in place needs one layout"
        device, view = self._gpu.current(), self._gpu.memory.view

        def work():
            result, total = view(c, dtype, (m, n), (1, ldc), device), 0
            for scalar, address, operation, ld in terms:
                if scalar != 0:
                    x = view(address, dtype, (n, m) if operation else (m, n), (1, ld), device)
                    assert address == c or not np.shares_memory(x, result), "an input overlaps c"
                    total = total + scalar * _applied(x, operation)
            result[...] = total

        self._gpu.submit("geam", self._streams.get(handle, 0), work)

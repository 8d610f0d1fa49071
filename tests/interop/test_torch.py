"""PyTorch tensors on the CPU."""

import sys

import numpy as np
import pytest
from support.operands import BFLOAT16, DTYPES, laid_out, poison, whole
from support.oracle import assert_same, expected

import gemmsmith as gs
from gemmsmith._api.plans.binding import bind
from gemmsmith._interop import tensors
from gemmsmith._interop.operands import on_host

torch = pytest.importorskip("torch")


def tensor(x):
    if x.dtype == BFLOAT16:
        return torch.from_numpy(x.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(x)


def array(x):
    assert type(x) is torch.Tensor and not x.requires_grad
    return x.view(torch.int16).numpy().view(BFLOAT16) if x.dtype is torch.bfloat16 else x.numpy()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    a, b = whole((5, 7), dtype), whole((7, 3), dtype)
    assert_same(array(gs.matmul(tensor(a), tensor(b))), expected(gs.matmul, a, b))


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [("rows", "float64"), ("columns", "float64"), ("strided", BFLOAT16)],
    ids=str,
)
def test_every_function(layout, dtype):
    a, b, line = (laid_out(whole(shape, dtype), layout) for shape in ((4, 4), (4, 4), (4,)))
    calls = [
        (gs.gemm, (a, b), {"c": b, "bias": line}),
        (gs.gram, (a,), {"weights": line}),
        (gs.geam, (a,), {}),
        (gs.subtract, (a, line), {}),
        (gs.matmul, (line, line), {}),
    ]
    for function, args, kwargs in calls:
        result = function(*map(tensor, args), **{name: tensor(x) for name, x in kwargs.items()})
        assert_same(array(result), expected(function, *args, **kwargs))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64], ids=str)
def test_nothing_is_copied(dtype):
    a, out = torch.ones(8, 8, dtype=dtype)[1::2, 2:], torch.empty(6, 4, dtype=dtype).T
    given = on_host(bind(gs.add, a.conj(), a, out))
    for x, read in ((a, getattr(given.a, "_array", given.a)), (a, given.b), (out, given.out)):
        assert (read.ctypes.data, read.shape) == (x.data_ptr(), x.shape)
        assert read.strides == tuple(step * x.itemsize for step in x.stride())


def test_out_is_written_in_place_and_autograd_is_told():
    weight, x = torch.ones(3, 3, requires_grad=True), torch.ones(3, 3)
    loss = (weight * x).sum()
    assert gs.gemm(x, x, c=x, out=x) is x and bool((x == 4).all())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert gs.add(x, x, out=(x,)) is x and bool((x == 8).all())


def test_lazy_conjugates_and_negatives():
    a = whole((4, 4), "complex128")
    x = tensor(a)
    assert_same(array(gs.matmul(x.mH, x)), a.conj().T @ a)
    assert_same(array(gs.matmul(gs.adjoint(x.mH), x)), a @ a)
    assert_same(np.asarray(gs.matrix_transpose(x.conj())), a.conj().T)
    assert x.conj().imag.is_neg()
    assert_same(array(gs.add(x.conj().imag, x.real)), a.real - a.imag)
    out = tensor(poison((4, 4), "complex128"))
    gs.matmul(x, x, out=out.conj())
    assert_same(array(out), (a @ a).conj())
    gs.add(x.real, x.real, out=out.conj().imag)
    assert_same(array(out).imag, -2 * a.real)


@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_gradients_are_refused_only_while_they_are_enabled():
    layer, x = torch.nn.Linear(3, 2), torch.ones(4, 3)
    calls = [
        lambda: gs.gemm(x, layer.weight.T, bias=layer.bias),
        lambda: gs.matmul(x, gs.matrix_transpose(layer.weight)),
        lambda: gs.geam(x[:2], out=layer.weight),
        lambda: gs.geam(x, alpha=layer.bias[0]),
        lambda: gs.pack(layer.weight),
    ]
    for call in calls:
        with pytest.raises(TypeError, match=r"needs gradients.*torch.no_grad"):
            call()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(calls[0](), layer(x))
            torch.testing.assert_close(calls[3](), layer.bias[0] * x)
            y = x.clone()
            assert bool((gs.add(y, y, y) == 2).all())


def test_dtypes_must_agree_unless_one_is_named():
    a, b = whole((4, 4), "int64"), whole((4, 4), "float32")
    with pytest.raises(TypeError, match=r"a is torch.int64 but b is torch.float32.*dtype="):
        gs.matmul(tensor(a), tensor(b))
    for dtype in (torch.float32, "float32"):
        assert_same(array(gs.matmul(tensor(a), tensor(b), dtype=dtype)), a.astype("f") @ b)
    z = whole((4, 4), "complex64")
    assert_same(array(gs.gram(tensor(z), weights=tensor(b[0]))), expected(gs.gram, z, weights=b[0]))
    assert_same(gs.matmul(b, b, dtype=torch.float64), (b @ b).astype(float))


def test_tensors_mix_with_numpy_arrays_numbers_and_packed():
    a = whole((4, 4), "float32")
    x = tensor(a)
    assert_same(array(gs.matmul(a, x)), a @ a)
    assert_same(array(gs.subtract(1.5, x)), 1.5 - a)
    assert_same(array(gs.matmul(x, gs.pack(x))), a @ a)
    assert_same(array(x @ gs.pack(a)), a @ a)
    assert_same(gs.matmul(x, x, out=poison((4, 4), "float32")), a @ a)
    assert_same(array(gs.matmul(a, a, out=torch.empty(4, 4))), a @ a)


def test_plans():
    a, b = whole((5, 7), BFLOAT16), whole((7, 3), BFLOAT16)
    plan = gs.plan(gs.gemm, tensor(a), tensor(b), alpha=2, dtype=torch.float32)
    wanted = expected(gs.gemm, a, b, alpha=2, dtype="float32")
    assert_same(array(plan(tensor(a), tensor(b))), wanted)
    assert_same(plan(a, b), wanted)
    with pytest.raises(ValueError, match="a was planned as"):
        plan(tensor(a)[:2], tensor(b))


def test_view_operators():
    a, b = whole((4, 4), "complex128"), whole((4, 4), "complex128")
    x, view, h = tensor(b.copy()), gs.adjoint(tensor(a)), a.conj().T
    pairs = [(view + x, h + b), (x - view, b - h), (x @ view, b @ h), (view @ x, h @ b)]
    pairs += [(x * view, b * h), (torch.cat([x, view]), np.vstack([b, h]))]
    for actual, wanted in pairs:
        assert_same(array(actual), wanted)
    before = x
    x += view
    x -= gs.matrix_transpose(x)
    assert x is before
    assert_same(array(x), b + h - (b + h).T)


@pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch calls some of these prototypes
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.to_sparse(), "pass x.to_dense"),
        (lambda x: x.to("meta"), "on meta cannot be used on the CPU"),
        (lambda x: x.to(torch.float8_e5m2), "float8_e5m2 is not supported"),
        (lambda x: torch.nested.nested_tensor([x[0], x[0, :1]]), "nested tensor"),
        (lambda x: torch.masked.masked_tensor(x, x > 0), "MaskedTensor hides its memory"),
    ],
)
def test_other_kinds_of_tensor_are_refused(make, message):
    x = torch.ones(2, 2)
    for call in (lambda y: gs.add(x, y), lambda y: gs.add(x, x, y)):
        with pytest.raises(TypeError, match=message):
            call(make(x))


def test_bfloat16_without_ml_dtypes_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    tensors.numpy_dtype.cache_clear()
    with pytest.raises(TypeError, match="pip install ml_dtypes"):
        gs.geam(torch.ones(2, dtype=torch.bfloat16))


# PyTorch's own, as it loads its rules.
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_tangents_and_transforms_are_refused():
    x, forward_ad = torch.ones(2, 2), torch.autograd.forward_ad
    for call in (
        lambda y: gs.matmul(x, y),
        lambda y: gs.add(x, x, out=y),
        lambda y: gs.gemm(x, x, bias=gs.conj(y)),
        lambda y: gs.geam(np.ones(2), alpha=y[0, 0]),
        gs.pack,
    ):
        with forward_ad.dual_level(), torch.no_grad(), pytest.raises(TypeError, match="detach"):
            call(forward_ad.make_dual(x.clone(), x))
        with pytest.raises(TypeError, match="detach"):
            torch.func.jvp(call, (x.clone(),), (x,))
        with pytest.raises(TypeError, match="detach"):
            torch.vmap(call)(x[None].clone())
    with forward_ad.dual_level():
        assert torch.equal(gs.matmul(x, x), x @ x)


def test_matmuls_keywords():
    a, axes = whole((3, 4, 2)), [(0, 1), (1, 0), (2, 0)]
    keywords = {"axes": axes, "order": "F", "casting": "unsafe"}
    result = array(gs.matmul(tensor(a), tensor(a), dtype=torch.int32, **keywords))
    wanted = np.matmul(a, a, dtype="int32", **keywords)
    assert_same(result, wanted)
    assert result.strides == wanted.strides


def test_lists_take_a_dtype_of_torchs():
    assert gs.matmul([[1, 2]], [3, 4], dtype=torch.float32).dtype == np.float32
    assert gs.einsum("ij->i", [[True, True]], dtype=torch.float32).tolist() == [2.0]


RESULTS = {
    "matmul": lambda x: gs.matmul(x, x),
    "a number": lambda x: gs.matmul(x[0], x[0]),
    "by columns": lambda x: gs.add(x.T, x.T),
    "keywords": lambda x: gs.matmul(x, x, order="F"),
    "an array first": lambda x: gs.matmul(np.eye(4), x),
    "packed": lambda x: gs.matmul(x, gs.pack(x)),
    "view": lambda x: gs.adjoint(x) @ x,
    "plan": lambda x: gs.plan(gs.gram, x)(x),
    "einsum": lambda x: gs.einsum("ij,jk,kl", x, x, x),
    "einsum's view": lambda x: gs.einsum("ij->ji", x),
    "tensordot": lambda x: gs.tensordot(x, x, 1),
    "empty": lambda x: gs.matmul(x[:0], x),
    "out": lambda x: gs.geam(x, out=x.clone()),
    "nearest": lambda x: gs.nearest(x, x)[1],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32], ids=str)
@pytest.mark.parametrize("call", RESULTS)
def test_operands_and_results_can_be_resized(call, dtype):
    x = torch.ones(4, 4, dtype=dtype)
    for each in RESULTS[call](x), RESULTS[call](x), x:  # the first call may take another way
        assert each.resize_(99, 99).fill_(2).sum() > 0


def test_results_are_written_where_pytorch_allocated_them(monkeypatch):
    x = torch.ones(4, 4)
    monkeypatch.delattr(tensors, "copied")
    assert gs.add(x.T, x.T).stride() == (1, 4)
    for y in x, x.bfloat16():
        assert gs.einsum("ij,jk", y, y).sum() == gs.matmul(gs.conj(y), y).sum() == 64


def test_einsums_view_shares_the_tensors_memory():
    x = torch.zeros(5, 4)
    gs.einsum("ii->i", x[1:]).fill_(1)
    assert torch.equal(x[1:], torch.eye(4)) and not x[0].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("elements", [0, 19])
@pytest.mark.parametrize("part", [slice(0, 5), slice(1, 5), slice(None, None, 2)], ids=str)
def test_a_freed_or_shrunk_storage_is_refused(part, elements, dtype):
    whole, x = torch.ones(5, 4, dtype=dtype), torch.ones(4, 4, dtype=dtype)
    freed, line = whole[part], whole[4]
    gs.matmul(freed, x)
    whole.untyped_storage().resize_(elements * dtype.itemsize)
    for call in (
        lambda: gs.matmul(freed, x),
        lambda: gs.gemm(x, x, bias=line),
        lambda: gs.add(x[0], x[0], out=line),
        lambda: gs.einsum("ij,jk", freed, x),
        lambda: gs.nearest(x, freed),
        lambda: gs.pack(freed),
    ):
        with pytest.raises(ValueError, match="freed or shrunk"):
            call()


def test_a_lazy_clone_is_read_in_place_and_written_apart():
    x = torch.ones(4, 4)
    clone = torch._lazy_clone(x)
    gs.matmul(x, x), gs.matmul(x, x), gs.einsum("ij,jk", x, x)
    assert torch._C._is_cow_tensor(x)
    gs.add(x, x, out=x)
    assert bool((x == 2).all()) and bool((clone == 1).all())

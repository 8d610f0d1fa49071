"""gemmsmith.torch's functions, against PyTorch's own."""

import copy
import functools

import pytest
import torch
from support.processes import run_python
from torch.autograd import forward_ad
from torch.testing import assert_close

import gemmsmith as gs
import gemmsmith.torch as gt
from gemmsmith import _runtime

THEIRS = {"matmul": torch.matmul, "linear": torch.nn.functional.linear, "einsum": torch.einsum}
QUICK = [
    ("matmul", (2, 3, 4), (4, 5)),
    ("linear", (2, 3, 4), (5, 4), (5,)),
    ("iij,jk->ik", (3, 3, 2), (2, 4)),
]
OTHERS = [
    ("matmul", (4,), (4,)),
    ("matmul", (4,), (2, 4, 3)),
    ("matmul", (2, 1, 3, 4), (3, 4, 1)),
    ("linear", (4,), (5, 4)),
    ("...ij,...jk,l", (2, 1, 2, 3), (2, 1, 2), (3,)),
    ("ij,jk->i", (2, 3), (1, 4)),
    ("...i,...j->ij", (2, 1, 3), (2, 4)),
    ("i...->", (2, 3)),
    ("ij->ji", (2, 3)),
]
cases = pytest.mark.parametrize(
    "case", QUICK + [pytest.param(x, marks=pytest.mark.slow) for x in OTHERS], ids=str
)


def prepared(case, dtype=torch.float64):
    """Our function, PyTorch's, and operands."""
    name, *shapes = case
    name, fixed = (name, ()) if name in THEIRS else ("einsum", (name,))
    torch.manual_seed(0)
    operands = tuple(torch.randn(x, dtype=dtype, requires_grad=True) for x in shapes)
    return *(functools.partial(f, *fixed) for f in (getattr(gt, name), THEIRS[name])), operands


@cases
def test_values_and_gradients(case):
    ours, theirs, operands = prepared(case)
    assert_close(ours(*operands), theirs(*operands))
    assert torch.autograd.gradcheck(ours, operands, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(ours, operands, fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize("case", QUICK, ids=str)
def test_complex_gradients(case):
    ours, _, operands = prepared(case, torch.complex128)
    assert torch.autograd.gradcheck(ours, operands, fast_mode=True)


@cases
def test_vmap_over_each_operand_and_all(case):
    ours, theirs, operands = prepared(case)
    places = range(len(operands))
    for batched in [places, *([i] for i in places)]:
        dims = tuple(-1 if i in batched else None for i in places)
        args = [
            torch.stack([x, 2 * x], -1) if d else x for x, d in zip(operands, dims, strict=True)
        ]
        wanted = torch.vmap(theirs, dims)(*args)
        assert_close(torch.vmap(ours, dims)(*args), wanted)
        if case[0] == "linear" and len(args) == 3:
            assert_close(torch.vmap(torch.ops.gemmsmith.linear, dims)(*args), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("case", QUICK, ids=str)
def test_a_hessian(case):
    *functions, operands = prepared(case)
    hessians = (torch.func.hessian(lambda *x, f=f: f(*x).sin().sum(), 1) for f in functions)
    assert_close(*(x(*operands) for x in hessians))


@pytest.mark.slow
@pytest.mark.parametrize("case", [*QUICK, OTHERS[-1]], ids=str)
def test_opcheck(case):
    name, operands = case[0], prepared(case)[2]
    name, args = (name, operands) if name in THEIRS else ("einsum", (name, list(operands)))
    outcomes = torch.library.opcheck(getattr(torch.ops.gemmsmith, name), args)
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.slow
def test_one_compiled_graph_with_its_gradients():
    def model(x, w, b, matmul=gt.matmul, linear=gt.linear, einsum=gt.einsum):
        return einsum("bij,bik->jk", matmul(linear(x, w, b), w), x)

    operands = prepared(QUICK[1])[2]
    results = torch.compile(model, fullgraph=True)(*operands), model(*operands, **THEIRS)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(x, operands, x.detach()) for x in results))


def test_they_run_on_as_many_threads_as_pytorch(monkeypatch):
    seen, gemm, before = [], _runtime.gemm, torch.get_num_threads()
    monkeypatch.setattr(
        _runtime, "gemm", lambda *x, **y: seen.append(gs.num_threads()) or gemm(*x, **y)
    )
    layer, x = gt.convert(torch.nn.Linear(3, 3)), torch.ones(3)
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            layer(x)
            with torch.no_grad():
                layer(x)
    finally:
        torch.set_num_threads(before)
    assert seen == [1, 1, 3, 3]


def test_plain_tensors_never_leave_c(monkeypatch):
    x, packed = torch.ones(3, 2).T, gs.pack(torch.ones(3, 4))
    bias = torch.nn.Parameter(torch.arange(4.0))
    gs.matmul(x, packed)
    with pytest.raises(TypeError, match="gradients"):
        gs.gemm(x, packed, bias=bias)
    assert_close(gs.matmul(x._neg_view(), packed), torch.full((2, 4), -3.0))
    monkeypatch.delattr("gemmsmith._api.routing.run_on_host")
    with torch.no_grad():
        assert_close(gs.gemm(x, packed, bias=bias), (bias + 3).expand(2, 4))
    assert_close(gs.matmul(x[0], x[1]), torch.tensor(3.0))


def test_gemmsmith_alone_does_not_import_pytorch():
    run_python("import sys, gemmsmith; assert 'torch' not in sys.modules")


def tangent_of_dual(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


TRANSFORMS = {
    "dual": tangent_of_dual,
    "jvp": lambda function, x: torch.func.jvp(function, (x,), (x.cos(),))[1],
    "grad": lambda function, x: torch.func.grad(lambda y: function(y).sin().sum())(x),
    "functionalize": lambda function, x: torch.func.functionalize(function)(x),
}


@pytest.mark.parametrize("transform", ["dual", "jvp"])
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_bare_operators_carry_tangents(is_compiled, transform):
    run = torch.compile(TRANSFORMS[transform], backend="aot_eager", disable=not is_compiled)
    ops, (x, w) = torch.ops.gemmsmith, map(torch.clone, torch.randn(2, 4, 4))
    for function in (
        lambda y: ops.matmul(y, w),
        lambda y: ops.linear(y, w.T, w[0]),
        lambda y: ops.einsum("ij,jk", [y, w]),
    ):
        assert_close(run(function, x), x.cos() @ w)


@pytest.mark.slow
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_that_cannot_take_our_rules(transform):
    x, w = map(torch.clone, torch.randn(2, 4, 4))
    plain = torch.nn.Linear(4, 4).requires_grad_(False)
    layer = gt.convert(copy.deepcopy(plain), precision="int8")

    def ours(x):
        return TRANSFORMS[transform](lambda y: gt.einsum("ij,jk", gt.matmul(layer(y), w), w), x)

    if transform != "functionalize":
        torch.compiler.reset()
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_close(ours(x), TRANSFORMS[transform](lambda y: plain(y) @ w @ w, x))

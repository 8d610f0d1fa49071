"""PyTorch's tools see a converted model, and gemmsmith's calls, as they see PyTorch's own."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from twins import PRECISIONS, assert_agree, assert_rounds, error, twins

import gemmsmith as gs
import gemmsmith.torch as gt

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


@pytest.fixture(autouse=True)
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def mlp():
    return nn.Sequential(nn.Linear(40, 70), nn.ReLU(), nn.Linear(70, 30, bias=False))


def flops(run):
    with FlopCounterMode(display=False) as counter:
        run()
    return counter.get_total_flops()


def saved_and_loaded(script):
    torch.jit.save(script, file := io.BytesIO())
    file.seek(0)
    return torch.jit.load(file)


class Spy(TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **(kwargs or {}))


RECORDERS = {
    "make_fx": lambda m, x: make_fx(m)(x),
    "make_fx, before dispatch": lambda m, x: make_fx(m, pre_dispatch=True)(x),
    "symbolic_trace": lambda m, x: torch.fx.symbolic_trace(m),
    "jit.trace": lambda m, x: saved_and_loaded(torch.jit.trace(m, x, check_trace=False)),
    "jit.script": lambda m, x: saved_and_loaded(torch.jit.script(m)),
    "export": lambda m, x: torch.export.export(m, (x,)).module(),
}


@pytest.mark.parametrize("precision", [None, "int8"])
@pytest.mark.parametrize("recorder", RECORDERS)
def test_a_recorded_model_takes_new_inputs(recorder, precision):
    (plain, ours), (x, y) = twins(mlp(), precision), torch.randn(2, 5, 40)
    ours(x)
    recorded = RECORDERS[recorder](ours, x)
    assert_close(recorded(y), plain(y))
    assert "gemmsmith" not in recorded.code
    assert_rounds(plain, ours, x, precision)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_modes_see_a_layer(precision):
    (plain, ours), x = twins(mlp(), precision), torch.randn(5, 40)
    assert flops(lambda: ours(x)) == flops(lambda: plain(x)) > 0
    with Spy() as spy:
        ours(x)
    assert spy.seen.count(nn.functional.linear) == 2
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert gt.convert(ours, precision=precision)(x).shape == (5, 30)
        assert repr(precision) in repr(ours)
    assert_rounds(plain, ours, x, precision)


class Doubling(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return result * 2 if function is nn.functional.linear else result


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_mode_that_changes_linear_is_obeyed(is_compiled):
    (plain, ours), x = twins(mlp(), "int8"), torch.randn(5, 40)
    run = torch.compile(ours, fullgraph=True, backend="aot_eager", disable=not is_compiled)
    with Doubling():
        assert_close(run(x), plain(x))


def test_a_default_device_changes_nothing():
    (plain, ours), x = twins(mlp(), "int8"), torch.randn(5, 40)
    wanted = ours(x), gs.matmul(x, x.T)
    with torch.device("meta"):
        assert_close((ours(x), gs.matmul(x, x.T)), wanted, rtol=0, atol=0)
    assert_rounds(plain, ours, x, "int8")


def test_a_patched_class_is_obeyed(monkeypatch):
    (plain, ours), x, forward = twins(mlp(), "int8"), torch.randn(5, 40), nn.Linear.forward
    monkeypatch.setattr(nn.Linear, "forward", lambda self, x: forward(self, x) + 1)
    assert_close(ours(x), plain(x))


PACKED = gs.pack(np.arange(16, dtype="f4").reshape(4, 4))
CALLS = {
    "matmul": gs.matmul,
    "vectors": lambda a, b: gs.matmul(a[0], b[0]),
    "keywords": lambda a, b: gs.matmul(a, b, axes=[(1, 0), (0, 1), (1, 0)], order="F"),
    "dtype": lambda a, b: gs.matmul(a.to(torch.int8) * 50, b.to(torch.int8), dtype="int32"),
    "wrapping": lambda a, b: gs.matmul(a.to(torch.int8) * 50, b.to(torch.int8)),
    "bool": lambda a, b: gs.matmul(a > 1, b > 1),
    "bfloat16": lambda a, b: gs.matmul(a.bfloat16(), b.bfloat16()),
    "packed": lambda a, b: a @ PACKED,
    "array": lambda a, b: gs.matmul(np.eye(4, dtype="f4")[::-1], b),
    "view": lambda a, b: gs.adjoint(a * 1j) @ (b + 1j),
    "out": lambda a, b: gs.matmul(a, b, out=torch.empty(2, 4, 4)),
    "gemm": lambda a, b: gs.gemm(a, b, c=a, alpha=2, beta=-1, bias=b[0], activation="gelu"),
    "zero scalars": lambda a, b: gs.gemm(a / 0, b, c=a / 0, alpha=0, beta=0, bias=b[0]),
    "gram": lambda a, b: gs.gram(a, weights=b[0], c=b),
    "geam": lambda a, b: gs.geam(a, b[0], alpha=0.5, beta=3),
    "subtract": lambda a, b: gs.subtract(1.5, gs.add(a, b)),
    "einsum": lambda a, b: gs.einsum("...i,ji,kk", a, b, a),
    "einsum's lists": lambda a, b: gs.einsum(a, [0, 1], b, [1, 2], [2, 0], out=torch.empty(4, 4)),
    "einsum's view": lambda a, b: gs.einsum("ii->i", a),
    "tensordot": lambda a, b: gs.tensordot(a, b, ([0], [1])),
    "nearest": lambda a, b: gs.nearest(a, b, 2),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("recorder", ["real", "symbolic", "jit"])
def test_a_recorded_call_takes_new_inputs(recorder, call):
    function, (a, b, c, d) = CALLS[call], map(torch.clone, torch.randint(-2, 3, (4, 4, 4)).float())
    wanted = function(c, d)
    if recorder == "jit":
        recorded = torch.jit.trace(lambda a, b: function(a, b), (a, b), check_trace=False)
    else:
        recorded = make_fx(lambda a, b: function(a, b), tracing_mode=recorder)(a, b)
    assert_close(recorded(c, d), wanted)


def test_calls_are_counted():
    a, b = torch.ones(3, 4), torch.ones(4, 5)
    plan = gs.plan(gs.matmul, a, b)
    for call in gs.matmul, plan, gt.matmul, lambda a, b: gt.linear(a, b.T):
        assert flops(lambda call=call: call(a, b)) == 120
    for einsum in gs.einsum, gt.einsum:
        assert flops(lambda einsum=einsum: einsum("ij,jk", a, b)) == 120
    with Spy() as spy, torch.autocast("cpu"):
        assert gs.matmul(a / 7, b).sub(4 / 7).abs().max() < 1e-6
    assert torch.matmul in spy.seen


def test_a_watched_sum_is_never_its_operand():
    a = torch.ones(3)
    with Spy():
        gs.geam(a).zero_(), gs.geam(a, a, beta=0).zero_()
    assert a.all()


@pytest.mark.parametrize(
    "call",
    [
        lambda a: gs.matmul(a, gs.pack(a)),
        lambda a: gs.geam(a, alpha=a[0, 0]),
        lambda a: torch.from_numpy(gs.matmul(a, a, out=np.empty((4, 4), "f4"))),
    ],
)
def test_what_a_trace_would_freeze_is_refused(call):
    with pytest.raises(TypeError, match="tracing"):
        make_fx(lambda a: call(a))(torch.ones(4, 4))
    with Spy():
        assert call(torch.ones(4, 4)).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dynamo")
def test_a_compiled_function_may_call_gemmsmith():
    compiled = torch.compile(lambda a: gs.einsum("ij,jk", gs.matmul(a + 1, a), a), backend="eager")
    for a in torch.randn(2, 4, 4):
        assert_close(compiled(a), (a + 1) @ a @ a)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("is_stacked_later", [False, True])
def test_pytorchs_encoder_runs_the_converted_layers(
    is_stacked_later, is_padded, precision, monkeypatch
):
    block = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    plain, ours = twins(nn.TransformerEncoder(block, 2).eval(), precision)
    if is_stacked_later:
        ours = nn.TransformerEncoder(
            gt.convert(copy.deepcopy(block), precision=precision), 2
        ).eval()
    x = torch.randn(3, 6, 32)
    mask = torch.arange(6) >= torch.tensor([[6], [2], [4]]) if is_padded else None
    calls, gemm = [], gs._runtime.gemm
    monkeypatch.setattr(gs._runtime, "gemm", lambda *x, **y: calls.append(x) or gemm(*x, **y))
    actual, wanted = (each(x, src_key_padding_mask=mask) for each in (ours, plain))
    assert len(calls) == 4
    assert_agree(actual, wanted, precision)
    assert precision is None or error(actual, wanted) > 1e-5


def test_pytorchs_encoder_layer_scripts_and_converts_twice():
    plain, ours = twins(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval(), "int8")
    x = torch.randn(3, 6, 32)
    assert len(gt.convert(ours).linear1._forward_pre_hooks) == 1
    assert_close(torch.jit.script(ours)(x), plain(x))

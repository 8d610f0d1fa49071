"""A converted layer follows its weights, however they are written."""

import copy
import ctypes
import io
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch
from support.marks import linux_only
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.dlpack import from_dlpack, to_dlpack
from twins import PRECISIONS, assert_agree, assert_live, assert_rounds, twins

import gemmsmith as gs
from gemmsmith.torch import _flag, _rounded, convert

X = torch.randn(5, 64, generator=torch.Generator().manual_seed(0))


def layer():
    torch.manual_seed(0)
    return nn.Linear(64, 48)


@pytest.fixture
def packs(monkeypatch):
    """The precision of each copy that has been made."""
    made, packed = [], _rounded._packed
    monkeypatch.setattr(_rounded, "_packed", lambda x, name: made.append(name) or packed(x, name))
    return made


def fused_step(model):
    with torch.enable_grad():
        model(X)[:, 3].sum().backward()
    torch.optim.Adam(model.parameters(), lr=0.1, fused=True).step()


def load_another_row(model, **options):
    state = {name: x.clone() for name, x in model.state_dict().items()}
    state["weight"][3] = 1
    model.load_state_dict(state, **options)


def free_and_refill(model):
    values, storage = model.weight.flip(0), model.weight.untyped_storage()
    storage.resize_(0)
    storage.resize_(values.nbytes)
    model.weight.data.copy_(values)


WRITES = {
    "fused Adam": fused_step,
    "in place": lambda m: m.weight[3].fill_(1),
    "data": lambda m: m.weight.data[1:6].zero_(),
    "NumPy": lambda m: m.weight.detach().numpy()[1:6].fill(0),
    "DLPack": lambda m: from_dlpack(m.weight.detach())[1:6].zero_(),
    "address": lambda m: ctypes.memset(m.weight.data_ptr() + 256, 0, 1280),
    "state_dict": lambda m: m.state_dict()["weight"][1:6].zero_(),
    "load": load_another_row,
    "assign": lambda m: load_another_row(m, assign=True),
    "new data": lambda m: setattr(m.weight, "data", m.weight.flip(0)),
    "new strides": lambda m: setattr(m.weight, "data", m.weight.data.view(64, 48).t()),
    "new parameter": lambda m: setattr(m, "weight", nn.Parameter(m.weight.flip(1))),
    "swap": lambda m: torch.utils.swap_tensors(m.weight, nn.Parameter(m.weight.flip(1))),
    "storage": free_and_refill,
    "gs.add": lambda m: gs.add(m.weight, m.weight, out=m.weight.data),
    "gs.einsum's view": lambda m: gs.einsum("ij->ji", m.weight)[1:6].zero_(),
    "a View's array": lambda m: np.asarray(gs.conj(m.weight))[1:6].fill(0),
    "then a lazy clone": lambda m: (m.weight.data[1:6].zero_(), torch._lazy_clone(m.weight)),
    "bias": lambda m: m.bias.data.add_(1),
}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("write", WRITES)
@torch.no_grad()
def test_every_kind_of_write(write, precision, packs):
    plain, ours = twins(layer(), precision)
    ours(X)
    WRITES[write](plain), WRITES[write](ours)
    for _ in range(3):
        assert_rounds(plain, ours, X, precision)
    assert len(packs) == (0 if precision is None else 1 if write == "bias" else 2)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("write", ["in place", "data", "load", "then a lazy clone"])
@torch.inference_mode()
def test_weights_made_in_inference_mode(write, precision):
    plain, ours = twins(layer(), precision)
    weight = ours.weight
    for dtype in torch.float32, torch.float64:
        plain.to(dtype), ours.to(dtype)(X.to(dtype))
        WRITES[write](plain), WRITES[write](ours)
        assert_rounds(plain, ours, X.to(dtype), precision)
        plain.weight.add_(0.1), ours.weight.add_(0.1)
    assert convert(ours, precision=precision).weight is weight


EXPORTS = {
    "NumPy": lambda w: w.detach().numpy(),
    "DLPack": lambda w: np.from_dlpack(w.detach()),
    "DLPack, a slice": lambda w: from_dlpack(w.detach()[:9]),
    "a capsule": lambda w: from_dlpack(to_dlpack(w)),
    "a slice's capsule": lambda w: from_dlpack(to_dlpack(w[:9])),
}


@pytest.mark.parametrize("is_early", [True, False])
@pytest.mark.parametrize("is_frozen", [True, False])
@pytest.mark.parametrize("export", EXPORTS)
@torch.no_grad()
def test_an_exported_view_makes_it_live_while_the_view_lasts(export, is_frozen, is_early):
    plain, ours = layer(), layer().requires_grad_(not is_frozen)
    if not is_early:
        convert(ours, precision="int8")(X)
    view = EXPORTS[export](ours.weight)
    if is_early:
        convert(ours, precision="int8")
    ours(X)
    if isinstance(view, np.ndarray) and not view.flags.writeable:
        ctypes.memset(view.ctypes.data + 256, 0, 1280)
    else:
        view[1:6] = 0
    plain.weight[1:6] = 0
    assert_live(plain, ours, X, "exported view")
    del view
    assert_rounds(plain, ours, X, "int8")


@pytest.mark.parametrize("is_early", [True, False])
@torch.no_grad()
def test_memory_that_others_can_write(is_early):
    array = layer().weight.numpy().copy()
    plain, borrowing, shared = layer(), layer(), layer()
    for is_converting in (not is_early, None, is_early):
        if is_converting:
            convert(nn.ModuleList([borrowing, shared]), precision="int8")
        elif is_converting is None:
            borrowing.weight.data = torch.from_numpy(array)
            address = shared.share_memory().weight.data_ptr()
    borrowing(X), shared(X)
    plain.weight[1:6] = array[1:6] = 0
    ctypes.memset(address + 256, 0, 1280)
    assert_live(plain, borrowing, X, "PyTorch does not own")
    assert_live(plain, shared, X, "shared memory")


@pytest.mark.parametrize("hold", [lambda m: m.state_dict()["weight"], lambda m: m.weight[:9]])
def test_pytorchs_own_views_do_not_make_it_live(hold):
    plain, ours = layer(), layer()
    view, graph = hold(ours), ours(X.clone().requires_grad_())
    convert(ours, precision="int8")
    for row in 1, 2:
        assert_rounds(plain, ours, X, "int8")
        view.data[row] = plain.weight.data[row] = 0.5
    assert_rounds(plain, ours, X, "int8")
    assert graph.requires_grad


@linux_only
@torch.no_grad()
def test_weights_mapped_from_a_file_are_moved(tmp_path):
    plain, ours = layer(), nn.Sequential(layer(), layer())
    torch.save(plain.state_dict(), tmp_path / "weights")
    ours[0].load_state_dict(torch.load(tmp_path / "weights", mmap=True), assign=True)
    weight, ours[1].weight = ours[0].weight, nn.Parameter(ours[0].weight.data)
    convert(ours, precision="int8")
    assert ours[0].weight is weight
    for each in ours:
        assert_rounds(plain, each, X, "int8")
    weight.data[1:6] = plain.weight[1:6] = 0
    assert_rounds(plain, ours[1], X, "int8")


@pytest.mark.parametrize("tie", [lambda w: w, lambda w: nn.Parameter(w.data)])
@pytest.mark.parametrize("other", PRECISIONS)
@torch.no_grad()
def test_layers_that_share_a_storage(tie, other, packs):
    plain, first, second = layer(), layer(), layer()
    second.weight = tie(first.weight)
    convert(second, precision=other), convert(first, precision="int8")
    for row in range(2):
        for _ in range(3):
            assert_rounds(plain, first, X, "int8")
            assert_rounds(plain, second, X, other)
        first.weight.data[row] = plain.weight[row] = 0.5
    assert len(packs) == (4 if other else 2)


def test_reading_the_weights_packs_nothing(packs):
    ours = convert(layer(), precision="int8")
    for read in (
        lambda: ours(X).sum().backward(),
        lambda: nn.functional.embedding(torch.tensor([1]), ours.weight),
        lambda: gs.matmul(ours.weight.detach(), X.T),
        lambda: copy.deepcopy(ours),
        ours.state_dict,
        ours.__repr__,
    ):
        with torch.no_grad():
            ours(X)
        read()
    with torch.no_grad():
        ours(X)
    assert packs == ["int8"]


@pytest.mark.parametrize(
    "disturb",
    [lambda m: m.weight.data_ptr(), lambda m: setattr(m, "weight", nn.Parameter(m.weight.clone()))],
)
@torch.no_grad()
def test_false_alarms_do_not_pack_at_every_call(disturb, packs):
    plain, ours = twins(layer(), "int8")
    for _ in range(20):
        disturb(ours)
        assert_agree(ours(X), plain(X), "int8")
    assert len(packs) == 3 and "at every call" in repr(ours)
    ours(X)
    assert_rounds(plain, ours, X, "int8")


@pytest.mark.parametrize(
    "derive",
    [
        lambda m: prune.l1_unstructured(m, "weight", 0.5),
        parametrizations.weight_norm,
        parametrizations.spectral_norm,  # each reading takes a step of the power method
    ],
)
@torch.no_grad()
def test_weights_that_are_computed_at_each_call(derive, packs):
    pair = twins(layer(), "int8")
    for each in pair:
        torch.manual_seed(0)
        derive(each)
    for _ in range(3):
        assert_live(*pair, X, "")
    assert not packs


@pytest.mark.parametrize("write", ["in place", "data", "load"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_while_another_thread_packs(write, mode, monkeypatch):
    is_packed, is_written, packed = threading.Event(), threading.Event(), _rounded._packed

    def slowly(*args):
        result = packed(*args)
        is_packed.set()
        assert is_written.wait(60)
        return result

    with mode():
        plain, ours = twins(layer(), "int8")
        monkeypatch.setattr(_rounded, "_packed", slowly)
        monkeypatch.setattr(
            ours._gs_rounded, "forget", lambda: None
        )  # it would wait for the packing
        thread = threading.Thread(target=mode()(ours), args=(X,))
        thread.start()
        assert is_packed.wait(60)
        WRITES[write](plain), WRITES[write](ours)
        is_written.set()
        thread.join()
        assert_rounds(plain, ours, X, "int8")


@pytest.mark.parametrize("through", [lambda w: w, lambda w: w.data])
@torch.no_grad()
def test_a_write_that_began_before_the_packing(through):
    """As an operator in another thread does: take the address, write, and then count the write."""
    plain, ours = twins(layer(), "int8")
    target = through(ours.weight)
    address = target.data_ptr()
    ours(X)
    ctypes.memset(address + 256, 0, 1280)
    torch.autograd.graph.increment_version(target)
    plain.weight[1:6] = 0
    assert_rounds(plain, ours, X, "int8")


@torch.no_grad()
def test_a_view_that_is_exported_just_before_the_flag_is_set(monkeypatch):
    (plain, ours), views, put_on = twins(layer(), "int8"), [], _flag.put_on
    ours.weight.data_ptr()
    with monkeypatch.context() as patch:
        patch.setattr(_flag, "put_on", lambda x: views.append(x.numpy()) or put_on(x))
        ours(X)
    plain.weight[1:6] = views[0][1:6] = 0
    assert_live(plain, ours, X, "exported view")


@pytest.mark.slow
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("is_loaded", [True, False])
def test_writes_that_race_with_calls(mode, is_loaded):
    with mode():
        plain, ours = twins(nn.Linear(1024, 1024), "int8")
        x = torch.randn(2, 1024)
        for _ in range(20):
            plain.reset_parameters()
            ours.weight.data.neg_()
            thread = threading.Thread(target=mode()(ours), args=(x,))
            thread.start()
            if is_loaded:
                ours.load_state_dict(plain.state_dict())
            else:
                ours.weight.data.copy_(plain.weight), ours.bias.copy_(plain.bias)
            thread.join()
            assert_agree(ours(x), plain(x), "int8")


@pytest.mark.parametrize("precision", PRECISIONS[1:])
@pytest.mark.parametrize("scale", [float("nan"), float("inf"), 1e60, 1e-60])
@torch.no_grad()
def test_values_that_cannot_be_rounded(scale, precision):
    plain = nn.Linear(64, 48, bias=False).double()
    plain.weight.abs_().mul_(scale)
    ours, x = convert(copy.deepcopy(plain), precision=precision), X.double().abs()
    torch.testing.assert_close(ours(x), plain(x), rtol=1e-12, atol=0, equal_nan=True)
    assert "live weights: beyond" in repr(ours)


@torch.no_grad()
def test_sums_too_long_for_integers():
    assert_live(*twins(nn.Linear(70_000, 2), "int8"), torch.randn(70_000), "beyond")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_a_freed_parameter_is_refused(mode, name, precision):
    ours = convert(layer(), precision=precision)
    with mode():
        ours(X)
        getattr(ours, name).untyped_storage().resize_(0)
        with pytest.raises((ValueError, RuntimeError), match="storage"):
            ours(X)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@torch.no_grad()
def test_everything_can_still_be_resized(dtype, precision):
    ours, x = convert(layer().to(dtype), precision=precision), X.to(dtype, copy=True)
    for tensor in ours(x), x, ours.weight, ours.bias:
        tensor.untyped_storage().resize_(1 << 20)
        assert not tensor.zero_().any()


@torch.no_grad()
def test_a_weight_that_grew_in_place_works_from_the_next_call():
    plain, ours = twins(layer(), "int8")
    for each in plain, ours:
        each(X)
        each.weight.data.resize_(96, 64)
        each(X)
        each.weight[1:6] = 0
    assert_rounds(plain, ours, X, "int8")


@torch.no_grad()
def test_full_precision_takes_the_mark_away():
    ours = convert(convert(layer(), precision="int8")).requires_grad_(False)
    assert not ours.weight.resize_(96, 64).zero_().any()


@torch.no_grad()
def test_a_layer_keeps_no_old_storage_alive():
    ours = convert(layer(), precision="int8")
    ours(X)
    storage = weakref.ref(ours.weight.untyped_storage())
    ours.double()
    assert storage() is None


@torch.no_grad()
def test_a_saved_layer_holds_no_copy_and_rounds_again():
    plain, ours = twins(layer(), "int8")
    size = len(pickle.dumps(ours))
    ours(X)
    assert len(pickle.dumps(ours)) < size + 100
    torch.save(ours, file := io.BytesIO())
    file.seek(0)
    assert_rounds(plain, torch.load(file, weights_only=False), X, "int8")


@pytest.fixture
def company():
    thread = threading.Thread(target=(is_over := threading.Event()).wait)
    thread.start()
    yield
    is_over.set()
    thread.join()


@linux_only
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_beside_another_thread_the_flag_is_set_under_the_gil(mode, write, company, monkeypatch):
    plain, ours = twins(layer(), "int8")
    with torch.no_grad():
        ours(X)
        WRITES[write](plain), WRITES[write](ours)
    monkeypatch.delattr(torch, "_lazy_clone")  # it releases the GIL while the clone lives
    with mode():
        assert_rounds(plain, ours, X, "int8")
    address = torch._C._data_address(ours.weight)
    assert ours.weight.data_ptr() == address  # a clone that was still alive would force a copy


@torch.no_grad()
def test_a_storages_resize_that_was_kept_across_a_write():
    plain, ours = twins(layer(), "int8")
    resize = ours.weight.untyped_storage().resize_
    ours.weight.zero_()
    ours(X)
    resize(0), resize(plain.weight.nbytes)
    ours.weight.copy_(plain.weight)
    assert_rounds(plain, ours, X, "int8")


@pytest.mark.parametrize(("wrap", "most"), [(torch.clone, 1), (nn.Parameter, 3)])
@torch.no_grad()
def test_weights_that_take_turns_are_not_packed_at_every_call(wrap, most, packs):
    plain, ours = twins(layer(), "int8")
    other = {"weight": wrap(plain.weight.flip(0))}
    for _ in range(10):
        assert_agree(ours(X), plain(X), "int8")
        results = (torch.func.functional_call(each, other, X) for each in (ours, plain))
        assert_agree(*results, "int8")
    assert len(packs) == most
    ours(X)
    assert_rounds(plain, ours, X, "int8")

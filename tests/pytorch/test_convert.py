"""gemmsmith.torch.convert."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gemmsmith.torch import convert


@pytest.fixture
def pair():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(40, 70), nn.ReLU(), nn.Linear(70, 70, bias=False))
    return model, copy.deepcopy(model), torch.randn(2, 3, 40)


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [(None, 0, 1e-6), ("bfloat16", 1e-4, 5e-3), ("int8-weights", 1e-4, 1e-2), ("int8", 1e-4, 2e-2)],
)
def test_each_precision(pair, precision, least, most):
    model, ours, x = pair
    assert convert(ours, precision=precision) is ours
    assert_close(ours.state_dict(), model.state_dict(), rtol=0, atol=0)
    with torch.no_grad():
        assert least <= (ours(x) - model(x)).norm() / model(x).norm() <= most
        assert_close(ours(x)[1, 2], ours(x[1, 2]), rtol=0, atol=0 if precision else 1e-6)
        assert torch.equal(pickle.loads(pickle.dumps(ours))(x), ours(x))


def test_it_trains_and_then_infers(pair):
    model, ours, x = pair
    convert(ours, precision="int8")
    for each in model, ours:
        each(x).square().sum().backward()
        torch.optim.SGD(each.parameters(), 0.01).step()
    assert_close(ours.state_dict(), model.state_dict())
    with torch.no_grad():
        assert_close(convert(ours)(x), model(x))


def test_other_dtypes_autocast_and_vmap(pair):
    model, ours, x = pair
    convert(ours)
    with torch.no_grad():
        assert_close(torch.vmap(ours)(x), model(x))
        with torch.autocast("cpu"):
            assert_close(ours(x), model(x))
        for dtype in torch.float64, torch.bfloat16:
            assert_close(ours.to(dtype)(x.to(dtype)), model.to(dtype)(x.to(dtype)))


@pytest.mark.slow
def test_a_converted_model_compiles(pair):
    model, ours, x = pair
    with torch.no_grad():
        assert_close(torch.compile(convert(ours), fullgraph=True, backend="aot_eager")(x), model(x))
        graphs = []
        torch.compile(ours, backend=lambda graph, _: graphs.append(graph.code) or graph)(x)
        assert "gemmsmith" in graphs[0]


def test_refusals(monkeypatch):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.1"))
    with pytest.raises(RuntimeError, match=r"needs PyTorch 2\.10"):
        convert(nn.Linear(1, 1), precision="int8")
    with pytest.raises(ValueError, match="'int8-weights'"):
        convert(nn.Linear(1, 1), precision="int4")
    with pytest.raises(TypeError, match="dict"):
        convert({})


@pytest.mark.parametrize(
    ("layers", "is_head"),
    [
        (lambda: [nn.Embedding(300, 32), nn.Linear(32, 300)], True),
        (lambda: [nn.Embedding(20, 32), nn.Linear(32, 20)], True),
        (lambda: [nn.Linear(32, 9000)], True),
        (lambda: [nn.Linear(9000, 8), nn.Linear(32, 9000)], False),
        (lambda: [nn.Embedding(32, 32), nn.Linear(32, 32)], False),
        (lambda: [nn.Embedding(300, 32), nn.Embedding(2, 32), nn.Linear(32, 2)], False),
    ],
)
def test_a_layer_that_scores_a_vocabulary_is_not_rounded_to_int8(layers, is_head):
    last = convert(nn.ModuleList(layers()), precision="int8")[-1]
    assert last._gs_precision == ("bfloat16" if is_head else "int8")


def test_nor_is_one_that_is_tied_to_an_embedding():
    model = nn.Sequential(nn.Embedding(32, 32), nn.Linear(32, 32))
    model[1].weight = model[0].weight
    assert convert(model, precision="int8")[1]._gs_precision == "bfloat16"


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
@pytest.mark.parametrize("x", [torch.ones(39), torch.ones(()), torch.ones(40).double()], ids=str)
def test_bad_input_gets_pytorchs_error(pair, x, mode):
    with mode(), pytest.raises(RuntimeError):
        convert(pair[1], precision="int8")(x)


def test_a_layers_class_makes_new_layers():
    layer = type(convert(nn.Linear(1, 1)))(3, 2)
    with torch.no_grad():
        assert_close(layer(torch.ones(3)), layer.weight.sum(1) + layer.bias)


@pytest.mark.parametrize("is_early", [True, False])
@pytest.mark.parametrize("name", ["activation", "precision", "_forward", "_original", "_rounded"])
@torch.no_grad()
def test_a_layer_leaves_the_users_attributes_alone(pair, name, is_early):
    model, ours, x = pair
    if not is_early:
        convert(ours)
    setattr(ours[2], name, "relu")
    if is_early:
        convert(ours)
    for each in ours, pickle.loads(pickle.dumps(ours)):
        assert_close(each(x), model(x))
        assert getattr(each[2], name) == "relu"


def test_every_name_that_a_layer_gains_has_the_prefix():
    gained = set(dir(convert(nn.Linear(2, 2)))) - set(dir(nn.Linear(2, 2)))
    assert all(name.startswith(("_gs_", "__")) for name in gained)


@pytest.mark.parametrize("name", ["weight", "bias"])
@torch.no_grad()
def test_an_attribute_that_hides_a_parameter(pair, name):
    model, ours, x = pair
    for each in model, convert(ours):
        vars(each[0])[name] = getattr(each[0], name) + 1
    assert_close(ours(x), model(x), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_an_empty_result_has_pytorchs_strides(pair):
    model, ours, x = pair
    assert convert(ours)(x[:, :0]).stride() == model(x[:, :0]).stride()

"""gemmsmith.torch.convert."""

import copy
import pickle
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gemmsmith.torch import convert

SENTENCES = [
    "The ferry leaves the harbour at dawn.",
    "Knead the dough until it is smooth, then let it rise for an hour.",
    "Interest rates fell for the third month running.",
    "Why?",
]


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
        assert torch.equal(ours(x)[1, 2], ours(x[1, 2]))
        assert torch.equal(pickle.loads(pickle.dumps(ours))(x), ours(x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight[3, 5].fill_(9),
        lambda layer: layer.weight.data.mul_(2),
        lambda layer: setattr(layer.weight, "data", layer.weight.data.t()),
        lambda layer: setattr(layer, "weight", nn.Parameter(torch.eye(70))),
        lambda layer: layer.load_state_dict({"weight": torch.ones(70, 70)}),
    ],
)
def test_a_layer_notices_new_weights(pair, change, mode):
    model, _, x = pair
    with mode():
        ours = convert(copy.deepcopy(model))
        ours(x)
        change(model[2]), change(ours[2])
        assert_close(ours(x), model(x))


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


def test_refusals():
    with pytest.raises(ValueError, match="'int8-weights'"):
        convert(nn.Linear(1, 1), precision="int4")
    with pytest.raises(TypeError, match="dict"):
        convert({})


@pytest.mark.slow
def test_conv1d_and_tied_weights():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=99, n_embd=32, n_layer=1, n_head=2)
    model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.arange(5)[None]
    wanted = model(tokens).logits
    assert_close(convert(model)(tokens).logits, wanted)
    assert model.lm_head.weight is model.transformer.wte.weight
    assert model.transformer.h[0].mlp.c_fc.activation == "gelu"
    with torch.no_grad():
        assert_close(model(tokens).logits, wanted)


@pytest.mark.slow
def test_the_real_minilm():
    transformers = pytest.importorskip("transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")

    @torch.inference_mode()
    def embeddings():
        total = (model(**tokens)[0] * tokens.attention_mask[..., None]).sum(1)
        return nn.functional.normalize(total)

    wanted = embeddings()
    convert(model)
    assert_close(embeddings(), wanted, rtol=0, atol=1e-5)
    for precision in "bfloat16", "int8-weights", "int8":
        convert(model, precision=precision)
        assert not torch.allclose(embeddings(), wanted, atol=1e-5)
        assert (embeddings() * wanted).sum(1).min() >= 0.99


@pytest.mark.slow
def test_the_semantic_search():
    pytest.importorskip("transformers")
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "semantic_search.py")
    found = example["search"](["fixing a flat bicycle", "baking bread"], example["PASSAGES"])
    assert [best[0][1] for best in found] == [example["PASSAGES"][i] for i in (2, 0)]

"""Models from the package transformers, and the tools that are used on them."""

import copy
import pickle
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from twins import PRECISIONS, assert_agree, error, twins

from gemmsmith import _runtime
from gemmsmith.torch import convert

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

TOKENS = torch.arange(3, 13)[None]
SENTENCES = [
    "The ferry leaves the harbour at dawn.",
    "Knead the dough until it is smooth, then let it rise for an hour.",
    "Interest rates fell for the third month running.",
    "Why?",
]
PASSAGES = [
    "Matrix multiplication is a basic operation in linear algebra. It is used in physics, "
    "economics and computer science, and much work has gone into making it fast. Modern processors "
    "can perform billions of such operations every second.",
    "The company said on Tuesday that its profits had fallen by ten percent, and that it would "
    "close two factories next year.",
]
# The path of a feed-forward block, and the names of its layer and activation.
BLOCKS = {
    "bert": ("encoder.layer.0.intermediate", "dense", "intermediate_act_fn"),
    "roberta": ("encoder.layer.0.intermediate", "dense", "intermediate_act_fn"),
    "mpnet": ("encoder.layer.0.intermediate", "dense", "intermediate_act_fn"),
    "gpt2": ("h.0.mlp", "c_fc", "act"),
}
both = pytest.mark.parametrize("kind", ["bert", "gpt2"])


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def fused(monkeypatch):
    """The activations that products have applied."""
    seen, gemm = [], _runtime.gemm

    def spy(*args, **kwargs):
        seen.extend(filter(None, [kwargs.get("activation")]))
        return gemm(*args, **kwargs)

    monkeypatch.setattr(_runtime, "gemm", spy)
    return seen


def tiny(kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=99, intermediate_size=64, initializer_range=0.2, **sizes
    )
    return transformers.AutoModel.from_config(config).eval()


def assert_same_output(plain, ours, precision=None):
    assert_agree(ours(TOKENS)[0], plain(TOKENS)[0], precision)


@pytest.mark.parametrize("kind", BLOCKS)
def test_the_gelu_is_fused_and_stays_in_its_place(kind, fused):
    plain, ours = twins(tiny(kind), None)
    assert_same_output(plain, pickle.loads(pickle.dumps(ours)))
    assert fused == ["gelu" if kind == "gpt2" else "gelu_erf"]
    path, layer, _ = BLOCKS[kind]
    x = torch.randn(3, 32)
    for name in path, f"{path}.{layer}":
        assert_close(ours.get_submodule(name)(x), plain.get_submodule(name)(x))
    assert [type(x).__name__ for x in ours.modules()] == [type(x).__name__ for x in plain.modules()]
    with torch.enable_grad():
        assert_same_output(plain, ours)


def halved(_module, _inputs, output):
    return output / 2


def wrap_forward(module):
    forward = module.forward
    module.forward = lambda x: forward(x) / 2


MEDDLING = {
    "hook": lambda block, name: getattr(block, name).register_forward_hook(halved),
    "pre-hook": lambda block, name: getattr(block, name).register_forward_pre_hook(
        lambda _, inputs: inputs[0] / 2
    ),
    "forward": lambda block, name: wrap_forward(getattr(block, name)),
    "wrapper": lambda block, name: setattr(
        block, name, nn.Sequential(getattr(block, name), nn.Softsign())
    ),
}


@both
@pytest.mark.parametrize("part", [1, 2])
@pytest.mark.parametrize("meddling", MEDDLING)
def test_whatever_comes_between_them_later_is_obeyed(meddling, part, kind):
    pair = twins(tiny(kind), None)
    for model in pair:
        MEDDLING[meddling](model.get_submodule(BLOCKS[kind][0]), BLOCKS[kind][part])
    assert_same_output(*pair)


@both
def test_a_replaced_layer_a_global_hook_and_a_patched_block(kind, monkeypatch):
    (plain, ours), (path, name, _) = twins(tiny(kind), None), BLOCKS[kind]
    layer = plain.get_submodule(f"{path}.{name}")

    def hook(module, inputs, output):
        return output / 2 if type(module).__name__ == type(layer).__name__ else None

    with nn.modules.module.register_module_forward_hook(hook):
        assert_same_output(plain, ours)
    block = type(plain.get_submodule(path))
    with monkeypatch.context() as patch:
        patch.setattr(block, "forward", lambda self, x, forward=block.forward: forward(self, x) / 2)
        assert_same_output(plain, ours)
    setattr(ours.get_submodule(path), name, copy.deepcopy(layer))
    assert_same_output(plain, ours)


@both
def test_a_block_scripts(kind):
    plain, ours = (x.get_submodule(BLOCKS[kind][0]) for x in twins(tiny(kind), "int8"))
    x = torch.randn(3, 32)
    assert_close(torch.jit.script(ours)(x), plain(x))


@both
def test_a_model_compiles_whole(kind):
    plain, ours = twins(tiny(kind), "int8")
    assert_same_output(plain, torch.compile(ours, fullgraph=True, backend="aot_eager"))


@both
@pytest.mark.parametrize("precision", [None, "int8"])
@pytest.mark.parametrize("start", ["pissa", False])
def test_an_adapter_is_added_and_merged(start, precision, kind):
    peft = pytest.importorskip("peft")
    pair, (path, name, _) = [], BLOCKS[kind]
    for model in twins(tiny(kind), precision):
        model(TOKENS)
        torch.manual_seed(0)
        config = peft.LoraConfig(
            target_modules=[f"{path}.{name}"],
            init_lora_weights=start,
            fan_in_fan_out=kind == "gpt2",
        )
        pair.append(peft.get_peft_model(model, config).eval())
    assert_same_output(*pair, precision)
    assert_same_output(*(x.merge_and_unload() for x in pair), precision)


@both
@pytest.mark.parametrize("precision", [None, "int8"])
@pytest.mark.parametrize("is_converted_first", [True, False])
@pytest.mark.parametrize("place", ["memory", "disk"])
def test_offloading(place, is_converted_first, precision, kind, tmp_path, monkeypatch):
    accelerate = pytest.importorskip("accelerate")
    plain, ours = tiny(kind), tiny(kind)
    if is_converted_first:
        convert(ours, precision=precision)
    if place == "disk":
        accelerate.disk_offload(ours, tmp_path, torch.device("cpu"))
    else:
        accelerate.cpu_offload(ours, torch.device("cpu"))
    if not is_converted_first:
        convert(ours, precision=precision)
    calls, gemm = [], _runtime.gemm
    monkeypatch.setattr(_runtime, "gemm", lambda *x, **y: calls.append(0) or gemm(*x, **y))
    for _ in range(5):
        assert_same_output(plain, ours, precision)
    assert len(calls) == 5 * sum(hasattr(x, "_gs_precision") for x in ours.modules())


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_saved_model_with_tied_weights(precision, tmp_path):
    config = transformers.GPT2Config(vocab_size=99, n_embd=32, n_layer=1, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    with torch.enable_grad():
        wanted = model(TOKENS).logits  # its graph holds the weights
    convert(model, precision=precision)
    assert model.lm_head.weight is model.transformer.wte.weight
    assert_agree(model(TOKENS).logits, wanted, precision)
    assert precision is None or error(model(TOKENS).logits, wanted) > 1e-4
    assert "live" not in repr(model) and f"nx=32, precision={precision!r}" in repr(model)


def test_the_real_language_model_keeps_its_perplexity():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def perplexities():
        texts = (tokenizer(x, return_tensors="pt").input_ids for x in PASSAGES)
        return torch.stack([model(x, labels=x).loss.exp() for x in texts])

    wanted = perplexities()
    convert(model, precision="int8")
    assert_close(perplexities(), wanted, rtol=0.05, atol=0)
    assert repr(model.transformer).count("precision='int8'") and "live" not in repr(model)


def test_the_real_minilm():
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


def test_the_semantic_search():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "semantic_search.py")
    found = example["search"](["fixing a flat bicycle", "baking bread"], example["PASSAGES"])
    assert [best[0][1] for best in found] == [example["PASSAGES"][i] for i in (2, 0)]

"""`write`: a release pickles converted models and their outputs. `check`: this tree opens them."""

import copy
import pickle
import sys
from pathlib import Path

import calls  # noqa: F401 (checks which gemmsmith this is)
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from gemmsmith.torch import convert

FILE = Path("models.pickle")
TOKENS = torch.arange(3, 13)[None]


def plain_models():
    torch.manual_seed(0)
    yield nn.Sequential(nn.Embedding(20, 32), nn.Linear(32, 70), nn.GELU(), nn.Linear(70, 8))
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    for kind in "bert", "roberta", "mpnet", "gpt2":
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=99, intermediate_size=64, initializer_range=0.2, **sizes
        )
        auto = transformers.AutoModelForCausalLM if kind == "gpt2" else transformers.AutoModel
        yield auto.from_config(config).eval()


def outputs(model):
    """With gradients, and without."""
    recorded = model(TOKENS)[0].detach()
    with torch.no_grad():
        return recorded, model(TOKENS)[0]


def write():
    saved = []
    for plain in plain_models():
        for precision in None, "bfloat16", "int8-weights", "int8":
            model = convert(copy.deepcopy(plain), precision=precision)
            saved.append((plain, model, outputs(model)))
    FILE.write_bytes(pickle.dumps(saved))


def names(model):
    return [(name, type(x).__name__) for name, x in model.named_modules()]


def check():
    saved = pickle.loads(FILE.read_bytes())
    for plain, model, wanted in saved:
        for each in model, pickle.loads(pickle.dumps(model)):
            assert_close(outputs(each), wanted)
        convert(model)
        assert names(model) == names(plain) and "activation=" not in repr(model)
        assert_close(outputs(model), outputs(plain))
    print(f"{len(saved)} converted models load, and give the outputs that they gave")


{"write": write, "check": check}[sys.argv[2]]()

"""Prints how each precision of gemmsmith.torch.convert changes a language model's perplexity.

Needs torch and transformers. The passages are prose from the reference that comes with Python.
Each cell is the range, over the passages, of the perplexity over float32's.
"""

import platform
from pydoc_data.topics import topics
from typing import Any

import harness
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

from gemmsmith._tools.terminal import track
from gemmsmith.torch import convert

COUNT = 16
MODELS = ["distilbert/distilgpt2", "openai-community/gpt2"]
PRECISIONS = "bfloat16", "int8", "int8-weights"


def passages() -> list[str]:
    paragraphs = (" ".join(x.split()) for text in topics.values() for x in text.split("\n\n"))
    prose = sorted({x for x in paragraphs if 250 < len(x) < 400 and not {'"', "="} & set(x)})
    return prose[:: len(prose) // COUNT][:COUNT]


@torch.inference_mode()
def perplexities(model: Any, texts: list[torch.Tensor]) -> torch.Tensor:
    return torch.stack([model(x, labels=x).loss.exp() for x in texts])


def pretrained(name: str) -> tuple[Any, list[torch.Tensor]]:
    """The model, and the passages in its tokens."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(name)
    return model, [tokenizer(x, return_tensors="pt").input_ids for x in passages()]


def tiny() -> tuple[Any, list[torch.Tensor]]:
    """Random weights, and a token for each byte."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 256, "n_embd": 64, "n_head": 2, "n_layer": 1}
    model = AutoModelForCausalLM.from_config(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes))
    return model.eval(), [torch.tensor([list(passages()[0].encode()[:16])])]


def column(name: str, model: Any, texts: list[torch.Tensor]) -> list[str]:
    plain = perplexities(model, texts)
    ratios = (
        perplexities(convert(model, precision=precision), texts) / plain
        for precision in track(PRECISIONS, lambda precision: f"{name}: {precision}")
    )
    return [f"{x.min():.2f} to {x.max():.2f}" for x in ratios]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(MODELS)}")
    args = parser.parse_args()
    names = ["tiny"] if args.tiny else args.models or MODELS
    columns = [column(name, *(tiny() if args.tiny else pretrained(name))) for name in names]
    versions = harness.versions("torch", "transformers") | {"Python": platform.python_version()}
    rows = zip(PRECISIONS, *columns, strict=True)
    harness.show([torch.get_num_threads()], versions, ("precision", *names), rows)


if __name__ == "__main__":
    main()

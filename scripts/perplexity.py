"""Prints how each precision of gemmsmith.torch.convert changes a language model's perplexity.

Needs torch and transformers. The passages are prose from the reference that comes with Python.
"""

import argparse
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from gemmsmith.torch import convert

COUNT = 16


def passages() -> list[str]:
    paragraphs = (" ".join(x.split()) for text in topics.values() for x in text.split("\n\n"))
    prose = sorted({x for x in paragraphs if 250 < len(x) < 400 and not {'"', "="} & set(x)})
    return prose[:: len(prose) // COUNT][:COUNT]


@torch.inference_mode()
def perplexities(model: Any, texts: list[torch.Tensor]) -> torch.Tensor:
    return torch.stack([model(x, labels=x).loss.exp() for x in texts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    name = parser.parse_args().model
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(name)
    texts = [tokenizer(x, return_tensors="pt").input_ids for x in passages()]
    plain = perplexities(model, texts)
    for precision in "bfloat16", "int8-weights", "int8":
        ratios = perplexities(convert(model, precision=precision), texts) / plain
        print(f"{precision}: {ratios.min():.2f} to {ratios.max():.2f} of float32's")


if __name__ == "__main__":
    main()

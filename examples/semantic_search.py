"""Finds the passages that best answer a question: an int8 encoder, then an exact search.

Needs torch and transformers. The model is downloaded on first use.
"""

import sys

import torch
from transformers import AutoModel, AutoTokenizer

import gemmsmith as gs
from gemmsmith.torch import convert

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PASSAGES = [
    "Let the dough rise in a warm place until it has doubled.",
    "The night train to Vienna leaves from platform nine.",
    "Patch the inner tube, then pump the tyre up again.",
    "The central bank left interest rates unchanged.",
    "Tomato plants need six hours of sun and regular watering.",
]


def search(questions: list[str], passages: list[str], k: int = 2) -> list[list[tuple[float, str]]]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = convert(AutoModel.from_pretrained(MODEL).eval(), precision="int8")

    @torch.inference_mode()
    def embedded(texts: list[str]) -> torch.Tensor:
        tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)

    scores, indices = gs.nearest(embedded(questions), embedded(passages), k, metric="cosine")
    return [
        [(score, passages[index]) for score, index in zip(*row, strict=True)]
        for row in zip(scores.tolist(), indices.tolist(), strict=True)
    ]


if __name__ == "__main__":
    question = " ".join(sys.argv[1:]) or "How do I mend a puncture on my bike?"
    for score, passage in search([question], PASSAGES)[0]:
        print(f"{score:.2f}  {passage}")

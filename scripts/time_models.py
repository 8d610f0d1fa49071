"""Times all-MiniLM-L6-v2 in eager PyTorch, in onnxruntime and after gemmsmith.torch.convert.

Needs torch, transformers and onnxruntime. The models are downloaded on first use.
"""

import argparse
import copy
import functools
import statistics
import time
import timeit
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from rich.console import Console
from rich.table import Table
from transformers import AutoModel

from gemmsmith.torch import convert

SHAPES = (1, 16), (32, 48)  # sentences by tokens
WARM_UP_SECONDS, ROUND_SECONDS = 1.0, 0.2
SETTLE_SECONDS = 0.2  # for the last contestant's threads to stop spinning

Encoder = Callable[[torch.Tensor], Any]


def in_onnxruntime(file: str, threads: int) -> Encoder:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def encode(tokens: torch.Tensor) -> Any:
        ids = tokens.numpy()
        rest = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, {"input_ids": ids, **rest})

    return encode


def contestants(threads: int) -> dict[str, Encoder]:
    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    return {
        "PyTorch": model,
        "onnxruntime": in_onnxruntime("model.onnx", threads),
        "gemmsmith": convert(copy.deepcopy(model)),
        "PyTorch int8": torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}),
        "onnxruntime int8": in_onnxruntime("model_quantized.onnx", threads),
        "gemmsmith int8": convert(copy.deepcopy(model), precision="int8"),
    }


def best_seconds(run: Callable[[], Any], budget: float) -> float:
    time.sleep(SETTLE_SECONDS)
    end, best = time.perf_counter() + budget, timeit.timeit(run, number=1)
    while time.perf_counter() < end:
        best = min(best, timeit.timeit(run, number=1))
    return best


@torch.inference_mode()
def column(encoders: dict[str, Encoder], shape: tuple[int, int], rounds: int) -> list[str]:
    """Contestants take turns. Each gets the median of its rounds' best times, and its error."""
    tokens = torch.randint(2000, 6000, shape, generator=torch.Generator().manual_seed(0))
    runs = [functools.partial(encode, tokens) for encode in encoders.values()]
    results = [np.asarray(run()[0]) for run in runs]
    errors = [np.linalg.norm(x - results[0]) / np.linalg.norm(results[0]) for x in results]
    budgets = [WARM_UP_SECONDS] + [ROUND_SECONDS] * rounds
    _, *timed = ([best_seconds(run, budget) for run in runs] for budget in budgets)
    medians = map(statistics.median, zip(*timed, strict=True))
    return [f"{x * 1e3:.2f} ms, error {e:.0e}" for x, e in zip(medians, errors, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    warnings.simplefilter("ignore")  # PyTorch's own int8 is deprecated
    torch.set_num_threads(args.threads)
    encoders = contestants(args.threads)
    table = Table("", *(f"{sentences} x {tokens} tokens" for sentences, tokens in SHAPES))
    for row in zip(encoders, *(column(encoders, x, args.rounds) for x in SHAPES), strict=True):
        table.add_row(*row)
    Console().print(table)


if __name__ == "__main__":
    main()

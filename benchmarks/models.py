"""Times all-MiniLM-L6-v2 in eager PyTorch, in onnxruntime and after gemmsmith.torch.convert.

Needs torch, transformers and onnxruntime. The models are downloaded on first use.
"""

import argparse
import copy
import functools
import statistics
import warnings
from collections.abc import Callable
from typing import Any

import harness
import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel

from gemmsmith._tools.terminal import duration, track
from gemmsmith.torch import convert

SHAPES = (1, 16), (32, 48)  # sentences by tokens
TINY_SHAPES = (1, 4), (2, 8)
WARM_UP_SECONDS, ROUND_SECONDS = 1.0, 0.2
MAX_ERRORS = {"onnxruntime": 1e-4, "gemmsmith": 1e-4, "gemmsmith int8": 0.25}  # relative, in norm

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


@torch.inference_mode()
def measured(
    encoders: dict[str, Encoder], shape: tuple[int, int], args: argparse.Namespace
) -> tuple[list[float], list[float]]:
    """Each contestant's median over the rounds of its best time, and each one's error."""
    tokens = torch.randint(2000, 6000, shape, generator=torch.Generator().manual_seed(0))
    runs = [functools.partial(encode, tokens) for encode in encoders.values()]
    results = [np.asarray(run()[0]) for run in runs]
    errors = [np.linalg.norm(x - results[0]) / np.linalg.norm(results[0]) for x in results]
    for name, error in zip(encoders, errors, strict=True):
        harness.require(error <= MAX_ERRORS.get(name, np.inf), name)
    for run in [] if args.tiny else runs:
        harness.timer(run, WARM_UP_SECONDS)()
    timers = [harness.timer(run, 0 if args.tiny else ROUND_SECONDS) for run in runs]
    return [statistics.median(x) for x in harness.take_turns(timers, args)], errors


def main() -> None:
    args = harness.parser(__doc__, rounds=9).parse_args()
    warnings.simplefilter("ignore")  # PyTorch's own int8 is deprecated
    shapes = TINY_SHAPES if args.tiny else SHAPES
    labels = {shape: f"{shape[0]} x {shape[1]} tokens" for shape in shapes}
    results = []
    for threads in args.threads:
        with harness.limited_to(threads):
            encoders = contestants(threads)
            results += [measured(encoders, x, args) for x in track(shapes, labels.__getitem__)]
    rows = [
        (
            name,
            *(duration(times[index]) for times, _ in results),
            f"{max(errors[index] for _, errors in results):.0e}" if index else "",
        )
        for index, name in enumerate(encoders)
    ]
    columns = "model", *harness.by_threads(list(labels.values()), args.threads), "largest error"
    versions = harness.versions("torch", "transformers", "onnxruntime")
    harness.show(args.threads, versions, columns, rows)


if __name__ == "__main__":
    main()

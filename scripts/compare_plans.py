"""Checks that a refactor has changed no plan and no generated code.

    python scripts/compare_plans.py OLD_CHECKOUT NEW_CHECKOUT [--threads 1,2] [--match TEXT]

Each checkout needs its extension built in place (`python setup.py build_ext --inplace`). A few
hundred problems are planned in each, for a first call and with sizes compiled in. Nothing is
compiled or run. The exit status is 1 if anything differs.

It relies on three private names alone, wherever they live: `load` or `address_of`, `Builder` and
`_runtime.Program`.
"""

import argparse
import contextlib
import functools
import hashlib
import importlib
import itertools
import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

Problem = tuple[str, str, tuple[Any, ...], dict[str, Any]]  # kernel family, function, arguments
Records = dict[str, dict[str, Any]]

# What a program does, as opposed to how it is labelled.
FIELDS = "words", "steps", "rounds", "threads", "private_bytes", "shared_bytes", "in_place"
DTYPES = ["f8", "f4"] * 3 + ["c16", "c8", "f2", "i1", "i4", "i8", "?"]
SSA_NAME = re.compile(r"%(?:v|phi|stack|b)\d+")


def hollow(shape: tuple[int, ...], dtype: str, order: str = "N") -> np.ndarray:
    """An array without memory: row-major (N), transposed (T) or of every other element (S)."""
    if order == "T" and len(shape) > 1:
        return hollow((*shape[:-2], shape[-1], shape[-2]), dtype).mT
    one = np.zeros(1, dtype)
    steps = np.cumprod([one.itemsize * (1 + (order == "S")), *shape[:0:-1]])[::-1]
    return as_strided(one, shape, steps.tolist())


def problems(gs: Any) -> Iterator[Problem]:
    rng = np.random.default_rng(0)

    def size(most: int) -> int:
        exact = max(1, int(most ** rng.random()))
        return 1 << exact.bit_length() - 1 if rng.random() < 0.25 else exact

    for index in range(360):
        family = gs.kernels()[0 if index % 3 else rng.integers(len(gs.kernels()))]
        dtype, (x, y, z) = str(rng.choice(DTYPES)), rng.choice(list("NNNTTS"), 3)
        limits = [(3000,) * 3, (40, 40, 10**6), (10**6, 40, 40), (16, 5000, 5000)][index % 4]
        stack = (size(10**5),) if index % 7 == 0 else ()
        m, n, k = (size(32 if stack else most) for most in limits)
        a, b = hollow((*stack, m, k), dtype, x), hollow((*stack, k, n), dtype, y)
        out = hollow((*stack, m, n), dtype, z)
        match index % 11:
            case 0 | 1:
                m, n = size(5000), size(5000)
                terms = hollow((m, n), dtype, x), hollow((m, n), dtype, y)
                yield family, "add", terms, {"out": hollow((m, n), dtype, z)}
            case 2:
                weights = hollow((k,), b.real.dtype) if index % 2 else None
                yield family, "gram", (b,), {"weights": weights}
            case 3 if np.dtype(dtype).kind == "f":
                extras = {"alpha": 2, "c": out, "bias": hollow((n,), dtype), "activation": "relu"}
                yield family, "gemm", (a, b), extras | ({"out": out} if index % 2 else {})
            case 4 if not stack and k * n < 10**6:
                yield family, "matmul", (a, gs.pack(np.zeros((k, n), dtype))), {}
            case _:
                yield family, "matmul", (a, b), {"out": out} if index % 2 else {}


def digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], "big")


def fingerprint(ir: str) -> int:
    """Of LLVM IR, leaving out dead code, names, and the order of values that do not interact."""
    meanings: dict[str, str] = {}
    effects, phis = [], []

    def resolved(text: str) -> str:
        return SSA_NAME.sub(lambda name: meanings.get(name[0], "label"), text)

    for line in ir.splitlines():
        name, _, instruction = line.partition(" = ")
        if not SSA_NAME.fullmatch(name):
            effects.append(resolved(re.sub(r"^b\d+:", "label:", line)))
        elif instruction.startswith(("phi", "alloca")):
            meanings[name] = f"merge{len(phis)}"
            phis.append(instruction)
        else:
            # A load's value depends on the stores before it.
            moment = len(effects) if "load" in instruction else ""
            meanings[name] = str(digest(f"{resolved(instruction)}{moment}"))
    return digest("\n".join([*effects, *map(resolved, phis)]))


class Planned(BaseException):
    """Ends a call as soon as it has a program."""


def intercept(gs: Any) -> None:
    """From now on a kernel's address is its fingerprint, and building a program raises it."""
    for module in pkgutil.walk_packages(gs.__path__, "gemmsmith."):
        if module.name.startswith("gemmsmith._cpu") and not module.name.endswith(".windows"):
            importlib.import_module(module.name)
    modules = [x for name, x in sys.modules.items() if name.startswith("gemmsmith._cpu")]
    builder = next(x.Builder for x in modules if hasattr(x, "Builder"))

    @functools.lru_cache(maxsize=None, typed=True)
    def address_of(kernel: Any) -> int:
        code = builder()
        kernel.generate(code)
        return fingerprint(code.finish("kernel"))

    def program(**fields: Any) -> None:
        raise Planned({name: fields[name] for name in FIELDS})

    for module in modules:
        if module.__name__.endswith(".assembly") and hasattr(module, "load"):
            module.load, module.loader.address_of = lambda x: str(address_of(x)), int
            break
    else:
        for module in modules:
            if hasattr(module, "address_of"):
                module.address_of = address_of
    gs._runtime.Program = program


def described(x: Any) -> str:
    if isinstance(x, np.ndarray):
        return f"{x.dtype}{list(x.shape)}/{list(x.strides)}".replace(" ", "")
    return "packed" if hasattr(x, "shape") else str(x)


def record(thread_counts: list[int], match: str) -> Records:
    import gemmsmith as gs

    chosen = list(problems(gs))
    intercept(gs)
    records = {}
    for (family, name, args, kwargs), threads in itertools.product(chosen, thread_counts):
        words = [*map(described, args), *(f"{key}={described(x)}" for key, x in kwargs.items())]
        function = getattr(gs, name)
        ways: dict[str, Callable[..., Any]] = {
            "first": function,
            "hot": functools.partial(gs.plan, function),
        }
        for way, run in ways.items():
            label = f"{family} threads={threads} {way} {name} {' '.join(words)}"
            if match in label:
                try:
                    with gs.Context(), gs.options(threads=threads, kernel=family):
                        run(*args, **kwargs)
                except Planned as planned:
                    records[label] = planned.args[0]
    return records


def recorded_in(checkout: Path) -> Records:
    with tempfile.TemporaryDirectory() as empty:  # so that no tuning file applies
        variables = os.environ | {"PYTHONPATH": str(checkout / "src"), "XDG_DATA_HOME": empty}
        command = [sys.executable, __file__, *sys.argv[1:], "--record"]
        run = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True)
    records: Records = json.loads(run.stdout)
    return records


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkouts", nargs=2, type=Path, metavar="CHECKOUT")
    parser.add_argument("--threads", default="1,2", help="thread counts, with commas between")
    parser.add_argument("--match", default="", help="only problems whose line contains this")
    parser.add_argument("--record", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.record:
        print(json.dumps(record([int(x) for x in args.threads.split(",")], args.match)))
        return 0
    for checkout in args.checkouts:
        if not any(x.suffix != ".pyi" for x in checkout.glob("src/gemmsmith/_runtime.*")):
            parser.error(f"{checkout} has no gemmsmith with its extension built in place")
    old, new = map(recorded_in, args.checkouts)
    changed = [label for label in old | new if old.get(label) != new.get(label)]
    with contextlib.suppress(BrokenPipeError):
        for label in changed:
            before, after = old.get(label, {}), new.get(label, {})
            print(f"{label}: {', '.join(x for x in FIELDS if before.get(x) != after.get(x))}")
        print(f"{len(changed)} of {len(old | new)} plans differ")
    return int(bool(changed) or not old)


if __name__ == "__main__":
    sys.exit(main())

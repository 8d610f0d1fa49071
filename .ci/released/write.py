"""Run by a release, which writes each kind of file that it can."""

import importlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

from calls import Call, whole, wrapped

import gemmsmith as gs

release = importlib.import_module(f"release_{sys.argv[2]}")

# Between them, these are offered every kind of choice. The cheapest come first.
CALLS = [
    Call("add", "float64", "NN", [(300, 300), (300, 300)]),
    Call("add", "float64", "TN", [(300, 300), (300, 300)]),
    Call("add", "float64", "NN", [(9000, 3), (3,)]),
    Call("add", "float64", "TN", [(2100, 2100), (2100, 2100)]),
    Call("matmul", "float32", "NN", [(300, 3, 5), (300, 5, 4)]),
    Call("matmul", "float32", "FF", [(3000, 3, 5), (3000, 5, 4)]),
    Call("matmul", "float64", "TN", [(5, 9000), (9000, 7)]),
    Call("matmul", "float64", "NT", [(5, 9000), (9000, 7)]),
    # With 16 vector registers, few_rows is offered only for rows of 4 KiB or more.
    Call("matmul", "float32", "NN", [(3, 900), (900, 1100)]),
    Call("matmul", "float32", "TT", [(1100, 900), (900, 3)]),
    Call("matmul", "float32", "TN", [(37, 9000), (9000, 70)]),
    Call("matmul", "float32", "NP", [(300, 600), (600, 300)]),
    Call("matmul", "int8", "NP", [(300, 600), (600, 300)]),
    Call("matmul", "int16", "NN", [(300, 600), (600, 300)]),
    Call("matmul", "int16", "NN", [(30, 9000), (9000, 40)]),
    Call("matmul", "int64", "NN", [(300, 600), (600, 300)]),
    Call("matmul", "float64", "NN", [(301, 1100), (1100, 299)]),
]
ALGORITHMS = {"direct", "blocked", "dots", "few_rows", "split_k", "across_stack", "bounded", "sum"}
PROGRAM = """
import numpy as np
a, z = np.ones((300, 200), np.float32), np.ones((5, 40, 40), complex)
a @ a[:200], a.T @ a, a @ a[0], z @ z[0].T
"""


def kinds_of(choice):
    """Each part of its variant, and each combination of the parts that change its layout."""
    marks = choice.variant.split(", ")
    traits = [mark for mark in marks if mark in ("turned", "transposed", "grouped", "repacked")]
    return {(choice.algorithm, mark) for mark in marks} | {(choice.algorithm, *traits)}


def longer(call, extra):
    """A key holds one choice, so each choice needs sizes of its own."""
    if call.subscripts:
        terms = zip(call.subscripts.split("->")[0].split(","), call.shapes, strict=True)
        shapes = [[n + extra * (x == "i") for x, n in zip(*term, strict=True)] for term in terms]
        return call._replace(shapes=shapes)
    if call.function == "matmul" and len(call.shapes[0]) == 2:
        (m, k), (_, n) = call.shapes
        return call._replace(shapes=[(m, k + extra), (k + extra, n)])
    return call._replace(shapes=[(x[0] + extra, *x[1:]) if x[1:] else x for x in call.shapes])


def tuned_in_every_way(calls):
    """By key, a call and its choice. Between them they have each kind of choice on offer."""
    covered, wanted, tuned = set(), set(), {}
    for base in calls:
        wanted.update(*map(kinds_of, release.offered(base)[1]))
        for extra in range(100):
            key, choices = release.offered(call := longer(base, extra))
            if not (new := [x for x in choices if kinds_of(x) - covered]):
                break
            if key not in tuned:
                choice = max(new, key=lambda x: len(kinds_of(x) - covered))
                covered |= kinds_of(choice)
                tuned[key] = call, choice
    assert wanted <= covered, wanted - covered
    return tuned


def write_tuning_file():
    tuned = tuned_in_every_way(CALLS)
    for call in release.CALLS:
        key, choices = release.offered(call)
        tuned[key] = call, choices[-1]
    tuned |= tuned_in_every_way(release.CONTRACTIONS)
    for key, (_, choice) in tuned.items():
        release.record(key, choice)
    missing = ALGORITHMS - {choice.algorithm for _, choice in tuned.values()}
    assert not missing, f"on this CPU, none of the calls is offered {missing}"
    Path("tuned.json").write_text(json.dumps(list(tuned.values())))
    return tuned.values()


def warm_the_kernel_cache(tuned):
    for call in {choice.algorithm: call for call, choice in tuned}.values():
        call.run()
    for operand, plain in wrapped():
        gs.matmul(whole((40, len(plain)), plain.dtype), operand)


warm_the_kernel_cache(write_tuning_file())
Path("operands.pickle").write_bytes(pickle.dumps([operand for operand, _ in wrapped()]))
Path("program.py").write_text(PROGRAM)
command = [sys.executable, "-m", "gemmsmith", "run", "--save-shapes", "shapes.txt", "program.py"]
subprocess.run(command, check=True)
release.write_more_shapes()

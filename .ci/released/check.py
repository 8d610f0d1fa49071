"""Opens what the release wrote. Only public names are used, so that private ones may change."""

import json
import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from calls import Call, whole, wrapped

import gemmsmith as gs


def is_tuned(plan):
    return "tuning" in str(plan).lower()


def check_tuning_file():
    assert not is_tuned(gs.plan(gs.matmul, *np.ones((2, 333, 333))))
    tuned, lost = json.loads(Path("tuned.json").read_text()), []
    for fields, (algorithm, variant) in tuned:
        call = Call(*fields)
        with call.options():
            plan, result = gs.plan(getattr(gs, call.function), *call.arguments()), call.run()
        if not is_tuned(plan) or (plan.algorithm != algorithm and not call.subscripts):
            lost.append(f"{algorithm} ({variant}) for {call}")
        wanted = call.expected()
        error = 0.02 * np.abs(wanted).max() if {"Q", "R"} & set(call.layout) else 0
        np.testing.assert_allclose(result, wanted, 0, error, err_msg=str(plan), strict=True)
    assert not lost, "\n".join(["these tuned choices no longer apply:", *lost])
    print(f"{len(tuned)} tuned choices apply, with the right results")


def check_pickles():
    loaded = pickle.loads(Path("operands.pickle").read_bytes())
    for old, (new, plain) in zip(loaded, wrapped(), strict=True):
        assert type(old) is type(new)
        a = whole((40, len(plain)), plain.dtype)
        np.testing.assert_array_equal(np.asarray(old), plain, strict=True)
        np.testing.assert_array_equal(gs.matmul(a, old), a @ plain, strict=True)
    print(f"{len(loaded)} pickles load")


def check_shapes_file(path):
    _, *shapes = path.read_text().splitlines()
    command = [sys.executable, "-m", "gemmsmith", "bench", path, "--json", "--threads", "1"]
    results = json.loads(subprocess.check_output(command))["results"]
    assert shapes and [x["case"] for x in results] == shapes, results
    print(f"{len(shapes)} shapes run")


warnings.simplefilter("error")  # an unusable tuning file only warns
assert any(Path(os.environ["GEMMSMITH_CACHE_DIR"]).rglob("*.kernel")), "the cache should be warm"
check_tuning_file()
check_pickles()
for path in [Path("shapes.txt"), *Path().glob("shapes-*.txt")]:
    check_shapes_file(path)

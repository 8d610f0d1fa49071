"""A second run takes its programs from disk, and only where the planner would give the same."""

import marshal
import os
import shutil
from pathlib import Path

import pytest
from support.processes import finish, run_python, start_python

import gemmsmith as gs

HEAVY = ("llvmlite", "opt_einsum", "gemmsmith._cpu.kernels", "gemmsmith._cpu.schedule")
PROGRAM = """
import sys, zlib, numpy as np
{prelude}
import gemmsmith as gs
def noise(*shape, dtype=float):
    return (9 * np.sin(np.arange(np.prod(shape)) ** 2.0)).astype(dtype).reshape(shape)
with gs.accelerate():
    results = [{calls}]
results = [np.asarray(y) for x in results for y in (x if isinstance(x, tuple) else [x])]
described = [(x.dtype.type, x.dtype.str, x.shape, x.strides, x.tobytes()) for x in results]
print(any(x.startswith({heavy}) for x in sys.modules), zlib.crc32(repr(described).encode()))
"""
ONE = "noise(150, 140) @ noise(140, 130)"
EVERY_KIND = f"""
    {ONE}, noise(3, 3) @ noise(3, 3), (x := noise(5000, 12)).T @ x,
    noise(1100, 1100).T + noise(1100, 1100),
    np.einsum("ijk,jkl,lm->im", noise(30, 31, 32), noise(31, 32, 33), noise(33, 9)),
    gs.einsum("ab,bc,cd", noise(9, 9), noise(9, 9), noise(9, 9), optimize="greedy"),
    gs.einsum("ij,ik,il->jkl", noise(5000, 6), x, x), gs.einsum("ij->j", noise(9, 9, dtype="f2")),
    gs.gemm(noise(40, 50), noise(50, 60), bias=noise(60), activation="gelu"), gs.gram(x),
    gs.tensordot(x, x, np.int64(2)), gs.einsum(x, list(np.arange(2)), [np.int64(1)]),
    gs.nearest(noise(20, 16), noise(300, 16), 3, metric="cosine"),
    np.linalg.svd(noise(64, 3, 3)), np.linalg.inv(noise(2, 40, 40)), np.linalg.qr(x), x - x.sum(0),
    noise(0, 5) @ noise(5, 5), noise(9, 9, dtype="l") @ noise(9, 9, dtype="l"),
    noise(9, 9, dtype="q") @ noise(9, 9, dtype="q"), gs.matmul(noise(9, 9, dtype=">f8"), noise(9)),
"""


def program(calls=ONE, prelude=""):
    return PROGRAM.format(calls=calls, prelude=prelude, heavy=HEAVY)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives whether the process planned, and a checksum of its results."""
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))

    def run(calls=ONE, prelude="", **variables):
        has_planned, bits = run_python(program(calls, prelude), **variables).split()
        return has_planned == "True", bits

    return run


def test_known_kinds_of_call_need_neither_the_planner_nor_llvm(run):
    has_planned, bits = run(EVERY_KIND)
    assert has_planned and run(EVERY_KIND) == (False, bits)


def test_a_template_serves_other_shapes_of_its_bucket(run, tmp_path):
    others = "noise(149, 139) @ noise(139, 131), noise(4, 5) @ noise(5, 6)"
    run(f"{ONE}, noise(7, 5) @ noise(5, 3)")
    stored = run(others)
    shutil.rmtree(tmp_path / "programs")
    assert stored == (False, run(others)[1])


@pytest.mark.slow
def test_another_librarys_dtype_may_have_another_number(run):
    calls = "gs.matmul(x := noise(20, 20, dtype=ml_dtypes.bfloat16), x), gs.gram(x)"
    _, bits = run(calls, "import ml_dtypes")
    assert run(calls, "import ml_dtypes") == (False, bits)
    shifted = "import numpy._core._rational_tests, ml_dtypes"
    assert run(calls, shifted)[1] == bits


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prelude", "variables"),
    [
        ("", {"GEMMSMITH_NUM_THREADS": 5}),
        ("", {"GEMMSMITH_KERNEL": "generic"}),
        ("", {"GEMMSMITH_ACCURACY": "normwise"}),
        ("np.__version__ += '.post1'", {}),
        ("np.show_config = lambda mode: {'Build Dependencies': {'blas': {'name': 'mkl'}}}", {}),
        ("from gemmsmith._cpu.machine import hardware as x; x.cpu_name = lambda: 'other'", {}),
        ("from gemmsmith._cpu.machine import hardware as x; x.caches = lambda: x.Caches(4096)", {}),
        ("from gemmsmith._core import imports as x; x.read_if_possible = lambda _: b'1'", {}),
    ],
)
def test_another_setting_is_planned_for_itself(run, prelude, variables):
    calls = "noise(20, 20) @ noise(20, 20)"
    run(calls)
    assert run(calls, prelude, **variables)[0] and not run(calls)[0]


def test_the_libraries_whose_versions_count_have_stamps():
    from gemmsmith._core.imports import version_stamp

    for name in "llvmlite", "opt_einsum":
        assert __import__(name).__version__ in version_stamp(name)


@pytest.mark.slow
def test_new_tuning_retires_the_programs(run):
    tune = (
        "from gemmsmith._core import tuning_file as x, tuning_key as y; import gemmsmith as gs\n"
        "gs.matmul(np.eye(3), np.eye(3))\n"
        "x.record('a CPU', y.Key('sum', sizes=({}, 2)), x.Choice('sum', ''))"
    )
    run()
    assert not run()[0]
    for size in 1, 2:
        run("", tune.format(size))
        assert run()[0] and not run()[0]


@pytest.mark.slow
@pytest.mark.parametrize("shelf", ["programs", "kernels"])
def test_damage_costs_one_plan(run, tmp_path, shelf):
    _, bits = run()
    for damage in os.unlink, lambda path: os.truncate(path, 50):
        for path in list((tmp_path / shelf).iterdir()):
            damage(path)
        assert run() == (True, bits)
    assert run() == (False, bits)


@pytest.mark.slow
def test_eight_processes_store_the_same_programs(run):
    processes = [start_python(program()) for _ in range(8)]
    (bits,) = {finish(process).split()[1] for process in processes}
    assert run() == (False, bits)


def test_a_failure_to_plan_is_not_remembered(run):
    run(prelude="sys.modules['llvmlite'] = None")
    assert run()[0] and not run()[0]


@pytest.mark.slow
def test_endless_shapes_write_a_bounded_number_of_files(run, tmp_path):
    run("*[gs.gram(np.ones((n, 2))) for n in range(1, 700)]")
    assert 500 < len(list((tmp_path / "programs").iterdir())) < 520


def test_after_a_reinstall_numpy_runs_and_our_functions_say_why_they_cannot(run, tmp_path):
    copy = shutil.copytree(Path(gs.__file__).parent, tmp_path / "site" / "gemmsmith")
    code = """
import os, numpy as np, gemmsmith as gs
os.utime(gs._runtime.__file__, (1, 1))
with gs.accelerate():
    assert (np.ones((50, 50)) @ np.ones((50, 50)) == 50).all()
    assert np.linalg.qr(np.sin(np.arange(60000.0) ** 2).reshape(-1, 12)).R.shape == (12, 12)
try:
    gs.matmul(np.eye(2), np.eye(2))
except ImportError as error:
    print(error)
"""
    assert "reinstalled" in run_python(code, PYTHONPATH=copy.parent)


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 25), marks=pytest.mark.slow)])
def test_drawn_calls_are_right_from_disk_and_hold_no_address(run, seeds, tmp_path):
    code = f"""
import test_everything_together as drawn
from gemmsmith._api import stored
read, found = stored.read, []
drawn.tiny_caches, drawn.runner = drawn.contextlib.nullcontext, lambda draw: draw.function
stored.read = lambda place: found.append(read(place)) or found[-1]
for function in drawn.DRAWERS:
    for seed in {seeds}:
        stored._writes_left = 512
        drawn.check(function, seed)
print(sum(map(bool, found)), len(found))
"""
    path = f"import sys; sys.path.append({str(Path(__file__).parents[1] / 'promises')!r})"

    def counts():
        return [int(x) for x in run_python(path + code).splitlines()[-1].split()]

    def programs():
        files = (tmp_path / "programs").glob("call*")
        return {x.name: marshal.loads(x.read_bytes()[32:]) for x in files}

    (_, asked), first = counts(), programs()
    assert counts()[0] > 0.7 * asked > 0
    shutil.rmtree(tmp_path / "programs")
    counts()
    assert programs() == first

"""A shape gets its own kernel only once it has run for several times as long as that takes."""

import numpy as np
import pytest
from support.oracle import assert_same_bits
from support.processes import run_python

import gemmsmith as gs
from gemmsmith._api import payback
from gemmsmith._cpu.jit import compiler
from gemmsmith._cpu.machine.tuned import PaybackTuning
from gemmsmith._cpu.planning import planner


@pytest.mark.parametrize("lines", [100, 1000, 5000])
def test_the_wait_follows_the_kernels_length(lines, monkeypatch, own_context):
    a, tuned, upgraded = np.sqrt(np.arange(9e4)).reshape(4500, 20), PaybackTuning(), []
    decide = payback.before_compiling

    def watched(*args):
        if not (wait := decide(*args)):
            upgraded.append(calls)
        return wait

    monkeypatch.setattr(payback, "TUNED", tuned)
    monkeypatch.setattr(payback, "before_compiling", watched)
    monkeypatch.setattr(payback, "_period_seconds", lambda *_: tuned.hot_period_seconds)
    monkeypatch.setattr(planner, "calls_until_hot", lambda _: 3)
    monkeypatch.setattr(compiler, "lines_to_compile", lambda _: [lines])
    monkeypatch.setattr(compiler, "has_llvm", lambda: True)
    with gs.options(threads=1):
        first = gs.gram(a)
        for calls in range(1, 100):  # noqa: B007
            assert_same_bits(gs.gram(a), first)
    cost = max(tuned.kernel_seconds + lines * tuned.line_seconds, tuned.sizing_seconds)
    (periods,) = (x / 3 for x in upgraded)
    assert 0 <= periods - tuned.multiple * cost / tuned.hot_period_seconds <= 1


@pytest.mark.parametrize(
    "call", [lambda a: gs.gram(a), lambda a: gs.einsum("ij,jk,ik->i", a, a[:20], a)]
)
def test_the_wait_is_told_how_long_the_calls_really_took(call, monkeypatch, own_context):
    usages = []
    monkeypatch.setattr(payback, "before_planning", lambda _, usage, __: usages.append(usage) or 1)
    a = np.ones((45_000, 20))
    for _ in range(3000):
        if len(usages) < 3:
            call(a)
    periods, nanoseconds = zip(*usages, strict=True)
    assert periods == (1, 2, 3) and 0 < nanoseconds[0] < nanoseconds[1] < nanoseconds[2]
    assert payback._period_seconds(2, 4, 10**9) == 0.25


LOOP = """
import sys, numpy as np, gemmsmith as gs
from gemmsmith._cpu.jit import loader
a = np.ones((40, 40))
for _ in range({}):
    gs.matmul(a, a)
print("gemmsmith._api.programs" in sys.modules, loader.count())
"""


@pytest.mark.slow
def test_a_brief_loop_imports_no_planner_but_takes_what_a_long_one_has_left(tmp_path):
    def run(calls):
        output = run_python(LOOP.format(calls), GEMMSMITH_CACHE_DIR=tmp_path).split()
        return output[0] == "True", int(output[1])

    assert run(1) == (True, 1)
    assert run(30_000) == (False, 1)
    has_planned, kernels = run(1_000_000)
    assert has_planned and kernels > 1
    has_planned, kernels = run(30_000)
    assert not has_planned and kernels > 1


@pytest.mark.parametrize(
    "ending",
    ["keeper = type('Keeper', (), {'__del__': loop})()", "fingerprint._RUNTIME_STAMP = 0; loop()"],
    ids=["shutdown", "reinstall"],
)
def test_a_loop_keeps_its_program_when_nothing_can_be_imported(ending, tmp_path):
    code = f"""
import numpy as np, gemmsmith as gs
from gemmsmith._core import fingerprint
def loop(_=None, matmul=gs.matmul, a=np.ones((40, 40)), calls=30_000):
    for _ in range(calls):
        product = matmul(a, a)
    print(product[0, 0])
loop(calls=1)
{ending}
"""
    for _ in "cold", "warm":
        assert run_python(code, GEMMSMITH_CACHE_DIR=tmp_path).split() == ["40.0"] * 2

"""The CPU's bfloat16 instruction treats subnormals as zero, and so must not meet any."""

import numpy as np
import pytest
from support.families import BEST, family_in_force
from support.operands import BFLOAT16, laid_out, whole
from support.oracle import assert_same

import gemmsmith as gs
from gemmsmith._cpu.jit.values import F32, I32, select
from gemmsmith._cpu.kernels.groupings import Grouping
from gemmsmith._cpu.planning import instructions, planner


class Imitation(Grouping):
    """The instruction's arithmetic, for a CPU that lacks it."""

    def multiply_add(self, code, a, b, total):
        def flushed(x):
            return select((x.viewed_as(I32) & 0x7F80_0000).equals(0), x.like(0), x)

        def halves(x):
            bits = x.viewed_as(I32)
            return [flushed(y.viewed_as(F32)) for y in (bits & -(1 << 16), bits << 16)]

        for x, y in zip(halves(a), halves(b), strict=True):
            total = flushed(total + x * y)
        return total


@pytest.fixture(params=["as it is", "imitated", "imitated in AVX-512's tiles"])
def cpu(request, monkeypatch):
    if request.param != "as it is":

        def grouped(machine, formula):
            return machine, formula._replace(grouping=Imitation("dpbf16ps", 2))

        monkeypatch.setattr(instructions, "grouped", grouped)
    with family_in_force("avx512" if "AVX-512" in request.param else BEST):
        yield request.param


def product(a, b):
    plan = gs.plan(gs.matmul, a, b, dtype="float32", algorithm="blocked")
    return plan(a, b), str(plan)


def factors(layout="rows"):
    return laid_out(whole((2, 301, 299), BFLOAT16), layout), whole((2, 299, 303), BFLOAT16)


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize(("left", "right"), [(0, 0), (-130, 100), (100, -130), (-65, -65)])
def test_tiny_numbers_are_kept(cpu, layout, left, right):
    """Only the last row of one factor and the last column of the other are scaled."""
    a, b = factors(layout)
    a[-1, -1], b[-1, :, -1] = (
        a[-1, -1] * np.float32(2.0**left),
        b[-1, :, -1] * np.float32(2.0**right),
    )
    result, text = product(a, b)
    assert_same(result, (a.astype(float) @ b.astype(float)).astype("float32"))
    assert cpu == "as it is" or "drops subnormals" in text


@pytest.mark.parametrize("cpu", ["imitated"], indirect=True)
def test_ordinary_numbers_reach_the_instruction(cpu, monkeypatch):
    """The kernel that takes any values is sabotaged here, so that running it would show."""
    guarded_work = planner.guarded_work

    def without_fallback(limited, exact, request):
        shallow = exact._replace(problem=exact.problem._replace(k=1))
        return guarded_work(limited, shallow, request)

    monkeypatch.setattr(planner, "guarded_work", without_fallback)
    a, b = factors()
    wanted = a.astype("float32") @ b.astype("float32")
    assert_same(product(a, b)[0], wanted)
    a[0, 0, 0] = 2.0**-57
    assert (product(a, b)[0][1] != wanted[1]).any()

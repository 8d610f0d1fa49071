"""Under `gs.accelerate`, a call takes at most 64 MiB a thread more than NumPy needs."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.accelerated import check, takers
from support.marks import linux_only, sweep
from support.operands import whole
from support.oracle import assert_same
from support.processes import isolated, memory

import gemmsmith as gs
from gemmsmith import _runtime
from gemmsmith._accelerate import planning
from gemmsmith._accelerate.policy import MAX_WORKSPACE_BYTES
from gemmsmith._api.contraction_programs import planned
from gemmsmith._core.call import Call


def windows(side=700):
    """As a copy, 190 MB."""
    return sliding_window_view(whole((side, side)), (7, 7))


def with_infinity():
    """So that a flag is raised, and the operands are looked through."""
    signal = np.ones(300_000)
    signal[-1], signal[0] = np.inf, np.nan
    return sliding_window_view(signal, 400)


def chain():
    """Any pair makes an intermediate of 100 MB."""
    a, b = whole((3600, 2), "float64"), whole((3600, 2), "float64")
    return "ix,jx,iy,jy,ij->", a, b, a, b, np.broadcast_to(1.0, (3600, 3600))


# NumPy needs next to nothing for any of these but its result.
CALLS = {
    "einsum": lambda: (np.einsum, "ijkl,klm->ijm", windows(), whole((7, 7, 2))),
    "einsum, swapped": lambda: (np.einsum, "klm,ijkl->mij", whole((7, 7, 2)), windows()),
    "einsum of three": lambda: (np.einsum, "ijkl,km,lm->ijm", windows(), *whole((2, 7, 2))),
    "einsum of a chain": lambda: (np.einsum, *chain()),
    "dot": lambda: (np.dot, windows(1000)[:, :, :3], whole((7, 2))),
    "inner": lambda: (np.inner, windows(1000)[:, :, :3], whole((2, 7))),
    "vecdot": lambda: (np.vecdot, windows(1400)[:, :, :1], whole((2, 7))),
    "matmul": lambda: (np.matmul, windows(1000)[:, :, :3], whole((7, 2))),
    "errors": lambda: (np.matmul, with_infinity(), np.ones((400, 3))),
}


@linux_only
@sweep("name", CALLS, quick=["einsum"])
@isolated
def test_a_view_is_not_copied_whole(name):
    function, *args = CALLS[name]()
    with gs.accelerate(), gs.options(threads=1), np.errstate(all="warn"):
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")  # forgets the peak
        before = memory("VmRSS")
        with takers() as taken:
            actual = function(*args)
        assert memory("VmHWM") - before < actual.nbytes + (64 << 20)
    assert taken == [True]
    with np.errstate(all="ignore"):
        assert_same(actual, function(*args))


@pytest.mark.slow
def test_a_chain_is_sliced_to_fit_even_where_that_is_slower():
    """The one intermediate takes 46 MB, and each slice of it reads two operands again."""
    a, b, c = whole((3, 2400, 2400))
    call = Call.from_runtime(_runtime.describe_contraction("ij,jk,kl", (a, b, c), None))
    free, bound = (planned(call, False, None, x).way for x in (math.inf, MAX_WORKSPACE_BYTES))
    assert bound.workspace_bytes <= MAX_WORKSPACE_BYTES < free.workspace_bytes
    with gs.accelerate():
        actual = np.einsum("ij,jk,kl", a, b, c)  # which would take NumPy hours
    assert_same(actual, a @ b @ c)


@pytest.mark.usefixtures("own_context")
def test_a_chain_that_cannot_fit_is_left_to_numpy(monkeypatch):
    monkeypatch.setattr(planning, "MAX_WORKSPACE_BYTES", 100)
    check(np.einsum, "ij,jk,kl", *whole((3, 50, 50)), is_ours=False)

"""What the report records, replays and says. No test here depends on how long anything takes."""

import inspect
import math
import pickle
import re
import sys

import numpy as np
import pytest
from support.processes import run_python

import gemmsmith as gs
from gemmsmith import _runtime
from gemmsmith._core.call import span
from gemmsmith._tools.report import estimate, replay
from gemmsmith._tools.report.printing import print_report
from gemmsmith._tools.report.recording import recording
from gemmsmith._tools.report.scaling import scalable
from gemmsmith._tools.report.session import Session
from gemmsmith._tools.report.sites import Site
from gemmsmith._tools.report.sketches import sketch
from gemmsmith._tools.report.tallies import tallies_of
from gemmsmith._tools.report.verdict import Account, verdict

linalg = pytest.importorskip("scipy.linalg")

RANDOM = np.random.default_rng(0)
TALL, SQUARE = RANDOM.normal(size=(6000, 4)), RANDOM.normal(size=(40, 40))
STACK, NARROW = RANDOM.normal(size=(500, 3, 3)), RANDOM.normal(size=(300_000, 4))
POSITIVE = STACK @ STACK.mT + np.eye(3)


def recorded(program):
    with gs.accelerate(), recording() as recorder:
        program()
    return tallies_of(recorder)


def report_of(program, capsys):
    session = Session()
    with gs.accelerate(), session.measuring():
        program()
    print_report(session, "program", stderr=False)
    return capsys.readouterr().out


def words(text):
    return re.sub(" +", " ", text)


# ---- What is recorded ----

TAKEN = [
    (lambda: TALL.T @ TALL, "matmul", "4x6000 @ 6000x4"),
    (lambda: TALL @ TALL[0], "matmul", "6000x4 @ 4"),
    (lambda: np.matmul(SQUARE, SQUARE, out=np.empty((40, 40))), "matmul", "40x40 @ 40x40"),
    (lambda: np.dot(SQUARE[::-1], SQUARE, np.empty((40, 40))), "dot", "40x40 @ 40x40"),
    (lambda: STACK.dot(STACK[0]), "ndarray.dot", "500x3x3 @ 3x3"),
    (lambda: np.inner(TALL, TALL[:5]), "inner", "6000x4 @ 5x4"),
    (lambda: np.vdot(TALL, TALL), "vdot", "6000x4 @ 6000x4"),
    (lambda: np.vecdot(TALL, TALL), "vecdot", "6000x4 @ 6000x4"),
    (lambda: TALL.astype(int).T @ TALL.astype("c8"), "matmul", "4x6000 @ 6000x4"),
    (lambda: np.einsum("bij, bjk", STACK, STACK), "einsum", "'bij, bjk' 500x3x3, 500x3x3"),
    (
        lambda: np.einsum(TALL, [..., 1], TALL[0], [1], [...]),
        "einsum",
        "[...,1],[1]->[...] 6000x4, 4",
    ),
    (
        lambda: np.tensordot(STACK, STACK, ([0, 1], [0, 2])),
        "tensordot",
        "500x3x3, 500x3x3, axes=((0,1),(0,2))",
    ),
    (lambda: np.tensordot(STACK, STACK[0], axes=1), "tensordot", "500x3x3, 3x3, axes=1"),
    (lambda: NARROW / NARROW[0], "divide", "300000x4 / 4"),
    (lambda: NARROW.sum(axis=1), "sum", "300000x4"),
    (lambda: np.maximum.reduce(NARROW), "maximum.reduce", "300000x4"),
    (lambda: np.linalg.solve(STACK, STACK), "linalg.solve", "500x3x3, 500x3x3"),
    (lambda: np.linalg.cholesky(POSITIVE), "linalg.cholesky", "500x3x3"),
    (lambda: np.linalg.lstsq(TALL, TALL[:, 0] ** 2), "linalg.lstsq", "6000x4, 6000"),
    (lambda: linalg.qr(NARROW, mode="economic"), "scipy.linalg.qr", "300000x4"),
    (
        lambda: linalg.cho_solve((POSITIVE[0], True), NARROW[:, :3].T),
        "scipy.linalg.cho_solve",
        "3x3, 3x300000",
    ),
]


@pytest.mark.parametrize(("program", "entry", "operands"), TAKEN)
def test_a_taken_call_is_shown_as_written_and_can_be_replayed(program, entry, operands):
    (tally,) = recorded(program)
    assert (tally.site.entry, tally.operands, tally.calls) == (entry, operands, 1)
    assert tally.was_ours and tally.site.file == __file__
    with gs.accelerate():
        assert estimate.numpys_times([tally], whole=1)[tally] > 0


LEFT = [
    (lambda: np.linalg.inv(SQUARE), "linalg.inv", "only for stacks"),
    (lambda: np.linalg.inv([[1.1, 2], [3, 4]]), "linalg.inv", "neither a long stack"),
    (lambda: np.linalg.eig(STACK), "linalg.eig", "no version"),
    (lambda: np.linalg.det(np.ones((9, 40, 40))), "linalg.det", "side over 32"),
    (lambda: np.linalg.det(STACK > 0), "linalg.det", "supported dtype"),
    (lambda: np.linalg.matrix_rank(SQUARE), "linalg.matrix_rank", "not tall"),
    (lambda: np.linalg.qr(TALL[:3000], "raw"), "linalg.qr", "mode='reduced' would"),
    (lambda: np.linalg.qr(np.c_[NARROW, NARROW]), "linalg.qr", "rounding could decide"),
    (lambda: np.linalg.qr(TALL), "linalg.qr", "too small to repay"),
    (lambda: linalg.qr(TALL, mode="r", pivoting=True), "scipy.linalg.qr", "pivoting"),
    (lambda: linalg.pinv(SQUARE), "scipy.linalg.pinv", "not tall"),
    (lambda: linalg.svd(SQUARE), "scipy.linalg.svd", "not tall"),
    (
        lambda: linalg.solve_triangular(SQUARE, SQUARE),
        "scipy.linalg.solve_triangular",
        "many right",
    ),
    (lambda: linalg.cholesky(POSITIVE[0]), "scipy.linalg.cholesky", "no version"),
    (lambda: linalg.null_space(SQUARE), "scipy.linalg.null_space", "no version"),
]


@pytest.mark.parametrize(("program", "entry", "reason"), LEFT)
def test_a_left_factorization_is_listed_once_with_its_reason(program, entry, reason):
    (tally,) = (x for x in recorded(program) if not x.was_ours)
    assert (tally.site.entry, tally.site.file, tally.calls) == (entry, __file__, 1)
    assert reason in tally.reason


def test_a_stack_that_raises_is_listed_and_a_call_in_its_handler_has_not_raised():
    def program():
        try:
            np.linalg.cholesky(-POSITIVE)
        except np.linalg.LinAlgError:
            np.linalg.inv(SQUARE)

    reasons = {x.site.entry: x.reason for x in recorded(program)}
    assert reasons.keys() == {"linalg.cholesky", "linalg.inv"}
    assert reasons["linalg.cholesky"].startswith("it raised LinAlgError")
    assert "raised" not in reasons["linalg.inv"]


def test_operands_that_are_not_arrays_are_named():
    tallies = recorded(lambda: (np.dot(2, SQUARE), linalg.det([[1, 2], [3, 4]])))
    assert {x.operands for x in tallies} == {"number @ 40x40", "list"}


def test_an_optimized_contraction_is_one_row_and_one_call(capsys):
    def program():
        for _ in range(3):
            np.einsum("ni,ij,jk->nk", TALL, TALL[:4], TALL[:4], optimize=True)

    output = words(report_of(program, capsys))
    assert "in 3 calls that gemmsmith took" in output
    assert output.count("einsum") == output.count("einsum 'ni,ij,jk->nk' 6000x4, 4x4, 4x4 ") == 1


def test_watched_functions_keep_their_identity_and_are_put_back():
    functions = np.linalg.inv._implementation, np.einsum._implementation, linalg.eigh, linalg.qr
    before = [(x.__code__, inspect.signature(x)) for x in functions]
    with gs.accelerate(), recording():
        with gs.accelerate():  # which exchanges SciPy's code again
            assert [inspect.signature(x) for x in functions] == [x for _, x in before]
        assert pickle.loads(pickle.dumps(linalg.eigh)) is linalg.eigh
    assert [(x.__code__, inspect.signature(x)) for x in functions] == before
    assert _runtime.swap_recorder(None) is None


@pytest.mark.parametrize(
    ("file", "module", "place"),
    [
        ("/x/sklearn/decomposition/_base.py", "sklearn.decomposition._base", "sklearn: _base.py:7"),
        ("/x/ot/__init__.py", "ot", "ot: __init__.py:7"),
        ("/x/fit.py", "__main__", "fit.py:7"),
        ("/x/helpers.py", "helpers", "helpers.py:7"),
    ],
)
def test_a_librarys_line_has_its_packages_name(file, module, place):
    assert Site("dot", file, 7, module).place == place


def test_the_programs_text_stays_text(capsys):
    code = compile("a @ a", "[red]a:smile:\x1b[2J\n.py", "exec")
    output = report_of(lambda: exec(code, {"a": SQUARE}), capsys)
    assert r"[red]a:smile:\x1b[2J\n.py:1" in output and "\x1b" not in output


def test_a_narrow_terminal_loses_columns_and_folds_no_cell(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "68")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    code = compile("a.T @ a", "fit.py", "exec")
    assert "algorithm" in report_of(lambda: exec(code, {"a": TALL}), capsys)  # as in Jupyter
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for width in range(62, 100):
        monkeypatch.setenv("COLUMNS", str(width))
        output = report_of(lambda: exec(code, {"a": TALL}), capsys)
        assert "4x6000 @ 6000x4" in output, output
        assert width > 66 or "algorithm" not in output
    assert "algorithm" in output


# ---- Replays ----


def test_a_replay_has_the_layouts_and_aliases_but_not_the_programs_arrays():
    made = sketch(np.matmul, (TALL[::-2].T, TALL[::-2], TALL[1:, 0]), ("out",))
    (a, b), keywords = replay._arguments(made, scalable("matmul", made).arrays)
    assert (a.shape, a.strides, b.strides) == ((4, 3000), (8, -64), (-64, 8))
    assert a.ctypes.data == b.ctypes.data
    assert not np.may_share_memory(a, keywords["out"]) and not np.may_share_memory(a, TALL)


@pytest.mark.parametrize("wanted", [1, 0.3, 0.001])
def test_a_cut_call_is_dense_and_has_the_work_that_it_claims(wanted):
    made = sketch(np.matmul, (np.empty((700, 900)).T, np.empty((5, 700, 300))), None)
    (a, b), fraction = scalable("matmul", made).cut_to(wanted)
    assert a.shape[1] == b.shape[1] and a.strides[0] == b.strides[-1] == 8
    assert a.shape[0] * math.prod(b.shape) / (900 * 5 * 700 * 300) == pytest.approx(fraction)
    assert 0.9 * wanted < fraction <= 1.01 * wanted
    assert all(span(x.shape, x.strides, 8) == (0, 8 * math.prod(x.shape)) for x in (a, b))


def test_a_huge_call_is_replayed_in_part_and_scaled(monkeypatch):
    sizes = []

    def timed(_function, args, *_):
        sizes.append(sum(x.nbytes for x in args))
        return args[0].size * 1e-12

    monkeypatch.setattr(replay, "_timed", timed)
    monkeypatch.setattr(replay, "_MAX_BYTES", 1 << 20)
    made = sketch(np.matmul, (TALL, TALL[0]), None)
    made = made._replace(args=(made.args[0]._replace(shape=(10**12, 4)), made.args[1]))
    assert replay.numpys_seconds("matmul", made, 100, allowance=100) == pytest.approx(4)
    assert max(sizes) <= 1 << 20


def test_replays_reach_numpy_inside_any_blocks():
    with gs.accelerate(), gs.accelerate(), recording() as recorder:
        with replay.numpy_alone():
            SQUARE @ SQUARE, linalg.qr(TALL, mode="r")
        TALL.T @ TALL
    assert [x.operands for x in tallies_of(recorder) if x.was_ours] == ["4x6000 @ 6000x4"]


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_call_that_cannot_be_replayed_counts_as_no_gain(error, monkeypatch, capsys):
    def fail(*_):
        raise error

    monkeypatch.setattr(estimate, "numpys_seconds", fail)
    output = report_of(lambda: TALL.T @ TALL, capsys)
    assert "Estimated time saved: none" in output and "were not replayed" in output


# ---- The verdict ----


@pytest.mark.parametrize(
    ("account", "said"),
    [
        (Account(10, 5, 2, 8, startup=0.4, planning=0.6), "about 5 s, of 15 s without gemmsmith."),
        (Account(10, 5, 2, 8, abandoned=1), "about 5 s, of 15 s without gemmsmith."),
        (Account(10, 5, 2, 8), "took 10 s, 20% of it in 5 calls that gemmsmith took."),
        (Account(10, 5, 0.1, 0.3), "little to gain: nearly all the time goes elsewhere"),
        (Account(10, 5, 8, 8.1), "little to gain: NumPy is about as quick"),
        (Account(10, 5, 8, 6), "none. gemmsmith added about 2 s."),
        (Account(1, 5, 0.1, 0.3, startup=0.3), "little to gain: it is too short to repay"),
        (Account(4, 5, 1, 2, planning=2, compiling=2), "compile, and should save about 1 s"),
        (Account(10, 5, 16, 16, overlapping=8), "80% of it"),
        (Account(10, 5, 16, 16, overlapping=8), "not estimated, since several threads"),
        (Account(4, 5, 1, 1, planning=2, compiling=2), "Run it again"),
        (Account(0, 0, 0, 0), "made no call that gemmsmith takes"),
    ],
)
def test_the_verdict(account, said):
    text = "\n".join(verdict("program", account))
    assert said in text
    assert account.saved < 0.05 * account.whole or not account.whole or "little" not in text


# ---- Notebooks ----

NOTEBOOK = r"""
import contextlib, io
from IPython import InteractiveShell

shell = InteractiveShell.instance()

def run(cell):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.redirect_stderr(text):
        return shell.run_cell(cell, store_history=True), text.getvalue()

run("%load_ext gemmsmith")
run("import numpy as np\nfrom scipy.linalg import expm\na = np.eye(30)\ndef f():\n    return a @ a")
result, text = run("%%gemmsmith\nb = f()\nexpm(b)\nint(np.dot(b, b).sum())")
assert result.result == 30 and shell.user_ns["b"].shape == (30, 30), text
assert text.startswith("gemmsmith: the cell took") and "start-up" not in text, text
rows = {tuple(line.split()[:2]) for line in text.splitlines()}
assert {("In[2]:5", "matmul"), ("cell:3", "scipy.linalg.expm"), ("cell:4", "dot")} <= rows, text

result, text = run("%%gemmsmith\nf()\n{}['[red]']")
assert isinstance(result.error_in_exec, KeyError) and " in 1 call that" in text, text
assert run("%%gemmsmith\n1;")[0].result is None
assert "the cell took" not in run("%%gemmsmith\nx = (")[1]
assert "takes no arguments" in run("%%gemmsmith {1 / 0}\n1")[1]
assert "already making a report" in run("%%gemmsmith\n%%gemmsmith\n1")[1]
run("%reload_ext gemmsmith")
assert " in 1 call that" in run("%%gemmsmith\nf()")[1]
run("%unload_ext gemmsmith")
assert "not found" in run("%%gemmsmith\n1")[1]
"""


def test_a_cell_gets_its_own_report(tmp_path):
    pytest.importorskip("IPython")
    run_python(NOTEBOOK, IPYTHONDIR=tmp_path)

import json

import numpy as np
import pytest
from support.commands import command, output_of, own_tuning_file, refusal_of
from support.operands import whole
from support.oracle import expected
from support.processes import finish, run_python, start_python

import gemmsmith as gs
from gemmsmith._api.cpu_programs import explored, request_for
from gemmsmith._api.plans.binding import bind
from gemmsmith._api.tuning import search
from gemmsmith._api.tuning.race import Verdict
from gemmsmith._core.call import Call
from gemmsmith._core.lowering import lower
from gemmsmith._core.tuning_file import Choice, record
from gemmsmith._cpu.planning import saved
from gemmsmith._tools.samples import sample
from gemmsmith._tools.shapes import parse

SHAPE = "float64 150"
TUNED = "Tuning timed this"


@pytest.fixture(autouse=True)
def tuning_file(tmp_path):
    with own_tuning_file(tmp_path) as path:
        yield path


@pytest.fixture
def rig(monkeypatch):
    """Decides the race without a clock. Unless told otherwise, the last entrant wins."""

    def rig(winner=-1, *, is_decided=True):
        def race(entrants, _budget, _on_step):
            entrants[winner]()()
            return Verdict(winner % len(entrants), 0.001, 1.25, len(entrants), is_decided)

        monkeypatch.setattr(search, "race", race)

    rig()
    return rig


def operands(text=SHAPE):
    function, inputs, _ = sample(parse(text))
    return function, *inputs


def is_tuned(function, *args, **kwargs):
    return TUNED in str(gs.plan(function, *args, **kwargs))


def entries(path):
    return json.loads(path.read_text())["machines"][saved.hardware_key()]


@pytest.mark.parametrize("text", [SHAPE, "complex64 9x7x3000 CN", "gram 900x40", "add 300 TN"])
def test_the_winner_is_saved_and_serves_later_calls(rig, tuning_file, text):
    function, *inputs = operands(text)
    untuned = function(*inputs)
    plan = gs.tune(function, *inputs)
    [entry] = entries(tuning_file)
    assert plan.algorithm == entry["choice"]["algorithm"] and TUNED in str(plan)
    np.testing.assert_array_equal(function(*inputs), plan(*inputs))
    np.testing.assert_allclose(plan(*inputs), untuned, atol=1000 * np.finfo(untuned.dtype).eps)


@pytest.mark.parametrize(
    "make",
    [
        lambda a, b: (gs.matmul, (a.T, a), {}),
        lambda a, b: (gs.matmul, (a[::-1, ::2], b[::2].astype("f4")), {}),
        lambda a, b: (gs.matmul, (a, gs.pack(b)), {}),
        lambda a, b: (gs.gemm, (a, b), {"bias": b[0], "activation": "relu", "alpha": 2}),
        lambda a, b: (gs.gram, (a,), {"weights": b[0]}),
        lambda a, b: (gs.gemm, (a, b), {"c": np.broadcast_to(b[0], b.shape)}),
    ],
    ids=["symmetric", "strided", "packed", "fused", "weighted", "broadcast"],
)
def test_scratch_arrays_stand_for_any_operands(rig, make):
    function, args, kwargs = make(whole((150, 150)), whole((150, 150)))
    wanted = function(*args, **kwargs)
    plan = gs.tune(function, *args, **kwargs)
    assert TUNED in str(plan)
    np.testing.assert_array_equal(plan(*args, **kwargs), wanted)


def test_another_process_gets_the_same_bits(rig):
    function, a, b = operands()
    wanted = gs.tune(function, a, b)(a, b).sum(axis=0).tolist()
    code = """
from test_tuning import *
function, a, b = operands()
print(is_tuned(function, a, b), function(a, b).sum(axis=0).tolist())"""
    assert run_python(code) == f"True {wanted}"


def test_a_result_holds_at_any_thread_count_and_overlap(rig):
    function, a, b = operands()
    with gs.options(threads=2):
        wanted = gs.tune(function, a, b)(a, b)
    for threads in (1, 3):
        with gs.options(threads=threads):
            x, y = a.copy(), b.copy()
            assert is_tuned(function, a, b)
            np.testing.assert_array_equal(function(a, b), wanted)
            np.testing.assert_array_equal(function(x, b, out=x), wanted)
            np.testing.assert_array_equal(function(a, y, out=y), wanted)


def test_a_result_serves_only_its_own_problem(rig):
    function, a, b = operands()
    gs.tune(function, a, b)
    assert is_tuned(gs.gemm, a, b, c=a, alpha=2.0)
    for other in ("float32 150", "float64 150 TN", "float64 150x150x151", "float64 2x150x150x150"):
        assert not is_tuned(*operands(other))
    with gs.options(kernel="generic"):
        assert not is_tuned(function, a, b)


def test_tuning_touches_no_element_of_the_arguments(rig):
    a, b, out = np.full((3, 150, 150), 7.0)
    gs.tune(gs.gemm, a, b, c=out, out=out)
    assert (a.base == 7).all()


def test_small_problems_are_left_alone(rig, tuning_file):
    assert not is_tuned(*operands("16"))
    x = np.ones((16, 16))
    assert TUNED not in str(gs.tune(gs.matmul, x, x, out=x))
    assert gs.tune(gs.matmul, [[2.0]], [[3.0]])([[2.0]], [[3.0]]) == 6
    assert "skipped: small problems" in output_of("tune", "16")
    assert not tuning_file.exists()


def test_a_win_for_the_default_drops_the_old_result_but_a_timeout_does_not(rig, tuning_file):
    gs.tune(*operands())
    rig(0, is_decided=False)
    assert TUNED in str(gs.tune(*operands()))
    rig(0)
    assert TUNED not in str(gs.tune(*operands()))
    assert entries(tuning_file) == []


def test_results_for_other_hardware_are_kept_and_not_used(rig, tuning_file, monkeypatch):
    gs.tune(*operands())
    theirs = {"another CPU": entries(tuning_file)}
    tuning_file.write_text(json.dumps({"version": 2, "machines": theirs}))
    monkeypatch.setattr("gemmsmith._core.tuning_file._machines", None)
    assert not is_tuned(*operands())
    gs.tune(*operands("float32 150"))
    assert json.loads(tuning_file.read_text())["machines"].items() > theirs.items()


def test_a_choice_that_is_no_longer_offered_is_ignored(rig, tuning_file):
    gs.tune(*operands())
    [key] = saved.choices()
    record(saved.hardware_key(), key, Choice("retired", ""))
    assert not is_tuned(*operands())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cannot read"),
        (b'{"version": 1, "machines": {"x": {"y": {"algor', "cannot read"),
        (b"\xff\x00\xfe\x01\x80", "cannot read"),
        (b"[]", "'version' is missing"),
        (b'{"version": 1, "machines": {"x": {"y": {"algorithm": 3}}}}', "'algorithm' is missing"),
        (b'{"version": 0, "machines": {}}', "no version 0"),
        (b'{"version": 2, "machines": {"x": {}}}', "'x' is missing"),
        (b'{"version": 2, "machines": {"x": [7]}}', "'key' is missing"),
        (b'{"version": 2, "machines": {"x": [{"key": {}}]}}', "'kind' is missing"),
        (b'{"version": 2, "machines": {"x": [{"key": {"kind": "sum"}}]}}', "'choice' is missing"),
        (b'{"version": 2, "machines": {"x": [{"key": {"kind": "", "sizes": [[]]}}]}}', "'sizes'"),
        (b'{"version": 2, "machines": {"x": [{"key": {"colour": 1}}]}}', "unknown field, 'colour'"),
        (b'{"version": 3, "machines": []}', "newer gemmsmith"),
    ],
)
def test_an_unusable_file_warns_once_and_is_never_overwritten(rig, tuning_file, content, cause):
    tuning_file.write_bytes(content)
    a, b = np.ones((2, 150, 150))
    with pytest.warns(UserWarning, match=cause) as warned:
        assert (gs.matmul(a, b) == 150).all()
        assert (gs.matmul(a[1:], b) == 150).all()
        assert (gs.tune(gs.matmul, a, b)(a, b) == 150).all()
    assert len(warned) == 1
    assert cause in refusal_of("tune", SHAPE)
    assert tuning_file.read_bytes() == content


def test_processes_that_save_at_once_lose_nothing(tuning_file):
    code = """
from gemmsmith._core.tuning_file import Choice, record
from gemmsmith._core.tuning_key import Key
from gemmsmith._cpu.planning.saved import hardware_key
for i in range(20):
    record(hardware_key(), Key("sum", "{}", (i, i)), Choice("blocked", ""))"""
    for process in [start_python(code.format(name)) for name in "ab"]:
        finish(process)
    assert len(entries(tuning_file)) == 40


def test_the_command_takes_shapes_and_files(rig, tuning_file, tmp_path):
    (tmp_path / "shapes.txt").write_text("# mine\nfloat32 150\n4x4x4\n150\n")
    output = output_of("tune", tmp_path / "shapes.txt", SHAPE)
    assert output.count("25%") == 2 and f"Saved 2 results in {tuning_file}" in output
    assert is_tuned(*operands()) and is_tuned(*operands("float32 150"))


def test_clearing_the_cache_leaves_the_results(rig, tuning_file, monkeypatch):
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tuning_file.parent))
    gs.tune(*operands())
    output_of("cache", "clear")
    assert len(entries(tuning_file)) == 1


def test_ctrl_c_keeps_what_was_found(rig, tuning_file, monkeypatch):
    rigged = search.race

    def race(*arguments):
        if tuning_file.exists():
            raise KeyboardInterrupt
        return rigged(*arguments)

    monkeypatch.setattr(search, "race", race)
    status, output, _ = command("tune", SHAPE, "float32 150")
    assert status == 130 and "Saved 1 result in" in output
    assert len(entries(tuning_file)) == 1


def test_a_race_on_the_real_clock_reports_what_it_saved(tuning_file):
    output = output_of("tune", SHAPE, "--budget", "1s")
    assert "float64 150x150 @ 150x150 NN" in output
    assert ("Saved 1 result" in output) == tuning_file.exists() == is_tuned(*operands())


def test_shapes_that_cannot_be_tuned_take_no_share_of_the_budget(monkeypatch):
    budgets = []

    def race(entrants, budget, _on_step):
        budgets.append(budget.seconds)
        return Verdict(0, 1, 1, len(entrants), True)

    monkeypatch.setattr(search, "race", race)
    output = output_of("tune", SHAPE, "4", "longdouble 150", "0x9x9", "1x1x1e18", "--budget", "1e6")
    assert output.count("skipped: ") == 4 and budgets == [pytest.approx(1e6, rel=0.01)]


def test_a_spent_budget_says_so(tuning_file):
    assert "out of time; raise --budget" in output_of("tune", SHAPE, "--budget", "1e-9")
    assert not tuning_file.exists()


def whole_numbers(x):
    """The same operand, holding values for which every order of summation is exact."""
    array = x._array if isinstance(x, gs.View) else x
    array[...] = np.round(3 * array)
    return x


@pytest.mark.parametrize(
    "text",
    [
        "add 300 TN",
        *(
            pytest.param(text, marks=pytest.mark.slow)
            for text in (
                *("float64 301x299x1100", "complex64 70x90x300 CT", "float32 3x700x900 NNT"),
                *("float64 5x7x9000 TN", "float32 9000x5x7 NT", "int16 60x70x300"),
                *(
                    "gram 3000x70",
                    "float64 300x3x4x5",
                    "float32 37x70x600 TN",
                    "add 3x270x531 CN c8",
                ),
            )
        ),
    ],
)
def test_everything_that_tuning_could_choose_is_right(monkeypatch, text):
    function, inputs, out = sample(parse(text))
    inputs = [whole_numbers(x) for x in inputs]
    wanted = expected(function, *inputs)
    call = Call.of(bind(function, *inputs, out=out))
    problem, request = lower(call), request_for(call._replace(threads=1), True)
    offered = [Choice(x.name, x.variant) for x in explored(problem, request)]
    assert len(set(offered)) == len(offered) > 1
    wrong = []
    for choice in offered:
        monkeypatch.setattr(saved, "choices", {saved.problem_key(problem, request): choice}.copy)
        plan = gs.plan(function, *inputs, out=out)
        assert TUNED in str(plan)
        out[...] = 77
        wrong += [choice] * (not np.array_equal(plan(*inputs, out=out), wanted))
    assert not wrong


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (gs.einsum, lambda a: (("ijk,kjl->li", a, gs.conj(a)), {})),
        (gs.einsum, lambda a: (("ijk,kjl,l->i", a, a, a[0, 0]), {"out": np.empty(24)})),
        (gs.tensordot, lambda a: ((a, a, ([0, 2], [1, 0])), {})),
    ],
    ids=["pair", "chain", "tensordot"],
)
def test_a_contraction_is_tuned_and_can_lose_its_result(rig, tuning_file, function, make):
    args, kwargs = make(whole((24, 24, 24)))
    wanted = function(*args, **kwargs).copy()
    plan = gs.tune(function, *args, **kwargs)
    assert TUNED in str(plan) and len(entries(tuning_file)) == 1
    for run in plan, function:
        np.testing.assert_array_equal(run(*args, **kwargs), wanted)
    rig(0)
    assert TUNED not in str(gs.tune(function, *args, **kwargs)) and not entries(tuning_file)


def test_a_contraction_tuned_by_the_command_serves_programs(rig):
    output = output_of("tune", "einsum ijk,kjl->li ijkl=24", "ij,jk ->ik ijk=8 longdouble")
    assert "Saved 1 result" in output and "skipped" in output
    a = whole((24, 24, 24))
    assert is_tuned(gs.einsum, "ijk,kjl->li", a, a)

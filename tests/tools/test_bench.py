"""What `gemmsmith bench` computes and reports. No test depends on how long anything takes."""

import itertools
import json
import types
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
import threadpoolctl
from support.commands import command, output_of

import gemmsmith as gs
from gemmsmith._core import disk_cache
from gemmsmith._cpu.machine.families import runnable_families
from gemmsmith._tools.bench import (
    cases,
    comparison,
    families,
    odd_strides,
    peak,
    peers,
    plot,
    random_problems,
    scaling,
    sharing,
    startup,
    sweep,
)
from gemmsmith._tools.bench.comparison import Effort, agrees
from gemmsmith._tools.bench.contests import Contest, contest_for
from gemmsmith._tools.bench.peak import Burst
from gemmsmith._tools.cli.bench import modes
from gemmsmith._tools.shapes import parse

ONE_CALL = Effort(rounds=1, span=0, warm_up=0)


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(modes, "USUAL_EFFORT", ONE_CALL)
    monkeypatch.setattr(families, "_ROUNDS", 1)
    for module in (families, sweep):
        monkeypatch.setattr(module, "_SPAN_SECONDS", 0)
    with gs.options(threads=1):
        yield


@pytest.fixture
def times(monkeypatch):
    """Each library's seconds, for each case in turn."""
    queue = []
    monkeypatch.setattr(comparison, "median_seconds", lambda *_, **__: queue.pop(0))
    return queue


def document_of(*words):
    return json.loads(output_of("bench", "--json", *words))


def words_by_line(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_losses_show_as_plainly_as_wins(times):
    times += [
        {"gemmsmith": 1e-6, "NumPy": 4e-6, "PyTorch": 8e-6},
        {"gemmsmith": 4e-3, "NumPy": 8e-3, "PyTorch": 1e-3},
        {"gemmsmith": 3.0, "NumPy": 3.0, "untransposed": 2.0},
    ]
    lines = words_by_line(output_of("bench", "4", "5", "add 6 TN"))
    assert "float64 4x4 @ 4x4 NN 1 us 4 us 8 us 4.00x" in lines
    assert "float64 5x5 @ 5x5 NN 4 ms 8 ms 1 ms 0.25x slower" in lines
    assert "float64 6x6 + 6x6 TN 3 s 3 s - 1.00x" in lines
    assert "float64 6x6 + 6x6 TN 1.50" in lines
    assert lines[-2:] == [
        "Against the quicker peer: 1 faster, 1 level, 1 slower.",
        "Geometric mean 1.00x, worst 0.25x.",
    ]


def test_figures_from_a_busy_machine_are_marked(times, monkeypatch):
    monkeypatch.setattr(comparison, "is_crowded", lambda threads: threads == 2)
    times += [{"gemmsmith": 1, "NumPy": 20}] * 2
    output = output_of("bench", "4", "--threads", "2")
    assert "20.00x  busy" in output and "busy during 1 case" in output
    assert "busy" not in output_of("bench", "4", "--threads", "1")


@pytest.mark.parametrize(("cpu_seconds", "expected"), [(1.9, False), (1.3, True)])
def test_two_threads_are_crowded_if_they_get_well_under_two_cores(
    monkeypatch, cpu_seconds, expected
):
    wall, cpu = itertools.count(), itertools.count(0, cpu_seconds)
    clocks = types.SimpleNamespace(perf_counter=wall.__next__, process_time=cpu.__next__)
    monkeypatch.setattr(peak, "time", clocks)
    assert peak.is_crowded(2) == expected


def test_json_names_the_setup_and_every_case():
    document = document_of("Small", "gram 50x3 c8", "--kernel", "generic", "--threads", "1")
    assert [document[x] for x in ("version", "kernel", "threads")] == [1, "generic", 1]
    assert document["libraries"]["NumPy"].startswith(np.__version__)
    assert [x["case"] for x in document["results"]] == [
        *(case.name for case in cases.cases_in("small")),
        "complex64 gram 50x3 N",
    ]
    for result in document["results"]:
        assert result["seconds"].keys() == document["libraries"].keys()
        ours = result["seconds"].pop("gemmsmith")
        assert result["speedup"] == min(result["seconds"].values()) / ours


@pytest.mark.slow
@pytest.mark.parametrize("group", cases.GROUPS)
def test_every_library_computes_the_same_in_every_case(group):
    for case in cases.cases_in(group):
        contest = case.prepare()
        assert agrees(contest), case.name
        for call in contest.torch() if peers.torch() and "float16" not in case.name else ():
            assert agrees(contest._replace(ours=lambda call=call: call().numpy())), case.name


@pytest.mark.parametrize(
    "text",
    [
        "float16 9 TN",
        "bfloat16 gram 9x3",
        "complex64 9 CTT",
        "add 9 CN c16",
        "bool 9",
        "9 @ 9",
        "0x3x3",
        "3x3x0",
        "int8 add 4x9x9 TN",
        "longdouble 3",
    ],
)
def test_any_shape_can_be_compared(text):
    [result] = document_of(text)["results"]
    assert result["agrees"]


def test_numpys_own_rounding_and_overflow_are_not_held_against_us():
    contest = contest_for(parse("float32 9"))
    drifting = contest._replace(numpy=[lambda: contest.numpy[0]() * 1.001])
    assert agrees(drifting) and not agrees(drifting._replace(in_double=None))
    assert document_of("float16 gram 250000x2")["results"][0]["agrees"]


def test_a_call_that_writes_nothing_does_not_agree():
    contest = contest_for(parse("100"))
    assert agrees(contest)
    assert not agrees(contest._replace(ours=lambda: contest.ours.args[-1]))


@pytest.mark.parametrize(
    "wrong", [np.full(2, 1 + 1e-9), np.array([1, np.nan]), np.ones(2, "f4"), np.ones((1, 2))]
)
def test_a_wrong_result_is_flagged_and_fails_the_command(monkeypatch, wrong):
    contest = Contest(lambda: wrong, [lambda: np.ones(2)], lambda: [int])
    monkeypatch.setattr(cases, "contest_for", lambda _: contest)
    status, output, _ = command("bench", "4")
    assert status == 1 and "WRONG" in output and "1 result differed from NumPy's" in output


def test_peers_are_limited_without_limiting_gemmsmith():
    with gs.options(threads=2), peers.limited_to(1, with_torch=False):
        pools = [x for x in threadpoolctl.threadpool_info() if x["internal_api"] != "gemmsmith"]
        assert gs.num_threads() == 2 and all(x["num_threads"] == 1 for x in pools)


def test_transposes_cover_each_size_and_the_next(monkeypatch):
    sizes = {parse(text).a[0] for text in cases.transposed_sums()}
    assert sizes >= {1000, 1001, 4096, 4097, 8192, 8193}
    monkeypatch.setattr(cases, "transposed_sums", lambda: ["add 70"])
    [result] = document_of("--transposes", "--dtype", "f4")["results"]
    assert result["case"] == "float32 70x70 + 70x70 TN" and result["over_untransposed"] > 0


def test_random_problems_repeat_and_cover_every_kind():
    shapes = random_problems.shapes(400, seed=3)
    assert shapes[:50] == random_problems.shapes(50, seed=3) != random_problems.shapes(50, seed=4)
    sizes = np.array([(*x.a, x.b[1]) for x in shapes])
    assert sizes.min() == 1 and 3500 < sizes.max() <= 4000 and 45 < np.median(sizes) < 90
    assert len({x.dtype for x in shapes}) == 4 and len({x.layout for x in shapes}) == 18


def test_random_cases_are_of_every_kind_and_dtype():
    def names(count, **given):
        return [case.name for case in random_problems.cases(count, seed=3, **given)]

    drawn = names(400)
    assert drawn[:23] == names(23) and drawn[::5] == list(map(str, random_problems.shapes(80, 3)))
    assert {x.split()[0] for x in drawn} == set(random_problems.every_dtype())
    for mark in (" + ", "einsum", *odd_strides.STRIDES):
        assert any(mark in x for x in drawn)
    assert all(x.startswith("int8 ") for x in names(20, dtype="int8"))


@pytest.mark.parametrize(
    ("name", "steps"), [("padded", (6, 1)), ("strided", (6, 2)), ("reversed", (3, -1))]
)
def test_odd_strides_keep_the_values(name, steps):
    x = np.arange(6, dtype="u1").reshape(2, 3)
    for copy in odd_strides.restrided(x, name), odd_strides.restrided(x.T, name).T:
        assert copy.strides == steps and (copy == x).all()
    case = odd_strides.strided_case(parse("complex64 add 3 CN"), "", 0, name)
    assert agrees(case.prepare())


def test_each_random_case_is_timed_once_and_the_worst_comes_first(times, monkeypatch):
    monkeypatch.setattr(random_problems, "LARGEST", 30)
    times += [{"gemmsmith": 1, "NumPy": x} for x in (3, 0.9, 2)]
    lines = words_by_line(output_of("bench", "--random", "3"))
    assert [x.split(" s ")[-1] for x in lines if " 1 s " in x][1:] == ["2.00x", "3.00x"]
    assert "The worst 3 of 3; 1 under 0.95x." in lines and "worst 0.90x" in lines[-1]


@pytest.mark.parametrize("family", runnable_families(), ids=lambda family: family.name)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_peak_kernel_does_the_flops_that_it_is_credited_with(family, dtype):
    burst = Burst.of(family, np.dtype(dtype), 1001)
    counts = burst.run()
    assert 2 * counts.sum() == burst.flops and counts[0].nbytes == family.vector_bytes


def test_families_are_each_set_against_their_own_peak():
    results = document_of("--families", "float32 16")["results"]
    assert [x["family"] for x in results] == gs.kernels()
    assert all(x["share"] == x["gflops"] / x["peak_gflops"] for x in results)
    lines = words_by_line(output_of("bench", "--families", "float32 16", "--kernel", "generic"))
    assert [x.split()[0] for x in lines[1:] if " @ " in x] == ["generic"]


def test_a_sweep_finds_both_sides_of_every_boundary():
    sizes = sweep.sizes_along(1000, lambda size: (size > 100) + (size > 110) + (size > 999))
    assert sizes[:9] == [1, 2, 3, 4, 6, 8, 11, 16, 23]
    assert sizes[-13:] == [91, 100, 101, 110, 111, 128, 181, 256, 362, 512, 724, 999, 1000]


@pytest.mark.parametrize(
    ("algorithm", "flops", "seconds", "expected"),
    [
        ("next", 101, 1.1, False),
        ("next", 101, 1.5, True),
        ("next", 200, 2.2, False),
        ("next", 101, 0.7, True),
        ("same", 200, 0.7, True),
        ("same", 200, 4.0, False),
    ],
)
def test_what_counts_as_a_cliff(algorithm, flops, seconds, expected):
    before = sweep.Point(1, "same", 100, 1.0, 1.0, 1.0, agrees=True)
    after = before._replace(algorithm=algorithm, flops=flops, one_thread=seconds)
    assert sweep.is_cliff(before, after) == expected


def test_a_sweep_sees_through_a_machine_that_slows_down(monkeypatch):
    slowness = (1.01**turn for turn in itertools.count())

    def seconds(call, _span):
        m, threads = len(call.args[0]), gs.num_threads()
        return m * (3 if m == 3 else 1) * (1.5 if (m, threads) == (2, 2) else 1) * next(slowness)

    monkeypatch.setattr(sweep, "best_seconds", seconds)
    points = sweep.run(sweep.Line("m", parse("6x1x1")))
    assert [x.size for x in points if x.threads_harm] == [2]
    assert [x.size for x in points if x.is_cliff] == [4]
    # Doubtful or not, each point has four turns a round; the first has no point before it.
    assert next(slowness) == 1.01 ** ((4 * len(points) - 1) * sweep._ROUNDS)


def test_a_sweep_grows_each_size_in_turn(monkeypatch):
    results = document_of("--sweep", "2x1x3")["results"]
    assert [(x["axes"], x["size"], x["flops"]) for x in results] == [
        *(("m", 1, 6), ("m", 2, 12)),
        *(("k", 1, 4), ("k", 2, 8), ("k", 3, 12)),
    ]
    monkeypatch.setattr(sweep, "USUAL_LINES", [("s", "2x2x1x3", "TN")])
    lines = words_by_line(output_of("bench", "--sweep"))
    assert "stack length up to float64 2x2x3 @ 2x3x1 TN" in lines
    assert lines[-1].startswith("2 sizes: ")


@pytest.mark.slow
def test_startup_measures_each_cost_away_from_the_users_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path))
    for name, value in {"_REPEATS": 1, "_ASSORTED_SHAPES": 3, "_SMALL_SHAPES": 50}.items():
        monkeypatch.setattr(startup, name, value)
    results = document_of("--startup")["results"]
    assert [x["limit"] for x in results] == [0.15, 0.35, 3, 3, 1]
    assert all(x["seconds"] > 0 for x in results) and not disk_cache.KERNELS.entries()


def test_startup_marks_a_cost_that_is_over_budget(monkeypatch):
    costs = [startup.Cost("load", 0.2, 1.5, "import numpy", 0.1), startup.Cost("compile", 2, 3)]
    monkeypatch.setattr(startup, "MEASUREMENTS", {x.name: lambda x=x: x for x in costs})
    lines = words_by_line(output_of("bench", "--startup"))
    assert lines[-2:] == ["load 200 ms 2.00x import numpy 1.5x over", "compile 2 s 3 s"]


def test_the_plot_shows_every_case_and_the_peak(times, tmp_path, monkeypatch):
    monkeypatch.setattr(scaling, "SIZES", (4, 5))
    monkeypatch.setattr(modes.hardware, "cpu_name", lambda: "<$2^x$>")
    times += [{"gemmsmith": 1, "NumPy": x} for x in (3.21, 0.456, 1, 1)]
    output_of("bench", "4", "5", "--plot", tmp_path / "plot.SVG")
    texts = set(ElementTree.parse(tmp_path / "plot.SVG").getroot().itertext())
    assert texts >= {"float64 4x4 @ 4x4 NN", "3.21", "0.46", "measured peak"}
    assert any(text.startswith("<$2^x$>, ") for text in texts)
    assert [path.name for path in tmp_path.iterdir()] == ["plot.SVG"]


def test_a_plot_of_several_groups_has_each_ones_mean_and_marks():
    def result(group, peer, agrees=True):
        seconds = {"gemmsmith": 1, "NumPy": 99, "PyTorch": peer}
        return comparison.Result(group, f"case {peer}", seconds, agrees)

    results = [result("small", 2), result("small", 8), result("sums", 0.5, agrees=False)]
    picture = plot.draw(results, scaling.Rates({"NumPy": {4: 1}}, 1, False), "", "svg")
    texts = set(ElementTree.fromstring(picture).itertext())
    assert texts >= {"small", "4.00", "sums (WRONG)", "0.50"} and "case 2" not in texts


def test_sharing_says_how_much_speed_each_side_keeps(monkeypatch):
    for name, value in {"SHAPES": [(3, 4, 5)], "ROUNDS": 1, "SPAN": 0}.items():
        monkeypatch.setattr(sharing, name, value)
    monkeypatch.setattr(sharing, "installed", lambda: ["numpy.dot"])
    (result,) = document_of("--sharing")["results"]
    assert result["product"] == "3x4x5" and result["theirs_in_turn"] > 0
    monkeypatch.setattr(sharing, "measure", lambda *_: [sharing.Turns("x", "y", 1, 2, 3, 4)])
    assert "x y 1 s 50% 3 s 75%" in words_by_line(output_of("bench", "--sharing"))

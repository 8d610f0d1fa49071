"""Defaults from variables, the CPU, control groups and threadpoolctl; and what importing costs."""

import os

import pytest
import threadpoolctl
from support.marks import linux_only
from support.processes import run_python

import gemmsmith as gs
from gemmsmith._api import options, threads
from gemmsmith._api.threads import default_threads
from gemmsmith._cpu.machine import families, hardware


@pytest.fixture
def six_cores(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 6)
    for name in "GEMMSMITH_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("ours", "openmps", "threads"),
    [("", "", 6), ("3", "5", 3), (" 9 ", "", 9), ("", "5", 5), ("", "4,2", 4), ("", "0", 6)],
)
def test_default_threads(six_cores, monkeypatch, ours, openmps, threads):
    monkeypatch.setenv("GEMMSMITH_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmps)
    assert default_threads() == threads


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5"])
def test_a_bad_thread_count_is_ignored_with_a_warning(six_cores, monkeypatch, text):
    monkeypatch.setenv("GEMMSMITH_NUM_THREADS", text)
    with pytest.warns(UserWarning, match="GEMMSMITH_NUM_THREADS"):
        assert default_threads() == 6


def test_an_unknown_family_is_ignored_with_a_warning(monkeypatch):
    monkeypatch.setenv("GEMMSMITH_KERNEL", "mmx")
    with pytest.warns(UserWarning, match="GEMMSMITH_KERNEL.*generic"):
        assert options.default_settings().kernel == 0


def test_the_accuracy_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("GEMMSMITH_ACCURACY", " Normwise")
    assert options.default_settings().is_normwise
    monkeypatch.setenv("GEMMSMITH_ACCURACY", "fast")
    with pytest.warns(UserWarning, match="GEMMSMITH_ACCURACY.*normwise"):
        assert not options.default_settings().is_normwise


def test_the_variables_reach_a_new_process():
    code = "import gemmsmith as gs; print(gs.num_threads(), gs.plan(gs.add, 1.0, 1.0).kernel)"
    assert run_python(code, GEMMSMITH_NUM_THREADS=7, GEMMSMITH_KERNEL=" Generic") == "7 generic"


@linux_only
def test_affinity_and_quota_both_limit_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 5, 9})
    for quotas, cores in ([], 3), ([8], 3), ([8, 2], 2):
        monkeypatch.setattr(hardware, "cgroup_quotas", lambda *_, quotas=quotas: quotas)
        assert hardware.usable_cores() == cores


@pytest.mark.parametrize(
    ("memberships", "files", "quotas"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000\n"}, [3]),
        ("0::/elsewhere", {"cpu.max": "1000 100000"}, [1]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        (
            "5:cpuset:/a\n3:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [4],
        ),
    ],
)
def test_cgroup_quotas(tmp_path, memberships, files, quotas):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert hardware.cgroup_quotas(memberships, tmp_path) == quotas


def test_threadpoolctl_lists_and_caps_the_pool():
    (pool,) = (x for x in threadpoolctl.threadpool_info() if x["internal_api"] == "gemmsmith")
    assert (pool["user_api"], pool["num_threads"]) == ("blas", gs.num_threads())
    with gs.options(threads=9):
        with threadpoolctl.threadpool_limits(3, "blas"):
            with threadpoolctl.threadpool_limits(1, "blas"):
                assert gs.num_threads() == 1
            assert gs.num_threads() == 3
            with gs.options(threads=2):
                assert gs.num_threads() == 2
        assert gs.num_threads() == 9


@pytest.mark.parametrize(
    ("architecture", "features", "names"),
    [
        ("x86_64", "SSE2", "sse2 generic"),
        ("x86_64", "SSE2 AVX AVX2", "avx sse2 generic"),
        ("x86_64", "SSE2 AVX AVX2 FMA3 F16C AVX512F", "avx2 avx sse2 generic"),
        ("x86_64", "SSE2 AVX AVX2 FMA3 F16C AVX512_SKX", "avx512 avx2 avx sse2 generic"),
        ("aarch64", "ASIMD", "neon generic"),
        ("riscv64", "", "generic"),
    ],
)
def test_families_follow_from_features(monkeypatch, architecture, features, names):
    monkeypatch.setattr(hardware, "architecture", lambda: architecture)
    monkeypatch.setattr(hardware, "features", lambda: frozenset(features.split()))
    assert [x.name for x in families.runnable_families.__wrapped__()] == names.split()


def test_importing_loads_neither_llvm_nor_an_optional_package():
    loaded = run_python("import sys, gemmsmith; print(*sys.modules)").split()
    heavy = {"llvmlite", "rich", "ml_dtypes", "torch", "cupy", "dask", "scipy", "matplotlib"}
    assert "gemmsmith" in loaded
    assert not heavy.intersection(loaded)

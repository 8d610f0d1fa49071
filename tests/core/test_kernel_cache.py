"""Promise 8: whatever happens to the kernel cache costs a compile and nothing else."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from support.marks import posix_only
from support.processes import finish, isolated, run_python, start_python

import gemmsmith as gs
from gemmsmith._core.disk_cache import KERNELS
from gemmsmith._cpu.jit import loader

PRODUCT = """
import numpy as np, gemmsmith as gs
from gemmsmith._cpu.jit.compiler import statistics
{prelude}
a = np.arange(9.0).reshape(3, 3)
assert (gs.matmul(a, a + 1) == a.dot(a + 1)).all() and (gs.add(a, a) == 2 * a).all()
print(statistics.compiled)
"""
CODE = np.random.default_rng(0).bytes(3000)


def compiles(folder, prelude=""):
    return int(run_python(PRODUCT.format(prelude=prelude), GEMMSMITH_CACHE_DIR=folder))


@pytest.fixture
def entry(tmp_path, monkeypatch):
    """The file of the one kernel, "k", in a cache of its own."""
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path / "cache"))
    KERNELS.write("k", CODE)
    assert KERNELS.read("k") == CODE
    (path,) = Path(KERNELS.folder()).iterdir()
    return path


def test_a_second_process_compiles_nothing_and_damage_costs_one_compile(tmp_path):
    count = compiles(tmp_path)
    assert count >= 2
    assert compiles(tmp_path) == 0
    truncated, altered, *_ = (tmp_path / "kernels").iterdir()
    os.truncate(truncated, truncated.stat().st_size // 2)
    altered.write_bytes(altered.read_bytes()[:200].ljust(altered.stat().st_size, b"\xcc"))
    assert compiles(tmp_path) == 2
    assert compiles(tmp_path) == 0


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A copy of the package, which new processes import."""
    copy = shutil.copytree(Path(gs.__file__).parent, tmp_path / "site" / "gemmsmith")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    return copy


def upgrade(path):
    return f"with open({str(path)!r}, 'a') as file: file.write('# changed')"


@pytest.mark.slow
def test_a_change_to_any_module_retires_the_kernels(tmp_path, installed):
    count = compiles(tmp_path)
    assert compiles(tmp_path) == 0
    for path in installed / "__init__.py", max(installed.rglob("*.py")):
        run_python(upgrade(path))
        assert compiles(tmp_path) == count


def test_an_upgrade_under_a_running_program_gets_none_of_its_kernels(tmp_path, installed):
    count = compiles(tmp_path, upgrade(installed / "__init__.py"))
    assert compiles(tmp_path) == count > 0


@pytest.mark.slow
def test_eight_processes_fill_one_empty_cache(tmp_path):
    code = PRODUCT.format(prelude="import sys; print(flush=True); sys.stdin.readline()")
    processes = [start_python(code, GEMMSMITH_CACHE_DIR=tmp_path / "new") for _ in range(8)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    counts = [int(finish(process)) for process in processes]
    assert sum(counts) >= len(list((tmp_path / "new" / "kernels").iterdir())) == compiles(tmp_path)
    assert compiles(tmp_path / "new") == 0


def test_a_cache_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    assert compiles(tmp_path / "file" / "cache") >= 2


def test_a_full_disk_leaves_no_part_of_a_kernel(tmp_path):
    cap = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert compiles(tmp_path, f"import sys; sys.dont_write_bytecode = True; {cap}") >= 2
    assert not list((tmp_path / "kernels").iterdir())


def test_a_read_only_cache_is_read_and_left_alone(tmp_path):
    count = compiles(tmp_path)
    folder = tmp_path / "kernels"
    next(folder.iterdir()).unlink()
    folder.chmod(0o500)
    # Root writes anywhere until it gives up its capabilities: version 3, and every set empty.
    drop = "import ctypes as c; c.CDLL(None).capset((c.c_int * 2)(0x20080522), (c.c_int * 6)())"
    assert compiles(tmp_path, drop if os.geteuid() == 0 else "") == 1
    assert len(list(folder.iterdir())) == count - 1
    folder.chmod(0o700)


@pytest.mark.parametrize("length", [0, 1, 31, 32, 33, 3031])
def test_a_truncated_file_is_a_miss(entry, length):
    os.truncate(entry, length)
    assert KERNELS.read("k") is None


@pytest.mark.parametrize("position", [0, 31, 32, 1500, -1])
def test_one_flipped_bit_is_a_miss(entry, position):
    content = bytearray(entry.read_bytes())
    content[position] ^= 1
    entry.write_bytes(content)
    assert KERNELS.read("k") is None


@pytest.mark.skipif(os.name != "posix", reason="the file would really fill the disk")
def test_a_file_grown_to_a_terabyte_is_a_miss(entry):
    os.truncate(entry, 1 << 40)
    assert KERNELS.read("k") is None


def test_another_kernels_file_is_a_miss(entry):
    entry.rename(entry.with_stem("other"))
    assert KERNELS.read("other") is None


@posix_only
@pytest.mark.parametrize("replace", [os.mkdir, lambda x: os.mkfifo(x), lambda x: os.symlink(x, x)])
def test_what_is_not_a_file_is_a_miss(entry, replace):
    entry.unlink()
    replace(entry)
    assert KERNELS.read("k") is None
    KERNELS.write("k", CODE)
    KERNELS.trim(0)
    assert not KERNELS.entries()


def test_files_are_private_whatever_the_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path / "cache"))
    umask = os.umask(0)
    try:
        KERNELS.write("k", CODE)
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(x.stat().st_mode) for x in sorted(tmp_path.rglob("*"))] == [
        0o700,
        0o700,
        0o600,
    ]


@pytest.mark.parametrize("bit", [stat.S_IWGRP, stat.S_IWOTH])
@pytest.mark.parametrize("is_folder", [False, True])
def test_code_that_others_could_have_written_is_not_run(entry, bit, is_folder):
    path = entry.parent if is_folder else entry
    path.chmod(path.stat().st_mode | bit)
    assert KERNELS.read("k") is None


def test_another_users_cache_is_neither_read_nor_written(entry, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert KERNELS.read("k") is None
    KERNELS.write("other", CODE)
    assert list(entry.parent.iterdir()) == [entry]


def test_the_cache_is_bounded_and_the_oldest_go_first(entry, monkeypatch):
    monkeypatch.setattr(KERNELS, "max_bytes", 10 * 4096)
    os.utime(entry, (0, 0))
    for number in range(300):
        KERNELS.write(f"k{number}", CODE)
    assert not entry.exists()
    assert 10 <= len(KERNELS.entries()) <= 10 + 64


@pytest.mark.slow
@isolated
def test_200_assorted_shapes_share_a_few_kernels():
    for m, n, k in (1000 ** np.random.default_rng(0).random((200, 3))).astype(int):
        assert gs.matmul(np.ones((m, k)), np.ones((k, n)))[-1, -1] == k
    assert loader.count() <= 25  # about three seconds of compiling

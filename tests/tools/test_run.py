"""`gemmsmith run`, in real processes: a program must not be able to tell it from `python`."""

import os
import signal
import subprocess
import sys
import zipfile

import pytest
from support.processes import PATIENCE

from gemmsmith._tools import shapes

WHO_AM_I = """
import pickle, sys
class Own: pass
print(__name__, __file__, __package__, __spec__ and __spec__.name, sys.argv, sys.path[0])
print(sorted(globals()), type(__builtins__), pickle.loads(pickle.dumps(Own)) is Own, input())
"""
PRODUCTS = """
import atexit, os, numpy as np
os.chdir("/")
for _ in range(3):
    np.ones((30, 31)) @ np.ones((31, 32))
atexit.register(lambda: np.dot(a := np.ones((8, 8), "f4"), np.ones((8, 8), "f4").T, out=a))
print("done")
raise SystemExit(7)
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(*words):
    done = subprocess.run(
        [sys.executable, *words], input="typed", capture_output=True, text=True, timeout=PATIENCE
    )
    return done.returncode, done.stdout, done.stderr


def run(*words):
    return python("-m", "gemmsmith", "run", *words)


@pytest.mark.parametrize(
    "target", [["tools/a b.py"], ["-m", "tools.inner"], ["-m", "tools"], ["tools"], ["app.zip"]]
)
def test_a_program_sees_what_python_would_show_it(tmp_path, target):
    (tmp_path / "tools").mkdir()
    for name in ("a b.py", "inner.py", "__main__.py"):
        (tmp_path / "tools" / name).write_text(WHO_AM_I)
    with zipfile.ZipFile("app.zip", "w") as archive:
        archive.writestr("__main__.py", WHO_AM_I)
    words = [*target, "--report", "-h", "--", "-m", "--version", ""]
    wanted = python(*words)
    assert wanted[0] == 0
    assert run(*words) == wanted


@pytest.mark.parametrize(
    "source",
    [
        b"def f(): raise KeyError('[red]')\nf()",
        b"x = (",
        b"raise KeyboardInterrupt",
        b"raise GeneratorExit",
        b"import sys; sys.exit('why')",
        b"\xef\xbb\xbfprint(ascii('\xc3\xa9'))\r\nprint(2)\r\n",
        b"# coding: latin-1\nprint(ascii('\xe9'))",
    ],
)
def test_sources_and_endings_are_pythons(tmp_path, source):
    (tmp_path / "a.py").write_bytes(source)
    assert run("a.py") == python("a.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["-c", WHO_AM_I.replace("__file__", "__loader__"), "--report", "-c", "--", "-m", ""],
        ["-c", "import sys; print(sys.argv)", "--", "a"],
        ["-cimport sys; print(sys.argv)", "a"],
        ["-c", "-print(1)"],
        ["-c", "--"],
        ["-c", ""],
        ["-c", "def f(): raise KeyError('[red]')\nf()"],
        ["-c", "x = ("],
        ["-c", " print(1)"],
        ["-c", "raise SystemExit(7)"],
        ["-c", "import statistics; print(statistics.is_theirs)"],
    ],
)
def test_code_runs_as_python_runs_it(tmp_path, words):
    (tmp_path / "statistics.py").write_text("is_theirs = True")
    assert run(*words) == python(*words)


def test_a_plain_run_imports_and_records_no_more_than_it_needs():
    show = (
        "import sys, gemmsmith as gs\n"
        "assert gs._runtime.swap_recorder(None) is None\n"
        "assert not gs._core.imports.late_import.cache_info().currsize\n"
        "print(*sys.modules)"
    )
    status, output, errors = run("-c", show)
    assert status == 0, errors
    prefix = "gemmsmith._tools."
    assert {x.removeprefix(prefix) for x in output.split() if x.startswith(prefix)} == {
        *("cli", "cli.accuracy", "cli.errors", "cli.run"),
        *("child_startup", "our_modules", "script_runner"),
    }
    assert "llvmlite" not in output.split()


def test_scipy_is_reported_when_the_program_imports_it():
    pytest.importorskip("scipy")
    code = "from scipy.linalg import eigh, qr\neigh([[1.0]])\nqr([[1.0]])"
    errors = " ".join(run("--report", "-c", code)[2].split())
    assert "<string>:2 scipy.linalg.eigh" in errors and "<string>:3 scipy.linalg.qr" in errors


# Names of modules that gemmsmith imports: with itself, for its commands, or for a first product.
OWN_NAMES = (
    *("string", "hashlib", "dataclasses", "threadpoolctl", "mmap"),
    *("statistics", "csv", "argparse", "signal", "random", "rich", "decimal"),
    *("json", "logging", "subprocess", "platformdirs", "opt_einsum"),
)
USES_ITS_OWN = f"""
import sys
import numpy as np
import gemmsmith as gs
assert not {{*{OWN_NAMES}}} & getattr(sys, "ran", set()), sys.ran
def is_taken(function, *args):
    taken = []
    before = gs._runtime.swap_recorder(lambda *call: taken.append(call[-1] is None))
    function(*args)
    gs._runtime.swap_recorder(before)
    return taken == [True]
print(all(__import__(name).is_theirs for name in {OWN_NAMES}))
a = np.ones((60, 60))
print(is_taken(np.dot, a, a), is_taken(np.einsum, "ij,jk,kl", a, a, a), (a @ a)[0, 0])
"""


def write_own_modules(folder):
    folder.mkdir(exist_ok=True)
    for name in OWN_NAMES:
        (folder / f"{name}.py").write_text(
            "import sys\nsys.ran = {__name__, *getattr(sys, 'ran', ())}\nis_theirs = True"
        )


@pytest.mark.parametrize("target", [["app/a.py"], ["a.py"], ["-m", "a"], ["app"]])
def test_a_program_gets_its_own_modules_and_we_do_not(tmp_path, target):
    folder = tmp_path / "app" if "app" in target[0] else tmp_path
    write_own_modules(folder)
    for name in "a.py", "__main__.py":
        (folder / name).write_text(USES_ITS_OWN)
    status, output, errors = run("--report", *target)
    assert (status, output) == (0, "True\nTrue True 60.0\n"), errors
    assert " in 1 call that gemmsmith took" in errors and "60x60 @ 60x60" in errors


def test_another_package_may_change_its_arguments_before_it_imports_us(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("import sys; sys.argv += 'abcdef'; import gemmsmith")
    (tmp_path / "app/__main__.py").write_text("import sys; print(sys.path[0])")
    assert python("-m", "app") == (0, f"{os.getcwd()}\n", "")


def test_a_folder_that_the_program_puts_on_its_path_comes_first_too(tmp_path):
    write_own_modules(tmp_path / "lib")
    (tmp_path / "a.py").write_text(
        "import sys; sys.path.insert(0, 'lib')\n"
        "import csv, json, statistics, string\n"
        "print(csv.is_theirs, json.is_theirs, statistics.is_theirs, string.is_theirs)"
    )
    assert run("a.py") == (0, "True True True True\n", "")


@pytest.mark.parametrize("first", ["", "np.einsum('ij,jk,kl', *np.ones((3, 59, 59)))\n"])
def test_we_do_not_take_modules_from_a_folder_that_is_added_later(tmp_path, first):
    """Whether the first import to search there is the program's, or ours."""
    write_own_modules(tmp_path / "lib")
    (tmp_path / "a.py").write_text(
        f"import sys, numpy as np\nsys.path.insert(0, 'lib')\n{first}"
        + USES_ITS_OWN.replace("'threadpoolctl', 'mmap', ", "")  # which must be shared
    )
    status, output, errors = run("--report", "a.py")
    assert (status, output) == (0, "True\nTrue True 60.0\n"), errors
    assert "60x60 @ 60x60" in errors


def test_a_module_with_a_standard_name_can_be_the_program(tmp_path):
    (tmp_path / "statistics.py").write_text("print('theirs')")
    assert run("-m", "statistics") == (0, "theirs\n", "")


@pytest.mark.parametrize("first", ["", "import hashlib, json, sys; sys.ran.clear()\n"])
def test_a_child_gets_its_own_modules_too(tmp_path, first):
    write_own_modules(tmp_path / "app")
    (tmp_path / "app" / "child.py").write_text(first + USES_ITS_OWN)
    (tmp_path / "a.py").write_text(
        "import subprocess, sys\nsubprocess.run([sys.executable, 'app/child.py'])"
    )
    assert run("a.py") == (0, "True\nTrue True 60.0\n", "")


def test_the_programs_libraries_agree_on_their_classes(tmp_path):
    """Of a module that both we and the program import, no library may be left with our copy."""
    (tmp_path / "a.py").write_text(
        "import dataclasses, importlib.metadata, pathlib, rich.pretty, threadpoolctl\n"
        "folder = importlib.metadata.distribution('numpy').locate_file('')\n"
        "print(isinstance(folder, pathlib.Path))\n"
        "print(rich.pretty.pretty_repr(dataclasses.make_dataclass('A', ['x'])(1)))\n"
        "print('gemmsmith' in [x['internal_api'] for x in threadpoolctl.threadpool_info()])"
    )
    assert run("a.py") == (0, "True\nA(x=1)\nTrue\n", "")


def test_spawned_workers_find_the_scripts_functions(tmp_path):
    (tmp_path / "a.py").write_text(
        "import multiprocessing\n"
        "def twice(x): return 2 * x\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as p: print(p.map(twice, [1, 2]))"
    )
    assert run("a.py") == (0, "[2, 4]\n", "")


IS_ON = """
def is_on(_=None):
    import numpy as np, gemmsmith as gs
    with gs.Context() as context:
        np.dot(np.ones((0, 2)), np.ones((2, 2)))
    return context.cache_info().misses == 1
"""
POOLS = {
    "spawn": "import multiprocessing as m\n"
    "    with m.get_context('spawn').Pool(1) as pool: print(pool.apply(is_on))",
    "loky": "from joblib import Parallel, delayed\n"
    "    print(all(Parallel(2)(delayed(is_on)() for _ in range(2))))",
    "dask": "import dask\n"
    "    print(dask.delayed(is_on)().compute(scheduler='processes', num_workers=1))",
}


@pytest.mark.parametrize(
    "pool", ["spawn", *(pytest.param(x, marks=pytest.mark.slow) for x in ("loky", "dask"))]
)
def test_workers_are_accelerated(tmp_path, pool):
    (tmp_path / "a.py").write_text(f"{IS_ON}\nif __name__ == '__main__':\n    {POOLS[pool]}")
    assert run("a.py") == (0, "True\n", "")


def test_a_child_keeps_its_own_start_and_waits_for_numpy(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("is_theirs = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    (tmp_path / "child.py").write_text(
        "import sys, sitecustomize as s\nprint(s.is_theirs, 'numpy' in sys.modules, sys.path)\n"
        f"import gemmsmith\n{IS_ON}\nprint(is_on())"
    )
    (tmp_path / "a.py").write_text(
        "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])"
    )
    start, is_on = python("a.py")[1].splitlines()
    assert start.startswith("True False") and is_on == "False"
    assert run("a.py") == (0, f"{start}\nTrue\n", "")


def test_the_report_and_the_saved_shapes(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path / "empty"))
    (tmp_path / "a.py").write_text(PRODUCTS)
    status, output, errors = run("--report", "--save-shapes", "shapes.txt", "a.py")
    assert (status, output) == (7, "done\n")
    verdict, taken, left = (x.splitlines() for x in errors.split("\n\n"))
    assert verdict[0].startswith("gemmsmith: the program took") and "in 3 calls" in verdict[0]
    assert verdict[1].startswith("Estimated time saved:")
    assert any("for start-up" in x and "for compiling 2 kernels" in x for x in verdict)
    assert " ".join(taken[1].split()) == "line entry shape dtype layout algorithm calls time NumPy"
    assert " ".join(taken[3].split()[:-4]) == "a.py:5 matmul 30x31 @ 31x32 float64 NN small 3"
    assert " ".join(left[3].split()[:-2]) == "a.py:6 dot 8x8 @ 8x8 float32 NT (1) 1"
    assert left[4].endswith(": out overlaps an operand, or does not fit")
    assert set(map(str, shapes.load("shapes.txt"))) == {
        "float64 30x31 @ 31x32 NN",
        "float32 8x8 @ 8x8 NT",
    }


def test_ctrl_c_still_reports_and_a_forked_child_does_not(tmp_path):
    (tmp_path / "a.py").write_text(
        "import os, sys\nif not os.fork(): sys.exit()\nos.wait()\nraise KeyboardInterrupt"
    )
    status, _, errors = run("--report", "a.py")
    assert status == -signal.SIGINT
    assert errors.count("made no call that gemmsmith takes") == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name a script"),
        (["--report", "absent.py"], "cannot open absent.py: No such file"),
        (["-c"], "give code after -c"),
        (["python", "a.py"], "leave out 'python'"),
        (["."], "holds no __main__.py"),
        (["-m", "absent.inner"], "no module named 'absent.inner'"),
        (["-m", "absent.py"], "leave out -m"),
        (["--save-shapes", "absent/shapes.txt", "a.py"], "there is no folder"),
        (["--save-shapes", "a.py", "argument"], "a.py is not a file of shapes"),
    ],
)
def test_mistakes_are_named_before_anything_runs(tmp_path, words, cause):
    (tmp_path / "a.py").write_text("print('ran')")
    status, output, errors = run(*words)
    assert (status, output) == (2, "")
    assert cause in errors and errors.count("\n") == 1
    assert (tmp_path / "a.py").read_text() == "print('ran')"


def test_the_accuracy_reaches_threads_and_child_processes(tmp_path):
    (tmp_path / "show.py").write_text(
        "import subprocess, sys, threading\n"
        "from gemmsmith._core.settings import current_settings as now\n"
        "show = threading.Thread(target=lambda: print(now().is_normwise, flush=True))\n"
        "show.start(), show.join()\n"
        "sys.argv[1:] or subprocess.run([sys.executable, __file__, 'child'])\n"
    )
    assert run("--accuracy", "normwise", "show.py")[1].split() == ["True", "True"]
    assert run("show.py")[1].split() == ["False", "False"]

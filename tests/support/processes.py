"""Fresh interpreters and forked children, for tests of a whole process."""

import functools
import os
import signal
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

# Far beyond any test's need, even emulated: it only turns a hang into a failure.
PATIENCE = 600


def start_python(code, **variables):
    """A variable that is None is removed from the environment."""
    tests = str(Path(__file__).parents[1])
    folders = [tests, *(x for x in sys.path if x.startswith(tests))]  # pytest adds each test's own
    paths = [*folders, *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables}
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", code],
        env={name: str(value) for name, value in variables.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What the process printed. It must succeed, with nothing on its standard error."""
    with process:
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert process.returncode == 0 and not errors, f"status {process.returncode}\n{output}{errors}"
    return output.strip()


def run_python(code, **variables):
    return finish(start_python(code, **variables))


def isolated(test):
    """Runs the test's body in a fresh interpreter. Its parameters must be literals."""

    @functools.wraps(test)
    def run(**parameters):
        module, name = test.__module__, test.__name__
        run_python(
            f"import {module}, support.planning\n"
            "with support.planning.planned_afresh():\n"
            f"    {module}.{name}.__wrapped__(**{parameters!r})"
        )

    return run


def in_child(work):
    """Forks, runs `work` in the child, and asserts that it raised nothing."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()  # Python 3.12 warns of a fork beside threads, which is the point
    if child == 0:
        try:
            signal.alarm(PATIENCE // 5)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def python_functions_run_by(function, *args, **kwargs):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    function(*args, **kwargs)
    sys.setprofile(None)
    return names


@functools.cache
def load_the_compiler():
    """Or the first call that misses the kernel cache would be charged for the planner and LLVM."""
    from gemmsmith._core.imports import late_import
    from gemmsmith._cpu.jit.compiler import assembly_of
    from gemmsmith._cpu.kernels.driver import Driver
    from gemmsmith._cpu.machine.families import FAMILIES

    late_import("gemmsmith._accelerate.planning")
    assembly_of(Driver(FAMILIES[-1]))


def memory(field):
    """Bytes, from Linux's VmRSS, VmHWM or VmSize."""
    if field != "VmSize":
        load_the_compiler()
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) << 10

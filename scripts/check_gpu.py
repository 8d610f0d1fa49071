"""Installs this checkout in a temporary folder, checks it on a GPU, and saves what it finds.

It downloads nothing. The environment must hold NumPy, llvmlite and CuPy; PyTorch is used if it is
there. Whatever else is missing comes from a folder of wheels, which this fills on any machine that
is online, given the Python version of the one with the GPU:

    python scripts/check_gpu.py --fill wheels --python-version 3.12
    python scripts/check_gpu.py --wheels wheels report.json
"""

import argparse
import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 540  # for all steps together
CASE_SECONDS = 60  # for one probe or one case of the benchmark
GRACE_SECONDS = 10  # for an interrupted process to report
SOURCES = ["src", "pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"]
LARGE_PACKAGES = ("numpy", "llvmlite", "cupy", "nvidia")  # left to the environment
TEST_PACKAGES = ["hypothesis", "pytest", "pytest-xdist"]
MARK = "case: "  # starts each line in which a child reports


def main():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("report", nargs="?", type=Path, default=Path("gpu-report.json"))
    parser.add_argument("--wheels", type=Path, help="where to find the packages that are missing")
    parser.add_argument("--fill", type=Path, metavar="WHEELS", help="download them, and stop")
    parser.add_argument("--python-version", default="{}.{}".format(*sys.version_info))
    args = parser.parse_args()
    if args.fill:
        target = "--only-binary=:all:", "--python-version", args.python_version
        download = "-m", "pip", "download", "-d", args.fill, *target, *requirements()
        return subprocess.call([sys.executable, *download])
    if args.report.is_dir() or not os.access(args.report.parent, os.W_OK):
        parser.error(f"cannot write {args.report}")
    if args.wheels and not args.wheels.is_dir():
        parser.error(f"{args.wheels} is not a folder")

    with tempfile.TemporaryDirectory(prefix="gemmsmith-gpu-") as folder:
        check = Check(Path(folder), args.report, args.wheels)
        for name, step, max_seconds, is_needed in STEPS:
            if not check.take(name, step, max_seconds) and is_needed:
                break
    return int(any(outcome["status"] != 0 for outcome in check.report.values()))


def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    wanted = [
        *project["build-system"]["requires"],
        *project["project"]["dependencies"],
        *project["project"]["optional-dependencies"]["cuda13"],
    ]
    return [x for x in wanted if not x.startswith(LARGE_PACKAGES)] + TEST_PACKAGES


class Check:
    """One run. The report is saved after every result, so a run that is cut short keeps them."""

    def __init__(self, work, path, wheels):
        self.work, self.wheels, self.report, self._path = work, wheels, {}, path
        self.outcome = {}  # of the step under way
        self._deadline = self._end = time.monotonic() + SECONDS

    def take(self, name, step, max_seconds):
        started = time.monotonic()
        self._deadline = min(self._end, started + max_seconds)
        self.outcome = self.report[name] = {"status": "unfinished", "log": ""}
        status = step(self)
        self.outcome |= {"status": status, "seconds": round(time.monotonic() - started, 1)}
        self.save()
        print(f"{name}: status {status} after {self.outcome['seconds']} s", flush=True)
        if status != 0:
            print(self.outcome["log"][-2000:], file=sys.stderr)
        return status == 0

    def save(self):
        draft = self._path.with_name(f".{self._path.name}.{os.getpid()}")
        draft.write_text(json.dumps(self.report, indent=2))
        draft.replace(self._path)

    @property
    def seconds_left(self):
        return self._deadline - time.monotonic()

    def python(self, *arguments, on_case=None):
        """Returns the exit status, or "timed out". Each case reported renews a shorter limit."""
        paths = os.pathsep.join(map(str, (self.work / "site", ROOT / "scripts")))
        variables = {"PYTHONPATH": paths, "GEMMSMITH_CACHE_DIR": str(self.work / "cache")}
        process = subprocess.Popen(
            [sys.executable, "-B", "-u", *map(str, arguments)],
            cwd=ROOT,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # so that its own children end with it
        )
        heard = [time.monotonic()]

        def listen():
            for line in process.stdout:
                if on_case and line.startswith(MARK):
                    heard.append(time.monotonic())
                    on_case(json.loads(line.removeprefix(MARK)))
                else:
                    self.outcome["log"] = (self.outcome["log"] + line)[-50_000:]

        listener = threading.Thread(target=listen)
        listener.start()
        try:
            while self.seconds_left > 0 and not (
                on_case and time.monotonic() > heard[-1] + CASE_SECONDS
            ):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return process.wait(0.2)
            # Interrupted, pytest still prints its failures.
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            return "timed out"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            listener.join()
            process.stdout.close()


def packages(check):
    """Only those that the environment lacks, so that none of its own is hidden or changed."""
    offline = "-m", "pip", "install", "--no-index", "--disable-pip-version-check"
    links = ("--find-links", check.wheels.resolve()) if check.wheels else ()
    listing = check.work / "missing.json"
    rehearsal = "--dry-run", "--break-system-packages", "--report", listing  # it changes nothing
    if status := check.python(*offline, *links, *rehearsal, *requirements()):
        check.outcome["log"] += "Fill a folder with --fill, and name it with --wheels.\n"
        return status
    missing = [x["download_info"]["url"] for x in json.loads(listing.read_bytes())["install"]]
    return (
        check.python(*offline, "--no-deps", "-t", check.work / "site", *missing) if missing else 0
    )


def install(check):
    """From a copy, so that the checkout gets no build products."""
    source = check.work / "source"
    source.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.so"))
        else:
            shutil.copy(ROOT / name, source)
    offline = "--no-build-isolation", "--no-deps", "--no-index"
    return check.python("-m", "pip", "install", *offline, "-t", check.work / "site", source)


def device(check):
    """Fails without a GPU, where the tests would only skip."""
    code = "import sys; from gemmsmith._cuda import status; sys.exit(status.obstacle())"
    return check.python("-c", code)


def tests(check):
    junit = check.work / "junit.xml"
    # Other plugins stay out: pytest-benchmark, for one, crashes a run with several workers.
    plugins = "--disable-plugin-autoload", "-p", "xdist.plugin", "-p", "no:cacheprovider"
    workers = "-n", min(16, os.cpu_count())  # most of the time goes to compiling kernels
    options = "-q", "--tb=short", "--show-capture=no", f"--junitxml={junit}"
    status = check.python("-m", "pytest", *plugins, *workers, *options, "-m", "gpu", "tests/cuda")
    if junit.exists():
        counts = ElementTree.parse(junit).find("testsuite").attrib
        names = "tests", "failures", "errors", "skipped"
        check.outcome["result"] = {name: int(counts[name]) for name in names}
    return status


def cases_of(module, check):
    """Runs `module.cases()`. After a crash or a hang, a new process takes the next case."""
    results = check.outcome["result"] = []

    def record(case):
        if "outcome" in case:
            results[-1] = {"name": case["name"], **case["outcome"]}
        else:
            results.append({"name": case["name"], "error": "unfinished"})
        check.save()

    while True:
        done = len(results)
        code = f"import check_gpu, {module}; check_gpu.serve({module}.cases(), {done})"
        status = check.python("-c", code, on_case=record)
        if status == 0:
            return int(any("error" in x or x.get("agrees") is False for x in results))
        if len(results) > done and "error" in results[-1]:
            results[-1]["error"] = f"status {status}: {check.outcome['log'][-1500:]}"
        if len(results) == done or check.seconds_left <= 0:
            return status


def serve(cases, done):
    """In the child. An error ends it, because a fault on a GPU spoils every later call."""
    for name, run in cases[done:]:
        print(f"\n{MARK}{json.dumps({'name': name})}")
        print(f"\n{MARK}{json.dumps({'name': name, 'outcome': run()})}")


# The name, the function, its limit in seconds, and whether the later steps need it.
STEPS = [
    ("packages", packages, 60, True),
    ("install", install, 90, True),
    ("device", device, 30, True),
    ("probes", functools.partial(cases_of, "probe_cublas"), 90, False),
    ("tests", tests, 210, False),
    ("benchmark", functools.partial(cases_of, "gemmsmith._tools.bench.cuda"), SECONDS, False),
]

if __name__ == "__main__":
    sys.exit(main())

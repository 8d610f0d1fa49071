"""Installs this checkout in a temporary folder, checks it on a GPU, and saves what it found.

Usage: python scripts/check_gpu.py [REPORT.json]

It downloads nothing, so the environment must hold gemmsmith's dependencies, CuPy, cuda-pathfinder,
ml_dtypes, setuptools 77 or later, pytest and hypothesis. PyTorch is used if it is there.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 470  # for all steps together
SOURCES = ["src", "pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("report", nargs="?", type=Path, default=Path("gpu-report.json"))
    path = parser.parse_args().report
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        parser.error(f"cannot write {path}")

    report, deadline = {}, time.monotonic() + SECONDS
    with tempfile.TemporaryDirectory(prefix="gemmsmith-gpu-") as folder:
        work = Path(folder)
        for name, step, most_seconds, is_needed in STEPS:
            seconds = max(1, min(most_seconds, deadline - time.monotonic()))
            report[name] = outcome = step(work, seconds)
            print(f"{name}: status {outcome['status']} after {outcome['seconds']} s", flush=True)
            # Saved after each step, so that a run which is cut short still tells something.
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            draft.write_text(json.dumps(report, indent=2))
            draft.replace(path)
            if outcome["status"] != 0:
                print(outcome["log"][-2000:], file=sys.stderr)
                if is_needed:
                    break
    return int(any(outcome["status"] != 0 for outcome in report.values()))


def python(work, seconds, *arguments, cwd=ROOT, prints_json=False):
    variables = {"PYTHONPATH": str(work / "site"), "GEMMSMITH_CACHE_DIR": str(work / "cache")}
    started = time.monotonic()
    try:
        process = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, **variables},
            capture_output=True,
            timeout=seconds,
        )
        status = process.returncode
    except subprocess.TimeoutExpired as error:
        process, status = error, "timed out"
    output, errors = ((x or b"").decode(errors="replace") for x in (process.stdout, process.stderr))
    outcome = {"status": status, "seconds": round(time.monotonic() - started, 1)}
    if prints_json and output.rstrip().endswith("}"):
        outcome["result"], output = json.loads(output), ""
    return {**outcome, "log": (output + errors)[-50_000:]}


def install(work, seconds):
    """From a copy, so that the checkout gets no build products."""
    source = work / "source"
    source.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.so"))
        else:
            shutil.copy(ROOT / name, source)
    offline = "--no-build-isolation", "--no-deps", "--no-index"
    return python(work, seconds, "-m", "pip", "install", *offline, "-t", work / "site", source)


def device(work, seconds):
    """Fails without a GPU, where the tests would only skip."""
    code = "import sys; from gemmsmith._cuda import status; sys.exit(status.obstacle())"
    return python(work, seconds, "-c", code)


def probes(work, seconds):
    return python(work, seconds, ROOT / "scripts" / "probe_cublas.py", prints_json=True)


def tests(work, seconds):
    junit = work / "junit.xml"
    options = "-q", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={junit}"
    if importlib.util.find_spec("xdist"):
        options += "-n", "4"  # most of the time goes to compiling kernels
    outcome = python(work, seconds, "-m", "pytest", "-m", "gpu", *options, "tests/cuda")
    if junit.exists():
        counts = ElementTree.parse(junit).find("testsuite").attrib
        outcome["result"] = {x: int(counts[x]) for x in ("tests", "failures", "errors", "skipped")}
    return outcome


def benchmark(work, seconds):
    command = "-m", "gemmsmith", "bench", "--device", "--json"
    return python(work, seconds, *command, prints_json=True)


# The name, the function, its limit in seconds, and whether the later steps need it.
STEPS = [
    ("install", install, 90, True),
    ("device", device, 30, True),
    ("probes", probes, 45, False),
    ("tests", tests, 240, False),
    ("benchmark", benchmark, SECONDS, False),
]

if __name__ == "__main__":
    sys.exit(main())

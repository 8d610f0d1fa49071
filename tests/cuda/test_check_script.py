"""scripts/check_gpu.py keeps every result that it can, whatever becomes of the others."""

import functools
import json
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the script is for Linux")

CASES = """
import os, time
def cases():
    return [
        ("first", lambda: {"agrees": True}),
        ("raises", lambda: 1 / 0),
        ("crashes", lambda: os._exit(11)),
        ("hangs", lambda: time.sleep(600)),
        ("last", lambda: print("noise", end="") or {"saved": open(REPORT).read()}),
    ]
"""


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    import check_gpu

    return check_gpu


def outcome_of(script, folder, source):
    report = folder / "report.json"
    (folder / "site").mkdir()
    (folder / "site" / "made_up.py").write_text(f"REPORT = {str(report)!r}\n{source}")
    check = script.Check(folder, report, wheels=None)
    assert not check.take("cases", functools.partial(script.cases_of, "made_up"), 120)
    return json.loads(report.read_text())["cases"]


@pytest.mark.slow
def test_an_error_a_crash_and_a_hang_each_cost_one_case(script, tmp_path, monkeypatch):
    monkeypatch.setattr(script, "CASE_SECONDS", 5)
    first, raises, crashes, hangs, last = outcome_of(script, tmp_path, CASES)["result"]
    assert first == {"name": "first", "agrees": True}
    assert "ZeroDivisionError" in raises["error"]
    assert crashes["error"].startswith("status 11")
    assert hangs["error"].startswith("status timed out")
    assert json.loads(last["saved"])["cases"]["result"][0] == first


def test_cases_that_cannot_be_listed_end_the_step(script, tmp_path):
    outcome = outcome_of(script, tmp_path, "import no_such_package")
    assert outcome["result"] == [] and "no_such_package" in outcome["log"]


def test_the_wheels_cover_what_a_gpu_machine_may_lack(script):
    wanted = " ".join(script.requirements())
    assert all(x in wanted for x in ("platformdirs", "setuptools", "ml_dtypes", "pytest-xdist"))
    assert "numpy" not in wanted and "cupy" not in wanted

"""The C runtime's folders are layers, in the order in which the manual lists them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RUNTIME = ROOT / "src" / "runtime"
pytestmark = pytest.mark.skipif(not RUNTIME.exists(), reason="needs the source tree")


def layers():
    """Top first."""
    table = (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("| Folder | Job |")[2]
    return re.findall(r"`(\w+)/`", table.partition("\n\n")[0])


def test_each_folder_is_a_layer_with_one_header():
    headers = sorted(x.relative_to(RUNTIME).as_posix() for x in RUNTIME.rglob("*.h"))
    assert headers == sorted(f"{name}/{name}.h" for name in layers())
    assert {x.parent.name for x in RUNTIME.rglob("*.c")} <= {"runtime", *layers()}


def test_nothing_is_included_or_declared_from_above():
    order, bodies = layers(), {}
    for name in order:
        bodies[name] = "".join(x.read_text("utf-8") for x in (RUNTIME / name).glob("*.c"))
    for depth, name in enumerate(order):
        header = (RUNTIME / name / f"{name}.h").read_text("utf-8")
        allowed = {f"{name}.h", *(f"../{x}/{x}.h" for x in order[depth + 1 :])}
        assert set(re.findall(r'#include "(.*)"', header + bodies[name])) <= allowed, name
        # A header could also reach upwards by declaring what a higher folder defines.
        for function in re.findall(r"^(?!typedef|static)\w[\w ]* \**(\w+)\(", header, re.M):
            assert re.search(rf"^\w[\w ]* \**{function}\(", bodies[name], re.M), (name, function)


def test_the_pool_knows_nothing_of_python():
    for path in (x for name in ("pool", "os") for x in (RUNTIME / name).iterdir()):
        assert not re.search(r"\bPy_?[A-Z]|Python\.h", path.read_text("utf-8")), path

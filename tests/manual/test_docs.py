"""The Python blocks of the README and of each page run, in order, as one program a page."""

import re
from pathlib import Path

import pytest
from support.processes import run_python

import gemmsmith as gs

ROOT = Path(__file__).parents[2]
PAGES = {x.name: x.read_text() for x in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def program_of(page):
    """Everything but the Python blocks is blanked, so that tracebacks give the page's own lines."""
    pieces = re.split(r"(?ms)^```python$(.*?)^```$", page)
    return "".join(x if i % 2 else "\n" * x.count("\n") for i, x in enumerate(pieces))


def cases():
    for name, page in PAGES.items():
        if (program := program_of(page)).strip():
            needs_gpu = re.search(r"\bcupy\b|[\"']cuda", program)
            yield pytest.param(program, id=name, marks=[pytest.mark.gpu] if needs_gpu else [])


@pytest.mark.parametrize("program", list(cases()))
def test_the_examples_run(program, tmp_path, monkeypatch):
    if "import torch" in program:
        pytest.importorskip("torch")
    (tmp_path / "page.py").write_text(program)
    monkeypatch.chdir(tmp_path)
    run_python(
        "import runpy; runpy.run_path('page.py', run_name='__main__')", XDG_DATA_HOME=tmp_path
    )


@pytest.mark.parametrize("name", PAGES)
def test_every_name_and_link_leads_somewhere(name):
    assert set(re.findall(r"\bgs\.(\w+)", PAGES[name])) <= set(gs.__all__)
    folder = ROOT if name == "README.md" else ROOT / "docs"
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", PAGES[name])
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [link for link in links if not (folder / link).exists()] == []

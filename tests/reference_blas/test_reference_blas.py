"""The reference BLAS's level-3 testers, from Debian's libblas-test, run against gs.gemm."""

import os
import re
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support.processes import PATIENCE

import gemmsmith as gs

HERE = Path(__file__).parent
TESTERS = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "blas")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    if not (TESTERS / "xblat3d").exists() or not sysconfig.get_config_var("Py_ENABLE_SHARED"):
        (pytest.fail if "CI_WORK" in os.environ else pytest.skip)(
            "needs libblas-test, and a Python with a shared library"
        )
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    folder, version = sysconfig.get_config_vars("LIBDIR", "LDVERSION")
    flags = f"-I{sysconfig.get_path('include')}", f"-L{folder}", f"-Wl,-rpath,{folder}"
    command = ["cc", "-shared", "-fPIC", HERE / "shim.c", *flags, f"-lpython{version}"]
    subprocess.run([*command, "-o", library], check=True)
    return library


def summary(shim, folder, letter, sizes, **variables):
    settings = (TESTERS / f"{letter}blat3.in").read_text()
    # gs.gemm has no leading dimensions to get wrong, and stands in for no other routine.
    settings = re.sub(r"(?m)^T(?=.*ERROR EXITS)", "F", settings)
    settings = re.sub(r"(?m)^((?!.GEMM ).{6}) T ", r"\1 F ", settings)
    settings, count = re.subn(
        r"(?m)^.*NUMBER OF VALUES OF N\n.*", f"{len(sizes.split())}\n{sizes}", settings
    )
    assert count == 1
    paths = [HERE, Path(gs.__file__).parents[1], *site.getsitepackages()]
    variables |= {
        "LD_PRELOAD": str(shim),
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
    }
    subprocess.run(
        [TESTERS / f"xblat3{letter}"],
        input=settings.encode(),
        env=os.environ | variables,
        cwd=folder,
        timeout=PATIENCE,
        check=True,
    )
    return (folder / f"{letter}blat3.out").read_text()


@pytest.mark.parametrize("letter", "sdcz")
def test_gemm(shim, tmp_path, letter):
    report = summary(shim, tmp_path, letter, "0 1 2 9 33 65")
    assert re.search(rf"{letter.upper()}GEMM +PASSED THE COMPUTATIONAL TESTS \( *17496 ", report)


def test_the_tester_notices_a_wrong_result(shim, tmp_path):
    assert "FATAL ERROR" in summary(shim, tmp_path, "d", "2", GEMM_ERROR="0.001")

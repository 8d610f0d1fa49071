import subprocess
import sys
from pathlib import Path


def test_the_header_says_what_the_python_side_does():
    script = Path(__file__).parents[2] / "scripts" / "write_abi_header.py"
    run = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr

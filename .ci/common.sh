# Sourced by every CI step. Any step also runs alone: bash .ci/<step>
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
checkout=$PWD
unset PYTHONPATH

# Environments and kernels live outside the checkout, and the steps of one run share them.
if [ -z "${CI_WORK:-}" ]; then
    CI_WORK=$(mktemp -d -t gemmsmith-ci-XXXXXX)
    trap 'rm -rf "$CI_WORK"' EXIT
fi
export PIP_DISABLE_PIP_VERSION_CHECK=1
export CI_WORK GEMMSMITH_CACHE_DIR=$CI_WORK/cache

# Installs the Debian packages that are missing.
need_packages() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local as_root=(flock "$CI_WORK/apt.lock") # two steps may ask at once
    [ "$(id -u)" = 0 ] || as_root+=(sudo)
    "${as_root[@]}" apt-get update -qq || true # one broken source need not stop the rest
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# conda_create FOLDER ARGUMENTS...: an environment from conda-forge, for what Debian and PyPI lack.
conda_create() {
    command -v micromamba >/dev/null || { echo "this step needs micromamba on the PATH" >&2 && return 1; }
    local folder=$1
    shift
    flock "$CI_WORK/conda.lock" micromamba create -q -y -p "$folder" --override-channels -c conda-forge "$@" >/dev/null
}

# Prints the interpreter for a version such as 3.13, from pyenv, the PATH or conda-forge.
find_python() {
    local candidate
    for candidate in "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python "python$1"; do
        "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null && return
    done
    candidate=$CI_WORK/python-$1/bin/python
    [ -x "$candidate" ] || conda_create "$CI_WORK/python-$1" "python=$1" python-gil
    echo "$candidate"
}

# enter_venv NAME PYTHON: activates that environment, which is made if it is new.
enter_venv() {
    [ -d "$CI_WORK/$1" ] || "$2" -m venv "$CI_WORK/$1"
    source "$CI_WORK/$1/bin/activate"
}

# The environment that the README's test command makes.
enter_main_venv() {
    enter_venv main python3
    [ -x "$VIRTUAL_ENV/bin/pytest" ] || pip install -q -e ".[test]"
}

# try_benchmarks NAME...: those tests of the benchmarks, which fail here if they lack a package.
try_benchmarks() {
    CI_FORBID_SKIPS=1 pytest -q -m slow "${@/#/tests/manual/test_benchmarks.py::test_}"
}

# copy_source FOLDER: the checkout without its build products, so that a build starts clean.
copy_source() {
    mkdir -p "$1"
    git ls-files -z --cached --others --exclude-standard |
        tar -c --null --ignore-failed-read -T - | tar -x -C "$1"
}

# stage_package FOLDER COMPILER FLAGS...: an importable gemmsmith, its C built in another way.
stage_package() {
    local folder=$1
    shift
    mkdir -p "$folder"
    tar -c -C src --exclude='*.so' --exclude=__pycache__ gemmsmith | tar -x -C "$folder"
    "$@" -std=gnu11 -shared -fPIC -fvisibility=hidden -pthread src/runtime/{,*/}*.c -lm \
        -o "$folder/gemmsmith/_runtime.so"
}

# The flags that find the headers of the active environment's Python and NumPy.
include_flags() {
    python -c 'import numpy, sysconfig
print("-isystem", numpy.get_include(), "-isystem", sysconfig.get_path("include"))'
}

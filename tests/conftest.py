"""Keeps the tests away from the user's own kernel cache and tuning file, and seeds Hypothesis."""

import logging.handlers
import math
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings
from support.seeds import reseed

# Set before any test module imports gemmsmith, and inherited by the processes that tests start.
_home = tempfile.TemporaryDirectory(prefix="gemmsmith-tests-", ignore_cleanup_errors=True)
os.environ["XDG_CONFIG_HOME"] = os.path.join(_home.name, "config")
os.environ["XDG_DATA_HOME"] = os.path.join(_home.name, "data")
# A folder that the caller names is kept, so that a second run need not compile again.
os.environ.setdefault("GEMMSMITH_CACHE_DIR", os.path.join(_home.name, "cache"))
# Hundreds of tests start a process, and each would spend a second on compiling our modules.
if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
    os.environ["PYTHONPYCACHEPREFIX"] = os.path.join(_home.name, "bytecode")

# No deadline: the first example of each kind compiles a kernel.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _same_operands_in_any_order():
    reseed()


@pytest.fixture(autouse=True)
def _no_cap_on_kernels(monkeypatch):
    """A long run would pass it, and later tests would never reach a kernel of fixed sizes."""
    monkeypatch.setattr("gemmsmith._cpu.jit.loader._MAX_KERNELS", math.inf)


@pytest.fixture(autouse=True)
def _planned_afresh():
    """Many tests change how the planner chooses. tests/runtime/test_stored.py covers the rest."""
    from support.planning import planned_afresh

    with planned_afresh():
        yield


@pytest.fixture(autouse=True)
def planner_errors():
    """What `accelerate` hid by leaving a product to NumPy. A test that expects any clears them."""
    handler, logger = logging.handlers.BufferingHandler(math.inf), logging.getLogger("gemmsmith")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    yield handler.buffer
    logger.removeHandler(handler)
    if handler.buffer:
        raise handler.buffer[0].exc_info[1]


@pytest.fixture
def own_context():
    """Nothing has been planned in it."""
    import gemmsmith as gs

    with gs.Context() as context:
        yield context


def pytest_unconfigure():
    _home.cleanup()

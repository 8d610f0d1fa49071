"""This process's threads, as Linux shows them."""

import contextlib
import os
import time
from pathlib import Path


def thread_ids():
    return set(map(int, os.listdir("/proc/self/task")))


def status_of(thread, field):
    status = Path(f"/proc/self/task/{thread}/status").read_text()
    return f"\n{status}".split(f"\n{field}:")[1].split()[0]


def our_workers():
    """In order of their seats."""
    workers = []
    for thread in map(int, os.listdir("/proc/self/task")):  # listed as they started
        with contextlib.suppress(OSError):  # the compiler's thread has just ended
            workers += [thread] * (status_of(thread, "Name") == "gemmsmith-pool")
    return workers


def wait_until_asleep(threads):
    deadline = time.monotonic() + 60
    while any(status_of(thread, "State") != "S" for thread in threads):
        assert time.monotonic() < deadline, "a thread is still spinning"
        time.sleep(0.01)

"""This process's threads, as Linux shows them."""

import os
import time
from pathlib import Path


def thread_ids():
    return set(map(int, os.listdir("/proc/self/task")))


def status_of(thread, field):
    status = Path(f"/proc/self/task/{thread}/status").read_text()
    return status.split(f"\n{field}:")[1].split()[0]


def wait_until_asleep(threads):
    deadline = time.monotonic() + 60
    while any(status_of(thread, "State") != "S" for thread in threads):
        assert time.monotonic() < deadline, "a thread is still spinning"
        time.sleep(0.01)

"""How many cores this process may keep busy."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def _quota(groups: str | Path = "/sys/fs/cgroup") -> float:
    """Return how many cores' worth of time a container allows, from version 2 or 1 of Linux's control groups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # Without a limit, the first number is "max" or -1.
            time, period = (int(word) for name in names for word in Path(groups, name).read_text().split())
            if time > 0:
                return time / period
    return math.inf


def thread_count() -> int:
    """Return how many threads run a step: one for each usable core, or fewer if OMP_NUM_THREADS says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = max(1, int(min(cores, _quota())))
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) else cores

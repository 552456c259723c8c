"""Who writes a file that every rank's script asks for. What rank 0 writes, the others leave; the rest is their own.

Rank 0 tells the others and never waits, so a script may also write under `if rank() == 0`. A rank that hears nothing
writes for itself, so nothing is lost.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Hashable
from typing import Any

from tensorlite.distributed.job import Job, joined
from tensorlite.distributed.transport import wait

PATIENCE_S = 5.0
_asked: set[Hashable] = set()


def write_once(path: Any, write: Callable[[], None]) -> None:
    """Call `write`, or wait until rank 0 has written the same path at the same point of the script."""
    job = joined()
    if job is None or not isinstance(path, str | os.PathLike):
        return write()
    begun, ended = ((stage, os.path.abspath(path), job.mailbox.rounds) for stage in ("begun", "ended"))
    if job.rank == 0:
        _announce(job, begun)
        stamp = None
        try:
            write()
            stamp = _stamp(path)
        finally:
            _announce(job, ended, stamp)
        return None
    if _hears(job, begun, PATIENCE_S):
        *_, stamp = (job.mailbox.take(0, label, "news of a file").note for label in (begun, ended))
        # On another machine, the same path may lead to a disk of its own.
        if stamp and (job.is_beside_rank_0 or stamp == _stamp(path)):
            return None
    return write()


def _stamp(path: Any) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def is_left_to_rank_0(*series: Hashable) -> bool:
    """Say whether this rank should leave out an entry in a series, such as a tag in a log, that rank 0 writes too."""
    job = joined()
    if job is None:
        return False
    is_new = series not in _asked
    _asked.add(series)
    if job.rank == 0 and is_new:
        _announce(job, series)
    return job.rank != 0 and _hears(job, series, PATIENCE_S * is_new)


def _announce(job: Job, label: Hashable, note: Any = None) -> None:
    for peer in range(1, job.size):
        job.mailbox.post(peer, label, note)


def _hears(job: Job, label: Hashable, seconds: float) -> bool:
    end = time.monotonic() + seconds
    wait(lambda: job.mailbox.has(0, label) or job.mailbox.has_left(0) or time.monotonic() >= end, idle=True)
    return job.mailbox.has(0, label)

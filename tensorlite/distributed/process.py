"""A rank as a process among others: its share of the cores, and how its failure ends them all."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

_CHOSEN_THREADS = "OMP_NUM_THREADS" in os.environ
_FORWARDING_S = 0.2  # The launcher may drop output that it has not read by the time that the job is aborted.


def _number(*names: str, default: int = 1) -> int:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), default)


def launched_rank() -> int:
    """Return the number that the launcher has given this process, which is known before the job is joined."""
    return _number("PMI_RANK", "PMIX_RANK", default=0)


def launched_size() -> int:
    """Return the number of processes that the launcher says it has started."""
    return _number("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def prepare() -> None:
    """Do what cannot wait until the job is joined. MPICH's other ranks would wait for ever for one that has raised."""
    if launched_size() > 1:
        _take_threads(len(usable_cores()) // _number("MPI_LOCALNRANKS"))
        end_job_on_error(f"rank {launched_rank()}", lambda: os.kill(os.getpid(), signal.SIGKILL))


def share_cores(neighbours: Sequence[set[int]]) -> None:
    """Limit our pool and BLAS to a fair share, given the cores that each rank on this machine may use."""
    from threadpoolctl import ThreadpoolController

    cores = usable_cores()
    if count := _take_threads(len(cores) // sum(not cores.isdisjoint(theirs) for theirs in neighbours)):
        for library in ThreadpoolController().lib_controllers:
            library.set_num_threads(min(count, library.num_threads))


def _take_threads(count: int) -> int | None:
    if _CHOSEN_THREADS:
        return None
    os.environ["OMP_NUM_THREADS"] = str(max(count, 1))
    return max(count, 1)


def end_job_on_error(name: str, abort: Callable[[], Any]) -> None:
    """Make an uncaught error call `abort`, and make a crash or a SIGTERM show its traceback too."""
    show, pid = getattr(sys.excepthook, "show", sys.excepthook), os.getpid()

    def hook(*error: Any) -> None:
        try:
            print(f"{name} has failed, and ends the job:", file=sys.stderr)
            show(*error)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            if os.getpid() == pid:  # A forked child is no rank.
                time.sleep(_FORWARDING_S)
                abort()

    vars(hook)["show"] = show
    sys.excepthook = hook
    faulthandler.enable(2)
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        faulthandler.register(signal.SIGTERM, 2, all_threads=False, chain=True)

"""The job that this process is a rank of: joining it, agreeing on what comes next, and leaving it."""

from __future__ import annotations

import atexit
import hashlib
import operator
import os
import sys
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np

from tensorlite.distributed import process
from tensorlite.distributed.mailbox import Mailbox
from tensorlite.distributed.transport import Traffic, mpi, wait


def digest(thing: Any) -> int:
    """Return a hash of `repr(thing)` that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(thing).encode(), digest_size=7).digest())


class Job:
    def __init__(self) -> None:
        world = mpi().COMM_WORLD
        self.rank: int = world.rank
        self.size: int = world.size
        if self.size == 1 and process.launched_size() > 1:
            raise RuntimeError(
                f"{process.launched_size()} processes were started, but MPI sees each alone; use the mpiexec of "
                f"the MPI that mpi4py has loaded ({mpi().get_vendor()[0]}), or give srun --mpi=pmi2 or --mpi=pmix"
            )
        self.pid = os.getpid()
        # Buckets start at other moments in each rank, so they need an order of their own. The world is the user's.
        self.comm, self.bucket_comm = world.Dup(), world.Dup()
        self.traffic = Traffic()
        self.mailbox = Mailbox(world.Dup(), self.traffic)
        machine = world.Split_type(mpi().COMM_TYPE_SHARED)
        self.local_rank: int = machine.rank
        self.spans_machines: bool = machine.size < self.size
        self.is_beside_rank_0 = 0 in machine.allgather(self.rank)
        if self.size > 1:
            process.end_job_on_error(f"rank {self.rank}", lambda: world.Abort(1))
            process.share_cores(machine.allgather(process.usable_cores()))
        atexit.register(self._leave)

    def agree(self, doing: str, details: Sequence[str] = (), number: int = 0) -> tuple[int, int]:
        """Wait for all ranks, and raise unless all give the same words. Return the least and greatest `number`.

        This goes ahead of every collective, since MPI answers calls that do not match with a hang or with garbage.
        """
        request, votes = self._vote(doing, details, number)
        self.mailbox.wait_for_all(request.Test)
        self._compare(doing, details, votes)
        return -int(votes[3]), int(votes[2])

    def _vote(self, doing: str, details: Sequence[str], number: int) -> tuple[Any, np.ndarray]:
        self.mailbox.rounds += 1
        code = digest((doing, *details))
        votes = np.array([code, -code, number, -number], np.int64)
        return self.comm.Iallreduce(mpi().IN_PLACE, votes, mpi().MAX), votes

    def _compare(self, doing: str, details: Sequence[str], votes: np.ndarray) -> None:
        if votes[0] == -votes[1]:
            return
        words = self.comm.allgather([doing, *details])
        other = next(at for at, theirs in enumerate(words) if theirs != words[0])
        pairs = zip_longest(words[0], words[other], fillvalue="has no more")
        first, second = next(pair for pair in pairs if pair[0] != pair[1])
        where = f" as each {doing}" if words[0][0] == words[other][0] else ""
        raise RuntimeError(f"the ranks disagree{where}: rank 0 {first}, and rank {other} {second}")

    def _leave(self) -> None:
        """Make sure that nobody is left waiting for this rank, as after a `sys.exit` or a shorter loop."""
        if os.getpid() != self.pid or mpi().Is_finalized():
            return
        try:
            request, votes = self._vote("has left the job", (), 0)

            def everyone_left() -> bool:
                if agreed := request.Test():
                    self._compare("has left the job", (), votes)
                return self.mailbox.is_drained() and agreed

            self.mailbox.close()
            wait(everyone_left, idle=True)
            wait(self.traffic.poll, idle=False)
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)


job = cache(Job)


def joined() -> Job | None:
    """Return the job, if this process has joined one that has other ranks."""
    found = job() if job.cache_info().currsize else None
    return found if found and found.size > 1 and found.pid == os.getpid() and not mpi().Is_finalized() else None


def checked_rank(peer: Any, name: str) -> int:
    peer = operator.index(peer)
    if not 0 <= peer < size():
        raise ValueError(f"{name} needs a rank from 0 to {size() - 1}, not {peer}")
    return peer


def rank() -> int:
    """Return this process's number in the job, from 0."""
    return job().rank


def size() -> int:
    """Return the number of ranks, which is 1 under plain `python`."""
    return job().size


def local_rank() -> int:
    """Return this process's number among the ranks on its machine, as for choosing a GPU."""
    return job().local_rank

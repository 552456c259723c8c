"""Training on several processes and machines, on MPI. The first use of any name here joins the job."""

from tensorlite.distributed.collectives import all_gather, all_reduce, barrier, broadcast
from tensorlite.distributed.job import local_rank, rank, size
from tensorlite.distributed.optimizer import DistributedOptimizer
from tensorlite.distributed.point_to_point import recv, send

__all__ = [
    "DistributedOptimizer",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "local_rank",
    "rank",
    "recv",
    "send",
    "size",
]
__dir__ = __all__.copy

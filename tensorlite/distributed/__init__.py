"""Training on several processes and machines, on MPI. The first use of any name here joins the job."""

from tensorlite.distributed.job import local_rank, rank, size

__all__ = ["local_rank", "rank", "size"]

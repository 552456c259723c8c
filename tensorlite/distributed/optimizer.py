"""The optimizer that keeps one model the same on every rank."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tensorlite.core.errors import describe
from tensorlite.core.modes import current, no_grad
from tensorlite.core.nests import map_leaves
from tensorlite.distributed.averaging import REPLICAS, Replica, around_backward
from tensorlite.distributed.collectives import all_reduce, broadcast
from tensorlite.distributed.job import job, rank, size
from tensorlite.handle import gradients
from tensorlite.handle.tensor import Tensor
from tensorlite.optim.optimizer import Optimizer, Settings, State


class DistributedOptimizer(Optimizer):
    """`optimizer`, started from rank 0's weights, state and settings, and fed the mean of all ranks' gradients.

    From now on, `backward` returns with that mean in its parameters' `.grad`. Gradients travel in buckets of at
    least `bucket_bytes`, each as soon as backward has filled it.
    """

    def __init__(self, optimizer: Optimizer, *, bucket_bytes: int = 1 << 20) -> None:
        if not isinstance(optimizer, Optimizer) or isinstance(optimizer, DistributedOptimizer):
            raise TypeError(f"DistributedOptimizer wraps one of tl.optim's optimizers, not {type(optimizer).__name__}")
        if not isinstance(bucket_bytes, int) or bucket_bytes < 1:
            raise ValueError(f"bucket_bytes must be an integer of at least 1, not {bucket_bytes!r}")
        self.optimizer = optimizer
        self.defaults, self.param_groups, self.state = optimizer.defaults, optimizer.param_groups, optimizer.state
        self._bucket_bytes = bucket_bytes
        self._replicate()

    def _reachable(self) -> list[Any]:
        return [self.optimizer]

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    @no_grad()
    def _replicate(self) -> None:
        if current().recorder is not None:
            current().recorder.reject("it makes or extends a DistributedOptimizer; do that outside the function")
        if size() == 1:
            return
        params = self._params()
        details = [f"has {describe(param)} for parameter {at}" for at, param in enumerate(params)]
        details.append(f"has groups of {[len(group['params']) for group in self.param_groups]} parameters")
        details.append(f"has {type(self.optimizer).__name__} with buckets of {self._bucket_bytes} bytes")
        job().agree("makes a DistributedOptimizer", details)
        for param in params:
            param[...] = broadcast(param)
        state = job().comm.bcast(None if rank() else map_leaves(_on_host, self.state_dict()))
        if rank():
            self.load_state_dict(state)
        REPLICAS.pop(self.optimizer, None)  # Their order is that of their numbers.
        REPLICAS[self.optimizer] = Replica(params, self._bucket_bytes)
        self._count = len(params)
        gradients.around_backward = around_backward

    def no_sync(self) -> _Unsynced:
        """Return a block in which `backward` only accumulates. The next one outside it averages the totals."""
        return _Unsynced(REPLICAS.get(self.optimizer))

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Step, having averaged the gradients if no `backward` has. What a `closure` returns is averaged too."""
        replica = REPLICAS.get(self.optimizer)
        if replica is None:
            return self.optimizer.step(closure) if closure else self.optimizer.step()
        if len(self._params()) != self._count:
            raise RuntimeError("call add_param_group on the DistributedOptimizer, and not on the optimizer within it")
        replica.capture()

        def settle() -> None:
            if not replica.averaged:
                replica.average()

        def averaged_closure() -> Any:
            assert closure is not None
            replica.averaged[...] = False
            loss = closure()
            settle()
            with no_grad():  # A line search must take the same turns on every rank.
                return loss if loss is None else all_reduce(loss, "mean")

        if closure is None:
            settle()
        loss = self.optimizer.step(averaged_closure) if closure else self.optimizer.step()
        replica.averaged[...] = False
        return loss

    def initial_state(self, param: Tensor, group: Settings) -> State:
        return self.optimizer.initial_state(param, group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: Settings) -> None:
        self.optimizer.add_param_group(param_group)
        self._replicate()

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.optimizer.load_state_dict(state_dict)

    def __reduce__(self) -> Any:
        raise TypeError("a copy of a DistributedOptimizer would not be averaged; copy or save its state_dict()")

    def __repr__(self) -> str:
        return f"DistributedOptimizer({self.optimizer!r})"


class _Unsynced:
    def __init__(self, replica: Replica | None) -> None:
        self._replica = replica

    def __enter__(self) -> None:
        if self._replica:
            self._replica.capture()
            self._before = self._replica.syncing.copy()
            self._replica.syncing[...] = False

    def __exit__(self, *error: object) -> None:
        if self._replica:
            self._replica.syncing[...] = self._before


def _on_host(leaf: Any) -> Any:
    return leaf.to("cpu") if isinstance(leaf, Tensor) else leaf

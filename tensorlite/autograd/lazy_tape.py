"""Tape that is made only if a backward pass comes to it.

The result of `grad` must itself be differentiable by whatever else needs a gradient, such as a Module's parameters.
That is seldom asked for, and a backward pass that goes on the tape costs several plain ones. So a plain pass gives the
values, and the taped pass runs later, on demand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorlite.core.tape import DEAD_END, IDENTITY, LazyParents, Node, new_node, next_rank, reachable


class Deferred:
    """`make()` will compute some values again, on the tape, and return their nodes."""

    def __init__(self, make: Callable[[], Sequence[Node | None]]) -> None:
        self._make: Any = make
        self._made: Sequence[Node | None] | None = None
        self._rank = next_rank()

    def stand_in(self, position: int, like: Any) -> Node:
        """Return a node whose one parent will be that at `position`."""
        return new_node(like, like.device, IDENTITY, _Parent(self, position, new_node(like, like.device, DEAD_END)))

    def nodes(self) -> Sequence[Node | None]:
        if self._made is None:
            first = next_rank()
            made = self._make()
            fresh = [node for node in reachable(made, first) if node.rank < first]
            # They must rank as older than their stand-ins, and newer than all that they were computed from.
            for count, node in enumerate(sorted(fresh, key=lambda node: -node.rank), 1):
                node.rank = self._rank - count / (len(fresh) + 1)
            self._make, self._made = None, made
        return self._made


class _Parent(LazyParents):
    def __init__(self, deferred: Deferred, position: int, otherwise: Node) -> None:
        self._deferred, self._position, self._otherwise = deferred, position, otherwise

    def known(self) -> Sequence[Node] | None:
        return None if self._deferred._made is None else list(self)

    def __iter__(self) -> Iterator[Node]:
        yield self[0]

    def __getitem__(self, index: int) -> Node:
        return self._deferred.nodes()[self._position] or self._otherwise

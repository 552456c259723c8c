"""The tape: nodes that remember how a value was made, and only the arrays that its derivative reads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorlite.core.dtypes import DType, is_inexact
from tensorlite.core.sizes import Shape

if TYPE_CHECKING:
    from tensorlite.core.device import Device
    from tensorlite.core.primitive import Primitive
    from tensorlite.core.program import Var

next_rank = itertools.count(-1, -1).__next__
"""Newer nodes get lower ranks, so a heap of ranks yields every node before its parents."""


class Node:
    """One value's place on the tape.

    A node without a `derivative` ends the tape. With no parents it is a leaf; with `parents` None, a
    backward pass has used it up.
    """

    __slots__ = ("derivative", "device", "dtype", "owner", "params", "parents", "rank", "saved", "shape", "vars")

    derivative: Derivative | None
    parents: Any
    params: dict[str, Any]
    saved: Any
    vars: Sequence[Var | None] | None
    """What a recorder called the operands and the results."""
    owner: Callable[[], Any] | None
    """A weak reference to the Tensor that wants this node's gradient."""
    shape: Shape
    """For an operation with several results, their number alone."""
    dtype: DType
    device: Device
    rank: int


def new_node(like: Any, device: Device, derivative: Derivative | None = None, parents: Any = ()) -> Node:
    """Return a node for an array `like` this one, which has saved nothing."""
    node = Node()
    node.derivative, node.parents, node.params, node.saved = derivative, parents, {}, ()
    node.vars = node.owner = None
    node.shape, node.dtype, node.device, node.rank = like.shape, like.dtype, device, next_rank()
    return node


def can_flow(*nodes: Node | None, effort: float = 64) -> bool:
    """Say whether a gradient could still get from any of `nodes` to a leaf. After `effort` nodes, assume so."""
    stack, seen = list(nodes), set()
    while stack:
        node = stack.pop()
        if node is not None and node.parents is not None and node not in seen:
            if node.derivative is None or len(seen) > effort:
                return True
            seen.add(node)
            stack.extend(node.parents)
    return False


class Edge(NamedTuple):
    """How one operand gets its cotangent: `rule(xp, g, *pick(saved), **keywords)`."""

    position: int
    rule: Callable[..., Any]
    pick: Callable[[Any], Sequence[Any]]
    keywords: tuple[str, ...]


class Derivative:
    """What backward needs of one primitive, given which of its operands want a gradient."""

    __slots__ = ("edges", "keep", "kept", "primitive", "reusable")

    def __init__(self, primitive: Primitive | None, edges: Sequence[Edge], kept: Sequence[int]) -> None:
        self.primitive = primitive
        self.edges = edges
        self.kept = kept
        """The positions to save, among the operands and then the result."""
        self.keep = _picker(kept)
        self.reusable = primitive is None or primitive.view is not None
        """Backward leaves such a node whole, so that a view of a parameter can serve many steps."""


def _picker(positions: Sequence[int]) -> Callable[[Any], Sequence[Any]]:
    """Return a function that takes these positions of a sequence, always as a sequence."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Derivatives(dict[Any, Derivative]):
    """A primitive's Derivative for each tuple of flags that say which operands want a gradient.

    A rule is `rule(xp, g, ...)`, where `xp` holds the primitives by name and `g` is the result's cotangent.
    Its other positional parameters name the operands that it reads, or `out`: only those are saved. Its
    keyword-only parameters name the primitive's params, or one of

    - `like`, with the shape and dtype of the operand whose cotangent it returns;
    - `position`, that operand's position;
    - `owned`, true if nothing else can see `g`. Rules run from the last operand to the first.

    A single rule for all operands takes `wanted`, the flags, and returns a list of cotangents.
    """

    def __init__(self, primitive: Primitive) -> None:
        self.primitive = primitive

    def __missing__(self, wanted: tuple[bool, ...]) -> Derivative:
        vjp: Any = self.primitive.vjp
        count = len(wanted)
        if callable(vjp):
            rules = [(ALL_OPERANDS, vjp)]
        else:
            rules = [(at, vjp[min(at, len(vjp) - 1)]) for at in reversed(range(count)) if wanted[at]]
        reads = [self._reads(rule, count) for _, rule in rules]
        kept = sorted({position for positions in reads for position in positions})
        slots = {position: slot for slot, position in enumerate(kept)}
        edges = [
            Edge(at, rule, _picker([slots[position] for position in positions]), _keywords(rule))
            for (at, rule), positions in zip(rules, reads, strict=True)
        ]
        derivative = Derivative(self.primitive, edges, kept)
        if count <= 8:  # Longer lists are seldom seen twice, and would pile up here.
            self[wanted] = derivative
        return derivative

    def _reads(self, rule: Callable[..., Any], count: int) -> list[int]:
        code, names = rule.__code__, self.primitive.operands
        reads = [count if name == "out" else names.index(name) for name in code.co_varnames[2 : code.co_argcount]]
        if code.co_flags & _TAKES_STAR:
            reads += range(len(names) - 1, count)
        return reads


ALL_OPERANDS = -1
_TAKES_STAR = 0x04


def _keywords(rule: Callable[..., Any]) -> tuple[str, ...]:
    code = rule.__code__
    return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]


IDENTITY = Derivative(None, [Edge(0, lambda xp, g: g, _picker(()), ())], ())
"""Passes a cotangent on as it is."""

DEAD_END = Derivative(None, (), ())
"""Marks what was a leaf only while a transform ran."""

RESULT = Derivative(None, (), ())
"""Marks the node of one result among several, whose parent is the node of the whole operation."""


def result_node(operation: Node, position: int, data: Any) -> Node | None:
    """Return a node for one of an operation's several results, if it can have a gradient."""
    if not is_inexact(data.dtype):
        return None
    node = new_node(data, operation.device, RESULT, (operation,))
    node.params = {"position": position}
    return node

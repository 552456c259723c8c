"""The tape: nodes that remember how a value was made, and only the arrays that its derivative reads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from inspect import CO_VARARGS
from typing import TYPE_CHECKING, Any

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
    """Returns the Tensor that wants this node's gradient, if any: a weak reference, or `Hooks` around one."""
    shape: Shape
    """For an operation with several results, their number alone."""
    dtype: DType
    device: Device
    rank: float


class LazyParents:
    """Stands for parents that are made when they are first asked for. Until then a gradient counts as flowing."""

    def known(self) -> Sequence[Node] | None:
        """Return the parents, or None if they have not been made yet."""
        raise NotImplementedError


class Hooks:
    """Stands in for a node's owner, with functions that see its gradient and return the one to go on with."""

    def __init__(self, owner: Callable[[], Any] | None) -> None:
        self.owner = owner
        self.functions: list[Callable[[Any], Any]] = []

    def __call__(self) -> Any:
        return self.owner and self.owner()


def new_node(like: Any, device: Device, derivative: Derivative | None = None, parents: Any = ()) -> Node:
    """Return a node for an array `like` this one, which has saved nothing."""
    node = Node()
    node.derivative, node.parents, node.params, node.saved = derivative, parents, {}, ()
    node.vars = node.owner = None
    node.shape, node.dtype, node.device, node.rank = like.shape, like.dtype, device, next_rank()
    return node


def can_flow(*nodes: Node | None, effort: float = 64) -> bool:
    """Say whether a gradient could still get from any of `nodes` to a leaf. After `effort` nodes, assume so."""
    stack = list(nodes)
    seen: set[Node] = set()
    while stack:
        node = stack.pop()
        if node is not None and node.parents is not None and node not in seen:
            parents = node.parents.known() if isinstance(node.parents, LazyParents) else node.parents
            if node.derivative is None or parents is None or len(seen) > effort:
                return True
            seen.add(node)
            stack.extend(parents)
    return False


def reachable(nodes: Iterable[Node | None], rank: float) -> set[Node]:
    """Return `nodes` and their ancestors, going only through nodes that are newer than `rank`."""
    reached = {node for node in nodes if node is not None}
    stack = list(reached)
    while stack:
        node = stack.pop()
        for parent in (node.rank < rank and node.parents) or ():
            if parent is not None and parent not in reached:
                reached.add(parent)
                stack.append(parent)
    return reached


def unchanged(xp: Any, g: Any) -> Any:
    """The rule for an operand with a slope of 1."""
    return g


Pull = Callable[[Any, Any, Any, Node, Any, bool], Any] | None
"""`pull(xp, g, saved, node, position, owned)` calls a rule with the arguments that it names. None is `unchanged`."""


class Derivative:
    """What backward needs of one primitive, given which of its operands want a gradient."""

    __slots__ = ("edges", "is_plain", "is_pointwise", "keeps", "primitive", "reusable", "selects")

    def __init__(self, primitive: Primitive | None, edges: Sequence[tuple[int, Pull]], keeps: Sequence[bool]) -> None:
        self.primitive = primitive
        self.edges = edges
        """For each such operand, its position and how to get its cotangent."""
        self.keeps = keeps
        """Whether to save each operand, and then the result."""
        self.is_plain = bool(edges) and edges[0][0] != ALL_OPERANDS
        """Whether each operand has a rule of its own."""
        self.is_pointwise = primitive is not None and primitive.pointwise
        self.selects = primitive is not None and primitive.selects
        self.reusable = primitive is None or primitive.view is not None
        """Backward does not use up such a node, so that a view of a parameter can serve many steps."""


class Derivatives:
    """A primitive's Derivative for each choice of the operands that want a gradient.

    A rule is `rule(xp, g, ...)`, where `xp` holds the primitives by name and `g` is the result's cotangent.
    Its other positional parameters name the operands that it reads, or `out`: only those are saved. Its
    keyword-only parameters name the primitive's params, or one of

    - `like`, with the shape and dtype of the operand whose cotangent it returns;
    - `position`, that operand's position;
    - `owned`, true if nothing else can see `g`. Rules run from the last operand to the first.

    A single rule for all operands takes `wanted`, a flag for each, and returns a list of cotangents. That of a
    selection with several results may also take `live`, their masks: see `Support`.
    """

    def __init__(self, primitive: Primitive) -> None:
        self.primitive = primitive
        self.known: list[Any] = [None] * 32
        """What `find` has returned for up to four operands. Longer lists are seldom seen twice."""

    def find(self, wanted: int) -> Derivative:
        """Return the Derivative for a bit mask: bit `i` for operand `i`, and then a 1 that marks their number."""
        if wanted < len(self.known) and self.known[wanted]:
            return self.known[wanted]
        vjp: Any = self.primitive.vjp
        count = wanted.bit_length() - 1
        flags = f"{wanted:b}"[:0:-1]
        if callable(vjp):
            rules = [(ALL_OPERANDS, vjp)]
        else:
            rules = [(at, vjp[min(at, len(vjp) - 1)]) for at in reversed(range(count)) if flags[at] == "1"]
        reads = [self._reads(rule, count) for _, rule in rules]
        kept = {position for positions in reads for position in positions}
        edges = [(at, _rule_caller(rule, tuple(positions))) for (at, rule), positions in zip(rules, reads, strict=True)]
        derivative = Derivative(self.primitive, edges, tuple([position in kept for position in range(count + 1)]))
        if wanted < len(self.known):
            self.known[wanted] = derivative
        return derivative

    def _reads(self, rule: Callable[..., Any], count: int) -> list[int]:
        code, names = rule.__code__, self.primitive.operands
        reads = [count if name == "out" else names.index(name) for name in code.co_varnames[2 : code.co_argcount]]
        if code.co_flags & CO_VARARGS:
            reads += range(len(names) - 1, count)
        return reads


_PROVIDED = {"like": "node.parents[position]", "position": "position", "owned": "owned"}
_PROVIDED |= {"wanted": "position", "live": "owned"}  # What a rule for all operands gets in those places.


@lru_cache(maxsize=1024)
def _rule_caller(rule: Callable[..., Any], positions: tuple[int, ...]) -> Any:
    """Write out the call of a rule, since unpacking arguments with stars costs half as much as a small kernel."""
    if rule is unchanged:
        return None
    code = rule.__code__
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    arguments = [f"saved[{position}]" for position in positions]
    arguments += [f"{name}={_PROVIDED.get(name, f'node.params[{name!r}]')}" for name in keywords]
    return eval(f"lambda xp, g, saved, node, position, owned: rule(xp, g, {', '.join(arguments)})", {"rule": rule})


ALL_OPERANDS = -1
"""The position in the one edge of a rule for all operands, which gets the flags in place of a position."""

IDENTITY = Derivative(None, [(0, None)], ())
"""Passes a cotangent on as it is."""

DEAD_END = Derivative(None, (), ())
"""Marks a node that was a leaf only while a transform ran. No gradient counts as flowing to it."""

RESULT = Derivative(None, (), ())
"""Marks the node of one result among several, whose parent is the node of the whole operation."""


def result_node(operation: Node, position: int, data: Any) -> Node | None:
    """Return a node for one of an operation's several results, if it can have a gradient."""
    if not is_inexact(data.dtype):
        return None
    node = new_node(data, operation.device, RESULT, (operation,))
    node.params = {"position": position}
    return node

"""The state of one backward pass, with the steps at a node that the plain and the masked sweep share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from tensorlite.autograd.accumulation import dense, is_whole
from tensorlite.autograd.batching import namespace_of
from tensorlite.core.cotangents import Owned, Patch, PerResult
from tensorlite.core.device import device as default_device
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.effects import Effect
from tensorlite.core.modes import current, using
from tensorlite.core.tape import IDENTITY, RESULT, Node, result_node
from tensorlite.core.value import PRIMITIVES, Spec, Value
from tensorlite.primitives.pointwise import conjugate
from tensorlite.primitives.shapes import WRITABLE_VIEWS

SPARSE_OR_OWNED = frozenset({Patch, Owned})
USED_UP = (
    "backward reached a part of the graph that an earlier backward has used up; add the losses and call backward "
    "once, pass retain_graph=True to the first call, or detach() what is carried over from the earlier step"
)
GradientCallback = Callable[[Node, Value, bool], None]
"""Gets each gradient as the plain sweep finds it, and whether masks might yet turn a NaN in it into a number."""


def conjugated(value: Value) -> Value:
    """Convert between a gradient and the cotangent that rules work with, which for complex numbers is its conjugate."""
    return conjugate(value) if value.data.dtype.kind == "c" else value


class ResumePoint(NamedTuple):
    """The state of a plain sweep that had met no NaN when it came to the node of this rank."""

    rank: int
    waiting: dict[Node, Any]
    found: dict[Node, Any]


class BackwardPass:
    """The settings of one backward pass, and what it has done so far."""

    on_batches = False
    """Whether some of the raw arrays may be Batches."""
    on_gradient: GradientCallback | None = None
    resume_point: ResumePoint | None = None
    stripped = counted = 0
    """How many of the visited nodes lie before the resume point, and how many have been added to `freeable`."""
    freeable = check_cost = 0
    """The elements that another resume point would free, and those that it would have to check, as last counted."""

    def __init__(
        self, within: Any, targets: Collection[Node], on_values: bool, create_graph: bool, listener: Any
    ) -> None:
        self.within = within
        """The nodes that the pass may go through, or None for all."""
        self.targets = targets
        self.on_values = on_values
        """Whether rules run on Values, so that the tape, a recorder or a profiler sees them, or on raw arrays."""
        self.create_graph = create_graph
        self.listener = listener
        """The recorder or the profiler, if any, that is told whose derivative each operation is a part of."""
        self.visited: list[Any] = []
        """The nodes to use up at the end."""
        self.selected = False
        """Whether the pass has come through anything that may leave elements out."""
        self.hooked: dict[Node, Any] = {}
        self.effect_results: dict[Node, Any] = {}
        """What the rules of Effects have returned, since they must run once even if the pass is run twice."""

    def namespace(self, node: Node) -> Any:
        """Return the `xp` of a node's rules."""
        if self.on_values:
            return PRIMITIVES
        return namespace_of(node.device) if self.on_batches else node.device.namespace

    def value(self, g: Any, node: Node) -> Value:
        return g if self.on_values else Value(g, node.device)

    def operand(self, value: Value) -> Any:
        return value if self.on_values else value.data

    def reach_used_up(self, g: Any, node: Node) -> None:
        """Raise, unless overwrites have left nothing to pass on, as in a buffer that each step fills again."""
        data = (g.array.data if self.on_values else g.array) if type(g) is Owned else None
        if data is None or isinstance(data, Spec) or node.device.to_host(data).any():
            raise RuntimeError(USED_UP)

    def through_hooks(self, xp: Any, g: Any, node: Any) -> Any:
        """Call a node's hooks, once even if the pass is run twice."""
        if node not in self.hooked:
            if current().recorder is not None:
                current().recorder.reject("its backward pass calls a gradient hook; tl.custom_vjp compiles")
            g = dense(xp, g, node)
            gradient = conjugated(self.value(g, node))
            for hook in list(node.owner.functions):
                gradient = hook(gradient)
            self.hooked[node] = self.operand(conjugated(gradient))
        return self.hooked[node]

    def saved_values(self, node: Node) -> list[Any]:
        """Put the saved arrays back into the recording and onto the tape. A node holds no Values, to avoid cycles."""
        if self.listener:
            self.listener.note_derivative(node)
        # A rule may make an array of numbers alone, which must be on this device. The end of the pass undoes this.
        if node.device is not default_device():
            using(device=node.device).__enter__()
        values, create_graph = [], self.create_graph
        for position, data in enumerate(node.saved or ()):
            var: Any = node.vars[position] if node.vars else None
            if data is None or type(data) in NUMBERS:
                values.append(data)
            elif position < len(node.parents):
                values.append(Value(data, node.device, node.parents[position] if create_graph else None, var))
            elif type(data) is tuple:
                nodes = [result_node(node, at, part) if create_graph else None for at, part in enumerate(data)]
                values.append([Value(part, node.device, nodes[at], var and var[at]) for at, part in enumerate(data)])
            else:
                values.append(Value(data, node.device, node if create_graph else None, var))
        return values

    def wanted(self, node: Node) -> tuple[bool, ...]:
        return tuple([parent is not None and (self.within is None or parent in self.within) for parent in node.parents])

    def prepare(self, xp: Any, g: Any, node: Node, saved: Any) -> tuple[Any, bool, Any]:
        """Return a cotangent as its node's rules take it, whether they may change it in place, and their edges."""
        derivative: Any = node.derivative
        if type(g) is Patch and derivative.primitive in WRITABLE_VIEWS:
            return Patch(g.values, ((derivative.primitive, node.params), *g.path), g.indices), False, IDENTITY.edges
        owned = type(g) is Owned or (type(g) is Patch and not is_whole(g, node))
        g = dense(xp, g, node)
        if derivative is RESULT:
            return PerResult({node.params["position"]: g}), False, IDENTITY.edges
        if derivative.is_plain or not derivative.edges:
            return g, owned, derivative.edges
        wanted = self.wanted(node)
        shares = self.effect_results.get(node)
        if shares is None:
            shares = derivative.edges[0][1](xp, listed(g, node), saved, node, wanted, None) if any(wanted) else ()
            if type(derivative.primitive) is Effect:
                self.effect_results[node] = shares
        return shares, False, edges_of([share if flag else None for share, flag in zip(shares, wanted, strict=False)])


def listed(g: Any, node: Node) -> Any:
    """Return the cotangents of several results as a list, with None for those that have none."""
    return [g.get(result) for result in range(node.shape[0])] if type(g) is PerResult else g


def edges_of(shares: Sequence[Any]) -> list[tuple[int, Any]]:
    """Return the edges that hand on cotangents which are worked out already."""
    return [(at, _part) for at, share in enumerate(shares) if share is not None]


def _part(xp: Any, shares: Sequence[Any], saved: Any, node: Node, position: int, owned: bool) -> Any:
    return shares[position]

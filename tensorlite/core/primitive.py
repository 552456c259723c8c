"""The record that holds all that is known about one pure operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

from tensorlite.core.apply import apply
from tensorlite.core.device import Kernel
from tensorlite.core.layout import Layout
from tensorlite.core.profiler import DEVICES
from tensorlite.core.tape import Derivatives
from tensorlite.core.value import PRIMITIVES

Rule = Callable[..., Any]


class Support(Enum):
    """Marks a primitive whose derivative rule can also pass on the mask of left-out elements. See `masked.py`."""

    MOVES = auto()
    """Its rule only moves cotangents and adds them up."""
    SELECTS = auto()
    """Its rule also drops some. With several results, the rule takes their masks as `live` and returns pairs."""


class Primitive:
    """A pure operation on Values. Calling it is `apply`.

    Args:
        name: The key of its kernels, and its name in the `xp` namespace of rules.
        operands: Their names, separated by spaces. A last name with a star takes all the rest.
        infer: `infer(*operands, **params)` returns the result's `Spec`, and raises what NumPy would.
        vjp: A rule for each operand's cotangent (None for integer operands), one rule for all operands,
            or a sentence that says why there is none. `Derivatives` describes what rules take.
        batch: `batch(size, batched, *operands, **params)` runs the operation on operands of which those
            flagged in `batched` have a leading axis of `size`, and returns a result with that axis. A
            sentence says why there is no such rule.
        kernel: `kernel(library)` returns the function of raw arrays for a device whose arrays come from a module
            with NumPy's interface. Unless the primitive is a view, its result shares no memory with an operand.
        decompose: `decompose(xp, *operands, **params)` computes the result from other primitives.
        view: For a result that aliases the first operand, `view(layout, **params)` returns its layout.
        pointwise: Each element of the result depends on the operands' elements at that position alone, and each
            rule returns the result's shape and dtype.
        support: For the masked backward sweep, which elements of an operand affect the `kept` elements of the
            result, those that no selection has left out. It is a `Support`, or `support(xp, kept, shape, **params)`,
            whose result broadcasts to the operand's `shape`. By default all do, as long as any is kept. With a list,
            which has an entry for each operand, the other elements are also set to 0 before the rules read them.
        shrink_saved: For a selection, `shrink_saved(xp, *saved)` returns smaller arrays that serve its rules as well.
        multiple: The result is a tuple.
        discrete: The result may have a dtype that carries no gradient, even when an operand has one.
        fallible: It can raise for some values, so it runs even where its result is unused. A function of the
            operands and params may say whether.
    """

    def __init__(
        self,
        name: str,
        operands: str,
        *,
        infer: Rule,
        vjp: Sequence[Rule | None] | Rule | str,
        batch: Rule | str,
        kernel: Callable[[Any], Kernel] | None = None,
        decompose: Rule | None = None,
        view: Callable[..., Layout | None] | None = None,
        pointwise: bool = False,
        support: Support | Rule | list[Any] | None = None,
        shrink_saved: Rule | None = None,
        multiple: bool = False,
        discrete: bool = False,
        fallible: bool | Callable[..., bool] = False,
    ) -> None:
        if hasattr(PRIMITIVES, name):
            raise ValueError(f"there is already a primitive named {name!r}")
        self.name = name
        self.operands = operands.split()
        self.infer = infer
        self.vjp = vjp
        self.batch = batch
        self.kernel = kernel
        self.decompose = decompose
        self.view = view
        self.pointwise = pointwise
        self.support = support
        self.shrink_saved = shrink_saved
        self.selects = support is Support.SELECTS
        self.multiple = multiple
        self.discrete = discrete
        self.fallible = fallible
        self.derivatives = None if isinstance(vjp, str) else Derivatives(self)
        self.plain = not (view or multiple or discrete)
        setattr(PRIMITIVES, name, self)
        for device in DEVICES:
            device.adopt(self)

    __call__ = apply

    def __repr__(self) -> str:
        return self.name

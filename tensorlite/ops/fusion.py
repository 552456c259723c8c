"""Running a layer that is composed of several operations as one compiled kernel, forward and backward.

The layer is then one node on the tape, which saves only its inputs. Its derivative is that of its parts.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple, cast

from tensorlite.autograd.segment import pullback_of
from tensorlite.core.apply import attach
from tensorlite.core.device import Device
from tensorlite.core.layout import Layout
from tensorlite.core.modes import TAPED, current, using
from tensorlite.core.nests import flatten
from tensorlite.core.profiler import active_profiler
from tensorlite.core.value import PRIMITIVES, Spec, Value, layout_of
from tensorlite.graph import eager_fusion
from tensorlite.graph.replay import replay
from tensorlite.handle.dispatch import F
from tensorlite.handle.journal import Journal
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import Tensor, wrap
from tensorlite.primitives.calls import call

FUSED = 1 << 13
"""From this many elements in its first argument, a layer is worth compiling."""
_PLAIN = frozenset({type, type(None), bool, int, float, str})
_MOST_FLOATS = 32  # Each is compiled in, and one such as a rate may change at every step.
_floats_seen: dict[Any, set[Any]] = defaultdict(set)


class _Layer(NamedTuple):
    """A function with its settings, which are its arguments with `Tensor` in place of each Tensor."""

    function: Callable[..., Any]
    settings: tuple[Any, ...]
    kinds: tuple[type, ...]
    """These tell 1 from 1.0 and True."""
    device: Device

    def run(self, *values: Value) -> list[Value]:
        """Run as primitives. A function of Tensors needs a Journal to record it, so it is replayed from one."""
        with using(recorder=None, taping=True), Journal() as journal:
            given = iter([journal.add_input(Value(Spec(x.shape, x.dtype, layout_of(x)), x.device)) for x in values])
            results = self.function(*(wrap(next(given)) if each is Tensor else each for each in self.settings))
            program = journal.finish([value_of(each) for each in (results if type(results) is tuple else [results])])
        return replay(program, values)

    def pullback(self, wanted: tuple[bool, ...], seeded: tuple[bool, ...], masked: bool) -> Callable[..., Any]:
        return functools.partial(_pull, layer=self, wanted=wanted, seeded=seeded, masked=masked)


def _forward(xp: Any, *values: Value, layer: _Layer) -> list[Value]:
    return layer.run(*values)


def _backward(xp: Any, *values: Value, layer: _Layer, wanted: Any, seeded: Any) -> list[Value]:
    gradients = pullback_of(layer.run, wanted, seeded, False)(*values)
    for gradient, x in zip(gradients, compress(values, wanted), strict=True):
        gradient.data.layout = Layout.dense(x.shape, layout_of(x).order)  # So that one loop reads both in order.
    return gradients


def _pull(xp: Any, *operands: Any, layer: _Layer, wanted: Any, seeded: Any, masked: bool) -> Sequence[Any]:
    """Run compiled on raw arrays. With masks, batches or a tape, go through the layer's parts again."""
    device, params = layer.device, {"layer": layer, "wanted": wanted, "seeded": seeded}
    if xp is device.namespace and not masked and (gradients := eager_fusion.fused(device, _backward, operands, params)):
        return gradients
    with TAPED:
        if xp is PRIMITIVES:
            return pullback_of(layer.run, wanted, seeded, masked)(*operands)
        return [x.data for x in pullback_of(layer.run, wanted, seeded, masked)(*(Value(x, device) for x in operands))]


def _fused_call(function: Callable[..., Any], args: tuple[Any, ...], on_tape: bool) -> Any:
    values = [value_of(x) for x in args if isinstance(x, Tensor)]
    device, tracked = values[0].device, current().taping and any([x.node for x in values])
    if (tracked and not on_tape) or any([x.device is not device for x in values]):
        return None
    settings = tuple([Tensor if isinstance(x, Tensor) else x for x in args])
    parts, seen = flatten(settings)[0], _floats_seen[function]
    kinds, floats = tuple(map(type, parts)), tuple([x for x in parts if type(x) is float])
    if not _PLAIN.issuperset(kinds) or (floats not in seen and len(seen) >= _MOST_FLOATS):
        return None
    seen.add(floats)
    layer = _Layer(function, settings, kinds, device)
    if (arrays := eager_fusion.fused(device, _forward, [x.data for x in values], {"layer": layer})) is None:
        return None
    results = [Value(array, device) for array in arrays]
    if tracked:
        attach(call, values, {"routine": layer}, results)
    return wrap(results[0]) if len(results) == 1 else tuple(map(wrap, results))


def fuses(function: F, on_tape: bool = True) -> F:
    """Compile a pure function for large inputs. It takes a Tensor, then Tensors and settings.

    It returns a new Tensor or a tuple of several. Without `on_tape`, it is compiled only where no gradient is needed.
    """

    @functools.wraps(function)
    def either(*args: Any) -> Any:
        result = None
        if current().recorder is None and value_of(args[0]).data.size >= FUSED and not active_profiler():
            with contextlib.suppress(TypeError, ValueError, IndexError):  # Its parts will say what is wrong.
                result = _fused_call(function, args, on_tape)
        return function(*args) if result is None else result

    return cast(F, either)

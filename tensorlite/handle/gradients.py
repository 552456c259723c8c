"""Leaves, their `.grad`, and `backward` as a Tensor's method."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tensorlite.autograd.backward import Seed, as_gradient, backpropagate
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.errors import describe
from tensorlite.core.locks import ACCUMULATORS
from tensorlite.core.modes import TAPED, UNTAPED, current, restores_mode
from tensorlite.core.sizes import same
from tensorlite.core.tape import Hooks, can_flow, new_node
from tensorlite.core.value import SHARED, Value
from tensorlite.handle.dispatch import FUNCTIONS
from tensorlite.handle.memory import Handle, Root, View, is_leaf, replace, value_of, write
from tensorlite.handle.operands import as_value
from tensorlite.primitives.pointwise import add
from tensorlite.primitives.shapes import detach, snapshot

around_backward: Callable[[Any, bool], AbstractContextManager[Any]] | None = None
"""Set once gradients are shared with other ranks. Given the root node and `create_graph`, it yields a `Hear`."""


def set_requires_grad(handle: Handle, flag: bool) -> None:
    value = value_of(handle)
    if flag == (value.node is not None) and (not flag or is_leaf(handle) or can_flow(value.node)):
        return
    if not flag:
        if not is_leaf(handle):
            raise RuntimeError("only a leaf can stop requiring a gradient; detach() gives the values of any other")
        replace(handle, detach(value))
        return
    if not is_inexact(value.dtype):
        raise TypeError(f"only float and complex Tensors can require a gradient, not {value.dtype}; use astype(float)")
    if type(handle._memory) is not Root:
        # A leaf is a root, so a view parts from its base here. Their memory is copied when either is written.
        if type(handle._memory) is View and value.memory != SHARED:
            value = snapshot(value)
        handle._memory = Root()
    node = new_node(value, value.device)
    node.owner = weakref.ref(handle)
    replace(handle, value.with_node(node))


def retain_grad(handle: Handle) -> None:
    node = value_of(handle).node
    if node is None:
        raise RuntimeError("retain_grad() needs a Tensor that requires a gradient")
    if current().recorder is not None:
        current().recorder.reject("it calls retain_grad()")
    if type(node.owner) is Hooks:
        node.owner.owner = weakref.ref(handle)
    else:
        node.owner = weakref.ref(handle)


class HookHandle:
    """What `register_hook` returns."""

    def __init__(self, functions: list[Any], function: Any) -> None:
        self._functions = functions
        self._function = function

    def remove(self) -> None:
        """Stop calling the hook."""
        if self._function in self._functions:
            self._functions.remove(self._function)


def register_hook(handle: Handle, hook: Callable[[Any], Any]) -> HookHandle:
    """Call `hook(gradient)` in each backward pass. What it returns, unless None, replaces the gradient."""
    node = value_of(handle).node
    if node is None:
        raise RuntimeError("register_hook() needs a Tensor that requires a gradient")

    def call(gradient: Value) -> Value:
        result = hook(FUNCTIONS[np.copy](_holding(gradient)))
        return gradient if result is None else seed_for(gradient, result, "backward, from a hook,")

    if type(node.owner) is not Hooks:
        node.owner = Hooks(node.owner)
    node.owner.functions.append(call)
    if current().recorder is not None:
        current().recorder.reject("it registers a gradient hook; tl.custom_vjp compiles")
    value_of(handle).signature = None  # What was compiled for this Tensor knows nothing of the hook.
    return HookHandle(node.owner.functions, call)


def _holding(value: Value) -> Handle:
    handle = Handle()
    handle._value = value
    return handle


def get_grad(handle: Handle) -> Any:
    recorder = current().recorder
    if recorder is not None:
        recorder.note_grad(handle, read=True)
    if handle._grad is None:
        node = value_of(handle).node
        if node is not None and (node.owner is None or node.owner() is None):
            raise RuntimeError(
                "this Tensor is not a leaf, so backward does not keep its gradient; call retain_grad() on it "
                "before backward, or read .grad of the leaf that it came from"
            )
    return handle._grad


def set_grad(handle: Handle, grad: Handle | None) -> None:
    if grad is not None:
        mine, theirs = value_of(handle), value_of(grad)
        if not same(mine.shape, theirs.shape) or mine.dtype != theirs.dtype or mine.device is not theirs.device:
            raise ValueError(
                f"a gradient of {describe(theirs)} on {theirs.device} does not fit {describe(mine)} on {mine.device}"
            )
    recorder = current().recorder
    if recorder is not None:
        recorder.note_grad(handle, read=False)
    handle._grad = grad


def seed_for(output: Value, gradient: Any, caller: str) -> Value:
    """Return the cotangent that a backward pass from `output` starts with."""
    if gradient is not None:
        seed = snapshot(as_value(gradient, output.dtype, output.device))
        if not same(seed.shape, output.shape):
            raise ValueError(f"{caller} got a gradient of shape {seed.shape} for an output of shape {output.shape}")
        return seed
    dtype = output.dtype
    if not same(output.data.size, 1) or dtype.kind not in "fV":
        raise RuntimeError(
            f"{caller} needs one real number to differentiate, not {describe(output)}; reduce it first, as with .sum()"
        )
    one = np.ones(output.shape, dtype) if output.shape else dtype.type(1)
    return Value(output.device.from_host(one), output.device)


@restores_mode
def backward(
    handle: Handle, gradient: Any, retain_graph: bool | None, create_graph: bool, wrap: Callable[[Value], Handle]
) -> None:
    output = value_of(handle)
    if output.node is None:
        raise RuntimeError(
            "backward() needs a Tensor that requires a gradient; create the inputs with requires_grad=True, "
            "and compute outside no_grad"
        )
    seeds = [Seed(output.node, seed_for(output, gradient, "backward()"))]
    recorder = current().recorder
    if recorder is not None:
        _check_recordable(recorder, output, create_graph)
    retain = create_graph if retain_graph is None else retain_graph
    with TAPED if create_graph else UNTAPED:
        if around_backward is None:
            _accumulate(backpropagate(seeds, retain_graph=retain, create_graph=create_graph)[0], create_graph, wrap)
        else:
            with around_backward(output.node, create_graph) as on_gradient:
                found, _ = backpropagate(seeds, retain_graph=retain, create_graph=create_graph, on_gradient=on_gradient)
                _accumulate(found, create_graph, wrap)


def _accumulate(found: dict[Any, Value], create_graph: bool, wrap: Callable[[Value], Handle]) -> None:
    # All sums first, so that an error or an interrupt on the way leaves every .grad as it was.
    totals = []
    with ACCUMULATORS:
        while found:
            node, value = found.popitem()
            owner = node.owner and node.owner()
            if owner is not None:
                earlier = get_grad(owner)
                total = as_gradient(value) if earlier is None else add(value_of(earlier), value)
                totals.append((owner, earlier, total))
        try:
            _store(totals, create_graph, wrap)
        except KeyboardInterrupt:
            _store(totals, create_graph, wrap)  # Some may have been stored, so all must be.
            raise


def _store(totals: list[tuple[Any, Any, Value]], create_graph: bool, wrap: Callable[[Value], Handle]) -> None:
    for owner, earlier, total in totals:
        if earlier is None or create_graph or value_of(earlier).node is not None:
            owner._grad = wrap(total)
        else:
            write(earlier, total, fresh=True)


def _check_recordable(recorder: Any, output: Value, create_graph: bool) -> None:
    if create_graph:
        recorder.reject("it calls backward(create_graph=True); tl.grad can be nested instead")
    stack, seen = [output.node], set()
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if node.rank < recorder.first_rank:
                stack.extend(node.parents or ())
            elif node.parents != ():
                recorder.reject("its backward() goes through operations that ran before it was called")

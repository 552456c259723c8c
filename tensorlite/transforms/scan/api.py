"""`scan`: a loop whose body is recorded and compiled once, however many turns it takes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import compress
from typing import Any, NamedTuple

from tensorlite.core.dtypes import NUMBERS, result_type
from tensorlite.core.errors import TraceError, describe
from tensorlite.core.locks import ACCUMULATORS
from tensorlite.core.modes import TAPED, current, restores_mode, using
from tensorlite.core.nests import unflatten
from tensorlite.core.program import Program, Var
from tensorlite.core.sizes import Size, same
from tensorlite.core.tape import new_node
from tensorlite.core.value import SHARED, Spec, Value
from tensorlite.graph.rewrites import prune
from tensorlite.handle.journal import Journal
from tensorlite.handle.memory import Handle, is_leaf, value_of, write
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import wrap, wrap_array
from tensorlite.primitives.shapes import detach, snapshot
from tensorlite.transforms.boundary import flatten_modules, name_of, numpy_if_no_tensor, wrap_like
from tensorlite.transforms.device_inference import infer_device
from tensorlite.transforms.scan import primitive


@restores_mode
def scan(
    f: Callable[[Any, Any], Any], init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> Any:
    """Run `carry, y = f(carry, x)` for each `x` along the first axis of `xs`, and return `carry` and the stacked `y`.

    `f` is recorded once, so it cannot branch on its arguments, and its Python side effects happen once. The carry,
    `xs` and `y` may be nests, in which None stays None. The carry must keep its shapes and dtypes; a Python number
    in `init` takes the dtype that `f` gives it. With no `xs`, give `length`.
    """
    name = f"scan of {name_of(f)}"
    starts, carry_structure = flatten_modules(init)
    sequences, sequence_structure = flatten_modules(xs)
    device = infer_device(f, [*starts, *sequences])
    sliced = [snapshot(as_value(leaf, None, device)) for leaf in sequences if leaf is not None]
    lengths = [value.shape[0] if value.ndim else None for value in sliced]
    lengths += [] if length is None else [length if type(length) is Size else operator.index(length)]
    if not lengths or not all(each is not None and same(each, lengths[0]) and each >= 0 for each in lengths):
        raise ValueError(f"{name} needs xs with first axes of one length, or that length, and got lengths {lengths}")
    given = [leaf for leaf in starts if leaf is not None]
    seen: dict[str, Any] = {}

    def turn(*values: Value) -> list[Value]:
        carry = _refilled(carry_structure, starts, map(wrap_like, values, given))
        result = f(carry, _refilled(sequence_structure, sequences, map(wrap, values[len(given) :])))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"{name} needs it to return a pair, the carry and a result, not {type(result).__name__}")
        following, ys = (flatten_modules(part) for part in result)
        if [leaf is None for leaf in following[0]] != [leaf is None for leaf in starts]:
            raise TypeError(f"{name} needs a carry that is nested like init")
        seen.update(structure=ys[1], leaves=[None if leaf is None else True for leaf in ys[0]])
        carries = zip((leaf for leaf in following[0] if leaf is not None), values, strict=False)
        outputs = [as_value(leaf, old.dtype if type(leaf) in NUMBERS else None, device) for leaf, old in carries]
        return outputs + [as_value(leaf, None, device) for leaf in ys[0] if leaf is not None]

    def recorded(carried: list[Value]) -> Any:
        return record_body(turn, [*map(stand_in, carried), *(stand_in(x, x.shape[1:]) for x in sliced)], name)

    carried = _first_carry(given, sliced, device)
    body = recorded(carried)
    for _ in range(2):  # An int may become a float, and then that float one of another precision.
        ends = body.program.outputs[len(body.state) :]
        changed = [
            type(leaf) in NUMBERS and x.dtype != end.dtype for leaf, x, end in zip(given, carried, ends, strict=False)
        ]
        for at in compress(range(len(given)), changed):
            integer = carried[at].dtype.kind in "bi" and ends[at].dtype.kind == "f"
            carried[at] = (
                _first_carry([float(given[at])], sliced, device)[0]
                if integer
                else as_value(given[at], ends[at].dtype, device)
            )
        body = recorded(carried) if any(changed) else body
    for start, end in zip(carried, body.program.outputs[len(body.state) :], strict=False):
        if not same(start.shape, end.shape) or start.dtype != end.dtype:
            raise TypeError(f"{name} turns a carry of {describe(start)} into {describe(end)}; give init that form")

    count = len(body.state) + len(carried)
    loop = primitive.Loop(body.program, len(body.closure), count, lengths[0], reverse)
    with ACCUMULATORS if body.state else nullcontext():  # The state may be a random key.
        state = [snapshot(value_of(root)) for root in body.state]
        results = iter(loop(*body.closure, *state, *carried, *sliced))
        for root, flows, value in zip(body.state, body.flows, results, strict=False):
            taped = flows and current().taping and not is_leaf(root)
            with using(taping=taped):
                write(root, value if taped else detach(value), fresh=True)
    carry = _refilled(carry_structure, starts, [wrap_like(next(results), leaf) for leaf in given])
    return numpy_if_no_tensor((carry, _refilled(seen["structure"], seen["leaves"], map(wrap_array, results))), init, xs)


def _first_carry(leaves: list[Any], sliced: list[Value], device: Any) -> list[Value]:
    """Return the carry as Values. A Python float starts in the precision of the arrays, as it would in arithmetic."""
    arrays = [as_value(leaf, None, device) for leaf in leaves if type(leaf) not in NUMBERS] + sliced
    floats = [array for array in arrays if array.dtype.kind == "f"][:1]
    dtypes = [result_type(leaf, *floats) if type(leaf) in (float, complex) else None for leaf in leaves]
    return [snapshot(as_value(leaf, dtype, device)) for leaf, dtype in zip(leaves, dtypes, strict=True)]


def _refilled(structure: Any, template: list[Any], leaves: Any) -> Any:
    """Put a nest together, with None wherever `template` has it."""
    leaves = iter(leaves)
    return unflatten(structure, [None if old is None else next(leaves) for old in template])


class Body(NamedTuple):
    """The program's inputs are the `closure`, the `state` and the function's; its outputs, the `state` and its own."""

    program: Program
    closure: list[Value]
    state: list[Handle]
    """The Tensors outside that the function writes into. They are as they were before it ran."""
    flows: list[bool]
    """Whether a gradient can flow into what is written there."""


def stand_in(like: Value, shape: tuple[int, ...] | None = None) -> Value:
    """Return a Value without data. It has a node, since later turns of a loop may need a gradient."""
    spec = Spec(like.shape if shape is None else shape, like.dtype)
    return Value(spec, like.device, new_node(spec, like.device) if like.dtype.kind in "fcV" else None)


@restores_mode
def record_body(function: Callable[..., Sequence[Value]], inputs: Sequence[Value], name: str) -> Body:
    with TAPED, Journal(repeats=True) as journal:
        outputs = function(*map(journal.add_input, inputs))
        written = [(root, entry.before) for root, entry in journal.written() if not journal.owns(entry.before)]
        if any(before.memory == SHARED for _, before in written) or any(journal.grads_touched()):
            raise TraceError(f"{name} cannot repeat a write into an ndarray or a .grad; return the value instead")
        carried = [journal.var_for(before) for _, before in written]
        program = prune(journal.finish([*(root._value for root, _ in written), *outputs]))
        flows = [root._value.node is not None for root, _ in written]
        journal.undo()
    closure: dict[Var, Value] = {var: value for var, value in program.constants.items() if var not in carried}
    whole = Program([*closure, *carried, *program.inputs], {}, program.instructions, program.outputs)
    return Body(whole, list(closure.values()), [root for root, _ in written], flows)

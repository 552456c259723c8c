"""The compiler's entry point: runs the passes, and binds the program's outputs to the caller's arrays."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tensorlite.compiler import attention
from tensorlite.compiler.builder import Supports
from tensorlite.compiler.constant_folding import fold_constants
from tensorlite.compiler.fusion import fuse
from tensorlite.compiler.inlining import drop_dead, inline
from tensorlite.compiler.inplace import in_place
from tensorlite.compiler.lowering import Lowering
from tensorlite.compiler.matmul_merging import merge_matmuls
from tensorlite.compiler.operations import Operation
from tensorlite.compiler.steps import Access, Buffer, Kernel, Step, copy_kernel
from tensorlite.core.errors import describe
from tensorlite.core.layout import Layout
from tensorlite.core.program import Program
from tensorlite.core.value import layout_of
from tensorlite.graph.rewrites import decompose, merge_common_subexpressions, prune


def schedule(
    program: Program, state: Mapping[int, int | None], supports: Supports, library_calls: Collection[str] = ()
) -> list[Step]:
    """Return the steps that run `program`. `state` is as `Device.compile` describes it.

    The primitives named in `library_calls` are not lowered, since the device's library runs them faster.
    """
    declared = program.outputs
    program = decompose(prune(fold_constants(prune(program))), attention.choose)
    program = prune(merge_common_subexpressions(merge_matmuls(program)))
    lowering = Lowering(program, supports, library_calls)
    outputs: dict[Operation, None] = {}
    for var, wanted in zip(program.outputs, declared, strict=True):
        if (var.shape, var.dtype) != (wanted.shape, wanted.dtype):  # The code would write past the caller's array.
            raise TypeError(f"a kernel gave {describe(wanted)}, but the primitives' shape rules give {describe(var)}")
        result = lowering.whole(lowering.arrays[var])
        # Two outputs never share memory.
        outputs[(lowering.copy(result) if result.source in outputs else result).source] = None
    operations = in_place(inline(drop_dead(lowering.operations, outputs), outputs), list(outputs))
    aliases = {at: None if alias is None else lowering.inputs[alias] for at, alias in state.items()}
    steps = fuse(operations, outputs, {operation: aliases[at] for at, operation in enumerate(outputs) if at in state})

    users: dict[Buffer, list[int]] = {}
    for position, step in enumerate(steps):
        for access in [*step.reads, *step.writes]:
            users.setdefault(access.buffer, []).append(position)
    last_check = max((position for position, step in enumerate(steps) if step.fallible), default=-1)
    last_error = max((position for position, step in enumerate(steps) if step.can_raise), default=-1)

    for position, (var, operation) in enumerate(zip(program.outputs, outputs, strict=True)):
        buffer, dense, slot = operation.buffer, Layout.dense(var.shape), len(program.inputs) + position
        if not var.size:
            continue
        alias = state.get(position)
        layout = dense if alias is None else layout_of(program.inputs[alias])
        first = users[buffer][0]
        # State is stored after the last check. If no input shares it, a retrace overwrites it, so only errors count.
        safe_after = -1 if position not in state else last_error if alias is None else last_check
        direct = layout.is_contiguous and not buffer.pinned and first > safe_after
        if direct and alias is not None:
            direct = _can_reuse(lowering.inputs[alias], users, steps, buffer, first)
        if direct:
            buffer.slot = slot
        else:
            steps.append(copy_kernel(Access(buffer, dense), Access(Buffer(var.size, var.dtype, slot), layout)))
    return steps


def _can_reuse(old: Buffer, users: Mapping[Buffer, list[int]], steps: Sequence[Step], new: Buffer, first: int) -> bool:
    """Say whether `new`, first written by step `first`, can reuse the memory of `old`."""
    last = users.get(old, [-1])[-1]
    step = steps[first]
    if last != first or not isinstance(step, Kernel):
        return last < first
    return all(step.can_overwrite(store, old) for store in step.stores if store.access.buffer is new)

"""Rewrites `a @ b + c @ d + ...` as one product of the concatenated operands, which writes its result once.

An unrolled recurrent network has such a sum, with a term for each step, as the gradient of each weight.
"""

from __future__ import annotations

from collections import Counter
from itertools import accumulate
from typing import Any, NamedTuple

from tensorlite.core.program import Instruction, Program, Var
from tensorlite.primitives.pointwise import add
from tensorlite.primitives.products import matmul
from tensorlite.primitives.shapes import concatenate, permute

_FEWEST_TERMS = 3


class Sum(NamedTuple):
    """The operands of the products that a value is the sum of, and whether it is that sum's transpose."""

    pairs: list[tuple[Var, ...]]
    transposed: bool


def merge_matmuls(program: Program) -> Program:
    """Return a program that needs pruning, since the products that were merged are still in it."""
    uses = Counter(x for instruction in program.instructions for x in instruction.operands if type(x) is Var)
    uses.update(program.outputs)
    sums: dict[Var, Sum] = {}
    for primitive, operands, params, results, *_ in program.instructions:
        parts = [sums[x] for x in operands if type(x) is Var and x in sums and uses[x] == 1]
        if primitive is matmul and results[0].ndim == 2 and operands[0].size + operands[1].size <= results[0].size:
            sums[results[0]] = Sum([operands], False)
        elif primitive is permute and parts and params["axes"] == (1, 0):
            sums[results[0]] = Sum(sums.pop(operands[0]).pairs, not parts[0].transposed)
        elif primitive is add and len(parts) == 2:
            first, second = ((x.shape, x.dtype, sums[x].transposed) for x in operands)
            if first == second:
                sums[results[0]] = sums.pop(operands[0])
                parts[0].pairs.extend(sums.pop(operands[1]).pairs)

    instructions: list[Instruction] = []
    for instruction in program.instructions:
        total = sums.get(instruction.results[0]) if instruction.results else None
        instructions += _merged(total, instruction) if total and len(total.pairs) >= _FEWEST_TERMS else [instruction]
    return Program(program.inputs, program.constants, instructions, program.outputs)


def _merged(total: Sum, last: Instruction) -> list[Instruction]:
    instructions = []

    def call(primitive: Any, *operands: Var, **params: Any) -> Var:
        result = Var(primitive.infer(*operands, **params), operands[0].device)
        instructions.append(last._replace(primitive=primitive, operands=operands, params=params, results=(result,)))
        return result

    edges = tuple(accumulate([right.shape[0] for _, right in total.pairs], initial=0))
    lefts = call(concatenate, *(call(permute, left, axes=(1, 0)) for left, _ in total.pairs), axis=0, edges=edges)
    rights = call(concatenate, *(right for _, right in total.pairs), axis=0, edges=edges)
    product = call(matmul, call(permute, lefts, axes=(1, 0)), rights)
    call(permute, product, axes=(1, 0) if total.transposed else (0, 1))
    return [*instructions[:-1], instructions[-1]._replace(results=last.results)]

"""A program as text."""

from __future__ import annotations

from typing import Any

from tensorlite.core.errors import describe
from tensorlite.core.program import Program, Var


def listing(program: Program) -> str:
    """Return one line for each input, constant and instruction."""
    names: dict[Var, str] = {}

    def define(var: Var) -> str:
        names[var] = f"v{len(names)}"
        return f"{names[var]}: {describe(var)}"

    def show(operand: Any) -> str:
        return names[operand] if type(operand) is Var else repr(operand)

    lines = [f"{define(var)} = input" for var in program.inputs]
    lines += [f"{define(var)} = {'constant' if var.ndim else value.data}" for var, value in program.constants.items()]
    for primitive, operands, params, results, _ in program.instructions:
        arguments = [*map(show, operands), *(f"{name}={value}" for name, value in params.items())]
        lines.append(f"{', '.join(map(define, results))} = {primitive}({', '.join(arguments)})")
    return "\n".join([*lines, f"return {', '.join(map(show, program.outputs))}"])

"""What a piece of code can name, read from its bytecode."""

from __future__ import annotations

import dis
import itertools
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_GLOBAL = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_FREE = ("LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_READS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_ATTRIBUTE = (*_READS_ATTRIBUTE, "STORE_ATTR", "DELETE_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_LITERALS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_PLAIN_LOADS = (*_LITERALS, "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_GLOBAL", "LOAD_DEREF")
_FORMATS = ("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC")
_TEXT_METHODS = ("format", "format_map", "__format__", "__repr__", "__str__")
_LOOKUPS = ("getattr", "hasattr")


class Mention(NamedTuple):
    """A variable from outside the code, with the attributes read straight off it, as in `np.linalg.norm`."""

    kind: str
    """"global", "free" or "import"."""
    name: str
    attributes: tuple[str, ...]
    called: bool = False
    """It is called there and then, as opposed to being passed on."""
    spells_name: bool = False
    """It is called as in `getattr(x, "name")`, and that name counts among the code's attributes."""


class Names(NamedTuple):
    mentions: dict[Mention, int]
    """Each with its first line."""
    attributes: dict[str, int]
    matches_classes: bool
    """A class pattern reads attributes that the code does not name."""
    makes_text: bool
    """It formats something, other than for the message of an error."""
    strings: list[str]
    """Its literal strings, other than in the message of an error."""


def _starts_call(load: dis.Instruction) -> bool:
    return load.opname == "LOAD_METHOD" or "NULL" in load.argrepr.replace(load.argval, "", 1)


def _spelled_name(instructions: list[dis.Instruction], start: int) -> str | None:
    """Return a call's second argument if that is a literal string, and all are mere variables or constants."""
    arguments: list[Any] = []
    for each in itertools.islice(instructions, start, None):
        if each.opname in ("PRECALL", "CALL"):
            return arguments[1] if each.arg == len(arguments) > 1 and type(arguments[1]) is str else None
        if each.opname in _READS_ATTRIBUTE and arguments:
            arguments[-1] = None
        elif each.opname in _PLAIN_LOADS:
            arguments.append(each.argval if each.opname == "LOAD_CONST" else None)
        else:
            return None
        if each.opname not in _LITERALS and _starts_call(each):
            return None
    return None


def _outside_errors(instructions: list[dis.Instruction]) -> Iterator[dis.Instruction]:
    """Yield, last first, the instructions that do not compute what a `raise` or an `assert` raises."""
    missing = 0  # How many of the values that such a statement takes are yet to be accounted for.
    for each in reversed(instructions):
        if each.opname == "RAISE_VARARGS" or (missing > 0 and each.opcode not in dis.hasjrel):
            missing -= dis.stack_effect(each.opcode, each.arg)
        else:
            missing = 0
            yield each


@lru_cache(maxsize=1024)
def names_in(code: CodeType, first_line: int) -> Names:
    """Read `code`. Its first line is part of the cache's key, since equal code can stand on different lines."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    mentions: dict[Mention, int] = {}
    attributes: dict[str, int] = {}
    for position, instruction in enumerate(instructions):
        name, line = instruction.opname, (instruction.positions and instruction.positions.lineno) or first_line
        if name in _ATTRIBUTE:
            attributes.setdefault(instruction.argval, line)
        elif name == "IMPORT_NAME":
            mentions.setdefault(Mention("import", instruction.argval, ()), line)
        elif name in _GLOBAL or name in _FREE:
            end = position + 1
            while instructions[end].opname in _READS_ATTRIBUTE:
                end += 1
            path = tuple(each.argval for each in instructions[position + 1 : end])
            called = _starts_call(instruction) or _starts_call(instructions[end - 1])
            called |= sys.version_info >= (3, 13) and instructions[end].opname == "PUSH_NULL"
            spelled = _spelled_name(instructions, end) if called and instruction.argval in _LOOKUPS else None
            if spelled:
                attributes.setdefault(spelled, line)
            if instruction.argval == "str" and not called and "isinstance" in code.co_names:
                continue  # It makes no text.
            kind = "global" if name in _GLOBAL else "free"
            mentions.setdefault(Mention(kind, instruction.argval, path, called, bool(spelled)), line)
    ordinary = list(_outside_errors(instructions))
    return Names(
        mentions,
        attributes,
        matches_classes=any(each.opname == "MATCH_CLASS" for each in instructions),
        makes_text=any(
            each.opname in _FORMATS or (each.opname in _READS_ATTRIBUTE and each.argval in _TEXT_METHODS)
            for each in ordinary
        ),
        strings=[each.argval for each in ordinary if each.opname == "LOAD_CONST" and type(each.argval) is str],
    )


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and that of every function, class and comprehension defined within it."""
    stack = [code]
    while stack:
        code = stack.pop()
        yield code
        stack += [constant for constant in code.co_consts if isinstance(constant, CodeType)]

"""What a piece of code can name, read from its bytecode."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_GLOBAL = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_FREE = ("LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_READS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_ATTRIBUTE = (*_READS_ATTRIBUTE, "STORE_ATTR", "DELETE_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM")


class Mention(NamedTuple):
    """A variable from outside the code, with the attributes read straight off it, as in `np.linalg.norm`."""

    kind: str
    """"global", "free" or "import"."""
    name: str
    attributes: tuple[str, ...]
    called: bool = False
    """It is called there and then, as opposed to being passed on."""


class Names(NamedTuple):
    mentions: dict[Mention, int]
    """Each with its first line."""
    attributes: dict[str, int]
    matches_classes: bool
    """A class pattern reads attributes that the code does not name."""


def _starts_call(load: dis.Instruction) -> bool:
    return load.opname == "LOAD_METHOD" or "NULL" in load.argrepr.replace(load.argval, "", 1)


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
            mentions.setdefault(
                Mention("global" if name in _GLOBAL else "free", instruction.argval, path, called), line
            )
    return Names(mentions, attributes, any(each.opname == "MATCH_CLASS" for each in instructions))


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and that of every function, class and comprehension defined within it."""
    stack = [code]
    while stack:
        code = stack.pop()
        yield code
        stack += [constant for constant in code.co_consts if isinstance(constant, CodeType)]

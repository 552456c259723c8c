"""What has happened to a function under `jit`, and why."""

from __future__ import annotations

import reprlib
import textwrap
from collections import deque
from collections.abc import Sequence
from typing import Any

from tensorlite.core.errors import describe
from tensorlite.handle.tensor import Tensor
from tensorlite.transforms.jit.entry import Entry
from tensorlite.transforms.jit.trace import Miss

_MOST_LINES = 64


def _shown(thing: Any) -> str:
    """Describe a thing without running any of the user's code."""
    if isinstance(thing, Tensor):
        return describe(thing)
    return reprlib.repr(thing) if type(thing) in (type(None), bool, int, float, str) else type(thing).__name__


def why(entry: Entry, miss: Miss, changes: list[tuple[str, Any, Any]]) -> str:
    """Return the reason why a trace does not fit a call, given how Python state differs."""
    for name, old, new in changes:
        if not entry.guards.can_loosen(old, new):
            values = f" from {_shown(old)} to {_shown(new)}" if _shown(old) != _shown(new) else ""
            return f"`{name}` has changed{values}"
    return miss.reason


def _earnings(entry: Entry) -> float:
    """A trace has paid for itself after four more calls, and for another after eight."""
    return min(max(entry.trace.calls - 1, 0), 8) / 4


class History:
    def __init__(self) -> None:
        self.traces = self.eager_calls = self.denials = 0
        self.reason = ""
        """Why the latest trace was made."""
        self.fallbacks: dict[str, None] = {}
        self._dropped: deque[str] = deque(maxlen=_MOST_LINES)
        self._earned = 0.0

    def unpaid(self, kept: list[Entry]) -> float:
        """Return how many traces were made beyond those that their use has paid for."""
        return self.traces - self._earned - sum(map(_earnings, kept))

    def note_trace(self, entry: Entry, reason: str, leaves: Sequence[Any]) -> None:
        self.reason = reason if self.traces else "it was the first call"
        self.traces += 1
        shown = ["any float" if at in entry.floats.arguments else _shown(leaf) for at, leaf in enumerate(leaves)]
        arguments = ", ".join(shown[:8] + ["..."] * (len(shown) > 8))
        entry.title = self.traces, f"Trace {self.traces}, for ({arguments}), was made because {self.reason}."

    def note_dropped(self, entry: Entry) -> None:
        self._earned += _earnings(entry)
        self._dropped.append(f"{entry.title[1]} It has been dropped.")

    def note_fallback(self, reason: str) -> None:
        if len(self.fallbacks) < _MOST_LINES:
            self.fallbacks[reason] = None

    def text(self, name: str, kept: list[Entry]) -> str:
        lines = [f"jit of {name}. Traces: {self.traces}. Eager calls: {self.eager_calls}.", *self._dropped]
        for entry in sorted(kept, key=lambda entry: entry.title):
            trace, program = entry.trace, entry.trace.recording.program
            counts = f"Operations: {len(program.instructions)}. Guards: {len(entry.guards.facts)}."
            lines += ["", entry.title[1], f"  Calls: {trace.calls}. {counts}"]
            lines += [textwrap.indent(executable.listing(), "    ") for executable in trace.executables()]
        return "\n".join(lines + [f"\nFell back at {reason}" for reason in self.fallbacks])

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
from tensorlite.transforms.jit.guards import Change
from tensorlite.transforms.jit.runner import Miss

_MOST_LINES = 64


def _shown(thing: Any) -> str:
    """Describe a thing without running any of the user's code."""
    if isinstance(thing, Tensor):
        return describe(thing)
    return reprlib.repr(thing) if type(thing) in (type(None), bool, int, float, str) else type(thing).__name__


def reason_for_miss(entry: Entry, miss: Miss, changes: list[Change]) -> str:
    """Return the reason why a trace does not fit a call, given how Python state differs."""
    for (name, _), old, new in changes:
        if not entry.guards.can_loosen(old, new):
            values = f" from {_shown(old)} to {_shown(new)}" if _shown(old) != _shown(new) else ""
            return f"`{name}` has changed{values}"
    return miss.reason


def _earnings(entry: Entry) -> float:
    """Return how many traces an entry's reuse has paid for: itself after four more calls, and another after eight."""
    return min(max(entry.runner.calls - 1, 0), 8) / 4


class History:
    """The counts and reasons that `explain` shows, and by which `jit` stops tracing in vain."""

    def __init__(self) -> None:
        self.traces = self.eager_calls = self.calls_past_limit = 0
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
        entry.number, entry.title = (
            self.traces,
            f"Trace {self.traces}, for ({arguments}), was made because {self.reason}.",
        )

    def note_dropped(self, entry: Entry) -> None:
        self._earned += _earnings(entry)
        self._dropped.append(f"{entry.title} It has been dropped.")

    def note_fallback(self, reason: str) -> None:
        if len(self.fallbacks) < _MOST_LINES:
            self.fallbacks[reason] = None

    def text(self, name: str, kept: list[Entry]) -> str:
        lines = [f"jit of {name}. Traces: {self.traces}. Eager calls: {self.eager_calls}.", *self._dropped]
        for entry in sorted(kept, key=lambda entry: entry.number):
            runner, program = entry.runner, entry.runner.recording.program
            counts = f"Operations: {len(program.instructions)}. Guards: {len(entry.guards.all)}."
            lines += ["", entry.title, f"  Calls: {runner.calls}. {counts}"]
            lines += [textwrap.indent(executable.listing(), "    ") for executable in runner.executables()]
        return "\n".join(lines + [f"\nFell back at {reason}" for reason in self.fallbacks])

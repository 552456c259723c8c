"""`profile`: where the time and the memory went, as a table, CSV or a Chrome trace."""

from __future__ import annotations

import csv
import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorlite.core.errors import missing_extra
from tensorlite.core.memory_tracker import in_units
from tensorlite.core.profiler import Event, Profiler

File = str | os.PathLike[str]
Row = dict[str, Any]

_KEYS = {
    "scope": lambda event: "/".join(event.scope),
    "operation": lambda event: event.name,
    "phase": lambda event: "backward" if event.backward else "forward",
    "shapes": lambda event: " ".join(f"{dtype}[{','.join(map(str, shape))}]" for shape, dtype in event.operands),
    "device": lambda event: str(event.device),
}
_USUAL = ("scope", "operation", "phase", "device")
_MOST_ADVICE = 5


def profile() -> Profile:
    """Return a `with` block that notes every kernel which its thread runs, on any device."""
    return Profile()


class Profile(Profiler):
    """The `events` of a block, in order. A device that models its hardware gives each a `cost`."""

    @property
    def seconds(self) -> float:
        """The time spent in kernels, which for an emulated device is the emulator's."""
        return sum(event.seconds for event in self.events)

    @property
    def peak_bytes(self) -> int:
        """The most memory that the block's results held at one time."""
        return self.memory.peak

    @property
    def cycles(self) -> int:
        """The cycles of all the operations that ran on a TPU."""
        return sum(event.cost.cycles for event in self.events if event.cost)

    @property
    def total(self) -> Row:
        """The figures of all the events together."""
        return _figures(self.events)

    def rows(self, by: str | Sequence[str] = _USUAL) -> list[Row]:
        """Return the figures of each group of events, the costliest first.

        `by` has any of "scope", "operation", "phase", "shapes" and "device".
        """
        names = [by] if isinstance(by, str) else list(by)
        rows = [dict(zip(names, key, strict=True)) | _figures(events) for key, events in self._groups(names).items()]
        return sorted(rows, key=lambda row: (-row.get("cycles", 0), -row["seconds"]))

    def _groups(self, names: Sequence[str]) -> dict[tuple[str, ...], list[Event]]:
        if not names or not _KEYS.keys() >= set(names):
            raise ValueError(f"a profile is grouped by some of {', '.join(map(repr, _KEYS))}, not by {names}")
        groups: dict[tuple[str, ...], list[Event]] = {}
        for event in self.events:
            groups.setdefault(tuple([_KEYS[name](event) for name in names]), []).append(event)
        return groups

    def table(self, by: str | Sequence[str] = _USUAL, limit: int | None = 20) -> str:
        """Return the first `limit` rows as text, and the total. Columns that would say nothing are left out."""
        rows, total = self.rows(by), self.total
        if not rows:
            return "no operation ran"
        hidden = {"device"} if len({event.device for event in self.events}) == 1 else set()
        if all(event.cost for event in self.events):
            hidden.add("seconds")  # How long the emulator took says nothing of the chip.
        names = [
            name for name in _names(rows) if name not in hidden and any(row.get(name) not in (None, "") for row in rows)
        ]
        cells = [names, *([_show(name, row.get(name)) for name in names] for row in [*rows[:limit], total])]
        cells[0] = [name.replace("seconds", "time").replace("bytes", "memory").replace("_", " ") for name in names]
        cells[-1][0] = cells[-1][0] or "total"
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        sides = ["<" if name in _KEYS or name == "unit" else ">" for name in names]
        lines = [
            "  ".join(f"{c:{side}{width}}" for c, side, width in zip(row, sides, widths, strict=True)) for row in cells
        ]
        more = [f"... and {len(rows[limit:])} more rows"] if limit is not None and rows[limit:] else []
        return "\n".join(map(str.rstrip, [*lines[:-1], *more, lines[-1], f"peak memory {in_units(self.peak_bytes)}"]))

    def __dir__(self) -> list[str]:
        return ["events", *vars(Profile)]  # The rest is how devices report to it.

    def __repr__(self) -> str:
        return "\n".join([self.table(), *(f"- {line}" for line in self.advice()[:_MOST_ADVICE])])

    def to_csv(self, path: File | None = None, by: str | Sequence[str] = tuple(_KEYS)) -> str:
        """Return all the rows as CSV, and write that to `path` if there is one."""
        rows, text = self.rows(by), io.StringIO()
        writer = csv.DictWriter(text, _names(rows), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
        return _saved(text.getvalue(), path)

    def to_chrome_trace(self, path: File | None = None) -> str:
        """Return the JSON that Perfetto and chrome://tracing open, and write that to `path` if there is one.

        Each device has a track, on which scopes enclose their operations. A TPU's track runs in the chip's own time.
        """
        records: list[Row] = []
        for track, ((device,), events) in enumerate(self._groups(["device"]).items()):
            records.append({"ph": "M", "name": "process_name", "pid": track, "args": {"name": device}})
            opened: list[Row] = []
            end = 0.0
            for event in events:
                start = end if event.cost else event.start * 1e6
                end = start + (event.cost or event).seconds * 1e6
                span = {"ph": "X", "cat": _KEYS["phase"](event), "pid": track, "tid": 0, "ts": start}
                for depth, name in enumerate(event.scope):
                    if depth == len(opened) or (opened[depth]["name"], opened[depth]["cat"]) != (name, span["cat"]):
                        opened[depth:] = [{**span, "name": name}]
                        records.append(opened[-1])
                    opened[depth]["dur"] = end - opened[depth]["ts"]
                del opened[len(event.scope) :]
                details = {name: _show(name, value) for name, value in _figures([event]).items() if value is not None}
                details["shapes"] = _KEYS["shapes"](event)
                records.append({**span, "name": event.name, "dur": end - start, "args": details})
        return _saved(json.dumps({"traceEvents": records}), path)

    # What a TPU adds

    def _costs(self, by: Sequence[str]) -> dict[str, list[Any]]:
        """Return the costs of each group of events, under a name for the group."""
        groups = {" ".join(filter(None, key)).replace(" forward", ""): each for key, each in self._groups(by).items()}
        return {name: costs for name, each in groups.items() if (costs := [event.cost for event in each if event.cost])}

    def advice(self) -> list[str]:
        """Return what harms a TPU's values, and then what wastes its cycles, the worst first."""
        groups = self._costs(["scope", "operation", "phase"])
        return next(iter(groups.values()))[0].advice(groups) if groups else []

    def instructions(self) -> str:
        """Return the instructions that a TPU ran for each operation, with their loops rolled up."""
        lines = []
        for event in self.events:
            if event.cost and (streams := [str(stream) for stream in event.cost.instructions if stream.body]):
                title = " ".join(filter(None, (_KEYS[name](event) for name in ("scope", "operation", "shapes"))))
                lines += [f"# {title}: {event.cost.cycles:,} cycles", *streams]
        return "\n".join(lines)

    def roofline(self, path: File | None = None) -> Any:
        """Return a Matplotlib figure of a TPU's products under its roof, and save it to `path` if there is one."""
        try:
            from matplotlib.figure import Figure
        except ImportError as error:
            raise missing_extra("a roofline needs Matplotlib", "viz", "matplotlib") from error
        several = len({event.device for event in self.events if event.cost}) > 1
        groups = self._costs(["scope", "operation", "phase"] + ["device"] * several)
        if not groups:
            raise ValueError("a roofline needs a product that ran on a TPU's matrix unit, and this profile has none")
        figure = Figure((8, 7), layout="constrained")
        next(iter(groups.values()))[0].roofline(groups, figure.subplots())
        if path is not None:
            figure.savefig(path)
        return figure


def _figures(events: Sequence[Event]) -> Row:
    costs = [event.cost for event in events if event.cost]
    return {
        "calls": len(events),
        "seconds": sum(event.seconds for event in events),
        "bytes": sum(event.bytes for event in events),
        **(costs[0].columns(costs) if costs else {}),
    }


def _names(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _show(name: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if name.endswith("seconds"):
        return f"{value:.2f} s" if value >= 1 else f"{value * 1e3:.2f} ms" if value >= 1e-3 else f"{value * 1e6:.1f} us"
    if name == "bytes":
        return in_units(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:.1e}" if name == "error" else f"{value:.1%}"


def _inert(value: Any) -> Any:
    """Keep a spreadsheet from taking the name of a scope for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _saved(text: str, path: File | None) -> str:
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text

"""One cycle of the stepped array as text, and many as an animation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.core.errors import missing_extra

_TITLES = {"ws": "weights stay, inputs move right", "is": "inputs stay, weights move right"}
_MOST_LABELLED = 8  # Cells along a side. Beyond that, a picture has colours alone.


class Frame(NamedTuple):
    """The registers at the end of a cycle. All but the last have an element for each cell."""

    cycle: int
    dataflow: str
    tiles: Any
    """The number of the tile that a cell has worked on, from 1, or 0 if it was idle."""
    moving: Any
    """The operands that came from the left."""
    factors: Any
    """What those were multiplied by."""
    sums: Any
    shadows: Any
    """The factors that are being shifted in for the next tile. None where the sums stay."""
    accumulators: Any
    """The result so far."""

    @property
    def title(self) -> str:
        flow = "sums stay, operands move right and down"
        return f"cycle {self.cycle}: " + (
            f"{_TITLES[self.dataflow]}, sums move down" if self.dataflow != "os" else flow
        )

    def labels(self, at: tuple[int, ...]) -> tuple[str, str, str]:
        """Return a cell's product, its sum, and in brackets the factor that waits behind its own."""
        factor = _number(self.factors[at])
        waiting = (
            "" if self.shadows is None or self.shadows[at] == self.factors[at] else f"[{_number(self.shadows[at])}]"
        )
        if not self.tiles[at]:
            return "." if self.shadows is None or not self.factors[at] else f". x {factor}", "", waiting
        return f"{_number(self.moving[at])} x {factor}", f"sum {_number(self.sums[at])}", waiting

    def __str__(self) -> str:
        rows, columns = self.tiles.shape
        cells = [[self.labels((row, column)) for column in range(columns)] for row in range(rows)]
        texts = [[(f"{product} {waiting}", total) for product, total, waiting in row] for row in cells]
        width = max(13, *(len(text) for row in texts for cell in row for text in cell))
        rule = "+" + ("-" * (width + 2) + "+") * columns
        lines = [self.title, rule]
        for row in texts:
            lines += ["| " + " | ".join(cell[part].ljust(width) for cell in row) + " |" for part in (0, 1)] + [rule]
        return "\n".join([*lines, "accumulators", str(self.accumulators)])


def _number(value: Any) -> str:
    return str(int(value)) if value == int(value) and abs(value) < 1e10 else f"{value:.3g}"


def animation(frames: Sequence[Frame]) -> Any:
    """Return the wavefront, with a colour for each tile, beside the result as it fills."""
    try:
        from matplotlib import colormaps
        from matplotlib.animation import FuncAnimation
        from matplotlib.figure import Figure
    except ImportError as error:
        raise missing_extra("an animation needs Matplotlib", "viz", "matplotlib") from error

    class Playable(FuncAnimation):
        def _repr_html_(self) -> str:
            return self.to_jshtml()

    figure = Figure((9, 5), dpi=80)
    panels = figure.subplots(1, 2, width_ratios=(3, 2), gridspec_kw={"left": 0.03, "right": 0.97, "wspace": 0.1})
    first, reach = frames[0], max(np.abs(frame.accumulators).max() for frame in frames) or 1
    colours = colormaps["Pastel1"].with_extremes(under="white")
    cells = panels[0].pcolormesh(first.tiles, cmap=colours, vmin=0, vmax=9)
    result = panels[1].pcolormesh(first.accumulators, cmap="RdBu", vmin=-2 * reach, vmax=2 * reach)
    texts = []
    for axes, mesh, title in zip(panels, (cells, result), ("cells", "accumulators"), strict=True):
        rows, columns = mesh.get_array().shape
        axes.set(title=title, xticks=[], yticks=[], ylim=(rows, 0))
        places = list(np.ndindex(rows, columns)) if max(rows, columns) <= _MOST_LABELLED else []
        style = {"ha": "center", "va": "center", "fontsize": min(12, 56 / max(rows, columns))}
        texts.append({at: axes.text(at[1] + 0.5, at[0] + 0.5, "", **style) for at in places})
        mesh.set_edgecolor("grey" if places else "none")
    heading = figure.suptitle("")

    def draw(frame: Frame) -> list[Any]:
        heading.set_text(frame.title)
        cells.set_array(np.where(frame.tiles, (frame.tiles - 1) % 8, -1))
        result.set_array(frame.accumulators)
        for at, text in texts[0].items():
            text.set_text("\n".join(frame.labels(at)))
        for at, text in texts[1].items():
            text.set_text(_number(frame.accumulators[at]))
        return []

    return Playable(figure, draw, frames, interval=500)

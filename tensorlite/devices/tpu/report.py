"""What a TPU adds to a profile: its columns, its advice and its roofline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tensorlite.devices.tpu.chip import Chip
from tensorlite.devices.tpu.costs import Piece
from tensorlite.devices.tpu.tiling import AXES, mapped_axes
from tensorlite.devices.tpu.timing import CAUSES, COMPUTE, MEMORY_STALL, VECTOR, WEIGHT_LOAD, Stream

_NUMBERS = "no one two three four five six seven eight nine".split()
_ENOUGH = 0.8  # A tile that is this full gets no advice.
_LARGE_ERROR = 0.02


class Cost(NamedTuple):
    """What one operation cost. Of the numbers that it `quantised`, some were `clipped` and some `zeroed`."""

    chip: Chip
    pieces: Sequence[Piece]
    error: float | None = None
    quantised: int = 0
    clipped: int = 0
    zeroed: int = 0

    @property
    def cycles(self) -> int:
        return sum(piece.work.stream.cycles for piece in self.pieces)

    @property
    def seconds(self) -> float:
        """The time that the chip would take."""
        return self.cycles / self.chip.clock

    @property
    def instructions(self) -> list[Stream]:
        """The streams that run one after another, of which most operations have one."""
        return [piece.work.stream for piece in self.pieces]

    @staticmethod
    def columns(costs: Sequence[Cost]) -> dict[str, Any]:
        """Return the figures of some operations together."""
        causes = dict.fromkeys(CAUSES, 0)
        used = cells = busy = padding = 0.0
        for cost in costs:
            cells += cost.cycles * cost.chip.units * cost.chip.rows * cost.chip.cols
            for piece in cost.pieces:
                spent = piece.work.stream.causes
                causes = {cause: causes[cause] + spent[cause] for cause in CAUSES}
                used += _macs(piece)
                busy += spent[COMPUTE] + spent[VECTOR]
                padding += (spent[COMPUTE] + spent[VECTOR]) * (1 - piece.fill)
        quantised = sum(cost.quantised for cost in costs)
        return {
            "unit": "+".join(sorted({piece.unit for cost in costs for piece in cost.pieces})),
            "cycles": sum(causes.values()),
            **causes,
            "utilisation": used / cells if used else None,
            "padding": padding / busy if busy else None,
            "error": max([cost.error for cost in costs if cost.error is not None], default=None),
            "clipped": sum(cost.clipped for cost in costs) / quantised if quantised else None,
            "zeroed": sum(cost.zeroed for cost in costs) / quantised if quantised else None,
            "chip_seconds": sum(cost.seconds for cost in costs),
        }

    @staticmethod
    def advice(groups: Mapping[str, Sequence[Cost]]) -> list[str]:
        """Return what harms the values of these named operations, and then what wastes cycles, the worst first."""
        harms = []
        wasted: Counter[str] = Counter()
        places: dict[str, dict[str, None]] = {}
        for name, costs in groups.items():
            figures = Cost.columns(costs)
            if figures["clipped"]:
                harms.append(f"{name}: int8 clips {figures['clipped']:.2%} of the operands; raise activation_range")
            if figures["error"] is not None and not figures["error"] < _LARGE_ERROR:
                lost = f", as int8 rounds {figures['zeroed']:.0%} of the operands to 0" if figures["zeroed"] else ""
                harms.append(f"{name}: the result is {figures['error']:.1%} off float32's{lost}")
            for cost in costs:
                for piece in cost.pieces:
                    for text, cycles in _waste(cost.chip, piece):
                        wasted[text] += round(cycles)
                        places.setdefault(text, {})[name] = None
        return harms + [
            f"{_some(list(places[text]))}: {text} ({cycles:,} cycles)" for text, cycles in wasted.most_common()
        ]

    @staticmethod
    def roofline(groups: Mapping[str, Sequence[Cost]], axes: Any) -> None:
        """Draw each chip's roof, and a point for each product of these named operations. The largest get labels."""
        spent: Counter[tuple[str, Chip, Piece]] = Counter()
        for name, costs in groups.items():
            for cost in costs:
                for piece in filter(_macs, cost.pieces):
                    spent[name, cost.chip, piece] += piece.work.stream.cycles
        if not spent:
            raise ValueError("a roofline needs a product that ran on a TPU's matrix unit, and this profile has none")
        chips = dict.fromkeys(chip for _, chip, _ in spent)
        marks = [_macs(piece) / piece.work.traffic for _, _, piece in spent] + [
            chip.ridge for chip in chips if chip.ridge
        ]
        low, high, most = min(marks) / 4, max(marks) * 4, max(spent.values())
        for chip in chips:
            bend, peak = max(chip.ridge, low), chip.peak / 1e12
            axes.plot([low, bend, high], [peak * low / bend, peak, peak], "-", label=f"{chip}: peak {peak:.3g}")
        for rank, ((name, chip, piece), cycles) in enumerate(spent.most_common()):
            rate = 2e-12 * _macs(piece) * chip.clock / piece.work.stream.cycles
            label = f"{name}: {' x '.join(map(str, (piece.product or ())[:3]))}"
            style = (
                {"color": f"C{len(chips) + rank}", "label": label} if rank < 6 else {"color": "white", "zorder": 0.9}
            )
            size = 20 + 200 * cycles / most
            axes.scatter(_macs(piece) / piece.work.traffic, rate, size, edgecolors="black", linewidths=0.5, **style)
        axes.set(xscale="log", yscale="log", xlim=(low, high), title="Products (M x K x N), sized by their cycles")
        axes.set(xlabel="multiply-accumulates per byte from memory", ylabel="tera-operations per second")
        axes.grid(alpha=0.3)
        legend = axes.figure.legend(loc="outside lower center", fontsize="small", labelspacing=0.9, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)


def _macs(piece: Piece) -> int:
    """Return the multiply-accumulates that the cells do on anything but padding."""
    return piece.product.macs * piece.passes if piece.product else 0


def _some(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"


def _waste(chip: Chip, piece: Piece) -> Iterator[tuple[str, float]]:
    """Yield each way in which a piece wastes the chip, with the cycles that are at stake."""
    causes, cycles = piece.work.stream.causes, piece.work.stream.cycles
    waiting = causes[WEIGHT_LOAD] + causes[MEMORY_STALL]
    if piece.unit == "host":
        yield f"the chip has no {piece.subject}, so this runs on the host", cycles
    elif piece.unit == "vector" and piece.fill < 0.25 and cycles > 1:
        yield (
            f"{piece.subject} fills {piece.fill:.0%} of its 8 x 128 tiles; put a long axis last",
            cycles * (1 - piece.fill),
        )
    elif piece.unit == "vector" and waiting > cycles / 2:
        yield "the arrays do not fit in the unified buffer, so the vector unit waits for memory", waiting
    elif piece.product and cycles:
        for axis in mapped_axes(chip, piece.product):
            if axis.fill < _ENOUGH:
                count = f"{_NUMBERS[axis.tiles] if axis.tiles < 10 else axis.tiles} tile{'s' * (axis.tiles > 1)}"
                text = (
                    f"{axis.name} = {axis.size} fills {axis.fill:.0%} of {count}; multiples of {axis.side} fill theirs"
                )
                yield text, cycles * (1 - axis.fill)
        if waiting > cycles / 2:
            name = AXES[chip.dataflow][2]
            text = f"{name.upper()} = {getattr(piece.product, name)} is too short to hide the loading of each tile"
            yield text + "; use a larger batch" * (name == "m"), waiting

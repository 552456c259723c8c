"""The emulated TPU: chips, devices, the stepped array, and estimates that need no data."""

from __future__ import annotations

from collections.abc import Mapping

from tensorlite.core.memory_tracker import in_units
from tensorlite.core.sizes import names_in
from tensorlite.devices.tpu.chip import V1, V2, V3, V4, V5E, V5P, V6E, Chip, whole
from tensorlite.devices.tpu.costs import CostModel
from tensorlite.devices.tpu.emulator import checked_arithmetic, device
from tensorlite.devices.tpu.estimate import events, peak_bytes
from tensorlite.devices.tpu.executable import optimised
from tensorlite.devices.tpu.layout import padded_bytes
from tensorlite.devices.tpu.systolic import SystolicArray
from tensorlite.graph.rewrites import specialize
from tensorlite.profiling import Profile
from tensorlite.transforms.static.graph import Graph

__all__ = ["V1", "V2", "V3", "V4", "V5E", "V5P", "V6E", "Chip", "SystolicArray", "device", "estimate", "padded_bytes"]
__dir__ = __all__.copy


def estimate(
    graph: Graph, chip: Chip = V3, precision: str = "float32", sizes: Mapping[str, int] | None = None
) -> Profile:
    """Return the profile that a captured graph would have on a chip, without any values.

    `sizes` has a number for each named size. The profile's `peak_bytes` includes the inputs and the weights, and it
    is a MemoryError if that is more than the chip has.
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"estimate takes what tl.capture(f, *examples) returns, not {type(graph).__name__}")
    model, program = CostModel(chip, checked_arithmetic(chip, precision)), graph._finished().program
    numbers = {name: whole(name, size, 0) for name, size in (sizes or {}).items()}
    names = names_in(tuple([var.shape for var in program.inputs]))
    if set(names) != numbers.keys():
        raise ValueError(
            f"sizes must give a number for each of the graph's named sizes, {sorted(names)}, not {numbers}"
        )
    program = optimised(specialize(program, numbers, [None] * len(program.inputs)) if names else program)
    profile = Profile()
    profile.events = list(events(program, model))
    profile.memory.peak = peak = peak_bytes(program)
    if chip.memory_bytes is not None and peak > chip.memory_bytes:
        raise MemoryError(
            f"the graph needs {in_units(peak)} in padded tiles, and {chip} has {in_units(chip.memory_bytes)}; use a "
            "smaller model or batch, or dataclasses.replace(chip, memory_bytes=None) for the cycles alone"
        )
    return profile

"""The emulated TPU: chips, devices, and estimates that need no data."""

from __future__ import annotations

from tensorlite.devices.tpu.chip import V1, V2, V3, V4, V5E, V5P, V6E, Chip
from tensorlite.devices.tpu.emulator import device
from tensorlite.devices.tpu.layout import padded_bytes

__all__ = ["V1", "V2", "V3", "V4", "V5E", "V5P", "V6E", "Chip", "device", "padded_bytes"]

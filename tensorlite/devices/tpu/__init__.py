"""An emulated TPU: values in the arithmetic of a systolic array, and cycles from a model of the chip around it."""

from __future__ import annotations

from tensorlite.core.device import Device
from tensorlite.devices.tpu.emulator import DEVICES, device

device()  # "tpu", which is "tpu:0".


def devices() -> list[Device]:
    return DEVICES

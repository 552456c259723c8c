"""What makes the `tensorlite` module a namespace of the Python array API standard."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.device import Device, list_devices
from tensorlite.core.device import device as find_device

__array_api_version__ = "2025.12"


class __array_namespace_info__:
    """The standard's inspection API. Every device has NumPy's dtypes and defaults."""

    def capabilities(self) -> dict[str, Any]:
        return np.__array_namespace_info__().capabilities()  # type: ignore[return-value]

    def default_device(self) -> Device:
        return find_device()

    def devices(self) -> tuple[Device, ...]:
        return tuple(list_devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        find_device(device)
        return dict(np.__array_namespace_info__().default_dtypes())

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        find_device(device)
        return dict(np.__array_namespace_info__().dtypes(kind=kind))

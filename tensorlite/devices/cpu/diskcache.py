"""Object code kept between processes. A cache that is missing, damaged or read-only costs only the time to compile."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 256 << 20
_OURS = re.compile(r"[0-9a-f]{64}\.o(\.\w+)?")
"""Entries and their temporary files. Nothing else in the folder is ever deleted."""

_unswept: dict[Path, int] = {}
"""The bytes that this process has added to a folder since it last measured it."""


def cached(description: str, make: Callable[[], bytes]) -> bytes:
    """Return what `make` returns, which `description` must determine."""
    folder = _folder()
    if folder is None:
        return make()
    path = folder / f"{hashlib.sha256(description.encode()).hexdigest()}.o"
    with suppress(OSError):
        if (code := _read(path)) is not None:
            return code
    code = make()
    with suppress(OSError):
        _write(path, code)
    return code


def _folder() -> Path | None:
    usual = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    chosen = os.environ.get("TENSORLITE_CACHE_DIR", os.path.join(usual, "tensorlite") if os.path.isabs(usual) else "")
    return Path(os.path.expanduser(chosen)) if chosen else None


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            return None  # This code would run with our rights, so nobody else may have written it.
        checksum, code = file.read(32), file.read()
    with suppress(OSError):
        os.utime(path)
    return code if checksum == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    folder = path.parent
    folder.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(prefix=f"{path.name}.", dir=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(path, code) + code)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    _unswept[folder] = _unswept.get(folder, MOST_BYTES) + len(code)
    if _unswept[folder] > MOST_BYTES // 16:
        _unswept[folder] = 0
        _sweep(folder)


def _sweep(folder: Path) -> None:
    """Delete the entries that were used longest ago, and leave room for what is added until the next sweep."""
    entries = [(entry.stat(), entry.path) for entry in os.scandir(folder) if _OURS.fullmatch(entry.name)]
    room = MOST_BYTES - MOST_BYTES // 16
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= max(status.st_size, 4096)
        if room < 0:
            Path(path).unlink(missing_ok=True)

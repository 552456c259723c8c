"""Writing a file so that an earlier one stays whole until the new one is complete and on disk."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

File = str | os.PathLike[str] | IO[bytes]


@contextmanager
def replacing(target: File) -> Iterator[Path]:
    """Yield the path of a draft, which takes the place of `target` if the block ends well."""
    if not isinstance(target, str | os.PathLike) or (os.path.exists(target) and not os.path.isfile(target)):
        # An open file, a pipe or a device can only be written into.
        opened = open(target, "wb") if isinstance(target, str | os.PathLike) else nullcontext(target)  # noqa: SIM115
        with opened as file, tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, "draft"))
            with draft.open("rb") as source:
                shutil.copyfileobj(source, file)
        return

    if not os.path.basename(target):
        raise ValueError(f"the name of a file is needed, not {os.fsdecode(target)!r}")
    path = Path(os.path.realpath(target))
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fsdecode(target))
    draft = path.with_name(f".tensorlite-{secrets.token_hex(8)}.tmp")
    try:
        try:
            draft.touch(exist_ok=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fsdecode(target)) from None
        mode = stat.S_IMODE((path if path.exists() else draft).stat().st_mode)
        draft.chmod(0o600)
        yield draft
        _sync(draft, os.O_RDWR)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        with suppress(OSError):  # It has been renamed, or was never made.
            draft.unlink()
    if os.name == "posix":
        _sync(path.parent, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

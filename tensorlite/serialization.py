"""Checkpoints: nests of arrays and plain values, in safetensors files that never hold code.

Each array is stored under its dotted path, so any safetensors reader can use a saved `state_dict`. The header's
metadata holds the format's version, and the rest of the nest as JSON: a list, a number, a string, a bool or None as
itself, and anything else as an object whose "kind" says what it is.
"""

from __future__ import annotations

import base64
import json
import os
import re
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from tensorlite.core import dtypes
from tensorlite.core.device import Device
from tensorlite.core.device import device as find_device
from tensorlite.core.files import File, replacing
from tensorlite.core.modes import no_grad, prevent_recording
from tensorlite.distributed.shared_files import write_once
from tensorlite.handle.host_access import peek
from tensorlite.handle.memory import is_leaf, is_scalar, value_of
from tensorlite.handle.tensor import Tensor
from tensorlite.ops.conversion import array

VERSION = 1
_VERSION_KEY, _NEST_KEY = "tensorlite.version", "tensorlite.nest"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_MOST_COLLISIONS = 256


def save(obj: Any, path: Any, *, allow_pickle: bool = False) -> None:
    """Write Tensors, ndarrays, numbers, strings, bytes and None, in dicts, lists and tuples, to a path or open file.

    An earlier file at `path` stays whole until the new one is complete and on disk. `save(path, array)`, in NumPy's
    order, writes a `.npy` file as NumPy does. Nothing is ever pickled, whatever `allow_pickle` says.

    If the ranks of a job all save to one path, rank 0 writes it.
    """
    _note_io()
    if _is_file(obj) and not _is_file(path):
        return _save_npy(obj, path)
    if not _is_file(path):
        raise TypeError(f"save needs a path or a binary file to write to, not {type(path).__name__}")
    return write_once(path, lambda: _save_nest(obj, path))


def load(path: File, map_location: Any = None, *, weights_only: bool = True, allow_pickle: bool = False) -> Any:
    """Read what `save` wrote, anyone's safetensors or `.npz` as a dict of Tensors, or a `.npy` as a Tensor.

    Tensors go to the device `map_location`, or else to where they were. The format is told by the file's contents.
    Nothing is ever unpickled, whatever `weights_only` and `allow_pickle` say.
    """
    _note_io()
    if not _is_file(path):
        raise TypeError(f"load needs a path or a binary file to read, not {type(path).__name__}")
    device = None if map_location is None else find_device(map_location)
    with open(path, "rb") if isinstance(path, str | os.PathLike) else nullcontext(path) as file:
        start = file.read(9)
        file.seek(-len(start), os.SEEK_CUR)
        try:
            if start[8:] == b"{" and not start.startswith(np.lib.format.MAGIC_PREFIX):
                return _load_safetensors(path, device)
            if start.startswith((np.lib.format.MAGIC_PREFIX, *_ZIP)):
                return _load_numpy(file, device)
            raise ValueError("it is not a safetensors, .npy or .npz file" + _hint(start))
        except ValueError as error:
            raise ValueError(f"cannot load {_name(path)}: {error}") from None


class Archive(dict[str, Any]):
    """The arrays of an `.npz` file by name. Like NumPy's, it has `files` and can head a `with` block."""

    @property
    def files(self) -> list[str]:
        return list(self)

    def close(self) -> None:
        """Do nothing, since everything has been read."""

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


# Writing


def _save_nest(obj: Any, path: File) -> None:
    arrays: dict[str, np.ndarray] = {}
    try:
        metadata = {_VERSION_KEY: str(VERSION), _NEST_KEY: json.dumps(_encode(obj, "", arrays))}
    except RecursionError:
        raise ValueError("cannot save a nest that contains itself, or is hundreds of levels deep") from None
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
        except SafetensorError as error:
            if code := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1])), _name(path)) from None
            raise ValueError(f"cannot save {_name(path)}, perhaps for its long lists or strings: {error}") from None


def _encode(thing: Any, where: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return the JSON form of the part of a nest at the dotted path `where`, and add its arrays to `arrays`."""

    def inner(key: Any, part: Any) -> Any:
        return _encode(part, f"{where}.{key}" if where else str(key), arrays)

    if isinstance(thing, Tensor):
        notes = {"device": str(thing.device), "requires_grad": is_leaf(thing), "scalar": is_scalar(thing)}
        return {"kind": "tensor", **_store(peek(value_of(thing), "save"), where, arrays), **notes}
    if isinstance(thing, np.ndarray | np.generic) and not isinstance(thing, str | bytes | np.ma.MaskedArray):
        return {"kind": "ndarray", **_store(thing, where, arrays), "scalar": isinstance(thing, np.generic)}
    if thing is None or isinstance(thing, int | float | str):
        return thing
    if isinstance(thing, complex):
        return {"kind": "complex", "items": [thing.real, thing.imag]}
    if isinstance(thing, bytes):
        return {"kind": "bytes", "base64": base64.b64encode(thing).decode()}
    if isinstance(thing, list | tuple):
        items = [inner(*pair) for pair in enumerate(thing)]
        return items if isinstance(thing, list) else {"kind": "tuple", "items": items}
    if isinstance(thing, Mapping):
        _check_keys(thing)
        items = [[inner("key", key), inner(key, part)] for key, part in thing.items()]
        return {"kind": "OrderedDict" if isinstance(thing, OrderedDict) else "dict", "items": items}
    remedy = (
        "save its state_dict()" if hasattr(thing, "state_dict") else "use arrays, numbers, strings, lists and dicts"
    )
    raise TypeError(f"cannot save the {type(thing).__name__}{_at(where)}, since files hold no pickles; {remedy}")


def _store(data: Any, where: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Add an array under a name of its own, and return what it takes to get it back."""
    if not _is_numeric(data.dtype) or data.dtype.char in "gG":
        raise TypeError(f"cannot save the array{_at(where)}, since safetensors has no dtype {data.dtype}")
    # safetensors writes memory as it lies, whatever the strides.
    data = np.asarray(data, dtypes.checked(data.dtype), order="C")
    name = where.encode(errors="backslashreplace").decode() or "array"
    while name in arrays or name == "__metadata__":
        name += f"#{len(arrays)}"
    is_complex = data.dtype.kind == "c"
    arrays[name] = data[..., None].view(data.real.dtype) if is_complex else data
    return {"name": name, "complex": is_complex}


def _save_npy(path: Any, values: Any) -> None:
    with no_grad():
        data = peek(value_of(values), "save") if isinstance(values, Tensor) else np.asanyarray(values)
    if data.dtype.hasobject or dtypes.is_bfloat16(data.dtype):
        raise ValueError(f"a .npy file cannot hold dtype {data.dtype} safely; write save(obj, path), in that order")
    if isinstance(path, str | os.PathLike) and not os.fsdecode(path).endswith(".npy"):
        path = os.fsdecode(path) + ".npy"

    def write() -> None:
        with replacing(path) as draft, open(draft, "wb") as file:
            np.save(file, data, allow_pickle=False)

    write_once(path, write)


# Reading


def _load_safetensors(source: File, device: Device | None) -> Any:
    if not isinstance(source, str | os.PathLike):
        with tempfile.TemporaryDirectory() as folder:  # safetensors gives the metadata only of a file with a path.
            with open(path := Path(folder, "copy"), "wb") as copy:
                shutil.copyfileobj(source, copy)
            return _load_safetensors(path, device)

    dtypes.bfloat16()  # This teaches NumPy the name.
    try:
        opened = safe_open(source, "numpy")
    except SafetensorError as error:
        raise ValueError(f"it is truncated or damaged ({error})") from None
    with opened as file:
        unread, metadata = dict.fromkeys(file.keys()), file.metadata() or {}

        def take(name: str) -> np.ndarray:
            del unread[name]  # Each is read once, so a small file cannot ask for much memory.
            if not re.fullmatch(r"BOOL|B?F(16|32|64)|[IU]\d+|C64", kind := file.get_slice(name).get_dtype()):
                raise ValueError(f"{name[:200]!r} has the dtype {kind}, which a Tensor cannot hold")
            return np.asarray(file.get_tensor(name))

        if _VERSION_KEY not in metadata and _NEST_KEY not in metadata:
            return {name: array(take(name), device=device) for name in list(unread)}
        if (version := metadata.get(_VERSION_KEY, "")) != str(VERSION):
            fault = "a newer tensorlite wrote it; upgrade" if version.isdecimal() else "its metadata is damaged"
            raise ValueError(f"it has format version {version[:20]!r} and not {VERSION}, so {fault}")
        try:
            nest = _decode(json.loads(metadata[_NEST_KEY]), take, device)
        except (LookupError, TypeError, RecursionError, OverflowError, json.JSONDecodeError) as error:
            raise ValueError(f"its metadata is damaged ({type(error).__name__}: {str(error)[:200]})") from None
        if unread:
            raise ValueError(f"its metadata is damaged, and leaves out the array {next(iter(unread))[:200]!r}")
        return nest


def _decode(node: Any, take: Callable[[str], np.ndarray], device: Device | None) -> Any:
    if isinstance(node, list):
        return [_decode(item, take, device) for item in node]
    if not isinstance(node, dict):
        return node
    kind = node["kind"]
    if kind == "bytes":
        return base64.b64decode(node["base64"], validate=True)
    if kind not in ("tensor", "ndarray"):
        builders: dict[str, Any] = {"tuple": tuple, "dict": dict, "OrderedDict": OrderedDict}
        items = _decode(node["items"], take, device)
        if kind in ("dict", "OrderedDict"):
            _check_keys(key for key, _ in items)
        return complex(*items) if kind == "complex" else builders[kind](items)
    data = take(node["name"])
    if node["complex"]:
        data = data.view(np.result_type(data, np.complex64))[..., 0]
    if kind == "ndarray":
        return data[()] if node["scalar"] else data
    try:
        device = device or find_device(node["device"][:100])
    except ValueError as error:
        raise ValueError(f"{error}; pass map_location='cpu'") from None
    tensor = array(data, device=device)
    return tensor[()] if node["scalar"] else tensor.requires_grad_(node["requires_grad"])


def _load_numpy(file: IO[bytes], device: Device | None) -> Any:
    def convert(data: Any) -> Any:
        return array(data, device=device) if isinstance(data, np.ndarray) and _is_numeric(data.dtype) else data

    try:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return convert(loaded)
        with loaded:
            if not all(name.endswith(".npy") for name in loaded.zip.namelist()):
                raise ValueError("it is a zip file but no .npz; a PyTorch checkpoint must be converted to safetensors")
            return Archive({name: convert(data) for name, data in loaded.items()})
    except (zipfile.BadZipFile, zlib.error, EOFError, tokenize.TokenError, NotImplementedError) as error:
        raise ValueError(f"it is truncated or damaged ({error})") from None
    except MemoryError as error:
        raise ValueError(f"it is damaged, or too large for this machine ({error})") from None
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise ValueError("it holds pickled objects, which could run code and are never loaded") from None
        raise


# Both


def _check_keys(keys: Iterable[Any]) -> None:
    """Refuse numbers that were chosen to collide, since a dict of them takes quadratic time to build."""
    if max(Counter(map(hash, keys)).values(), default=0) > _MOST_COLLISIONS:
        raise ValueError(f"a dict has over {_MOST_COLLISIONS} keys with the same hash")


def _is_file(thing: Any) -> bool:
    return isinstance(thing, str | os.PathLike) or hasattr(thing, "write") or hasattr(thing, "read")


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtypes.is_bfloat16(dtype)


def _name(file: Any) -> str:
    return os.fsdecode(file) if isinstance(file, str | os.PathLike) else str(getattr(file, "name", "the open file"))


def _at(where: str) -> str:
    return f" at {where!r}" if where else ""


def _hint(start: bytes) -> str:
    if start.startswith(b"\x80") and len(start) == 9:
        return ", but looks like a pickle, which could run code and is never loaded"
    return ", or it is truncated" if len(start) < 9 else ""


def _note_io() -> None:
    prevent_recording("it saves or loads a file; do that outside the function")

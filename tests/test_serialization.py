"""Checkpoints come back as they were, survive failed writes, and refuse what they cannot read."""

import collections
import io
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tensorlite as tl

ROOT = Path(__file__).parents[1]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


def nest():
    """What the version 1 fixture holds."""
    return {
        "weights": collections.OrderedDict(
            {"0.weight": tl.arange(6, dtype=tl.float32).reshape(2, 3).T, "0.bias": tl.ones(2, requires_grad=True)}
        ),
        "arrays": [tl.tensor([1.5, -2], tl.bfloat16), tl.tensor(1 + 2j), tl.zeros((0, 3), bool), tl.ones(3).sum()],
        "numpy": (np.arange(4, dtype=np.uint8)[::-2], np.float64(0.1), np.array([1j], np.complex64), np.True_),
        "plain": [None, True, 2**100, -0.0, float("inf"), float("nan"), 1j, "é\n\ud800", b"\xff", (), {}],
        0: {"1": "text key", 1: "integer key", (1, 2): "tuple key", None: "no key", "kind": "tuple"},
        "a.b": tl.tensor(1),
        "a": {"b": tl.tensor(2)},
        "__metadata__": tl.tensor(3),
    }


def described(thing):
    if isinstance(thing, dict):
        return type(thing), [(described(key), described(value)) for key, value in thing.items()]
    if isinstance(thing, list | tuple):
        return type(thing), [described(item) for item in thing]
    if isinstance(thing, tl.Tensor):
        return "tensor", described(thing.numpy()), thing.requires_grad
    if isinstance(thing, np.ndarray):
        return "ndarray", thing.dtype, thing.shape, thing.tobytes()
    return type(thing), repr(thing)


@pytest.mark.parametrize("name", ["model.pt", "no suffix", "wrong.npy", "é" * 120])
def test_a_nest_comes_back_as_it_was_under_any_name(name, tmp_path):
    tl.save(nest(), tmp_path / name)
    assert os.listdir(tmp_path) == [name]
    assert described(tl.load(str(tmp_path / name))) == described(nest())


def test_a_version_1_file_still_loads():
    assert described(tl.load(ROOT / "tests" / "fixtures" / "version-1.safetensors")) == described(nest())


@pytest.mark.parametrize("thing", [nest(), tl.eye(2), "text", None, 3], ids=type)
def test_an_open_file_will_do(thing):
    tl.save(thing, file := io.BytesIO())
    file.seek(0)
    assert described(tl.load(file, map_location="cpu")) == described(thing)


def test_loaded_tensors_are_writable_and_scalars_stay_scalars(tmp_path):
    tl.save([tl.zeros(2), tl.zeros(()), tl.ones(2).sum(), np.zeros(2)], tmp_path / "f")
    vector, cell, scalar, ndarray = tl.load(tmp_path / "f")
    vector[0] = cell[...] = ndarray[0] = 1
    assert hash(scalar) == hash(2.0)
    assert tl.load(tmp_path / "f")[0].tolist() == [0, 0]


def test_weights_pass_to_and_from_other_safetensors_programs(tmp_path):
    weights = {"layer.weight": np.arange(6.0).reshape(2, 3).T, "half": np.ones(2, tl.bfloat16)}
    tl.save({name: tl.asarray(data) for name, data in weights.items()}, tmp_path / "ours")
    theirs = safetensors.numpy.load_file(tmp_path / "ours")
    assert described(dict(sorted(theirs.items()))) == described(dict(sorted(weights.items())))
    safetensors.numpy.save_file(theirs, tmp_path / "theirs", {"format": "pt"})
    assert described(tl.load(tmp_path / "theirs")) == described({k: tl.tensor(weights[k]) for k in sorted(weights)})


def test_numpy_files_are_written_and_read_as_numpy_does(tmp_path):
    data = np.arange(6).reshape(2, 3).T
    tl.save(tmp_path / "ours", tl.asarray(data))
    np.save(tmp_path / "theirs", data)
    assert (tmp_path / "ours.npy").read_bytes() == (tmp_path / "theirs.npy").read_bytes()
    assert described(tl.load(tmp_path / "theirs.npy")) == described(tl.tensor(data))
    np.savez_compressed(tmp_path / "both", data=data.astype(">i4"), names=["a", "b"])
    with tl.load(tmp_path / "both.npz") as archive:
        assert archive.files == ["data", "names"]
        assert described(archive["data"]) == described(tl.tensor(data, tl.int32))
        assert archive["names"].tolist() == ["a", "b"]


def test_what_cannot_be_saved_is_named_and_the_earlier_file_stays(tmp_path):
    tl.save(1, path := tmp_path / "f")
    (cycle := []).append(cycle)
    for thing, error, text in [
        ({"a": [tl.nn.ReLU()]}, TypeError, r"ReLU at 'a.0'.*state_dict"),
        ({"a": np.array([None])}, TypeError, "dtype object"),
        (cycle, ValueError, "contains itself"),
    ]:
        with pytest.raises(error, match=text):
            tl.save(thing, path)
    with pytest.raises(ValueError, match="in that order"):
        tl.save(path, {"a": 1})
    with pytest.raises(ValueError, match="name of a file"):
        tl.save(1, f"{tmp_path}/folder/")
    with pytest.raises(FileNotFoundError, match="absent"):
        tl.save(1, tmp_path / "absent" / "f")
    assert (tl.load(path), os.listdir(tmp_path)) == (1, ["f"])


@posix_only
@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "kill"])
def test_a_write_that_is_cut_short_leaves_the_earlier_file_whole(killed, tmp_path):
    tl.save("earlier", path := tmp_path / "f")
    script = f"""
import resource, signal, tensorlite as tl
save = tl.save
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
save(tl.ones(100_000), {str(path)!r})
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert tl.load(path) == "earlier"
    if killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert "OSError" in done.stderr and os.listdir(tmp_path) == ["f"]


@posix_only
def test_saving_keeps_links_and_permissions(tmp_path):
    (tmp_path / "plain").touch()
    tl.save(1, path := tmp_path / "f")
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    tl.save(2, link)
    assert (link.is_symlink(), tl.load(path), path.stat().st_mode & 0o777) == (True, 2, 0o640)


@pytest.mark.parametrize("write", [lambda f, x: tl.save({"x": x}, f), np.save, np.savez], ids=["ours", "npy", "npz"])
def test_a_file_cut_at_any_point_is_refused_by_name(write, tmp_path):
    write(whole := io.BytesIO(), np.arange(5.0))
    for length in range(0, whole.tell(), 3):
        (tmp_path / "cut").write_bytes(whole.getvalue()[:length])
        with pytest.raises(ValueError, match=r"cannot load .*cut"):
            tl.load(tmp_path / "cut")


def test_a_header_that_claims_petabytes_is_refused(tmp_path):
    with open(tmp_path / "f", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    with pytest.raises(ValueError, match="damaged"):
        tl.load(tmp_path / "f")


def test_damage_to_the_header_gives_a_value_error_or_a_result(tmp_path):
    tl.save(nest(), path := tmp_path / "f")
    whole, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(8 + int.from_bytes(whole[:8], "little"))] = rng.choice(b'019az"[]{}:,\xff')
        path.write_bytes(damaged)
        try:
            tl.load(path)
        except ValueError:
            refused += 1
    assert refused > 200


NODE = {"kind": "tensor", "name": "x", "complex": False, "device": "cpu", "requires_grad": False, "scalar": False}


@pytest.mark.parametrize(
    ("version", "text", "message"),
    [
        ("2", json.dumps(NODE), "newer tensorlite"),
        ("1", "[" * 100_000, "damaged"),
        ("1", json.dumps([NODE] * 1000), "damaged"),
        ("1", json.dumps({"kind": "os.system", "items": []}), "damaged"),
        ("1", "null", "leaves out the array 'x'"),
        ("1", json.dumps(NODE | {"device": "absent:0"}), "map_location"),
        ("1", json.dumps({"kind": "dict", "items": [[at * sys.hash_info.modulus, 0] for at in range(999)]}), "hash"),
    ],
    ids=["newer", "deep", "repeated", "unknown kind", "unused array", "absent device", "colliding keys"],
)
def test_metadata_that_cannot_be_followed_is_explained(version, text, message, tmp_path):
    metadata = {"tensorlite.version": version, "tensorlite.nest": text}
    safetensors.numpy.save_file({"x": np.ones(2)}, tmp_path / "f", metadata)
    with pytest.raises(ValueError, match=message):
        tl.load(tmp_path / "f")


def test_any_change_to_the_metadata_gives_a_result_or_a_short_refusal(tmp_path):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield from [(node, key), *places(node[key])]

    tl.save(nest(), path := tmp_path / "f")
    with safetensors.safe_open(path, "numpy") as file:
        metadata, arrays = file.metadata(), {name: file.get_tensor(name) for name in list(file.keys())}
    junk = [None, True, -1, 10**400, 1e999, "x" * 5000, "tensor", "complex", "bytes", "dict", [], {}, [[]], *arrays]
    rng, refusals = random.Random(0), []
    for _ in range(400):
        spots = list(places(tree := json.loads(metadata["tensorlite.nest"])))
        (holder, key), (other, other_key) = rng.sample(spots, 2)
        holder[key] = rng.choice(junk) if rng.random() < 0.8 else json.loads(json.dumps(other[other_key]))
        safetensors.numpy.save_file(arrays, path, metadata | {"tensorlite.nest": json.dumps(tree)})
        try:
            tl.load(path)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 200 and all(text.startswith("cannot load") and len(text) < 600 for text in refusals)


def test_pickles_and_foreign_files_are_refused(tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps({"a": 1}))
    (tmp_path / "text").write_text("just some text")
    np.save(tmp_path / "objects.npy", np.array([None]))
    with zipfile.ZipFile(tmp_path / "torch", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(1))
    for name, text in {
        "pickle": "a pickle",
        "text": "not a safe",
        "objects.npy": "pickled",
        "torch": "PyTorch",
    }.items():
        with pytest.raises(ValueError, match=text):
            tl.load(tmp_path / name, allow_pickle=True)


def test_jit_does_not_skip_a_load(tmp_path):
    path = str(tmp_path / "f")
    tl.save(tl.ones(1), path)
    with pytest.raises(tl.TraceError, match="loads a file"):
        tl.jit(lambda: tl.load(path), strict=True)()

"""The disk cache saves compiling, and never does harm."""

import os
import subprocess
import sys

import pytest

from tensorlite.devices.cpu import diskcache

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")

SCRIPT = """
import tensorlite as tl
tl.manual_seed(0)
model = tl.nn.Sequential(tl.nn.Linear(9, 40), tl.nn.GELU(), tl.nn.LayerNorm(40), tl.nn.Linear(40, 3))
optimizer = tl.optim.Adam(model.parameters())

@tl.jit(strict=True)
def step(x):
    optimizer.zero_grad()
    loss = tl.sin(model(x)).sum()
    loss.backward()
    optimizer.step()
    return loss

print([step(tl.eye(9)).item() for _ in range(3)])
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLITE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_new_process_compiles_nothing_and_gets_the_same(folder):
    def run(preamble=""):
        return subprocess.run([sys.executable, "-c", preamble + SCRIPT], check=True, stdout=subprocess.PIPE).stdout

    assert run() == run("from tensorlite.devices.cpu import llvm; llvm.prepared = None")


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_made_again(damage, folder):
    diskcache.cached("key", lambda: b"first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [diskcache.cached("key", lambda: made) for made in (b"second", b"third")] == [b"second"] * 2


def test_an_entry_under_another_name_is_not_used(folder):
    diskcache.cached("one", lambda: b"one")
    (one,) = folder.iterdir()
    diskcache.cached("two", lambda: b"two")
    (two,) = set(folder.iterdir()) - {one}
    one.replace(two)
    assert diskcache.cached("two", lambda: b"two") == b"two"


def test_a_place_that_cannot_be_written_does_no_harm(folder, monkeypatch):
    folder.write_text("a file in the folder's place")
    assert diskcache.cached("key", lambda: b"code") == b"code"
    folder.unlink()
    diskcache.cached("key", lambda: b"code")

    def refuse(*args):
        raise PermissionError

    for name in ("utime", "replace"):
        monkeypatch.setattr(os, name, refuse)
    assert [diskcache.cached(key, lambda: b"new") for key in ("key", "other")] == [b"code", b"new"]
    assert len(list(folder.iterdir())) == 1


@posix
def test_entries_are_private_and_those_that_others_could_write_are_not_run(folder):
    diskcache.cached("key", lambda: b"first")
    (path,) = folder.iterdir()
    assert (folder.stat().st_mode | path.stat().st_mode) & 0o077 == 0
    path.chmod(0o666)
    assert diskcache.cached("key", lambda: b"second") == b"second"


def test_the_size_is_bounded_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(diskcache, "MOST_BYTES", 100_000)
    folder.mkdir()
    (folder / "notes.o").write_text("mine")
    for number in range(50):
        diskcache.cached(str(number), lambda: bytes(9000))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 100_000
    assert (folder / "notes.o").exists()
    assert len(list(folder.iterdir())) > 5


def test_the_default_place_is_the_users_and_an_empty_name_turns_it_off(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    diskcache.cached("key", lambda: b"code")
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("TENSORLITE_CACHE_DIR")
    diskcache.cached("key", lambda: b"code")
    assert len(list((tmp_path / "tensorlite").iterdir())) == 1

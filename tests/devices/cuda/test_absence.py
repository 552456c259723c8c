"""What a user without a working GPU is told."""

import ctypes
import importlib.machinery
import sys
from types import SimpleNamespace

import pytest

import tensorlite as tl
from tensorlite.core import device
from tensorlite.devices import cuda


def refuse(kind):
    def refusing(*args):
        raise kind("not here")

    return refusing


def cupy_with(count):
    runtime = SimpleNamespace(getDeviceCount=count)
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime), __spec__=importlib.machinery.ModuleSpec("cupy", None))


@pytest.mark.parametrize(
    ("cupy", "library", "kind", "fix"),
    [
        (None, str, ImportError, r'pip install "\.\[cuda13\]"'),
        (cupy_with(refuse(AssertionError)), refuse(OSError), RuntimeError, "needs NVIDIA's driver"),
        (cupy_with(refuse(RuntimeError)), str, RuntimeError, r"\(not here\).*CUDA_VISIBLE_DEVICES"),
    ],
)
def test_naming_it_gives_the_fix_and_listing_is_quiet(cupy, library, kind, fix, monkeypatch, recwarn, capfd):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(ctypes, "CDLL", library)
    monkeypatch.setattr(cuda, "require", cuda.require.__wrapped__)
    with pytest.raises(kind, match=fix):
        device._load.__wrapped__("cuda")
    assert not any(each.name.startswith("cuda") for each in tl.list_devices())
    assert not recwarn.list and capfd.readouterr() == ("", "")


def test_a_wrong_number_lists_the_right_ones(gpus, monkeypatch):
    monkeypatch.setattr(cuda, "require", lambda: gpus)
    with pytest.raises(ValueError, match=r"no device 'cuda:99'.* cuda:0"):
        tl.ones(2).to("cuda:99")


def test_mixing_devices_names_the_move(gpu):
    with pytest.raises(RuntimeError, match=r"on cuda:0 and on cpu; move one with \.to\('cuda:0'\)"):
        tl.ones(2, device=gpu) + tl.ones(2)


def test_running_out_of_memory_gives_the_size_and_leaves_the_device_usable(gpu):
    with pytest.raises(MemoryError, match="8,796,093,022,208 bytes"):
        gpu.empty((1 << 40,), float)
    assert tl.ones(3, device=gpu).sum().item() == 3

"""What stands in for the GPU itself: the current device, streams, graphs, and CUDA C compiled as C++."""

import ctypes
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np

COMPILER = shutil.which("g++") or shutil.which("clang++")
STATE = SimpleNamespace(device=0, stream=None)
COUNTS = Counter()
SOURCES = []
"""Each module that was compiled, with its options."""


def enqueue(stream, work):
    """Run some work, or record it if that stream is capturing."""
    assert stream == current_stream().ptr, "work went to another stream than the current one"
    if current_stream().captured is None:
        work()
    else:
        current_stream().captured.append(work)


def refuse_in_capture(what):
    assert current_stream().captured is None, f"{what} while a graph is being captured"


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.captured = id(self) * non_blocking, None

    def __enter__(self):
        self._outer, STATE.stream = STATE.stream, self
        return self

    def __exit__(self, *error):
        STATE.stream = self._outer

    def begin_capture(self):
        assert self.ptr, "the default stream cannot capture"
        COUNTS["captures"] += 1
        self.captured = []

    def end_capture(self):
        works, self.captured = self.captured, None

        def launch():
            COUNTS["graph launches"] += 1
            for work in works:
                work()

        return SimpleNamespace(launch=launch)


_DEFAULT = Stream()


def current_stream():
    return STATE.stream or _DEFAULT


class Event:
    def record(self):
        self.milliseconds = time.perf_counter() * 1000

    def synchronize(self):
        refuse_in_capture("a wait")


class RawModule:
    def __init__(self, *, code, options):
        refuse_in_capture("compiling")
        SOURCES.append((code, options))
        self._device = STATE.device
        entry = 'extern "C" void run_{0}(unsigned b, unsigned t, long long* a) {{ launch({0}, b, t, a); }}'
        text = "\n".join([code, *map(entry.format, re.findall(r"\) (k\d+)\(", code))])
        with tempfile.TemporaryDirectory() as folder:
            header, target = Path(__file__).with_name("grid.h"), f"{folder}/module{len(SOURCES)}.so"
            flags = ["-std=c++17", "-w", "-shared", "-fPIC", "-ffp-contract=off", "-pipe", "-include", header]
            done = subprocess.run([COMPILER, *flags, "-o", target, "-xc++", "-"], input=text, text=True, stderr=-1)
            assert not done.returncode, done.stderr
            self._library = ctypes.CDLL(target)

    def get_function(self, name):
        function = getattr(self._library, f"run_{name}")

        def launch(grid, block, arguments):
            assert STATE.device == self._device and 0 < grid[0] < 2**31 and 0 < block[0] <= 1024
            assert all(isinstance(each, np.integer) for each in arguments)
            COUNTS["kernel launches"] += 1
            words = (ctypes.c_longlong * len(arguments))(*map(int, arguments))
            enqueue(current_stream().ptr, lambda: function(*grid, *block, words))

        return launch


def memcpy_async(target, origin, size, kind, stream):
    COUNTS["copies"] += 1
    enqueue(stream, lambda: ctypes.memmove(target, origin, size))


def at_address(address, shape, strides, dtype):
    """Return an ndarray over raw memory. The strides are in elements."""
    dtype = np.dtype(dtype)
    first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), f"V{dtype.itemsize}")
    return np.lib.stride_tricks.as_strided(first, shape, [by * dtype.itemsize for by in strides]).view(dtype)

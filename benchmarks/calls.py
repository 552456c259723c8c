"""The calls that sweep.py times, in tensorlite, NumPy and PyTorch: those of the test records, layers and tools."""

import contextlib
import functools
import math
import operator
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import scipy
import torch
import torch._numpy

import tensorlite as tl
from tensorlite.core.nests import map_leaves

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.rig.oracles import leaves
from tests.rig.records import CASES

MODULES = ["", "linalg", "fft", "scipy.special", "scipy.linalg", "scipy.signal"]
REFERENCE = SimpleNamespace(**{name: getattr(np, name) for name in np.__all__}, scipy=scipy)
OPERATORS = "getitem setitem add sub mul truediv floordiv mod pow matmul neg abs lt eq iadd imul".split()
IN_PYTORCH = {
    "max": "amax", "min": "amin", "copy": "clone", "power": "pow", "transpose": "permute", "expand_dims": "unsqueeze",
    "repeat": "repeat_interleave", "take_along_axis": "take_along_dim", "split": "tensor_split", "equal": "eq",
    "array_split": "tensor_split", "rint": "round", "conjugate": "conj_physical", "invert": "bitwise_not",
    "left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift", "expm": "matrix_exp",
}  # fmt: skip
LONGEST = 0.12
"""The seconds that a record may take, at which it stops growing."""


class Call(NamedTuple):
    """The spellings of a call. PyTorch's are candidates: the first that gives the same values counts."""

    name: str
    ours: dict[str, Any]
    numpy: Any
    pytorch: list[Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    weights: tuple[Any, Any] = (), ()


def find(root, path):
    with contextlib.suppress(AttributeError):
        return functools.reduce(getattr, filter(None, path.split(".")), root)


def spellings(path):
    module, _, name = path.rpartition(".")
    if name.strip("_") in OPERATORS and name.startswith("__"):
        function = getattr(operator, name)
        return {"method": function}, function, [function]
    numpy = find(REFERENCE, path)
    ours = {"tl.f": find(tl, path), "np.f": numpy, "method": find(tl.Tensor, path)}
    native = find(torch, f"{module.removeprefix('scipy.')}.{IN_PYTORCH.get(name, name)}")
    theirs = [native, native and (lambda *args, **kwargs: native(*args, **kwargs, correction=0))]
    theirs += [native and (lambda *args, **kwargs: native(*args, **kwargs).values), find(torch._numpy, path)]
    return {way: f for way, f in ours.items() if f}, numpy or find(np.ndarray, path), list(filter(None, theirs))


class Spy:
    """Stands in for a function, and notes the outermost calls."""

    seen, busy = [], False

    def __init__(self, path, function):
        self.path, self.function = path, function

    def __getattr__(self, name):
        found = getattr(self.function, name)
        return Spy(f"{self.path}.{name}", found) if callable(found) else found

    def __get__(self, instance, owner):
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args, **kwargs):
        if Spy.busy:
            return self.function(*args, **kwargs)
        with mock.patch.object(Spy, "busy", True):
            plain = map_leaves(lambda x: x.copy("K").numpy() if isinstance(x, tl.Tensor) else x, (args, kwargs))
            Spy.seen.append((self.path, *plain))
            return self.function(*args, **kwargs)


@functools.cache
def spies():
    owners = [(module, find(tl, module), dir(find(REFERENCE, module))) for module in MODULES]
    owners.append(("", tl.Tensor, [*dir(np.ndarray), *(f"__{name}__" for name in OPERATORS)]))
    return [
        (owner, name, Spy(f"{module}.{name}".lstrip("."), function))
        for module, owner, names in owners
        for name in set(names)
        if not name.startswith("_") or name.strip("_") in OPERATORS
        if name in dir(owner) and callable(function := getattr(owner, name)) and not isinstance(function, type)
    ]


def calls_in(case, arrays):
    """Return the calls that a record makes, each by a name that tells apart the paths which it may take."""
    tensors, Spy.seen = [tl.tensor(array) for array in arrays], []
    with contextlib.ExitStack() as stack:
        for owner, name, spy in spies():
            stack.callback(setattr, owner, name, spy.function)
            setattr(owner, name, spy)
        case.call(tl, *tensors)
    return {f"{path}({outline(args, kwargs)})": (path, args, kwargs) for path, args, kwargs in reversed(Spy.seen)}


def outline(args, kwargs=()):
    def word(x):
        if isinstance(x, np.ndarray):
            return f"{x.dtype.kind}{x.ndim}"
        if isinstance(x, tuple | list):
            return f"[{outline(x[:3])}]"
        return ":" if isinstance(x, slice) else repr(x) if isinstance(x, str | bool | None) else type(x).__name__

    return ",".join([*map(word, args), *(f"{name}={word(kwargs[name])}" for name in kwargs)])


def stretched(case, target, stretches):
    """Return a record's arrays when an input or a result has about `target` elements, or None if it cannot grow."""
    length, rng, previous = 4, np.random.default_rng(0), None
    while length <= 4 * target:
        shapes = [tuple(length if stretches(size) else size for size in each.shape) for each in case.inputs]
        start = time.perf_counter()
        try:
            arrays = [np.asarray(each.draw(rng, shape)) for each, shape in zip(case.inputs, shapes)]
            if case.in_numpy:
                case.call(np, *map(np.copy, arrays))
            size = max(1, *(np.size(array) for array in (*arrays, *leaves(case.call(tl, *map(tl.tensor, arrays))))))
        except (ValueError, IndexError, TypeError, RuntimeError, AssertionError, MemoryError):
            return None
        room = LONGEST / (time.perf_counter() - start)
        if size >= 0.9 * target or (room < 2 and length > 16):
            return arrays
        # The size is taken to grow as the power of the length that the last step showed, and the time as its square.
        power = max(math.log(size / previous[1], length / previous[0]), 1) if previous else 1
        previous = length, size
        longer = math.ceil(length * min(target / size, max(math.sqrt(room), 2), 12) ** (1 / power))
        length = longer if length >= 16 else length + 2  # Some results grow exponentially.
    return None


def functions(wanted, sizes):
    """Yield each call at each size. A size of 0 is the record's own; for another, all its axes or its 3s grow."""
    done = set()
    for case in CASES:
        names = [name for name in calls_in(case, case.arrays()) if name not in done and wanted(name)]
        if not (names and case.inputs) or case.call.__code__.co_filename.endswith("neural.py"):
            continue
        done.update(names)
        grown = [
            stretched(case, size, lambda n: n > 1) or stretched(case, size, lambda n: n == 3) if size else case.arrays()
            for size in sizes
        ]
        found = [calls_in(case, arrays) if arrays else {} for arrays in grown]
        for name in reversed(names):
            yield [Call(name, *spellings(each[name][0]), *each[name][1:]) if name in each else None for each in found]


def _each(names, arguments, *shapes):
    return [(name, arguments, shapes) for name in names.split()]


# A batch is 2 or 64, and "n" is 4 or 32. An input of kind "i" holds labels, and one of kind "p" probabilities.
LAYERS = [
    *_each("ELU GELU GLU SELU Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU ReLU", (), "f b n n 8"),
    *_each("ReLU6 Sigmoid SiLU Softplus Softsign Tanh Dropout Dropout2d Flatten Identity", (), "f b n n 8"),
    *_each("Dropout1d", (), "f b n 200"),
    *_each("Softmax LogSoftmax", (-1,), "f b n 200"),
    *_each("Linear", (200, 120), "f b n 200"),
    *_each("Embedding", (1000, 96), "i b n"),
    *_each("LayerNorm RMSNorm", (200,), "f b n 200"),
    *_each("BatchNorm1d", (200,), "f b 200"),
    *_each("GroupNorm", (4, 12), "f b 12 n n"),
    *(
        layer
        for rank, shape in enumerate(["f b 12 600", "f b 12 n n", "f b 12 n 8 6"], 1)
        for layer in [
            *_each(f"Conv{rank}d", (12, 20, 3, 1, 1), shape),
            *_each(f"Conv{rank}d", (12, 12, 3, 1, 1, 1, 12), shape),
            *_each(f"ConvTranspose{rank}d", (12, 6, 4, 2, 1), shape),
            *_each(f"BatchNorm{rank}d", (12,), shape),
            *_each(f"MaxPool{rank}d AvgPool{rank}d", (2,), shape),
            *_each(f"MaxPool{rank}d AvgPool{rank}d", (3, 2, 1), shape),
            *_each(f"AdaptiveAvgPool{rank}d AdaptiveMaxPool{rank}d", (1,), shape),
            *_each(f"AdaptiveAvgPool{rank}d AdaptiveMaxPool{rank}d", (3,), shape),
        ]
    ),
    *_each("Upsample", (None, 2), "f b 6 n n"),
    *_each("Upsample", (None, 2, "bilinear"), "f b 6 n n"),
    *_each("RNN GRU LSTM", (40, 72), "f n b 40"),
    *_each("RNNCell GRUCell LSTMCell", (40, 72), "f b 40"),
    *_each("MultiheadAttention", (96, 4), *["f n b 96"] * 3),
    *_each("TransformerEncoderLayer", (96, 4, 200), "f n b 96"),
    *_each("MSELoss L1Loss HuberLoss SmoothL1Loss", (), "f b n 200", "f b n 200"),
    *_each("BCELoss BCEWithLogitsLoss KLDivLoss", (), "p b n 200", "p b n 200"),
    *_each("CrossEntropyLoss NLLLoss", (), "f b 5000", "i b"),
]


def layer_call(name, arguments, shapes, size):
    rng, lengths = np.random.default_rng(0), {"b": max(2, size * 64 // 10**6), "n": 32 if size else 4}
    draws = {
        "f": lambda shape: rng.standard_normal(shape, np.float32),
        "p": lambda shape: rng.uniform(0.1, 0.9, shape).astype(np.float32),
        "i": lambda shape: rng.integers(1000, size=shape),
    }
    arrays = [draws[kind]([int(lengths.get(n, n)) for n in shape]) for kind, *shape in map(str.split, shapes)]
    ours, theirs = getattr(tl.nn, name)(*arguments), getattr(torch.nn, name)(*arguments)
    theirs.load_state_dict({key: torch.tensor(x.copy().numpy()) for key, x in ours.state_dict().items()})
    weights = list(ours.parameters()), list(theirs.parameters())
    return Call(f"nn.{name}{arguments}", {"tl.f": ours}, None, [theirs], tuple(arrays), {}, weights)


def layers(wanted, sizes):
    for name, arguments, shapes in LAYERS:
        if wanted(f"nn.{name}{arguments}"):
            yield [layer_call(name, arguments, shapes, size) for size in sizes]


def tool_calls(size, folder):
    """Return data loading, checkpoints, `vmap` and export, each as our function and PyTorch's."""
    rng, rows = np.random.default_rng(0), max(size // 100, 8)
    x, labels = rng.standard_normal((rows, 100), np.float32), rng.integers(10, size=rows)
    state = {f"layer{at}": rng.standard_normal(max(size // 5, 4), np.float32) for at in range(50)}

    def loader(data, convert, batch_size, plain):
        dataset = list(zip(convert(x), labels.tolist())) if plain else data.TensorDataset(convert(x), convert(labels))
        batches = data.DataLoader(dataset, batch_size, shuffle=True)
        return lambda: sum(len(batch[0]) for batch in batches)

    def checkpoint(xp):
        saved, path = map_leaves(xp.tensor, state), folder / xp.__name__
        xp.save(saved, path)
        return lambda: xp.save(saved, path) or 0, lambda: xp.load(path)["layer0"]

    def mapped(xp):
        examples, w = xp.tensor(x), xp.tensor(x[:8].T)
        function = xp.vmap(lambda row: xp.tanh(row @ w).sum() * row)
        return lambda: function(examples)

    def network(nn):
        return nn.Sequential(nn.Linear(100, rows), nn.ReLU(), nn.Linear(rows, 10)).eval()

    path, ours, theirs = folder / "model.onnx", network(tl.nn), network(torch.nn)
    return {
        **{
            f"DataLoader({kind}, {count})": [
                loader(*each, count, kind == "list")
                for each in [(tl.data, tl.tensor), (torch.utils.data, torch.tensor)]
            ]
            for kind in ("TensorDataset", "list")
            for count in (4, 128)
        },
        **dict(zip(["save", "load"], zip(checkpoint(tl), checkpoint(torch)))),
        "vmap": [mapped(tl), mapped(torch)],
        "export": [
            lambda: [tl.capture(ours, x[:4]).export(path)],
            lambda: [torch.onnx.export(theirs, (torch.tensor(x[:4]),), path, verbose=False)],
        ],
    }


def tools(wanted, sizes):
    with tempfile.TemporaryDirectory() as folder:
        places = [Path(tempfile.mkdtemp(dir=folder)) for _ in sizes]
        found = list(map(tool_calls, sizes, places))
        for name in found[0]:
            if wanted(f"tool.{name}"):
                yield [Call(f"tool.{name}", {"tl.f": each[name][0]}, None, [each[name][1]], (), {}) for each in found]

"""cuBLASLt and cuDNN's graphs, as far as the device uses them. They get at arrays only by address and strides."""

import ctypes
import itertools
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from tests.devices.cuda.standins.arrays import module
from tests.devices.cuda.standins.driver import COUNTS, at_address, enqueue

_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
_OBJECTS, _handles, _LOADED = {}, itertools.count(1), set()


def _named(names):
    return SimpleNamespace(**{name: name for name in names.split()})


def _create(**fields):
    _OBJECTS[handle := next(_handles)] = fields
    return handle


def _set_attribute(handle, name, address, size):
    assert size == (8 if name in ("STRIDED_BATCH_OFFSET", "BIAS_POINTER", "MAX_WORKSPACE_BYTES") else 4)
    _OBJECTS[handle][name] = int.from_bytes(ctypes.string_at(address, size), "little", signed=True)


def _layout(kind, rows, columns, leading):
    assert leading >= rows > 0 and columns > 0
    return _create(dtype=_DTYPES[kind], rows=rows, columns=columns, leading=leading)


def _heuristic(handle, operation, a, b, c, d, preference, wanted, results, count):
    _OBJECTS[results].update(_OBJECTS[preference])
    ctypes.c_int.from_address(count).value = 1


def _matrices(address, layout, alignment, transposed=0):
    at = _OBJECTS[layout]
    assert address % alignment == 0, "the algorithm was chosen for better aligned memory"
    shape, strides = (at["BATCH_COUNT"], at["rows"], at["columns"]), (at["STRIDED_BATCH_OFFSET"], 1, at["leading"])
    matrices = at_address(address, shape, strides, at["dtype"])
    return matrices.mT if transposed else matrices


def _matmul(handle, operation, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, algorithm, workspace, size, stream):
    how, chosen = _OBJECTS[operation], _OBJECTS[algorithm]
    assert [at_address(each, (), (), how["scale"]) for each in (alpha, beta)] == [1, 0]
    a = _matrices(a, of_a, chosen["MIN_ALIGNMENT_A_BYTES"], how["TRANSA"])
    b = _matrices(b, of_b, chosen["MIN_ALIGNMENT_B_BYTES"], how["TRANSB"])
    d = _matrices(d, of_d, chosen["MIN_ALIGNMENT_D_BYTES"])
    bias = at_address(how["BIAS_POINTER"], (d.shape[1], 1), (1, 0), d.dtype) if "EPILOGUE" in how else np.zeros(())
    assert d.shape == (*a.shape[:2], b.shape[2]) and len(a) == len(b)
    COUNTS["products with a bias" if "EPILOGUE" in how else "products"] += 1
    COUNTS[how["compute"]] += 1
    enqueue(stream, lambda: np.copyto(d, a.astype(float) @ b.astype(float) + bias.astype(float), "unsafe"))


cublas = SimpleNamespace(
    ComputeType=_named("COMPUTE_32F COMPUTE_32F_FAST_TF32 COMPUTE_64F"), Operation=SimpleNamespace(N=0, T=1)
)
cublasLt = SimpleNamespace(
    create=_create,
    matmul=_matmul,
    matmul_algo_get_heuristic=_heuristic,
    matmul_desc_create=lambda compute, scale: _create(compute=compute, scale=_DTYPES[scale]),
    matmul_preference_create=_create,
    matrix_layout_create=_layout,
    **{f"{kind}_set_attribute": _set_attribute for kind in ("matmul_desc", "matmul_preference", "matrix_layout")},
    **{f"{kind}_destroy": _OBJECTS.pop for kind in ("matmul_desc", "matmul_preference", "matrix_layout")},
    MatmulHeuristicResult=lambda count: SimpleNamespace(ptr=_create()),
    Epilogue=SimpleNamespace(BIAS=4),
    ReductionScheme=SimpleNamespace(COMPUTE_TYPE=2),
    MatmulDescAttribute=_named("TRANSA TRANSB EPILOGUE BIAS_POINTER"),
    MatrixLayoutAttribute=_named("BATCH_COUNT STRIDED_BATCH_OFFSET"),
    MatmulPreferenceAttribute=_named(
        "MAX_WORKSPACE_BYTES REDUCTION_SCHEME_MASK " + " ".join(f"MIN_ALIGNMENT_{x}_BYTES" for x in "ABCD")
    ),
)


class NotSupported(Exception):
    pass


class Tensor(SimpleNamespace):
    __hash__ = object.__hash__

    def _set(self, name, setting):
        setattr(self, name, setting)
        return self

    def __getattr__(self, name):
        return partial(self._set, {"set_output": "output", "set_dim": "dim", "set_stride": "stride"}.get(name, "kind"))


def _convolution(wanted, x, w, y, pre_padding, post_padding, stride, dilation):
    """Fill one of the images, the weights and the result from the two others, a tap and a group at a time."""
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pre_padding, post_padding, strict=True)])
    groups = x.shape[1] // w.shape[1]
    for group, tap in itertools.product(range(groups), np.ndindex(w.shape[2:])):
        ins, outs = (slice(group * n, (group + 1) * n) for n in (w.shape[1], len(w) // groups))
        seen = [
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, d, n, s in zip(tap, dilation, y.shape[2:], stride, strict=True)
        ]
        a, b, c = padded[:, ins, *seen], w[outs, :, *tap], y[:, outs]
        if wanted == "y":
            c += np.einsum("nc...,kc->nk...", a, b)
        elif wanted == "x":
            a += np.einsum("nk...,kc->nc...", c, b)
        else:
            b += np.einsum("nki,nci->kc", c.reshape(*c.shape[:2], -1), a.reshape(*a.shape[:2], -1))
    x[...] = padded[:, :, *(slice(at, at + n) for at, n in zip(pre_padding, x.shape[2:], strict=True))]


def _scores(q, k, attn_scale, use_causal_mask):
    scores = q @ k.mT * attn_scale
    return np.where(np.tri(*scores.shape[-2:], dtype=bool) | (not use_causal_mask), scores, -np.inf)


def _attend(q, k, v, o, stats=None, **options):
    scores = _scores(q, k, **options)
    totals = np.logaddexp.reduce(scores, -1, keepdims=True)
    o[...] = np.exp(scores - totals) @ v
    if stats is not None:
        stats[...] = totals


def _attend_backward(q, k, v, o, g, stats, of_q, of_k, of_v, **options):
    weights = np.exp(_scores(q, k, **options) - stats)
    slopes = weights * (g @ v.mT - (g * o).sum(-1, keepdims=True)) * options["attn_scale"]
    of_q[...], of_k[...], of_v[...] = slopes @ k, slopes.mT @ q, weights.mT @ g


class Graph:
    """Holds one operation."""

    def __init__(self, *, io_data_type, intermediate_data_type, compute_data_type, handle):
        self.stages = ["validate", "build_operation_graph", "create_execution_plans", "check_support", "build_plans"]
        self.barred = []

    def __getattr__(self, stage):
        assert stage == self.stages.pop(0)
        return lambda *modes: None

    def tensor(self, *, dim, stride, data_type):
        assert len(dim) in (4, 5)
        return Tensor(dim=dim, stride=stride, kind=data_type)

    def _operation(self, function, inputs, count):
        self.function, self.inputs, self.outputs = function, inputs, [Tensor() for _ in range(count)]
        return self.outputs

    def conv_fprop(self, image, weight, **options):
        return self._operation(lambda x, w, y: _convolution("y", x, w, y, **options), [image, weight], 1)[0]

    def conv_dgrad(self, loss, filter, **options):
        return self._operation(lambda y, w, x: _convolution("x", x, w, y, **options), [loss, filter], 1)[0]

    def conv_wgrad(self, image, loss, **options):
        return self._operation(lambda x, y, w: _convolution("w", x, w, y, **options), [image, loss], 1)[0]

    def sdpa(self, q, k, v, *, generate_stats, **options):
        assert "cudart" in _LOADED, "the front end cannot find the CUDA runtime by itself"
        if q.dim[-1] % 8:
            raise NotSupported("the size of a head must be a multiple of 8")
        return [*self._operation(partial(_attend, **options), [q, k, v], 1 + generate_stats), None][:2]

    def sdpa_backward(self, q, k, v, o, dO, stats, **options):
        return self._operation(partial(_attend_backward, **options), [q, k, v, o, dO, stats], 3)

    def deselect_numeric_notes(self, notes):
        self.barred = notes

    def get_workspace_size(self):
        return 1000

    def execute(self, addresses, workspace, handle):
        assert not self.stages and all(type(at) is int and at % 16 == 0 for at in (*addresses.values(), workspace))
        assert all(tensor.output is True for tensor in self.outputs)
        arrays = [at_address(addresses[x], x.dim, x.stride, x.kind) for x in self.inputs + self.outputs]
        count = len(self.inputs)
        COUNTS["layers without tensor cores" if "TENSOR_CORE" in self.barred else "layers"] += 1

        def work():
            ctypes.memset(workspace, 0x7F, self.get_workspace_size())
            wide = [x.astype(float) for x in arrays[:count]] + [np.zeros(x.shape) for x in arrays[count:]]
            self.function(*wide)
            for target, result in zip(arrays[count:], wide[count:], strict=True):
                target[...] = result

        enqueue(handle.stream, work)


MODULES = {
    "cuda.pathfinder": module("cuda.pathfinder", load_nvidia_dynamic_lib=_LOADED.add),
    "nvmath.bindings": module("nvmath.bindings", cublas=cublas, cublasLt=cublasLt),
    "cudnn": module(
        "cudnn",
        pygraph=Graph,
        create_handle=SimpleNamespace,
        set_stream=lambda handle, stream: setattr(handle, "stream", stream),
        data_type=SimpleNamespace(HALF=np.float16, BFLOAT16=ml_dtypes.bfloat16, FLOAT=np.float32, DOUBLE=np.float64),
        heur_mode=_named("A FALLBACK"),
        numerical_note=_named("TENSOR_CORE DOWN_CONVERT_INPUTS"),
        cudnnGraphNotSupportedError=NotSupported,
    ),
}

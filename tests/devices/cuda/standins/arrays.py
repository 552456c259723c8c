"""The part of CuPy that the device uses, with the habits in which CuPy differs from NumPy.

Its arrays are no ndarrays and do not mix with them. There are no scalars and no `writeable` flag. An index wraps, the
first repeat wins, floats saturate when cast to integers, ufuncs give C order, and a failed factorization is silent.
"""

import operator
from contextlib import contextmanager
from functools import partial, partialmethod
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.special

from tests.devices.cuda.standins import driver
from tests.devices.cuda.standins.driver import STATE

LIMIT = 1 << 32
"""No array may have more bytes."""
_ERRORS = {"linalg": "ignore"}


class Pointer:
    def __init__(self, ptr, owner):
        self.ptr, self.owner = ptr, owner

    def __add__(self, count):
        return Pointer(self.ptr + count, self.owner)


def _raw(x):
    if isinstance(x, tuple | list):
        return type(x)(map(_raw, x))
    if isinstance(x, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(x, ndarray):
        driver.refuse_in_capture("an operation of CuPy's")
        assert x._device == STATE.device, f"an array on GPU {x._device} was used while {STATE.device} was current"
        return x._array
    return x


def _wrapped(result, source=None):
    if isinstance(result, tuple | list):
        return tuple([_wrapped(part) for part in result])
    if not isinstance(result, np.ndarray | np.generic):
        return result
    made = object.__new__(ndarray)
    made._array, made._device, made.base = np.asarray(result), STATE.device, None
    if isinstance(source, ndarray) and _owner(made._array) is _owner(source._array):
        made.base = source if source.base is None else source.base
    return made


def _owner(array):
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def _lifted(function):
    def lifted(*operands, **options):
        raw = _raw(operands)
        with np.errstate(all="ignore"):
            result = function(*raw, **{name: _raw(x) for name, x in options.items()})
        return operands[0] if isinstance(result, np.ndarray) and result is raw[0] else _wrapped(result, operands[0])

    return lifted


def _wrapping(array, index):
    """Return an index whose arrays, which the device always puts first, are brought into range."""
    index = index if type(index) is tuple else (index,)
    pairs = zip(index, (*array.shape, *[1] * len(index)), strict=False)
    return tuple([x.astype(int) % max(size, 1) if isinstance(x, np.ndarray) else x for x, size in pairs])


def _astype(x, dtype, copy=True):
    if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        x = np.clip(np.nan_to_num(x.astype(float)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x.astype(dtype, copy=copy)


class ufunc:
    def __init__(self, function):
        self._function, self.types = function, function.types
        if function.types[0][0] != "f":  # SciPy's start so, and have no loops for bfloat16.
            self.types = [*self.types, *(each.replace("e", "E") for each in self.types)]

    def __call__(self, *operands, out=None):
        result = _lifted(self._function)(*operands, order="C")
        if out is None:
            return result
        np.copyto(_raw(out), result._array, "same_kind")
        return out

    def at(self, target, index, values):
        assert self._function in (np.add, np.maximum) and target.dtype.char in "iILQfd"
        self._function.at(_raw(target), _wrapping(target, _raw(index)), _raw(values))


class ndarray:
    __array_ufunc__ = __hash__ = None

    def __init__(self, shape, dtype, memptr, strides):
        self._array = driver.at_address(memptr.ptr, shape, [by // dtype.itemsize for by in strides], dtype)
        self._device, self.base, self._memory = STATE.device, None, memptr

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_function__(self, function, types, args, kwargs):
        return getattr(cupy, function.__name__)(*args, **kwargs)

    @property
    def data(self):
        return Pointer(self._array.ctypes.data, self._array)

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self._array.flags.c_contiguous, f_contiguous=self._array.flags.f_contiguous)

    @property
    def __cuda_array_interface__(self):
        return {**self._array.__array_interface__, "stream": 1}

    def __dlpack__(self, **options):
        return self.view()

    def __dlpack_device__(self):
        return 2, self._device

    def _set_shape_and_strides(self, shape, strides, *update_flags):
        self._array = np.lib.stride_tricks.as_strided(self._array, shape, strides)

    def get(self):
        return np.array(_raw(self), order="C")

    def __getitem__(self, index):
        index = _wrapping(self, _raw(index))
        return _wrapped(_raw(self)[index if any(x is ... for x in index) else (*index, ...)], self)

    def __setitem__(self, index, values):
        index, values = _wrapping(self, _raw(index)), _raw(values)
        if all(isinstance(x, np.ndarray) and x.ndim for x in index) and index:
            values = np.broadcast_to(values, self._array[index].shape)[::-1]
            index = tuple([x[::-1] for x in np.broadcast_arrays(*index)])
        _raw(self)[index] = values

    def __iter__(self):
        return (self[at] for at in range(len(self)))

    astype = _lifted(_astype)


def _operate(x, function, *others):
    defers = any(getattr(y, "__array_ufunc__", 0) is None and not isinstance(y, ndarray) for y in others)
    return NotImplemented if defers else ufunc(function)(x, *others)


for _name in "shape strides dtype ndim size itemsize".split():
    setattr(ndarray, _name, property(operator.attrgetter(f"_array.{_name}")))
for _name in "real imag T mT".split():
    _set = partial(lambda name, self, x: setattr(_raw(self), name, _raw(x)), _name)
    setattr(ndarray, _name, property(_lifted(operator.attrgetter(_name)), _set))
for _name in """all any argmax argmin copy diagonal dot fill item max min prod ravel reshape sum swapaxes take
    transpose view __bool__ __int__ __len__ __format__ __matmul__""".split():
    setattr(ndarray, _name, _lifted(getattr(np.ndarray, _name)))
for _name, _function in {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "mod": np.remainder},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "rshift": np.right_shift},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal},
    **{"ne": np.not_equal, "neg": np.negative, "invert": np.invert},
}.items():
    setattr(ndarray, f"__{_name}__", partialmethod(_operate, _function))
    setattr(ndarray, f"__r{_name}__", lambda x, y, f=_function: ufunc(f)(y, x))
    setattr(ndarray, f"__i{_name}__", lambda x, y, f=_function: ufunc(f)(x, y, out=x))


def _empty(shape, dtype):
    driver.refuse_in_capture("allocating")
    dtype = np.dtype(dtype)
    if (size := int(np.prod(shape, dtype=object)) * dtype.itemsize) > LIMIT:
        raise MemoryError(f"Out of memory allocating {size:,} bytes")
    block = np.full(size + 512, 0x7F, np.uint8)  # Huge numbers, should anything read what it has not written.
    start = -block.ctypes.data % 256
    return _wrapped(block[start : start + size].view(dtype).reshape(shape))


def _array(x, dtype=None, order="K"):
    if isinstance(x, ndarray):
        return _wrapped(np.array(_raw(x), dtype, order=order))
    made = _empty(np.shape(x), dtype or np.asarray(x).dtype)
    made._array[...] = x
    return made


def _factorization(function):
    def quiet(a, *others, **options):
        assert all(x.shape[:-2] == a.shape[:-2] for x in others if isinstance(x, np.ndarray)), "stacks differ"
        try:
            return function(a, *others, **options)
        except np.linalg.LinAlgError:
            if _ERRORS["linalg"] == "raise":
                raise
            return np.full_like([a, *others][-1], np.nan)

    return _lifted(quiet)


def _irfft(x, n, axis, norm):
    """cuFFT's result is undefined unless the frequencies that must be real are."""
    return np.fft.irfft(x, n, axis, norm) + np.abs(x.take([0, n // 2][: 2 - n % 2], axis).imag).sum()


@contextmanager
def _errstate(*, linalg):
    before, _ERRORS["linalg"] = _ERRORS["linalg"], linalg
    try:
        yield
    finally:
        _ERRORS["linalg"] = before


def module(name, **members):
    made = ModuleType(name)
    vars(made).update(members, __spec__=ModuleSpec(name, None))
    return made


def _from(library, names, lift=_lifted):
    return {name: lift(getattr(library, name)) for name in names.split()}


def _ufuncs(library):
    return {name: ufunc(each) for name, each in vars(library).items() if isinstance(each, np.ufunc)}


cupy = module(
    "cupy",
    **_ufuncs(np),
    **_from(np, "arange argsort atleast_1d broadcast_to concatenate copyto count_nonzero cumprod cumsum einsum"),
    **_from(np, "may_share_memory reshape searchsorted sort stack where zeros"),
    ndarray=ndarray,
    ufunc=ufunc,
    empty=_empty,
    array=_array,
    asarray=lambda x, dtype=None, order=None: _lifted(np.asarray)(x, dtype, order),
    from_dlpack=lambda x: _wrapped(x.__dlpack__()._array),
    broadcast_shapes=np.broadcast_shapes,
    result_type=np.result_type,
    float32=np.float32,
    intp=np.intp,
    fft=SimpleNamespace(**_from(np.fft, "fft ifft rfft"), irfft=_lifted(_irfft)),
    linalg=SimpleNamespace(**_from(np.linalg, "cholesky det eigh eigvalsh inv qr slogdet solve svd", _factorization)),
    RawModule=driver.RawModule,
    cuda=SimpleNamespace(
        Device=lambda number: SimpleNamespace(synchronize=partial(driver.refuse_in_capture, "a wait")),
        Event=driver.Event,
        Stream=driver.Stream,
        get_current_stream=driver.current_stream,
        get_elapsed_time=lambda start, end: end.milliseconds - start.milliseconds,
        runtime=SimpleNamespace(
            setDevice=partial(setattr, STATE, "device"), memcpyAsync=driver.memcpy_async, memcpyDeviceToDevice=3
        ),
    ),
)
cupy.argsort = _lifted(partial(np.argsort, kind="stable"))
del cupy.spacing

MODULES = {
    "cupy": cupy,
    "cupyx": module("cupyx", errstate=_errstate),
    "cupyx.scipy.special": module("cupyx.scipy.special", **_ufuncs(scipy.special)),
    "cupyx.scipy.linalg": module("cupyx.scipy.linalg", **_from(scipy.linalg, "solve_triangular", _factorization)),
}

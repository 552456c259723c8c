"""The CUDA C for each scalar operation. What has none here is a library call.

Half-precision floats are stored as bits and computed as floats, with a rounding after each operation, as in NumPy.
So no header is needed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.core.dtypes import DType

PRELUDE = r"""
typedef signed char int8; typedef short int16; typedef int int32; typedef long long int64;
typedef unsigned char uint8; typedef unsigned short uint16; typedef unsigned uint32; typedef unsigned long long uint64;
typedef float float32; typedef double float64;
#define HELPER __device__ __forceinline__
#define GENERIC template <class T> HELPER

#ifdef __CUDA_ARCH__
HELPER float from_float16(uint16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
HELPER uint16 to_float16(float x) { uint16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
HELPER uint16 to_float16(double x) { uint16 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y) : "d"(x)); return y; }
#endif
HELPER float from_bfloat16(uint16 x) { return __uint_as_float((uint32)x << 16); }
HELPER uint16 to_bfloat16(float x) {
  uint32 bits = __float_as_uint(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// A GPU saturates where an x86 processor, and so NumPy, gives the lowest integer.
GENERIC int32 to_int32(T x) { return x >= -(T)2147483648.0 && x < (T)2147483648.0 ? (int32)x : (int32)(1u << 31); }
GENERIC int64 to_int64(T x) {
  return x >= -(T)9223372036854775808.0 && x < (T)9223372036854775808.0 ? (int64)x : (int64)(1ull << 63);
}
GENERIC uint64 to_uint64(T x) {
  return x >= (T)9223372036854775808.0 ? to_int64(x - (T)9223372036854775808.0) ^ 1ull << 63 : to_int64(x);
}

GENERIC T signed_rest(T x, T y) {
  T rest = y == 0 || y == -1 ? 0 : x % y;
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}
GENERIC T signed_quotient(T x, T y) {
  return y == 0 ? 0 : y == -1 ? (T)(0 - (uint64)x) : x / y - (x % y != 0 && (x < 0) != (y < 0));
}
GENERIC T float_rest(T x, T y) {
  T rest = fmod(x, y);
  return rest == 0 ? copysign((T)0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}
GENERIC T float_quotient(T x, T y) {
  if (y == 0) return x / y;
  T rest = fmod(x, y), near = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0));
  return near == 0 ? copysign((T)0, x / y) : floor(near) + (near - floor(near) > (T)0.5);
}

// Four neighbours move as one wherever their address allows it.
template <class T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Four { T at[4]; };
GENERIC Four<T> load_four(const T* from) {
  if ((uint64)from % alignof(Four<T>) == 0) return *(const Four<T>*)from;
  return Four<T>{{from[0], from[1], from[2], from[3]}};
}
GENERIC void store_four(T* to, Four<T> x) {
  if ((uint64)to % alignof(Four<T>) == 0) *(Four<T>*)to = x;
  else { to[0] = x.at[0]; to[1] = x.at[1]; to[2] = x.at[2]; to[3] = x.at[3]; }
}

// Changes one or two bytes atomically, by way of the word that holds them.
template <class T, class Change> HELPER void change_narrow(T* place, Change change) {
  uint32* word = (uint32*)((uint64)place & ~3ull);
  uint32 shift = (uint64)place % 4 * 8, mask = sizeof(T) == 1 ? 0xff : 0xffff, seen = *word, old;
  do {
    old = seen;
    uint32 part = (uint32)(T)change((T)(old >> shift & mask)) & mask;
    seen = atomicCAS(word, old, (old & ~(mask << shift)) | part << shift);
  } while (seen != old);
}
"""

_ANY = {
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "logical_and": "{0} != 0 && {1} != 0",
    "logical_or": "{0} != 0 || {1} != 0",
    "logical_xor": "({0} != 0) != ({1} != 0)",
    "logical_not": "{0} == 0",
    "isnan": "{0} != {0}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
}
_BITS = {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"}
_NUMBER = {  # Integers are computed as unsigned, whose overflow C defines.
    "add": "({U}){0} + ({U}){1}",
    "subtract": "({U}){0} - ({U}){1}",
    "multiply": "({U}){0} * ({U}){1}",
    "square": "({U}){0} * ({U}){0}",
    "negative": "-({U}){0}",
    "positive": "{0}",
    "conjugate": "{0}",
    "sign": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)",
}
_INTEGER = {
    **_ANY,
    **_BITS,
    **_NUMBER,
    "invert": "~{0}",
    "absolute": "{0} < 0 ? -({U}){0} : ({U}){0}",
    "left_shift": "(uint64){1} < {bits} ? ({U}){0} << {1} : 0",
    "right_shift": "(uint64){1} < {bits} ? {0} >> {1} : -({0} < 0)",
}
_OF_ONE = """sqrt cbrt floor ceil trunc rint exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf erfc"""
_FLOAT = {
    **_ANY,
    **_NUMBER,
    **{name: name + "({0})" for name in _OF_ONE.split()},
    **{f"arc{name}": f"a{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: name + "({0}, {1})" for name in ("hypot", "fmod", "copysign")},
    "arctan2": "atan2({0}, {1})",
    "power": "pow({0}, {1})",
    "divide": "{0} / {1}",
    "reciprocal": "1 / {0}",
    "floor_divide": "float_quotient({0}, {1})",
    "remainder": "float_rest({0}, {1})",
    "absolute": "fabs({0})",
    "isinf": "{0} == {0} && {0} - {0} != 0",
    "isfinite": "{0} - {0} == 0",
    "signbit": "copysign(({U})1, {0}) < 0",
}
_BY_KIND = {
    "b": {**_ANY, **_BITS, "invert": "!{0}", "absolute": "{0}", "add": "{0} || {1}", "multiply": "{0} && {1}"},
    "i": {**_INTEGER, "floor_divide": "signed_quotient({0}, {1})", "remainder": "signed_rest({0}, {1})"},
    "u": {**_INTEGER, "floor_divide": "{1} ? {0} / {1} : 0", "remainder": "{1} ? {0} % {1} : 0"},
    "f": _FLOAT,
    "V": _FLOAT,
}


def is_half(dtype: DType) -> bool:
    return dtype.kind in "fV" and dtype.itemsize == 2


def supports(name: str, dtypes: Sequence[DType]) -> bool:
    """Say whether there is code for an operation, given its operands' dtypes and then its result's."""
    if name == "where":
        return True
    if any(dtype.kind == "c" for dtype in dtypes):
        return False
    if name == "matmul":
        return dtypes[0].kind in "fV"
    return name in ("cast", "wrap", "bounded") or (len(set(dtypes[:-1])) == 1 and name in _BY_KIND[dtypes[0].kind])


def value_type(dtype: DType) -> str:
    """Return the type of a variable. Complex numbers are only ever moved."""
    if dtype.kind == "c":
        return "float2" if dtype.itemsize == 8 else "double2"
    return "float32" if is_half(dtype) else dtype.name


def memory_type(dtype: DType) -> str:
    return "uint16" if is_half(dtype) else value_type(dtype)


def loaded(text: str, dtype: DType) -> str:
    return f"from_{dtype.name}({text})" if is_half(dtype) else text


def stored(text: str, dtype: DType) -> str:
    return f"to_{dtype.name}({text})" if is_half(dtype) else text


def literal(number: Any, dtype: DType) -> str:
    if dtype.kind == "c":
        parts = ", ".join(literal(part, np.finfo(dtype).dtype) for part in (number.real, number.imag))
        return f"{value_type(dtype)}{{{parts}}}"
    if dtype.kind in "biu":
        return f"(({dtype.name}){int(number) % 2**64}ull)"
    if math.isfinite(number := float(number)):
        return f"(({value_type(dtype)}){number!r})"
    return f"(({value_type(dtype)})__uint_as_float({np.float32(number).view(np.uint32)}u))"


def _cast(x: str, old: DType, new: DType) -> str:
    if new.kind == "b":
        return f"{x} != 0"
    if old.kind in "fV" and new.kind in "iu":
        return f"to_{'uint64' if new == np.uint64 else 'int32' if np.can_cast(new, np.int32) else 'int64'}({x})"
    return x if old.kind in "fV" else f"({value_type(new)}){x}"


def expression(name: str, operands: Sequence[str], given: DType, dtype: DType, detail: Any = None) -> str:
    """Return an operation on variables, of which the first has the dtype `given`."""
    if name == "where":
        return "({} ? {} : {})".format(*operands)
    if name == "cast":
        text = _cast(operands[0], given, dtype)
    elif name == "wrap":
        text = f"{operands[0]} < 0 ? {operands[0]} + {detail} : {operands[0]}"
    else:
        wide = value_type(given) if given.kind in "fV" else "uint64" if given.itemsize == 8 else "uint32"
        text = _BY_KIND[given.kind][name].format(*operands, U=wide, bits=8 * given.itemsize)
    return loaded(stored(text, dtype), dtype) if is_half(dtype) else f"({value_type(dtype)})({text})"


def atomic(combine: str, address: str, value: str, dtype: DType) -> str:
    """Return the statement that joins a value to what other threads may be changing too."""
    if dtype.itemsize < 4:
        joined = stored(expression(combine, [loaded("there", dtype), value], dtype, dtype), dtype)
        return f"change_narrow({address}, [=]({memory_type(dtype)} there) {{ return {joined}; }});"
    if combine == "maximum":
        return f"atomicMax({address}, {value});"
    kind = "uint64" if dtype == np.int64 else dtype.name
    return f"atomicAdd(({kind}*)({address}), ({kind}){value});"

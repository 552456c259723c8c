"""Seeded random programs, which must give the same compiled as eager.

    python -m tests.devices.random_programs FIRST_SEED COUNT   prints each that does not, cut down to a few lines

Values stay small whole numbers, NaN and infinities, so every order of summing is exact and results must be equal.
Only a program's last line may round. The vector width goes by the seed.
"""

import random
import sys
import warnings
from unittest import mock

import numpy as np

import tensorlite as tl
from tensorlite.devices.cpu import llvm
from tests.rig.oracles import assert_same, plain

TARGETS = [llvm.Target(32, 16), llvm.Target(64, 32), llvm.Target(16, 32)]
DTYPES = ["float32"] * 4 + ["float64"] * 3 + ["int64", "int32", "int8", "uint8", "bool"]
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33, 64, 70, 131, 300]
LARGEST, MOST_ELEMENTS = 64, 120_000

EXACT = """
{a} + {b}; {a} - {b}; {a} * {b}; {a} * {b} - {a}; {a} * {n}; {n} - {a}; {a} + 0; {a} * 1; {a} - {a}; -{a}; abs({a})
{a} ** 2; {a} * 2.0; tl.sign({a}); tl.maximum({a}, {b}); tl.minimum({a}, {n}); tl.clip({a}, -1, 2); tl.floor({a} / 2)
{a} > {b}; {a} == {n}; {a} != {a}; tl.isfinite({a}); tl.where({a} > {b}, {a}, {b} * 2); tl.where({b}, {n}, {a})
whole({a}) // whole({b}); whole({a}) % whole({b}); whole({a}) ^ whole({b}); whole({a}) >> whole({b}); ~({a} < 1)
whole({a}).astype('{dtype}'); {a}.astype('float32'); {a}.astype('float64'); {a}.astype('float16').astype('float32')
{a}.T; {a}.mT; {a}.transpose({order}); {a}[{index}]; {a}[{index}]; {a}[..., None]; {a}[None]; {a}.copy(); {a}.copy('F')
{a}.reshape(-1); {a}.reshape({shape}); tl.broadcast_to({a}, (3, *{a}.shape)); {a}.diagonal(); tl.flip({a}, {axis})
{a}[..., 1:] + {a}[..., :-1]; {a}[1:] * {a}[:-1]; tl.roll({a}, {n}, {axis}); tl.roll({a}, 1, 0) + tl.roll({a}, -1, -1)
tl.concatenate([{a}, {b}], {axis}); tl.concatenate([{a} * 2, {a}[::-1], {a}], {axis}); tl.stack([{a}, -{a}], {axis})
tl.pad({a}, (1, 2)); tl.tile({a}, 2); tl.repeat({a}, 2, {axis}); tl.triu({a}, {n})
{a}[..., None] * {b}.reshape(-1)[:9]; tl.nansum({a}, {axis})
{a}.sum({axes}); {a}.sum({axes}); {a}.sum(); {a}.max({axes}); {a}.min({axes}, keepdims=True); {a}.any({axes})
{a} - {a}.max({axis}, keepdims=True); {a} * {a}.sum({axis}, keepdims=True); ({a} * {b}).sum({axis})
tl.sign({a}).prod({axis}); {a}.argmax({axis}); {a}.cumsum({axis}); tl.sort({a}, {axis}); {a} + tl.arange({a}.shape[-1])
{a} @ {b}; {a} @ {b}; {a} @ {b}.mT; {a}.mT @ {b}; {a} @ {a}.mT; {a}.mT @ {a}; tl.maximum({a} @ {a}.mT + {n}, 0)
{a}[rows({a}, {b})]; {a}[..., rows({a}.T, {b})]; {a}[rows({a}, {b})[0]]; {a}[rows({a}, {b}), rows({a}[0], {b})]
tl.take_along_axis({a}, whole({a}) % {a}.shape[{axis}], {axis}); tl.zeros_like({a}); tl.full({a}.shape, {n}.0)
"""
WRITES = """
{a}[{index}] = {n}; {a}[{index}] = {a}[{index}] > 0; {a}[...] = like({b}, {a}); {a}[1:] = {a}[:-1]; {a}[...] = {a}[::-1]
{a}[...] = {a}.T; {a} += like({b} > 0, {a}); {a}[{index}] *= -1; {a}[{a} > {n}] = 1; {a}[0] = like({b}, {a})
{a}[rows({a}, {b})] = {a}[rows({a}, {b})[::-1]]; np.add.at({a}, rows({a}, {b}), like({a}[0] > 0, {a}))
"""
ROUNDED = """
{a} / (abs({b}) + 1.0); tl.exp({a} / 64); tl.tanh({a} * 0.5) * {a}; tl.sqrt({a} * 1.0); ({a} * {a} * 1.0).mean({axes})
F.softmax({a} * 0.125, {axis}); tl.log(abs({a}) * 1.0); tl.sin({a} * 1.0); F.gelu({a} * 0.25); ({a} * 1.0).var({axis})
"""
HELPERS = """
def whole(x): return x if x.dtype.kind in 'iu' else tl.where(tl.isfinite(x), x, 0).astype('int32')
def like(x, target): return (x if target.dtype.kind == 'f' else whole(x)).astype(target.dtype)
def rows(x, y): return whole(y).reshape(-1)[:11].astype('int64') % (2 * len(x)) - len(x)
"""
NAMES = {"np": np, "tl": tl, "F": tl.nn.functional}
exec(HELPERS, NAMES)


def inputs(seed, variant):
    """Return a program's arguments. Variants differ in their values alone."""
    choose, rng = random.Random(seed), np.random.default_rng([seed, variant])
    sizes, special, usual = choose.choices(SIZES, k=3), choose.random() < 0.3, choose.choice(DTYPES)
    made = []
    while len(made) < 3:
        shape = choose.choices(sizes, k=choose.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))
        if np.prod(shape) > MOST_ELEMENTS / 4:
            continue
        dtype = usual if choose.random() < 0.7 else choose.choice(DTYPES)
        steps = [choose.choice([1, 1, 1, 1, 2, -1]) for _ in shape]
        x = np.array(
            rng.integers(0 if dtype == "uint8" else -3, 4, np.multiply(shape, np.abs(steps)).astype(int)), dtype
        )
        if special and x.dtype.kind == "f" and x.size:
            x.flat[rng.integers(x.size, size=2)] = rng.choice([np.nan, np.inf, -np.inf], 2)
        x = tl.array(x, order=choose.choice("CCF"))
        made.append(x[tuple(slice(None, None, step) for step in steps)] if set(steps) - {1} else x)
    return made


def _line(choose, templates, values):
    """Return a template, filled in for some of the values so far. It may well be an error."""
    names = list(values)
    a, b = choose.choices(names, range(1, len(names) + 1), k=2)
    shape = values[a].shape
    axes = list(range(len(shape)))
    choose.shuffle(axes)
    index = [
        choose.choice([":", ":", "1:", ":-1", "::2", "::-1", "1::3", "0", "-1", f":{size // 2}"]) for size in shape
    ]
    template = choose.choice(templates.strip().replace("\n", "; ").split("; "))
    fields = {"a": a, "b": b, "n": choose.randint(-2, 3), "dtype": choose.choice(DTYPES), "order": axes}
    fields |= {"index": ", ".join(index) or "...", "shape": [shape[at] for at in axes]}
    return template.format(axis=axes[0] if axes else 0, axes=tuple(axes[: choose.randint(1, 2)]), **fields)


def _is_large(x):
    return (
        x.dtype.kind != "b"
        and np.abs(np.nan_to_num(plain(x).astype(float), posinf=0, neginf=0)).max(initial=0) > LARGEST
    )


def _explodes(line, values):
    shapes = [value.shape for name, value in values.items() if name in line]
    rank = max(map(len, shapes), default=0)
    sizes = np.max([(1,) * (rank - len(shape)) + shape for shape in shapes] or [[1]], 0)
    return np.prod(sizes) > MOST_ELEMENTS or (" @ " in line and max(sizes, default=0) > 1000)


def program(seed):
    """Return the lines of a function of `v00`, `v01` and `v02`."""
    choose, lines = random.Random(f"lines {seed}"), []
    variants = [{f"v{at:02}": x for at, x in enumerate(inputs(seed, variant))} for variant in (0, 1)]
    length, differentiates = choose.randint(2, 14), choose.random() < 0.25
    while len(lines) <= length:
        name, last = f"v{len(variants[0]):02}", len(lines) == length
        templates = ROUNDED if last and choose.random() < 0.4 else WRITES if choose.random() < 0.12 else EXACT
        line = _line(choose, templates, variants[0])
        rebinds = " += " in line and not variants[0][line[:3]].ndim
        if rebinds or _explodes(line, variants[0]):
            continue
        try:
            results = [(exec if templates is WRITES else eval)(line, NAMES | values) for values in variants]
        except (ValueError, IndexError, TypeError, OverflowError):
            continue
        if templates is WRITES:
            lines.append(line)
        elif results[0].size <= MOST_ELEMENTS and results[0].ndim <= 5:
            if not last and any(map(_is_large, results)):
                line, results = f"tl.clip({line}, -5, 9)", [tl.clip(result, -5, 9) for result in results]
            lines.append(f"{name} = {line}")
            for values, result in zip(variants, results, strict=True):
                values[name] = result
    returned = ", ".join([*choose.sample(list(variants[0]), choose.randint(0, 2)), list(variants[0])[-1]])
    return [*lines, f"return [{returned}]"], differentiates and all(
        np.isfinite(v[f"v0{at}"]).all() for v in variants for at in range(3)
    )


def _with_gradients(f):
    def both(*arguments):
        leaves = [x.copy("K").requires_grad_() if x.dtype.kind == "f" else x.copy("K") for x in arguments]
        results = f(*(x.copy("K") for x in leaves))
        if wanted := [y.sum() for y in results if y.requires_grad]:
            sum(wanted).backward()
        return [y.detach() for y in results], [x.grad for x in leaves if x.grad is not None]

    return both


def compare(seed, lines, differentiates):
    names = dict(NAMES)
    exec("\n    ".join(["def f(v00, v01, v02):", *lines]), names)
    f = _with_gradients(names["f"]) if differentiates else names["f"]
    compiled = tl.jit(f, strict=True)
    for variant in (0, 1):
        ours, theirs = inputs(seed, variant), inputs(seed, variant)
        expected = f(*theirs)
        with mock.patch.object(llvm, "host", lambda: TARGETS[seed % len(TARGETS)]):
            actual = compiled(*ours)
        assert_same(ours, theirs)
        if differentiates:
            for a, b in zip(actual[1], expected[1], strict=True):
                np.testing.assert_allclose(plain(a), plain(b), 1e-3, 1e-3 * np.nanmax(abs(plain(b)), initial=1))
            actual, expected = actual[0], expected[0]
        assert_same(actual, expected, 32)


def _fault(seed, lines, differentiates):
    try:
        compare(seed, lines, differentiates)
    except Exception as error:
        return error
    return None


def main(first, count):
    faults = 0
    for seed in range(first, first + count):
        lines, differentiates = program(seed)
        if error := _fault(seed, lines, differentiates):
            faults += 1
            for at in reversed(range(len(lines) - 1)):
                if type(_fault(seed, shorter := lines[:at] + lines[at + 1 :], differentiates)) is type(error):
                    lines = shorter
            arguments = [f"{x.dtype}{x.shape} strides {x.strides}" for x in inputs(seed, 0)]
            print(
                f"seed {seed}{', with gradients' * differentiates}: {arguments}", *lines, repr(error)[:400], sep="\n  "
            )
    print(f"{faults} of {count} programs differ")
    return bool(faults)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(main(*map(int, sys.argv[1:])))

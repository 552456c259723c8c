"""Derive the coefficients in tensorlite/devices/cpu/vectormath.py. Needs mpmath.

Each polynomial minimises the largest relative error of the function that it is part of (Remez's exchange).
Coefficients are rounded one by one, from the constant term up, and the rest are fitted again to make up for it.
"""

import mpmath as mp
import numpy as np

mp.mp.dps = 100
POINTS = 400


def exchange(rows, targets):
    """Return the x that minimises the largest of |rows @ x - targets|, and that error."""
    count = len(rows[0]) + 1
    chosen = [(2 * k + 1) * POINTS // (2 * count) for k in range(count)]
    tried = []
    for _ in range(12):
        system = mp.matrix([[*rows[at], (-1) ** k] for k, at in enumerate(chosen)])
        *solution, level = mp.lu_solve(system, [targets[at] for at in chosen])
        errors = [mp.fdot(row, solution) - target for row, target in zip(rows, targets, strict=True)]
        peaks = []
        for at, error in enumerate(errors):
            if abs(error) < 0.999 * abs(level):
                continue
            if not peaks or error * errors[peaks[-1]] < 0:
                peaks.append(at)
            elif abs(error) > abs(errors[peaks[-1]]):
                peaks[-1] = at
        worst = max(map(abs, errors))
        tried.append((solution, worst))
        if worst < 1.01 * abs(level):
            break
        while len(peaks) > count:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        chosen = peaks
    return min(tried, key=lambda pair: pair[1])


def fit(name, wanted, weight, low, highs, counts):
    """Print polynomials near `wanted`, where an error of 1 is a relative error of `weight` in the end."""
    print(f"_{name} = {{")
    for dtype, high, count in zip((np.float32, np.float64), highs, counts, strict=True):
        xs = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / (2 * POINTS)) ** 2 for k in range(POINTS)]
        weights = [abs(weight(x)) for x in xs]
        targets = [w * wanted(x) for x, w in zip(xs, weights, strict=True)]
        found = []
        for first in range(count):
            # Where x changes sign, an odd power in front would upset the alternation of the errors.
            signs = [mp.sign(x) ** first for x in xs]
            rows = [[s * w * x**k for k in range(first, count)] for x, w, s in zip(xs, weights, signs, strict=True)]
            solution, error = exchange(rows, [s * target for s, target in zip(signs, targets, strict=True)])
            found.append(dtype(solution[0]))
            targets = [t - w * x**first * float(found[-1]) for t, x, w in zip(targets, xs, weights, strict=True)]
        ulps = float(error / np.finfo(dtype).epsneg)
        print(f"    {dtype().itemsize}: ({', '.join(map(str, found))}),  # {ulps:.2f} ulp")
    print("}")


def of_square(f):
    return lambda z: f(mp.sqrt(z), z)


if __name__ == "__main__":
    half = 0.3466  # ln(2) / 2
    fit("EXPM1", lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), -half, [half] * 2, (5, 10))
    for name, f, top, counts in [
        ("TANH", mp.tanh, half / 2, (2, 6)),
        ("ATANH", mp.atanh, 0.1716, (3, 7)),
        ("ATAN", mp.atan, 1, (8, 20)),
        ("SIN", mp.sin, 0.792, (3, 6)),
    ]:
        wanted, weight = of_square(lambda x, z: (f(x) / x - 1) / z), of_square(lambda x, z: x * z / f(x))
        fit(name, wanted, weight, 0, [top**2] * 2, counts)
    wanted, weight = of_square(lambda x, z: (mp.cos(x) - 1) / z), of_square(lambda x, z: z / mp.cos(x))
    fit("COS", wanted, weight, 0, [0.792**2] * 2, (3, 6))
    fit("ERF", lambda x: mp.log(mp.erfc(x)) / x + 1, lambda x: x * mp.erfc(x) / mp.erf(x), 0, (3.95, 5.95), (8, 23))

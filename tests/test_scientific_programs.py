"""Whole programs give NumPy's results with the import changed, and their gradients are right."""

import re
import runpy
from pathlib import Path

import numpy
import pytest

import tensorlite as tl
from tests.rig.oracles import assert_gradient

EXAMPLES = Path(__file__).parents[1] / "examples"


def from_example(file, name, np):
    """Return an example's function, with `np` in the place of its import."""
    function = runpy.run_path(str(EXAMPLES / file))[name]
    function.__globals__["np"] = np
    return function


def waves(np, layers):
    traces = from_example("seismic.py", "seismograms", np)(np.repeat(layers, 12))
    return np.sum(traces[1:] * traces[:-1])


def gravity(np, velocities):
    start = np.random.default_rng(0).normal(8, 1.5, velocities.shape)
    return np.var(from_example("gravity.py", "evolve", np)(start, velocities))


def gaussian_process(np, log_parameters):
    """The negative log evidence of noisy data with gaps, plus the variance of a prediction."""
    amplitude, length, noise = np.exp(log_parameters)
    t = np.linspace(0, 4, 25)
    y = np.sin(2 * t) + np.random.default_rng(1).normal(0, 0.1, t.size)
    y[::6] = np.nan
    t, y = t[~np.isnan(y)], y[~np.isnan(y)]

    def kernel(a, b):
        return amplitude * np.exp(-0.5 * (np.subtract.outer(a, b) / length) ** 2)

    covariance = kernel(t, t)
    covariance[np.diag_indices_from(covariance)] += noise
    factor = np.linalg.cholesky(covariance)
    whitened = np.linalg.solve(factor, np.column_stack([y, kernel(t, np.array([4.5]))]))
    evidence = 0.5 * whitened[:, 0] @ whitened[:, 0] + np.log(np.diag(factor)).sum()
    return evidence + amplitude - np.einsum("i,i", whitened[:, 1], whitened[:, 1])


def truss(np, design):
    """A cantilever's compliance over its lowest frequency, from the heights of two joints and the bars' areas."""
    joints = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1], [2, 0]])
    joints[3:, 1] += design[:2] - 1
    bars = [(0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4)]
    stiffness, mass = np.zeros((10, 10)), np.zeros(10)
    for (i, j), area in zip(bars, design[2:], strict=True):
        span = joints[j] - joints[i]
        length = np.linalg.norm(span)
        freedoms = np.r_[2 * i : 2 * i + 2, 2 * j : 2 * j + 2]
        direction = np.hstack([-span, span]) / length
        stiffness[np.ix_(freedoms, freedoms)] += area / length * np.outer(direction, direction)
        mass[freedoms] += area * length / 2

    free = np.repeat(joints[:, 0] > 0, 2)
    load, displacement = np.zeros(10), np.zeros(10)
    load[-1] = -0.1
    reduced = stiffness[free][:, free]
    displacement[free] = np.linalg.solve(reduced, load[free])
    frequencies = np.sqrt(np.linalg.eigvalsh(reduced / np.sqrt(np.outer(mass[free], mass[free]))))
    return load @ displacement / frequencies[0]


def spectroscopy(np, parameters):
    """Reduce drifting spectra: blur, resample, take off the continuum, and measure the line and the leading mode."""
    centre, width, drift = parameters
    wavelengths = np.linspace(-3, 3, 41)
    blur = np.exp(-((np.arange(-3, 4) * width) ** 2))
    spectra = np.empty((5, wavelengths.size))
    for night, spectrum in enumerate(spectra):
        line = 1 + 0.1 * wavelengths - 0.6 / (1 + ((wavelengths - centre) / width) ** 2)
        blurred = np.convolve(np.pad(line, 3, "edge"), blur / blur.sum(), "valid")
        spectrum[:] = np.interp(wavelengths + drift * (night + 1), wavelengths, blurred)
        wings = np.abs(wavelengths) > 2
        spectrum /= np.polyval(np.polyfit(wavelengths[wings], spectrum[wings], 1), wavelengths)

    strengths = np.linalg.svd(spectra - spectra.mean(axis=0), compute_uv=False)
    spectra[2, 17] = np.nan
    depth = 1 - np.nanmean(spectra, axis=0)
    slope = np.percentile(np.gradient(depth, wavelengths), 93)
    return np.trapezoid(depth, wavelengths) + strengths[0] + slope + np.abs(np.fft.rfft(depth * np.hanning(41)))[3]


PROGRAMS = {
    waves: numpy.array([1.0, 0.9, 0.8, 1.1]),
    gravity: numpy.random.default_rng(2).normal(size=(5, 2)),
    gaussian_process: numpy.array([0.1, -0.3, -3.0]),
    truss: numpy.array([1.1, 1.3, 1.0, 0.8, 1.2, 0.7, 0.9, 1.1]),
    spectroscopy: numpy.array([0.2, 0.55, 0.037]),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_numpys_result_and_the_right_gradient(program):
    start = PROGRAMS[program]
    x = tl.tensor(start, requires_grad=True)
    result = program(tl, x)
    result.backward()
    assert result.item() == pytest.approx(program(numpy, start), rel=1e-10)
    assert_gradient(x.grad, lambda x: program(numpy, x), start)


def output_of(file, capsys):
    runpy.run_path(str(EXAMPLES / file), run_name="__main__")
    return capsys.readouterr().out


def test_the_seismic_example_finds_the_layer(capsys):
    cell, speed = re.search(r"cell (\d+), at speed ([\d.]+)", output_of("seismic.py", capsys)).groups()
    assert (int(cell), float(speed)) == (25, pytest.approx(0.8, abs=0.03))


def test_the_gravity_example_makes_a_ring(capsys):
    errors = [float(error) for error in re.findall(r"by ([\d.]+)", output_of("gravity.py", capsys))]
    assert errors[-1] < errors[0] / 10

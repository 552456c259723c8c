"""Find a slow layer underground from the waves that it sends back: waveform inversion in one dimension.

`seismograms` is plain NumPy code. With the import changed it has a gradient, which SciPy's optimizer follows.
"""

import scipy.optimize

import tensorlite as np

CELLS, STEPS, COURANT = 48, 130, 0.7
SOURCE, RECEIVERS = 6, [8, 42]


def seismograms(speed):
    """Return the pressure at each receiver and time, after a pulse at the source."""
    depth = np.arange(CELLS)
    edge = (depth < 4) | (depth >= CELLS - 4)
    phase = (np.arange(STEPS) - 16) / 6
    pulse = (1 - 2 * phase**2) * np.exp(-(phase**2))

    pressure, velocity = np.zeros(CELLS), np.zeros(CELLS - 1)
    traces = np.empty((STEPS, len(RECEIVERS)))
    for step in range(STEPS):
        velocity -= COURANT * np.diff(pressure)
        pressure[1:-1] -= COURANT * speed[1:-1] ** 2 * np.diff(velocity)
        pressure[SOURCE] += pulse[step]
        pressure[edge] *= 0.7
        traces[step] = pressure[RECEIVERS]
    return traces


def main():
    truth = 1 - 0.2 * np.exp(-(((np.arange(CELLS) - 25) / 4) ** 2))
    observed = seismograms(truth)

    def misfit(speed):
        return np.sum((seismograms(speed) - observed) ** 2) + np.sum(np.diff(speed, 2) ** 2)

    guess = np.ones(CELLS)
    fit = scipy.optimize.minimize(
        np.value_and_grad(misfit), guess, jac=True, bounds=[(0.5, 1.3)] * CELLS, options={"maxiter": 40}
    )
    print(f"misfit {misfit(guess):.3f} -> {fit.fun:.3f} in {fit.nit} iterations")
    print(f"slowest cell {fit.x.argmin()}, at speed {fit.x.min():.2f} (truly {truth.argmin()}, at {truth.min():.2f})")


if __name__ == "__main__":
    main()

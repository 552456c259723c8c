"""Choose the initial velocities that make a self-gravitating cloud fall into a ring.

`evolve` is a plain NumPy particle-mesh simulation: `np.add.at` spreads mass over a grid, and an FFT solves for the
potential. With the import changed, `backward` runs through all of it.
"""

import tensorlite as np

GRID, STEPS, DT = 16, 8, 0.1


def cloud_in_cell(positions):
    """Yield the four grid points around each particle, with their shares of its mass."""
    corner = np.floor(positions).astype(int)
    for offset in ([0, 0], [0, 1], [1, 0], [1, 1]):
        point = corner + offset
        yield tuple((point % GRID).T), np.prod(1 - np.abs(positions - point), axis=1)


def accelerations(positions):
    density = np.zeros((GRID, GRID))
    for point, share in cloud_in_cell(positions):
        np.add.at(density, point, share)

    kx, ky = np.meshgrid(np.fft.fftfreq(GRID), np.fft.rfftfreq(GRID), indexing="ij")
    laplacian = -4 * (np.sin(np.pi * kx) ** 2 + np.sin(np.pi * ky) ** 2)
    laplacian[0, 0] = np.inf
    potential = np.fft.irfft2(np.fft.rfft2(density) / laplacian)

    result = np.zeros_like(positions)
    for axis in range(2):
        force = (np.roll(potential, 1, axis) - np.roll(potential, -1, axis)) / 2
        for point, share in cloud_in_cell(positions):
            result[:, axis] += share * force[point]
    return result


def evolve(positions, velocities):
    """Return where the particles end up."""
    positions, velocities = positions.copy(), velocities.copy()
    for _ in range(STEPS):
        velocities += DT * accelerations(positions)
        positions += DT * velocities
    return positions


def main():
    start = np.random.default_rng(0).normal(GRID / 2, 2.0, (200, 2))
    velocities = np.zeros_like(start, requires_grad=True)
    optimizer = np.optim.Adam([velocities], lr=0.4)
    for iteration in range(61):
        optimizer.zero_grad()
        radii = np.linalg.norm(evolve(start, velocities) - GRID / 2, axis=1)
        error = np.sqrt(np.mean((radii - 5) ** 2))
        error.backward()
        optimizer.step()
        if iteration % 20 == 0:
            print(f"iteration {iteration:2}: the particles miss the ring by {error:.3f} cells")


if __name__ == "__main__":
    main()

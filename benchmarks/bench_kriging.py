"""Local kriging with variance against PyKrige's C backend, on simulated samples."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pykrige.ok import OrdinaryKriging

import canopyscale as cs
from benchmarks.harness import Row, cpu_seconds

NEIGHBORS = 32
SIDE = 250  # cells of 30 m


def rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    cells = 30.0 * np.indices((SIDE, SIDE)).reshape(2, -1).T

    def scattered(count: int) -> np.ndarray:
        return random.uniform(0, 30 * SIDE, (count, 2))

    cases = [
        ("400 scattered samples", scattered(400), cells, "spherical"),
        ("2,000 scattered samples", scattered(2000), cells, "exponential"),
        ("5,000 scattered samples", scattered(5000), cells, "gaussian"),
        ("3,000 samples in distant transects", _transects(random), 3 * cells, "exponential"),
        ("2,000 samples, scattered targets", scattered(2000), scattered(20_000), "exponential"),
    ]
    for name, xy, targets, model in cases:
        values = 25 + 8 * np.sin(xy[:, 0] / 400) + random.normal(0, 2, len(xy))
        variogram = cs.Variogram(model, nugget=4, partial_sill=32, range=600)
        krige = partial(cs.krige, xy, values, targets, variogram, NEIGHBORS)
        krige()
        ours, result = cpu_seconds(krige)
        theirs, expected = _pykrige(xy, values, targets, variogram)
        np.testing.assert_allclose(result, expected, rtol=1e-7)
        scale = 1e6 / len(targets)
        work = f"Kriging, {NEIGHBORS} neighbours, {name}"
        yield Row(work, "µs/cell", ours * scale, "PyKrige (C)", theirs * scale, target=8)


def _transects(random: np.random.Generator) -> np.ndarray:
    strips = []
    for angle in random.uniform(0, np.pi, 10):
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        strip = random.uniform(0, [12_000, 400], (300, 2)) @ turn
        strips.append(strip + random.uniform(-60_000, 80_000, 2))
    return np.vstack(strips)


def _pykrige(
    xy: np.ndarray, values: np.ndarray, targets: np.ndarray, variogram: cs.Variogram
) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
    """Time the prediction alone, which leaves PyKrige's slow constructor out of its cost."""
    stretch = {"spherical": 1, "exponential": 3, "gaussian": 7 / 4}[variogram.model]
    parameters = [variogram.sill, stretch * variogram.range, variogram.nugget]
    peer = OrdinaryKriging(*xy.T, values, variogram.model, parameters)
    execute = partial(peer.execute, "points", *targets.T, backend="C", n_closest_points=NEIGHBORS)
    return cpu_seconds(execute, repeats=1)

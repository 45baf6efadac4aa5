"""Twelve-lag correlograms against PySAL, on simulated rasters.

PySAL would need days for a tile, so it is timed on a small raster with the same kind of gaps, and
the costs are compared per cell with a value.
"""

import warnings
from collections.abc import Iterator
from functools import partial

import dask.array as da
import numpy as np
from esda import Moran
from libpysal import weights
from scipy.ndimage import gaussian_filter, zoom

import canopyscale as cs
from benchmarks.harness import Row, cpu_seconds

LAGS = 12
PEER_SIDE = 50
TILE_SIDE = 3660
# Shares of the cells that are lost under clouds, and one by one.
GAPS = {"no gaps": (0, 0), "clouds": (0.25, 0), "clouds and lone gaps": (0.2, 0.15)}


def rows() -> Iterator[Row]:
    for name, shares in GAPS.items():
        small = _simulate(PEER_SIDE, *shares)
        seconds, expected = cpu_seconds(partial(_pysal, small), repeats=1)
        np.testing.assert_allclose(cs.correlogram(small, LAGS).moran_i, expected, atol=1e-10)
        theirs = 1e6 * seconds / np.isfinite(small).sum()
        for side in (PEER_SIDE, 1000, TILE_SIDE):
            raster = _simulate(side, *shares)
            given = da.from_array(raster, 512, name=False) if side == TILE_SIDE else raster
            seconds, _ = cpu_seconds(partial(cs.correlogram, given, LAGS), 1 if side > 1000 else 3)
            ours = 1e6 * seconds / np.isfinite(raster).sum()
            work = f"Correlogram, {LAGS} lags, {side} x {side}, {name}"
            yield Row(work, "µs/cell", ours, f"PySAL at {PEER_SIDE} x {PEER_SIDE}", theirs, 2000)


def _simulate(side: int, cloud: float, lone_gaps: float) -> np.ndarray:
    random = np.random.default_rng(side)
    raster = gaussian_filter(random.normal(size=(side, side)), 2)
    cover = zoom(gaussian_filter(random.normal(size=(side // 10, side // 10)), 2), 10, order=1)
    raster[(cover > np.quantile(cover, 1 - cloud)) | (random.random(raster.shape) < lone_gaps)] = (
        np.nan
    )
    return raster


def _pysal(raster: np.ndarray) -> list[float]:
    present = np.isfinite(raster)
    results = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # islands are expected
        queen = weights.DistanceBand(np.argwhere(present), 1.5, silence_warnings=True)
        for lag in range(1, LAGS + 1):
            ring = weights.higher_order(queen, lag, silence_warnings=True)
            moran = Moran(raster[present], ring, transformation="r", permutations=0)
            # PySAL scales by all cells, and spdep by those with a neighbour.
            results.append(moran.I * (ring.n - len(ring.islands)) / ring.n)
    return results

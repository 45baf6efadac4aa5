"""Getis-Ord Gi*: where high or low values gather."""

from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask import delayed
from scipy.ndimage import correlate1d

from canopyscale.spatial.points import as_count
from canopyscale.spatial.surface import BLOCK_SIZE, Surface, as_surface

MAX_RADIUS = 100


def hot_spots(raster: Any, radius: int = 1, *, band: int = 1) -> Any:
    """The Gi* z-score of every cell, as spdep's `localG` computes it.

    Above 1.96, a cell's surroundings are higher than chance explains at the 5% level; below -1.96,
    lower. One cell in twenty passes by chance alone, so read clusters and not single cells.

    Parameters
    ----------
    raster, band
        As for `correlogram`.
    radius
        A cell's surroundings are the cells with a value within this many rows and columns, itself
        included, all weighted alike.

    Returns
    -------
    array
        Of the same kind as `raster`, lazy if that is; a lazy DataArray for a file. Gaps are NaN,
        and so is all of a constant raster, for which the score is undefined.
    """
    radius = as_count(radius, "radius", 1, MAX_RADIUS)
    surface, labelled = as_surface(raster, band)
    scores: Surface
    if isinstance(surface, da.Array):
        # A file is read a second time, so that its blocks need not wait in memory for the mean.
        scores = _lazy_scores(surface, as_surface(raster, band)[0], radius)
    else:
        scores = _eager_scores(surface, radius)
    if labelled is None:
        return scores
    result = xr.DataArray(scores.reshape(labelled.shape), labelled.coords, labelled.dims, "gi_star")
    if grid_mapping := (labelled.attrs | labelled.encoding).get("grid_mapping"):
        result.encoding["grid_mapping"] = grid_mapping
    return result


def _eager_scores(surface: np.ndarray, radius: int) -> np.ndarray:
    """In strips, so that the working memory stays small beside the raster."""
    height, scores = len(surface), np.empty(surface.shape)
    starts = range(0, height, BLOCK_SIZE)
    overall = _combine(np.array([_moments(surface[row : row + BLOCK_SIZE]) for row in starts]))
    for row in starts:
        above = min(row, radius)
        strip = _scores(surface[row - above : row + BLOCK_SIZE + radius], overall, radius)
        scores[row : row + BLOCK_SIZE] = strip[above : above + BLOCK_SIZE]
    return scores


def _lazy_scores(first_pass: da.Array, surface: Any, radius: int) -> da.Array:
    by_block = first_pass.map_blocks(_moments, new_axis=2, chunks=(1, 1, 5), dtype=float)
    overall = delayed(_combine)(by_block)
    depth = {axis: radius if size > radius else 0 for axis, size in enumerate(surface.shape)}
    surface = surface.rechunk({axis: -1 for axis in depth if not depth[axis]})
    # Trimming separately lets Dask merge chunks that are narrower than the radius.
    widened = da.overlap.overlap(surface, depth, "none")
    scores = widened.map_blocks(_scores, overall, radius, meta=np.empty((0, 0)))
    return da.overlap.trim_internal(scores, depth, "none")


def _moments(block: np.ndarray) -> np.ndarray:
    """The count, mean, variance, least and greatest of a block's values, shaped (1, 1, 5)."""
    values = block[np.isfinite(block)]
    if not values.size:
        return np.array([[[0, 0, 0, np.inf, -np.inf]]])
    return np.array([[[values.size, values.mean(), values.var(), values.min(), values.max()]]])


def _combine(moments: np.ndarray) -> tuple[float, float, float]:
    """The whole raster's count, mean and variance. Without variation, the last two are NaN."""
    counts, means, variances, lows, highs = moments.reshape(-1, 5).T
    if not lows.min() < highs.max():
        return counts.sum(), np.nan, np.nan
    mean = np.average(means, weights=counts)
    return counts.sum(), mean, np.average(variances + (means - mean) ** 2, weights=counts)


def _scores(block: np.ndarray, overall: tuple[float, float, float], radius: int) -> np.ndarray:
    count, mean, variance = overall
    present = np.isfinite(block)
    excess = _window_sums(np.where(present, block - mean, 0.0), radius)
    cells = _window_sums(present.astype(float), radius)
    is_defined = present & (cells < count)
    spread = np.sqrt(variance * cells * (count - cells) / max(count - 1, 1))
    return np.divide(excess, spread, out=np.full(block.shape, np.nan), where=is_defined)


def _window_sums(block: np.ndarray, radius: int) -> np.ndarray:
    ones = np.ones(2 * radius + 1)
    return correlate1d(correlate1d(block, ones, 0, mode="constant"), ones, 1, mode="constant")

"""Moran's I by lag: by contiguity order on a raster, and by distance band for points."""

from typing import Any

import dask
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.seeds import derive_seed
from canopyscale.core.tasks import current_client, parallel_map, thread_count
from canopyscale.spatial.correlogram_kernels import add_band_sums, add_contiguity_sums
from canopyscale.spatial.moran import BlockSums, add_envelope, moran_statistics
from canopyscale.spatial.point_tree import PointTree
from canopyscale.spatial.points import as_count, as_edges, as_samples
from canopyscale.spatial.surface import Surface, as_surface, windows

MAX_LAGS = 100
MAX_PERMUTATIONS = 99_999
MAX_SHUFFLED_CELLS = 25_000_000
MAX_PAIRS = 20_000_000_000

_VALUES_PER_TASK = 2**20


def correlogram(
    raster: Any, lags: int = 12, *, permutations: int = 0, seed: int = 0, band: int = 1
) -> pd.DataFrame:
    """Moran's I of a raster at each order of queen contiguity, as spdep computes it.

    Lag k joins the cells that are exactly k steps apart, stepping only through cells that have a
    value. Weights are row-standardised. On a sparse sample, where few cells touch, this understates
    the range: use `band_correlogram` there.

    Parameters
    ----------
    raster
        A 2-D NumPy, Dask or xarray array, or a raster's path or URL. NaN, infinite, masked and
        nodata cells are gaps.
    lags
        The highest order, up to 100.
    permutations, seed
        How often to shuffle the values among the cells, for an envelope. Each shuffle costs as
        much as the correlogram, and needs the raster in memory.
    band
        The band to read from a file.

    Returns
    -------
    DataFrame
        `lag`, `moran_i`, its `expected` value and `variance` under randomisation, `n` (cells with
        a neighbour at that lag) and the two-sided `p_value`. Permutations add `envelope_low` and
        `envelope_high` (95%) and `p_permutation`. Where I is undefined, as for a constant raster
        or a lag with n below 3, it is NaN and `attrs["note"]` says why.

    Examples
    --------
    >>> stripes = np.tile([0.0, 1.0], (20, 10))
    >>> correlogram(stripes, lags=2).moran_i.round(2).tolist()
    [-0.48, 0.5]
    """
    lags = as_count(lags, "lags", 1, MAX_LAGS)
    permutations = as_count(permutations, "permutations", 0, MAX_PERMUTATIONS)
    surface, _ = as_surface(raster, band)
    if permutations:
        if surface.size > MAX_SHUFFLED_CELLS:
            raise CanopyscaleError(
                f"The raster has {surface.size:,} cells, and at most {MAX_SHUFFLED_CELLS:,} can be "
                "shuffled. Leave out `permutations`: at this size `p_value` is as good."
            )
        (surface,) = _compute(surface)
    table = _table({"lag": np.arange(1, lags + 1)}, _surface_sums(surface, lags))
    if permutations:
        add_envelope(table, _shuffle(permutations, seed, np.asarray(surface), _surface_sums, lags))
    return table


def band_correlogram(
    xy: ArrayLike, values: ArrayLike, edges: ArrayLike, *, permutations: int = 0, seed: int = 0
) -> pd.DataFrame:
    """Moran's I of scattered points in rings of distance, with row-standardised weights.

    Parameters
    ----------
    xy, values
        Positions, (n, 2) or (n, 3), and a value for each. Rows with a NaN value are left out.
    edges
        Limits of the rings. Two points are neighbours when lower < distance <= upper.
    permutations, seed
        As for `correlogram`.

    Returns
    -------
    DataFrame
        As from `correlogram`, with `lower` and `upper` after `lag`.
    """
    limits = as_edges(edges)
    permutations = as_count(permutations, "permutations", 0, MAX_PERMUTATIONS)
    positions, numbers, _ = as_samples(xy, values)
    _refuse_too_many_pairs(positions, limits[-1], 1 + permutations)
    tree = PointTree.of(positions)
    numbers = numbers[tree.rows]
    rings = {"lag": np.arange(1, len(limits)), "lower": limits[:-1], "upper": limits[1:]}
    table = _table(rings, _point_sums(numbers, tree, limits))
    if permutations:
        add_envelope(table, _shuffle(permutations, seed, numbers, _point_sums, tree, limits))
    return table


def _table(labels: dict[str, np.ndarray], blocks: list[BlockSums]) -> pd.DataFrame:
    columns, note = moran_statistics(blocks)
    table = pd.DataFrame(labels | columns)
    table.attrs["note"] = note
    return table


def _surface_sums(surface: Surface, lags: int) -> list[BlockSums]:
    blocks = windows(surface, halo=2 * lags)
    if not isinstance(surface, np.ndarray):
        return list(_compute(*(dask.delayed(_block_sums)(block, lags) for block in blocks)))
    if len(blocks) == 1:
        return [_block_sums(blocks[0], lags)]
    return parallel_map(_block_sums, blocks, lags)


def _block_sums(block: tuple[np.ndarray, list[tuple[int, int]]], lags: int) -> BlockSums:
    window, halo = np.pad(*block, constant_values=np.nan), 2 * lags
    own = window[halo:-halo, halo:-halo]
    sums = BlockSums.start(own[np.isfinite(own)], lags)
    if sums.powers[0]:
        add_contiguity_sums(window, sums.centre, sums.lags)
    return sums


def _point_sums(values: np.ndarray, tree: PointTree, edges: np.ndarray) -> list[BlockSums]:
    sums = BlockSums.start(values, len(edges) - 1)
    weights, received = np.zeros((2, len(edges) - 1, len(values)))
    centred = values - sums.centre
    add_band_sums(tree.axes, tree.spans, tree.boxes, centred, edges, weights, received, sums.lags)
    return [sums]


def _shuffle(count: int, seed: int, values: np.ndarray, *how: Any) -> list[np.ndarray]:
    """Moran's I for `count` shuffles. `how` is a function that sums up, and its arguments."""
    seeds = [derive_seed(seed, "permutation", index) for index in range(count)]
    size = int(np.clip(_VALUES_PER_TASK // values.size, 1, 50))
    batches = [seeds[start : start + size] for start in range(0, count, size)]
    return [draw for batch in parallel_map(_shuffle_batch, batches, values, *how) for draw in batch]


def _shuffle_batch(
    seeds: list[int], values: np.ndarray, sum_up: Any, *arguments: Any
) -> list[np.ndarray]:
    present, shuffled, draws = np.isfinite(values), values.copy(), []
    for seed in seeds:
        shuffled[present] = np.random.default_rng(seed).permutation(values[present])
        draws.append(moran_statistics(sum_up(shuffled, *arguments))[0]["moran_i"])
    return draws


def _compute(*lazy: Any) -> tuple[Any, ...]:
    """`dask.compute`, but in place when called from a task, which must not wait for others."""
    in_place = current_client() is None and thread_count() == 1
    return dask.compute(*lazy, scheduler="synchronous" if in_place else None)


def _refuse_too_many_pairs(positions: np.ndarray, reach: float, passes: int) -> None:
    if passes * len(positions) ** 2 <= MAX_PAIRS:
        return
    probes = positions[:: -(-len(positions) // 50)]
    near = np.mean([(np.linalg.norm(positions - probe, axis=1) <= reach).sum() for probe in probes])
    if (pairs := passes * near * len(positions)) > MAX_PAIRS:
        raise CanopyscaleError(
            f"Bands out to {reach:g} would visit about {pairs:.1e} pairs of points, and the limit "
            f"is {MAX_PAIRS:.0e}. Use shorter bands, fewer permutations or a sample of the points."
        )

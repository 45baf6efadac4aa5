"""The spatial pattern of residuals within a group of samples: correlogram and hot spots."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.ndimage import convolve
from scipy.spatial import KDTree

from canopyscale.core.frame import Frame
from canopyscale.core.tasks import parallel_map
from canopyscale.spatial.correlogram import band_correlogram, correlogram
from canopyscale.spatial.hot_spots import hot_spots
from canopyscale.spatial.thinning import on_plane

LAGS = 12
_LEAST_SAMPLES = 30
_SCENARIO = ["imagery", "split", "coordinates"]
_PLACE = ["x", "y", "epsg", "lon", "lat"]
_STATISTICS = ["lag", "moran_i", "expected", "variance", "n", "p_value", "method", "distance"]
# Of eight. A strip two cells wide has five; half of a raster's cells, taken at random, have four.
_LEAST_NEIGHBOURS = 4.5
_MOST_CELLS = 16_000_000


def diagnose(
    places: pd.DataFrame, cells: pd.DataFrame, cell_size: float | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The correlograms and the hot spots, from the experiment's `samples` and `cells` tables."""
    places = places.set_index("row").dropna(axis="columns", how="all").filter(["group", *_PLACE])
    is_in_large_group = places.groupby("group").transform("size") >= _LEAST_SAMPLES
    places = (
        places[is_in_large_group] if is_in_large_group.mean() >= 0.5 else places.assign(group="all")
    )
    residuals = cells[[*_SCENARIO, "row", "residual"]].dropna().join(places, "row", how="inner")
    groups = [rows for _, rows in residuals.groupby("group")] if {"x", "lon"} & set(places) else []
    pairs = [pair for part in parallel_map(_diagnose_group, groups, cell_size) for pair in part]
    if not pairs:
        no_lags = pd.DataFrame(columns=[*_SCENARIO, "group", *_STATISTICS])
        return no_lags, residuals[:0].assign(gi_star=np.nan)
    correlograms, spots = (pd.concat(part, ignore_index=True) for part in zip(*pairs, strict=True))
    return correlograms[[*_SCENARIO, "group", *_STATISTICS]], spots


def _diagnose_group(
    residuals: pd.DataFrame, cell_size: float | None
) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    places = residuals.drop_duplicates("row").set_index("row")
    layout, pairs = Layout.of(places, cell_size), []
    for scenario, rows in residuals.groupby(_SCENARIO, sort=False):
        values = rows.set_index("row")["residual"].reindex(places.index).to_numpy()
        labels = dict(zip(_SCENARIO, scenario, strict=True), group=places["group"].iloc[0])
        scores = layout.gi_star(values)[places.index.get_indexer(rows["row"])]
        pairs.append((layout.correlogram(values).assign(**labels), rows.assign(gi_star=scores)))
    return pairs


@dataclass(frozen=True)
class Layout:
    """Where a group's samples lie, and the raster `cells` (rows, columns) that they fall in.

    On a sparse sample contiguity would fake a short range. There a lag is a ring `step` metres
    wide, and a cell of that size may hold several samples.
    """

    positions: np.ndarray
    cells: tuple[np.ndarray, np.ndarray]
    step: float
    is_gridded: bool

    @classmethod
    def of(cls, places: pd.DataFrame, cell_size: float | None) -> Self:
        positions = Frame.of(places).locate_samples(places)
        if cell_size and (cells := _lattice_cells(places, cell_size)):
            return cls(positions, cells, cell_size, is_gridded=True)
        distinct = np.unique(positions, axis=0)
        gaps = KDTree(distinct).query(distinct, k=2)[0][:, 1] if len(distinct) > 1 else 1.0
        # Nine samples in ten have a neighbour in the first ring, and no lattice lies on its edge.
        step = width = 1.01 * float(np.quantile(gaps, 0.9))
        xy = on_plane(positions)
        while not (cells := _packed(np.floor((xy - xy.min(axis=0)) / width))):
            width *= 2
        return cls(positions, cells, step, is_gridded=False)

    def correlogram(self, residuals: np.ndarray) -> pd.DataFrame:
        edges = self.step * np.arange(LAGS + 1)
        if self.is_gridded:
            table = correlogram(_raster(self.cells, residuals), LAGS)
        else:
            table = band_correlogram(self.positions, residuals, edges)
        table.attrs.clear()
        method = "contiguity" if self.is_gridded else "distance"
        return table.assign(distance=edges[1:], method=method)

    def gi_star(self, residuals: np.ndarray) -> np.ndarray:
        """The z-score of each sample's cell."""
        return hot_spots(_raster(self.cells, residuals))[self.cells]


def _lattice_cells(places: pd.DataFrame, cell_size: float) -> tuple[np.ndarray, np.ndarray] | None:
    """The samples' cells, if each sample is the centre of its own and most of them touch."""
    zones = places.groupby("epsg")
    steps = (places[["x", "y"]] - zones[["x", "y"]].transform("min")).to_numpy() / cell_size
    indices = np.rint(steps)
    if not np.abs(steps - indices).max() < 0.01:
        return None
    indices[:, 0] += zones.ngroup().to_numpy() * (indices[:, 0].max() + 2)  # lattices do not meet
    cells = _packed(indices)
    if cells is None:
        return None
    is_filled = ~np.isnan(_raster(cells, np.zeros(len(places))))
    neighbours = convolve(is_filled.astype(int), np.ones((3, 3), int), mode="constant")[cells] - 1
    is_dense = is_filled.sum() == len(places) and neighbours.mean() >= _LEAST_NEIGHBOURS
    return cells if is_dense else None


def _packed(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Raster indices with every empty stretch cut to one line; None if the raster is too large."""
    axes = []
    for along in indices.T:
        lines, line_of = np.unique(along, return_inverse=True)
        axes.append(np.diff(lines, prepend=lines[0]).clip(max=2).astype(int).cumsum()[line_of])
    columns, rows = axes
    return (rows, columns) if (rows.max() + 1) * (columns.max() + 1) <= _MOST_CELLS else None


def _raster(cells: tuple[np.ndarray, np.ndarray], values: np.ndarray) -> np.ndarray:
    """The mean value in each cell, or NaN."""
    shape = cells[0].max() + 1, cells[1].max() + 1
    means = pd.Series(values).groupby(np.ravel_multi_index(cells, shape)).mean()
    raster = np.full(shape, np.nan)
    raster.flat[means.index.to_numpy()] = means.to_numpy()
    return raster

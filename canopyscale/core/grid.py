"""Grids and the cells in them. A grid is an odc-geo `GeoBox`: shape, transform and CRS."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyproj
import rioxarray  # noqa: F401 (gives every result its `.rio` methods)
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords

from canopyscale.core.errors import CanopyscaleError

BANDS = ("blue", "green", "red", "nir", "swir1", "swir2")
LON_LAT = "EPSG:4326"

# Rows, then columns, each with an explicit start and stop. `grid[window]` is its own grid.
Window = tuple[slice, slice]


def windows(shape: tuple[int, int], size: int | tuple[int, int]) -> Iterator[Window]:
    """Blocks that cover `shape`, row by row; those at the far edges are smaller."""
    (height, width), (rows, columns) = shape, (size, size) if isinstance(size, int) else size
    for top in range(0, height, rows):
        for left in range(0, width, columns):
            yield slice(top, min(top + rows, height)), slice(left, min(left + columns, width))


def window_name(window: Window) -> str:
    return f"{window[0].start}-{window[1].start}"


def cell_size(grid: GeoBox) -> float:
    return abs(grid.affine.a)


def cell_centres(grid: GeoBox) -> tuple[np.ndarray, np.ndarray]:
    """The x and the y of every cell, each shaped like the grid."""
    rows, columns = np.ogrid[: grid.height, : grid.width]
    return centres_at(grid, *np.broadcast_arrays(rows, columns))


def centres_at(
    grid: GeoBox, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    affine = grid.affine
    return affine.c + (columns + 0.5) * affine.a, affine.f + (rows + 0.5) * affine.e


def cells_at(grid: GeoBox, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column that hold each point; they may lie outside the grid."""
    affine = grid.affine
    rows, columns = (y - affine.f) / affine.e, (x - affine.c) / affine.a
    return np.floor(rows).astype(np.int64), np.floor(columns).astype(np.int64)


def epsg_of(grid: GeoBox) -> int:
    """The grid's EPSG code, or 0 when its CRS has none."""
    return (grid.crs.epsg or 0) if grid.crs else 0


def cell_ids(grid: GeoBox, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Ids that name a cell in any grid on its lattice: 15 bits of CRS, 24 of row, 24 of column."""
    x, y = centres_at(grid, rows, columns)
    # The nudge keeps centres that fall on multiples of the cell size from rounding either way.
    row = np.floor(y / abs(grid.affine.e) + 1e-4).astype(np.int64) % 2**24
    column = np.floor(x / abs(grid.affine.a) + 1e-4).astype(np.int64) % 2**24
    return (epsg_of(grid) % 2**15) << 48 | row << 24 | column


def transform_points(x: Any, y: Any, source: Any, target: Any) -> tuple[np.ndarray, np.ndarray]:
    """Points in another CRS, x (or longitude) first. Those that cannot be placed are infinite."""
    x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    if str(source) == str(target):
        return x, y
    # A lone point is doubled, since pyproj takes an array of one for a scalar and warns.
    moved = _transformer(str(source), str(target)).transform(*_padded(x, y))
    return moved[0][: x.size].reshape(x.shape), moved[1][: x.size].reshape(x.shape)


def _padded(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (np.repeat(x, 2), np.repeat(y, 2)) if x.size == 1 else (x.ravel(), y.ravel())


@lru_cache(maxsize=256)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def grid_of(raster: xr.Dataset | xr.DataArray) -> GeoBox:
    """The grid of a labelled raster, which must carry its CRS."""
    grid = raster.odc.geobox
    if not isinstance(grid, GeoBox) or grid.crs is None:
        raise CanopyscaleError(
            "The raster has no CRS or no x and y coordinates. Set the CRS with "
            "`.rio.write_crs(...)`."
        )
    return grid


def grid_coordinates(grid: GeoBox) -> dict[Any, xr.DataArray]:
    """The `y`, `x` and `spatial_ref` coordinates that put a labelled array on a grid."""
    return xr_coords(grid, dims=("y", "x"))

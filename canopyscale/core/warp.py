"""A raster in any CRS and cell size, put onto a grid. Only the pixels under the grid are read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import rasterio
import xarray as xr
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import Window, grid_of, transform_points, windows
from canopyscale.core.overlap import average_quadrilaterals
from canopyscale.core.rasters import open_raster, raster_grid

Raster = str | xr.DataArray
_Reader = Callable[[Window], np.ndarray]

_MOST_PIXELS_AT_ONCE = 2**23
# What GIS programs write for nodata. Files often lose the tag that says so.
_USUAL_NODATA = (-9999, -32768, -99999)


def average_onto(raster: Raster, grid: GeoBox, band: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The area-weighted mean in each cell, and the share of the cell that has data (float32)."""
    mean = np.full(grid.shape, np.nan, np.float32)
    covered = np.zeros(grid.shape, np.float32)
    with _opened(raster, band) as (source, read):
        for block, pixels, columns, rows in _blocks(source, read, grid, corners=True):
            shape = grid[block].shape
            results = np.empty(shape, np.float32), np.empty(shape, np.float32)
            average_quadrilaterals(pixels, columns, rows, *results)
            mean[block], covered[block] = results
    return mean, covered


def nearest_onto(raster: Raster, grid: GeoBox, band: int = 1) -> np.ndarray:
    """The pixel under each cell's centre, or NaN (float64, so that ids stay exact)."""
    values = np.full(grid.shape, np.nan)
    with _opened(raster, band) as (source, read):
        for block, pixels, columns, rows in _blocks(source, read, grid, corners=False):
            values[block] = _pick(pixels, columns, rows)
    return values


def values_at(raster: Raster, x: np.ndarray, y: np.ndarray, crs: object) -> np.ndarray:
    """The pixel of the first band under each point, or NaN."""
    values = np.full(len(x), np.nan)
    with _opened(raster, 1) as (source, read):
        columns, rows = _pixel_coordinates(source, x, y, crs)
        placed = np.flatnonzero(_inside(source.shape.yx, columns, rows))
        blocks = rows[placed] // 1024 * source.width + columns[placed] // 1024
        for block in np.unique(blocks):
            here = placed[blocks == block]
            window = _window_under(source, columns[here], rows[here])
            values[here] = _pick(read(window), *_relative(window, columns[here], rows[here]))
    return values


def source_grid(raster: Raster) -> GeoBox:
    with _opened(raster, 1) as (source, _):
        return source


@contextmanager
def _opened(raster: Raster, band: int) -> Iterator[tuple[GeoBox, _Reader]]:
    if isinstance(raster, xr.DataArray):
        yield grid_of(raster), partial(_read_array, raster)
        return
    with open_raster(raster) as file:
        if not 1 <= band <= file.count:
            raise CanopyscaleError(f"{raster} has {file.count} band(s), so it has no band {band}.")
        yield raster_grid(file), partial(_read_file, file, band)


def _read_file(file: rasterio.DatasetReader, band: int, window: Window) -> np.ndarray:
    bounds = tuple((axis.start, axis.stop) for axis in window)
    stored = file.read(band, window=bounds, masked=True).astype(float).filled(np.nan)
    return _without_nodata(stored) * file.scales[band - 1] + file.offsets[band - 1]


def _read_array(array: xr.DataArray, window: Window) -> np.ndarray:
    axes = array.odc.spatial_dims
    plane = array.squeeze([name for name in array.dims if name not in axes]).transpose(*axes)
    stored = np.array(plane[window], dtype=float, order="C")
    stored[stored == array.attrs.get("_FillValue", array.attrs.get("nodata"))] = np.nan
    scale, offset = array.attrs.get("scale_factor", 1), array.attrs.get("add_offset", 0)
    return _without_nodata(stored) * scale + offset


def _without_nodata(values: np.ndarray) -> np.ndarray:
    values[np.isin(values, _USUAL_NODATA) | (np.abs(values) > 1e30)] = np.nan
    return values


def _blocks(
    source: GeoBox, read: _Reader, grid: GeoBox, *, corners: bool
) -> Iterator[tuple[Window, np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of the grid with the pixels under them and their corners or centres in pixel units."""
    waiting = list(windows(grid.shape.yx, 1024))
    while waiting:
        block = waiting.pop()
        down, across = (np.arange(a.start, a.stop + corners) + 0.5 * (not corners) for a in block)
        x, y = np.meshgrid(*_along_axes(grid, across, down))
        columns, rows = _pixel_coordinates(source, x, y, grid.crs)
        window = _window_under(source, columns, rows)
        pixel_count = np.prod([axis.stop - axis.start for axis in window])
        longer = max(block, key=lambda axis: axis.stop - axis.start)
        if pixel_count > _MOST_PIXELS_AT_ONCE and longer.stop - longer.start > 1:
            middle = (longer.start + longer.stop) // 2
            for half in slice(longer.start, middle), slice(middle, longer.stop):
                waiting.append((half, block[1]) if longer is block[0] else (block[0], half))
        elif pixel_count:
            yield block, read(window), *_relative(window, columns, rows)


def _along_axes(grid: GeoBox, across: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, ...]:
    return grid.affine.c + across * grid.affine.a, grid.affine.f + down * grid.affine.e


def _pixel_coordinates(
    source: GeoBox, x: np.ndarray, y: np.ndarray, crs: object
) -> tuple[np.ndarray, np.ndarray]:
    x, y = transform_points(x, y, crs, source.crs)
    a, b, c, d, e, f = (~source.affine)[:6]
    with np.errstate(invalid="ignore"):  # points beyond the CRS's reach are infinite
        # Rounded, so that a point on a pixel's edge falls the same way from any block.
        return np.round(a * x + b * y + c, 7), np.round(d * x + e * y + f, 7)


def _window_under(source: GeoBox, columns: np.ndarray, rows: np.ndarray) -> Window:
    def reach(positions: np.ndarray, size: int) -> slice:
        placed = positions[np.isfinite(positions)]
        ends = [placed.min(), placed.max() + 1] if placed.size else [0, 0]
        return slice(*(int(end) for end in np.clip(np.floor(ends), 0, size)))

    return reach(rows, source.height), reach(columns, source.width)


def _relative(
    window: Window, columns: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return columns - window[1].start, rows - window[0].start


def _inside(shape: tuple[int, ...], columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])


def _pick(pixels: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    inside = _inside(pixels.shape, columns, rows)
    values = np.full(columns.shape, np.nan)
    values[inside] = pixels[rows[inside].astype(int), columns[inside].astype(int)]
    return values

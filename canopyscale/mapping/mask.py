"""The mask that limits a map, as a raster or as polygons."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from canopyscale.core.files import File
from canopyscale.core.grid import Window
from canopyscale.core.polygons import files_of, read_polygons
from canopyscale.core.settings import names_raster
from canopyscale.core.tiles import outline
from canopyscale.core.warp import nearest_onto, source_grid
from canopyscale.mapping.polygons import Polygons, cells_under

# Gives the cells of one block that are to be mapped. It is small enough to send with a task.
BlockMask = Callable[[], np.ndarray]


def block_masks(location: str, grid: GeoBox) -> Callable[[Window], BlockMask]:
    """A function that gives the mask of any window of the grid."""
    files = files_of(location)
    if names_raster(files[0].name):
        return lambda window: partial(_on_raster, files[0].url, grid[window])
    _, shapes = _polygons(*files).in_cells(grid)
    index = shapely.STRtree(shapes)

    def mask_of(window: Window) -> BlockMask:
        rows, columns = window
        box = shapely.box(columns.start - 1, rows.start - 1, columns.stop + 1, rows.stop + 1)
        near = shapely.clip_by_rect(shapes[index.query(box)], *box.bounds)
        return partial(_in_polygons, near[~shapely.is_empty(near)], window)

    return mask_of


def mask_reaches(location: str, grids: list[GeoBox]) -> bool:
    files = files_of(location)
    if names_raster(files[0].name):
        extent = source_grid(files[0].url)
        box = outline(extent, extent.crs)
        return any(box.intersects(outline(grid, extent.crs)) for grid in grids)
    return any(len(_polygons(*files).near(grid)) for grid in grids)


@lru_cache(maxsize=1)  # every tile of every map asks for the same ones
def _polygons(file: File, *companions: File) -> Polygons:
    table = read_polygons(file.url)
    return Polygons(table.geometry.to_numpy(), table.crs)


def _on_raster(url: str, grid: GeoBox) -> np.ndarray:
    return np.nan_to_num(nearest_onto(url, grid)) != 0


def _in_polygons(shapes: np.ndarray, window: Window) -> np.ndarray:
    rows, columns = np.ogrid[window]
    inside = np.zeros((rows.size, columns.size), bool)
    top, left = window[0].start, window[1].start
    shapely.prepare(shapes)
    for shape, bounds in zip(shapes, shapely.bounds(shapes) - (left, top, left, top), strict=True):
        down, across = cells_under(bounds, inside.shape)
        inside[down, across] |= shapely.intersects_xy(
            shape, columns[:, across] + 0.5, rows[down] + 0.5
        )
    return inside

"""A small picture of a whole map, read from the overviews of its COGs."""

import math
from collections.abc import Sequence

import numpy as np
from odc.geo.geobox import GeoBox
from rasterio.enums import Resampling
from rasterio.warp import reproject

from canopyscale.core.files import overlapped
from canopyscale.core.rasters import open_raster, raster_grid
from canopyscale.core.tasks import parallel_map
from canopyscale.core.warp import source_grid
from canopyscale.mapping.mosaic import mosaic_grid


def read_overview(
    urls: Sequence[str], band: int | str = 1, size: int = 1000
) -> tuple[np.ndarray, GeoBox]:
    """One band of all tiles in the middle tile's CRS, at most `size` cells across, and its grid.

    `band` is a number or a name. It is NaN in tiles that lack it.
    """
    grids = overlapped(source_grid, urls, urls[0])
    whole = mosaic_grid(grids, str(grids[len(grids) // 2].crs))
    factor = math.ceil(max(whole.shape) / size)
    grid = whole.zoom_out(factor)
    picture = np.full(grid.shape.yx, np.nan, np.float32)
    for values, source in filter(None, parallel_map(_read_reduced, urls, band, factor)):
        reproject(
            values,
            picture,
            src_transform=source.affine,
            src_crs=str(source.crs),
            src_nodata=np.nan,
            dst_transform=grid.affine,
            dst_crs=str(grid.crs),
            dst_nodata=np.nan,
            init_dest_nodata=False,
        )
    return picture, grid


def _read_reduced(url: str, band: int | str, factor: int) -> tuple[np.ndarray, GeoBox] | None:
    with open_raster(url) as file:
        numbers = dict(zip((*file.descriptions, *file.indexes), 2 * file.indexes, strict=True))
        if band not in numbers:
            return None
        shape = tuple(math.ceil(length / factor) for length in file.shape)
        # A mean has a value wherever any pixel does, so no gap opens between tiles.
        values = file.read(numbers[band], out_shape=shape, resampling=Resampling.average)
        return values, raster_grid(file).zoom_to(shape)

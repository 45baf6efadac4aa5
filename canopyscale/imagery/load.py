"""Imagery as a lazy, labelled Dataset."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import shapely
import xarray as xr
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import find_files
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.grid import LON_LAT, cell_size, grid_coordinates, grid_of
from canopyscale.core.rasters import open_raster, raster_grid
from canopyscale.core.tiles import reproject_shape
from canopyscale.imagery.archive import Archive, open_archives
from canopyscale.imagery.area import AreaSettings, read_outline
from canopyscale.imagery.cubes import Layout, days_on, times_of
from canopyscale.imagery.products import FILL
from canopyscale.imagery.reading import Day, Reader
from canopyscale.imagery.scenes import footprint_of
from canopyscale.imagery.settings import ImagerySettings
from canopyscale.imagery.tiling import (
    TOUCHED,
    crop_to_area,
    lattice_size,
    lay_tiles,
    no_scene,
    on_lattice,
    own_grid,
)

_VALUES_PER_COLUMN = 2**25


def load_imagery(
    source: Any,
    resolution: float | None = None,
    like: Any = None,
    bands: Sequence[str] | None = None,
    scale: float | None = None,
    *,
    tile: str | None = None,
    aoi: Any = None,
    **settings: Any,
) -> xr.Dataset:
    """Open imagery as masked reflectance on one grid, without reading its pixels yet.

    The values are those of a study's cubes: reflectance in 0-1, in steps of 0.0001, with NaN
    where there is no clear observation.

    Parameters
    ----------
    source
        A folder, glob, file or list of them: HLS granules, Landsat Collection 2 scenes or
        bundles, plain GeoTIFFs or STAC items. Or a Zarr cube, or a STAC API.
    resolution
        The cell size in metres, a multiple of the imagery's own. Pixels are averaged.
    like
        A raster file, labelled array or `GeoBox` whose grid to use.
    bands
        For plain GeoTIFFs, the names of each file's bands. Otherwise, the bands to keep.
    scale
        What turns the numbers of plain GeoTIFFs or a Zarr cube into reflectance.
    tile
        The HLS tile to use, such as "19LBJ".
    aoi
        The area to crop to: a vector file, a GeoDataFrame, or a geometry or bounds in degrees.
        Imagery that spans several HLS tiles needs `like`, `tile` or `aoi`.
    **settings
        Any other key of a study's imagery table, such as `mask`, `nbar`, `start` and `end`.
        `mask_from` is the source whose mask to borrow.

    Returns
    -------
    xarray.Dataset
        One float32 variable (time, y, x) per band, backed by Dask.
    """
    tables = _tables(source, bands=bands, scale=scale, **settings)
    area = AreaSettings.checked({"tiles": tile or (), "resolution": resolution})
    outline = None if aoi is None else read_outline(aoi)
    grid = None if like is None else _grid_like(like, area, outline)
    within = outline if grid is None else footprint_of(grid)
    archive = open_archives(tables, area, None, within=within)["imagery"]
    name = None
    if grid is None:
        name, grid = _choose_grid(archive, area, outline)
    if not (days := archive.days(grid, name)):
        raise no_scene(archive)
    return _dataset(archive, days, grid)


def _tables(source: Any, mask_from: Any = None, **settings: Any) -> dict[str, ImagerySettings]:
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    table = ImagerySettings.checked(dict(source=sources, **settings))
    if mask_from is None:
        return {"imagery": table}
    lender = ImagerySettings.checked({"source": mask_from, "start": table.start, "end": table.end})
    return {
        "imagery": table.model_copy(update={"mask_from": "lender"}),
        "lender": lender.model_copy(
            update={"mask": None if table.mask == ("none",) else table.mask}
        ),
    }


def _grid_like(like: Any, area: AreaSettings, outline: shapely.Geometry | None) -> GeoBox:
    if isinstance(like, xr.Dataset | xr.DataArray):
        like = grid_of(like)
    elif not isinstance(like, GeoBox):
        with open_raster(find_files(like)[0].url) as raster:
            like = raster_grid(raster)
    if area.tiles or outline is not None or area.resolution not in (None, cell_size(like)):
        raise CanopyscaleError("`like` sets the whole grid. Remove `tile`, `aoi` and `resolution`.")
    return like


def _choose_grid(
    archive: Archive, area: AreaSettings, outline: shapely.Geometry | None
) -> tuple[str | None, GeoBox]:
    """The grid, and the name of its HLS tile if it lies in one."""
    if not area.tiles and (own := own_grid([archive], area.resolution)) is not None:
        own = own if outline is None else crop_to_area(own, outline)
        if own is None:
            raise no_scene(archive)
        return None, own
    grids, _ = lay_tiles([archive], outline, area.tiles, area.resolution)
    if len(grids) == 1:
        return grids.popitem()
    if outline is None:
        raise CanopyscaleError(
            f"{archive.source} spans {len(grids)} HLS tiles ({', '.join(list(grids)[:12])}). "
            "Choose the grid with `tile`, `aoi` or `like`."
        )
    crs = f"EPSG:{32601 + int((outline.centroid.x + 180) // 6)}"
    size = lattice_size([archive], area.resolution)
    return None, on_lattice(reproject_shape(outline, LON_LAT, crs).bounds, crs, size, TOUCHED)


def _dataset(archive: Archive, days: list[Day], grid: GeoBox) -> xr.Dataset:
    reader, steps = archive.reader(grid), archive.recipe.steps
    layout = Layout.of(archive, len(days), reader.factor)
    # Blocks are as wide as leaves room to gather one through all dates, as percentiles must.
    widest = int((_VALUES_PER_COLUMN / len(days)) ** 0.5) // layout.chunk * layout.chunk
    side = min(layout.block, max(layout.chunk, widest))
    chunks = da.core.normalize_chunks(
        (-1, layout.slab, side, side), (len(steps), len(days), *grid.shape)
    )
    token = fingerprint(archive.source, grid, reader, [day.identity for day in days], chunks)
    stored = da.map_blocks(
        _Blocks(reader, days, grid).read,
        chunks=chunks,
        meta=np.empty((0, 0, 0, 0), np.int16),
        name=f"read-imagery-{token}",
    )
    variables = {
        role: (
            ("time", "y", "x"),
            layer.map_blocks(partial(_decode, step=step), dtype=np.float32, token=role),
        )
        for layer, (role, step) in zip(stored, steps.items(), strict=True)
    }
    dataset = xr.Dataset(
        variables,
        {"time": times_of(days), **grid_coordinates(grid)},
        {"product": archive.product, "canopyscale_level": archive.level},
    )
    for variable in dataset.data_vars.values():
        variable.encoding["grid_mapping"] = "spatial_ref"
    return dataset


@dataclass(frozen=True)
class _Blocks:
    reader: Reader
    days: list[Day]
    grid: GeoBox

    def read(self, block_info: Any = None) -> np.ndarray:
        _, dates, rows, columns = (slice(*span) for span in block_info[None]["array-location"])
        grid = self.grid[rows, columns]
        return self.reader.read(days_on(self.days[dates], grid), grid)[0]


def _decode(stored: np.ndarray, step: float) -> np.ndarray:
    values = np.divide(stored, np.float32(1 / step), dtype=np.float32)
    np.putmask(values, stored == FILL, np.nan)
    return values

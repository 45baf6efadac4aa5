"""Canopy height on a grid, from point clouds."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from numbers import Real

import numpy as np
import pandas as pd
import pyproj
import rasterio
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.files import Source, find_files
from canopyscale.core.folder import Folder
from canopyscale.core.grid import LON_LAT, grid_coordinates, grid_of, transform_points
from canopyscale.core.rasters import open_raster, raster_grid
from canopyscale.core.tasks import parallel_map
from canopyscale.reference.lidar.cells import MEASUREMENT
from canopyscale.reference.lidar.footprint import lakes
from canopyscale.reference.lidar.jobs import Job, bounds_in, common_frame, plan_jobs, run_job
from canopyscale.reference.lidar.survey import LIDAR_SUFFIXES, Survey, open_survey
from canopyscale.reference.lidar.terrain import GROUND_CHOICES

Like = str | os.PathLike[str] | xr.DataArray | xr.Dataset | GeoBox

_PART = 30  # metres: larger cells are the mean of parts of about this size
_FINEST = 0.5
_MOST_CELLS = 400_000_000
_EMPTY = {"height": np.float32("nan"), "count": np.int32(0), "coverage": np.float32(0)}


def canopy_height(
    files: Source,
    resolution: float = 30,
    like: Like | None = None,
    ground: str = "auto",
    crs: object = None,
    percentile: float = 95,
) -> xr.Dataset:
    """A percentile of the first returns' heights above the terrain, in each cell of a grid.

    Parameters
    ----------
    files
        LAS, LAZ or COPC files: a path, URL, folder or glob, or a list of those.
    resolution
        The cell size in metres. Cells align to its multiples in the files' CRS. A cell of 60 m or
        more is the mean of its parts: at 90 m, of nine 30 m cells.
    like
        A raster (path, DataArray, Dataset or GeoBox) whose grid to use instead, in any CRS.
    ground
        "provided" uses the files' ground class, "classify" ignores it and finds the ground, and
        "auto" uses it wherever there is one. Normalised clouds are recognised in each case.
    crs
        The files' CRS, in place of what they declare.
    percentile
        From 0 to 100.

    Returns
    -------
    xarray.Dataset
        `height` in metres (NaN without returns), `count` of first returns, and `coverage`, the
        share of the cell inside the flown footprint. No cell is dropped.

    Examples
    --------
    >>> heights = canopy_height("lidar/*.laz", resolution=90)  # doctest: +SKIP
    >>> interior = heights.height.where(heights.coverage > 0.99)  # doctest: +SKIP
    """
    survey = open_survey(find_files(files, LIDAR_SUFFIXES), crs)
    grid = _own_grid(survey, resolution) if like is None else _grid_like(like)
    if grid.width * grid.height > _MOST_CELLS:
        raise CanopyscaleError(
            f"The raster would have {grid.height:,} x {grid.width:,} cells, and the limit is "
            f"{_MOST_CELLS:,}. Pass fewer files at a time, or use larger cells."
        )
    tables = parallel_map(
        run_job, jobs_for(survey, {"": grid}, ground, percentile), ground, percentile
    )
    cells = _whole_cells(_joined(tables), grid)
    if cells.empty:
        raise CanopyscaleError(
            f"No usable point of {survey.clouds[0].file.name} or the other files lies on the "
            "grid. Check `like` and `crs`, and that not all points are noise or withheld."
        )
    rows, columns = cells["row"].to_numpy(), cells["column"].to_numpy()
    if like is None:  # headers may claim more than the points fill
        grid = grid[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        rows, columns = rows - rows.min(), columns - columns.min()
    heights = xr.Dataset(coords=grid_coordinates(grid))
    for name, empty in _EMPTY.items():
        values = np.full(grid.shape.yx, empty)
        values[rows, columns] = cells[name]
        heights[name] = xr.Variable(("y", "x"), values, encoding={"grid_mapping": "spatial_ref"})
    heights["height"].attrs.update(units="m", percentile=percentile)
    return heights


def write_heights(heights: xr.Dataset, url: str | os.PathLike[str]) -> None:
    """Store the result of `canopy_height` as a COG with the bands height, count and coverage."""
    grid, (folder, name) = grid_of(heights), os.path.split(os.fspath(url))
    profile = {"count": len(_EMPTY), "dtype": "float32", "nodata": np.nan, "compress": "deflate"}
    place = {"crs": str(grid.crs), "transform": grid.affine, "resampling": "average"}
    with tempfile.TemporaryDirectory() as scratch:
        draft = os.path.join(scratch, "heights.tif")
        with rasterio.open(draft, "w", "COG", grid.width, grid.height, **profile, **place) as tiff:
            for band, variable in enumerate(_EMPTY, start=1):
                tiff.write(heights[variable].to_numpy().astype("float32"), band)
                tiff.set_band_description(band, variable)
        Folder(folder or ".").upload(draft, name)


def heights_on_grids(
    survey: Survey, grids: Mapping[str, GeoBox], ground: str = "auto", percentile: float = 95
) -> pd.DataFrame:
    """The cells of several named grids that hold returns, as reference data.

    Columns are `tile`, `row`, `column`, those of `canopy_height`, and the transect as `group`.
    A large cell's height is NaN when one of its parts was flown but gave no return, as over water:
    the mean of the other parts would not describe it.
    """
    jobs = jobs_for(survey, grids, ground, percentile)
    return reference_table(parallel_map(run_job, jobs, ground, percentile), grids)


def jobs_for(
    survey: Survey, grids: Mapping[str, GeoBox], ground: str, percentile: float
) -> list[Job]:
    """Check the options, and plan the jobs that measure the parts of the grids' cells."""
    if ground not in GROUND_CHOICES:
        raise CanopyscaleError(
            f"ground = {ground!r} is unknown. {suggest(str(ground), GROUND_CHOICES)}"
        )
    if not (isinstance(percentile, Real) and 0 <= float(percentile) <= 100):
        raise CanopyscaleError(f"percentile = {percentile!r} must be a number from 0 to 100.")
    return plan_jobs(survey, {name: _grid_of_parts(grid) for name, grid in grids.items()})


def reference_table(tables: Iterable[pd.DataFrame], grids: Mapping[str, GeoBox]) -> pd.DataFrame:
    """Turn the results of all jobs into what `heights_on_grids` returns."""
    parts = _joined(tables)
    by_tile = [
        _whole_cells(each, grids[name]).assign(tile=name) for name, each in parts.groupby("tile")
    ]
    cells = pd.concat(by_tile or [parts.assign(is_void=False)], ignore_index=True)
    cells = cells[cells["count"] > 0].reset_index(drop=True)
    cells["height"] = cells["height"].mask(cells["is_void"])
    cells["group"] = cells["transect"].astype(str)
    return cells[["tile", "row", "column", *_EMPTY, "group"]]


def _joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    nothing = pd.DataFrame(np.empty(0, MEASUREMENT)).assign(tile="")
    return pd.concat([table for table in tables if len(table)] or [nothing], ignore_index=True)


def _whole_cells(parts: pd.DataFrame, grid: GeoBox) -> pd.DataFrame:
    """Combine the parts of each cell of one grid."""
    width, height = _cell_metres(grid)
    across, down = _parts_along(width), _parts_along(height)
    if len(parts):
        parts = _with_lakes(parts, width / across * height / down)
    parts = parts.assign(
        row=parts["row"] // down,
        column=parts["column"] // across,
        height=parts["height"].astype(float),  # so that the mean does not depend on the order
        coverage=parts["coverage"].astype(float) / (across * down),
        transect=pd.Categorical(parts["transect"], ordered=True),
        is_void=(parts["count"] == 0) & (parts["coverage"] > 0.5),
    )
    how = {"height": "mean", "count": "sum", "coverage": "sum", "transect": "min", "is_void": "max"}
    cells = parts.groupby(["row", "column"], as_index=False).agg(how)
    return cells.astype({name: empty.dtype for name, empty in _EMPTY.items()})


def _with_lakes(parts: pd.DataFrame, cell_area: float) -> pd.DataFrame:
    """Count as covered the holes that were too large for one block to see all around."""
    places = parts[["row", "column"]].to_numpy()
    corner = places.min(axis=0)
    rows, columns = (places - corner).T
    gaps = np.ones((rows.max() + 1, columns.max() + 1), dtype=bool)
    gaps[rows, columns] = parts["coverage"] < 1
    is_lake = lakes(gaps, cell_area)
    parts = parts.assign(coverage=parts["coverage"].mask(is_lake[rows, columns], 1))
    is_lake[rows, columns] = False
    unseen = pd.DataFrame(np.argwhere(is_lake) + corner, columns=["row", "column"], dtype="int32")
    return _joined([parts, unseen.assign(count=0, coverage=1.0)])


def _grid_of_parts(grid: GeoBox) -> GeoBox:
    width, height = _cell_metres(grid)
    if not min(width, height) >= 0.99 * _FINEST:
        raise CanopyscaleError(f"Cells of {width:.3g} m are too small. Use {_FINEST} m or more.")
    across, down = _parts_along(width), _parts_along(height)
    affine = grid.affine @ Affine.scale(1 / across, 1 / down)
    return GeoBox((grid.height * down, grid.width * across), affine, grid.crs)


def _parts_along(metres: float) -> int:
    return max(1, int(metres / _PART + 0.01))


def _cell_metres(grid: GeoBox) -> tuple[float, float]:
    """The width and the height of a cell; for a grid in degrees, of the one at its centre."""
    crs, (a, b, _, d, e, _) = pyproj.CRS(grid.crs), grid.affine[:6]
    if crs.is_projected:
        unit = crs.axis_info[0].unit_conversion_factor
        return np.hypot(a, d) * unit, np.hypot(b, e) * unit
    columns, rows = grid.width // 2 + np.array([0, 1, 0]), grid.height // 2 + np.array([0, 0, 1])
    x, y = grid.affine @ (columns, rows)
    lon, lat = transform_points(x, y, grid.crs, LON_LAT)
    width, height = pyproj.Geod(ellps="WGS84").inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2]
    return width, height


def _own_grid(survey: Survey, resolution: float) -> GeoBox:
    if not (isinstance(resolution, Real) and _FINEST <= float(resolution) <= 10_000):
        raise CanopyscaleError(f"resolution = {resolution!r} must be {_FINEST} to 10,000 metres.")
    frame = common_frame(list(survey.clouds))
    bounds = np.array([bounds_in(frame, cloud) for cloud in survey.clouds])
    left, bottom = np.floor(bounds[:, :2].min(axis=0) / resolution).astype(int) - 1
    right, top = np.floor(bounds[:, 2:].max(axis=0) / resolution).astype(int) + 2
    size = resolution / (frame.xy_unit or 1)
    affine = Affine(size, 0, left * size, 0, -size, top * size)
    return GeoBox((int(top - bottom), int(right - left)), affine, frame.crs)


def _grid_like(like: Like) -> GeoBox:
    if isinstance(like, xr.DataArray | xr.Dataset):
        return grid_of(like)
    if isinstance(like, str | os.PathLike):
        with open_raster(os.fspath(like)) as raster:
            return raster_grid(raster)
    if isinstance(like, GeoBox) and like.crs:
        return like
    raise CanopyscaleError(
        f"`like` is a {type(like).__name__} without a CRS. Pass a raster's path, a DataArray, a "
        "Dataset or a GeoBox that has one."
    )

"""One band of a raster, from whatever form the user has it in, and its division into blocks."""

import os
import uuid
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import redact
from canopyscale.spatial.points import as_count, as_floats

Surface = np.ndarray | da.Array  # 2-D float64; a cell is missing unless it is finite

BLOCK_SIZE = 1024


def as_surface(raster: Any, band: int = 1) -> tuple[Surface, xr.DataArray | None]:
    """The raster's values, still lazy if they were, and its labelled form if it has one."""
    if isinstance(raster, str | os.PathLike):
        raster = _open_band(os.fspath(raster), band)
    if isinstance(raster, xr.Dataset):
        raise CanopyscaleError(
            f"The raster is a Dataset. Pass one of its variables: {', '.join(map(str, raster))}."
        )
    labelled = raster if isinstance(raster, xr.DataArray) else None
    data = raster if labelled is None else labelled.data
    data = data if isinstance(data, da.Array) else np.asanyarray(data)
    while data.ndim > 2 and 1 in data.shape:
        data = data.squeeze(data.shape.index(1))
    if data.ndim != 2 or not data.size > 0:
        raise CanopyscaleError(
            f"The raster has shape {data.shape}. Pass rows and columns of one band and one date."
        )
    attributes = {} if labelled is None else labelled.attrs
    nodata = [
        attributes[key] for key in ("_FillValue", "nodata") if attributes.get(key) is not None
    ]
    if isinstance(data, da.Array):
        return data.map_blocks(_with_gaps, nodata, meta=np.empty((0, 0))), labelled
    return _with_gaps(data, nodata), labelled


def block_sizes(shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Chunks of nearly equal size. They follow from the shape alone, and so do rounding errors."""
    cuts = (np.linspace(0, size, -(-size // BLOCK_SIZE) + 1).astype(int) for size in shape)
    return tuple(tuple(np.diff(each).tolist()) for each in cuts)


def windows(surface: Surface, halo: int) -> list[tuple[Any, list[tuple[int, int]]]]:
    """Each block with as much of its halo as exists, and the widths that are missing around it.

    The blocks of a lazy surface are `dask.delayed`.
    """
    sizes = block_sizes(surface.shape)
    rows, columns = (_extents(each, halo) for each in sizes)
    if isinstance(surface, da.Array):
        depth = {axis: halo if len(each) > 1 else 0 for axis, each in enumerate(sizes)}
        blocks = da.overlap.overlap(surface.rechunk(sizes), depth, "none").to_delayed().ravel()
    else:
        blocks = [surface[row, column] for row, _ in rows for column, _ in columns]
    missing = [[vertical, horizontal] for _, vertical in rows for _, horizontal in columns]
    return list(zip(blocks, missing, strict=True))


def _extents(sizes: tuple[int, ...], halo: int) -> list[tuple[slice, tuple[int, int]]]:
    cuts = np.cumsum([0, *sizes]).tolist()
    return [
        (slice(max(start - halo, 0), stop + halo), (halo * (start == 0), halo * (stop == cuts[-1])))
        for start, stop in pairwise(cuts)
    ]


def _with_gaps(block: np.ndarray, nodata: list[float]) -> np.ndarray:
    values = as_floats(block, "raster")
    for code in nodata:
        # A float32 band holds its nodata value rounded to float32.
        stored = block.dtype.type(code) if block.dtype.kind == "f" else code
        values = np.where(values == stored, np.nan, values)
    return values


def _open_band(url: str, band: int) -> xr.DataArray:
    from odc.geo.geobox import GeoBox
    from odc.geo.xr import xr_coords

    from canopyscale.core.rasters import open_raster

    url = os.path.abspath(url) if os.path.exists(url) else url  # workers have their own directory
    with open_raster(url) as raster:
        as_count(band, f"band of {redact(url)}", 1, raster.count)
        grid = GeoBox(raster.shape, raster.transform, raster.crs)
    chunks = block_sizes(tuple(grid.shape))
    name = f"read-{uuid.uuid4().hex}"  # the file may have changed since it was last read
    data = da.map_blocks(_read_block, url, band, name=name, chunks=chunks, meta=np.empty((0, 0)))
    return xr.DataArray(data, xr_coords(grid, dims=("y", "x")), ("y", "x"))


def _read_block(url: str, band: int, block_info: Any = None) -> np.ndarray:
    from canopyscale.core.rasters import open_raster

    with open_raster(url) as raster:
        block = raster.read(band, window=tuple(block_info[None]["array-location"]), masked=True)
    return as_floats(block, "raster")

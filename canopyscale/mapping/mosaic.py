"""One COG of a whole map, in any CRS.

Each of its cells takes the value under its centre in the tile that owns that point. Nothing is
blended, so a cell's prediction, interval and applicability stay together.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale.core import progress
from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder
from canopyscale.core.grid import (
    cell_centres,
    cell_size,
    cells_at,
    centres_at,
    transform_points,
    windows,
)
from canopyscale.core.tasks import stream
from canopyscale.core.tiles import outline
from canopyscale.core.units import Unit
from canopyscale.mapping.cog import BLOCK, publish, published_paths
from canopyscale.mapping.layers import PredictedMap, PredictedTile
from canopyscale.mapping.polygons import metres_per_unit
from canopyscale.mapping.settings import MapSettings

_VERSION = 1
_LATTICE = 16
_MOST_CELLS = 10**11  # two South Americas at 30 m, with the ocean around them


def mosaic_unit(output: Folder, predicted: PredictedMap, settings: MapSettings) -> Unit:
    """`<folder>/mosaic.tif` and its STAC item, in the CRS that `settings.mosaic` names."""
    name = f"{predicted.folder}/mosaic"
    digest = fingerprint(_VERSION, predicted.fingerprints, settings.mosaic)

    def finish(_: list[Any]) -> None:
        grid = mosaic_grid([tile.grid for tile, _ in predicted.predictions], str(settings.mosaic))
        tiles = predicted.open(output)
        provenance = tiles[0].provenance | {"fingerprint": digest}
        tasks = list(_tasks(grid, tiles))
        progress.report(planned=len(tasks))
        publish(output, name, grid, tiles[0].bands, stream(tasks, tiles), provenance)

    return Unit(name, digest, published_paths(name), finish=finish)


def mosaic_grid(grids: Sequence[GeoBox], crs: str) -> GeoBox:
    """A grid around the others, with cells of their size; on their lattice if it has their CRS."""
    corners = shapely.get_coordinates([outline(grid, crs) for grid in grids])
    if not np.isfinite(corners).all():
        raise CanopyscaleError(f"map.mosaic: {crs} does not reach the area. Choose another CRS.")
    native = next((grid for grid in grids if grid.crs == crs), None)
    size = cell_size(native) if native else cell_size(grids[0]) / metres_per_unit(pyproj.CRS(crs))
    origin = np.array([native.affine.c, native.affine.f] if native else [0.0, 0.0])
    cells = np.round((corners - origin) / size, 6)
    (left, bottom), (right, top) = np.floor(cells.min(axis=0)), np.ceil(cells.max(axis=0))
    shape = int(top - bottom), int(right - left)
    if math.prod(shape) > _MOST_CELLS:
        raise CanopyscaleError(
            f"map.mosaic: in {crs} the mosaic would have {shape[0]:,} by {shape[1]:,} cells, above "
            f"the limit of {_MOST_CELLS:,}. Choose a CRS made for the area, or use the tiles."
        )
    x, y = origin + size * np.array([left, top])
    return GeoBox(shape, Affine(size, 0, x, 0, -size, y), crs)


def _tasks(grid: GeoBox, tiles: Sequence[PredictedTile]) -> Iterator[tuple[Any, Any]]:
    index = shapely.STRtree([outline(each.tile.grid.pad(2), grid.crs) for each in tiles])
    for window in windows(grid.shape.yx, BLOCK):
        block = grid[window]
        near = sorted(index.query(shapely.box(*block.boundingbox), "intersects"))
        if near:
            yield window, partial(mosaic_block, block, near)


def mosaic_block(grid: GeoBox, near: Sequence[int], tiles: Sequence[PredictedTile]) -> np.ndarray:
    out = np.full((len(tiles[0].bands), *grid.shape), np.nan, np.float32)
    moved: dict[Any, Sequence[np.ndarray]] = {}
    for predicted in (tiles[number] for number in near):
        tile, crs = predicted.tile, predicted.tile.grid.crs
        if crs not in moved:
            moved[crs] = _centres_in(crs, grid)
        x, y = moved[crs]
        left, bottom, right, top = tile.grid.boundingbox
        here = (x >= left) & (x < right) & (y > bottom) & (y <= top)
        here[here] = tile.owns(x[here], y[here])
        if here.any():
            rows, columns = cells_at(tile.grid, x[here], y[here])
            rows, columns = rows.clip(0, tile.grid.height - 1), columns.clip(0, tile.grid.width - 1)
            window = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
            values = predicted.read(window, rim=True)
            cells = (rows - rows.min()) * values.shape[2] + columns - columns.min()
            for band, source in zip(out, values, strict=True):
                band[here] = source.take(cells)
    return out


def _centres_in(crs: Any, grid: GeoBox) -> Sequence[np.ndarray]:
    """The x and y of a grid's cells in another CRS.

    Projecting every cell would take most of the time, so a lattice is projected and the rest
    interpolated. At 30 m the error is about a centimetre.
    """
    if crs == grid.crs:
        return cell_centres(grid)
    lattice = np.mgrid[: grid.height + _LATTICE : _LATTICE, : grid.width + _LATTICE : _LATTICE]
    moved = np.array(transform_points(*centres_at(grid, *lattice), grid.crs, crs))
    moved[np.isinf(moved)] = np.nan
    for axis, length in enumerate(grid.shape, 1):
        before, part = np.divmod(np.arange(length), _LATTICE)
        share = (part / _LATTICE).reshape((-1, 1) if axis == 1 else -1)
        moved = moved.take(before, axis) + np.diff(moved, axis=axis).take(before, axis) * share
    return list(moved)

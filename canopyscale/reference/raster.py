"""Reference rasters, area-averaged onto a study's cells."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import File
from canopyscale.core.grid import LON_LAT, Window, cell_size, windows
from canopyscale.core.rasters import open_raster, raster_grid
from canopyscale.core.tasks import parallel_map
from canopyscale.core.tiles import Tile, outline, reproject_shape
from canopyscale.core.warp import Raster, average_onto
from canopyscale.reference.cells import Cells, at_owned_cells, contiguous_groups, covered_cells

_BLOCK = 512
_TRANSECT_GAP = 600.0  # metres


@dataclass(frozen=True)
class Sheet:
    """One raster of a reference: its outline in longitude and latitude, and its targets' bands.

    `coverage` is the band with the covered share of each pixel, as `canopyscale lidar` writes it.
    """

    name: str
    outline: shapely.Geometry
    bands: Mapping[str, tuple[Raster, int]]
    coverage: tuple[Raster, int] | None = None


def open_sheet(file: File, targets: Sequence[str], band: int | None = None) -> Sheet:
    """Match targets to bands: by `band`, else by the bands' names, else one to one."""
    with open_raster(file.url) as raster:
        grid, names = raster_grid(raster), [(name or "").lower() for name in raster.descriptions]
    if band is not None and len(targets) == 1 and band <= len(names):
        numbers = [band]
    elif band is None and all(target.lower() in names for target in targets):
        numbers = [names.index(target.lower()) + 1 for target in targets]
    elif band is None and len(names) == len(targets):
        numbers = list(range(1, len(names) + 1))
    else:
        listed = ", ".join(name or "unnamed" for name in names)
        raise CanopyscaleError(
            f"{file.url} has {len(names)} band(s) ({listed}), and it is not clear which holds "
            f"{', '.join(targets)}. Set reference.target to a band's name, or reference.band to "
            "its number."
        )
    coverage = (file.url, names.index("coverage") + 1) if "coverage" in names else None
    bands = {target: (file.url, number) for target, number in zip(targets, numbers, strict=True)}
    return Sheet(file.name, outline(grid, LON_LAT), bands, coverage)


def raster_cells(
    sheets: Sequence[Sheet], tiles: Sequence[Tile], min_coverage: float, *, by_file: bool = False
) -> Cells | None:
    """The cells that the rasters cover, grouped by contiguity or by file. None if they miss."""
    blocks = [block for tile in tiles for block in _blocks_under(sheets, tile)]
    pieces = [piece for piece in parallel_map(_average_block, blocks) if len(piece)]
    if not pieces:
        return None
    cells = covered_cells(pieces, min_coverage)
    if not by_file:
        gap = max(_TRANSECT_GAP, 4 * cell_size(tiles[0].grid))
        cells.table = cells.table.assign(group=contiguous_groups(cells.table, gap))
    return cells


def _blocks_under(sheets: Sequence[Sheet], tile: Tile) -> list[tuple[Tile, Window, list[Sheet]]]:
    near = outline(tile.grid, LON_LAT).buffer(0.01)
    sheets = [sheet for sheet in sheets if sheet.outline.intersects(near)]
    index = shapely.STRtree(
        [reproject_shape(sheet.outline & near, LON_LAT, tile.grid.crs) for sheet in sheets]
    )
    return [
        (tile, window, [sheets[number] for number in sorted(found)])
        for window in windows(tile.grid.shape.yx, _BLOCK)
        if len(found := index.query(shapely.box(*tile.grid[window].boundingbox), "intersects"))
    ]


def _average_block(block: tuple[Tile, Window, list[Sheet]]) -> pd.DataFrame:
    tile, window, sheets = block
    grid = tile.grid[window]
    values, coverage, fullest = _merge(sheets, grid)
    rows, columns = np.nonzero(coverage > 0)
    table = pd.DataFrame(
        {
            "row": rows + window[0].start,
            "column": columns + window[1].start,
            "coverage": coverage[rows, columns],
            "group": np.array([sheet.name for sheet in sheets], object)[fullest[rows, columns]],
            **{target: layer[rows, columns] for target, layer in values.items()},
        }
    )
    return at_owned_cells(tile, table)


def _merge(
    sheets: list[Sheet], grid: GeoBox
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Each target's mean over all sheets, the covered share, and the sheet that covers most."""
    totals = np.zeros((len(sheets[0].bands), *grid.shape))
    weights, shares = np.zeros_like(totals), np.zeros((len(sheets), *grid.shape), np.float32)
    for share, sheet in zip(shares, sheets, strict=True):
        share[:] = 1
        for total, weight, (raster, band) in zip(
            totals, weights, sheet.bands.values(), strict=True
        ):
            mean, covered = average_onto(raster, grid, band)
            total += np.nan_to_num(mean) * covered.astype(float)
            weight += covered
            np.minimum(share, covered, out=share)
        if sheet.coverage:
            flown, present = average_onto(sheet.coverage[0], grid, sheet.coverage[1])
            np.minimum(share, np.nan_to_num(flown) * present, out=share)
    # Sheets that only abut share a cell between them; overlapping ones may cover the same half.
    overlap = any(
        (a.outline & b.outline).area > 1e-4 * a.outline.area
        for a, b in itertools.combinations(sheets, 2)
    )
    means = totals / np.where(weights > 0, weights, np.nan)
    coverage = shares.max(axis=0) if overlap else shares.sum(axis=0)
    return dict(zip(sheets[0].bands, means, strict=True)), coverage, shares.argmax(axis=0)

"""Plots and GEDI shots, placed on a study's cells."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import shapely

from canopyscale.core.grid import cell_size, cells_at, centres_at, transform_points
from canopyscale.core.tiles import Tile, outline
from canopyscale.reference.cells import Cells, at_points

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


def place_plots(
    plots: "GeoDataFrame", tiles: Sequence[Tile], *, names_records: bool = True
) -> Cells | None:
    """A point takes the cell it lies in, a polygon every cell it touches. None if all miss."""
    plots = plots.reset_index(drop=True)
    anchors = plots.geometry.representative_point()
    lon_lat = anchors.to_crs(4326)
    index = shapely.STRtree(lon_lat.to_numpy())
    waiting, pieces = np.ones(len(plots), bool), []
    for tile in tiles:
        near = np.sort(index.query(outline(tile.grid, "EPSG:4326").buffer(1e-3)))
        near = near[waiting[near]]
        x, y = transform_points(
            anchors.x.iloc[near], anchors.y.iloc[near], plots.crs, tile.grid.crs
        )
        owned = tile.owns(x, y) & _in_grid(tile, *cells_at(tile.grid, x, y))
        if owned.any():
            waiting[near[owned]] = False
            placed = at_points(tile, x[owned], y[owned]).assign(sample=near[owned])
            shapes = plots.geometry.iloc[near[owned]].to_crs(str(tile.grid.crs)).to_numpy()
            pieces.append(_spread_polygons(placed, shapes, tile))
    if not pieces:
        return None
    table = pd.concat(pieces).sort_values("sample", kind="stable", ignore_index=True)
    attributes = plots.drop(columns=[plots.geometry.name, *table], errors="ignore")
    cells = Cells(table.join(pd.DataFrame(attributes), on="sample"), names_records=names_records)
    cells.dropped.update(plots.attrs.get("dropped", {}))
    cells.period = plots.attrs.get("period")
    cells.count_out(np.flatnonzero(waiting), "outside the imagery or the area")
    samples = table.drop_duplicates("sample")
    shared = samples.loc[samples["cell_id"].duplicated(keep=False), "sample"]
    cells.note(shared.to_numpy(), "Kept, although in a pixel shared with another")
    return cells


def _spread_polygons(placed: pd.DataFrame, shapes: np.ndarray, tile: Tile) -> pd.DataFrame:
    is_polygon = shapely.area(shapes) > 0
    if not is_polygon.any():
        return placed
    shares = [_shares(shape, tile) for shape in shapely.make_valid(shapes[is_polygon])]
    rows, columns, weights = map(np.concatenate, zip(*shares, strict=True))
    spread = placed.loc[placed.index[is_polygon].repeat([len(share[0]) for share in shares])]
    return pd.concat([placed[~is_polygon], spread.assign(row=rows, column=columns, weight=weights)])


def _shares(shape: shapely.Geometry, tile: Tile) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of the cells under a polygon, and its share of area in each."""
    left, bottom, right, top = shape.bounds
    ends = cells_at(tile.grid, np.array([left, right]), np.array([top, bottom]))
    spans = (np.arange(min(axis), max(axis) + 1) for axis in ends)
    rows, columns = (axis.ravel() for axis in np.meshgrid(*spans, indexing="ij"))
    x, y = centres_at(tile.grid, rows, columns)
    across, down = cell_size(tile.grid) / 2, abs(tile.grid.affine.e) / 2
    boxes = shapely.box(x - across, y - down, x + across, y + down)
    shares = shapely.area(shapely.intersection(boxes, shape)) / shape.area
    touched = (shares > 0) & _in_grid(tile, rows, columns)
    return rows[touched], columns[touched], shares[touched]


def _in_grid(tile: Tile, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return (rows >= 0) & (rows < tile.grid.height) & (columns >= 0) & (columns < tile.grid.width)

"""Tiles, and the rule that gives every place to exactly one of them."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from canopyscale.core.grid import LON_LAT, Window, cell_centres, transform_points


@dataclass(frozen=True)
class Tile:
    """One piece of a study's area.

    Attributes
    ----------
    grid
        The cells that its cubes and features hold. It reaches past the owned cells by a halo.
    footprint
        The whole tile before cropping, such as an HLS tile. Depth is measured from its edge.
    rivals
        The names and footprints of the study's other tiles that overlap this one.
    area
        The study's area in the grid's CRS, or None for everywhere.
    """

    name: str
    grid: GeoBox
    footprint: GeoBox
    rivals: tuple[tuple[str, GeoBox], ...] = ()
    area: shapely.Geometry | None = None

    def owns(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Which points, in the grid's CRS, lie in the area and deeper here than in any rival."""
        depth = _depth(self.footprint, x, y)
        owned = depth >= 0
        for name, rival in self.rivals:
            near = owned & _near(rival, self.grid, x, y)
            there = _depth(rival, *transform_points(x[near], y[near], self.grid.crs, rival.crs))
            owned[near] = depth[near] >= there if self.name < name else depth[near] > there
        if self.area is not None:
            area = copy.copy(self.area)  # threads must not share a prepared geometry
            shapely.prepare(area)
            owned[owned] = shapely.intersects_xy(area, x[owned], y[owned])
        return owned

    def owned(self, window: Window) -> np.ndarray:
        """Which cells of a window of the grid this tile owns, judged at their centres."""
        return self.owns(*cell_centres(self.grid[window]))


def make_tiles(
    grids: Mapping[str, GeoBox],
    footprints: Mapping[str, GeoBox],
    area: shapely.Geometry | None = None,
) -> list[Tile]:
    """Tiles that know their rivals, sorted by name. `area` is in longitude and latitude."""
    names = sorted(grids)
    outlines = [outline(footprints[name], LON_LAT).buffer(1e-3) for name in names]
    index = shapely.STRtree(outlines)
    tiles = []
    for name, shape in zip(names, outlines, strict=True):
        overlapping = (names[found] for found in sorted(index.query(shape, "intersects")))
        rivals = tuple((other, footprints[other]) for other in overlapping if other != name)
        here = None if area is None else reproject_shape(area & shape, LON_LAT, grids[name].crs)
        tiles.append(Tile(name, grids[name], footprints[name], rivals, here))
    return tiles


def outline(grid: GeoBox, crs: object) -> shapely.Geometry:
    """The outer edge of a grid in any CRS."""
    return reproject_shape(shapely.box(*grid.boundingbox), grid.crs, crs)


def reproject_shape(shape: shapely.Geometry, source: object, target: object) -> shapely.Geometry:
    """A geometry in another CRS, with points added so that long edges can bend."""
    if shape.is_empty or str(source) == str(target):
        return shape
    dense = shapely.segmentize(shape, shape.length / 128) if shape.length else shape
    return shapely.transform(
        dense, lambda xy: np.column_stack(transform_points(xy[:, 0], xy[:, 1], source, target))
    )


def _depth(footprint: GeoBox, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    left, bottom, right, top = footprint.boundingbox
    return np.minimum(np.minimum(x - left, right - x), np.minimum(y - bottom, top - y))


def _near(rival: GeoBox, grid: GeoBox, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which points a rival could hold, so that only those need transforming."""
    left, bottom, right, top = outline(rival, grid.crs).bounds
    return (x >= left) & (x <= right) & (y >= bottom) & (y <= top)

"""Polygons, indexed by place and put on grids."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from canopyscale.core.grid import Window, transform_points
from canopyscale.core.tiles import outline

# A straight edge bends in another CRS, but by only centimetres over this length.
_LONGEST_EDGE_METRES = 1000.0
_METRES_PER_DEGREE = 111_320.0


class Polygons:
    """Valid polygons in one CRS, indexed by place."""

    def __init__(self, shapes: Sequence[shapely.Geometry] | np.ndarray, crs: Any) -> None:
        self.shapes, self.crs = np.asarray(shapes, dtype=object), crs
        self._index = shapely.STRtree(self.shapes)

    def near(self, grid: GeoBox) -> np.ndarray:
        """The numbers of those whose bounds reach the grid's."""
        return np.sort(self._index.query(shapely.box(*self._bounds_of(grid))))

    def in_cells(self, grid: GeoBox) -> tuple[np.ndarray, np.ndarray]:
        """Those near a grid: their numbers, and their shapes there in (column, row) coordinates."""
        numbers = self.near(grid)
        shapes = self.shapes[numbers]
        # Clipped first, since the far parts of a large polygon have no place in the grid's CRS.
        box = shapely.box(*self._bounds_of(grid))
        crossing = ~shapely.contains(box, shapely.envelope(shapes))
        shapes[crossing] = shapely.intersection(shapes[crossing], box)
        has_area = shapely.area(shapes) > 0
        corner, size = (grid.affine.c, grid.affine.f), (grid.affine.a, grid.affine.e)
        projected = self.projected(shapes[has_area], grid.crs)
        return numbers[has_area], shapely.transform(projected, lambda xy: (xy - corner) / size)

    def projected(self, shapes: np.ndarray, crs: Any) -> np.ndarray:
        """Shapes that are in these polygons' CRS, in another."""
        dense = shapely.segmentize(shapes, _LONGEST_EDGE_METRES / metres_per_unit(self.crs))
        return shapely.transform(
            dense, lambda x, y: transform_points(x, y, self.crs, crs), interleaved=False
        )

    def _bounds_of(self, grid: GeoBox) -> tuple[float, ...]:
        return outline(grid.pad(2), self.crs).bounds


def metres_per_unit(crs: Any) -> float:
    """The length of one unit of a pyproj CRS; for degrees, along a meridian."""
    return _METRES_PER_DEGREE if crs.is_geographic else crs.axis_info[0].unit_conversion_factor


def cells_under(bounds: Sequence[float], shape: tuple[int, ...]) -> Window:
    """The cells of an array that bounds in (column, row) coordinates reach."""
    left, top, right, bottom = bounds
    return (
        slice(max(0, math.floor(top)), max(0, min(shape[0], math.ceil(bottom)))),
        slice(max(0, math.floor(left)), max(0, min(shape[1], math.ceil(right)))),
    )

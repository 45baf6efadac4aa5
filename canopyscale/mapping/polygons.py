"""Users' polygons: read, repaired, and put on grids."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import File, find_files, is_local, redact, with_sidecars
from canopyscale.core.grid import Window, transform_points
from canopyscale.core.tiles import outline

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

# A straight edge bends in another CRS, but by only centimetres over this length.
_LONGEST_EDGE_METRES = 1000.0
_METRES_PER_DEGREE = 111_320.0


def files_of(location: str) -> list[File]:
    """The one file at a location, and after it the rest of its shapefile."""
    files = find_files(location)
    if len(files) > 1:
        raise CanopyscaleError(f"{redact(location)} matches {len(files)} files. Name just one.")
    return with_sidecars(files)


def read_polygons(location: str) -> "GeoDataFrame":
    """The rows of a vector file with valid polygons; one that has no area is left empty."""
    from canopyscale.reference.tables import read_table

    file = files_of(location)[0]
    table = read_table(file, _polygon_layer(file))
    shapes = np.array(table.geometry if hasattr(table, "crs") else [], dtype=object)
    if not (shapely.get_dimensions(shapes) == 2).any():
        raise CanopyscaleError(
            f"{redact(location)} holds no polygons. Give a GeoPackage or shapefile of areas."
        )
    if table.crs is None:
        raise CanopyscaleError(f"{redact(location)} has no CRS. Assign the right one in a GIS.")
    shapes = shapely.force_2d(shapes)
    invalid = ~shapely.is_valid(shapes)
    shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    for row in np.flatnonzero(~np.isin(shapely.get_type_id(shapes), (3, 6))):  # no (multi)polygon
        parts = shapely.get_parts(shapes[row])
        shapes[row] = shapely.union_all([shapely.Polygon(), *parts[shapely.area(parts) > 0]])
    table.geometry.array[:] = shapes
    return table


def _polygon_layer(file: File) -> str | None:
    """Which layer to read: a GeoPackage often keeps plots or roads beside the stands."""
    import pyogrio

    if not is_local(file.url) or not file.name.lower().endswith(".gpkg"):
        return None
    try:
        layers = [name for name, kind in pyogrio.list_layers(file.url) if "Polygon" in str(kind)]
    except pyogrio.errors.DataSourceError:
        return None  # reading it will say what is wrong
    if len(layers) > 1:
        raise CanopyscaleError(
            f"{file.name} has several layers of polygons: {', '.join(layers)}. Save the one to use "
            "as a file of its own."
        )
    return next(iter(layers), None)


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

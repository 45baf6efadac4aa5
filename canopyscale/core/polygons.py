"""Reading users' polygons: areas, masks and zones."""

from typing import TYPE_CHECKING

import numpy as np
import shapely

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import File, find_files, is_local, redact, with_sidecars
from canopyscale.core.settings import RASTER_SUFFIXES

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


def files_of(location: str) -> list[File]:
    """The one file at a location, and after it the rest of its shapefile."""
    files = find_files(location, (".gpkg", ".shp", ".geojson", *RASTER_SUFFIXES))
    if len(files) > 1:
        raise CanopyscaleError(f"{redact(location)} matches {len(files)} files. Name just one.")
    return with_sidecars(files)


def read_polygons(location: str) -> "GeoDataFrame":
    """The rows of a vector file with valid polygons; one that has no area is left empty."""
    from canopyscale.core.tables.formats import read_table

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

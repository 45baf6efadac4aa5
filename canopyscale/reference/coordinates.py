"""Where the rows of a table lie: its geometry, or its coordinate columns and their CRS."""

import re
from itertools import chain, product
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT
from canopyscale.core.tables import find_column, labels, numbers
from canopyscale.core.tables.columns import cell_error, source_of, usual_columns

_DEGREE_NAMES = (
    ("lon", "long", "lng", "longitude", "longitud", "decimallongitude", "londd"),
    ("lat", "latitude", "latitud", "decimallatitude", "latdd"),
)
_AFFIXES = ("{}", "{}utm", "utm{}", "{}coord", "coord{}", "coordenada{}", "point{}", "plot{}")
_GRID_NAMES = [
    tuple([affix.format(word) for word in words for affix in _AFFIXES] for words in pair)
    for pair in (
        (("x",), ("y",)),
        (("e",), ("n",)),
        (("east", "easting", "este", "leste"), ("north", "northing", "norte")),
    )
]
_SEXAGESIMAL = re.compile(
    r"(?P<before>[-NSEWLO]?)\s*(?P<degrees>\d+(?:[.,]\d+)?)\s*[°º]\s*"
    r"(?:(?P<minutes>\d+(?:[.,]\d+)?)\s*['\u2019\u2032]\s*)?"
    r"(?:(?P<seconds>\d+(?:[.,]\d+)?)\s*(?:[\"\u201d\u2033]|'')?\s*)?(?P<after>[NSEWLO]?)"
)
_PLOT_SHAPES = ("Point", "Polygon", "MultiPolygon")


def locate_rows(
    table: pd.DataFrame, x: str | None = None, y: str | None = None, crs: Any = None
) -> gpd.GeoSeries:
    """A point or polygon for each row, or None for a row without coordinates.

    Naming `x` and `y` overrides a file's geometry, and `crs` overrides its CRS. The result has no
    CRS when neither the user nor the table gives one.
    """
    crs = _stated_crs(table, crs)
    if isinstance(table, gpd.GeoDataFrame) and x is None and y is None:
        shapes = _valid_shapes(table)
    elif columns := coordinate_columns(table, x, y, crs):
        east, north = (_coordinate_values(table, column) for column in columns)
        if crs is None and columns[0] in usual_columns(table, _DEGREE_NAMES[0]):
            crs = pyproj.CRS(LON_LAT)
        # Receivers and forms store 0, 0 when they have no position.
        known = np.isfinite(east + north) & (crs is None or (east != 0) | (north != 0))
        shapes = shapely.points(east, north)
        shapes[~known] = None
    else:
        shapes = np.full(len(table), None)
    places = gpd.GeoSeries(shapes, index=table.index, crs=crs)
    _require_possible(places, source_of(table))
    return places


def coordinate_columns(
    table: pd.DataFrame, x: str | None, y: str | None, crs: Any
) -> tuple[str, str] | None:
    """The columns named by the user, or else the pair with usual names that suits the CRS."""
    if x is not None and y is not None:
        return find_column(table, x), find_column(table, y)
    if x is not None or y is not None:
        raise CanopyscaleError(
            f"Only one coordinate column is named ({x or y!r}). Set `x` and `y`."
        )
    crs = _stated_crs(table, crs)
    kinds: list[list[Any]] = [[_DEGREE_NAMES], _GRID_NAMES]
    for kind in reversed(kinds) if crs is not None and crs.is_projected else kinds:
        pairs = [
            pair
            for east, north in kind
            for pair in product(usual_columns(table, east), usual_columns(table, north))
        ]
        if len(pairs) > 1:
            raise CanopyscaleError(
                f"{source_of(table)} has several columns that could be coordinates: "
                f"{', '.join(dict.fromkeys(chain(*pairs)))}. Set `x` and `y`."
            )
        if pairs:
            return find_column(table, pairs[0][0]), find_column(table, pairs[0][1])
    return None


def _coordinate_values(table: pd.DataFrame, column: str) -> pd.Series:
    """A column of decimal coordinates, or of degrees, minutes and seconds such as 17°43'05"S."""
    if pd.api.types.is_numeric_dtype(table[column]):
        return numbers(table, column)
    text = labels(table, column)
    has_degree_sign = text.str.contains("[°º]", na=False).to_numpy(bool)
    values = numbers(table[~has_degree_sign], column).reindex(table.index)
    for row, cell in text[has_degree_sign].items():
        match = _SEXAGESIMAL.fullmatch(cell.upper())
        if match is None:
            raise cell_error(table, row, column, "is not an angle. Write it in decimal degrees.")
        parts = (match[name] or "0" for name in ("degrees", "minutes", "seconds"))
        size = sum(float(part.replace(",", ".")) / 60**power for power, part in enumerate(parts))
        values[row] = -size if set(match["before"] + match["after"]) & set("-SWO") else size
    return values


def _stated_crs(table: pd.DataFrame, given: Any) -> pyproj.CRS | None:
    if given is None and isinstance(table, gpd.GeoDataFrame):
        return table.crs
    if given is None and (columns := usual_columns(table, ("crs", "epsg"))):
        stated = [code for code in labels(table, columns[0]).dropna().unique() if code != "0"]
        if len(stated) > 1:
            raise CanopyscaleError(
                f"{source_of(table)} mixes CRSs in column {columns[0]!r} ({stated[0]}, "
                f"{stated[1]}). Give longitudes and latitudes with `crs`, or one file per CRS."
            )
        given = next(iter(stated), None)
    try:
        return None if given is None else pyproj.CRS.from_user_input(given)
    except pyproj.exceptions.CRSError as error:
        raise CanopyscaleError(
            f'{given!r} is not a known CRS. Set `crs` to a code such as "EPSG:31983".'
        ) from error


def _valid_shapes(table: gpd.GeoDataFrame) -> np.ndarray:
    shapes = shapely.force_2d(table.geometry.to_numpy())
    shapes[shapely.is_empty(shapes)] = None
    lone = shapely.get_num_geometries(shapes) == 1
    shapes[lone] = shapely.get_geometry(shapes[lone], 0)
    kinds = gpd.GeoSeries(shapes, index=table.index).geom_type.dropna()
    if not (allowed := kinds.isin(_PLOT_SHAPES)).all():
        row = allowed.idxmin()
        raise CanopyscaleError(
            f"{source_of(table)}, row {row}: the geometry is a {kinds[row]}. Give each plot one "
            "point or a polygon."
        )
    return shapely.make_valid(shapes)


def _require_possible(places: gpd.GeoSeries, source: str) -> None:
    """Refuse coordinates that cannot be in their CRS, wherever the imagery may be."""
    if places.crs is None:
        return
    corners = places.bounds.dropna()
    x, y = corners["minx"].abs(), corners["miny"].abs()
    if places.crs.is_geographic:
        faults = [
            ((x > 360) | (y > 180), "cannot be degrees. If it is in metres, set `crs`."),
            (y > 90, "has a latitude beyond 90. The coordinates seem swapped: check `x` and `y`."),
        ]
    elif places.crs.utm_zone:
        faults = [
            ((x <= 180) & (y <= 90), f'looks like degrees, not metres. Set crs = "{LON_LAT}".'),
            ((x > 2e6) & (y < 1e6), "seems swapped, with the northing first. Check `x` and `y`."),
        ]
    else:
        return
    for is_wrong, problem in faults:
        if is_wrong.any():
            row = is_wrong.idxmax()
            east, north = corners.loc[row, ["minx", "miny"]]
            raise CanopyscaleError(
                f"{source}, {places.index.name or 'row'} {row}: the CRS is {places.crs.name}, but "
                f"the position ({east:.10g}, {north:.10g}) {problem}"
            )

"""The CRS and the units of a point cloud, from the records in its header."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyproj
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError, ProjError

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT, transform_points

Bounds = tuple[float, float, float, float]

_FOOT = 0.3048
_REMEDY = 'Give the true one as `crs`, such as "EPSG:31983", or "EPSG:2992+6360" with heights.'
# GeoTIFF keys
_MODEL, _GEOGRAPHIC, _PROJECTED, _XY_UNIT, _VERTICAL, _Z_UNIT = 1024, 2048, 3072, 3076, 4096, 4099
_GEOGRAPHIC_MODEL = 2


@dataclass(frozen=True)
class Georeference:
    """A horizontal CRS, and the metres in one unit of x and y (None for degrees) and of z."""

    crs: str
    xy_unit: float | None
    z_unit: float


@lru_cache(maxsize=64)
def georeference(wkt: str, keys: tuple[tuple[int, int], ...], given: str | None) -> Georeference:
    """What a file's WKT record, or else its GeoTIFF keys, declare. A `given` CRS overrides both."""
    codes = dict(keys)
    from_wkt = _from_wkt(wkt)
    declared = from_wkt or _from_keys(codes)
    crs = parse_crs(given) if given else declared
    if crs is None:
        raise CanopyscaleError(f"has no CRS that can be read. {_REMEDY}")
    flat = _horizontal(crs)
    xy_unit = flat.axis_info[0].unit_conversion_factor if flat.is_projected else None
    keyed_unit = _unit(codes.get(_XY_UNIT))
    if not (given or from_wkt) and xy_unit and keyed_unit and abs(keyed_unit / xy_unit - 1) > 1e-4:
        raise CanopyscaleError(
            f"has a contradictory CRS: {flat.name} is in units of {xy_unit:.4g} m, but its unit "
            f"key says {keyed_unit:.4g} m (a foot is {_FOOT} m). {_REMEDY}"
        )
    z_unit = (
        _z_unit(crs)
        or _z_unit(declared)
        or _z_unit_in_text(wkt)
        or _unit(codes.get(_Z_UNIT))
        or _z_unit(_from_code(codes.get(_VERTICAL)))
        or xy_unit
    )
    code = flat.to_epsg()
    return Georeference(f"EPSG:{code}" if code else flat.to_wkt(), xy_unit, z_unit or 1.0)


def parse_crs(given: object) -> pyproj.CRS:
    try:
        crs = pyproj.CRS.from_user_input(given)
    except CRSError as error:
        raise CanopyscaleError(f"crs = {given!r} is not a known CRS. {_REMEDY}") from error
    if not (crs.is_projected or crs.is_geographic):
        raise CanopyscaleError(f"crs = {given!r} is not a map's CRS. {_REMEDY}")
    return crs


def require_plausible(reference: Georeference, bounds: Bounds) -> None:
    """Refuse coordinates that cannot be in their CRS, or that fit it only in another unit."""
    crs = _cached_crs(reference.crs)
    with suppress(ProjError):
        lon, lat = transform_points(bounds[::2], bounds[1::2], reference.crs, LON_LAT)
        if (np.abs(lon) <= 360).all() and (np.abs(lat) <= 90).all():
            # UTM is often stretched far beyond its zone, and is never in feet.
            if crs.utm_zone or not reference.xy_unit or _in_area_of_use(reference, bounds, 1.0):
                return
            other, factor = ("feet", _FOOT) if reference.xy_unit == 1 else ("metres", 1 / _FOOT)
            if not _in_area_of_use(reference, bounds, factor):
                return
            raise CanopyscaleError(
                f"has a contradictory CRS: its coordinates lie outside the area of {crs.name}, "
                f"and inside it if they are {other}. {_REMEDY}"
            )
    raise CanopyscaleError(
        f"has a contradictory CRS: x = {bounds[0]:.0f}, y = {bounds[1]:.0f} is no place in "
        f"{crs.name}. {_REMEDY}"
    )


def _in_area_of_use(reference: Georeference, bounds: Bounds, factor: float) -> bool:
    area = _cached_crs(reference.crs).area_of_use
    if area is None:
        return True
    x, y = factor * np.reshape(bounds, (2, 2)).mean(axis=0)
    lon, lat = transform_points(x, y, reference.crs, LON_LAT)
    width = (area.east - area.west) % 360 or 360
    return bool(area.south - 1 <= lat <= area.north + 1 and (lon - area.west + 1) % 360 < width + 2)


_cached_crs = lru_cache(maxsize=64)(pyproj.CRS)


def _from_wkt(wkt: str) -> pyproj.CRS | None:
    # Some writers close a compound CRS too early; its projected part is still sound.
    for text in (wkt, _wkt_node(wkt, "PROJCS")):
        with suppress(CRSError):
            crs = pyproj.CRS.from_wkt(text)
            return crs if crs.is_projected or crs.is_geographic else None
    return None


def _wkt_node(wkt: str, keyword: str) -> str:
    """The first `keyword[...]` in the text, or nothing."""
    _, found, rest = wkt.partition(keyword)
    depth = 0
    for bracket in re.finditer(r"[\[\]]", rest):
        depth += 1 if bracket[0] == "[" else -1
        if depth == 0:
            return found + rest[: bracket.end()]
    return ""


def _z_unit_in_text(wkt: str) -> float | None:
    """ESRI's dialect puts the vertical CRS beside the projected one, where PROJ may miss it."""
    unit = re.search(r'VERT_?CS.*?UNIT\s*\[\s*"[^"]*"\s*,\s*(\d*\.?\d+)', wkt, re.DOTALL)
    return float(unit[1]) if unit else None


def _from_keys(codes: dict[int, int]) -> pyproj.CRS | None:
    is_geographic = _PROJECTED not in codes and codes.get(_MODEL) in (None, _GEOGRAPHIC_MODEL)
    crs = _from_code(codes.get(_GEOGRAPHIC if is_geographic else _PROJECTED))
    return crs if crs and (crs.is_projected or crs.is_geographic) else None


def _from_code(code: int | None) -> pyproj.CRS | None:
    with suppress(CRSError):
        return pyproj.CRS.from_epsg(code) if code else None
    return None


def _horizontal(crs: pyproj.CRS) -> pyproj.CRS:
    flat = crs.sub_crs_list[0] if crs.is_compound else crs
    return (flat.source_crs if flat.is_bound and flat.source_crs else flat).to_2d()


def _z_unit(crs: pyproj.CRS | None) -> float | None:
    axes = crs.axis_info if crs else []
    return next((axis.unit_conversion_factor for axis in axes if axis.direction == "up"), None)


def _unit(code: int | None) -> float | None:
    units = get_units_map("EPSG", "linear").values()
    return next((unit.conv_factor for unit in units if unit.code == str(code)), None)

"""Digests of everything that a result depends on."""

import dataclasses
import datetime
import hashlib
import json
from typing import Any

import numpy as np
import shapely
from odc.geo.crs import CRS
from odc.geo.geobox import GeoBox

from canopyscale.core.files import File
from canopyscale.core.settings import Section


def fingerprint(*ingredients: object) -> str:
    """A digest of plain values, settings, files, grids, geometries, arrays and dataclasses.

    Folders never enter it, so a study can be moved: a `File` counts by its name, size and
    version, and the locations in a `Section` are left out. Pass their `File`s as well.
    """
    text = json.dumps(ingredients, sort_keys=True, default=_describe)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _describe(value: Any) -> object:
    match value:
        case File():
            return value.name, value.size, value.version
        case Section():
            return value.model_dump(mode="json", context={"without_locations": True})
        case GeoBox():
            return tuple(value.shape), value.affine[:6], value.crs
        case CRS():
            return value.epsg or value.wkt
        case shapely.Geometry():
            return hashlib.sha256(value.wkb).hexdigest()
        case np.ndarray():
            return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        case datetime.date() | np.datetime64() | slice():
            return str(value)
        case np.generic():
            return value.item()
        case set() | frozenset():
            return sorted(value)
        case _ if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"cannot fingerprint a {type(value).__name__}")

"""The HLS tiles, which are Sentinel-2's MGRS tiles, computed from their ids.

Both hemispheres use the northern UTM zones (EPSG:326xx), so southern northings are negative.
"""

import math
import re
from functools import cache

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT, transform_points
from canopyscale.core.tiles import reproject_shape

CELL_SIZE = 30
_CELLS = 3660
_SQUARE = 100_000
_LATITUDE_BANDS = "CDEFGHJKLMNPQRSTUVWX"
_ROWS = "ABCDEFGHJKLMNPQRSTUV"
_COLUMNS = ("STUVWXYZ", "ABCDEFGH", "JKLMNPQR")  # by zone modulo 3


def tile_id(text: str) -> str:
    """A tile id in its usual spelling.

    >>> tile_id("t6wvs")
    '06WVS'
    """
    match = re.fullmatch(rf"T?(\d\d?)([{_LATITUDE_BANDS}]([A-Z])[{_ROWS}])", text.strip().upper())
    if not match or not 1 <= int(match[1]) <= 60 or match[3] not in _COLUMNS[int(match[1]) % 3]:
        raise CanopyscaleError(f"{text!r} is not an HLS tile. Give an MGRS id such as '19LBJ'.")
    return match[1].zfill(2) + match[2]


@cache
def tile_grid(tile: str) -> GeoBox:
    """The 3660 x 3660 cells of 30 m that a tile holds."""
    tile = tile_id(tile)
    zone, band, column, row = int(tile[:2]), tile[2], tile[3], tile[4]
    east = _SQUARE * (_COLUMNS[zone % 3].index(column) + 1)
    # Row letters repeat every 2,000 km; the latitude band says which repeat is meant.
    north = _SQUARE * ((_ROWS.index(row) - _row_shift(zone)) % 20)
    middle_of_band = 111_000 * (8 * _LATITUDE_BANDS.index(band) - 76)
    north += 2_000_000 * round((middle_of_band - north - _SQUARE / 2) / 2_000_000)
    left, top = 60 * math.floor(east / 60), 60 * math.ceil((north + _SQUARE) / 60)
    return GeoBox((_CELLS, _CELLS), Affine(CELL_SIZE, 0, left, 0, -CELL_SIZE, top), _crs(zone))


def tiles_over(shape: shapely.Geometry) -> list[str]:
    """The tiles whose 100 km squares, each within its own zone, cover a shape in degrees."""
    tiles = []
    for zone in range(1, 61):
        part = shape & shapely.box(6 * zone - 186, -80, 6 * zone - 180, 84)
        if part.area:
            tiles += _tiles_in_zone(zone, shapely.make_valid(_projected(part, zone)))
    return sorted(tiles)


def _projected(shape: shapely.Geometry, zone: int) -> shapely.Geometry:
    return reproject_shape(shape, LON_LAT, _crs(zone))


def _tiles_in_zone(zone: int, shape: shapely.Geometry) -> list[str]:
    left, bottom, right, top = (math.floor(edge / _SQUARE) for edge in shape.bounds)
    columns, rows = np.mgrid[left : right + 1, bottom : top + 1].reshape(2, -1)
    x, y = columns * _SQUARE, rows * _SQUARE
    touched = shapely.intersects(shape, shapely.box(x, y, x + _SQUARE, y + _SQUARE))
    _, latitudes = transform_points(x + _SQUARE / 2, y + _SQUARE / 2, _crs(zone), LON_LAT)
    bands = np.clip((latitudes + 80) // 8, 0, len(_LATITUDE_BANDS) - 1).astype(int)
    return [
        f"{zone:02}{_LATITUDE_BANDS[band]}{_COLUMNS[zone % 3][column - 1]}"
        + _ROWS[(row + _row_shift(zone)) % 20]
        for band, column, row in zip(bands[touched], columns[touched], rows[touched], strict=True)
    ]


def _row_shift(zone: int) -> int:
    return 0 if zone % 2 else 5


def _crs(zone: int) -> str:
    return f"EPSG:{32600 + zone}"

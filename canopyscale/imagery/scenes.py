"""Scenes as planning knows them: where their files are, and what ground they cover."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import shapely
from odc.geo.geobox import GeoBox
from pyproj.exceptions import ProjError

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import File, redact
from canopyscale.core.frame import earth_centred
from canopyscale.core.grid import LON_LAT, transform_points
from canopyscale.imagery.products import Product

# The edge of a unit square, with enough points to bend in another CRS.
_UNIT_RING = shapely.get_coordinates(shapely.box(0, 0, 1, 1).segmentize(1 / 16)).T


class UnreadableScene(CanopyscaleError):
    """A scene's file is missing, damaged or out of reach."""


class Asset(NamedTuple):
    """One band of one file.

    Attributes
    ----------
    version
        Changes whenever the contents do.
    band
        Counted from 1 in a raster file; the position in time in a Zarr cube.
    member
        The name, first byte and length of the file, when `url` is a .tar bundle that holds it.
    token_url, item_url
        Where a worker gets a token for `url`: from a token service, or with a fresh STAC item.
    """

    url: str
    version: str = ""
    band: int = 1
    size: int | None = None
    member: tuple[str, int, int] | None = None
    token_url: str | None = None
    item_url: str | None = None

    @classmethod
    def of(cls, file: File) -> "Asset":
        return cls(file.url, f"{file.size}-{file.version}", size=file.size)

    @property
    def name(self) -> str:
        path = self.member[0] if self.member else self.url
        return (path.partition("?")[0] if path.startswith("http") else path).rpartition("/")[2]

    def __str__(self) -> str:
        return redact(self.url) + (f"/{self.member[0]}" if self.member else "")


@dataclass(slots=True)
class Scene:
    """One acquisition or composite.

    Attributes
    ----------
    assets
        By role: a band's name, a QA band's, an angle's, or "metadata".
    tile
        The HLS tile of a granule.
    grid, footprint
        Its pixels, unless only a catalogue has described them; their outline in degrees.
    days
        How long a composite's period is, from `date`. It is 0 for an image of unknown date.
    """

    name: str
    date: datetime.date
    product: Product
    assets: Mapping[str, Asset]
    tile: str | None = None
    grid: GeoBox | None = None
    footprint: shapely.Geometry | None = None
    days: int = 1

    def place(self, grid: GeoBox) -> None:
        self.grid, self.footprint = grid, footprint_of(grid)

    @property
    def identity(self) -> str:
        """What the scene's pixels depend on, wherever its files are kept."""
        files = (f"{role} {a.name} {a.version} {a.band}" for role, a in self.assets.items())
        return ",".join(sorted(files))


def footprint_of(grid: GeoBox) -> shapely.Geometry:
    """The outline of a grid in degrees, in two parts if it crosses the antimeridian."""
    # The CRS goes by its text, because hashing the object takes as long as this does.
    return _footprint(grid.width, grid.height, grid.affine[:6], str(grid.crs))


@lru_cache(maxsize=4096)
def _footprint(width: int, height: int, affine: tuple[float, ...], crs: str) -> shapely.Geometry:
    x, y = apply(affine, _UNIT_RING[0] * width, _UNIT_RING[1] * height)
    try:
        lon, lat = transform_points(x, y, crs, LON_LAT)
    except ProjError:  # a local CRS
        lon = lat = np.array(np.inf)
    if not np.abs(lat).max() < 90.01:
        raise CanopyscaleError(
            f"A raster with a corner at {affine[2], affine[5]} has no place on Earth in "
            f"{crs[:50]}. Assign the right CRS."
        )
    shape = shapely.polygons(np.column_stack([lon, lat]))
    is_unprojected = np.allclose(x, lon, rtol=0, atol=1)
    return shape if is_unprojected else split_at_antimeridian(shape)


def split_at_antimeridian(shape: shapely.Geometry) -> shapely.Geometry:
    """A shape far smaller than a hemisphere, cut where its longitudes jump."""
    west, _, east, _ = shape.bounds
    if east - west <= 180:
        return shape
    whole = shapely.make_valid(shapely.transform(shape, lambda xy: xy + (xy < 0) * [360, 0]))
    beyond = shapely.transform(whole & shapely.box(180, -90, 360, 90), lambda xy: xy - [360, 0])
    return (whole & shapely.box(0, -90, 180, 90)) | beyond


def ground_size(grid: GeoBox) -> tuple[float, float]:
    """The true width and height in metres of the cell in the middle of a grid."""
    columns, rows = grid.width / 2 + np.array([0, 1, 0]), grid.height / 2 + np.array([0, 0, 1])
    corners = earth_centred(
        *transform_points(*apply(grid.affine, columns, rows), grid.crs, LON_LAT)
    )
    width, height = np.linalg.norm(corners[1:] - corners[0], axis=1)
    return float(width), float(height)


def apply(affine: Any, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points under an affine transform, given as such or as its six coefficients."""
    a, b, c, d, e, f = affine[:6]
    return a * x + b * y + c, d * x + e * y + f

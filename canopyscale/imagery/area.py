"""The `[area]` table of a study file, and the tiles that it and the imagery give."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import shapely
from pydantic import Field, field_validator, model_validator

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import LON_LAT
from canopyscale.core.mgrs import tile_grid, tile_id
from canopyscale.core.polygons import read_polygons
from canopyscale.core.settings import Location, Names, Section
from canopyscale.core.tiles import Tile, make_tiles, reproject_shape
from canopyscale.imagery.scenes import footprint_of
from canopyscale.imagery.tiling import lay_tiles, no_scene

if TYPE_CHECKING:
    from canopyscale.imagery.archive import Archive


class AreaSettings(Section):
    """Where a study is, and its cell size. By default it is wherever there is imagery.

    Attributes
    ----------
    aoi
        A vector file of polygons.
    bounds
        West, south, east and north, in degrees.
    tiles
        HLS tiles, which `aoi` or `bounds` may crop.
    resolution
        In metres; a multiple of the imagery's own.
    """

    aoi: Location | None = None
    bounds: tuple[float, float, float, float] | None = None
    tiles: Names = ()
    resolution: Annotated[float, Field(gt=0, le=10_000)] | None = None

    @field_validator("tiles")
    @classmethod
    def _spell_tiles(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(set(map(tile_id, given))))

    @model_validator(mode="after")
    def _one_outline(self) -> "AreaSettings":
        if self.aoi and self.bounds:
            raise ValueError("`aoi` and `bounds` are both set. Keep one.")
        if self.bounds:
            read_outline(self.bounds)
        return self

    def outline(self) -> shapely.Geometry | None:
        """`aoi` or `bounds` in degrees."""
        given = self.aoi or self.bounds
        return None if given is None else read_outline(given)

    def region(self) -> shapely.Geometry | None:
        """All the ground that the study could need, in degrees."""
        if self.aoi or self.bounds or not self.tiles:
            return self.outline()
        return shapely.union_all([footprint_of(tile_grid(tile)) for tile in self.tiles])


def read_outline(aoi: Any) -> shapely.Geometry:
    """A vector file, a GeoDataFrame, or a geometry or bounds in degrees, as a shape in degrees."""
    if isinstance(aoi, shapely.Geometry):
        read_outline(aoi.bounds)
        return shapely.make_valid(aoi)
    if hasattr(aoi, "to_crs"):
        return _dissolve(aoi, "`aoi`")
    if isinstance(aoi, str | os.PathLike):
        return _dissolve(read_polygons(os.fspath(aoi)), aoi)
    west, south, east, north = map(float, aoi)
    if not (-180 <= west < east <= 180 and -90 <= south < north <= 90):
        raise CanopyscaleError(
            f"The bounds {[west, south, east, north]} are not [west, south, east, north] in "
            "degrees, with west < east and south < north."
        )
    return shapely.box(west, south, east, north)


def _dissolve(vectors: Any, name: object) -> shapely.Geometry:
    if getattr(vectors, "crs", None) is None:
        raise CanopyscaleError(f"The area {name} has no CRS. Save it with one.")
    shape = shapely.union_all(shapely.make_valid(vectors.geometry.to_numpy()))
    if not shape.area:
        raise CanopyscaleError(f"The area {name} holds no polygon. Give polygons, or `bounds`.")
    shape = reproject_shape(shape, vectors.crs.to_string(), LON_LAT)
    if not shapely.box(-180, -90, 180, 90).covers(shape.envelope):
        raise CanopyscaleError(f"The area {name} lies off the Earth. Save it with the right CRS.")
    return shapely.make_valid(shape)


def plan_tiles(archives: Mapping[str, "Archive"], area: AreaSettings, halo: int) -> list[Tile]:
    """One list of tiles for a whole study, each reaching `halo` cells past what it owns."""
    imagery = list(archives.values())
    outline = area.outline()
    if outline is None and not area.tiles:
        outline = next((each.searched for each in imagery if each.searched is not None), None)
    grids, footprints = lay_tiles(imagery, outline, area.tiles, area.resolution, halo)
    for name, footprint in footprints.items():
        west, _, east, _ = footprint_of(footprint).bounds
        if east - west > 180:
            raise CanopyscaleError(
                f"Tile {name} crosses the antimeridian, which a study cannot. Leave it out with "
                "`tiles`."
            )
    tiles = make_tiles(grids, footprints, outline)
    for archive in imagery:
        if not any(archive.dates(tile) for tile in tiles):
            raise no_scene(archive)
    return tiles

"""Listing what a source holds."""

from dataclasses import dataclass, field

import shapely

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import File, find_files
from canopyscale.core.folder import Folder
from canopyscale.core.settings import RASTER_SUFFIXES
from canopyscale.imagery.access import bundle_members
from canopyscale.imagery.naming import Unsupported, named_scenes
from canopyscale.imagery.plain import plain_scenes
from canopyscale.imagery.scenes import Asset, Scene
from canopyscale.imagery.settings import ImagerySettings
from canopyscale.imagery.skipping import Skipper
from canopyscale.imagery.user_cubes import UserCube, is_cube

_COMPRESSED = (".tar.gz", ".tgz", ".zip")


@dataclass(frozen=True)
class Search:
    """Where to search a STAC API, in degrees, and whether to reuse and store searches in `pins`."""

    region: shapely.Geometry | None = None
    pins: Folder | None = None
    refresh: bool = False
    pin: bool = False


@dataclass
class Listing:
    """What a source holds, before any choice among its scenes. `level` is one that it states."""

    skipper: Skipper
    scenes: list[Scene]
    unsupported: list[Unsupported] = field(default_factory=list)
    level: str | None = None
    searched: shapely.Geometry | None = None
    dates_per_chunk: int = 1


def list_source(settings: ImagerySettings, search: Search) -> Listing:
    skipper = Skipper(settings.skip_unreadable)
    first, *others = settings.source
    if not others and is_cube(first):
        cube = UserCube(first, settings.crs)
        level = cube.attributes.get("canopyscale_level")
        return Listing(skipper, cube.scenes(), level=level, dates_per_chunk=cube.dates_per_chunk)
    return _list_files(find_files(settings.source), settings, skipper)


def _list_files(files: list[File], settings: ImagerySettings, skipper: Skipper) -> Listing:
    def ending_in(*suffixes: str) -> list[File]:
        return [file for file in files if file.name.lower().endswith(suffixes)]

    assets = [Asset.of(file) for file in files]
    assets += [
        each for members in skipper.map(bundle_members, ending_in(".tar")) for each in members
    ]
    scenes, unsupported = named_scenes(assets)
    if unsupported or any(scene.assets.keys() - {"metadata"} for scene in scenes):
        return Listing(skipper, scenes, unsupported)
    if rasters := [asset for asset in assets if asset.name.lower().endswith(RASTER_SUFFIXES)]:
        return Listing(skipper, plain_scenes(rasters, settings, skipper))
    if scenes:
        return Listing(skipper, scenes)
    remedy = "Point `source` at GeoTIFFs, .tar bundles, a Zarr cube or STAC items."
    raise CanopyscaleError(
        f"{settings.label} holds no imagery. "
        + ("Unpack its compressed files." if ending_in(*_COMPRESSED) else remedy)
    )

"""Listing what a source holds."""

from dataclasses import dataclass, field

import shapely

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import find_files
from canopyscale.core.settings import RASTER_SUFFIXES
from canopyscale.imagery.access import bundle_members
from canopyscale.imagery.catalogues import Search, search_catalogue
from canopyscale.imagery.items import item_scenes, saved_items
from canopyscale.imagery.naming import Unsupported, named_scenes
from canopyscale.imagery.plain import plain_scenes
from canopyscale.imagery.scenes import Asset, Scene
from canopyscale.imagery.settings import ImagerySettings
from canopyscale.imagery.skipping import Skipper
from canopyscale.imagery.user_cubes import UserCube, is_cube

_COMPRESSED = (".tar.gz", ".tgz", ".zip")
_ITEMS = (".json", ".geojson", ".ndjson", ".jsonl")
_FILE_ENDINGS = (*RASTER_SUFFIXES, *_ITEMS, ".tar")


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
    if not others and first.startswith("http") and not _ending_in([Asset(first)], *_FILE_ENDINGS):
        items = search_catalogue(first, settings, search)
        return Listing(skipper, *item_scenes(items, first, settings), searched=search.region)
    on_the_web = [Asset(url) for url in settings.source if url.startswith("http")]
    files = find_files([url for url in settings.source if not url.startswith("http")])
    return _list_files(on_the_web + [Asset.of(file) for file in files], settings, skipper)


def _list_files(files: list[Asset], settings: ImagerySettings, skipper: Skipper) -> Listing:
    bundles = skipper.map(bundle_members, _ending_in(files, ".tar"))
    files = files + [member for members in bundles for member in members]
    rasters = _ending_in(files, *RASTER_SUFFIXES)
    if not rasters:
        listing = Listing(skipper, [])
        for file in _ending_in(files, *_ITEMS):
            scenes, unsupported = item_scenes(saved_items(file), file.url, settings)
            listing.scenes += scenes
            listing.unsupported += unsupported
        if listing.scenes or listing.unsupported:
            return listing
    scenes, unsupported = named_scenes(files)
    if unsupported or any(scene.assets.keys() - {"metadata"} or not rasters for scene in scenes):
        return Listing(skipper, scenes, unsupported)
    if rasters:
        return Listing(skipper, plain_scenes(rasters, settings, skipper))
    remedy = "Point `source` at GeoTIFFs, .tar bundles, a Zarr cube, or HLS or Landsat STAC items."
    raise CanopyscaleError(
        f"{settings.label} holds no imagery. "
        + ("Unpack its compressed files." if _ending_in(files, *_COMPRESSED) else remedy)
    )


def _ending_in(files: list[Asset], *suffixes: str) -> list[Asset]:
    return [file for file in files if file.name.lower().endswith(suffixes)]

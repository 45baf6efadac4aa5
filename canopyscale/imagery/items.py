"""STAC items as scenes.

Catalogues disagree on what they call an asset, but all keep the archive's file names. So assets
are recognised by name, as files on disk are, and by key only when they were renamed.
"""

import codecs
import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urljoin

import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import is_local, redact
from canopyscale.core.grid import BANDS
from canopyscale.core.mgrs import tile_grid
from canopyscale.imagery.access import Contents
from canopyscale.imagery.naming import Unsupported, named_scenes, scene_of_id
from canopyscale.imagery.products import role_named
from canopyscale.imagery.scenes import Asset, Scene, footprint_of, split_at_antimeridian
from canopyscale.imagery.settings import ImagerySettings

Item = dict[str, Any]

_PLANETARY_COMPUTER = re.compile(
    r"https://(landsateuwest|hls2euwest)\.blob\.core\.windows\.net/([^/]+)/"
)
_PLANETARY_TOKENS = "https://planetarycomputer.microsoft.com/api/sas/v1/token/{}/{}"
_PROPERTIES = ("proj:epsg", "proj:code", "proj:shape", "proj:transform")
_BYTES_AT_ONCE = 2**22
_LIST_OPENING = re.compile(r'\A\s*\[|"features"\s*:\s*\[')
_SEPARATOR = re.compile(r"[\s,]*")


def saved_items(file: Asset) -> Iterator[Item]:
    """The items of a collection, a list, or one or more bare items, read a few at a time."""
    contents, decoder = Contents(file), json.JSONDecoder()
    starts = range(0, contents.size, _BYTES_AT_ONCE)
    pieces = codecs.iterdecode(
        (bytes(contents.read(s, _BYTES_AT_ONCE)) for s in starts), "utf-8-sig", "replace"
    )
    text = next(pieces, "")
    opening = _LIST_OPENING.search(text)
    position = opening.end() if opening else 0
    while True:
        position = _SEPARATOR.match(text, position).end()  # type: ignore[union-attr]
        if text.startswith("]", position):
            return
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            text, position, more = text[position:], 0, next(pieces, "")
            if not (text or more or opening):
                return
            if not more or len(text) > 4 * _BYTES_AT_ONCE:
                raise CanopyscaleError(
                    f"{file} is not whole JSON: {error.msg}. Save it again."
                ) from None
            text += more
            continue
        if isinstance(value, dict) and value.get("type") == "Feature" and "assets" in value:
            yield value


def essentials(item: Item) -> Item:
    """What is needed of an item, without tokens. A bare "?" marks an address that had one."""
    hrefs = {key: asset.get("href", "") for key, asset in item.get("assets", {}).items()}
    return {
        **{key: item.get(key) for key in ("id", "bbox", "geometry")},
        "type": "Feature",
        "properties": {key: item.get("properties", {}).get(key) for key in _PROPERTIES},
        "assets": {
            key: {"href": redact(href).partition("?")[0] + "?" * ("?" in href)}
            for key, href in hrefs.items()
        },
        "links": [{"rel": "self", "href": redact(url)} for url in filter(None, [_own_url(item)])],
    }


def item_scenes(
    items: Iterable[Item], origin: str, settings: ImagerySettings
) -> tuple[list[Scene], list[Unsupported]]:
    """The scenes that items describe. `origin` is where the items came from."""
    scenes, unsupported = [], []
    foreign: list[Unsupported] = []
    for item in items:
        assets = {
            key: _asset(asset.get("href", ""), item, origin, settings)
            for key, asset in item["assets"].items()
        }
        found, refused = named_scenes(assets.values())
        if not (found or refused):
            found, refused = scene_of_id(str(item.get("id")))
        for scene in found:
            _add_by_key(scene, assets)
            _place(scene, item)
        scenes += found
        unsupported += refused
        if not (found or refused or foreign):
            reason = "It is neither HLS nor Landsat Collection 2. Check `collections`."
            foreign = [Unsupported(str(item.get("id")), reason)]
    return scenes, unsupported if scenes or unsupported else foreign


def _add_by_key(scene: Scene, assets: dict[str, Asset]) -> None:
    """Find the files that were renamed by their keys, such as "red", "B04" or "SR_B4.TIF"."""
    if scene.assets.keys() >= {*BANDS, next(iter(scene.product.flags))}:
        return
    roles = {suffix.upper(): role for role, suffix in scene.product.suffixes.items()}
    roles["MTL"] = "metadata"
    by_role = {roles.get(key.upper().partition(".")[0]) or role_named(key): key for key in assets}
    scene.assets = {role: assets[key] for role, key in by_role.items() if role} | dict(scene.assets)


def _own_url(item: Item) -> str | None:
    urls = (link.get("href", "") for link in item.get("links") or () if link.get("rel") == "self")
    return next((url for url in urls if url.startswith("http")), None)


def _asset(href: str, item: Item, origin: str, settings: ImagerySettings) -> Asset:
    if href.startswith("file://"):
        href = unquote(href.removeprefix("file://"))
    if is_local(href) and origin.startswith("http"):
        href = urljoin(origin, href)
    elif is_local(href) and not os.path.isabs(href):
        protocol, mark, path = origin.rpartition("://")
        href = protocol + mark + posixpath.normpath(posixpath.join(posixpath.dirname(path), href))
    if is_local(href):
        with suppress(OSError):  # a missing file is reported when its scene is read
            status = os.stat(href)
            return Asset(href, f"{status.st_size}-{status.st_mtime_ns}")
    if settings.token_url:
        return Asset(href, token_url=settings.token_url)
    if container := _PLANETARY_COMPUTER.match(href):
        return Asset(href, token_url=_PLANETARY_TOKENS.format(*container.groups()))
    return Asset(href.removesuffix("?"), item_url=_own_url(item)) if "?" in href else Asset(href)


def _place(scene: Scene, item: Item) -> None:
    """Give a scene its footprint. If the item states none, it is later read from a header."""
    properties, box = item.get("properties", {}), item.get("bbox")
    crs = properties.get("proj:epsg") or properties.get("proj:code")
    shape, transform = properties.get("proj:shape"), properties.get("proj:transform")
    if scene.tile:  # catalogues have listed wrong hemispheres
        crs = 32600 + int(scene.tile[:2])
    if crs and shape and transform:
        grid, footprint = _stated_grid(tuple(shape), tuple(transform[:6]), crs)
        if not box or _holds(footprint, box):
            scene.grid, scene.footprint = grid, footprint
            return
    # A granule's stated outline is that of its valid pixels, roughly; a large one is its tile.
    if scene.tile and box and len(box) == 4 and box[3] - box[1] > 0.5:
        scene.place(tile_grid(scene.tile))
    elif item.get("geometry"):
        outline = split_at_antimeridian(shapely.geometry.shape(item["geometry"]))
        scene.footprint = shapely.make_valid(outline)


@lru_cache(maxsize=4096)
def _stated_grid(shape: Any, transform: Any, crs: int | str) -> tuple[GeoBox, shapely.Geometry]:
    grid = GeoBox(shape, Affine(*transform), f"EPSG:{crs}" if isinstance(crs, int) else crs)
    try:
        return grid, footprint_of(grid)
    except CanopyscaleError:
        return grid, shapely.Polygon()


def _holds(footprint: shapely.Geometry, box: list[float]) -> bool:
    """Whether a footprint spans a bounding box's latitudes, give or take."""
    _, south, _, north = footprint.bounds
    return south - 0.1 <= box[1] and box[len(box) // 2 + 1] <= north + 0.1

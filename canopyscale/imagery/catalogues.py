"""Searching a STAC API, and pinning what it finds so that later runs see the same scenes."""

import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import shapely

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import redact
from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder
from canopyscale.imagery import remote
from canopyscale.imagery.items import Item, essentials, saved_items
from canopyscale.imagery.scenes import Asset
from canopyscale.imagery.settings import ImagerySettings

# The collections of the known catalogues, by host and level.
_COLLECTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "cmr.earthdata.nasa.gov": {"hls": ("HLSL30_2.0", "HLSS30_2.0")},
    "landsatlook.usgs.gov": {"l1": ("landsat-c2l1",), "l2": ("landsat-c2l2-sr",)},
    "planetarycomputer.microsoft.com": {"hls": ("hls2-l30", "hls2-s30"), "l2": ("landsat-c2-l2",)},
    "earth-search.aws.element84.com": {"l2": ("landsat-c2-l2",)},
}
_PAGE_SIZE = 100
_MARGIN = 0.01  # degrees, for the halo around an area


@dataclass(frozen=True)
class Search:
    """Where to search a STAC API, in degrees, and whether to reuse and store searches in `pins`."""

    region: shapely.Geometry | None = None
    pins: Folder | None = None
    refresh: bool = False
    pin: bool = False


def search_catalogue(url: str, settings: ImagerySettings, search: Search) -> Iterator[Item]:
    """Every item in the period and the region, without tokens."""
    if not (settings.start and settings.end):
        raise CanopyscaleError(f"The STAC API {redact(url)} needs a period. Set `start` and `end`.")
    if search.region is None:
        raise CanopyscaleError(
            f"The STAC API {redact(url)} needs an area. Set `aoi`, `bounds` or `tiles`."
        )
    root, collections = collections_at(url, settings)
    box = search.region.envelope.buffer(_MARGIN, join_style="mitre") & shapely.box(
        -180, -90, 180, 90
    )
    query = {
        "collections": collections or None,
        "bbox": [round(edge, 4) for edge in box.bounds],
        "datetime": f"{settings.start}/{settings.end}",
    }
    name = f"{fingerprint(redact(root), query)}.ndjson"
    if search.pins and not search.refresh and search.pins.exists(name):
        return saved_items(Asset(search.pins.url(name)))
    lines = [json.dumps(essentials(item)).encode() for item in _all_pages(root, query)]
    if search.pins and search.pin and lines:
        search.pins.write_bytes(name, b"\n".join(lines))
    return map(json.loads, lines)


def collections_at(url: str, settings: ImagerySettings) -> tuple[str, tuple[str, ...]]:
    """The API's root, and the collections to search there; none stands for all."""
    root, in_url = re.fullmatch(
        r"(.*?)(?:/collections/([^/?]+)(?:/items)?|/search)?/?", url
    ).groups()  # type: ignore[union-attr]
    known = _COLLECTIONS.get(urlsplit(url).hostname or "")
    if settings.collections or in_url or known is None:
        return root, settings.collections or ((in_url,) if in_url else ())
    level = settings.level or (min(known) if len(known) == 1 else "")
    if level not in known:
        raise CanopyscaleError(
            f"{redact(url)} serves the levels {', '.join(known)}. Pick one with `level`."
        )
    lends_angles = level == "l2" and (settings.nbar or settings.angles)
    return root, known[level] + (known.get("l1", ()) if lends_angles else ())


def _all_pages(url: str, query: dict[str, Any]) -> Iterator[Item]:
    from pystac import STACError, STACTypeError
    from pystac_client import Client
    from pystac_client.errors import ClientTypeError
    from pystac_client.exceptions import APIError
    from pystac_client.stac_api_io import StacApiIO
    from pystac_client.warnings import PystacClientWarning
    from urllib3 import Retry

    retry = Retry(
        remote.ATTEMPTS - 1,
        backoff_factor=remote.FIRST_PAUSE / 2,
        status_forcelist=remote.TRANSIENT,
        allowed_methods=None,
    )
    failures = (
        APIError,
        ClientTypeError,
        STACError,
        STACTypeError,
        PystacClientWarning,
        ValueError,
        KeyError,
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PystacClientWarning)
            client = Client.open(url, stac_io=StacApiIO(max_retries=retry), timeout=remote.TIMEOUT)
            yield from client.search(**query, limit=_PAGE_SIZE).items_as_dicts()
    except failures as error:
        reason = remote.without_queries(redact(str(error)))[:300]
        raise CanopyscaleError(
            f"Cannot search the STAC API {redact(url)}: {reason}. Check `source`, or try later."
        ) from None

"""A STAC API over simulated scenes, on loopback, as awkward as the real ones.

It hands out results a few at a time, serves files by byte range, lets their tokens expire, and
fails a share of requests.
"""

import json
import os
import random
import re
import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import shapely

from canopyscale.core.grid import epsg_of
from canopyscale.core.rasters import open_raster, raster_grid
from canopyscale.imagery.naming import named_scenes
from canopyscale.imagery.scenes import Asset, footprint_of

_COLLECTIONS = {"hls": "HLSL30_2.0", "l1": "landsat-c2l1", "l2": "landsat-c2l2-sr"}
_CONFORMANCE = [f"https://api.stacspec.org/v1.0.0/{part}" for part in ("core", "item-search")]


def stac_item(folder: Path, url: str) -> dict[str, Any]:
    """The STAC item of the scene in a folder, whose files are served from `url`."""
    [scene], _ = named_scenes(Asset(str(path)) for path in folder.iterdir())
    with open_raster(scene.assets["red"].url) as raster:
        grid = raster_grid(raster)
    footprint = footprint_of(grid).simplify(1e-3)
    assets = {
        scene.product.suffixes.get(role, "MTL.txt"): {
            "href": f"{url}/{asset.name}",
            "type": "text/plain" if role == "metadata" else "image/tiff; application=geotiff",
        }
        for role, asset in scene.assets.items()
    }
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": ["https://stac-extensions.github.io/projection/v1.1.0/schema.json"],
        "id": scene.name,
        "collection": _COLLECTIONS[scene.product.family],
        "geometry": shapely.geometry.mapping(footprint),
        "bbox": footprint.bounds,
        "properties": {
            "datetime": f"{scene.date}T14:45:00Z",
            "proj:epsg": epsg_of(grid),
            "proj:shape": grid.shape.yx,
            "proj:transform": grid.affine[:6],
        },
        "assets": assets,
        "links": [],
    }


@dataclass
class Catalogue:
    """A running catalogue. `url` is its STAC API, and `responses` counts statuses sent."""

    folder: Path
    page_size: int
    token_seconds: float | None
    signs_items: bool
    failure_rate: float
    chance: random.Random
    url: str = ""
    responses: Counter[int] = field(default_factory=Counter)
    tokens: dict[str, float] = field(default_factory=dict)

    @property
    def token_url(self) -> str:
        return f"{self.url}/token"

    def new_token(self) -> dict[str, str]:
        signature, expiry = secrets.token_hex(12), time.time() + (self.token_seconds or 0)
        self.tokens[signature] = expiry
        return {
            "token": f"sig={signature}",
            "msft:expiry": datetime.fromtimestamp(expiry, UTC).isoformat(),
        }

    def landing_page(self) -> dict[str, Any]:
        search = {"rel": "search", "href": f"{self.url}/search", "type": "application/geo+json"}
        about = {"id": "simulated", "description": "Simulated scenes", "conformsTo": _CONFORMANCE}
        return {"type": "Catalog", "stac_version": "1.0.0", **about, "links": [search]}

    def item(self, name: str) -> dict[str, Any]:
        item = stac_item(self.folder / name, f"{self.url}/files/{quote(name)}")
        item["links"] = [{"rel": "self", "href": f"{self.url}/items/{quote(name)}"}]
        if self.signs_items:
            token = self.new_token()["token"]
            for asset in item["assets"].values():
                asset["href"] += f"?{token}"
        return item

    def search(self, query: dict[str, Any]) -> dict[str, Any]:
        """One page of the items that match a search's box, period and collections."""
        query = {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in query.items()}
        box = shapely.box(*map(float, query.get("bbox", "-180,-90,180,90").split(",")))
        start, end = query.get("datetime", "0/9").split("/")
        collections = query.get("collections", ",".join(_COLLECTIONS.values())).split(",")
        names = sorted(path.name for path in self.folder.iterdir() if path.is_dir())
        position = int(query.get("position", 0))
        page: list[dict[str, Any]] = []
        while position < len(names) and len(page) < self.page_size:
            item, position = self.item(names[position]), position + 1
            is_there = (
                box.intersects(shapely.box(*item["bbox"])) and item["collection"] in collections
            )
            if is_there and start <= item["properties"]["datetime"] <= end:
                page.append(item)
        following = f"{self.url}/search?{urlencode(query | {'position': position})}"
        links = [{"rel": "next", "href": following}] if position < len(names) else []
        return {"type": "FeatureCollection", "features": page, "links": links}


@contextmanager
def serve_catalogue(
    folder: str | os.PathLike[str],
    *,
    page_size: int = 10,
    token_seconds: float | None = None,
    signs_items: bool = False,
    failure_rate: float = 0.0,
    seed: int = 0,
) -> Iterator[Catalogue]:
    """Serve the scenes that `write_scenes` put in a folder, for the length of a `with` block.

    Parameters
    ----------
    token_seconds
        How long a token lasts; None if files need none. Tokens come from `token_url`.
    signs_items
        Put tokens in the items' addresses too, as some catalogues do.
    failure_rate
        The share of requests answered with "503 Service Unavailable".
    """
    catalogue = Catalogue(
        Path(folder), page_size, token_seconds, signs_items, failure_rate, random.Random(seed)
    )
    handler = type("Handler", (_Handler,), {"catalogue": catalogue})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        catalogue.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield catalogue
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    catalogue: Catalogue

    def do_GET(self) -> None:
        catalogue, address = self.catalogue, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = json.loads(body) if body else dict(parse_qsl(address.query))
        if catalogue.chance.random() < catalogue.failure_rate:
            return self._send(HTTPStatus.SERVICE_UNAVAILABLE)
        served = {path.name for path in catalogue.folder.iterdir()}
        match unquote(address.path).strip("/").split("/"):
            case [""]:
                answer = catalogue.landing_page()
            case ["search"]:
                answer = catalogue.search(query)
            case ["token"]:
                answer = catalogue.new_token()
            case ["items", scene] if scene in served:
                answer = catalogue.item(scene)
            case ["files", scene, name] if scene in served and name in os.listdir(
                catalogue.folder / scene
            ):
                return self._send_file(catalogue.folder / scene / name, query.get("sig", ""))
            case _:
                return self._send(HTTPStatus.NOT_FOUND)
        return self._send(
            HTTPStatus.OK, json.dumps(answer).encode(), {"Content-Type": "application/json"}
        )

    do_HEAD = do_POST = do_GET

    def _send_file(self, path: Path, signature: str) -> None:
        if self.catalogue.token_seconds and self.catalogue.tokens.get(signature, 0) < time.time():
            return self._send(HTTPStatus.FORBIDDEN)
        size = path.stat().st_size
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not wanted:
            return self._send(HTTPStatus.OK, path.read_bytes(), {"Accept-Ranges": "bytes"})
        first, last = int(wanted[1]), min(int(wanted[2] or size), size - 1)
        if first > last:
            return self._send(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
        with path.open("rb") as file:
            file.seek(first)
            span = {"Content-Range": f"bytes {first}-{last}/{size}"}
            return self._send(HTTPStatus.PARTIAL_CONTENT, file.read(last + 1 - first), span)

    def _send(
        self, status: HTTPStatus, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> None:
        self.catalogue.responses[status] += 1
        with suppress(ConnectionError):  # clients hang up once they have read enough
            self.send_response(status)
            for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Stay silent: the lines would hold tokens."""

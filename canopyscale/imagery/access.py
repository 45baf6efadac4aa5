"""Reaching a scene's files: on disk, in a .tar bundle, in object storage or over HTTP.

Everything remote is read by byte range from here, so GDAL never sees an address or a token.
"""

import io
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import rasterio
from rasterio.abc import FileContainer
from rasterio.errors import RasterioError

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import filesystem, is_local, redact
from canopyscale.core.rasters import open_raster
from canopyscale.imagery.remote import get_file
from canopyscale.imagery.scenes import Asset, UnreadableScene

# Listing a folder of thousands of granules would take longer than reading one.
_GDAL_OPTIONS = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE", "GDAL_CACHEMAX": 64 * 2**20}
_REQUESTER_PAYS = ("s3://usgs-landsat/",)
_SHORTEST_FETCH, _LONGEST_FETCH = 2**15, 2**23


class Contents:
    """The bytes of one file. Remote reads that follow each other fetch ever further ahead."""

    def __init__(self, asset: Asset) -> None:
        self.asset = asset
        self.failure: UnreadableScene | None = None
        self._origin, self._size = asset.member[1:] if asset.member else (0, asset.size)
        self._start, self._held, self._ahead = 0, memoryview(b""), _SHORTEST_FETCH

    @property
    def size(self) -> int:
        if self._size is None:
            self._fetch(0, _SHORTEST_FETCH)
        return self._size or 0

    def read(self, start: int = 0, length: int | None = None) -> memoryview:
        stop = self.size if length is None else min(start + length, self.size)
        held_until = self._start + len(self._held)
        if start < stop and not self._start <= start <= stop <= held_until:
            follows = self._start <= start <= held_until + _SHORTEST_FETCH
            self._ahead = min(4 * self._ahead, _LONGEST_FETCH) if follows else _SHORTEST_FETCH
            ahead = 0 if is_local(self.asset.url) else self._ahead
            self._fetch(start, min(max(stop, start + ahead), self.size))
        return self._held[start - self._start : stop - self._start]

    def _fetch(self, start: int, stop: int) -> None:
        fetch = self._over_http if self.asset.url.startswith("http") else self._through_fsspec
        first, content, size = fetch(self._origin + start, self._origin + stop)
        self._start, self._held = first - self._origin, memoryview(content)
        self._size = size if self._size is None else self._size

    def _over_http(self, start: int, stop: int) -> tuple[int, bytes, int]:
        response = get_file(self.asset, {"Range": f"bytes={start}-{stop - 1}"})
        if span := response.headers.get("Content-Range"):
            return start, response.content, int(span.rpartition("/")[2])
        return 0, response.content, len(response.content)

    def _through_fsspec(self, start: int, stop: int) -> tuple[int, bytes, int]:
        fs, path = filesystem(self.asset.url)
        if self.asset.url.startswith(_REQUESTER_PAYS):
            fs = type(fs)(**fs.storage_options, requester_pays=True)
        try:
            return start, fs.cat_file(path, start=start, end=stop), self._size or fs.size(path)
        except Exception as error:  # each file system has errors of its own
            reason = "it does not exist" if isinstance(error, FileNotFoundError) else error
            raise UnreadableScene(redact(f"Cannot read {self.asset}: {reason}")) from None


class _Cursor(io.RawIOBase):
    """`Contents` as a file object. GDAL cannot pass an exception on, so a failure is kept."""

    def __init__(self, contents: Contents) -> None:
        self.contents, self.position = contents, 0

    def read(self, size: int = -1) -> bytes:
        try:
            content = (
                b""
                if self.contents.failure
                else self.contents.read(self.position, None if size < 0 else size)
            )
        except UnreadableScene as error:
            self.contents.failure, content = error, b""
        self.position += len(content)
        return bytes(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.contents.size)[whence]
        return self.position

    def tell(self) -> int:
        return self.position


class _LoneFile(FileContainer):
    """A file system for GDAL that holds one file."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents

    def isfile(self, path: str) -> bool:
        return path == "scene.tif"

    def open(self, path: str, mode: str = "r", **options: Any) -> _Cursor:
        self.size(path)
        return _Cursor(self.contents)

    def size(self, path: str) -> int:
        if not self.isfile(path):
            raise FileNotFoundError(path)
        return self.contents.size

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


@contextmanager
def open_contents(contents: Contents) -> Iterator[rasterio.DatasetReader]:
    """Open a file as a raster."""
    asset = contents.asset
    # Only a path or a whole file system lets GDAL find side files and a VRT's sources.
    if not asset.member and (
        is_local(asset.url) or not asset.name.lower().endswith((".tif", ".tiff"))
    ):
        opening = open_raster(asset.url, **_GDAL_OPTIONS)
    else:
        opening = _open_by_ranges(contents)
    with ExitStack() as stack:
        try:
            raster = stack.enter_context(opening)
        except (CanopyscaleError, RasterioError) as error:
            reason = (
                error if isinstance(error, CanopyscaleError) else f"{asset} is no readable GeoTIFF"
            )
            raise contents.failure or UnreadableScene(str(reason)) from None
        yield raster


@contextmanager
def _open_by_ranges(contents: Contents) -> Iterator[rasterio.DatasetReader]:
    contents.read(0, 1)  # fails here, where the reason can be raised
    with (
        rasterio.Env(**_GDAL_OPTIONS),
        rasterio.open("scene.tif", opener=_LoneFile(contents)) as raster,
    ):
        yield raster


def bundle_members(bundle: Asset) -> list[Asset]:
    """The files in a .tar bundle, which are then read in place."""
    contents = Contents(bundle)
    contents.read(0, 1)
    try:
        with tarfile.open(mode="r:", fileobj=_Cursor(contents)) as archive:
            members = [(m.name, m.offset_data, m.size) for m in archive if m.isfile()]
    except tarfile.TarError as error:
        remedy = "Download it again, or unpack it if it is compressed"
        contents.failure = contents.failure or UnreadableScene(
            f"Cannot read {bundle}: {error}. {remedy}"
        )
    if contents.failure:
        raise contents.failure
    assets = (bundle._replace(member=member) for member in members)
    return [asset for asset in assets if not asset.name.startswith(".")]

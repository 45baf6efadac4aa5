"""Input files, on disk or behind any fsspec URL."""

import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from canopyscale.core.errors import CanopyscaleError

RECORDS = ".canopyscale"  # the folder, inside an output folder, for what is not a result
_REQUESTS_AT_ONCE = 32

T = TypeVar("T")


@dataclass(frozen=True, order=True)
class File:
    """A file with what tells its contents apart: its size, and its ETag or time of change."""

    url: str
    size: int
    version: str

    @property
    def name(self) -> str:
        return posixpath.basename(redact(self.url))


Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str] | File]


def redact(text: str) -> str:
    """The text without the passwords and query strings of its URLs, which may hold tokens."""
    return re.sub(r"(://)(?:[^/\s@]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?", r"\1\2", text)


def is_local(url: str) -> bool:
    return "://" not in url


def filesystem(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that serves a URL or path, and the path within it."""
    if is_local(url):
        return LocalFileSystem(auto_mkdir=True), LocalFileSystem._strip_protocol(url)
    try:
        # Other processes write here too, so a remembered listing would be wrong.
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        protocol = url.partition("://")[0]
        remedy = " Run: pip install s3fs" if protocol == "s3" else ""
        raise CanopyscaleError(f"Cannot open {protocol}:// addresses: {error}.{remedy}") from error


def overlapped(request: Callable[[Any], T], items: Iterable[Any], url: str) -> list[T]:
    """`[request(item) for item in items]`, many at once if they wait on the storage at `url`."""
    if is_local(url):
        return list(map(request, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, items))


def find_files(source: Source, suffixes: tuple[str, ...] = ("",)) -> list[File]:
    """The files that a path, folder (searched in depth), glob or list of those names, sorted.

    From folders and globs, only visible files that end in one of the lower-case `suffixes` are
    taken. Finding nothing is an error.
    """
    if not isinstance(source, str | os.PathLike):
        found = (
            [each] if isinstance(each, File) else find_files(each, suffixes) for each in source
        )
        return sorted(set().union(*found))
    url = os.fspath(source)
    fs, path = filesystem(url)
    if fs.isfile(path):
        return [_file(path if is_local(url) else url, fs.info(path))]
    if fs.isdir(path):
        entries = fs.find(path, detail=True)
    elif pattern := _as_glob(fs, path):
        entries = _expand_glob(fs, pattern)
    else:
        raise CanopyscaleError(f"{redact(url)} does not exist. Check the path.")
    # An output folder among the inputs holds rasters too.
    outputs = {name.partition(f"/{RECORDS}/")[0] for name in entries if f"/{RECORDS}/" in name}
    inside_outputs = tuple(f"{folder}/" for folder in outputs)
    files = [
        _file(name if is_local(url) else fs.unstrip_protocol(name), entry)
        for name, entry in entries.items()
        if name.lower().endswith(suffixes)
        and not name.startswith(inside_outputs)
        and not posixpath.basename(name).startswith((".", "~$"))
        and (not is_local(url) or os.path.isfile(name))
    ]
    if not files:
        kinds = f" ending in {', '.join(suffixes)}" if any(suffixes) else ""
        raise CanopyscaleError(f"No file{kinds} matches {redact(url)}. Check the path.")
    return sorted(files)


def with_sidecars(files: Sequence[File]) -> list[File]:
    """The files, and the others that make up each shapefile among them."""
    stems = [file.url[:-3] for file in files if file.url.lower().endswith(".shp")]
    parts = (".dbf", ".prj", ".cpg", ".shp")
    return [*files, *find_files([f"{stem}[dpcsDPCS]??" for stem in stems], parts)]


def _as_glob(fs: fsspec.AbstractFileSystem, path: str) -> str | None:
    """The path as a pattern, if it is one. A folder that exists is meant literally."""
    folder = posixpath.dirname(path)
    while glob.has_magic(folder) and not fs.isdir(folder):
        folder = posixpath.dirname(folder)
    rest = path[len(folder) :]
    return glob.escape(folder) + rest if glob.has_magic(rest) else None


def _expand_glob(fs: fsspec.AbstractFileSystem, pattern: str) -> dict[str, dict[str, Any]]:
    """Files that match, and the files inside folders that match."""
    entries: dict[str, dict[str, Any]] = {}
    for name, entry in fs.glob(pattern, detail=True).items():
        entries.update(
            fs.find(name, detail=True) if entry["type"] == "directory" else {name: entry}
        )
    return entries


def _file(url: str, entry: dict[str, Any]) -> File:
    if is_local(url):
        status = os.stat(url)  # follows links, which a listing does not
        return File(url, status.st_size, str(status.st_mtime_ns))
    changed = (entry.get(key) for key in ("ETag", "etag", "mtime", "LastModified", "created"))
    return File(url, entry["size"], str(next(filter(None, changed), "")))

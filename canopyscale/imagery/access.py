"""Reaching a scene's files, on disk, in a bundle or behind a URL."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager

import rasterio

from canopyscale.core.files import File, filesystem, redact
from canopyscale.core.rasters import open_raster
from canopyscale.imagery.scenes import Asset, UnreadableScene

# Listing a folder of thousands of granules would take longer than reading one.
_GDAL_OPTIONS = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}


@contextmanager
def open_asset(asset: Asset) -> Iterator[rasterio.DatasetReader]:
    path = asset.url
    if asset.member:
        path = f"/vsisubfile/{asset.member[1]}_{asset.member[2]},{path}"
    with open_raster(path, **_GDAL_OPTIONS) as raster:
        yield raster


def read_bytes(asset: Asset) -> bytes:
    fs, path = filesystem(asset.url)
    start, end = (asset.member[1], asset.member[1] + asset.member[2]) if asset.member else (0, None)
    try:
        return fs.cat_file(path, start, end)
    except OSError as error:
        raise UnreadableScene(redact(f"Cannot read {asset}: {error}")) from None


def bundle_members(file: File) -> list[Asset]:
    """The files in a .tar bundle, which are then read in place."""
    fs, path = filesystem(file.url)
    try:
        with fs.open(path, block_size=2**14) as stream, tarfile.open(None, "r:", stream) as bundle:
            members = [(m.name, m.offset_data, m.size) for m in bundle if m.isfile()]
    except (tarfile.TarError, OSError) as error:
        raise UnreadableScene(
            f"Cannot read {redact(file.url)}: {error}. Download it again, or unpack it if it is "
            "compressed."
        ) from error
    assets = (Asset.of(file)._replace(member=member) for member in members)
    return [asset for asset in assets if not asset.name.startswith(".")]

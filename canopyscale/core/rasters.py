"""Opening raster files, with errors that name the file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rasterio
from odc.geo.geobox import GeoBox
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.files import filesystem, is_local, redact

# GDAL's default cache is 5% of the node's memory, in every process.
_GDAL_OPTIONS = {"GDAL_CACHEMAX": 64 * 2**20}


@contextmanager
def open_raster(url: str, **gdal_options: Any) -> Iterator[rasterio.DatasetReader]:
    """Open a path, a GDAL path or a URL. A failure while it is open names the file too."""
    opener, path = (None, url) if is_local(url) or url.startswith("http") else filesystem(url)
    try:
        with rasterio.Env(**_GDAL_OPTIONS | gdal_options):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", NotGeoreferencedWarning)  # see raster_grid
                raster = rasterio.open(path, opener=opener)
            with raster:
                yield raster
    except RasterioError as error:
        # Not chained, because GDAL's own message may quote a signed URL.
        raise CanopyscaleError(redact(f"Cannot read {url}: {error.__cause__ or error}")) from None


def raster_grid(raster: rasterio.DatasetReader) -> GeoBox:
    if not raster.crs:
        raise CanopyscaleError(
            f"{redact(raster.name)} has no CRS. Assign the right one, for example with "
            "`rio edit-info --crs EPSG:32719 FILE`."
        )
    return GeoBox(raster.shape, raster.transform, raster.crs)

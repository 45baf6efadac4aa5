"""Writing Cloud Optimized GeoTIFFs of any size in bounded memory."""

import math
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from odc.geo.geobox import GeoBox

from canopyscale.core.folder import Folder
from canopyscale.core.grid import Window
from canopyscale.mapping.stac import stac_item

BLOCK = 512
_SMALLEST_OVERVIEW = 256
_TAGS = ("target", "imagery", "model", "kriging", "interval")


def published_paths(name: str) -> tuple[str, str]:
    return f"{name}.tif", f"{name}.json"


def publish(
    output: Folder,
    name: str,
    grid: GeoBox,
    bands: Sequence[str],
    blocks: Iterable[tuple[Window, np.ndarray]],
    provenance: Mapping[str, Any],
) -> None:
    """Write a map's COG and, beside it, its STAC item."""
    cog, item = published_paths(name)
    tags = {key: str(provenance[key]) for key in _TAGS if provenance.get(key) is not None}
    write_cog(output, cog, grid, bands, blocks, tags)
    output.write_json(item, stac_item(cog, grid, bands, provenance))


def write_cog(
    output: Folder,
    path: str,
    grid: GeoBox,
    bands: Sequence[str],
    blocks: Iterable[tuple[Window, np.ndarray]],
    tags: Mapping[str, str],
) -> None:
    """Store float32 (bands, h, w) blocks, given in any order. What no block covers is NaN.

    A COG's overviews come before its pixels, so the blocks first go to a draft in the local
    temporary folder. Overviews are means of the valid pixels.
    """
    with (
        tempfile.TemporaryDirectory(prefix="canopyscale-") as folder,
        rasterio.Env(GDAL_CACHEMAX=128 * 2**20),
    ):
        draft, finished = os.path.join(folder, "draft.tif"), os.path.join(folder, "map.tif")
        with _create_draft(draft, grid, len(bands)) as file:
            file.descriptions = tuple(bands)
            file.update_tags(**tags)
            for (rows, columns), values in blocks:
                file.write(values, window=((rows.start, rows.stop), (columns.start, columns.stop)))
        halvings = math.ceil(math.log2(max(grid.shape) / _SMALLEST_OVERVIEW))
        rasterio.shutil.copy(
            draft,
            finished,
            driver="COG",
            blocksize=BLOCK,
            compress="DEFLATE",  # which every GIS reads
            level=1,  # floats gain little from more effort
            predictor="YES",
            overview_resampling="AVERAGE",
            overview_count=max(halvings, 1) if max(grid.shape) > 1 else 0,
            bigtiff="IF_SAFER",
        )
        os.remove(draft)
        output.upload(finished, path)


def _create_draft(path: str, grid: GeoBox, count: int) -> rasterio.io.DatasetWriter:
    return rasterio.open(
        path,
        "w",
        driver="GTiff",
        height=grid.height,
        width=grid.width,
        count=count,
        dtype="float32",
        nodata=np.nan,
        crs=str(grid.crs),
        transform=grid.affine,
        tiled=True,
        blockxsize=BLOCK,
        blockysize=BLOCK,
        interleave="band",
        sparse_ok=True,
        bigtiff="YES",
    )

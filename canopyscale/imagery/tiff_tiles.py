"""Decoding the 16-bit, deflated tiles that both archives deliver, without going through GDAL.

GDAL still reads the header and says where each tile is. A row of tiles is then fetched in one
piece and inflated by libdeflate, and one pass undoes the TIFF predictor, which stores each value
as its difference from the one to its left. That saves GDAL's block cache and two copies.
"""

import deflate
import numpy as np
import rasterio

from canopyscale.core import lanes
from canopyscale.core.grid import Window
from canopyscale.core.jit import kernel
from canopyscale.imagery.access import Contents

# Tiles further apart than this are not neighbours in the file.
_LARGEST_GAP = 64
_LANES = 8  # a TIFF tile's width is a multiple of 16


def has_archive_layout(raster: rasterio.DatasetReader, contents: Contents) -> bool:
    structure = raster.tags(ns="IMAGE_STRUCTURE")
    return (
        (structure.get("COMPRESSION"), structure.get("PREDICTOR")) == ("DEFLATE", "2")
        and raster.dtypes in (("int16",), ("uint16",))
        and raster.block_shapes[0][0] == raster.block_shapes[0][1] != raster.width
        and raster.block_shapes[0][1] % _LANES == 0
        and contents.read(0, 2) == b"II"  # a little-endian TIFF
    )


def read_tiles(
    raster: rasterio.DatasetReader, contents: Contents, window: Window
) -> np.ndarray | None:
    """A window of a file with the archives' layout, or None if a tile is absent or damaged."""
    (rows, columns), side = window, raster.block_shapes[0][0]
    values = np.empty((rows.stop - rows.start, columns.stop - columns.start), np.uint16)
    across = range(columns.start // side, (columns.stop - 1) // side + 1)
    for y in range(rows.start // side, (rows.stop - 1) // side + 1):
        spans = [_span(raster, x, y) for x in across]
        start, length = spans[0][0], sum(size + _LARGEST_GAP for _, size in spans)
        if start < spans[-1][0] < start + length:
            contents.read(start, length)
        for x, (offset, size) in zip(across, spans, strict=True):
            try:
                tile = deflate.zlib_decompress(contents.read(offset, size), 2 * side * side)
            except deflate.DeflateError:
                return None
            if len(tile) != 2 * side * side:
                return None
            top, left = y * side - rows.start, x * side - columns.start
            _add_up_rows(np.frombuffer(tile, np.uint16).reshape(side, side), values, top, left)
    return values.view(raster.dtypes[0])


def _span(raster: rasterio.DatasetReader, x: int, y: int) -> tuple[int, int]:
    offset, size = (
        raster.get_tag_item(f"BLOCK_{k}_{x}_{y}", "TIFF", 1) for k in ("OFFSET", "SIZE")
    )
    return int(offset or 0), int(size or 0)


@kernel
def _add_up_rows(differences: np.ndarray, values: np.ndarray, top: int, left: int) -> None:
    """Put a tile's values at (top, left), which may lie outside `values`."""
    side, width = differences.shape[1], values.shape[1]
    first, stop, sums = max(-left, 0), min(side, width - left), np.empty(side, np.uint16)
    is_inside = stop - first == side
    target = values.reshape(-1) if is_inside else sums
    for row in range(max(-top, 0), min(len(differences), len(values) - top)):
        start = (top + row) * width + left if is_inside else 0
        before = lanes.full_like(lanes.load(sums, 0, _LANES), 0)
        for column in range(0, side, _LANES):
            own = lanes.running_sum(lanes.load(differences, row * side + column, _LANES))
            lanes.store(target, start + column, before + own)
            before = before + lanes.repeat_last(own)
        for column in range(first, 0 if is_inside else stop):
            values[top + row, np.uint64(left + column)] = sums[np.uint64(column)]

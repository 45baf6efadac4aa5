"""Measuring the cells of a target grid, in any CRS, from the points of one block.

A block measures the cells whose centres it holds; its halo supplies the rest of their points. Over
so small an area the map from the cloud's CRS to the grid is affine to a few millimetres, so no
point goes through PROJ. Heights are grouped by cell with a counting sort, and each percentile is
found by selection.
"""

from dataclasses import dataclass

import numpy as np
from odc.geo.geobox import GeoBox

from canopyscale.core.grid import transform_points
from canopyscale.core.jit import kernel
from canopyscale.reference.lidar.blocks import BLOCK, SPAN, Block
from canopyscale.reference.lidar.clouds import FIRST
from canopyscale.reference.lidar.crs import Georeference
from canopyscale.reference.lidar.patch import Patch, locate
from canopyscale.reference.lidar.surface import CELL

_NO_TRANSECT = np.iinfo(np.int32).max
MEASUREMENT = np.dtype(
    [
        ("row", "i4"),
        ("column", "i4"),
        ("height", "f4"),
        ("count", "i4"),
        ("coverage", "f4"),
        ("transect", "i4"),
    ]
)

# Strays (birds, cloud, haze) are returns higher than any tree, or above a tall empty layer. A lone
# tree in a pasture stands above such a layer too, so the returns must also be few or very high.
_TALLEST_TREE = 120
_EMPTY_LAYER = 20
_TALLEST_LONE_TREE = 70
_FEW = 0.02
_DEEPEST = 10  # metres under the terrain; at a cliff, sound returns lie some way below it


@dataclass(frozen=True)
class Cells:
    """The cells of a grid that one block measures.

    `numbers` spans a window of the grid around the block, and numbers those cells (-1 elsewhere).
    `to_window` is the (2, 3) matrix from (x, y, 1) in the block to (column, row) in the window.
    """

    rows: np.ndarray
    columns: np.ndarray
    numbers: np.ndarray
    to_window: np.ndarray


def cells_of(block: Block, frame: Georeference, grid: GeoBox) -> Cells | None:
    """The cells whose centres lie in the block, or None when there are none."""
    corners = np.array([[0, SPAN, 0, SPAN], [0, 0, SPAN, SPAN]], dtype=float)
    x, y = (corners + block.origin[:, None]) / frame.xy_unit
    pixels = np.array(~grid.affine @ transform_points(x, y, frame.crs, grid.crs))
    first = np.maximum(np.floor(pixels.min(axis=1)), 0)
    stop = np.minimum(np.ceil(pixels.max(axis=1)), (grid.width, grid.height))
    if not (first < stop).all():
        return None
    rows, columns = np.mgrid[int(first[1]) : int(stop[1]), int(first[0]) : int(stop[0])]
    # Centres are transformed exactly, so that neighbouring blocks agree on who has which.
    x, y = grid.affine @ (columns + 0.5, rows + 0.5)
    x, y = transform_points(x, y, grid.crs, frame.crs)
    is_own = (x * frame.xy_unit // BLOCK == block.column) & (
        y * frame.xy_unit // BLOCK == block.row
    )
    if not is_own.any():
        return None
    numbers = np.where(is_own, is_own.cumsum().reshape(is_own.shape) - 1, -1).astype(np.int32)
    design = np.vstack([corners, np.ones(4)]).T
    to_window = np.linalg.lstsq(design, pixels.T - first)[0].T.copy()
    return Cells(rows[is_own], columns[is_own], numbers, to_window)


def measure(
    cells: Cells,
    block: Block,
    patch: Patch,
    terrain: np.ndarray,
    footprint: np.ndarray,
    percentile: float,
) -> np.ndarray:
    """A `MEASUREMENT` for each of the cells that has returns or lies partly in the footprint."""
    to_window = cells.to_window.copy()
    # A point on an edge goes to the cell to its north-east, in spite of rounding.
    to_window[:, 2] += to_window[:, :2] @ (np.array(patch.corner) + 1e-4)
    count = len(cells.rows)
    counts, transects = (
        np.zeros(count, dtype=np.int64),
        np.full(count, _NO_TRANSECT, dtype=np.int32),
    )
    placed = []
    for transect, points in block.batches():
        before = counts.copy()
        placed.append(_place(points, patch.corner, terrain, to_window, cells.numbers, counts))
        np.minimum(transects, transect, out=transects, where=counts > before)
    cursors = counts.cumsum() - counts
    heights = np.empty(counts.sum(), dtype=np.float32)
    while placed:
        _group(*placed.pop(), cursors, heights)

    result = np.empty(count, MEASUREMENT)
    result["row"], result["column"], result["transect"] = cells.rows, cells.columns, transects
    result["height"] = _percentiles(heights, counts, percentile / 100)
    result["count"] = counts
    to_patch = np.linalg.inv(np.vstack([to_window, (0, 0, 1)]))[:2] / CELL
    result["coverage"] = _coverage(footprint, to_patch, cells.numbers)[cells.numbers >= 0]
    return result[(counts > 0) | (result["coverage"] > 0)]


@kernel
def _place(
    points: np.ndarray,
    corner: tuple[float, float],
    terrain: np.ndarray,
    to_window: np.ndarray,
    numbers: np.ndarray,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The cell number and the height of each first return, which is added to `counts`."""
    cells, heights = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
    kept = 0
    for point in points:
        _, _, x, y, height = locate(point, corner, terrain)
        column = to_window[0, 0] * x + to_window[0, 1] * y + to_window[0, 2]
        row = to_window[1, 0] * x + to_window[1, 1] * y + to_window[1, 2]
        if 0 <= row < numbers.shape[0] and 0 <= column < numbers.shape[1]:
            cell = numbers[np.uint32(row), np.uint32(column)]
            if cell >= 0:
                is_kept = (point.roles & FIRST > 0) & (np.float32(height) < _TALLEST_TREE)
                is_kept &= height > -_DEEPEST
                cells[kept], heights[kept] = cell, height
                counts[cell] += is_kept
                kept += is_kept
    return cells[:kept], heights[:kept]


@kernel
def _group(cells: np.ndarray, heights: np.ndarray, cursors: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(cells)):
        cell = np.uint32(cells[i])
        out[np.uint64(cursors[cell])] = heights[i]
        cursors[cell] += 1


@kernel
def _percentiles(heights: np.ndarray, counts: np.ndarray, quantile: float) -> np.ndarray:
    """The quantile of each run of `counts` heights, whose strays are taken off `counts`."""
    result = np.full(len(counts), np.nan)
    layers = np.empty(_TALLEST_TREE + 1, np.int64)
    start = 0
    for cell in range(len(counts)):
        run = heights[start : start + counts[cell]]
        start += len(run)
        if len(run) == 0:
            continue
        counts[cell] = _count_without_strays(run, layers)  # strays are the highest ranks
        position = quantile * (counts[cell] - 1)
        # Only the top layers, from the one that holds the rank upwards, need selection.
        rank, layer = int(position), 0
        while layers[layer] <= rank:
            rank, layer = rank - layers[layer], layer + 1
        kept, floor = 0, layer if layer else -np.inf
        for height in run:
            run[kept] = height
            kept += height >= floor
        below = above = _select(run[:kept], rank)
        if position % 1:
            above = _select(run[rank + 1 : kept], 0)
        result[cell] = below + position % 1 * (above - below)
    return result


@kernel
def _count_without_strays(heights: np.ndarray, layers: np.ndarray) -> int:
    layers[:] = 0
    for height in heights:
        layers[np.uint32(max(height, np.float32(0)))] += 1
    below, empty = 0, 0
    for layer in range(len(layers)):
        is_aloft = layers[layer] > 0 and below > 0 and empty >= _EMPTY_LAYER
        if is_aloft and (layer >= _TALLEST_LONE_TREE or 1 - below / len(heights) < _FEW):
            break
        below += layers[layer]
        empty = 0 if layers[layer] else empty + 1
    return below


@kernel
def _select(values: np.ndarray, rank: int) -> float:
    """The value of a rank, by Hoare's selection. Larger values end up after it."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, i, j = values[(low + high) // 2], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < rank:
            low = i
        if rank < i:
            high = j
    return values[rank]


@kernel
def _coverage(footprint: np.ndarray, to_patch: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The share of each numbered cell in the footprint, sampled about once per footprint cell."""
    side = max(2, round(np.hypot(to_patch[0, 0], to_patch[1, 0])))
    inside = np.zeros(numbers.shape)
    for row in range(numbers.shape[0]):
        for column in range(numbers.shape[1]):
            if numbers[row, column] < 0:
                continue
            for i in range(side):
                for j in range(side):
                    u, v = column + (j + 0.5) / side, row + (i + 0.5) / side
                    x = to_patch[0, 0] * u + to_patch[0, 1] * v + to_patch[0, 2]
                    y = to_patch[1, 0] * u + to_patch[1, 1] * v + to_patch[1, 2]
                    if 0 <= y < footprint.shape[0] and 0 <= x < footprint.shape[1]:
                        inside[row, column] += footprint[int(y), int(x)]
            inside[row, column] /= side * side
    return inside

"""The exact share of each pixel that a polygon covers, and area-weighted means from it.

An edge that descends by `dy` within a row adds `dy` to the cover of every pixel to its right, and
to the pixel it passes through in proportion to the part on its right; a rising edge takes as much
away. Each edge notes only these changes, and a running sum along the rows gives the areas (Green's
theorem). The cost is the polygon's perimeter plus its bounding box, with no clipping of geometry.
"""

import numpy as np
import shapely

from canopyscale.core.jit import kernel

_ROUNDING = 1e-9


def edges_of(shapes: np.ndarray) -> list[np.ndarray]:
    """Each shape's edges as rows of (x0, y0, x1, y1), with its holes wound against its shells."""
    polygons, shape_of = shapely.get_parts(shapely.orient_polygons(shapes), return_index=True)
    rings, polygon_of = shapely.get_rings(polygons, return_index=True)
    points, ring_of = shapely.get_coordinates(rings, return_index=True)
    joined = ring_of[:-1] == ring_of[1:]
    edges = np.hstack([points[:-1], points[1:]])[joined]
    owners = shape_of[polygon_of[ring_of[:-1][joined]]]
    return np.split(edges, np.searchsorted(owners, np.arange(1, len(shapes))))


@kernel
def covered_shares(edges: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    """The shares, (height, width), from a corner pixel on; edges are in (column, row) units."""
    changes = np.zeros((height, width + 1))
    for x0, y0, x1, y1 in edges:
        _note_edge(x0 - left, y0 - top, x1 - left, y1 - top, changes, height, width)
    shares = np.empty((height, width))
    for row in range(height):
        share = 0.0
        for column in range(width):
            share += changes[row, column]
            shares[row, column] = min(share, 1.0) if share > _ROUNDING else 0.0
    return shares


@kernel
def average_quadrilaterals(
    pixels: np.ndarray, columns: np.ndarray, rows: np.ndarray, mean: np.ndarray, covered: np.ndarray
) -> None:
    """Fill `mean` and `covered` (h, w) for cells whose corners (h + 1, w + 1) are in pixel units.

    NaN pixels, and everything beyond the raster, count as uncovered.
    """
    height, width = pixels.shape
    x, y, changes = np.empty(4), np.empty(4), np.empty((8, 8))
    for i in range(mean.shape[0]):
        for j in range(mean.shape[1]):
            mean[i, j], covered[i, j] = np.nan, 0.0
            for corner in range(4):
                down, across = corner // 2, (corner + 1) // 2 % 2
                x[corner], y[corner] = columns[i + down, j + across], rows[i + down, j + across]
            if not (x.max() > 0 and x.min() < width and y.max() > 0 and y.min() < height):
                continue
            if not np.isfinite(x.sum() + y.sum()):
                continue
            left, top = int(np.floor(x.min())), int(np.floor(y.min()))
            span, depth = int(x.max() - left) + 1, int(y.max() - top) + 1
            if changes.shape[0] < depth or changes.shape[1] <= span:
                changes = np.empty((depth + 2, span + 3))
            changes[:depth, : span + 1] = 0.0
            for a in range(4):
                b = (a + 1) % 4
                _note_edge(x[a] - left, y[a] - top, x[b] - left, y[b] - top, changes, depth, span)
            area = weight = total = 0.0
            for row in range(top, top + depth):
                share = 0.0
                for column in range(left, left + span):
                    share += changes[row - top, column - left]
                    area += share
                    if 0 <= row < height and 0 <= column < width:
                        value = pixels[row, column]
                        if not np.isnan(value):
                            weight += share
                            total += share * value
            if weight / area > 1e-6:
                mean[i, j], covered[i, j] = total / weight, weight / area


@kernel
def _note_edge(
    x0: float, y0: float, x1: float, y1: float, changes: np.ndarray, height: int, width: int
) -> None:
    """Add an edge's changes to a window. `changes` has at least one column more than that."""
    if y0 == y1:
        return
    slope, sign = (x1 - x0) / (y1 - y0), 1.0 if y1 < y0 else -1.0
    low, high = max(min(y0, y1), 0.0), min(max(y0, y1), height)
    for row in range(int(low), int(np.ceil(high))):
        enter, leave = max(low, row), min(high, row + 1)
        xa, xb = x0 + (enter - y0) * slope, x0 + (leave - y0) * slope
        start, end, drop = min(xa, xb), max(xa, xb), sign * (leave - enter)
        x = start
        while x < width:
            # Everything left of the window is one step, and counts as lying on its left edge.
            column = int(max(x, 0.0))
            stop = min(end, 0.0 if x < 0 else column + 1.0)
            part = drop * (stop - x) / (end - start) if end > start else drop
            middle = max((x + stop) / 2 - column, 0.0)
            changes[row, column] += part * (1 - middle)
            changes[row, column + 1] += part * middle
            if stop >= end:
                break
            x = stop

"""The exact share of each cell that a polygon covers.

An edge that descends by `dy` within a row adds `dy` to the cover of every cell to its right, and
to the cell it passes through in proportion to the part on its right; a rising edge takes as much
away. Each edge notes only these changes, and a running sum along the rows gives the areas. The
cost is the polygon's perimeter plus its bounding box, with no clipping of geometry.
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
    """The shares, (height, width), from a corner cell on; edges are in (column, row) units."""
    changes = np.zeros((height, width + 1))
    for edge in range(len(edges)):
        x0, x1 = edges[edge, 0] - left, edges[edge, 2] - left
        y0, y1 = edges[edge, 1] - top, edges[edge, 3] - top
        if y0 == y1:
            continue
        slope, sign = (x1 - x0) / (y1 - y0), 1.0 if y1 < y0 else -1.0
        low, high = max(min(y0, y1), 0.0), min(max(y0, y1), height)
        for row in range(int(low), int(np.ceil(high))):
            enter, leave = max(low, row), min(high, row + 1)
            xa, xb = x0 + (enter - y0) * slope, x0 + (leave - y0) * slope
            _cross_row(changes[row], min(xa, xb), max(xa, xb), sign * (leave - enter))
    shares = np.empty((height, width))
    for row in range(height):
        share = 0.0
        for column in range(width):
            share += changes[row, column]
            shares[row, column] = min(share, 1.0) if share > _ROUNDING else 0.0
    return shares


@kernel(inline="always")
def _cross_row(changes: np.ndarray, start: float, end: float, drop: float) -> None:
    """Note a piece of an edge that stays in one row and runs from x = `start` to `end`."""
    width = len(changes) - 1
    x = start
    while x < width:
        # Everything left of the window is one step, and counts as lying on its left edge.
        column = int(max(x, 0.0))
        stop = min(end, 0.0 if x < 0 else column + 1.0)
        part = drop * (stop - x) / (end - start) if end > start else drop
        middle = max((x + stop) / 2 - column, 0.0)
        changes[column] += part * (1 - middle)
        changes[column + 1] += part * middle
        if stop >= end:
            break
        x = stop

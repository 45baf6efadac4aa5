"""Exact area-weighted means of a raster over quadrilaterals.

Each edge is walked through the pixels it crosses, leaving its signed height in them. A running sum
along each row then gives the share of every pixel that lies inside (Green's theorem), for any
rotation and any ratio of cell sizes.
"""

import numpy as np

from canopyscale.core.jit import kernel


@kernel
def average_quadrilaterals(
    pixels: np.ndarray, columns: np.ndarray, rows: np.ndarray, mean: np.ndarray, covered: np.ndarray
) -> None:
    """Fill `mean` and `covered` (h, w) for cells whose corners (h + 1, w + 1) are in pixel units.

    NaN pixels, and everything beyond the raster, count as uncovered.
    """
    height, width = pixels.shape
    x, y, scratch = np.empty(4), np.empty(4), np.empty(64)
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
            span, depth = int(x.max() - left) + 2, int(y.max() - top) + 1
            if scratch.size < span * depth:
                scratch = np.empty(2 * span * depth)
            scratch[: span * depth] = 0.0
            for a in range(4):
                b = (a + 1) % 4
                _walk_edge(x[a] - left, y[a] - top, x[b] - left, y[b] - top, scratch, span)
            area = weight = total = 0.0
            for row in range(top, top + depth):
                share = 0.0
                for column in range(left, left + span):
                    share += scratch[(row - top) * span + column - left]
                    area += share
                    if 0 <= row < height and 0 <= column < width:
                        value = pixels[row, column]
                        if not np.isnan(value):
                            weight += share
                            total += share * value
            if weight / area > 1e-6:
                mean[i, j], covered[i, j] = total / weight, weight / area


@kernel
def _walk_edge(x0: float, y0: float, x1: float, y1: float, heights: np.ndarray, span: int) -> None:
    if y0 == y1:
        return
    sign, slope = 1.0 if y1 > y0 else -1.0, (x1 - x0) / (y1 - y0)
    for row in range(int(min(y0, y1)), int(np.ceil(max(y0, y1)))):
        start, stop = max(min(y0, y1), row), min(max(y0, y1), row + 1)
        first, last = x0 + (start - y0) * slope, x0 + (stop - y0) * slope
        low, high = min(first, last), max(first, last)
        leftmost, rightmost = min(max(int(low), 0), span - 2), min(int(high), span - 2)
        for column in range(leftmost, rightmost + 1):
            enter, leave = max(low, column), min(high, column + 1)
            part = 1.0 if leftmost == rightmost else (leave - enter) / (high - low)
            height, middle = sign * (stop - start) * part, (enter + leave) / 2 - column
            heights[row * span + column] += height * (1 - middle)
            heights[row * span + column + 1] += height * middle

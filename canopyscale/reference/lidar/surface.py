"""A continuous surface through scattered ground points, as one plane per 2 m cell.

Each plane is a least-squares fit to all the points, with weights that fall with about the fifth
power of distance. The surface therefore follows the nearest points closely, crosses gaps of any
size smoothly, and carries a slope on past the last point, which a triangulation cannot.

The sums that define a fit (its moments) add up, so a pyramid gives all fits in linear time: sum
the moments into ever coarser cells, then hand a small share of each level back to the one below.

Points travel as a (rows, columns, 3) array that holds at most one x, y, z per cell, with NaN for
none. Rows run from south to north, and x and y count from the corner of cell (0, 0).
"""

import numpy as np

from canopyscale.core.jit import kernel

CELL = 2.0  # metres

_COARSER_SHARE = 1 / 32
_MOMENTS = 9


def fit_surface(points: np.ndarray, chosen: np.ndarray, coarseness: int = 0) -> np.ndarray:
    """For each cell (a, b, c), such that a + b x + c y is the surface through the chosen points.

    Each step of `coarseness` doubles the side of the squares that share one plane.
    """
    levels = [_moments(points, chosen, coarseness)]
    while max(levels[-1].shape[:2]) > 1:
        levels.append(_coarsen(levels[-1]))
    for level in reversed(range(len(levels) - 1)):
        _add_share(levels[level + 1], levels[level])
    planes = np.empty_like(points)
    _solve_planes(levels[0], coarseness, planes)
    return planes


def has_point(points: np.ndarray) -> np.ndarray:
    return ~np.isnan(points[..., 2])


@kernel(inline="always")
def add_moments(sums: np.ndarray, x: float, y: float, z: float, weight: float) -> None:
    sums[0] += weight
    sums[1] += weight * x
    sums[2] += weight * y
    sums[3] += weight * z
    sums[4] += weight * x * x
    sums[5] += weight * x * y
    sums[6] += weight * y * y
    sums[7] += weight * x * z
    sums[8] += weight * y * z


@kernel(inline="always")
def solve_plane(sums: np.ndarray) -> tuple[float, float, float]:
    """The least-squares plane. It is level in any direction in which the points do not spread."""
    share = 1 / sums[0]
    x, y, z = sums[1] * share, sums[2] * share, sums[3] * share
    xx, yy = sums[4] * share - x * x + 1e-3, sums[6] * share - y * y + 1e-3
    xy, xz, yz = sums[5] * share - x * y, sums[7] * share - x * z, sums[8] * share - y * z
    scale = 1 / (xx * yy - xy * xy)
    east, north = (xz * yy - yz * xy) * scale, (yz * xx - xz * xy) * scale
    return z - east * x - north * y, east, north


@kernel
def _moments(points: np.ndarray, chosen: np.ndarray, level: int) -> np.ndarray:
    rows, columns = chosen.shape
    sums = np.zeros((((rows - 1) >> level) + 1, ((columns - 1) >> level) + 1, _MOMENTS))
    for row in range(rows):
        for column in range(columns):
            if chosen[row, column]:
                x, y, z = points[row, column, 0], points[row, column, 1], points[row, column, 2]
                add_moments(sums[row >> level, column >> level], x, y, z, 1.0)
    return sums


@kernel
def _coarsen(fine: np.ndarray) -> np.ndarray:
    rows, columns, _ = fine.shape
    coarse = np.zeros(((rows + 1) // 2, (columns + 1) // 2, _MOMENTS))
    for row in range(rows):
        for column in range(columns):
            for k in range(_MOMENTS):
                coarse[row >> 1, column >> 1, k] += fine[row, column, k]
    return coarse


@kernel
def _add_share(coarse: np.ndarray, fine: np.ndarray) -> None:
    """Add the coarser level, interpolated bilinearly, to the finer one."""
    for row in range(fine.shape[0]):
        near = coarse[row >> 1]
        far = coarse[min(max((row >> 1) + 2 * (row & 1) - 1, 0), len(coarse) - 1)]
        for column in range(fine.shape[1]):
            own = column >> 1
            other = min(max(own + 2 * (column & 1) - 1, 0), len(near) - 1)
            for k in range(_MOMENTS):
                blend = 9 * near[own, k] + 3 * (near[other, k] + far[own, k]) + far[other, k]
                fine[row, column, k] += blend * (_COARSER_SHARE / 16)


@kernel
def _solve_planes(sums: np.ndarray, level: int, planes: np.ndarray) -> None:
    rows, columns, _ = planes.shape
    for i in range(sums.shape[0]):
        for j in range(sums.shape[1]):
            a, b, c = solve_plane(sums[i, j])
            for row in range(i << level, min((i + 1) << level, rows)):
                for column in range(j << level, min((j + 1) << level, columns)):
                    planes[row, column, 0], planes[row, column, 1] = a, b
                    planes[row, column, 2] = c

"""The points of one block, seen through the 2 m cells that they occupy."""

from collections.abc import Iterable

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.reference.lidar.blocks import SPAN
from canopyscale.reference.lidar.clouds import GROUND, LAST
from canopyscale.reference.lidar.surface import CELL


class Patch:
    """Summarises batches of points, which it reads again for each question.

    Its arrays are cropped to the occupied cells, since a transect fills little of most blocks.

    Attributes
    ----------
    corner
        The x and y, within the block, from which the patch's own coordinates count.
    counts
        The points in each cell.
    provided
        The mean of the points in each cell that the provider classed as ground.
    """

    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self.batches = batches
        side = int(SPAN / CELL)
        counts, sums = np.zeros((side, side), dtype=np.int32), np.zeros((side, side, 4))
        for points in batches:
            _count_and_sum_ground(points, counts, sums)
        rows, columns = np.flatnonzero(counts.any(axis=1)), np.flatnonzero(counts.any(axis=0))
        crop = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        self.corner = columns[0] * CELL, rows[0] * CELL
        self.counts = counts[crop].copy()
        self.provided = _means(sums[crop]) - (*self.corner, 0)

    @property
    def density(self) -> float:
        """Points per square metre, where there are any."""
        return self.counts.sum() / np.count_nonzero(self.counts) / CELL**2

    def level_surface(self) -> np.ndarray:
        return np.zeros((*self.counts.shape, 3))

    def lowest(self, surface: np.ndarray, floor: np.ndarray | None = None) -> np.ndarray:
        """In each cell, the last return that lies lowest on a surface, but not under `floor`."""
        lowest, heights = np.full(surface.shape, np.nan), np.full(self.counts.shape, np.inf)
        for points in self.batches:
            if floor is not None:
                points = points[_heights_above(points, self.corner, floor) >= 0]
            _keep_lowest(points, self.corner, surface, heights, lowest)
        return lowest

    def mean_between(self, surface: np.ndarray, floor: float, ceiling: float) -> np.ndarray:
        """In each cell, the mean of the last returns within a range of heights above a surface."""
        sums = np.zeros((*self.counts.shape, 4))
        for points in self.batches:
            _sum_between(points, self.corner, surface, floor, ceiling, sums)
        return _means(sums)


def _means(sums: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return sums[..., :3] / sums[..., 3:]


@kernel(inline="always")
def locate(
    point: np.void, corner: tuple[float, float], surface: np.ndarray
) -> tuple[np.uint32, np.uint32, float, float, float]:
    """A point's row, column, x and y in the patch, and its height above a surface."""
    x, y = point["x"] - corner[0], point["y"] - corner[1]
    row, column = np.uint32(y / CELL), np.uint32(x / CELL)
    below = surface[row, column, 0] + surface[row, column, 1] * x + surface[row, column, 2] * y
    return row, column, x, y, point["z"] - below


@kernel(inline="always")
def _add(sums: np.ndarray, row: int, column: int, x: float, y: float, z: float) -> None:
    sums[row, column, 0] += x
    sums[row, column, 1] += y
    sums[row, column, 2] += z
    sums[row, column, 3] += 1


@kernel
def _count_and_sum_ground(points: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> None:
    for point in points:
        row, column = np.uint32(point.y / CELL), np.uint32(point.x / CELL)
        counts[row, column] += 1
        if point.roles & GROUND:
            _add(sums, row, column, point.x, point.y, point.z)


@kernel
def _heights_above(
    points: np.ndarray, corner: tuple[float, float], surface: np.ndarray
) -> np.ndarray:
    heights = np.empty(len(points))
    for i in range(len(points)):
        heights[i] = locate(points[i], corner, surface)[4]
    return heights


@kernel
def _keep_lowest(
    points: np.ndarray,
    corner: tuple[float, float],
    surface: np.ndarray,
    heights: np.ndarray,
    lowest: np.ndarray,
) -> None:
    for point in points:
        row, column, x, y, height = locate(point, corner, surface)
        rank = height + 1e-7 * x + 1e-10 * y  # ties must not fall to the order of the points
        if (rank < heights[row, column]) & (point.roles & LAST > 0):
            heights[row, column] = rank
            lowest[row, column, 0], lowest[row, column, 1], lowest[row, column, 2] = x, y, point.z


@kernel
def _sum_between(
    points: np.ndarray,
    corner: tuple[float, float],
    surface: np.ndarray,
    floor: float,
    ceiling: float,
    sums: np.ndarray,
) -> None:
    for point in points:
        row, column, x, y, height = locate(point, corner, surface)
        if (height > floor) & (height < ceiling) & (point.roles & LAST > 0):
            _add(sums, row, column, x, y, point.z)

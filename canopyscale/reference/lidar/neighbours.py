"""Judging points by their neighbours, which are found by spiralling out through the cells.

Every test measures from a plane that follows the terrain, so steepness alone changes nothing.
Points are laid out as in `surface`, and `places` is an (n, 2) array of rows and columns.
"""

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.reference.lidar.surface import CELL, add_moments, solve_plane

_REACH = 48  # cells
_SQUARE = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1].reshape(2, -1).T
_SPIRAL = _SQUARE[np.argsort(np.hypot(*_SQUARE.T), kind="stable")[1 : int(np.pi * _REACH**2)]]

_PEERS = 3  # at about a point's own level, that show it is no outlier
_CLUMP = 6  # metres within which outliers may keep each other company
_PEER_RISE, _PEER_SLOPE = 0.5, 0.15
_PLANE_POINTS = 8
_SIDE_POINTS, _SIDE_CHOICE = 6, 24  # a side's plane uses the nearest 6 on that side, of 24
_SIDE_RISE, _SIDE_SLOPE, _SIDE_SCATTERS = 0.3, 0.01, 2.5


def lone_pits(
    points: np.ndarray, present: np.ndarray, trend: np.ndarray, radius: float
) -> np.ndarray:
    """Which cells hold a point so low that almost nothing within `radius` metres comes near."""
    first, stop = (int(np.pi * (metres / CELL) ** 2) for metres in (_CLUMP, radius))
    return _lone_pits(points, present, trend, _SPIRAL[first:stop])


def rise_and_gap(points: np.ndarray, ground: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each place's height above the plane of the other ground near it, and its distance from it."""
    return _rise_and_gap(points, ground, np.ascontiguousarray(places), _SPIRAL)


def continues_slope(points: np.ndarray, ground: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Which places extend the even ground on one side of them, as a crest or a cliff's top does."""
    return _continues_slope(points, ground, np.ascontiguousarray(places), _SPIRAL)


@kernel
def _lone_pits(
    points: np.ndarray, present: np.ndarray, trend: np.ndarray, spiral: np.ndarray
) -> np.ndarray:
    rows, columns = present.shape
    pits = np.zeros((rows, columns), np.bool_)
    for row in range(rows):
        for column in range(columns):
            if not present[row, column]:
                continue
            peers = others = 0
            for step in range(len(spiral)):
                i, j = row + spiral[step, 0], column + spiral[step, 1]
                if 0 <= i < rows and 0 <= j < columns and present[i, j]:
                    east = points[i, j, 0] - points[row, column, 0]
                    north = points[i, j, 1] - points[row, column, 1]
                    rise = points[i, j, 2] - points[row, column, 2]
                    rise -= trend[row, column, 1] * east + trend[row, column, 2] * north
                    peers += rise < _PEER_RISE + _PEER_SLOPE * np.sqrt(east**2 + north**2)
                    others += 1
                    if peers == _PEERS:
                        break
            pits[row, column] = peers < _PEERS and others > 10 * _PEERS
    return pits


@kernel
def _rise_and_gap(
    points: np.ndarray, ground: np.ndarray, places: np.ndarray, spiral: np.ndarray
) -> np.ndarray:
    result = np.zeros((2, len(places)))
    near, sums = np.empty((_PLANE_POINTS, 4)), np.empty(9)
    for place in range(len(places)):
        found = _gather(points, ground, places[place, 0], places[place, 1], spiral, near)
        if found < 3:  # no plane, so nothing speaks against the point
            continue
        sums[:] = 0
        for i in range(found):
            add_moments(sums, near[i, 0], near[i, 1], near[i, 2], 1 / (1 + near[i, 3]) ** 2)
        result[0, place] = -solve_plane(sums)[0]
        result[1, place] = (near[0, 3] + near[1, 3] + near[2, 3]) / 3
    return result


@kernel
def _continues_slope(
    points: np.ndarray, ground: np.ndarray, places: np.ndarray, spiral: np.ndarray
) -> np.ndarray:
    result = np.zeros(len(places), np.bool_)
    near, sums = np.empty((_SIDE_CHOICE, 4)), np.empty(9)
    east, north = np.cos(np.arange(8) * np.pi / 4), np.sin(np.arange(8) * np.pi / 4)
    for place in range(len(places)):
        found = _gather(points, ground, places[place, 0], places[place, 1], spiral, near)
        for side in range(8):
            sums[:] = 0
            squares = distances = 0.0
            for i in range(found):
                if east[side] * near[i, 0] + north[side] * near[i, 1] > 0.1 * near[i, 3]:
                    add_moments(sums, near[i, 0], near[i, 1], near[i, 2], 1.0)
                    squares += near[i, 2] ** 2
                    distances += near[i, 3]
                    if sums[0] == _SIDE_POINTS:
                        break
            if sums[0] < _SIDE_POINTS:
                continue
            a, b, c = solve_plane(sums)
            unexplained = max(squares - a * sums[3] - b * sums[7] - c * sums[8], 0.0)
            doubt = _SIDE_SCATTERS * np.sqrt(unexplained / (_SIDE_POINTS - 3))
            if max(-a, 0.0) + doubt < _SIDE_RISE + _SIDE_SLOPE * distances / _SIDE_POINTS:
                result[place] = True
                break
    return result


@kernel
def _gather(
    points: np.ndarray,
    ground: np.ndarray,
    row: int,
    column: int,
    spiral: np.ndarray,
    near: np.ndarray,
) -> int:
    """Fill `near` with x, y, z and distance of the nearest other ground, from a cell's point."""
    found = 0
    for step in range(len(spiral)):
        # As unsigned numbers, places before the first cell fail the same test as those beyond.
        i, j = np.uint32(row + spiral[step, 0]), np.uint32(column + spiral[step, 1])
        if i < ground.shape[0] and j < ground.shape[1] and ground[i, j]:
            for axis in range(3):
                near[found, axis] = points[i, j, axis] - points[row, column, axis]
            near[found, 3] = np.sqrt(near[found, 0] ** 2 + near[found, 1] ** 2)
            found += 1
            if found == len(near):
                break
    return found

"""Finding the ground among unclassified returns, from coarse to fine.

1. Thick noise is cut away (see `noise`). A rough trend takes out the slope, and each 2 m cell
   offers its lowest last return on it.
2. Low outliers are peeled off from below. Ground, however sparse, has peers at its own level,
   and further off than those in a clump of outliers.
3. The lowest point of each 32 m square is taken for ground.
4. The squares are halved down to 2 m. Each offers the point that lies lowest on the surface so
   far, which joins the ground if it is near the plane of the ground around it, or extends the
   ground on one side. After each size, points that no longer fit are dropped again.
5. The returns close to the resulting surface are the ground.

This is progressive densification (Axelsson 2000) with local planes in place of triangles. Planes
reach past the last point, so the edge of a cloud needs no special treatment.
"""

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.reference.lidar.neighbours import continues_slope, lone_pits, rise_and_gap
from canopyscale.reference.lidar.noise import noise_floor
from canopyscale.reference.lidar.patch import Patch
from canopyscale.reference.lidar.surface import CELL, fit_surface, has_point

# The side of the squares in cells, then the multiples of `_tolerance` to join and to stay. Large
# squares nearly always hold ground and must climb hills; small ones mostly hold undergrowth.
_STEPS = ((16, 3.0, 5.0), (8, 2.0, 3.0), (4, 1.0, 1.5), (2, 0.6, 0.7), (1, 0.4, 0.6))
_ROUNDS_PER_STEP = 2
_PIT_DEPTH, _PIT_SLOPE = 0.75, 0.5
_STEEPEST_CREST = 1.2
_GROUND_LAYER = (-0.5, 0.25)  # metres above the surface through the lowest points

# Peers are sought among this many returns, so that 0.2% of ground is enough to have some.
_RETURNS_AROUND = 3000
_LEAST_RADIUS = 12.0
_MOST_PEELS = 8


def find_ground(patch: Patch, lowest: np.ndarray) -> np.ndarray:
    """The mean ground return in each cell, given each cell's lowest return in plain elevation."""
    density, floor = patch.density, noise_floor(patch, lowest)
    if floor is not None:
        lowest = patch.lowest(patch.level_surface(), floor)
    trend, side = patch.level_surface(), 4 if density > 3 else 8
    for _ in range(2):
        samples = _lowest_in_squares(lowest, has_point(lowest), trend, side, np.inf)
        trend = fit_surface(lowest, _mask(samples, lowest), coarseness=4)
    points = patch.lowest(trend, floor)
    radius = max(_LEAST_RADIUS, np.sqrt(_RETURNS_AROUND / np.pi / density))
    usable = _without_outliers(points, trend, radius)
    ground = _seeds(points, usable, trend, _STEPS[0][0])
    for side, to_join, to_stay in _STEPS:
        _grow(points, usable, ground, side, to_join)
        _prune(points, ground, to_stay)
    return patch.mean_between(fit_surface(points, without_pits(points, ground)), *_GROUND_LAYER)


def without_pits(points: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """The ground, less the points that lie far below the plane of the ground around them."""
    places = np.argwhere(ground)
    rise, gap = rise_and_gap(points, ground, places)
    is_pit = rise < -_PIT_DEPTH - _PIT_SLOPE * gap
    return ground if is_pit.all() else _mask(places[~is_pit], points)


def _without_outliers(points: np.ndarray, trend: np.ndarray, radius: float) -> np.ndarray:
    usable = has_point(points)
    for _ in range(_MOST_PEELS):
        pits = lone_pits(points, usable, trend, radius)
        if not pits.any():
            break
        usable &= ~pits
    return usable


def _seeds(points: np.ndarray, usable: np.ndarray, trend: np.ndarray, side: int) -> np.ndarray:
    places = _lowest_in_squares(points, usable, trend, side, np.inf)
    tops, lefts = (np.arange(0, length, side) for length in usable.shape)
    filled = np.add.reduceat(np.add.reduceat(usable, tops, dtype=int), lefts, axis=1)
    # A square that the edge of the cloud only grazes may hold nothing but crowns.
    is_full = filled[tuple(places.T // side)] >= 0.3 * filled.max()
    return _mask(places[is_full], points)


def _grow(
    points: np.ndarray, usable: np.ndarray, ground: np.ndarray, side: int, leniency: float
) -> None:
    for _ in range(_ROUNDS_PER_STEP):
        surface = fit_surface(points, ground, coarseness=max(1, side.bit_length() - 2))
        ceiling = 1 + 1.5 * side * CELL  # only spares testing the crowns
        places = _lowest_in_squares(points, usable & ~ground, surface, side, ceiling)
        ground[tuple(places[_fits(points, ground, places, leniency)].T)] = True


def _prune(points: np.ndarray, ground: np.ndarray, leniency: float) -> None:
    places = np.argwhere(ground)
    fits = _fits(points, ground, places, leniency)
    if fits.any():
        ground[tuple(places[~fits].T)] = False


def _fits(
    points: np.ndarray, ground: np.ndarray, places: np.ndarray, leniency: float
) -> np.ndarray:
    rise, gap = rise_and_gap(points, ground, places)
    fits = rise <= leniency * _tolerance(gap)
    on_crest = ~fits & (rise < _STEEPEST_CREST * gap)
    fits[on_crest] = continues_slope(points, ground, places[on_crest])
    return fits


def _tolerance(gap: np.ndarray) -> np.ndarray:
    """How far ground may rise above its neighbours' plane: by noise, roughness and curvature."""
    return 0.15 + 0.1 * gap + 0.008 * gap**2


def _mask(places: np.ndarray, points: np.ndarray) -> np.ndarray:
    mask = np.zeros(points.shape[:2], dtype=bool)
    mask[tuple(places.T)] = True
    return mask


@kernel
def _lowest_in_squares(
    points: np.ndarray, offered: np.ndarray, surface: np.ndarray, side: int, ceiling: float
) -> np.ndarray:
    """The place of each square's lowest offered point on a surface, if it is under `ceiling`."""
    rows, columns = offered.shape
    places = np.empty(((rows // side + 1) * (columns // side + 1), 2), np.int64)
    found = 0
    for top in range(0, rows, side):
        for left in range(0, columns, side):
            least = ceiling
            for i in range(top, min(top + side, rows)):
                for j in range(left, min(left + side, columns)):
                    tilt = surface[i, j, 1] * points[i, j, 0] + surface[i, j, 2] * points[i, j, 1]
                    height = points[i, j, 2] - surface[i, j, 0] - tilt
                    if offered[i, j] and height < least:
                        least, places[found, 0], places[found, 1] = height, i, j
            found += least < ceiling
    return places[:found]

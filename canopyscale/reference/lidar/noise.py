"""Finding the floor under which a cloud holds only noise, however much of it there is.

From below, thick noise looks like sparse ground. But ground is a thin sheet and noise fills a
volume. Each small square looks for its lowest crowded layer, a surface is fitted to those layers,
and the search is repeated along it with thinner ones. What lies beneath is noise where the layer
ends up sharp, as no canopy is, and the returns beneath it form no surface of their own.
"""

import numpy as np
from scipy import ndimage

from canopyscale.core.jit import kernel
from canopyscale.reference.lidar.clouds import LAST
from canopyscale.reference.lidar.neighbours import rise_and_gap
from canopyscale.reference.lidar.patch import Patch
from canopyscale.reference.lidar.surface import CELL, fit_surface

_RETURNS_PER_SQUARE = 150
_THICKNESSES = (2.0, 1.0, 0.5, 0.25, 0.25)  # metres, of the layers in each search
_LAYERS = 128
_CROWD, _CROWD_SHARE = 4, 0.035  # the least returns in two layers, and share of their square's
_SHARPNESS = 3  # times as many returns in a sheet as just above it
_LEAST_NOISE = 4  # cells; fewer are left to the search for lone pits
_POOL = 5  # squares along the side of the area that is judged together


def noise_floor(patch: Patch, lowest: np.ndarray) -> np.ndarray | None:
    """A plane per cell that has only noise beneath it, or None when there is no thick noise."""
    side = max(2, round(np.sqrt(_RETURNS_PER_SQUARE / patch.density) / CELL))
    starts = [np.arange(0, length, side) for length in patch.counts.shape]
    square_of = np.ix_(*(np.arange(length) // side for length in patch.counts.shape))

    def by_square(how: np.ufunc, values: np.ndarray) -> np.ndarray:
        return how.reduceat(how.reduceat(values, starts[1], axis=1), starts[0])

    y, x = (np.array(np.meshgrid(*starts, indexing="ij")) + side / 2) * CELL
    surface = np.dstack([by_square(np.fmax, lowest[..., 2]), 0 * x, 0 * y])
    for thickness in _THICKNESSES:
        counts = np.zeros((*x.shape, _LAYERS), dtype=np.int32)
        for points in patch.batches:
            _count_layers(points, patch.corner, side * CELL, surface, thickness, counts)
        bottom, middle, inside, above = _lowest_crowds(counts)
        floor = surface.copy()
        floor[..., 0] += np.where(inside > 0, (bottom - 1) * thickness, -2)
        is_beneath = _heights(lowest, floor[square_of]) < 0
        beneath = by_square(np.add, is_beneath)
        if not inside.any() or _pooled(beneath).max() < _LEAST_NOISE:
            return None
        z = surface[..., 0] + surface[..., 1] * x + surface[..., 2] * y + middle * thickness
        surface = fit_surface(np.dstack([x, y, z]), inside > 0)

    rise, gap = rise_and_gap(lowest, is_beneath, np.argwhere(is_beneath))
    is_scattered = is_beneath.copy()
    is_scattered[is_beneath] = np.abs(rise) > 0.5 + 0.1 * gap
    scattered = _pooled(by_square(np.add, is_scattered))
    is_noisy = (scattered >= _LEAST_NOISE) & (scattered > 0.5 * _pooled(beneath))
    is_noisy &= _pooled(inside) > _SHARPNESS * _pooled(above)
    floor[~ndimage.maximum_filter(is_noisy, _POOL), 0] = -np.inf
    return floor[square_of] if is_noisy.any() else None


def _heights(points: np.ndarray, planes: np.ndarray) -> np.ndarray:
    tilt = planes[..., 1] * points[..., 0] + planes[..., 2] * points[..., 1]
    return points[..., 2] - planes[..., 0] - tilt


def _pooled(values: np.ndarray) -> np.ndarray:
    return ndimage.correlate(values, np.ones((_POOL, _POOL)), mode="constant")


@kernel
def _count_layers(
    points: np.ndarray,
    corner: tuple[float, float],
    side: float,
    surface: np.ndarray,
    thickness: float,
    counts: np.ndarray,
) -> None:
    """Count each square's last returns in layers, half of which lie below the surface."""
    for point in points:
        x, y = point.x - corner[0], point.y - corner[1]
        i, j = np.uint32(y / side), np.uint32(x / side)
        height = point.z - surface[i, j, 0] - surface[i, j, 1] * x - surface[i, j, 2] * y
        layer = height * (1 / thickness) + _LAYERS // 2
        if 0 <= layer < _LAYERS:
            counts[i, j, np.uint32(layer)] += point.roles & LAST > 0


@kernel
def _lowest_crowds(counts: np.ndarray) -> np.ndarray:
    """Each square's lowest crowd: its bottom and mean in layers, its returns, and those above."""
    result = np.zeros((4, counts.shape[0], counts.shape[1]))
    for i in range(counts.shape[0]):
        for j in range(counts.shape[1]):
            layers = counts[i, j]
            needed = max(_CROWD, _CROWD_SHARE * layers.sum())
            for k in range(_LAYERS - 8):
                if layers[k] + layers[k + 1] >= needed:
                    inside, bottom = layers[k : k + 4].sum(), k - _LAYERS // 2
                    moment = layers[k + 1] + 2 * layers[k + 2] + 3 * layers[k + 3]
                    result[0, i, j], result[1, i, j] = bottom, bottom + 0.5 + moment / inside
                    result[2, i, j], result[3, i, j] = inside, layers[k + 4 : k + 8].sum()
                    break
    return result

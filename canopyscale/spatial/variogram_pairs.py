"""Semivariance by distance, from all pairs of points or from a bounded sample of them.

A plain random sample of pairs would hold almost no close ones, and those matter most. So pairs are
drawn by how far apart they lie in tree order: equally many at 1, at 2 to 3, at 4 to 7 places and so
on. That covers every scale of distance, and takes no notice of the values.
"""

import numpy as np

from canopyscale.core.jit import kernel
from canopyscale.spatial.point_tree import squared_distance

# The leading bits of a distance as a float32 index a guide, which names its bin or one just below.
_DROPPED_BITS = 18
_KEYS = 0x7F800000 >> _DROPPED_BITS  # all finite distances


def sum_pairs(axes: np.ndarray, values: np.ndarray, edges: np.ndarray, limit: int) -> np.ndarray:
    """For each bin: the pairs used, the pairs they stand for, and the sums over those used of
    distance and of half the squared difference.
    """
    count = len(values)
    all_pairs = count * (count - 1) // 2
    per_scale = all_pairs if all_pairs <= limit else -(-limit // (count - 1).bit_length())
    sums = np.zeros((len(edges) + 1, 4))
    lowest = (np.arange(_KEYS, dtype=np.uint32) << _DROPPED_BITS).view(np.float32)
    guide = np.searchsorted(edges, lowest.astype(float) * (1 - 1e-6))
    _sum_scales(axes, values, np.append(edges, np.inf), guide, per_scale, sums)
    return sums[1:-1]


@kernel(_nrt=False)
def _sum_scales(
    axes: np.ndarray,
    values: np.ndarray,
    edges: np.ndarray,
    guide: np.ndarray,
    per_scale: int,
    sums: np.ndarray,
) -> None:
    count, low = len(values), 1
    while low < count:
        offsets = min(low, count - low)
        pairs = offsets * (count - low) - offsets * (offsets - 1) // 2
        if pairs <= per_scale:
            for offset in range(low, low + offsets):
                for first in range(count - offset):
                    _add_pair(axes, values, first, first + offset, 1.0, edges, guide, sums)
        else:
            stands_for = offsets * (count - low) / per_scale
            for draw in range(per_scale):  # a lattice over first points and offsets
                first = int(draw * ((count - low) / per_scale))
                turns = draw * 0.6180339887498949
                second = first + low + int((turns - int(turns)) * offsets)
                if second < count:
                    _add_pair(axes, values, first, second, stands_for, edges, guide, sums)
        low *= 2


@kernel(inline="always")
def _add_pair(
    axes: np.ndarray,
    values: np.ndarray,
    i: int,
    j: int,
    stands_for: float,
    edges: np.ndarray,
    guide: np.ndarray,
    sums: np.ndarray,
) -> None:
    distance = np.sqrt(squared_distance(axes, j, axes[0, i], axes[1, i], axes[2, i]))
    band = np.uint64(guide[np.float32(distance).view(np.uint32) >> _DROPPED_BITS])
    while edges[band] < distance:
        band += np.uint64(1)
    sums[band, 0] += 1.0
    sums[band, 1] += stands_for
    sums[band, 2] += distance
    sums[band, 3] += 0.5 * (values[np.uint64(i)] - values[np.uint64(j)]) ** 2
